//! `backup FILE` and `restore`, which are about the scheduler's own state.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hostler_api::durable;
use hostler_api::wire::{Collection, ErrorCode, RestoreView};
use hostler_client::error::bad_input;
use hostler_client::{Client, block_on, connect, parse_duration, paths};
use hostler_model::kinds::Kind;
use hostler_model::problem::list;
use hostler_scheduler::{backup, sealed};

use super::{daemon, vm_backup};
use crate::terminal::output::{self, note};
use crate::terminal::table;

const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct BackupArgs {
    #[command(subcommand)]
    command: Option<vm_backup::Command>,
    /// Where to write the scheduler's own backup; `-` is standard output. It holds the cluster's keys
    #[arg(required = true)]
    file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// What `hostler backup` wrote; `-` is standard input
    #[arg(required_unless_present_any = ["status", "proceed", "from_etcd"], conflicts_with_all = ["status", "proceed"])]
    file: Option<PathBuf>,
    /// In place of a file, take the copy in this promoted node's etcd, when the quorum is lost for good
    #[arg(long, conflicts_with_all = ["file", "status", "proceed"])]
    from_etcd: bool,
    /// A file that holds the `cluster_password`, for a backup that a policy has stored in a repository
    #[arg(long, value_name = "FILE", requires = "file")]
    password_file: Option<PathBuf>,
    /// Wait until the last restore has settled, and list how the cluster differs from its backup
    #[arg(long)]
    status: bool,
    /// Settle without the nodes that have not reported. Addresses that only they know of may be given out again
    #[arg(long)]
    proceed: bool,
    /// How long to wait for the nodes
    #[arg(long, default_value = "2m", value_parser = parse_duration)]
    timeout: Duration,
    #[arg(short, long)]
    output: Option<output::Format>,
}

fn is_standard_stream(file: &Path) -> bool {
    file == Path::new("-")
}

pub async fn backup(args: &BackupArgs) -> Result<()> {
    match (&args.command, &args.file) {
        (Some(command), _) => vm_backup::run(command).await,
        (None, Some(file)) => save(file).await,
        (None, None) => Err(bad_input("give a file, or a command")),
    }
}

