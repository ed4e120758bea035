//! Resources on their way to their specs. On a terminal they are a list that is redrawn. Elsewhere there is a line for
//! each that is held up, and one summary.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use hostler_client::{Row, RowDisplay, mask};
use indicatif::{ProgressBar, ProgressStyle};

use super::output::note;

/// The most resources that a terminal shows.
const SHOWN: usize = 16;

/// Off a terminal, a row is printed once it has been in one state for this long.
const HELD_UP: Duration = Duration::from_secs(10);

/// The state that a row is in.
struct Stay {
    row: Row,
    since: Instant,
    is_printed: bool,
}

pub struct List {
    bar: Option<ProgressBar>,
    began: Instant,
    stays: Vec<Stay>,
}

impl List {
    pub fn new() -> Self {
        let bar =
            std::io::stderr().is_terminal().then(ProgressBar::new_spinner).filter(|bar| !bar.is_hidden());
        if let (Some(bar), Ok(style)) =
            (&bar, ProgressStyle::with_template("{msg}{spinner} {pos} of {len} done, {elapsed}"))
        {
            bar.set_style(style);
            bar.enable_steady_tick(Duration::from_millis(120));
        }
        Self { bar, began: Instant::now(), stays: Vec::new() }
    }

    fn print_held_up(&mut self, rows: &[Row]) {
        let begin = |row: &Row| Stay { row: row.clone(), since: Instant::now(), is_printed: false };
        self.stays.extend(rows.iter().skip(self.stays.len()).map(begin));
        for (row, stay) in rows.iter().zip(&mut self.stays) {
            if *row != stay.row {
                *stay = begin(row);
            }
            if !row.is_done && !stay.is_printed && stay.since.elapsed() >= HELD_UP {
                note(format_args!("{}: {}", row.title, row.state));
                stay.is_printed = true;
            }
        }
    }

    /// Such as `12 of 12 done after 9s: 4 Attached, 4 Ready, 4 Running`.
    fn summary(&self) -> String {
        let mut phases = BTreeMap::<&str, usize>::new();
        for Stay { row, .. } in &self.stays {
            *phases.entry(row.state.split(':').next().unwrap_or_default()).or_default() += 1;
        }
        format!(
            "{} of {} done after {}: {}",
            self.stays.iter().filter(|stay| stay.row.is_done).count(),
            self.stays.len(),
            humantime::format_duration(Duration::from_secs(self.began.elapsed().as_secs())),
            Vec::from_iter(phases.iter().map(|(phase, count)| format!("{count} {phase}"))).join(", ")
        )
    }
}

impl RowDisplay for List {
    fn say(&self, text: &str) {
        match &self.bar {
            Some(bar) => bar.println(mask::printable(text)),
            None => note(text),
        }
    }

    fn show(&mut self, rows: &[Row]) {
        let Some(bar) = &self.bar else { return self.print_held_up(rows) };
        let mut shown: Vec<_> = rows.iter().collect();
        if shown.len() > SHOWN {
            shown.sort_by_key(|row| row.is_done);
            shown.truncate(SHOWN);
        }
        let width = shown.iter().map(|row| row.title.chars().count()).max().unwrap_or(0);
        let line = |row: &&Row| {
            format!("{} {:width$}  {}\n", if row.is_done { '✓' } else { '·' }, row.title, row.state)
        };
        bar.set_length(rows.len() as u64);
        bar.set_position(rows.iter().filter(|row| row.is_done).count() as u64);
        bar.set_message(mask::printable(&shown.iter().map(line).collect::<String>()));
    }
}

impl Drop for List {
    fn drop(&mut self) {
        if let Some(bar) = &self.bar {
            let last = bar.message();
            bar.finish_and_clear();
            note(last.trim_end());
        } else if !self.stays.is_empty() {
            note(self.summary());
        }
    }
}
