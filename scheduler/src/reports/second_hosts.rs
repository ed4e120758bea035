//! Hosts that have a copy of a node's state folder, and are refused. None of it is stored: they keep asking.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use hostler_model::problem::list;
use hostler_model::value::Id;

use crate::records::Node;

/// More are refused too, and not listed.
const LISTED_FOR_A_NODE: usize = 8;

/// For each node and each of its second hosts: the address that the host called from, and when it last did.
#[derive(Clone, Default)]
pub struct SecondHosts(BTreeMap<Id, BTreeMap<Id, (IpAddr, Instant)>>);

impl SecondHosts {
    /// Returns whether any was forgotten.
    pub fn forget_silent(&mut self, limit: Duration, now: Instant) -> bool {
        let mut has_forgotten = false;
        self.0.retain(|_, hosts| {
            has_forgotten |=
                hosts.extract_if(.., |_, (_, at)| now.saturating_duration_since(*at) >= limit).count() > 0;
            !hosts.is_empty()
        });
        has_forgotten
    }

    /// Notes a call from a second host. Returns whether that host is newly listed.
    pub fn note(&mut self, node: Id, host: Id, from: IpAddr, at: Instant) -> bool {
        let hosts = self.0.entry(node).or_default();
        let has_room = hosts.len() < LISTED_FOR_A_NODE || hosts.contains_key(&host);
        has_room && hosts.insert(host, (from, at)).is_none()
    }

    /// Each second host of a node, with the address that it has called from.
    pub fn of(&self, node: Id) -> Vec<(Id, IpAddr)> {
        self.0.get(&node).into_iter().flatten().map(|(host, (address, _))| (*host, *address)).collect()
    }

    pub fn forget(&mut self, node: Id) {
        self.0.remove(&node);
    }

    /// The nodes that have any.
    pub fn nodes(&self) -> impl Iterator<Item = Id> {
        self.0.keys().copied()
    }

    pub fn count(&self, node: Id) -> usize {
        self.0.get(&node).map_or(0, BTreeMap::len)
    }

    /// What to tell of a node that has any.
    pub fn message(&self, node: &Node) -> Option<String> {
        let addresses = self.0.get(&node.id)?.values().map(|(address, _)| address);
        Some(Self::refusal(node, list(addresses)))
    }

    pub fn refusal(node: &Node, addresses: impl std::fmt::Display) -> String {
        format!(
            "a second host, at {addresses}, has a copy of the state folder of node {0}, and starts nothing; \
         remove the copy or, if the node has moved there for good, run `hostler node rehost {0}`",
            node.name
        )
    }
}
