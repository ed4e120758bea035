//! Follows the resources that a command has changed, until each is as asked, one has failed for good, or time is up.

use std::time::Duration;

use anyhow::{Result, bail};
use hostler_api::wire::{Action, Change, Collection, Detail, Phase, View};
use hostler_model::kinds::Kind;

use super::Watch;
use crate::mask::one_line;
use crate::{Client, Frontend, Row};

/// The most resources that the message of a timeout names.
const NAMED: usize = 16;

pub async fn until_done(
    client: &Client,
    changes: &[Change],
    timeout: Duration,
    frontend: &dyn Frontend,
) -> Result<()> {
    let changes: Vec<_> = changes.iter().filter(|change| is_followed(change)).collect();
    let mut watch =
        Watch::new(client, changes.iter().filter_map(|change| change.id).collect(), Some(timeout));
    let mut display = frontend.follow_resources();
    let mut rows = Vec::new();
    loop {
        let Some(views) = watch.next(|text| display.say(text)).await? else {
            bail!(
                "timed out after {}; the work goes on{}",
                humantime::format_duration(timeout),
                unfinished(&rows, watch.outage)
            );
        };
        let view_of = |change: &Change| change.id.and_then(|id| views.get(&id));
        rows = changes.iter().map(|change| row(change, view_of(change))).collect();
        display.show(&rows);
        for change in changes.iter().filter(|change| change.action != Action::Deleted) {
            let what = format!("{} \"{}\"", change.kind, change.name);
            match view_of(change) {
                Some(view) if view.phase == Phase::Failed && view.current => {
                    bail!("{what} failed: {}", view.message)
                }
                Some(View {
                    settled: true, detail: Detail::Volume { move_failure: Some(why), .. }, ..
                }) if change.action == Action::Updated => {
                    bail!("{what} was not moved, and stays where it was: {why}")
                }
                Some(view) if view.phase != Phase::Deleting => {}
                _ => bail!("{what} was deleted meanwhile"),
            }
        }
        if rows.iter().all(|row| row.is_done) {
            return Ok(());
        }
    }
}

/// A network that the command did not change may be failing on some other node. If it fails on the node of one of the
/// command's VMs, so does that VM.
fn is_followed(change: &Change) -> bool {
    let is_untouched_network = change.kind == Collection::Resources(Kind::Network)
        && matches!(change.action, Action::Reused | Action::Unchanged);
    change.id.is_some() && change.kind != Collection::Nodes && !is_untouched_network
}

fn row(change: &Change, view: Option<&View>) -> Row {
    // A resource that has the id of a deleted one, and is not being deleted, is a new one.
    let view = view.filter(|view| change.action != Action::Deleted || view.phase == Phase::Deleting);
    let state = match view {
        None => "Deleted".to_owned(),
        Some(view) if view.message.is_empty() => view.phase.to_string(),
        Some(view) => format!("{}: {}", view.phase, one_line(&view.message)),
    };
    let title = format!("{}/{}", change.kind, change.name);
    Row { title, state, transit: None, is_done: view.is_none_or(|view| view.settled) }
}

fn unfinished(rows: &[Row], outage: Option<String>) -> String {
    let rows =
        rows.iter().rev().filter(|row| !row.is_done).map(|row| format!("{}: {}", row.title, row.state));
    outage.into_iter().chain(rows.take(NAMED)).map(|line| format!("\n  {line}")).collect()
}
