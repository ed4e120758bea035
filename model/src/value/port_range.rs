//! Ranges of TCP and UDP ports.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use super::{plain, serde_as_text};
use crate::problem::{Invalid, invalid, quote};

/// Written as `2222` or `8000-8099`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PortRange(RangeInclusive<u16>);

impl PortRange {
    pub fn ends(&self) -> (u16, u16) {
        (*self.0.start(), *self.0.end())
    }

    pub fn contains(&self, port: u16) -> bool {
        self.0.contains(&port)
    }
}

impl FromStr for PortRange {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let typed = plain(text);
        let (first, last) = typed.split_once('-').unwrap_or((&typed, &typed));
        match (first.trim().parse(), last.trim().parse()) {
            (Ok(first @ 1..), Ok(last)) if first <= last => Ok(Self(first..=last)),
            _ => invalid!("{} is not a range of ports; write one such as `2222` or `8000-8099`", quote(text)),
        }
    }
}

impl fmt::Display for PortRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.0.start(), self.0.end()) {
            (first, last) if first == last => write!(f, "{first}"),
            (first, last) => write!(f, "{first}-{last}"),
        }
    }
}

serde_as_text!(PortRange);
