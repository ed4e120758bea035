//! `snapshot create`, `list`, `revert` and `delete`.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use hostler_api::Client;
use hostler_api::wire::{Collection, NewSnapshot, Phase, RevertOptions, SnapshotView};
use hostler_model::kinds::Kind;
use hostler_model::problem::list;
use hostler_model::value::Name;

use crate::output::{self, Format, note, one_line, printable};
use crate::watch::Watch;
use crate::{apply, cli, paths};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take a snapshot of all a VM's volumes at one instant, running or not
    Create {
        vm: Name,
        /// The default is the time
        name: Option<Name>,
        /// What it is for
        #[arg(long, default_value = "", hide_default_value = true)]
        description: String,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// List a VM's snapshots, oldest first
    List {
        vm: Name,
        #[arg(short, long, ignore_case = true)]
        output: Option<Format>,
    },
    /// Put the volumes back as they were. A running VM is stopped, and started again
    Revert {
        vm: Name,
        name: Name,
        /// Erase what was written since without asking
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Delete a snapshot, which changes nothing that the guest sees
    Delete {
        vm: Name,
        name: Name,
        #[arg(short, long, hide = true)]
        yes: bool,
        #[command(flatten)]
        waiting: Waiting,
    },
}

#[derive(clap::Args)]
pub struct Waiting {
    /// Return once the scheduler has accepted it
    #[arg(long)]
    no_wait: bool,
    #[arg(long, hide = true, conflicts_with = "no_wait")]
    wait: bool,
    /// How long to wait; the work goes on afterwards
    #[arg(long, default_value = "10m", value_parser = cli::duration)]
    timeout: Duration,
}

impl Waiting {
    /// Waits for the work on a snapshot to end, and says how it has. With `restarts`, also for the VM.
    async fn finish(
        &self,
        client: &Client,
        (vm, name): (&Name, &Name),
        done: &str,
        restarts: bool,
    ) -> Result<()> {
        if self.no_wait {
            return output::line(format_args!("snapshot/{name} accepted"));
        }
        let id = client.get(Collection::Resources(Kind::Vm), vm).await?.id.parse()?;
        let (mut watch, mut said) = (Watch::new(client, vec![id], Some(self.timeout)), String::new());
        loop {
            let views = watch
                .next(|text| note(text))
                .await?
                .with_context(|| format!("timed out, and the work goes on: {said}"))?;
            let view = views.get(&id).context("the VM was deleted meanwhile")?;
            let snapshot = client.snapshots(vm).await?.into_iter().find(|snapshot| snapshot.name == *name);
            match snapshot {
                _ if restarts && view.current && view.phase == Phase::Failed => {
                    bail!("vm \"{vm}\" has failed: {}", view.message)
                }
                _ if restarts && !view.settled => {}
                Some(SnapshotView { phase: Phase::Creating | Phase::Deleting, .. }) => {}
                Some(SnapshotView { message, .. }) if !message.is_empty() => {
                    bail!("snapshot \"{name}\" was not {done}: {message}")
                }
                _ => return output::line(format_args!("snapshot/{name} {done}")),
            }
            if said != view.message && !view.message.is_empty() {
                said.clone_from(&view.message);
                note(format_args!("vm/{}: {}", view.name, one_line(&said)));
            }
        }
    }
}

pub async fn run(command: &Command) -> Result<()> {
    let client = paths::client()?;
    match command {
        Command::Create { vm, name, description, waiting } => {
            let begun = client
                .create_snapshot(vm, &NewSnapshot { name: name.clone(), description: description.clone() })
                .await?;
            waiting.finish(&client, (vm, &begun.name), "created", false).await
        }
        Command::Revert { vm, name, yes, waiting } => {
            let outcome = apply::with_consent(*yes, async |erase| {
                client.revert(vm, name, &RevertOptions { erase }).await
            })
            .await?;
            outcome.notes.iter().for_each(|text| note(printable(text)));
            waiting.finish(&client, (vm, name), "reverted", true).await
        }
        Command::Delete { vm, name, waiting, .. } => {
            client.delete_snapshot(vm, name).await?;
            waiting.finish(&client, (vm, name), "deleted", false).await
        }
        Command::List { vm, output: Some(format) } => {
            output::formatted(*format, &client.snapshots(vm).await?)
        }
        Command::List { vm, output: None } => {
            let row = |own: SnapshotView| {
                vec![
                    own.name.to_string(),
                    own.phase.to_string(),
                    own.created_at,
                    list(own.volumes),
                    own.description,
                    own.message,
                ]
            };
            output::table(
                &["NAME", "PHASE", "CREATED", "VOLUMES", "DESCRIPTION", "MESSAGE"],
                client.snapshots(vm).await?.into_iter().map(row),
            )
        }
    }
}
