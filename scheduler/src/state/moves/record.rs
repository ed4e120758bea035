//! What is stored of moves and drains. As for the other records, add fields with defaults, and remove none.

use std::net::SocketAddr;

use hostler_model::assigned::{Epoch, Vm, Volume};
use hostler_model::value::{ByteSize, Id};
use serde::{Deserialize, Serialize};

/// It lasts until the end that did not keep the subject has cleared up, and so can outlive the subject.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Move {
    pub id: Id,
    /// A VM or an unattached file volume.
    pub subject: Id,
    pub from: Id,
    pub to: Id,
    /// That of the destination.
    pub epoch: Epoch,
    pub cause: Cause,
    pub stage: Stage,
    /// As the source had them when it began.
    pub vm: Option<Vm>,
    pub volumes: Vec<Volume>,
    pub bandwidth: Option<ByteSize>,
    /// The destination has had the whole guest. It matters only if the source is given up for lost.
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
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// The destination is reserved, and neither end knows.
    Queued,
    Preparing,
    /// To this address.
    Sending(SocketAddr),
    /// With the reason.
    Cancelling(String),
    TakingOver,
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

/// On each resource of an open move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InFlightMove {
    #[serde(rename = "way")]
    pub migration: Id,
    pub to: Id,
}

/// Why something has not moved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastMoveFailure {
    pub why: String,
    /// How many moves in a row were called off.
    pub times: u32,
    /// The destination of the last.
    pub tried: Option<Id>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Halt {
    /// Until its node is uncordoned.
    Drain,
    /// Until it has moved, or tolerates its node's taints.
    Taint,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drain {
    /// The revision that began it.
    pub began: u64,
    pub stop_unmovable: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignore_foreign: bool,
    pub timeout_seconds: Option<u64>,
    pub bandwidth: Option<ByteSize>,
    /// Why it begins no more moves.
    pub failure: Option<String>,
}
