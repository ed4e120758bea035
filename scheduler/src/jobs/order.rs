//! Queues the jobs that users ask for.

use hostler_api::wire::{Action, ApiError, ErrorCode, NewBackups, Outcome, Verification};
use hostler_model::jobs::{Choice, parse_backup_id};
use hostler_model::kinds::Kind;
use hostler_model::problem::list;
use hostler_model::value::{Id, Name, ProjectName, Reference};
use rand::RngExt;

use super::dispatch::{Wait, node_for_repository, node_for_vm};
use super::follow::end;
use crate::assignment::being_restored;
use crate::clock::Timestamp;
use crate::context::Context;
use crate::outcome::change;
use crate::records::{Job, JobWork, Records, Resource};

pub(super) fn refused(why: impl std::fmt::Display) -> ApiError {
    ApiError::new(ErrorCode::Refused, why)
}

/// A job that is not queued yet, and that nobody waits for.
pub(super) fn new_job(records: &Records, repository: Id, work: JobWork, context: &mut Context<'_>) -> Job {
    Job {
        id: Id::from_random(context.random.random()),
        repository,
        work,
        policy: None,
        is_by_hand: false,
        number: records.next_revision(),
        created_at: context.now,
        not_before: 0,
        failures: 0,
        node: None,
        assigned_at: 0,
        end: None,
    }
}

pub(super) fn queue_by_hand(
    records: &mut Records,
    repository: Id,
    work: JobWork,
    context: &mut Context<'_>,
    outcome: &mut Outcome,
) {
    // One that has not begun will do all that a second one would.
    let job = new_job(records, repository, work, context);
    let is_twin = |other: &&Job| {
        other.is_by_hand && other.node.is_none() && (other.repository, &other.work) == (repository, &job.work)
    };
    let job =
        records.open_jobs_of(job.subject()).find(is_twin).cloned().unwrap_or(Job { is_by_hand: true, ..job });
    outcome.jobs.push(job.id);
    outcome.changes.extend(records.resource(job.subject()).map(|subject| change(subject, Action::Updated)));
    records.put(job);
    // Whoever asks has probably mended what kept the repository from opening.
    records.edit_repository(repository, |state| state.retry_at = 0);
}

/// The one that is named, or else all. There is at least one.
pub fn repositories<'a>(
    records: &'a Records,
    project: &'a ProjectName,
    named: Option<&Reference>,
) -> Result<Vec<&'a Resource>, ApiError> {
    if let Some(name) = named {
        return Ok(vec![records.need(project, Kind::Repository, name)?]);
    }
    let mut all: Vec<_> = records.usable(project, Kind::Repository).collect();
    if all.is_empty() && !project.is_default() {
        return Err(refused(format!(
            "project \"{project}\" may use no repository; have an admin set its `repositories`"
        )));
    }
    if all.is_empty() {
        return Err(refused(
            "the cluster has no repository; an admin has to apply one of `type: repository` first",
        ));
    }
    all.sort_by_cached_key(|repository| repository.name.natural_order());
    Ok(all)
}

/// The backups that a user means by a VM's name and a backup's id.
pub fn choice_of(
    records: &Records,
    project: &ProjectName,
    vm: Option<&Name>,
    backup: Option<&str>,
) -> Result<Choice, ApiError> {
    let backup = backup
        .map(parse_backup_id)
        .transpose()
        .map_err(|invalid| ApiError::new(ErrorCode::Invalid, invalid))?;
    let vm_id = vm.and_then(|name| match Reference::from(name.clone()) {
        Reference::Id(id) => Some(id),
        name => Some(records.find(project, Kind::Vm, &name)?.id),
    });
    Ok(Choice { project: Some(project.clone()), vm: vm.cloned(), vm_id, backup })
}

