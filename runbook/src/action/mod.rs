//! The four things that a step can do. Each is read, checked, filled in once, and then tried as often as need be.

mod apply;
mod file;
mod http;
mod program;

use std::path::{Path, PathBuf};
use std::time::Duration;

use hostler_client::Frontend;
use hostler_model::document::{Entry, Node};
use hostler_model::fields::{Fields, Table};
use hostler_model::value::fold;
use serde_json::{Map, Value};

pub use apply::{Apply, PreviewedRequest};

use super::reply::{Reply, TryFailure};
use super::value::{Result, Scope, Text};

pub const KINDS: &[&str] = &["apply", "http", "run", "file"];

pub enum Action {
    Apply(apply::Apply),
    Http(Box<http::Http>),
    Program(program::Program),
    File(file::File),
}

/// An action with its values filled in.
pub enum Ready {
    Apply(apply::Ready),
    Http(Box<http::Ready>),
    Program(program::Ready),
    File(file::Ready),
}

/// An action's keys may stand under its kind or beside it. A value that is not a map is short for the first key.
fn with_fields<T>(
    kind: &Entry,
    beside: &[&Entry],
    table: Table,
    read: fn(&Fields<'_>) -> Result<T>,
) -> Result<T> {
    let short = [Entry { key: table.first().map_or("", |field| field.name).into(), ..kind.clone() }];
    let under = kind.value.entries().unwrap_or(&short);
    let what = format!("`{}` step", fold(&kind.key));
    read(&Fields::from_entries(kind.at, under.iter().chain(beside.iter().copied()), &what, &[table])?)
}

/// The statuses that count as success.
#[derive(Clone)]
pub struct Expected(Vec<std::ops::RangeInclusive<i64>>);

impl Expected {
    /// Each is a number or, as `4xx`, a hundred of them.
    fn read(fields: &Fields<'_>, default: std::ops::RangeInclusive<i64>) -> Result<Self> {
        let one = |node: &Node| match fold(node.text()?)
            .strip_suffix("xx")
            .and_then(|digit| digit.parse::<u8>().ok())
        {
            Some(digit) => Ok(i64::from(digit) * 100..=i64::from(digit) * 100 + 99),
            None => node.integer("expect", 0..=999).map(|status| status..=status),
        };
        let stated = fields.list("expect", 100)?.iter().map(one).collect::<Result<Vec<_>>>()?;
        Ok(Self(if stated.is_empty() { vec![default] } else { stated }))
    }

    fn allows(&self, status: i64) -> bool {
        self.0.iter().any(|range| range.contains(&status))
    }
}

impl Action {
    pub fn read(kind: &Entry, beside: &[&Entry]) -> Result<Self> {
        match fold(&kind.key).as_str() {
            "apply" => with_fields(kind, beside, apply::FIELDS, apply::Apply::read).map(Self::Apply),
            "http" => with_fields(kind, beside, http::FIELDS, http::Http::read)
                .map(|http| Self::Http(Box::new(http))),
            "run" => with_fields(kind, beside, program::FIELDS, program::Program::read).map(Self::Program),
            _ => with_fields(kind, beside, file::FIELDS, file::File::read).map(Self::File),
        }
    }

    pub fn texts(&self) -> Vec<&Text> {
        match self {
            Self::Apply(apply) => apply.texts(),
            Self::Http(http) => http.texts(),
            Self::Program(program) => program.texts(),
            Self::File(file) => file.texts(),
        }
    }

    /// Checks what can be checked before any step, with a scope that has only the parameters.
    pub fn check(&self, scope: &Scope) -> Result<()> {
        match self {
            Self::Apply(apply) => apply.check(scope),
            Self::Http(http) => http.check(scope),
            Self::Program(program) => program.check(scope),
            Self::File(file) => file.check(scope),
        }
    }

    /// The file that it writes, if that is known already.
    pub fn written(&self, scope: &Scope) -> Option<PathBuf> {
        if let Self::File(file) = self { file.path(scope).ok() } else { None }
    }

    pub fn prepare(&self, folder: &Path, scope: &Scope) -> Result<Ready> {
        match self {
            Self::Apply(apply) => apply.prepare(folder, scope).map(Ready::Apply),
            Self::Http(http) => http.prepare(folder, scope).map(|ready| Ready::Http(Box::new(ready))),
            Self::Program(program) => program.prepare(folder, scope).map(Ready::Program),
            Self::File(file) => file.prepare(folder, scope).map(Ready::File),
        }
    }
}

impl Ready {
    /// What it does, in a few words.
    pub fn target(&self) -> String {
        match self {
            Self::Apply(apply) => apply.target(),
            Self::Http(http) => http.target(),
            Self::Program(program) => program.target(),
            Self::File(file) => file.target(),
        }
    }

    /// Whether doing it twice could make something twice.
    pub fn is_risky(&self) -> bool {
        matches!(self, Self::Http(_) | Self::Program(_))
    }

    /// Whether the user sees its reply as it comes.
    pub fn shows_itself(&self) -> bool {
        !matches!(self, Self::Http(_))
    }

    /// `left` is the time that a `retry` has left. With `is_quiet`, nothing that comes back is shown.
    pub async fn act(
        &self,
        left: Option<Duration>,
        is_quiet: bool,
        frontend: &dyn Frontend,
    ) -> std::result::Result<Reply, TryFailure> {
        let yielded = match self {
            Self::Http(http) => return http.act(left).await,
            Self::Program(program) => return program.act(left, (!is_quiet).then_some(frontend)).await,
            Self::Apply(apply) => apply.act(frontend).await,
            Self::File(file) => file.act(),
        };
        yielded
            .map(|yielded| Reply::new(0, yielded.to_string().into_bytes()))
            .map_err(|error| TryFailure::clear(format!("{error:#}")))
    }

    /// What it yields without a capture.
    pub fn yielded(&self, reply: &Reply) -> Map<String, Value> {
        if self.is_risky() { Map::new() } else { serde_json::from_str(&reply.body).unwrap_or_default() }
    }
}
