//! The `ip` table: masquerading, forwarded ports, and the name server at each NAT gateway.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddrV4};

use hostler_model::kinds::{HostPort, Protocol};
use nftables::types::NfHook;

use super::rule::{IIFNAME, OIFNAME, Rule, ct, destination_type, header, range, rule};
use super::{Chain, loopback, nat_networks};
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

fn forwarding((HostPort { number, protocol }, guest): (HostPort, SocketAddrV4)) -> Rule {
    let protocol = match protocol {
        Protocol::Tcp => "tcp",
        Protocol::Udp => "udp",
    };
    rule()
        .differs(header("ip", "daddr"), loopback())
        .equals(header(protocol, "dport"), number)
        .equals(destination_type(), "local")
        .dnat(*guest.ip(), Some(guest.port()))
}

pub(super) fn chains(wiring: &Wiring, listening: &BTreeSet<HostPort>) -> Vec<Chain> {
    let forwarded: Vec<_> = forwards(wiring, listening).into_iter().map(forwarding).collect();
    let mut queries = Vec::new();
    let mut to_loopback = Vec::new();
    let mut outbound = Vec::new();
    for network in nat_networks(wiring) {
        let from_guest = rule().equals(IIFNAME, bridge_name(network.id));
        let gateways: Vec<_> = network.subnets.iter().filter_map(|subnet| subnet.gateway).collect();
        // The kernel passes queries on, so that guests resolve names while the agent is down.
        if let Some(server) = wiring.surroundings.resolver.servers.first().filter(|_| !gateways.is_empty()) {
            let to_gateway = from_guest.clone().one_of(header("ip", "daddr"), gateways);
            queries.push(to_gateway.tcp_or_udp().equals(header("th", "dport"), 53_u16).dnat(*server, None));
            // A server on loopback answers only what comes from there.
            if server.is_loopback() {
                to_loopback
                    .push(from_guest.clone().equals(header("ip", "daddr"), server).snat(Ipv4Addr::LOCALHOST));
            }
        }
        // An NFS server takes a source port below 1024 as proof that the host's root has sent the packet.
        let leaving = from_guest.differs(OIFNAME, bridge_name(network.id));
        outbound.push(leaving.clone().tcp_or_udp().masquerade(Some(range(1024_u16, u16::MAX))));
        outbound.push(leaving.masquerade(None));
        // The answer to a guest that has called its neighbour's forwarded port has to pass the host again.
        let subnets = || network.subnets.iter().map(|subnet| subnet.cidr);
        let within = rule().one_of(header("ip", "saddr"), subnets()).one_of(header("ip", "daddr"), subnets());
        outbound.push(within.has_flag(ct("status"), "dnat").masquerade(None));
    }
    vec![
        Chain::nat("inbound", NfHook::Prerouting, -100, [queries, forwarded.clone()].concat()),
        Chain::nat("from_host", NfHook::Output, -100, forwarded),
        Chain::nat("to_loopback", NfHook::Input, 100, to_loopback),
        Chain::nat("outbound", NfHook::Postrouting, 100, outbound),
    ]
}
