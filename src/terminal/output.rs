//! Results go to stdout; progress and errors go to stderr. Neither panics when its reader has gone.

use std::fmt::{self, Display};
use std::io::{self, Write};

use anyhow::{Context, Result};
use clap::ValueEnum;
use hostler_client::mask::{self, one_line, printable};
use hostler_model::problem::is_unprintable;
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
    write(&printable(&text.to_string()))
}

fn write(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(ClosedPipe.into()),
        written => written.context("cannot write the output"),
    }
}

pub fn note(text: impl Display) {
    drop(writeln!(io::stderr(), "{}", printable(&text.to_string())));
}

pub fn yes_or_no(holds: bool) -> String {
    if holds { "yes" } else { "no" }.to_owned()
}

pub fn json(value: &impl Serialize) -> Result<()> {
    formatted(Format::Json, value)
}

pub fn yaml_text(value: &impl Serialize) -> Result<String> {
    Ok(serde_saphyr::to_string(value)?.trim_end().to_owned())
}

pub fn formatted(format: Format, value: &impl Serialize) -> Result<()> {
    fn text(format: Format, value: &impl Serialize) -> Result<String> {
        match format {
            Format::Json => Ok(escape_unprintable(&serde_json::to_string_pretty(value)?)),
            Format::Yaml => yaml_text(value),
        }
    }
    write(&if mask::is_needed() {
        text(format, &mask::value(serde_json::to_value(value)?))?
    } else {
        text(format, value)?
    })
}

/// Returns JSON with the same meaning, in which no string can drive a terminal.
fn escape_unprintable(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if is_unprintable(c) && c != '\n' {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| one_line(cell)).collect::<Vec<_>>()));
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    line(table.trim_fmt())
}

/// One of a stream of values: a line of JSON, or a YAML document.
pub fn document(format: Format, value: &impl Serialize) -> Result<()> {
    match format {
        Format::Json => write(&escape_unprintable(&serde_json::to_string(value)?)),
        Format::Yaml => write(&format!("---\n{}", yaml_text(value)?)),
    }
}

/// A table whose rows are printed as they come. A column widens when it has to.
#[derive(Default)]
pub struct Growing(Vec<usize>);

impl Growing {
    pub fn add(&mut self, header: &[impl AsRef<str>], mut rows: Vec<Vec<String>>) -> Result<()> {
        if self.0.is_empty() && !rows.is_empty() {
            rows.insert(0, header.iter().map(|heading| heading.as_ref().to_owned()).collect());
            self.0 = vec![0; header.len()];
        }
        for row in &mut rows {
            for (cell, width) in row.iter_mut().zip(&mut self.0) {
                *cell = one_line(cell);
                *width = cell.chars().count().max(*width);
            }
        }
        let padded = |row: &Vec<String>| {
            row.iter().zip(&self.0).map(|(cell, width)| format!("{cell:width$}   ")).collect::<String>()
        };
        rows.iter().try_for_each(|row| line(padded(row).trim_end()))
    }
}
