//! `node promote` and `node demote`. The leader does the work, and goes on when the terminal has gone.

use std::time::Duration;

use anyhow::Result;
use hostler_api::wire::{Action, ChosenNodes, Outcome};
use hostler_client::workflows::control_plane::until_settled;
use hostler_client::{Client, connect, parse_duration};
use hostler_model::value::Reference;

use super::names::{NODE, NameArg};
use crate::terminal::Terminal;
use crate::terminal::output::{self, note};

#[derive(clap::Args)]
pub struct Args {
    /// Names or ids
    #[arg(required = true, value_name = "NODE", reference_to = NODE)]
    nodes: Vec<Reference>,
    /// Return once the scheduler has accepted it
    #[arg(long)]
    no_wait: bool,
    /// Stop waiting after this long; the change goes on
    #[arg(long, default_value = "10m", value_parser = parse_duration)]
    timeout: Duration,
}

pub async fn promote(args: &Args) -> Result<()> {
    let client = connect()?;
    let outcome = client.promote(&ChosenNodes { nodes: args.nodes.clone() }).await?;
    follow(&client, &outcome, args, "promoted").await
}

pub async fn demote(args: &Args) -> Result<()> {
    let client = connect()?;
    let outcome = client.demote(&ChosenNodes { nodes: args.nodes.clone() }).await?;
    follow(&client, &outcome, args, "demoted").await
}

async fn follow(client: &Client, outcome: &Outcome, args: &Args, done: &str) -> Result<()> {
    outcome.notes.iter().for_each(note);
    let view = if args.no_wait { None } else { Some(until_settled(client, args.timeout, &Terminal).await?) };
    for change in &outcome.changes {
        let state = match change.action {
            Action::Unchanged => "unchanged".to_owned(),
            _ if args.no_wait => format!("is being {done}"),
            _ => done.to_owned(),
        };
        output::line(format_args!("node/{} {state}", change.name))?;
    }
    let Some(view) = view else { return Ok(()) };
    if view.schedulers.len() > 1 && view.schedulers.iter().all(|scheduler| !scheduler.is_vital) {
        note("The control plane survives the loss of any one host.");
    }
    if outcome.changes.iter().any(|change| change.action != Action::Unchanged) {
        note(format_args!(
            "Nodes learn the schedulers' addresses by themselves. In users' older configurations, set: servers = {:?}",
            view.servers
        ));
    }
    Ok(())
}
