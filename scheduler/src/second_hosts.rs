//! Hosts that have a copy of a node's state folder, and are refused. None of it is stored: they keep asking.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use hostler_api::wire::{ApiError, ErrorCode, HostClaim, Outcome};
use hostler_model::problem::list;
use hostler_model::value::{Id, Reference};

use crate::core::Core;
use crate::state::{Command, EventEntry, Node};

/// More are refused too, and not listed.
const LISTED_FOR_A_NODE: usize = 8;

/// By node and then by host: where it called from, and when it last did.
#[derive(Default)]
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

    pub fn count(&self, node: Id) -> usize {
        self.0.get(&node).map_or(0, BTreeMap::len)
    }

    /// What to tell of a node that has any.
    pub fn message(&self, node: &Node) -> Option<String> {
        let addresses = self.0.get(&node.id)?.values().map(|(address, _)| address);
        Some(refusal(node, list(addresses)))
    }
}

fn refusal(node: &Node, addresses: impl std::fmt::Display) -> String {
    format!(
        "a second host, at {addresses}, has a copy of the state folder of node {0}, and starts nothing; \
         remove the copy or, if the node has moved there for good, run `hostler node rehost {0}`",
        node.name
    )
}

impl Core {
    /// Refuses any host but the node's own. An agent from before hosts were told apart makes no claim.
    pub fn check_host(
        &mut self,
        node: Id,
        claim: Option<HostClaim>,
        from: IpAddr,
        at: Instant,
    ) -> Result<(), ApiError> {
        let Some((record, claim)) = self.cluster.node(node).zip(claim) else { return Ok(()) };
        if record.admits(claim) {
            if record.host.is_none() && !self.cluster.is_restoring() {
                self.execute(Command::SetHost { node, host: claim.id })?;
            }
            return Ok(());
        }
        let (why, object) = (refusal(record, from), format!("node/{}", record.name));
        let hosts = self.second_hosts.0.entry(node).or_default();
        if (hosts.len() < LISTED_FOR_A_NODE || hosts.contains_key(&claim.id))
            && hosts.insert(claim.id, (from, at)).is_none()
        {
            self.note("scheduler", vec![EventEntry::new("second-host", [object], &why)]);
            self.views_have_changed();
        }
        Err(ApiError::new(ErrorCode::SecondHost, why))
    }

    /// Makes the second host the node's own, and the first a second one from then on.
    pub fn rehost(&mut self, name: &Reference, actor: &str) -> Result<Outcome, ApiError> {
        let node = self.cluster.need_node(name).map_err(|why| ApiError::new(ErrorCode::NotFound, why))?;
        let refused = |why: &str| Err(ApiError::new(ErrorCode::Refused, format!("node {} {why}", node.name)));
        let hosts: Vec<_> = self.second_hosts.0.get(&node.id).into_iter().flatten().collect();
        let (host, address) = match hosts.as_slice() {
            [] => return refused("has no second host; start the agent on the new one first"),
            _ if node.host.is_some() && !node.is_silent() => {
                return refused(
                    "is still heard from its first host; shut that down, and wait until the node is Unreachable",
                );
            }
            [(host, (address, _))] => (**host, *address),
            _ => return refused("has several second hosts; stop the agents of all but one"),
        };
        let (node, object) = (node.id, format!("node/{}", node.name));
        let outcome = self.execute(Command::SetHost { node, host })?;
        self.second_hosts.0.remove(&node);
        self.note(
            actor,
            vec![EventEntry::new("rehosted", [object], format_args!("to the host at {address}"))],
        );
        Ok(outcome)
    }
}
