//! Resources on their way to their specs. On a terminal they are a list that is redrawn.

use std::io::IsTerminal;
use std::time::Duration;

use hostler_client::{Row, RowDisplay, mask};
use indicatif::{ProgressBar, ProgressStyle};

use super::output::note;

/// The most resources that a terminal shows.
const SHOWN: usize = 16;

pub struct List {
    bar: Option<ProgressBar>,
    /// The state that was last printed for each row.
    printed: Vec<String>,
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
        Self { bar, printed: Vec::new() }
    }

    fn print_changes(&mut self, rows: &[Row]) {
        self.printed.resize(rows.len(), String::new());
        for (row, printed) in rows.iter().zip(&mut self.printed) {
            if row.state != *printed {
                note(format_args!("{}: {}", row.title, row.state));
                printed.clone_from(&row.state);
            }
        }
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
        let Some(bar) = &self.bar else { return self.print_changes(rows) };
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
        }
    }
}
