//! The `ip` and `ip6` tables: masquerading, forwarded ports, and the name server at each NAT gateway.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};

use hostler_model::kinds::{HostPort, Protocol};
use hostler_model::value::Family;
use nftables::types::NfHook;

use super::rule::{IIFNAME, OIFNAME, Rule, ct, daddr, destination_type, header, range, rule, saddr};
use super::{Chain, gateways, has_family, loopback, nat_networks};
use crate::network::Wiring;
use crate::network::names::bridge_name;

/// Where each forwarded port of the host leads.
pub(in crate::network) fn forwards(
    wiring: &Wiring,
    listening: &BTreeSet<HostPort>,
) -> BTreeMap<(Family, HostPort), SocketAddr> {
    let mut forwards = BTreeMap::new();
    for port in &wiring.ports {
        for address in Family::ALL.into_iter().filter_map(|family| family.first_of(&port.nic.addresses)) {
            for forward in port.forwards.iter().filter(|forward| !listening.contains(&forward.on_host())) {
                forwards
                    .entry((Family::of(address), forward.on_host()))
                    .or_insert(SocketAddr::new(address, forward.guest));
            }
        }
    }
    forwards
}

fn forwarding(((family, HostPort { number, protocol }), guest): ((Family, HostPort), SocketAddr)) -> Rule {
    let protocol = match protocol {
        Protocol::Tcp => "tcp",
        Protocol::Udp => "udp",
    };
    rule()
        .differs(daddr(family), loopback(family))
        .equals(header(protocol, "dport"), number)
        .equals(destination_type(), "local")
        .dnat(guest.ip(), Some(guest.port()))
}

pub(super) fn chains(wiring: &Wiring, listening: &BTreeSet<HostPort>, family: Family) -> Vec<Chain> {
    let forwarded: Vec<_> = forwards(wiring, listening)
        .into_iter()
        .filter(|((own, _), _)| *own == family)
        .map(forwarding)
        .collect();
    let mut queries = Vec::new();
    let mut to_loopback = Vec::new();
    let mut outbound = Vec::new();
    for network in nat_networks(wiring).filter(|network| has_family(network, family)) {
        let from_guest = rule().equals(IIFNAME, bridge_name(network.id));

        // The kernel passes queries on, so that guests resolve names while the agent is down.
        if let Some(server) = wiring.surroundings.resolver.first(family) {
            let to_gateway = from_guest.clone().one_of(daddr(family), gateways(network, family));
            queries.push(to_gateway.tcp_or_udp().equals(header("th", "dport"), 53_u16).dnat(server, None));
            // A server on loopback answers only what comes from there.
            if server.is_loopback() {
                to_loopback
                    .push(from_guest.clone().equals(daddr(family), server).snat(Ipv4Addr::LOCALHOST.into()));
            }
        }
        // An NFS server takes a source port below 1024 as proof that the host's root has sent the packet.
        let leaving = from_guest.differs(OIFNAME, bridge_name(network.id));
        outbound.push(leaving.clone().tcp_or_udp().masquerade(Some(range(1024_u16, u16::MAX))));
        outbound.push(leaving.masquerade(None));
        // The answer to a guest that has called its neighbour's forwarded port has to pass the host again.
        let subnets =
            || network.subnets.iter().filter(|subnet| subnet.family() == family).map(|subnet| subnet.cidr);
        let within = rule().one_of(saddr(family), subnets()).one_of(daddr(family), subnets());
        outbound.push(within.has_flag(ct("status"), "dnat").masquerade(None));
    }
    vec![
        Chain::nat("inbound", NfHook::Prerouting, -100, [queries, forwarded.clone()].concat()),
        Chain::nat("from_host", NfHook::Output, -100, forwarded),
        Chain::nat("to_loopback", NfHook::Input, 100, to_loopback),
        Chain::nat("outbound", NfHook::Postrouting, 100, outbound),
    ]
}
