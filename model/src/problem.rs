//! What is wrong with an input, and where.
//!
//! A message says what is wrong and, after a semicolon, what to do. It never quotes a source line, which
//! could hold a password.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A line and a column, both counted from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

impl Position {
    pub const START: Self = Self { line: 1, column: 1 };
}

/// A field of an expanded request. Unlike a [`Position`], it means the same to a client, which read the
/// user's file, and to the scheduler, which read the client's expansion of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Place {
    pub request: usize,
    /// A request's nodes are counted after its resources.
    pub resource: usize,
    /// A dotted path such as `ip_addresses.0`; empty for the resource itself.
    pub field: String,
}

/// One reason to refuse an input.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error, JsonSchema)]
#[error("{message}")]
pub struct Problem {
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<Position>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<Place>,
    #[serde(skip)]
    pub key: Option<KeyFault>,
}

/// What is wrong with the keys of a map. It lets the reader go on to the faults behind this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyFault {
    /// With the key that was probably meant.
    Unknown(Option<&'static str>),
    Missing(&'static str),
}

impl Problem {
    pub fn new(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), at: None, place: None, key: None }
    }

    pub fn at(at: Position, message: impl fmt::Display) -> Self {
        Self { at: Some(at), ..Self::new(message) }
    }

    pub fn in_field(place: Place, message: impl fmt::Display) -> Self {
        Self { place: Some(place), ..Self::new(message) }
    }
}

/// A string that is not a value of the type it was read as.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

/// Returns early with an [`Invalid`].
macro_rules! invalid {
    ($($message:tt)*) => { return Err($crate::problem::Invalid(format!($($message)*))) };
}
pub(crate) use invalid;

/// Whether a character could drive a terminal, break a line, or reorder the text around it.
pub fn is_unprintable(c: char) -> bool {
    let is_bidirectional =
        matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    c.is_control() || is_bidirectional || matches!(c, '\u{2028}' | '\u{2029}')
}
/// Quotes a user's text for a message: shortened, and with control characters made visible.
pub fn quote(text: &str) -> String {
    const SHOWN: usize = 64;
    let mut quoted = String::from("`");
    for c in text.chars().take(SHOWN) {
        if is_unprintable(c) {
            quoted.extend(c.escape_default());
        } else {
            quoted.push(c);
        }
    }
    if text.chars().nth(SHOWN).is_some() {
        quoted.push('…');
    }
    quoted + "`"
}

/// Joins items with commas, naming at most ten.
pub fn list<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let named = items.by_ref().take(10).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

/// The candidate that `typed` most likely misspells.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed: String = typed.chars().take(64).flat_map(char::to_lowercase).collect();
    let allowed = (typed.chars().count() / 3).max(1);
    candidates
        .into_iter()
        .map(|candidate| (strsim::osa_distance(&typed, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= allowed)
        .min()
        .map(|(_, candidate)| candidate)
}

/// The remedy for a word that is none of `choices`.
pub fn suggest(typed: &str, choices: &[&str]) -> String {
    match nearest(typed, choices.iter().copied()) {
        Some(choice) => format!("did you mean `{choice}`?"),
        None if choices.is_empty() => "remove it".to_owned(),
        None if choices.len() > 30 => format!("use one such as `{}`", choices[..10].join("`, `")),
        None => format!("use one of `{}`", choices.join("`, `")),
    }
}
