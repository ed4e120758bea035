//! On a terminal, a bar for each move. Elsewhere, a line for each stage and for each tenth of a copy.

use std::collections::HashMap;
use std::io::IsTerminal;

use hostler_api::wire::{Phase, PlannedMove, View};
use hostler_model::value::Id;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::{node_of, title};
use crate::output::{note, one_line};

struct Row<'a> {
    planned: &'a PlannedMove,
    /// Only from its turn until its end, so that a long drain fits the screen.
    bar: Option<ProgressBar>,
    state: String,
    tenth: Option<u64>,
    is_done: bool,
}

pub struct Bars<'a> {
    screen: Option<MultiProgress>,
    rows: Vec<Row<'a>>,
}

impl<'a> Bars<'a> {
    pub fn new(moves: &'a [PlannedMove]) -> Self {
        let row = |planned| Row { planned, bar: None, state: String::new(), tenth: None, is_done: false };
        let screen =
            std::io::stderr().is_terminal().then(MultiProgress::new).filter(|screen| !screen.is_hidden());
        Self { screen, rows: moves.iter().map(row).collect() }
    }

    pub fn say(&self, text: &str) {
        self.screen.as_ref().map_or_else(|| note(text), |screen| drop(screen.println(text)));
    }

    pub fn show(&mut self, views: &HashMap<Id, View>) {
        let mut lines = Vec::new();
        for row in &mut self.rows {
            let (view, title) = (views.get(&row.planned.id), title(row.planned));
            let state =
                view.map_or("Deleted".to_owned(), |view| match (view.message.as_str(), node_of(view)) {
                    ("", Some(node)) => format!("{} on {node}", view.phase),
                    (message, _) => one_line(message),
                });
            let transit =
                view.filter(|view| view.phase == Phase::Migrating).and_then(|view| view.transit.as_ref());
            let tenth = transit.and_then(|transit| (transit.done * 10).checked_div(transit.total));
            match (&self.screen, transit) {
                (Some(screen), Some(transit)) => {
                    let bar = row.bar.get_or_insert_with(|| {
                        let style =
                            ProgressStyle::with_template("{prefix} [{bar:24}] {percent:>3}% {wide_msg}");
                        let style =
                            style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
                        screen.add(ProgressBar::new(1).with_style(style).with_prefix(title))
                    });
                    bar.set_length(transit.total.max(1));
                    bar.set_position(transit.done);
                    bar.set_message(state.clone());
                }
                _ => {
                    row.bar.take().into_iter().for_each(|bar| bar.finish_and_clear());
                    lines.extend(
                        (state != row.state && (tenth.is_none() || tenth != row.tenth))
                            .then(|| format!("{title}: {state}")),
                    );
                }
            }
            row.is_done = view.is_none_or(|view| view.settled && node_of(view) != Some(&row.planned.from));
            (row.state, row.tenth) = (state, tenth);
        }
        lines.iter().for_each(|line| self.say(line));
    }

    /// A line for each that has not arrived, to follow an error.
    pub fn unfinished(&self) -> String {
        let rows = self.rows.iter().filter(|row| !row.is_done);
        rows.map(|row| format!("\n  {}: {}", title(row.planned), row.state)).collect()
    }
}

impl Drop for Bars<'_> {
    fn drop(&mut self) {
        self.rows.iter().filter_map(|row| row.bar.as_ref()).for_each(ProgressBar::finish_and_clear);
    }
}
