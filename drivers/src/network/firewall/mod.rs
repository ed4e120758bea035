//! Enforces the firewalls that users write, at each tap.
//!
//! ```text
//! sender's tap ─ zone ─ conntrack ─ sender's rules ─ stamp ─ bridge ─ receiver's rules ─ stamp ─ receiver's tap
//! ```
//!
//! Two guests on one node share a connection's entry, so each end judges for itself, and keeps its own half of the
//! entry's mark. Once an end has accepted a connection, it writes its tap's *stamp* there, and later packets pass on
//! that alone. A change that could forbid a connection gives the tap a new stamp, in the transaction that makes the
//! change. Each of its connections is then judged again at its next packet, whichever end sends that.

mod counters;
mod hooks;
mod stamps;
mod table;
mod taps;
mod user_rules;

use std::collections::BTreeMap;

use hostler_model::assigned::Network;
use hostler_model::filtering::Firewall;
use hostler_model::kinds::firewall::Direction;

use nftables::types::NfFamily;

pub use counters::dropped_packets;
pub(super) use hooks::zones;
pub(super) use stamps::REVERSED;
pub(super) use table::FirewallTable;

use super::names::tap_name;
use super::{Links, Port, Wiring};
use stamps::Stamps;
use user_rules::SharedChains;

/// What tells the rules which connection a frame belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tracker {
    /// Conntrack in the bridge family.
    Bridge,
    /// `br_netfilter`, which hands bridged frames to the IP hooks. Loading it changes every bridge of a host, so only the
    /// lab uses it, on a kernel that lacks the other.
    StandIn,
}

impl Tracker {
    /// The family of the table that has the rules.
    fn family(self) -> NfFamily {
        match self {
            Self::Bridge => NfFamily::Bridge,
            Self::StandIn => NfFamily::INet,
        }
    }
}

/// A tap, with the firewalls of its VM.
struct Guard<'a> {
    tap: String,
    port: &'a Port,
    network: &'a Network,
    firewalls: Vec<&'a Firewall>,
}

impl Guard<'_> {
    fn is_closed(&self, direction: Direction) -> bool {
        self.firewalls.iter().any(|firewall| firewall.rules.of(direction).is_some())
    }
}

fn guards<'a>(wiring: &'a Wiring) -> Vec<Guard<'a>> {
    let guard = |port: &'a Port| {
        let Port { vm, nic, .. } = port;
        let firewalls: Vec<_> = wiring.filtering.of_vm(*vm).collect();
        let network = wiring.network_of(port).filter(|_| !firewalls.is_empty())?;

        Some(Guard { tap: tap_name(nic.id), port, network, firewalls })
    };
    wiring.ports.iter().filter_map(guard).collect()
}

/// Makes the tables of one wiring after another.
pub(super) struct Compiler {
    stamps: Stamps,
    shared: SharedChains,
}

impl Compiler {
    /// `seed` differs from one run of the agent to the next, so that no stamp of the last run is taken for a current one.
    pub fn new(seed: u16) -> Self {
        Self { stamps: Stamps::starting_at(seed), shared: SharedChains::default() }
    }

    /// Returns a `bridge` table and an `inet` table. The second is empty unless the tracker is the stand-in.
    pub fn tables(
        &mut self,
        tracker: Option<Tracker>,
        wiring: &Wiring,
        links: &Links,
        connections_per_guest: u32,
    ) -> [FirewallTable; 2] {
        let mut bridge = FirewallTable::new(NfFamily::Bridge);
        let mut inet = FirewallTable::new(NfFamily::INet);
        let guards = guards(wiring);
        let stamps = self.stamps.renew(&guards, &wiring.filtering);
        let shared = self.shared.compile(&guards);
        let Some(tracker) = tracker.filter(|_| !guards.is_empty()) else { return [bridge, inet] };

        let rules = if tracker == Tracker::Bridge { &mut bridge } else { &mut inet };
        rules.groups = user_rules::groups(&guards, &wiring.filtering);
        rules.chains = BTreeMap::from_iter(shared.into_iter().map(|chain| (chain.name.clone(), chain)));
        rules.add([taps::common_chain()]);
        for (guard, stamp) in guards.iter().zip(stamps) {
            rules.add(taps::chains(guard, stamp, connections_per_guest));
            rules
                .counters
                .extend(Direction::ALL.iter().map(|direction| counters::name(&guard.tap, *direction)));
        }

        bridge.add(hooks::other_protocols(&guards));
        match tracker {
            Tracker::Bridge => bridge.add(hooks::in_bridge(&guards, wiring, links)),
            Tracker::StandIn => {
                bridge.add(hooks::marking(&guards));
                inet.add(hooks::in_inet(&guards, links));
            }
        }
        [bridge, inet]
    }
}
