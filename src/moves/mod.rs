//! `migrate` and `node drain`. The scheduler does the work, and goes on when the terminal has gone.

mod bars;

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use hostler_api::Client;
use hostler_api::wire::{Cancellation, Detail, DrainRequest, Migration, Outcome, Phase, PlannedMove, View};
use hostler_model::kinds::Kind;
use hostler_model::value::{ByteSize, Name, Reference};

use crate::failure::bad_input;
use crate::output::{self, Format, note, printable};
use crate::watch::Watch;
use crate::{cli, paths};
use bars::Bars;

/// The scheduler ends a drain that is late, and has this long to say so.
const LAST_WORD: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct MigrateArgs {
    /// The VM's name or id
    #[arg(value_name = "VM")]
    name: Reference,
    /// The name is that of a file volume which no VM uses
    #[arg(long)]
    volume: bool,
    /// The node to move to; without it, the best that fits
    #[arg(long, value_name = "NODE")]
    to: Option<Reference>,
    /// Call off its migration
    #[arg(long, conflicts_with_all = ["to", "bandwidth", "dry_run"])]
    cancel: bool,
    /// Stop waiting after this long; the migration goes on
    #[arg(long, value_parser = cli::duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub struct DrainArgs {
    /// Its name or id
    node: Reference,
    /// Shut down the VMs that cannot move, until the node is uncordoned
    #[arg(long)]
    stop_unmovable: bool,
    /// Count the node as drained even while it runs libvirt guests that are not Hostler's
    #[arg(long)]
    ignore_foreign: bool,
    /// Call off what has not moved after this long; 0s is no limit
    #[arg(long, value_parser = cli::duration)]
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
    #[arg(short, long, ignore_case = true)]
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
        outcome.notes.iter().for_each(|text| note(printable(text)));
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
                output::table(&["RESOURCE", "FROM", "TO"], outcome.moves.iter().map(row))
            }
            None => Ok(()),
        }
    }
}

fn title(planned: &PlannedMove) -> String {
    format!("{}/{}", planned.kind, planned.name)
}

fn node_of(view: &View) -> Option<&Name> {
    match &view.detail {
        Detail::Vm { node, .. } | Detail::Volume { node, .. } => node.as_ref(),
        _ => None,
    }
}

pub async fn migrate(args: &MigrateArgs) -> Result<()> {
    let (client, common) = (paths::client()?, &args.common);
    let (kind, name) = (if args.volume { Kind::Volume } else { Kind::Vm }, args.name.clone());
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
    if common.dry_run || common.no_wait {
        return Ok(());
    }
    let mut failures = Vec::new();
    for (planned, view) in until_at_rest(&client, &outcome.moves, args.timeout).await? {
        let what = format!("{} \"{}\"", planned.kind, planned.name);
        match node_of(&view).filter(|node| **node != planned.from) {
            Some(node) if args.cancel => {
                failures.push(format!("it was too late: {what} has moved to {node}"))
            }
            Some(node) if view.phase == Phase::Failed => {
                failures.push(format!("{what} has failed on {node}: {}", view.message))
            }
            Some(node) => common.say(format_args!("{} moved to {node}", title(planned)))?,
            None if args.cancel => {
                common.say(format_args!("{} stays on {}", title(planned), planned.from))?
            }
            None => failures.push(format!(
                "{what} stays on {}: {}",
                planned.from,
                view.last_move_failure.unwrap_or_default()
            )),
        }
    }
    if !failures.is_empty() {
        bail!("{}", failures.join("\n"));
    }
    Ok(())
}

/// Waits until each has stayed, or is as it should be on another node, or has failed there.
async fn until_at_rest<'a>(
    client: &Client,
    moves: &'a [PlannedMove],
    timeout: Option<Duration>,
) -> Result<Vec<(&'a PlannedMove, View)>> {
    let (mut watch, mut bars) =
        (Watch::new(client, moves.iter().map(|planned| planned.id).collect(), timeout), Bars::new(moves));
    loop {
        let Some(mut views) = watch.next(|text| bars.say(text)).await? else {
            bail!("timed out; the move goes on, unless you call it off with --cancel{}", bars.unfinished());
        };
        bars.show(&views);
        let mut found = Vec::new();
        for planned in moves {
            let Some(view) = views.remove(&planned.id).filter(|view| view.phase != Phase::Deleting) else {
                bail!("{} \"{}\" was deleted meanwhile", planned.kind, planned.name);
            };
            found.push((planned, view));
        }
        let is_at_rest = |(planned, view): &(&PlannedMove, View)| {
            let is_final = view.settled || (view.current && view.phase == Phase::Failed);
            view.transit.is_none() && (is_final || node_of(view) == Some(&planned.from))
        };
        if found.iter().all(is_at_rest) {
            return Ok(found);
        }
    }
}

pub async fn drain(args: &DrainArgs) -> Result<()> {
    let (client, common) = (paths::client()?, &args.common);
    let timeout = args.timeout.filter(|timeout| !timeout.is_zero());
    let request = DrainRequest {
        node: args.node.clone(),
        stop_unmovable: args.stop_unmovable,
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
    stuck.iter().for_each(|why| note(printable(why)));
    shown?;
    if common.dry_run || common.no_wait {
        ensure!(outcome.waiting.is_empty(), "{}", outcome.waiting.join("\n"));
        return Ok(());
    }
    let ids = outcome.moves.iter().map(|planned| planned.id).chain([id]).collect();
    let (mut watch, mut bars) =
        (Watch::new(&client, ids, timeout.map(|timeout| timeout + LAST_WORD)), Bars::new(&outcome.moves));
    loop {
        let Some(views) = watch.next(|text| bars.say(text)).await? else {
            bail!("timed out, and {node} stays cordoned{}", bars.unfinished());
        };
        bars.show(&views);
        let Some(Detail::Node { drain: Some(drain), .. }) = views.get(&id).map(|view| &view.detail) else {
            bail!("the drain of {node} was cancelled");
        };
        if drain.done {
            drop(bars);
            return common.say(format_args!("node/{node} drained"));
        }
        if let Some(why) = &drain.failure {
            bail!("the drain of {node} has stopped, and it stays cordoned: {why}{}", bars.unfinished());
        }
    }
}
