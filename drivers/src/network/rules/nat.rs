//! The `ip` table: masquerading, forwarded ports, and the name server at each NAT gateway.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddrV4;

use hostler_model::kinds::HostPort;

use super::{Chain, nat_networks, set};
use crate::network::Wiring;
use crate::network::names::bridge_name;

/// Where each forwarded port of the host leads.
pub(in crate::network) fn forwards(
    wiring: &Wiring,
    listening: &BTreeSet<HostPort>,
) -> BTreeMap<HostPort, SocketAddrV4> {
    let mut forwards = BTreeMap::new();
    for port in &wiring.ports {
        let Some(address) = port.nic.addresses.first() else { continue };
        for forward in port.forwards.iter().filter(|forward| !listening.contains(&forward.on_host())) {
            forwards.entry(forward.on_host()).or_insert(SocketAddrV4::new(*address, forward.guest));
        }
    }
    forwards
}

pub(super) fn chains(wiring: &Wiring, listening: &BTreeSet<HostPort>) -> Vec<Chain> {
    let forwarded = forwards(wiring, listening).into_iter().map(|(HostPort { number, protocol }, guest)| {
        format!("ip daddr != 127.0.0.0/8 {protocol} dport {number} fib daddr type local dnat to {guest}")
    });
    let forwarded: Vec<_> = forwarded.collect();
    let (mut queries, mut to_loopback, mut outbound) = (Vec::new(), Vec::new(), Vec::new());
    for network in nat_networks(wiring) {
        let from_guest = format!("iifname \"{}\"", bridge_name(network.id));
        let gateways = set(network.subnets.iter().filter_map(|subnet| subnet.gateway));
        // The kernel passes queries on, so that guests resolve names while the agent is down.
        if let Some((gateways, server)) = gateways.zip(wiring.surroundings.resolver.servers.first()) {
            queries.push(format!(
                "{from_guest} ip daddr {gateways} meta l4proto {{ tcp, udp }} th dport 53 dnat to {server}"
            ));
            // A server on loopback answers only what comes from there.
            to_loopback.extend(
                server.is_loopback().then(|| format!("{from_guest} ip daddr {server} snat to 127.0.0.1")),
            );
        }
        // A source port below 1024 is what an NFS server takes for the word of the host's root.
        let leaving = format!("{from_guest} oifname != \"{}\"", bridge_name(network.id));
        outbound.push(format!("{leaving} meta l4proto {{ tcp, udp }} masquerade to :1024-65535"));
        outbound.push(format!("{leaving} masquerade"));
        // The answer to a guest that has called its neighbour's forwarded port has to pass the host again.
        if let Some(subnets) = set(network.subnets.iter().map(|subnet| subnet.cidr)) {
            outbound.push(format!("ip saddr {subnets} ip daddr {subnets} ct status dnat masquerade"));
        }
    }
    vec![
        Chain::new("inbound", "nat hook prerouting priority -100", [queries, forwarded.clone()].concat()),
        Chain::new("from_host", "nat hook output priority -100", forwarded),
        Chain::new("to_loopback", "nat hook input priority 100", to_loopback),
        Chain::new("outbound", "nat hook postrouting priority 100", outbound),
    ]
}
