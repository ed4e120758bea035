//! Tables, with a column for each heading.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use hostler_client::mask::one_line;

use super::output::{line, note};

/// Each cell with its column's heading. The rows of one table have the same headings.
pub type Row = Vec<(&'static str, String)>;

static HAS_HEADERS: AtomicBool = AtomicBool::new(true);

/// No table of this process has its headings from now on.
pub fn leave_out_headers() {
    HAS_HEADERS.store(false, Ordering::Relaxed);
}

fn header_of(rows: &[Row]) -> Vec<String> {
    rows.iter().take(1).flatten().map(|(heading, _)| heading.to_uppercase()).collect()
}

fn cells(row: &Row) -> Vec<String> {
    row.iter().map(|(_, cell)| cell.clone()).collect()
}

/// Without rows it prints nothing.
pub fn print(rows: &[Row]) -> Result<()> {
    if rows.is_empty() { Ok(()) } else { with_header(&header_of(rows), rows.iter().map(cells)) }
}

/// Without rows it says on standard error that there are no `things`.
pub fn print_or_say_none(rows: &[Row], things: &str) -> Result<()> {
    if rows.is_empty() {
        note(format_args!("There are no {things}."));
    }
    print(rows)
}

pub fn with_header(header: &[impl AsRef<str>], rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    if HAS_HEADERS.load(Ordering::Relaxed) {
        table.set_header(header.iter().map(AsRef::as_ref));
    }
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| one_line(cell)).collect::<Vec<_>>()));
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    let text = table.trim_fmt();
    if text.is_empty() { Ok(()) } else { line(text) }
}

/// A table whose rows are printed as they come. A column widens when it has to.
#[derive(Default)]
pub struct Growing(Vec<usize>);

impl Growing {
    pub fn add(&mut self, rows: &[Row]) -> Result<()> {
        let mut lines: Vec<_> = rows.iter().map(cells).collect();
        if self.0.is_empty() && !rows.is_empty() {
            self.0 = vec![0; rows[0].len()];
            if HAS_HEADERS.load(Ordering::Relaxed) {
                lines.insert(0, header_of(rows));
            }
        }
        for cells in &mut lines {
            for (cell, width) in cells.iter_mut().zip(&mut self.0) {
                *cell = one_line(cell);
                *width = cell.chars().count().max(*width);
            }
        }
        let padded = |cells: &Vec<String>| {
            cells.iter().zip(&self.0).map(|(cell, width)| format!("{cell:width$}   ")).collect::<String>()
        };
        lines.iter().try_for_each(|cells| line(padded(cells).trim_end()))
    }
}
