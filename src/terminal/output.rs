//! Results go to stdout; progress and errors go to stderr. Neither panics when its reader has gone.

use std::fmt::{self, Display};
use std::io::{self, Write};

use anyhow::{Context, Result};
use hostler_client::mask::{self, printable};
use hostler_model::problem::is_unprintable;
use serde::Serialize;

pub use super::format::Format;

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
    fn print(format: Format, value: &impl Serialize) -> Result<()> {
        match format {
            Format::Json => write(&escape_unprintable(&serde_json::to_string_pretty(value)?)),
            Format::Yaml => write(&yaml_text(value)?),
            Format::JsonPath(template) => match template.fill(&serde_json::to_value(value)?) {
                text if text.is_empty() => Ok(()),
                text => line(text.strip_suffix('\n').unwrap_or(&text)),
            },
        }
    }
    if mask::is_needed() {
        print(format, &mask::value(serde_json::to_value(value)?))
    } else {
        print(format, value)
    }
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

/// One of a stream of values: a line of JSON, or a YAML document.
pub fn document(format: Format, value: &impl Serialize) -> Result<()> {
    match format {
        Format::Json => write(&escape_unprintable(&serde_json::to_string(value)?)),
        Format::Yaml => write(&format!("---\n{}", yaml_text(value)?)),
        Format::JsonPath(_) => formatted(format, value),
    }
}
