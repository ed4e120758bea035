//! The record of a move: a migration or a failover.

use std::net::SocketAddr;

use hostler_model::assigned::{Epoch, Vm, Volume};
use hostler_model::value::{ByteSize, Id};
use serde::{Deserialize, Serialize};

/// A move's record lasts until the end that did not keep the subject has cleared up, and so can outlive the subject.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Move {
    pub id: Id,
    /// A VM or an unattached file volume.
    pub subject: Id,
    pub from: Id,
    pub to: Id,
    /// The epoch that the destination would own the subject with.
    pub epoch: Epoch,
    pub cause: Cause,
    pub stage: Stage,
    /// The VM and its volumes, as the source had them when the move began.
    pub vm: Option<Vm>,
    pub volumes: Vec<Volume>,
    pub bandwidth: Option<ByteSize>,
    /// The destination has had the whole guest. It matters only if the source is removed.
    pub has_arrived: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Operator,
    Drain,
    Eviction,
    /// What `same_host` binds it to has left.
    Reunion,
    Failover,
    Rebalance,
}

impl Cause {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Operator => "operator",
            Self::Drain => "drain",
            Self::Eviction => "eviction",
            Self::Reunion => "same_host",
            Self::Failover => "failover",
            Self::Rebalance => "rebalance",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// The destination is reserved, and neither end knows.
    Queued,
    Preparing,
    /// The source sends to this address.
    Sending(SocketAddr),
    /// The source is asked to give up, for this reason.
    Cancelling(String),
    TakingOver,
    /// The destination is asked never to run it, for this reason.
    Revoking(String),
    /// It is the destination's. The source keeps its disks until it runs there.
    Landed,
    Clearing,
    Discarding,
}

impl Stage {
    /// Whether the outcome is still to be settled.
    pub fn is_open(&self) -> bool {
        !matches!(self, Self::Landed | Self::Clearing | Self::Discarding)
    }
}

/// Marks each member of a move whose outcome is not settled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InFlightMove {
    #[serde(rename = "way")]
    pub migration: Id,
    pub to: Id,
}
