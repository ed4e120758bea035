//! What `-o` chooses.

use std::ffi::OsStr;

use clap::builder::{PossibleValue, TypedValueParser, ValueParserFactory};
use hostler_model::problem::{Invalid, quote, suggest};

use super::jsonpath::Template;

/// A format for programs.
#[derive(Clone, Copy, Debug)]
pub enum Format {
    Json,
    Yaml,
    /// The template lasts as long as the command line that it is from.
    JsonPath(&'static Template),
}

/// How `get` shows what it has found.
#[derive(Clone, Copy)]
pub enum Style {
    /// The table, with ids, owners and last backups.
    Wide,
    /// A line of `KIND/NAME` for each.
    Name,
    For(Format),
}

impl Style {
    pub fn format(self) -> Option<Format> {
        if let Self::For(format) = self { Some(format) } else { None }
    }
}

fn read_format(text: &str) -> Result<Option<Format>, Invalid> {
    let (word, template) = text.split_once('=').unwrap_or((text, ""));
    Ok(match word.to_ascii_lowercase().as_str() {
        "json" if word == text => Some(Format::Json),
        "yaml" if word == text => Some(Format::Yaml),
        "jsonpath" => Some(Format::JsonPath(Box::leak(Box::new(template.parse()?)))),
        _ => None,
    })
}

fn read_style(text: &str) -> Result<Option<Style>, Invalid> {
    Ok(match text.to_ascii_lowercase().as_str() {
        "wide" => Some(Style::Wide),
        "name" => Some(Style::Name),
        _ => read_format(text)?.map(Style::For),
    })
}

/// Reads a value, and names the choices for help and for completion.
#[derive(Clone)]
pub struct Parser<T> {
    choices: &'static [&'static str],
    read: fn(&str) -> Result<Option<T>, Invalid>,
}

impl<T: Clone + Send + Sync + 'static> TypedValueParser for Parser<T> {
    type Value = T;

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<T, clap::Error> {
        let Self { choices, read } = *self;
        let parse = move |text: &str| {
            read(text)?
                .ok_or_else(|| Invalid(format!("unknown format {}; {}", quote(text), suggest(text, choices))))
        };
        parse.parse_ref(command, arg, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(self.choices.iter().map(PossibleValue::new)))
    }
}

impl ValueParserFactory for Format {
    type Parser = Parser<Self>;

    fn value_parser() -> Self::Parser {
        Parser { choices: &["json", "yaml", "jsonpath="], read: read_format }
    }
}

impl ValueParserFactory for Style {
    type Parser = Parser<Self>;

    fn value_parser() -> Self::Parser {
        Parser { choices: &["wide", "name", "json", "yaml", "jsonpath="], read: read_style }
    }
}
