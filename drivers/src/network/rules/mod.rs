//! The nftables rules of a wiring.
//!
//! | Table | Module | Job |
//! |---|---|---|
//! | `bridge` | [`frames`] | what a guest may put on its network |
//! | `ip`, `ip6` | [`nat`] | masquerading, forwarded ports and DNS |
//! | `inet`, `arp` | [`filter`] | what reaches the host, and what passes through it |
//!
//! The firewalls that users write have [tables of their own](super::firewall).
//!
//! Only numbers, addresses and link names go into a rule. No text that a user wrote does.

mod filter;
mod frames;
mod nat;
mod neighbours;
pub(super) mod rule;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use hostler_model::assigned::{Carrier, Network};
use hostler_model::kinds::HostPort;
use hostler_model::value::{Family, OverlayKey};
use ipnet::IpNet;
use nftables::types::NfFamily;

pub(super) use frames::{DHCP_PORTS, RARP};
pub(super) use nat::forwards;
pub(super) use table::{Chain, TABLE, Table, fresh_table};

use super::Wiring;

const TUNNEL_PORTS: [u16; 2] =
    [hostler_model::kinds::network::VXLAN_PORT, hostler_model::kinds::network::CARRIED_VLAN_PORT];

/// What the rules depend on beside the wiring.
#[derive(Debug, Default)]
pub(super) struct HostState {
    /// The ports that the host itself listens on. They are never forwarded.
    pub listening: BTreeSet<HostPort>,
    /// The families for which Hostler has turned forwarding on, and so answers for what is forwarded.
    pub owns_forwarding: BTreeSet<Family>,
    pub overlay_key: Option<OverlayKey>,
    /// The indexes of the host's own bridges, on a host where bridged frames pass the IP hooks.
    pub filtered_bridges: Vec<u32>,
    /// Zero is no limit.
    pub connections_per_guest: u32,
}

pub(super) fn tables(wiring: &Wiring, host: &HostState) -> Vec<Table> {
    vec![
        Table::new(NfFamily::Bridge, frames::chains(wiring)),
        Table::new(NfFamily::IP, nat::chains(wiring, &host.listening, Family::V4)),
        Table::new(NfFamily::IP6, nat::chains(wiring, &host.listening, Family::V6)),
        Table::new(NfFamily::INet, filter::chains(wiring, host)),
        Table::new(NfFamily::ARP, filter::arp_chains(wiring)),
    ]
}

fn loopback(family: Family) -> IpNet {
    match family {
        Family::V4 => IpNet::new_assert([127, 0, 0, 0].into(), 8),
        Family::V6 => IpNet::new_assert(std::net::Ipv6Addr::LOCALHOST.into(), 128),
    }
}

fn has_family(network: &Network, family: Family) -> bool {
    network.subnets.iter().any(|subnet| subnet.family() == family)
}

fn gateways(network: &Network, family: Family) -> impl Iterator<Item = std::net::IpAddr> {
    network.subnets.iter().filter_map(|subnet| subnet.gateway).filter(move |gateway| family.has(*gateway))
}

fn nat_networks(wiring: &Wiring) -> impl Iterator<Item = &Network> + Clone {
    wiring.networks.iter().filter(|network| network.carrier == Carrier::Nat)
}
