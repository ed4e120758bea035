//! `snapshot create`, `list`, `revert` and `delete`.

use anyhow::Result;
use hostler_api::wire::{NewSnapshot, RevertOptions, SnapshotView};
use hostler_client::workflows::snapshots;
use hostler_client::{Client, connect};
use hostler_model::assigned::Verb;
use hostler_model::problem::list;
use hostler_model::value::Name;

use super::get::columns::joined;
use super::names::{NameArg, SNAPSHOT, VM};
use super::waiting::Waiting;
use crate::terminal::Terminal;
use crate::terminal::consent::with_consent;
use crate::terminal::output::{self, Format, note};
use crate::terminal::table::{self, Row};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take a snapshot of all a VM's volumes at one instant, running or not
    Create {
        #[arg(name_of = VM)]
        vm: Name,
        /// The default is the time
        name: Option<Name>,
        /// What it is for
        #[arg(long, default_value = "", hide_default_value = true)]
        description: String,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// List a VM's snapshots, oldest first. `hostler get snapshots` lists those of all VMs
    List {
        #[arg(name_of = VM)]
        vm: Name,
        #[arg(short, long)]
        output: Option<Format>,
    },
    /// Put the volumes back as they were. A running VM is stopped, and started again
    Revert {
        #[arg(name_of = VM)]
        vm: Name,
        #[arg(name_of = SNAPSHOT)]
        name: Name,
        /// Erase what was written since without asking
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Delete a snapshot, which changes nothing that the guest sees
    Delete {
        #[arg(name_of = VM)]
        vm: Name,
        #[arg(name_of = SNAPSHOT)]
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

fn row(snapshot: &SnapshotView) -> Row {
    vec![
        ("Name", snapshot.name.to_string()),
        ("Phase", snapshot.phase.to_string()),
        ("Created", snapshot.created_at.clone()),
        ("Quiesced", output::yes_or_no(snapshot.quiesced)),
        ("Volumes", list(&snapshot.volumes)),
        ("Description", snapshot.description.clone()),
        ("Message", snapshot.message.clone()),
    ]
}

pub fn row_with_vm(snapshot: &SnapshotView, shows_project: bool) -> Row {
    let project = shows_project.then(|| ("Project", snapshot.project.to_string()));
    project.into_iter().chain([("VM", joined(&snapshot.vm))]).chain(row(snapshot)).collect()
}

pub async fn run(command: &Command) -> Result<()> {
    let client = connect()?;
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
        Command::List { vm, output: None } => table::print_or_say_none(
            &Vec::from_iter(client.snapshots(vm).await?.iter().map(row)),
            "snapshots",
        ),
    }
}
