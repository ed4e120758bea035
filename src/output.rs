//! Results go to stdout; progress and errors go to stderr. Neither panics when its reader has gone.

use std::fmt::{self, Display};
use std::io::{self, Write};

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde::Serialize;

/// A format for programs.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

/// The reader of stdout has all that it wanted, as `head` does.
#[derive(Debug)]
pub struct ClosedPipe;

impl Display for ClosedPipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the output was closed")
    }
}

impl std::error::Error for ClosedPipe {}

pub fn line(text: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ClosedPipe.into()),
        written => written.context("cannot write the output"),
    }
}

pub fn note(text: impl Display) {
    drop(writeln!(io::stderr(), "{text}"));
}

pub fn json(value: &impl Serialize) -> Result<()> {
    line(serde_json::to_string_pretty(value)?)
}

pub fn yaml_text(value: &impl Serialize) -> Result<String> {
    Ok(serde_saphyr::to_string(value)?.trim_end().to_owned())
}

pub fn formatted(format: Format, value: &impl Serialize) -> Result<()> {
    match format {
        Format::Json => json(value),
        Format::Yaml => line(yaml_text(value)?),
    }
}

/// Text from a node or a guest must not be able to drive the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', " ")
}

/// A message of several lines as one, for a table or a progress line.
pub fn one_line(text: &str) -> String {
    let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    printable(text).lines().map(words).collect::<Vec<_>>().join("; ")
}

pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| one_line(cell)).collect::<Vec<_>>()));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
    line(table.trim_fmt())
}
