//! Lets only one host speak for each node.

use std::net::IpAddr;
use std::time::Instant;

use hostler_api::wire::{ApiError, ErrorCode, HostClaim, Outcome};
use hostler_model::value::{Id, Reference};

use crate::authorize::Caller;
use crate::cluster::Command;
use crate::records::EventEntry;
use crate::reports::SecondHosts;
use crate::runtime::Core;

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
        let why = SecondHosts::refusal(record, from);
        let object = format!("node/{}", record.name);
        if self.second_hosts.note(node, claim.id, from, at) {
            self.note("scheduler", vec![EventEntry::new("second-host", [object], &why)]);
            self.have_second_hosts_changed = true;
        }
        Err(ApiError::new(ErrorCode::SecondHost, why))
    }

    /// Makes the second host the node's own, and the first a second one from then on.
    pub fn rehost(&mut self, name: &Reference, caller: &Caller) -> Result<Outcome, ApiError> {
        let node = self.cluster.need_node(name)?;
        let refused = |why: &str| Err(ApiError::new(ErrorCode::Refused, format!("node {} {why}", node.name)));
        let (host, address) = match self.second_hosts.of(node.id).as_slice() {
            [] => return refused("has no second host; start the agent on the new one first"),
            _ if node.host.is_some() && !node.is_silent() => {
                return refused(
                    "is still heard from its first host; shut that down, and wait until the node is Unreachable",
                );
            }
            [only] => *only,
            _ => return refused("has several second hosts; stop the agents of all but one"),
        };
        let (node, object) = (node.id, format!("node/{}", node.name));
        let outcome = self.execute_as(caller, Command::SetHost { node, host })?;
        self.second_hosts.forget(node);
        self.have_second_hosts_changed = true;
        self.note(
            &caller.name,
            vec![EventEntry::new("rehosted", [object], format_args!("to the host at {address}"))],
        );
        Ok(outcome)
    }
}
