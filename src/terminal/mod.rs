//! All that the commands print and ask. Results go to standard output, and everything else to standard error.

mod bars;
pub mod consent;
pub mod failure;
pub mod format;
pub mod jsonpath;
mod list;
pub mod log;
pub mod output;
pub mod table;

use hostler_client::{CopyProgress, Frontend, RowDisplay};

/// Shows the progress of workflows. On a terminal it redraws, and elsewhere it prints lines.
pub struct Terminal;

impl Frontend for Terminal {
    fn say(&self, text: &str) {
        output::note(text);
    }

    fn follow_resources(&self) -> Box<dyn RowDisplay> {
        Box::new(list::List::new())
    }

    fn follow_moves(&self) -> Box<dyn RowDisplay> {
        Box::new(bars::Bars::new())
    }

    fn follow_copy(&self, doing: &'static str, length: u64) -> CopyProgress {
        Box::new(bars::for_copy(doing, length))
    }
}
