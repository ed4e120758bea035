//! `migrate`, `node drain` and `rebalance`. The scheduler does the work, and goes on when the terminal has gone.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use hostler_api::wire::{Cancellation, DrainRequest, Migration, Outcome, PlannedMove, RebalanceRequest};
use hostler_client::error::bad_input;
use hostler_client::workflows::moves::{MoveEnd, title, until_drained, until_ended};
use hostler_client::{Client, connect, parse_duration};
use hostler_model::kinds::Kind;
use hostler_model::value::{ByteSize, Name, Reference};

use super::names::{NODE, NameArg, VM, VOLUME, without_kind};
use crate::terminal::output::{self, Format, note};
use crate::terminal::{Terminal, table};

#[derive(clap::Args)]
pub struct MigrateArgs {
    /// The VM's name or id
    #[arg(value_name = "VM", completed_by = VM)]
    name: String,
    /// The name is that of a file volume which no VM uses
    #[arg(long)]
    volume: bool,
    /// The node to move to; without it, the best that fits
    #[arg(long, value_name = "NODE", reference_to = NODE)]
    to: Option<Reference>,
    /// Call off its migration
    #[arg(long, conflicts_with_all = ["to", "bandwidth", "dry_run"])]
    cancel: bool,
    /// Stop waiting after this long; the migration goes on
    #[arg(long, value_parser = parse_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct DrainArgs {
    /// Its name or id
    #[arg(reference_to = NODE)]
    node: Reference,
    /// Shut down the VMs that cannot move, until the node is uncordoned
    #[arg(long)]
    stop_unmovable: bool,
    /// Shut down, move and start again each VM that has local snapshots, or has not been restarted since its adoption
    #[arg(long)]
    allow_restart: bool,
    /// Count the node as drained even while it runs libvirt guests that are not Hostler's
    #[arg(long)]
    ignore_foreign: bool,
    /// Call off what has not moved after this long; 0s is no limit
    #[arg(long, value_parser = parse_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct RebalanceArgs {
    /// The most VMs to move; the default is 100
    #[arg(long, value_name = "N")]
    max_moves: Option<std::num::NonZeroU32>,
    /// Stop waiting after this long; the moves go on
    #[arg(long, value_parser = parse_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    /// Show the moves, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// The most that one migration sends in a second, such as 100MiB
    #[arg(long, value_name = "SIZE", value_parser = per_second)]
    bandwidth: Option<ByteSize>,
    /// Return once the scheduler has accepted it
    #[arg(long)]
    no_wait: bool,
    /// Print the moves for a program
    #[arg(short, long)]
    output: Option<Format>,
}

fn per_second(text: &str) -> Result<ByteSize, String> {
    text.trim().trim_end_matches("/s").parse().map_err(|invalid| format!("{invalid}"))
}

impl Common {
    /// Prints a line for a person, unless the output is for a program.
    fn say(&self, line: impl std::fmt::Display) -> Result<()> {
        if self.output.is_some() { Ok(()) } else { output::line(line) }
    }

    fn show(&self, outcome: &Outcome, is_table_wanted: bool) -> Result<()> {
        for text in outcome.notes.iter() {
            note(text);
        }
        let row = |planned: &PlannedMove| {
            vec![
                title(planned),
                planned.from.to_string(),
                planned.to.as_ref().map_or("(cannot move)".to_owned(), Name::to_string),
            ]
        };
        match self.output {
            Some(format) => output::formatted(format, &outcome.moves),
            None if is_table_wanted && !outcome.moves.is_empty() => {
                table::with_header(&["RESOURCE", "FROM", "TO"], outcome.moves.iter().map(row))
            }
            None => Ok(()),
        }
    }
}

pub async fn migrate(args: &MigrateArgs) -> Result<()> {
    let (client, common) = (connect()?, &args.common);
    let is_volume = args.volume || without_kind(VOLUME, &args.name) != args.name;
    let (kind, topic) = if is_volume { (Kind::Volume, VOLUME) } else { (Kind::Vm, VM) };
    let name = without_kind(topic, &args.name).parse().map_err(bad_input)?;
    let outcome = match args.cancel {
        true => client.cancel(&Cancellation { kind, name }).await?,
        false => {
            client
                .migrate(&Migration {
                    kind,
                    name,
                    to: args.to.clone(),
                    bandwidth: common.bandwidth,
                    dry_run: common.dry_run,
                })
                .await?
        }
    };
    common.show(&outcome, common.dry_run || common.no_wait && !args.cancel)?;
    follow(&client, &outcome, common, args.timeout, args.cancel).await
}