pub(super) fn back_up(
    records: &mut Records,
    project: &ProjectName,
    order: &NewBackups,
    context: &mut Context<'_>,
) -> Result<Outcome, ApiError> {
    let repository = match repositories(records, project, order.repository.as_ref())?.as_slice() {
        [only] => only.id,
        several => {
            let message =
                format!("there are several repositories ({}); choose one with --repository", list(several));
            return Err(ApiError::new(ErrorCode::Invalid, message));
        }
    };
    let mut outcome = Outcome::default();
    for name in &order.vms {
        let vm = records.need(project, Kind::Vm, name)?;
        if let Err(Wait::Never(why) | Wait::Stuck(why)) = node_for_vm(records, vm.id) {
            return Err(refused(format!("{vm} cannot be backed up, since {why}")));
        }
        let work = JobWork::BackUp { vm: vm.id };
        if !outcome.changes.iter().any(|change| change.id == Some(vm.id)) {
            queue_by_hand(records, repository, work, context, &mut outcome);
        }
    }
    Ok(outcome)
}

fn in_each(
    records: &mut Records,
    repositories: Vec<Id>,
    work: &JobWork,
    context: &mut Context<'_>,
) -> Result<Outcome, ApiError> {
    let mut outcome = Outcome::default();
    for repository in repositories {
        if node_for_repository(records, repository).is_none() {
            return Err(refused("no node that can work in a repository is Ready; see `hostler get nodes`"));
        }
        queue_by_hand(records, repository, work.clone(), context, &mut outcome);
    }
    Ok(outcome)
}

fn ids(records: &Records, project: &ProjectName, named: Option<&Reference>) -> Result<Vec<Id>, ApiError> {
    Ok(repositories(records, project, named)?.iter().map(|repository| repository.id).collect())
}

pub(super) fn verify(
    records: &mut Records,
    project: &ProjectName,
    order: &Verification,
    context: &mut Context<'_>,
) -> Result<Outcome, ApiError> {
    let mut choice = choice_of(records, project, order.vm.as_ref(), order.backup.as_deref())?;
    // Whoever works in `default` looks after whole repositories.
    choice.project.take_if(|project| project.is_default() && order.vm.is_none());
    in_each(records, ids(records, project, order.repository.as_ref())?, &JobWork::Verify(choice), context)
}

pub(super) fn prune(
    records: &mut Records,
    repository: Option<&Reference>,
    context: &mut Context<'_>,
) -> Result<Outcome, ApiError> {
    in_each(records, ids(records, ProjectName::DEFAULT, repository)?, &JobWork::Prune, context)
}

pub(super) fn delete(
    records: &mut Records,
    repository: Id,
    project: &ProjectName,
    backup: &str,
    context: &mut Context<'_>,
) -> Result<Outcome, ApiError> {
    if being_restored(records).iter().any(|start| backup.starts_with(start)) {
        return Err(refused(format!(
            "backup {backup:.8} is being restored; wait for that, or delete the volume that is to be made from it"
        )));
    }
    in_each(
        records,
        vec![repository],
        &JobWork::Delete { backup: backup.to_owned(), project: project.clone() },
        context,
    )
}

pub(super) fn cancel(
    records: &mut Records,
    project: &ProjectName,
    id: Id,
    now: Timestamp,
) -> Result<Outcome, ApiError> {
    let missing =
        || ApiError::new(ErrorCode::NotFound, format!("there is no job {id}; see `hostler backup jobs`"));
    let is_own = |job: &&Job| project.is_default() || records.project_of_job(job) == Some(project);
    let job = records.job(id).filter(is_own).ok_or_else(missing)?.clone();
    if job.end.is_some() {
        return Err(refused(format!("job {id} has ended already")));
    }
    let changes =
        Vec::from_iter(records.resource(job.subject()).map(|subject| change(subject, Action::Updated)));
    end(records, &job, Err("it was cancelled".to_owned()), None, now);
    Ok(Outcome { changes, jobs: vec![id], ..Outcome::default() })
}
