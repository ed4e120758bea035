//! Asking whether a connection would pass the firewalls.

use std::net::IpAddr;

use hostler_model::value::Name;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The query of `GET /v1/firewall-check`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FirewallQuestion {
    /// Who opens the connection: a VM's name or id, or an address.
    pub from: String,
    /// Whom it is opened to.
    pub to: String,
    /// Such as `5432`, `53/udp` or `icmp`.
    pub port: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FirewallAnswer {
    /// It would pass on at least one of the paths.
    pub passes: bool,
    /// There is one for each pair of addresses that the connection could use.
    pub paths: Vec<CheckedPath>,
    /// What else decides whether it arrives.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CheckedPath {
    /// An address is `null` on a network whose addresses Hostler does not manage.
    pub from: Option<IpAddr>,
    pub to: Option<IpAddr>,
    pub passes: bool,
    /// What the firewalls of the one who opens it say.
    pub egress: FirewallVerdict,
    /// What the firewalls of the other end say.
    pub ingress: FirewallVerdict,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FirewallVerdict {
    pub passes: bool,
    /// The first firewall that allows the connection, if it needs one.
    pub firewall: Option<Name>,
    /// Which of that firewall's rules does, counted from 1.
    pub rule: Option<usize>,
    pub message: String,
}

/// The packets that firewalls have dropped at a VM's NICs, since its node last loaded all its rules.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Dropped {
    /// Those that were bound for the guest.
    pub inbound: u64,
    /// Those that the guest has sent.
    pub outbound: u64,
}

impl std::iter::Sum for Dropped {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, own| Self {
            inbound: sum.inbound.saturating_add(own.inbound),
            outbound: sum.outbound.saturating_add(own.outbound),
        })
    }
}
