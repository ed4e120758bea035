//! Repositories, policies, jobs, and how each VM's backups stand.

use std::collections::BTreeSet;

use hostler_api::wire::{Detail, JobPhase, JobStatus, JobView, Phase, VmBackups};
use hostler_model::kinds::{BackupPolicy, Kind, Repository};
use hostler_model::value::Id;

use super::summary::Summary;
use super::{Viewer, rfc3339};
use crate::authorize::Object;
use crate::clock::{Timestamp, now};
use crate::jobs::{UNREADABLE, Wait, node_for_repository, why_queued};
use crate::kinds::{PolicyState, RepositoryState};
use crate::records::{Job, Resource};

/// A backup is overdue this many seconds after its policy should have begun it.
const GRACE: u64 = 6 * 60 * 60;
/// The most jobs that a list shows.
const JOBS_LISTED: usize = 5_000;

/// How a VM's backups to one repository stand, with the time of the last one as a number.
pub(super) struct Standing {
    pub view: VmBackups,
    pub created_at: Option<Timestamp>,
}

impl Viewer<'_> {
    /// Each policy, with the latest of its runs whose backups should exist by now.
    fn deadlines(&self) -> &[(Id, Timestamp)] {
        self.deadlines.get_or_init(|| {
            let deadline = |resource: &Resource| {
                let (policy, _) = resource.policy()?;
                let run =
                    policy.schedule.last_until(now().saturating_sub(GRACE), policy.timezone.as_ref())?;
                (run > resource.created_at).then_some((resource.id, run))
            };
            self.records.of_kind(Kind::BackupPolicy).filter_map(deadline).collect()
        })
    }

    pub(super) fn backups_of(&self, vm: &Resource) -> Vec<Standing> {
        let Some(state) = vm.vm_state() else { return Vec::new() };
        let last_at = |repository: Id| Some(state.backups.get(&repository)?.last.as_ref()?.created_at);
        let missed = self.deadlines().iter().filter_map(|(policy, run)| {
            let resource = self.records.resource(*policy)?;
            let (policy, _) = resource.policy()?;
            let is_missed = last_at(policy.repository).unwrap_or(vm.created_at) < *run && vm.node.is_some();
            (is_missed && resource.selects(vm)).then_some(policy.repository)
        });
        let overdue: BTreeSet<_> = missed.collect();
        let standing = |repository: &Resource| {
            let own = state.backups.get(&repository.id).cloned().unwrap_or_default();
            let is_damaged =
                |id: &String| repository.repository().is_some_and(|(_, state)| state.damaged.contains(id));
            let damage = own
                .last
                .as_ref()
                .filter(|last| is_damaged(&last.id))
                .map(|_| "the last backup is damaged".to_owned());
            let view = VmBackups {
                repository: repository.name.clone(),
                created_at: own.last.as_ref().map(|last| rfc3339(last.created_at)),
                id: own.last.map(|last| last.id),
                failure: own.failure.or(damage),
                overdue: overdue.contains(&repository.id),
            };
            Standing { view, created_at: last_at(repository.id) }
        };
        let repositories: BTreeSet<_> = state.backups.keys().chain(&overdue).copied().collect();
        self.records.all(repositories).map(standing).collect()
    }

    pub(super) fn repository_summary(&self, resource: &Resource, state: &RepositoryState) -> Summary {
        match &state.failure {
            Some(_) if self.caller.is_confined() => Summary::new(Phase::Failed, UNREADABLE),
            Some(why) => Summary::new(Phase::Failed, why),
            // What has gone wrong with its backups may be about any project.
            None if state.is_open && self.caller.is_confined() => Summary::settled(Phase::Ready),
            None if state.is_open => {
                let damage = (!state.damaged.is_empty())
                    .then(|| format!("{} of its backups are damaged", state.damaged.len()));
                Summary {
                    message: damage.or(state.trouble.clone()).unwrap_or_default(),
                    ..Summary::settled(Phase::Ready)
                }
            }
            None if node_for_repository(self.records, resource.id).is_none() => {
                Summary::new(Phase::Pending, "no node that can work in a repository is Ready")
            }
            None => Summary::new(Phase::Pending, ""),
        }
    }

    pub(super) fn repository_detail(&self, repository: &Repository, state: &RepositoryState) -> Detail {
        if self.caller.is_confined() {
            return Detail::Repository { location: String::new(), verified_at: None, damaged: Vec::new() };
        }
        Detail::Repository {
            location: repository.place.to_string(),
            verified_at: state.verified_at.map(rfc3339),
            damaged: state.damaged.iter().cloned().collect(),
        }
    }

    pub(super) fn policy_detail(
        &self,
        resource: &Resource,
        policy: &BackupPolicy,
        state: &PolicyState,
    ) -> Detail {
        let next_run = state.next_run.or_else(|| policy.schedule.next_after(now(), policy.timezone.as_ref()));
        Detail::BackupPolicy {
            repository: self.name_of(policy.repository),
            schedule: policy.schedule.as_str().to_owned(),
            vms: self.records.of_kind(Kind::Vm).filter(|vm| resource.selects(vm)).count(),
            last_run: state.last_run.map(rfc3339),
            next_run: next_run.map(rfc3339),
        }
    }

    /// Those under way, then those that wait, then those that have ended.
    pub fn jobs(&self) -> Vec<JobView> {
        let records = self.records;
        let mut ended: Vec<_> = records.jobs().filter(|job| job.end.is_some()).collect();
        ended.sort_by_key(|job| job.number);
        let all = records.given_jobs().chain(records.queued_jobs()).chain(ended);
        all.filter(|job| self.is_in_scope(records.project_of_job(job)))
            .filter_map(|job| self.job(job.id))
            .take(JOBS_LISTED)
            .collect()
    }

    pub fn job(&self, id: Id) -> Option<JobView> {
        let records = self.records;
        let job = records.job(id).filter(|job| self.may_see(Object::Of(records.project_of_job(job))))?;
        let mut view = JobView {
            id,
            action: job.action().to_owned(),
            subject: records.path_of_subject(job),
            project: records.project_of_job(job).cloned(),
            repository: self.name_of(job.repository),
            policy: job.policy.map(|policy| self.name_of(policy)),
            node: job.node.map(|node| records.node_name(node)),
            phase: JobPhase::Pending,
            message: String::new(),
            done: 0,
            total: 0,
            created_at: rfc3339(job.created_at),
            backup: None,
        };
        match (&job.end, job.node) {
            (Some(end), _) => {
                view.phase = if end.has_failed { JobPhase::Failed } else { JobPhase::Succeeded };
                view.message.clone_from(&end.message);
                view.backup.clone_from(&end.backup);
            }
            (None, Some(node)) => {
                view.phase = JobPhase::Running;
                if let Some(JobStatus::Working(progress)) =
                    self.reports.report(node).and_then(|report| report.jobs.get(&id))
                {
                    view.message.clone_from(&progress.doing);
                    view.done = progress.done;
                    view.total = progress.total;
                }
            }
            (None, None) => view.message = self.why_pending(job),
        }
        Some(view)
    }

    fn why_pending(&self, job: &Job) -> String {
        match why_queued(self.records, job) {
            _ if job.not_before > now() => format!("it is tried again at {}", rfc3339(job.not_before)),
            Err(Wait::Turn(why) | Wait::Stuck(why) | Wait::Never(why)) => format!("waiting, since {why}"),
            Ok(_) | Err(Wait::Outdated) => String::new(),
        }
    }
}
