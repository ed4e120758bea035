//! `backup create`, `list`, `restore`, `verify`, `delete`, `prune`, `jobs` and `cancel`.

use std::time::Duration;

use anyhow::Result;
use hostler_api::wire::{
    BackupQuery, BackupRestore, BackupView, InRepository, JobPhase, JobView, NewBackups, Outcome,
    Verification,
};
use hostler_client::workflows::{changes, jobs};
use hostler_client::{Client, connect, parse_duration};
use hostler_model::jobs::parse_backup_id;
use hostler_model::problem::Invalid;
use hostler_model::value::{ByteSize, Id, Name, Reference};

use super::get::columns::joined;
use super::names::{NODE, NameArg, REPOSITORY, SHARE, VM, VOLUME, without_kind};
use super::span::Span;
use super::targets::Topic;
use crate::terminal::Terminal;
use crate::terminal::consent::with_consent;
use crate::terminal::output::{self, Format, note};
use crate::terminal::table::{self, Row};

/// `--timeout` has no default, and a wait for resources needs some.
const FOR_EVER: Duration = Duration::from_secs(365 * 24 * 60 * 60);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Back up VMs now, running or not
    Create {
        #[arg(value_name = "VM", required = true, reference_to = VM)]
        vms: Vec<Reference>,
        /// Optional while there is one
        #[arg(long, reference_to = REPOSITORY)]
        repository: Option<Reference>,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// List backups, oldest first
    List {
        #[arg(name_of = VM)]
        vm: Option<Name>,
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        span: Span,
        #[arg(short, long)]
        output: Option<Format>,
    },
    /// Restore a VM in place, or as a new one. A VM that does not exist is made again
    Restore(RestoreArgs),
    /// Read every block of backups back
    Verify {
        /// Only this VM's backups
        #[arg(name_of = VM)]
        vm: Option<Name>,
        /// Only this backup
        #[arg(long, value_name = "ID", value_parser = backup_id)]
        backup: Option<String>,
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Delete a backup, and free the room that no other needs
    Delete {
        #[arg(value_parser = backup_id)]
        id: String,
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Free the room that no backup uses, such as that of a backup which has failed
    Prune {
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// List the jobs that run or wait in repositories
    Jobs {
        #[command(flatten)]
        span: Span,
        #[arg(short, long)]
        output: Option<Format>,
    },
    /// Cancel a job
    Cancel {
        /// Its id, from `hostler backup jobs`
        #[arg(value_parser = |text: &str| text.trim_start_matches("job/").parse::<Id>())]
        job: Id,
    },
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    #[arg(name_of = VM)]
    vm: Name,
    /// The default is the latest
    #[arg(long, value_name = "ID", value_parser = backup_id)]
    backup: Option<String>,
    /// Make a new VM with new addresses or, with --volume, a new volume
    #[arg(long = "as", value_name = "NAME")]
    new_name: Option<Name>,
    /// Restore only this volume
    #[arg(long, name_of = VOLUME)]
    volume: Option<Name>,
    /// The node for a VM or a volume that is made anew
    #[arg(long, name_of = NODE)]
    node: Option<Name>,
    /// The share for the volumes that are made anew
    #[arg(long, reference_to = SHARE)]
    share: Option<Reference>,
    /// Put those on their node's own disk
    #[arg(long, conflicts_with = "share")]
    local: bool,
    /// Replace the present disks without asking
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    waiting: Waiting,
}

#[derive(clap::Args)]
pub struct Place {
    /// The default is every repository
    #[arg(long, reference_to = REPOSITORY)]
    repository: Option<Reference>,
}

#[derive(clap::Args)]
pub struct Waiting {
    /// Return once the scheduler has accepted it
    #[arg(long)]
    no_wait: bool,
    /// How long to wait; the work goes on afterwards
    #[arg(long, value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Print what was done for a program to read
    #[arg(short, long)]
    output: Option<Format>,
}

fn backup_id(text: &str) -> Result<String, Invalid> {
    parse_backup_id(without_kind(Topic::Backups, text))
}

impl Place {
    fn query(&self) -> InRepository {
        InRepository { repository: self.repository.clone() }
    }
}

impl Waiting {
    async fn finish(&self, client: &Client, outcome: &Outcome) -> Result<()> {
        if self.no_wait {
            return match self.output {
                Some(format) => output::formatted(format, outcome),
                None => {
                    outcome.jobs.iter().try_for_each(|job| output::line(format_args!("job/{job} accepted")))
                }
            };
        }
        let ended = jobs::until_ended(client, &outcome.jobs, self.timeout, &Terminal).await?;
        let done = |job: &JobView| {
            let message = if job.message.is_empty() { "done" } else { &job.message };
            output::line(format_args!("{}: {message}", job.subject))
        };
        let printed = match self.output {
            Some(format) => output::formatted(format, &ended),
            None => ended.iter().filter(|job| job.phase == JobPhase::Succeeded).try_for_each(done),
        };
        jobs::check(&ended).and(printed)
    }
}

pub async fn run(command: &Command) -> Result<()> {
    let client = match command {
        Command::List { span, .. } | Command::Jobs { span, .. } => span.connect()?,
        _ => connect()?,
    };
    match command {
        Command::Create { vms, repository, waiting } => {
            let order = NewBackups { vms: vms.clone(), repository: repository.clone() };
            waiting.finish(&client, &client.create_backups(&order).await?).await
        }
        Command::List { vm, place, output, span } => {
            let backups =
                client.backups(&BackupQuery { vm: vm.clone(), repository: place.repository.clone() }).await?;
            let rows: Vec<_> = backups.iter().map(|backup| row(backup, span.all_projects)).collect();
            output.map_or_else(
                || table::print_or_say_none(&rows, "backups"),
                |format| output::formatted(format, &backups),
            )
        }
        Command::Restore(args) => restore(&client, args).await,
        Command::Verify { vm, backup, place, waiting } => {
            let order =
                Verification { vm: vm.clone(), backup: backup.clone(), repository: place.repository.clone() };
            waiting.finish(&client, &client.verify_backups(&order).await?).await
        }
        Command::Delete { id, place, waiting } => {
            waiting.finish(&client, &client.delete_backup(id, &place.query()).await?).await
        }
        Command::Prune { place, waiting } => {
            waiting.finish(&client, &client.prune(&place.query()).await?).await
        }
        Command::Jobs { output, span } => {
            let jobs = client.jobs().await?;
            let rows: Vec<_> = jobs.iter().map(|job| job_row(job, span.all_projects)).collect();
            output.map_or_else(
                || table::print_or_say_none(&rows, "jobs"),
                |format| output::formatted(format, &jobs),
            )
        }
        Command::Cancel { job } => {
            client.cancel_job(*job).await?;
            output::line(format_args!("job/{job} cancelled"))
        }
    }
}

async fn restore(client: &Client, args: &RestoreArgs) -> Result<()> {
    let RestoreArgs { vm, backup, new_name, volume, node, share, local, yes, place, waiting } = args;
    let order = |erase| BackupRestore {
        vm: vm.clone(),
        backup: backup.clone(),
        repository: place.repository.clone(),
        new_name: new_name.clone(),
        volume: volume.clone(),
        node: node.clone(),
        share: share.clone(),
        local: *local,
        erase,
    };
    let begun = with_consent(*yes, async |erase| client.restore_backup(&order(erase)).await).await?;
    for text in &begun.outcome.notes {
        note(text);
    }
    if !waiting.no_wait {
        if !begun.outcome.jobs.is_empty() {
            let ended = jobs::until_ended(client, &begun.outcome.jobs, waiting.timeout, &Terminal).await?;
            jobs::check(&ended)?;
            for job in &ended {
                note(format_args!("{}: its disks are {}", job.subject, job.message));
            }
        }
        changes::until_done(client, &begun.outcome.changes, waiting.timeout.unwrap_or(FOR_EVER), &Terminal)
            .await?;
    }
    if let Some(format) = waiting.output {
        return output::formatted(format, &begun);
    }
    let kind = if new_name.is_some() && volume.is_some() { "volume" } else { "vm" };
    let done = if waiting.no_wait { "is being restored" } else { "restored" };
    let BackupView { id, created_at, .. } = &begun.backup;
    output::line(format_args!(
        "{kind}/{} {done} from backup {id:.8} of {created_at}",
        new_name.as_ref().unwrap_or(vm)
    ))
}

pub fn row(backup: &BackupView, shows_project: bool) -> Row {
    let mut row = Row::from_iter(shows_project.then(|| ("Project", backup.project.to_string())));
    row.extend([
        ("Id", format!("{:.8}", backup.id)),
        ("VM", backup.vm.as_ref().map_or_else(|| "(scheduler)".to_owned(), Name::to_string)),
        ("Created", backup.created_at.clone()),
        ("Size", ByteSize(backup.size_bytes).human()),
        ("Read", ByteSize(backup.read_bytes).human()),
        ("Stored", ByteSize(backup.stored_bytes).human()),
        ("Quiesced", output::yes_or_no(backup.quiesced)),
        ("Repository", backup.repository.to_string()),
        ("Policy", joined(&backup.policy)),
        ("Message", if backup.damaged { "damaged" } else { "" }.to_owned()),
    ]);
    row
}

fn job_row(job: &JobView, shows_project: bool) -> Row {
    let percent =
        (u128::from(job.done) * 100).checked_div(job.total.into()).map(|percent| format!(" {percent}%"));
    let mut row = Row::from_iter(shows_project.then(|| ("Project", joined(&job.project))));
    row.extend([
        ("Id", job.id.to_string()),
        ("Action", job.action.clone()),
        ("Subject", job.subject.clone()),
        ("Node", joined(&job.node)),
        ("Phase", format!("{:?}{}", job.phase, percent.unwrap_or_default())),
        ("Message", job.message.clone()),
    ]);
    row
}