/// Whoever names a VM means to back that up, and must not believe that they have.
async fn refuse_name_of_vm(client: &Client, file: &Path) -> Result<()> {
    let Some(name) =
        file.to_str().filter(|text| !text.contains('/') && *text != "-").and_then(|text| text.parse().ok())
    else {
        return Ok(());
    };
    match client.get(Collection::Resources(Kind::Vm), &name).await {
        Ok(_) => Err(bad_input(format!(
            "\"{name}\" is a VM; back it up with `hostler backup create {name}`, or write the scheduler's own backup to ./{name}"
        ))),
        Err(error) if error.code() == Some(ErrorCode::NotFound) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

fn unsealed(bytes: Vec<u8>, password_file: Option<&Path>) -> Result<Vec<u8>> {
    if !bytes.starts_with(sealed::MAGIC) {
        return Ok(bytes);
    }
    let file = password_file.ok_or_else(|| {
        bad_input("this backup is encrypted; give its policy's `cluster_password` with --password-file")
    })?;
    let password = fs::read_to_string(file)
        .map_err(|error| bad_input(format!("cannot read {}: {error}", file.display())))?;
    let password = password.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    sealed::open(&bytes, password).ok_or_else(|| bad_input("the password is wrong, or the backup is damaged"))
}

async fn save(file: &Path) -> Result<()> {
    if !is_standard_stream(file) && file.exists() {
        let mut start = Vec::new();
        let read =
            File::open(file).and_then(|old| old.take(backup::MAGIC.len() as u64).read_to_end(&mut start));
        if !file.is_file() || read.is_err() || !backup::MAGIC.starts_with(&start) {
            return Err(bad_input(format!(
                "{} exists, and is no backup; choose another name",
                file.display()
            )));
        }
    }
    let client = connect()?;
    refuse_name_of_vm(&client, file).await?;
    let bytes = client.backup().await?;
    let (header, cluster) =
        backup::read(&bytes).context("the scheduler's answer is no good, so nothing was written")?;
    if is_standard_stream(file) {
        let mut out = std::io::stdout();
        return out.write_all(&bytes).and_then(|()| out.flush()).context("cannot write the output");
    }
    durable::write_for_user(file, &bytes, 0o600)?;
    let nodes = cluster.nodes().count();
    let requests = cluster.requests().count();
    note("It holds the cluster's keys, and no disk. Keep it off this host, and as safe as those.");
    output::line(format_args!(
        "{} written: revision {}, nodes {nodes}, requests {requests}",
        file.display(),
        header.revision
    ))
}

/// The records of a backup, and when it was taken.
fn read_backup(file: &Path, password_file: Option<&Path>) -> Result<(u64, hostler_scheduler::Cluster)> {
    let mut bytes = Vec::new();
    let read = match is_standard_stream(file) {
        true => std::io::stdin().read_to_end(&mut bytes).map(drop),
        false => fs::read(file).map(|read| bytes = read),
    };
    read.map_err(|error| bad_input(format!("cannot read {}: {error}", file.display())))?;
    let bytes = unsealed(bytes, password_file)?;
    let (header, cluster) = backup::read(&bytes)
        .map_err(|why| bad_input(format!("{} was not restored: {why}", file.display())))?;
    Ok((header.taken_at, cluster))
}

pub fn restore(args: &RestoreArgs) -> Result<()> {
    let folder = paths::state_folder().join(paths::SCHEDULER_STATE);
    let (taken_at, cluster) = match &args.file {
        Some(file) => read_backup(file, args.password_file.as_deref())?,
        None if args.from_etcd => {
            let cluster = hostler_scheduler::read_own_etcd(&folder)?;
            (cluster.events_after(0).last().map_or(0, |event| event.at), cluster)
        }
        None => return block_on(status(args, connect()?)),
    };
    #[cfg(feature = "agent")]
    let starts = crate::setup::is_in_charge()?;
    let config = daemon::scheduler_settings()?;
    if let Some(aside) = hostler_scheduler::restore(&config, &folder, taken_at, cluster)? {
        note(format_args!("What the store held is kept in {}.", aside.display()));
    }
    #[cfg(feature = "agent")]
    if starts {
        crate::setup::Service::Scheduler.run(true)?;
        // The backup may have brought another certificate authority.
        crate::setup::Service::Web.restart_if_running();
        note("The backup is in the store, and the scheduler is running.");
        return block_on(status(args, hostler_client::connect_with(&paths::admin_file())?));
    }
    note("The backup is in the store. Start the scheduler, and run `hostler restore --status`.");
    Ok(())
}

async fn status(args: &RestoreArgs, client: Client) -> Result<()> {
    let deadline = Instant::now() + args.timeout;
    let mut said = None;
    let view = loop {
        let view = match if args.proceed {
            client.proceed_with_restore().await
        } else {
            client.restore_status().await
        } {
            Err(error) if error.is_passing() && Instant::now() < deadline => None,
            view => Some(view?),
        };
        match view {
            Some(view) if view.settled || Instant::now() >= deadline => break view,
            Some(view)
                if !view.awaited.is_empty() && said.is_none_or(|at: Instant| at.elapsed() > POLL * 20) =>
            {
                note(format_args!("waiting for {}", list(&view.awaited)));
                said = Some(Instant::now());
            }
            _ => {}
        }
        tokio::time::sleep(POLL).await;
    };
    show(&view, args.output)?;
    if !view.settled && view.awaited.is_empty() {
        bail!(
            "the restore is waiting a moment for nodes that joined after the backup; run `hostler restore --status`"
        );
    }
    ensure!(
        view.settled,
        "the cluster takes no change until it has heard {}; start their agents, or go on without them with `hostler restore --proceed`",
        list(&view.awaited)
    );
    if !view.awaited.is_empty() {
        note(format_args!(
            "Not heard yet: {}. What they hold is shown as in the backup, cannot be changed, and does not fail over.",
            list(&view.awaited)
        ));
    }
    Ok(())
}

fn show(view: &RestoreView, format: Option<output::Format>) -> Result<()> {
    if let Some(format) = format {
        return output::formatted(format, view);
    }
    if view.differences.is_empty() {
        return if view.settled {
            output::line(format_args!("Nothing differs from the backup of {}.", view.backup_taken_at))
        } else {
            Ok(())
        };
    }
    let rows =
        view.differences.iter().map(|one| vec![one.object.clone(), one.change.clone(), one.detail.clone()]);
    table::with_header(&["OBJECT", "CHANGE", "DETAIL"], rows)?;
    if view.unlisted > 0 {
        note(format_args!("There are {} more.", view.unlisted));
    }
    note(
        "The nodes' cordons, labels and taints are as in the backup; check them with `hostler get nodes --show-labels`.",
    );
    if view.differences.iter().any(|one| one.change == "found") {
        note(
            "Nodes know no annotations. Apply the requests that are newer than the backup again, to bring theirs back.",
        );
    }
    Ok(())
}
