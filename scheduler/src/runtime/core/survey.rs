//! After a restore, gathers what the nodes say that they hold, until it is time to settle. None of it is stored: a
//! scheduler that starts anew asks again.

use std::collections::BTreeMap;
use std::time::Instant;

use hostler_api::tls::Fingerprint;
use hostler_api::wire::{ApiError, ErrorCode, Holdings};
use hostler_model::value::{Id, Name};

use crate::cluster::Command;
use crate::records::Node;
use crate::restore::may_readmit;
use crate::runtime::Core;

/// A node that joined after the backup is in no list, so it is given this many heartbeats to call.
const BEATS_FOR_STRANGERS: u32 = 2;

pub struct Survey {
    began: Instant,
    heard: BTreeMap<Id, Holdings>,
}

impl Survey {
    pub fn new(began: Instant) -> Self {
        Self { began, heard: BTreeMap::new() }
    }
}

impl Core {
    /// Refuses a node's poll until what it holds has been taken into the records.
    pub fn check_surveyed(&self, node: Id, key: Fingerprint) -> Result<(), ApiError> {
        let is_awaited = self.cluster.node(node).is_some_and(|node| node.key == key && node.is_awaited());
        match is_awaited || may_readmit(&self.cluster, node, key) {
            false => Ok(()),
            true if self.survey.heard.contains_key(&node) => Err(ApiError::new(
                ErrorCode::Unavailable,
                "the scheduler has been restored, and waits for other nodes",
            )),
            true => Err(ApiError::new(
                ErrorCode::NeedsHoldings,
                "the scheduler has been restored, and asks what this node holds",
            )),
        }
    }

    /// Only a node's first report after a restore is trusted.
    pub fn take_holdings(&mut self, node: Id, key: Fingerprint, holdings: Holdings) -> Result<(), ApiError> {
        if self.check_surveyed(node, key).is_ok() {
            return Err(ApiError::new(ErrorCode::Refused, "no restore is waiting for this node"));
        }
        self.execute(Command::Readmit { node, key, holdings: &holdings })?;
        self.survey.heard.extend(self.cluster.node(node).map(|_| (node, holdings)));
        Ok(())
    }

    pub(crate) fn unheard(&self) -> Vec<Name> {
        let is_unheard = |node: &&Node| node.is_awaited() && !self.survey.heard.contains_key(&node.id);
        let mut names: Vec<_> =
            self.cluster.nodes().filter(is_unheard).map(|node| node.name.clone()).collect();
        names.sort_by_cached_key(Name::natural_order);
        names
    }

    pub(crate) fn settle_if_due(&mut self, at: Instant) -> Result<(), ApiError> {
        let is_due = match self.cluster.is_restoring() {
            true => {
                let is_heard = |node: &Node| self.survey.heard.contains_key(&node.id);
                at >= self.survey.began + self.liveness.interval() * BEATS_FOR_STRANGERS
                    && self.cluster.nodes().all(is_heard)
            }
            false => !self.survey.heard.is_empty(),
        };
        if is_due { self.settle() } else { Ok(()) }
    }

    /// Settles the restore with the nodes that have reported. If that is not stored, they are asked again.
    pub fn settle(&mut self) -> Result<(), ApiError> {
        let heard = std::mem::take(&mut self.survey.heard);
        self.execute(Command::Settle(&heard)).map(drop)
    }
}