pub async fn rebalance(args: &RebalanceArgs) -> Result<()> {
    let (client, common) = (connect()?, &args.common);
    let request =
        RebalanceRequest { max_moves: args.max_moves, bandwidth: common.bandwidth, dry_run: common.dry_run };
    let outcome = client.rebalance(&request).await?;
    common.show(&outcome, true)?;
    if outcome.moves.is_empty() {
        return common.say("No move that the VMs' rules and preferences allow would even out the load.");
    }
    follow(&client, &outcome, common, args.timeout, false).await
}

/// Waits for the moves, and fails unless each has arrived or, if they `are_cancelled`, has stayed.
async fn follow(
    client: &Client,
    outcome: &Outcome,
    common: &Common,
    timeout: Option<Duration>,
    are_cancelled: bool,
) -> Result<()> {
    if common.dry_run || common.no_wait {
        return Ok(());
    }
    let mut failures = Vec::new();
    let ends = until_ended(client, &outcome.moves, timeout, &Terminal).await?;
    for (planned, end) in outcome.moves.iter().zip(ends) {
        let what = format!("{} \"{}\"", planned.kind, planned.name);
        match end {
            MoveEnd::Moved { to } | MoveEnd::Failed { on: to, .. } if are_cancelled => {
                failures.push(format!("it was too late: {what} has moved to {to}"));
            }
            MoveEnd::Moved { to } => common.say(format_args!("{} moved to {to}", title(planned)))?,
            MoveEnd::Failed { on, why } => failures.push(format!("{what} has failed on {on}: {why}")),
            MoveEnd::Stayed { .. } if are_cancelled => {
                common.say(format_args!("{} stays on {}", title(planned), planned.from))?
            }
            MoveEnd::Stayed { why } => failures.push(format!("{what} stays on {}: {why}", planned.from)),
        }
    }
    if !failures.is_empty() {
        bail!("{}", failures.join("\n"));
    }
    Ok(())
}

pub async fn drain(args: &DrainArgs) -> Result<()> {
    let (client, common) = (connect()?, &args.common);
    let timeout = args.timeout.filter(|timeout| !timeout.is_zero());
    let request = DrainRequest {
        node: args.node.clone(),
        stop_unmovable: args.stop_unmovable,
        allow_restart: args.allow_restart,
        ignore_foreign: args.ignore_foreign,
        timeout_seconds: timeout.map(|timeout| timeout.as_secs() + u64::from(timeout.subsec_nanos() > 0)),
        bandwidth: common.bandwidth,
        dry_run: common.dry_run,
    };
    let outcome = client.drain(&request).await?;
    let Some((node, id)) = outcome.changes.first().and_then(|change| Some((&change.name, change.id?))) else {
        return Err(bad_input("the scheduler has not said which node it drains"));
    };
    // A closed pipe must not hide that something cannot move.
    let shown = common.show(&outcome, true);
    let stuck = outcome.moves.iter().filter(|planned| planned.to.is_none());
    let stuck: Vec<_> = stuck
        .map(|planned| format!("{} \"{}\" cannot move: {}", planned.kind, planned.name, planned.reason))
        .collect();
    if !stuck.is_empty() && !args.stop_unmovable {
        let state = if common.dry_run {
            "nothing would be moved".to_owned()
        } else {
            format!("{node} is cordoned, and nothing was moved")
        };
        bail!(
            "{}\n{state}; mend that, or add --stop-unmovable to shut those down until `uncordon`",
            stuck.join("\n")
        );
    }
    for text in stuck.iter() {
        note(text);
    }
    shown?;
    if common.dry_run || common.no_wait {
        ensure!(outcome.waiting.is_empty(), "{}", outcome.waiting.join("\n"));
        return Ok(());
    }
    until_drained(&client, (node, id), &outcome.moves, timeout, &Terminal).await?;
    common.say(format_args!("node/{node} drained"))
}
