//! When a leader gives up the lead of its own accord.

use std::net::IpAddr;
use std::time::Instant;

use crate::config::Config;
use crate::control_plane::{Step, next_step};
use crate::records::{Drain, Records};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resignation {
    /// The process has been told to end.
    Stop,
    /// Another scheduler should lead.
    StepDown,
    /// The records are to move between SQLite and etcd.
    MoveStore,
}

pub struct Term {
    began: u64,
    host_addresses: Vec<IpAddr>,
    shares_own_etcd: bool,
    /// A move of the store interrupts the service, so one that has failed is not tried again before this.
    pub may_move_store_at: Instant,
}

/// The drain of the node that has one of these addresses.
pub fn drain_of_host<'a>(records: &'a Records, addresses: &[IpAddr]) -> Option<&'a Drain> {
    let is_here = |address: IpAddr| addresses.contains(&address);
    records.nodes().find_map(|node| node.drain.as_ref().filter(|_| node.facts.address.is_some_and(is_here)))
}

impl Term {
    pub fn begin(records: &Records, config: &Config, at: Instant) -> Self {
        Self {
            began: records.revision(),
            host_addresses: config.host_addresses.clone(),
            shares_own_etcd: config.etcd.is_some() && config.advertise.len() > 1,
            may_move_store_at: at,
        }
    }

    pub fn reason_to_end(&self, records: &Records, at: Instant) -> Option<Resignation> {
        let plane = records.control_plane();
        let has_standby = self.shares_own_etcd || plane.is_some_and(|plane| plane.is_in_etcd);
        // A drain from before this term was already a reason not to lead, and no other scheduler would.
        let is_drained =
            || drain_of_host(records, &self.host_addresses).is_some_and(|drain| drain.began > self.began);
        match plane.and_then(next_step) {
            Some(Step::MoveToEtcd | Step::MoveToSqlite) if at >= self.may_move_store_at => {
                Some(Resignation::MoveStore)
            }
            Some(Step::StepDown) => Some(Resignation::StepDown),
            _ => (has_standby && is_drained()).then_some(Resignation::StepDown),
        }
    }
}
