//! `clone`.

use anyhow::Result;
use hostler_api::wire::NewClone;
use hostler_client::connect;
use hostler_client::workflows::changes::until_done;
use hostler_model::value::Name;

use super::names::{NameArg, SNAPSHOT, VM};
use super::waiting::Waiting;
use crate::terminal::Terminal;
use crate::terminal::output::{self, Format, note};

#[derive(clap::Args)]
pub struct Args {
    /// The VM to copy, by its name or id
    #[arg(name_of = VM)]
    vm: Name,
    /// The name of the clone, and of its request
    name: Name,
    /// Make this many, named NAME-1, NAME-2 and so on
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..))]
    count: Option<u32>,
    /// Copy the disks as they were at this snapshot
    #[arg(long, name_of = SNAPSHOT)]
    snapshot: Option<Name>,
    #[command(flatten)]
    waiting: Waiting,
    #[arg(short, long)]
    output: Option<Format>,
}

pub async fn run(args: &Args) -> Result<()> {
    let client = connect()?;
    let order = NewClone { name: args.name.clone(), count: args.count, snapshot: args.snapshot.clone() };
    let outcome = client.clone_vm(&args.vm, &order).await?;
    outcome.notes.iter().chain(&outcome.waiting).for_each(note);
    match args.output {
        Some(format) => output::formatted(format, &outcome)?,
        None => outcome
            .changes
            .iter()
            .try_for_each(|change| output::line(format_args!("{}/{} created", change.kind, change.name)))?,
    }
    if args.waiting.no_wait {
        return Ok(());
    }
    until_done(&client, &outcome.changes, args.waiting.timeout, &Terminal).await
}
