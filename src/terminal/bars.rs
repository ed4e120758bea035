//! Moves and copies. On a terminal each has a bar. Elsewhere there is a line for each stage, and for each tenth of a copy.

use std::io::IsTerminal;
use std::time::Instant;

use hostler_client::{Row, RowDisplay, mask};
use hostler_model::value::ByteSize;
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::output::note;

fn bar(template: &str, prefix: String, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(length).with_style(style.progress_chars("=> ")).with_prefix(prefix)
}

/// What has been shown of one move.
#[derive(Default)]
struct Shown {
    /// A move has a bar only while it is under way, so that a long drain fits the screen.
    bar: Option<ProgressBar>,
    state: String,
    tenth: Option<u64>,
}

pub struct Bars {
    screen: Option<MultiProgress>,
    shown: Vec<Shown>,
}

impl Bars {
    pub fn new() -> Self {
        let screen =
            std::io::stderr().is_terminal().then(MultiProgress::new).filter(|screen| !screen.is_hidden());
        Self { screen, shown: Vec::new() }
    }
}

impl RowDisplay for Bars {
    fn say(&self, text: &str) {
        match &self.screen {
            Some(screen) => drop(screen.println(mask::printable(text))),
            None => note(text),
        }
    }

    fn show(&mut self, rows: &[Row]) {
        self.shown.resize_with(rows.len(), Shown::default);
        let mut lines = Vec::new();
        for (row, shown) in rows.iter().zip(&mut self.shown) {
            let tenth =
                row.transit.as_ref().and_then(|transit| (transit.done * 10).checked_div(transit.total));
            if let (Some(screen), Some(transit)) = (&self.screen, &row.transit) {
                let new =
                    || screen.add(bar("{prefix} [{bar:24}] {percent:>3}% {wide_msg}", row.title.clone(), 1));
                let bar = shown.bar.get_or_insert_with(new);
                bar.set_length(transit.total.max(1));
                bar.set_position(transit.done);
                bar.set_message(row.state.clone());
            } else {
                if let Some(bar) = shown.bar.take() {
                    bar.finish_and_clear();
                }
                if row.state != shown.state && (tenth.is_none() || tenth != shown.tenth) {
                    lines.push(format!("{}: {}", row.title, row.state));
                }
            }
            shown.state.clone_from(&row.state);
            shown.tenth = tenth;
        }
        for line in lines {
            self.say(&line);
        }
    }
}

impl Drop for Bars {
    fn drop(&mut self) {
        for bar in self.shown.iter().filter_map(|shown| shown.bar.as_ref()) {
            bar.finish_and_clear();
        }
    }
}

/// A copy that ends within a second prints only its last line.
pub fn for_copy(doing: &'static str, length: u64) -> impl FnMut(u64) + Send {
    let template = "{prefix} [{bar:24}] {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left";
    let bar = std::io::stderr().is_terminal().then(|| bar(template, doing.to_owned(), length));
    let began = Instant::now();
    let mut printed_tenth = 0;
    move |done| {
        let tenth = (u128::from(done) * 10 / u128::from(length.max(1))) as u64;
        match &bar {
            Some(bar) => bar.set_position(done),
            None if tenth > printed_tenth && (done == length || began.elapsed().as_secs() > 0) => {
                printed_tenth = tenth;
                note(format_args!("{doing}: {} of {}", ByteSize(done).human(), ByteSize(length).human()));
            }
            None => {}
        }
    }
}
