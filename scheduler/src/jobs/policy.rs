//! Queues the jobs that time makes due: those of policies, and a repository's own.

use hostler_model::jobs::Choice;
use hostler_model::kinds::{BackupPolicy, Kind};
use hostler_model::schedule::Schedule;
use hostler_model::value::Id;

use super::order::new_job;
use crate::clock::Timestamp;
use crate::context::Context;
use crate::records::{Job, JobWork, Key, Records, Resource};

/// How long the record of a job that has ended is kept.
const KEPT_FOR: u64 = 60 * 60;

pub(super) fn tend(records: &mut Records, context: &mut Context<'_>) {
    for repository in records.of_kind(Kind::Repository).cloned().collect::<Vec<_>>() {
        tend_repository(records, &repository, context);
    }
    for policy in records.of_kind(Kind::BackupPolicy).cloned().collect::<Vec<_>>() {
        tend_policy(records, &policy, context);
    }
    let old = records
        .jobs()
        .filter(|job| job.end.as_ref().is_some_and(|end| end.at.abs_diff(context.now) > KEPT_FOR));
    for id in old.map(|job| job.id).collect::<Vec<_>>() {
        records.remove(Key::Job(id));
    }
}

/// Queues the work, unless the same is still to be done. If that is waiting after a failure, it is due at once.
fn queue(
    records: &mut Records,
    repository: Id,
    policy: Option<Id>,
    work: JobWork,
    context: &mut Context<'_>,
) {
    let job = Job { policy, ..new_job(records, repository, work, context) };
    let is_twin =
        |other: &&Job| (other.repository, other.policy, &other.work) == (repository, policy, &job.work);
    let twin = records.open_jobs_of(job.subject()).find(is_twin);
    records.put(twin.map_or(job.clone(), |twin| Job { not_before: 0, failures: 0, ..twin.clone() }));
}

fn tend_repository(records: &mut Records, repository: &Resource, context: &mut Context<'_>) {
    let Some((_, state)) = repository.repository() else { return };
    if !state.is_open && state.retry_at <= context.now {
        queue(records, repository.id, None, JobWork::Open { stated: repository.changed }, context);
    }
    let is_idle = records.given_jobs_of(repository.id).next().is_none();
    if state.is_open && is_idle && state.prune_at.is_some_and(|at| at <= context.now) {
        records.edit_repository(repository.id, |state| state.prune_at = None);
        queue(records, repository.id, None, JobWork::Prune, context);
    }
}

/// Whether a run is due, and when the next one is. However many runs were missed, one makes up for all.
fn step(
    policy: &BackupPolicy,
    schedule: &Schedule,
    stored: Option<Timestamp>,
    now: Timestamp,
) -> (bool, Option<Timestamp>) {
    // The next run is worked out anew each time, so that a clock which was once far ahead holds nothing up.
    (stored.is_some_and(|next| next <= now), schedule.next_after(now, policy.timezone.as_ref()))
}

fn tend_policy(records: &mut Records, resource: &Resource, context: &mut Context<'_>) {
    let Some((policy, state)) = resource.policy() else { return };
    let (id, now) = (Some(resource.id), context.now);
    let (is_due, next_run) = step(policy, &policy.schedule, state.next_run, now);
    let verification =
        policy.verify.as_ref().map(|schedule| step(policy, schedule, state.next_verification, now));
    let (is_verification_due, next_verification) = verification.unwrap_or_default();
    let is_backing_up = records.given_jobs_of(policy.repository).any(|job| job.policy == id);
    let may_retain = state.is_retention_due && !is_backing_up;
    records.edit_policy(resource.id, |state| {
        state.last_run = is_due.then_some(now).or(state.last_run);
        state.next_run = next_run;
        state.next_verification = next_verification;
        state.is_retention_due &= !may_retain;
    });

    let mut due = Vec::new();
    due.extend((may_retain && policy.keep.is_some()).then_some(JobWork::Retain));
    if is_due {
        let selected =
            records.of_kind(Kind::Vm).filter(|vm| vm.node.is_some() && !vm.deleting && resource.selects(vm));
        due.extend(selected.map(|vm| JobWork::BackUp { vm: vm.id }));
        due.extend(policy.cluster_password.is_some().then_some(JobWork::BackUpCluster));
    }
    let project = Some(resource.project().clone()).filter(|project| !project.is_default());
    due.extend(is_verification_due.then(|| JobWork::Verify(Choice { project, ..Choice::default() })));
    for work in due {
        queue(records, policy.repository, id, work, context);
    }
}
