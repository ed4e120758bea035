//! The record of a job in a backup repository.
//!
//! ```text
//! queued ─▶ given to a node ─▶ ended, and kept for an hour if a user may be waiting for it
//!    ▲            │ its VM moves, or its node goes silent
//!    └────────────┘
//! ```

use std::sync::Arc;

use hostler_api::wire::BackupView;
use hostler_model::jobs::Choice;
use hostler_model::kinds::{Hardware, Power};
use hostler_model::value::{Creation, Id, Name, ProjectName};
use serde::{Deserialize, Serialize};

use super::{Records, Resource};
use crate::clock::Timestamp;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: Id,
    pub repository: Id,
    pub work: JobWork,
    /// The policy that has asked for it.
    pub policy: Option<Id>,
    /// A user has asked for it.
    pub is_by_hand: bool,
    /// The revision that queued it.
    pub number: u64,
    pub created_at: Timestamp,
    pub not_before: Timestamp,
    /// How often the same work has failed before.
    pub failures: u32,
    pub node: Option<Id>,
    pub assigned_at: Timestamp,
    pub end: Option<JobEnd>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobWork {
    /// `stated` is the repository's `changed` at the time, since the outcome says nothing about a later spec.
    Open {
        stated: u64,
    },
    BackUp {
        vm: Id,
    },
    BackUpCluster,
    Replace(Box<Replacement>),
    Verify(Choice),
    Delete {
        backup: String,
        #[serde(default)]
        project: ProjectName,
    },
    Retain,
    Prune,
}

/// A restore in place. The node makes new files, and one commit then puts them in the place of the old ones.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replacement {
    pub vm: Id,
    pub backup: String,
    /// They are in the backup's boot order.
    pub disks: Vec<NewDisk>,
    /// What the VM was like at the backup, unless only one of its volumes is restored.
    pub machine: Option<Machine>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub hardware: Hardware,
    pub power: Power,
    pub is_kept_running: bool,
    /// The VM was made again for this restore. It has its volumes in their order already, and has been kept from starting.
    pub is_recreated: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NewDisk {
    /// The name of its volume in the backup.
    pub name: Name,
    /// The record that it is to have.
    pub volume: Resource,
    /// The volume with the same id whose loss the user has agreed to.
    pub replaces: Option<Creation>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobEnd {
    pub at: Timestamp,
    pub has_failed: bool,
    pub message: String,
    pub backup: Option<BackupView>,
}

impl Job {
    pub fn vm(&self) -> Option<Id> {
        match &self.work {
            JobWork::BackUp { vm } => Some(*vm),
            JobWork::Replace(replacement) => Some(replacement.vm),
            JobWork::Open { .. }
            | JobWork::BackUpCluster
            | JobWork::Verify(_)
            | JobWork::Delete { .. }
            | JobWork::Retain
            | JobWork::Prune => None,
        }
    }

    /// The VM, or else the repository.
    pub fn subject(&self) -> Id {
        self.vm().unwrap_or(self.repository)
    }

    /// Whether it counts against the limits on how many run at once. Nothing holds up a restore, or what is brief.
    pub fn is_limited(&self) -> bool {
        match self.work {
            JobWork::BackUp { .. }
            | JobWork::BackUpCluster
            | JobWork::Verify(_)
            | JobWork::Retain
            | JobWork::Prune => true,
            JobWork::Open { .. } | JobWork::Replace(_) | JobWork::Delete { .. } => false,
        }
    }

    pub fn action(&self) -> &'static str {
        match self.work {
            JobWork::Open { .. } => "open",
            JobWork::BackUp { .. } | JobWork::BackUpCluster => "backup",
            JobWork::Replace(_) => "restore",
            JobWork::Verify(_) => "verify",
            JobWork::Delete { .. } => "delete",
            JobWork::Retain => "retain",
            JobWork::Prune => "prune",
        }
    }
}

impl Records {
    pub fn job(&self, id: Id) -> Option<&Job> {
        self.jobs.get(&id).map(Arc::as_ref)
    }

    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.values().map(Arc::as_ref)
    }

    /// What users have asked for comes first, and then the oldest.
    pub fn queued_jobs(&self) -> impl Iterator<Item = &Job> {
        self.index.job_queue.iter().filter_map(|(_, _, id)| self.job(*id))
    }

    /// The jobs that nodes have.
    pub fn given_jobs(&self) -> impl Iterator<Item = &Job> {
        self.index.given_jobs.iter().filter_map(|id| self.job(*id))
    }

    /// The jobs that a node has, or that nodes have in a repository.
    pub fn given_jobs_of(&self, node_or_repository: Id) -> impl Iterator<Item = &Job> {
        self.index.given_jobs_of.get(&node_or_repository).filter_map(|id| self.job(id))
    }

    /// The jobs with this [`Job::subject`] that have not ended.
    pub fn open_jobs_of(&self, subject: Id) -> impl Iterator<Item = &Job> {
        self.index.open_jobs_of.get(&subject).filter_map(|id| self.job(id))
    }

    pub fn is_being_restored(&self, vm: Id) -> bool {
        self.open_jobs_of(vm).any(|job| matches!(job.work, JobWork::Replace(_)))
    }

    /// The project whose backups a job is about. `None` for work on a whole repository.
    pub fn project_of_job<'a>(&'a self, job: &'a Job) -> Option<&'a ProjectName> {
        match &job.work {
            JobWork::BackUp { .. } | JobWork::Replace(_) => {
                self.resource(job.subject()).map(Resource::project)
            }
            JobWork::Verify(choice) => choice.project.as_ref(),
            JobWork::Delete { project, .. } => Some(project),
            JobWork::Open { .. } | JobWork::BackUpCluster | JobWork::Retain | JobWork::Prune => None,
        }
    }

    /// What events and lists call a job's subject.
    pub fn path_of_subject(&self, job: &Job) -> String {
        let kind = if job.vm().is_some() { "vm" } else { "repository" };
        self.resource(job.subject()).map_or_else(|| format!("{kind}/{}", job.subject()), Resource::path)
    }
}
