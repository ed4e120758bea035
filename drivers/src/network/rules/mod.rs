//! The nftables rules of a wiring.
//!
//! | Table | Module | Job |
//! |---|---|---|
//! | `bridge` | [`frames`] | what a guest may put on its network |
//! | `ip` | [`nat`] | masquerading, forwarded ports and DNS |
//! | `inet`, `arp` | [`filter`] | what reaches the host, and what passes through it |
//!
//! Only numbers, addresses and link names go into a rule. No text that a user wrote does.

mod filter;
mod frames;
mod nat;
pub(super) mod rule;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use hostler_model::assigned::{Carrier, Network};
use hostler_model::kinds::HostPort;
use nftables::types::NfFamily;

pub(super) use nat::forwards;
pub(super) use table::{Chain, TABLE, Table, transaction};

use super::Wiring;

const TUNNEL_PORTS: [u16; 2] =
    [hostler_model::kinds::network::VXLAN_PORT, hostler_model::kinds::network::CARRIED_VLAN_PORT];

/// What the rules depend on beside the wiring.
#[derive(Debug, Default)]
pub(super) struct HostState {
    /// The ports that the host itself listens on. They are never forwarded.
    pub listening: BTreeSet<HostPort>,
    /// Hostler has turned forwarding on, so it answers for what is forwarded.
    pub owns_forwarding: bool,
    /// The indexes of the host's own bridges, on a host where bridged frames pass the IP hooks.
    pub filtered_bridges: Vec<u32>,
    /// Zero is no limit.
    pub connections_per_guest: u32,
}

pub(super) fn tables(wiring: &Wiring, host: &HostState) -> [Table; 4] {
    [
        Table::new(NfFamily::Bridge, frames::chains(wiring)),
        Table::new(NfFamily::IP, nat::chains(wiring, &host.listening)),
        Table::new(NfFamily::INet, filter::chains(wiring, host)),
        Table::new(NfFamily::ARP, filter::arp_chains(wiring)),
    ]
}

fn loopback() -> ipnet::Ipv4Net {
    ipnet::Ipv4Net::new_assert([127, 0, 0, 0].into(), 8)
}

fn nat_networks(wiring: &Wiring) -> impl Iterator<Item = &Network> + Clone {
    wiring.networks.iter().filter(|network| network.carrier == Carrier::Nat)
}
