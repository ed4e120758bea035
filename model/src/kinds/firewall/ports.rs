//! What a rule opens, and what a connection asks for.

use std::fmt;
use std::str::FromStr;

use serde_json::Value;

use crate::kinds::Protocol;
use crate::problem::{Invalid, invalid, quote};
use crate::value::{PortRange, fold, plain, serde_as_text};

/// Written as `5432`, `53/udp` or `60000-61000/udp`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ports {
    pub range: PortRange,
    pub protocol: Protocol,
}

impl FromStr for Ports {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let typed = plain(text);
        if fold(&typed) == "icmp" {
            invalid!("ICMP has no ports; write `icmp: true` in the rule");
        }
        let (range, protocol) = typed.split_once('/').unwrap_or((&typed, Protocol::Tcp.as_str()));
        let Ok(range) = range.parse() else {
            invalid!(
                "{} is not a port from 1 to 65535; write one such as `22`, `53/udp` or `8000-8099`",
                quote(text)
            );
        };
        Ok(Self { range, protocol: protocol.parse()? })
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.protocol {
            Protocol::Tcp => self.range.fmt(f),
            Protocol::Udp => write!(f, "{}/{}", self.range, self.protocol),
        }
    }
}

serde_as_text!(Ports);

impl Ports {
    /// One TCP port is a number, as people write it.
    pub(super) fn written(&self) -> Value {
        let text = self.to_string();
        text.parse::<u16>().map_or_else(|_| text.into(), Value::from)
    }
}

/// What one connection is opened to. It is written as `5432`, `53/udp` or `icmp`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Port(Protocol, u16),
    Icmp,
}

impl FromStr for Service {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if fold(text) == "icmp" {
            return Ok(Self::Icmp);
        }
        match text.parse().map(|Ports { range, protocol }| (range.ends(), protocol)) {
            Ok(((first, last), protocol)) if first == last => Ok(Self::Port(protocol, first)),
            _ => invalid!(
                "{} is not one port from 1 to 65535; write one such as `5432`, `53/udp` or `icmp`",
                quote(text)
            ),
        }
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Port(protocol, number) => write!(f, "{number}/{protocol}"),
            Self::Icmp => f.write_str("icmp"),
        }
    }
}
