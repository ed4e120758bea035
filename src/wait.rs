//! `--wait`: follows each resource until it is as asked, has failed for good, or time is up.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Result, bail};
use hostler_api::Client;
use hostler_api::wire::{Action, Change, Collection, Phase, View};
use hostler_model::kinds::Kind;
use indicatif::{ProgressBar, ProgressStyle};

use crate::output::{note, one_line};
use crate::watch::Watch;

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
    let mut watch =
        Watch::new(client, changes.iter().filter_map(|change| change.id).collect(), Some(timeout));
    let mut screen = Screen::new();
    loop {
        let Some(views) = watch.next(|text| screen.say(text)).await? else {
            bail!(
                "timed out after {}; the work goes on{}",
                humantime::format_duration(timeout),
                screen.unfinished(watch.outage)
            );
        };
        let view_of = |change: &Change| change.id.and_then(|id| views.get(&id));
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
        bar.set_message(crate::mask::text(&shown.iter().map(line).collect::<String>()));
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
