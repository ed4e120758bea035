//! `--wait`: follows each resource until it is as asked, has failed for good, or time is up.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use hostler_api::Client;
use hostler_api::wire::{Action, Change, Collection, Phase, ProgressQuery, View};
use hostler_model::resource::Kind;
use hostler_model::value::Id;
use indicatif::{ProgressBar, ProgressStyle};

use crate::output::{note, one_line};

const RETRY: Duration = Duration::from_millis(250);
/// A busy cluster answers every poll at once, so the pause between polls grows with their cost.
const PAUSE_PER_RESOURCE: Duration = Duration::from_micros(200);
/// The most resources that a terminal or a timeout's message shows.
const SHOWN: usize = 16;

/// Where one resource stands.
#[derive(Clone, PartialEq)]
struct Row {
    title: String,
    state: String,
    is_done: bool,
}

pub async fn until_done(client: &Client, changes: &[Change], timeout: Duration) -> Result<()> {
    // A network that this did not change can be failing on someone else's node. If it fails on ours, so does the VM.
    let is_followed = |change: &&Change| {
        change.id.is_some()
            && change.kind != Collection::Nodes
            && !(change.kind == Collection::Resources(Kind::Network)
                && matches!(change.action, Action::Reused | Action::Unchanged))
    };
    let changes: Vec<_> = changes.iter().filter(is_followed).collect();
    let mut query =
        ProgressQuery { ids: changes.iter().filter_map(|change| change.id).collect(), seen: None };
    let mut screen = Screen::new();
    let deadline = Instant::now() + timeout;
    let mut outage = None;
    loop {
        // Even a timeout of zero gets one look.
        let limit = if screen.rows.is_empty() && outage.is_none() {
            deadline.max(Instant::now() + RETRY * 4)
        } else {
            deadline
        };
        let progress = match tokio::time::timeout_at(limit.into(), client.progress(&query)).await {
            Ok(Ok(progress)) => progress,
            Ok(Err(error)) if !error.is_passing() => return Err(error.into()),
            Ok(Err(error)) => {
                if outage.replace(error.to_string()).is_none() {
                    screen.say(&format!("{error}; trying again"));
                }
                tokio::time::sleep(RETRY).await;
                continue;
            }
            Err(_) => bail!(
                "timed out after {}; the work goes on{}",
                humantime::format_duration(timeout),
                screen.unfinished(outage)
            ),
        };
        (query.seen, outage) = (Some(progress.version), None);
        let views: HashMap<Id, _> =
            progress.resources.iter().filter_map(|view| Some((view.id.parse().ok()?, view))).collect();
        let view_of = |change: &Change| change.id.and_then(|id| views.get(&id).copied());
        screen.show(changes.iter().map(|change| row(change, view_of(change))).collect());
        for change in changes.iter().filter(|change| change.action != Action::Deleted) {
            let what = format_args!("{} \"{}\"", change.kind, change.name);
            match view_of(change) {
                Some(view) if view.phase == Phase::Failed && view.current => {
                    bail!("{what} failed: {}", view.message)
                }
                Some(view) if view.phase != Phase::Deleting => {}
                _ => bail!("{what} was deleted meanwhile"),
            }
        }
        if screen.rows.iter().all(|row| row.is_done) {
            return Ok(());
        }
        tokio::time::sleep(PAUSE_PER_RESOURCE * changes.len() as u32).await;
    }
}

fn row(change: &Change, view: Option<&View>) -> Row {
    let title = format!("{}/{}", change.kind, change.name);
    // What has the id of a deleted resource, and is not being deleted, is a new one.
    match view.filter(|view| change.action != Action::Deleted || view.phase == Phase::Deleting) {
        None => Row { title, state: "Deleted".to_owned(), is_done: true },
        Some(view) if view.message.is_empty() => {
            Row { title, state: view.phase.to_string(), is_done: view.settled }
        }
        Some(view) => Row {
            title,
            state: format!("{}: {}", view.phase, one_line(&view.message)),
            is_done: view.settled,
        },
    }
}

/// On a terminal, a list that is redrawn. Elsewhere, a line for each change.
struct Screen {
    bar: Option<ProgressBar>,
    rows: Vec<Row>,
}

impl Screen {
    fn new() -> Self {
        let bar =
            std::io::stderr().is_terminal().then(ProgressBar::new_spinner).filter(|bar| !bar.is_hidden());
        if let (Some(bar), Ok(style)) =
            (&bar, ProgressStyle::with_template("{msg}{spinner} {pos} of {len} done, {elapsed}"))
        {
            bar.set_style(style);
            bar.enable_steady_tick(Duration::from_millis(120));
        }
        Self { bar, rows: Vec::new() }
    }

    fn say(&self, text: &str) {
        self.bar.as_ref().map_or_else(|| note(text), |bar| bar.println(text));
    }

    fn show(&mut self, rows: Vec<Row>) {
        let old = std::mem::replace(&mut self.rows, rows);
        let Some(bar) = &self.bar else {
            let changed = self
                .rows
                .iter()
                .enumerate()
                .filter(|(index, row)| old.get(*index).is_none_or(|old| old.state != row.state));
            return changed.for_each(|(_, row)| note(format_args!("{}: {}", row.title, row.state)));
        };
        let mut shown: Vec<_> = self.rows.iter().collect();
        if shown.len() > SHOWN {
            shown.sort_by_key(|row| row.is_done);
            shown.truncate(SHOWN);
        }
        let width = shown.iter().map(|row| row.title.chars().count()).max().unwrap_or(0);
        let line = |row: &&Row| {
            format!("{} {:width$}  {}\n", if row.is_done { '✓' } else { '·' }, row.title, row.state)
        };
        bar.set_length(self.rows.len() as u64);
        bar.set_position(self.rows.iter().filter(|row| row.is_done).count() as u64);
        bar.set_message(shown.iter().map(line).collect::<String>());
    }

    fn unfinished(&self, outage: Option<String>) -> String {
        let rows = self
            .rows
            .iter()
            .rev()
            .filter(|row| !row.is_done)
            .map(|row| format!("{}: {}", row.title, row.state));
        outage.into_iter().chain(rows.take(SHOWN)).map(|line| format!("\n  {line}")).collect()
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            let last = bar.message();
            bar.finish_and_clear();
            note(last.trim_end());
        }
    }
}
