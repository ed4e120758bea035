//! Follows migrations and drains. The scheduler does the work, and goes on when its caller has gone.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, bail};
use hostler_api::wire::{Detail, Phase, PlannedMove, View};
use hostler_model::value::{Id, Name};

use super::Watch;
use crate::mask::one_line;
use crate::{Client, Frontend, Row};

/// The scheduler ends a drain that is late, and has this long to say so.
const LAST_WORD: Duration = Duration::from_secs(2);

/// How a move has ended.
pub enum MoveEnd {
    Moved {
        to: Name,
    },
    /// It has moved, and then failed on its new node.
    Failed {
        on: Name,
        why: String,
    },
    Stayed {
        why: String,
    },
}

pub fn title(planned: &PlannedMove) -> String {
    format!("{}/{}", planned.kind, planned.name)
}

fn node_of(view: &View) -> Option<&Name> {
    match &view.detail {
        Detail::Vm { node, .. } | Detail::Volume { node, .. } => node.as_ref(),
        _ => None,
    }
}

/// `None` while the move, or the start on the new node, is still under way.
fn end_of(planned: &PlannedMove, view: &View) -> Option<MoveEnd> {
    let is_final = view.settled || (view.current && view.phase == Phase::Failed);
    if view.transit.is_some() || !(is_final || node_of(view) == Some(&planned.from)) {
        return None;
    }
    Some(match node_of(view).filter(|node| **node != planned.from).cloned() {
        Some(on) if view.phase == Phase::Failed => MoveEnd::Failed { on, why: view.message.clone() },
        Some(to) => MoveEnd::Moved { to },
        None => MoveEnd::Stayed { why: view.last_move_failure.clone().unwrap_or_default() },
    })
}

fn rows(moves: &[PlannedMove], views: &HashMap<Id, View>) -> Vec<Row> {
    let row = |planned: &PlannedMove| {
        let view = views.get(&planned.id);
        let state = view.map_or("Deleted".to_owned(), |view| match (view.message.as_str(), node_of(view)) {
            ("", Some(node)) => format!("{} on {node}", view.phase),
            (message, _) => one_line(message),
        });
        Row {
            title: title(planned),
            state,
            transit: view.filter(|view| view.phase == Phase::Migrating).and_then(|view| view.transit.clone()),
            is_done: view.is_none_or(|view| view.settled && node_of(view) != Some(&planned.from)),
        }
    };
    moves.iter().map(row).collect()
}

/// A line for each move that has not arrived, to follow an error.
fn unfinished(rows: &[Row]) -> String {
    rows.iter().filter(|row| !row.is_done).map(|row| format!("\n  {}: {}", row.title, row.state)).collect()
}

/// Returns how each move has ended, in their order.
pub async fn until_ended(
    client: &Client,
    moves: &[PlannedMove],
    timeout: Option<Duration>,
    frontend: &dyn Frontend,
) -> Result<Vec<MoveEnd>> {
    let mut watch = Watch::new(client, moves.iter().map(|planned| planned.id).collect(), timeout);
    let mut display = frontend.follow_moves();
    let mut shown = Vec::new();
    loop {
        let Some(views) = watch.next(|text| display.say(text)).await? else {
            bail!("timed out; the move goes on, unless you call it off with --cancel{}", unfinished(&shown));
        };
        shown = rows(moves, &views);
        display.show(&shown);
        let mut ends = Vec::new();
        for planned in moves {
            let Some(view) = views.get(&planned.id).filter(|view| view.phase != Phase::Deleting) else {
                bail!("{} \"{}\" was deleted meanwhile", planned.kind, planned.name);
            };
            ends.extend(end_of(planned, view));
        }
        if ends.len() == moves.len() {
            return Ok(ends);
        }
    }
}

/// `timeout` is the one that the scheduler was given for the drain.
pub async fn until_drained(
    client: &Client,
    (node, id): (&Name, Id),
    moves: &[PlannedMove],
    timeout: Option<Duration>,
    frontend: &dyn Frontend,
) -> Result<()> {
    let ids = moves.iter().map(|planned| planned.id).chain([id]).collect();
    let mut watch = Watch::new(client, ids, timeout.map(|timeout| timeout + LAST_WORD));
    let mut display = frontend.follow_moves();
    let mut shown = Vec::new();
    loop {
        let Some(views) = watch.next(|text| display.say(text)).await? else {
            bail!("timed out, and {node} stays cordoned{}", unfinished(&shown));
        };
        shown = rows(moves, &views);
        display.show(&shown);
        let Some(Detail::Node { drain: Some(drain), .. }) = views.get(&id).map(|view| &view.detail) else {
            bail!("the drain of {node} was cancelled");
        };
        if drain.done {
            return Ok(());
        }
        if let Some(why) = &drain.failure {
            bail!("the drain of {node} has stopped, and it stays cordoned: {why}{}", unfinished(&shown));
        }
    }
}
