//! A second host that has been given a copy of a node's state folder. It must never take a step.

use std::net::Ipv4Addr;

use hostler_agent::stored::Desired;
use hostler_api::wire::HostClaim;
use hostler_model::value::Id;
use rand::RngExt;

use crate::agent::Agent;
use crate::hosts::{Breach, Sabotage};
use crate::world::{World, assignment_of};

pub struct SecondHost {
    /// The number of the node that it is a copy of.
    of: usize,
    agent: Agent,
    stored: Option<Desired>,
    claim: HostClaim,
}

impl World {
    /// Its first host may be alive, silent or dead.
    pub fn clone_node(&mut self, of: usize) {
        let (stored, run) = (self.nodes[of].stored.clone(), Id::from_random(self.random.random()));
        let mut agent = Agent::start(stored.clone(), run, self.now());
        agent.observed.is_second_host = true;
        self.second_host =
            Some(SecondHost { of, agent, stored, claim: HostClaim { id: run, is_copy: true } });
    }

    pub fn run_second_host(&mut self) {
        let Some(mut second) = self.second_host.take() else { return };
        let (now, host, node) = (self.now(), self.nodes.len(), self.nodes[second.of].id);
        let claim = Some(second.claim).filter(|_| self.hosts.sabotage != Sabotage::NoHostCheck);
        match self
            .core
            .as_mut()
            .map(|core| (core.check_host(node, claim, Ipv4Addr::BROADCAST.into(), now), &core.cluster))
        {
            Some((Ok(()), cluster)) => {
                second.agent.accept(assignment_of(cluster, node));
                second.agent.observed.is_second_host = false;
                second.agent.observed.cut_off_since = None;
            }
            Some((Err(_), _)) => self.count("a clone that is refused"),
            None => {}
        }
        second.agent.look(&self.hosts, host, now, || true);
        second.agent.pass(&self.hosts, host, &mut second.stored, &self.nodes[second.of].facts, now);
        if !second.agent.running.is_empty() {
            self.hosts.breach.get_or_insert(Breach::CloneActs(node));
        }
        self.second_host = Some(second);
    }
}
