//! `snapshot create`, `list`, `revert` and `delete`.

use anyhow::Result;
use hostler_api::wire::{NewSnapshot, RevertOptions, SnapshotView};
use hostler_client::workflows::snapshots;
use hostler_client::{Client, paths};
use hostler_model::assigned::Verb;
use hostler_model::problem::list;
use hostler_model::value::Name;

use super::waiting::Waiting;
use crate::terminal::Terminal;
use crate::terminal::consent::with_consent;
use crate::terminal::output::{self, Format, note};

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
        #[command(flatten)]
        waiting: Waiting,
    },
}

impl Waiting {
    async fn finish(&self, client: &Client, vm: &Name, name: &Name, verb: Verb) -> Result<()> {
        if self.no_wait {
            return output::line(format_args!("snapshot/{name} accepted"));
        }
        snapshots::until_done(client, vm, name, verb, self.timeout, &Terminal).await?;
        output::line(format_args!("snapshot/{name} {}", snapshots::past_tense(verb)))
    }
}

pub async fn run(command: &Command) -> Result<()> {
    let client = paths::client()?;
    match command {
        Command::Create { vm, name, description, waiting } => {
            let begun = client
                .create_snapshot(vm, &NewSnapshot { name: name.clone(), description: description.clone() })
                .await?;
            waiting.finish(&client, vm, &begun.name, Verb::Take).await
        }
        Command::Revert { vm, name, yes, waiting } => {
            let outcome =
                with_consent(*yes, async |erase| client.revert(vm, name, &RevertOptions { erase }).await)
                    .await?;
            for text in outcome.notes.iter() {
                note(text);
            }
            waiting.finish(&client, vm, name, Verb::Revert).await
        }
        Command::Delete { vm, name, waiting } => {
            client.delete_snapshot(vm, name).await?;
            waiting.finish(&client, vm, name, Verb::Delete).await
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
                    output::yes_or_no(own.quiesced),
                    list(own.volumes),
                    own.description,
                    own.message,
                ]
            };
            output::table(
                &["NAME", "PHASE", "CREATED", "QUIESCED", "VOLUMES", "DESCRIPTION", "MESSAGE"],
                client.snapshots(vm).await?.into_iter().map(row),
            )
        }
    }
}
