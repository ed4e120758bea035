//! Ids, names and the references that use them.

use std::{fmt, str::FromStr, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use uuid::fmt::Hyphenated;

use super::{plain, serde_as_text, tidy};
use crate::limits;
use crate::problem::{Invalid, invalid, quote};

/// The id of a resource, a node or a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Id(pub Uuid);

impl Id {
    /// A version 4 UUID made of the caller's random bits.
    pub fn from_random(bits: u128) -> Self {
        Self(uuid::Builder::from_random_bytes(bits.to_be_bytes()).into_uuid())
    }
}

impl FromStr for Id {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match Uuid::try_parse(&plain(text).to_ascii_lowercase()) {
            Ok(uuid) if uuid.is_nil() => {
                invalid!("the all-zero UUID cannot be an id; make one with `uuidgen`")
            }
            Ok(uuid) => Ok(Self(uuid)),
            Err(_) => invalid!("{} is not a UUID; make one with `uuidgen`, or use a name", quote(text)),
        }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Tells apart two resources that had the same id at different times. A deletion names one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Creation(pub u64);

impl FromStr for Creation {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u64::from_str_radix(text, 16).map(Self)
    }
}

impl fmt::Display for Creation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

serde_as_text!(Creation);

/// A name in any script: trimmed, in Unicode normal form C, and free of control characters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Name(Arc<str>);

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// For a name that is written in the source, and so needs no check.
    pub fn known(name: &'static str) -> Self {
        Self(name.into())
    }

    /// The name nearest to one from another hypervisor, which may hold spaces and more.
    pub fn like(text: &str) -> Option<Self> {
        let words =
            text.split(|c: char| !c.is_alphanumeric() && !"._-".contains(c)).filter(|word| !word.is_empty());
        Vec::from_iter(words).join("-").parse().ok()
    }

    /// A key that sorts `web-2` before `web-10`.
    pub fn natural_order(&self) -> (String, usize, Name) {
        let stem = self.0.trim_end_matches(|c: char| c.is_ascii_digit());
        let mut padded = String::new();
        let mut digits = String::new();
        for c in stem.chars() {
            if c.is_ascii_digit() {
                digits.push(c);
                continue;
            }
            if !digits.is_empty() {
                padded += &format!("{:0>20}", std::mem::take(&mut digits));
            }
            padded.push(c);
        }
        (padded, self.0.len() - stem.len(), self.clone())
    }
}

impl From<Id> for Name {
    fn from(id: Id) -> Self {
        Self(id.to_string().into())
    }
}

impl FromStr for Name {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let trimmed = text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}'));
        let name = tidy(trimmed);
        if name.is_empty() || name == "." || name == ".." {
            invalid!("{} cannot be a name; choose one such as `web`", quote(text));
        }
        if name.chars().count() > limits::NAME_CHARS {
            invalid!(
                "the name {} is past the limit of {} characters; shorten it",
                quote(text),
                limits::NAME_CHARS
            );
        }
        // XML cannot hold the two non-characters, and the overrides would garble every table.
        let unprintable =
            |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{fffe}' | '\u{ffff}');
        if name.contains(unprintable) {
            invalid!("the name {} holds a control character; remove it", quote(text));
        }
        Ok(as_id(&name).map_or_else(|| Self(name.into()), Self::from))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Only the hyphenated form counts where a name could stand, so that 32 hex digits stay a name.
fn as_id(text: &str) -> Option<Id> {
    (text.len() >= Hyphenated::LENGTH && text.contains('-')).then(|| text.parse().ok()).flatten()
}

/// How one resource names another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reference {
    Id(Id),
    Name(Name),
}

impl From<Name> for Reference {
    fn from(name: Name) -> Self {
        as_id(name.as_str()).map_or(Self::Name(name), Self::Id)
    }
}

impl FromStr for Reference {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        text.parse::<Name>().map(Self::from)
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => id.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

serde_as_text!(Reference);

impl Name {
    /// As much of the name as a host's can hold, with its dots. `None` if no letter is left.
    pub fn to_hostname(&self) -> Option<String> {
        let label = |label: &str| {
            let words: Vec<_> = label
                .split(|c: char| !c.is_ascii_alphanumeric() && c != '-')
                .filter(|word| !word.is_empty())
                .collect();
            words.join("-").chars().take(63).collect::<String>().trim_matches('-').to_ascii_lowercase()
        };
        let labels: Vec<_> = self.as_str().split('.').map(label).filter(|label| !label.is_empty()).collect();
        Some(labels.join(".")).filter(|name| name.contains(|c: char| c.is_ascii_alphabetic()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn composed_and_decomposed_letters_are_one_name() {
        assert_eq!("caf\u{e9}".parse::<Name>(), " cafe\u{301} ".parse());
    }

    #[test]
    fn names_that_cannot_be_shown_or_routed_are_refused() {
        for text in ["", " ", ".", "..", "a\nb", "a\0b", "a\u{202e}b", &"x".repeat(254)] {
            assert!(text.parse::<Name>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn a_uuid_in_any_case_refers_by_id() {
        let id: Id = "85cf3a3a-18e4-4fe2-b406-9e79079cae07".parse().unwrap();
        assert_eq!("85CF3A3A-18E4-4FE2-B406-9E79079CAE07".parse(), Ok(Reference::Id(id)));
    }

    #[test]
    fn numbers_in_names_sort_by_value() {
        let sorted = ["web-2", "web-10", "web-2-disk2", "web-2-disk10", "web-10-disk0"];
        let mut names: Vec<Name> = sorted.iter().rev().map(|name| name.parse().unwrap()).collect();
        names.sort_by_key(Name::natural_order);
        assert_eq!(names.iter().map(Name::as_str).collect::<Vec<_>>(), sorted);
    }
}
