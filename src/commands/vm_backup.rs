//! `backup create`, `list`, `restore`, `verify`, `delete`, `prune`, `jobs` and `cancel`.

use std::time::Duration;

use anyhow::Result;
use hostler_api::wire::{
    BackupQuery, BackupRestore, BackupView, InRepository, JobPhase, JobView, NewBackups, Outcome,
    Verification,
};
use hostler_client::workflows::{changes, jobs};
use hostler_client::{Client, parse_duration, paths};
use hostler_model::jobs::parse_backup_id;
use hostler_model::value::{ByteSize, Id, Name, Reference};

use crate::terminal::Terminal;
use crate::terminal::consent::with_consent;
use crate::terminal::output::{self, Format, note};

/// `--timeout` has no default, and a wait for resources needs some.
const FOR_EVER: Duration = Duration::from_secs(365 * 24 * 60 * 60);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Back up VMs now, running or not
    Create {
        #[arg(value_name = "VM", required = true)]
        vms: Vec<Reference>,
        /// Optional while there is one
        #[arg(long)]
        repository: Option<Reference>,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// List backups, oldest first
    List {
        vm: Option<Name>,
        #[command(flatten)]
        place: Place,
        #[arg(short, long, ignore_case = true)]
        output: Option<Format>,
    },
    /// Restore a VM in place, or as a new one. A VM that does not exist is made again
    Restore(RestoreArgs),
    /// Read every block of backups back
    Verify {
        /// Only this VM's backups
        vm: Option<Name>,
        /// Only this backup
        #[arg(long, value_name = "ID", value_parser = parse_backup_id)]
        backup: Option<String>,
        #[command(flatten)]
        place: Place,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Delete a backup, and free the room that no other needs
    Delete {
        #[arg(value_parser = parse_backup_id)]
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
        #[arg(short, long, ignore_case = true)]
        output: Option<Format>,
    },
    /// Cancel a job
    Cancel {
        /// Its id, from `hostler backup jobs`
        job: Id,
    },
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    vm: Name,
    /// The default is the latest
    #[arg(long, value_name = "ID", value_parser = parse_backup_id)]
    backup: Option<String>,
    /// Make a new VM with new addresses or, with --volume, a new volume
    #[arg(long = "as", value_name = "NAME")]
    new_name: Option<Name>,
    /// Restore only this volume
    #[arg(long)]
    volume: Option<Name>,
    /// The node for a VM or a volume that is made anew
    #[arg(long)]
    node: Option<Name>,
    /// The share for the volumes that are made anew
    #[arg(long)]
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
    #[arg(long)]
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
    #[arg(short, long, ignore_case = true)]
    output: Option<Format>,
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
    let client = paths::client()?;
    match command {
        Command::Create { vms, repository, waiting } => {
            let order = NewBackups { vms: vms.clone(), repository: repository.clone() };
            waiting.finish(&client, &client.create_backups(&order).await?).await
        }
        Command::List { vm, place, output } => {
            let backups =
                client.backups(&BackupQuery { vm: vm.clone(), repository: place.repository.clone() }).await?;
            output.map_or_else(|| list(&backups), |format| output::formatted(format, &backups))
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
        Command::Jobs { output } => {
            let jobs = client.jobs().await?;
            output.map_or_else(|| list_jobs(&jobs), |format| output::formatted(format, &jobs))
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

fn or_dash(name: Option<&Name>) -> String {
    name.map_or_else(|| "-".to_owned(), Name::to_string)
}

fn list(backups: &[BackupView]) -> Result<()> {
    if backups.is_empty() {
        note("There are no backups.");
        return Ok(());
    }
    let row = |backup: &BackupView| {
        let [size, read, stored] =
            [backup.size_bytes, backup.read_bytes, backup.stored_bytes].map(|bytes| ByteSize(bytes).human());
        vec![
            format!("{:.8}", backup.id),
            backup.vm.as_ref().map_or_else(|| "(scheduler)".to_owned(), Name::to_string),
            backup.created_at.clone(),
            size,
            read,
            stored,
            output::yes_or_no(backup.quiesced),
            backup.repository.to_string(),
            or_dash(backup.policy.as_ref()),
            if backup.damaged { "damaged" } else { "" }.to_owned(),
        ]
    };
    output::table(
        &["ID", "VM", "CREATED", "SIZE", "READ", "STORED", "QUIESCED", "REPOSITORY", "POLICY", "MESSAGE"],
        backups.iter().map(row),
    )
}

fn list_jobs(jobs: &[JobView]) -> Result<()> {
    if jobs.is_empty() {
        note("There are no jobs.");
        return Ok(());
    }
    let row = |job: &JobView| {
        let percent =
            (u128::from(job.done) * 100).checked_div(job.total.into()).map(|percent| format!(" {percent}%"));
        vec![
            job.id.to_string(),
            job.action.clone(),
            job.subject.clone(),
            or_dash(job.node.as_ref()),
            format!("{:?}{}", job.phase, percent.unwrap_or_default()),
            job.message.clone(),
        ]
    };
    output::table(&["ID", "ACTION", "SUBJECT", "NODE", "PHASE", "MESSAGE"], jobs.iter().map(row))
}
