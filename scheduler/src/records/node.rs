//! The record of a node.

use std::collections::BTreeMap;
use std::sync::Arc;

use hostler_api::tls::Fingerprint;
use hostler_api::wire::{HostClaim, Phase};
use hostler_model::node::{Condition, Facts};
use hostler_model::placement::{
    ARCH_LABEL, HOSTNAME_LABEL, NODE_OS, NOT_READY_TAINT, OS_LABEL, UNREACHABLE_TAINT,
};
use hostler_model::value::{ByteSize, Effect, Id, Labels, Name, Taint};
use serde::{Deserialize, Serialize};

use crate::clock::Timestamp;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub id: Id,
    pub name: Name,
    /// Only a certificate for this public key speaks for the node.
    pub key: Fingerprint,
    pub created_at: Timestamp,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub facts: Arc<Facts>,
    pub condition: Condition,
    /// Whether it is cordoned.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unschedulable: bool,
    /// What each request last said of it, so that what one stops saying can be taken back.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub stated: BTreeMap<Name, StatedMarks>,
    /// A drain lasts until the node is uncordoned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain: Option<Drain>,
    /// Set from a restore until the node has said what it holds. Up to this revision, the records know what that is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub known_to: Option<u64>,
    /// The one host that may speak for it, once its agent has said which that is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<Id>,
}

/// A node that was removed. After a restore, this tells it from one that joined later than the backup.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Departed {
    pub id: Id,
    pub key: Fingerprint,
}

/// What one request says of a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StatedMarks {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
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

impl Node {
    /// A node that has not been heard yet, with the labels that every node has.
    pub fn new(id: Id, name: Name, key: Fingerprint, facts: Facts, created_at: Timestamp) -> Self {
        let labels = [
            (HOSTNAME_LABEL, name.to_string()),
            (ARCH_LABEL, facts.arch.to_string()),
            (OS_LABEL, NODE_OS.to_owned()),
        ];
        Self {
            id,
            name,
            key,
            created_at,
            labels: labels.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
            taints: Vec::new(),
            facts: Arc::new(facts),
            condition: Condition::NotReady("its agent has not reported yet".to_owned()),
            unschedulable: false,
            stated: BTreeMap::new(),
            drain: None,
            known_to: None,
            host: None,
        }
    }

    /// The taint that its condition gives it. Nobody can edit that, so it is not among `taints`.
    pub fn automatic_taint(&self) -> Option<Taint> {
        match self.condition {
            Condition::Ready => None,
            Condition::NotReady(_) => Some(Taint::no_execute(NOT_READY_TAINT)),
            Condition::Unreachable => Some(Taint::no_execute(UNREACHABLE_TAINT)),
        }
    }

    /// An operator's taints that evict.
    pub fn evicting_taints(&self) -> impl Iterator<Item = &Taint> {
        self.taints.iter().filter(|taint| taint.effect == Effect::NoExecute)
    }

    pub fn phase(&self) -> Phase {
        match self.condition {
            Condition::Ready => Phase::Ready,
            Condition::NotReady(_) => Phase::NotReady,
            Condition::Unreachable => Phase::Unreachable,
        }
    }

    /// Whether a restore is waiting to hear what it holds.
    pub fn is_awaited(&self) -> bool {
        self.known_to.is_some()
    }

    pub fn is_silent(&self) -> bool {
        self.condition == Condition::Unreachable
    }
}

impl Node {
    /// The first host to speak is the node's, unless it knows that its state folder was made on another.
    pub fn admits(&self, claim: HostClaim) -> bool {
        self.host.map_or(!claim.is_copy, |own| own == claim.id)
    }
    /// Why the host is not empty even when all that is Hostler's has left it.
    pub fn foreign_guests_left(&self) -> Option<String> {
        let names: Vec<_> = self.facts.foreign_guests.iter().map(|name| format!("\"{name}\"")).collect();
        (!names.is_empty()).then(|| {
            format!(
                "{} also runs libvirt guests that are not Hostler's: {}; stop or move those, or add --ignore-foreign",
                self.name,
                names.join(", ")
            )
        })
    }

    /// Whether it takes new work.
    pub fn is_open(&self) -> bool {
        self.condition == Condition::Ready && !self.unschedulable
    }

    pub(super) fn for_placement(&self) -> hostler_placement::Node {
        hostler_placement::Node {
            id: self.id,
            name: self.name.clone(),
            labels: self.labels.clone(),
            taints: self.taints.clone(),
            facts: self.facts.clone(),
            condition: self.condition.clone(),
            is_cordoned: self.unschedulable,
        }
    }
}
