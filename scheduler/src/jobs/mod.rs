//! Jobs in backup repositories: who asks for them, which node does each, and what follows from their ends.
//!
//! The scheduler never touches a repository, and keeps no list of its backups. Nor does it keep a prune and a backup
//! apart, since restic's locks do that, and for other clusters too.

mod dispatch;
mod follow;
mod order;
mod policy;
mod replace;
mod restore;

use hostler_api::wire::{ApiError, BackupRestore, NewBackups, Outcome, Verification};
use hostler_model::value::{Id, ProjectName, Reference};

pub use dispatch::{Wait, node_for_repository, take_back_jobs, why_queued};
pub use follow::UNREADABLE;
pub use follow::follow_jobs;
pub use order::{choice_of, repositories};
pub use restore::FoundBackup;

use crate::context::Context;
use crate::placing::Placer;

pub enum JobCommand<'a> {
    BackUp(&'a NewBackups),
    Verify(&'a Verification),
    Prune {
        repository: Option<&'a Reference>,
    },
    /// `backup` is a whole id.
    Delete {
        repository: Id,
        project: &'a ProjectName,
        backup: &'a str,
    },
    Restore {
        order: &'a BackupRestore,
        found: &'a FoundBackup,
    },
    Cancel {
        job: Id,
    },
    /// Queues what the time has made due.
    Tend,
}

pub fn execute(
    placer: &mut Placer<'_>,
    project: &ProjectName,
    command: &JobCommand<'_>,
    context: &mut Context<'_>,
) -> Result<Outcome, ApiError> {
    let records = &mut *placer.records;
    let outcome = match *command {
        JobCommand::BackUp(order) => order::back_up(records, project, order, context)?,
        JobCommand::Verify(order) => order::verify(records, project, order, context)?,
        JobCommand::Prune { repository } => order::prune(records, repository, context)?,
        JobCommand::Delete { repository, project, backup } => {
            order::delete(records, repository, project, backup, context)?
        }
        JobCommand::Restore { order, found } => restore::restore(placer, project, order, found, context)?,
        JobCommand::Cancel { job } => order::cancel(records, project, job, context.now)?,
        JobCommand::Tend => {
            policy::tend(records, context);
            Outcome::default()
        }
    };
    dispatch::dispatch(placer.records, context);
    Ok(outcome)
}
