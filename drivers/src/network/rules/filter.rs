//! The `inet` and `arp` tables: what reaches the host from guests and tunnels, and what passes through it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use hostler_model::assigned::Network;
use hostler_model::perimeter::Opening;
use hostler_model::value::Family;
use ipnet::IpNet;
use nftables::expr::MetaKey;
use nftables::types::NfHook;

use super::rule::{
    Expression, IIFNAME, L4PROTO, OIFNAME, Rule, Value, concat, ct, ct_original, daddr, header, meta, rule,
    saddr, transport_bits,
};
use super::{Chain, HostState, TUNNEL_PORTS, gateways, has_family, loopback, nat_networks};
use crate::network::forwarding::OTHER_TOOLS_LINKS;
use crate::network::names::{WIREGUARD_LINK, bridge_name, carrier_name};
use crate::network::tunnel::Tunnel;
use crate::network::{Surroundings, Wiring};

/// The network's number within a VXLAN packet.
const VNI: Expression = transport_bits(96, 24);

/// Where clouds give a host its credentials.
const METADATA: [IpNet; 3] = [
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(169, 254, 0, 0)), 16),
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254)), 128),
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::new(0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254)), 128),
];

pub(super) fn chains(wiring: &Wiring, host: &HostState) -> Vec<Chain> {
    let bridges: Vec<_> = nat_networks(wiring).map(|network| bridge_name(network.id)).collect();
    let from_nat = || rule().one_of(IIFNAME, &bridges);
    let to_nat = || rule().one_of(OIFNAME, &bridges);
    let tunnels: Vec<_> = wiring
        .networks
        .iter()
        .filter_map(|network| Tunnel::of(network, wiring.address, host.overlay_key))
        .collect();
    let wireguard = || tunnels.iter().any(|tunnel| tunnel.is_encrypted).then_some(WIREGUARD_LINK);

    let early = [
        drop_from_bridge_ports(wiring),
        // With a name server on loopback, the kernel lets these addresses in from the bridge.
        from_nat().equals(saddr(Family::V4), loopback(Family::V4)).drop(),
        from_nat().equals(daddr(Family::V4), loopback(Family::V4)).drop(),
    ];
    let counted = nat_families(wiring).filter(|_| host.connections_per_guest > 0).map(|family| {
        let meter = if family == Family::V4 { "connections" } else { "connections6" };
        from_nat()
            .has_flag(ct("state"), "new")
            .has_more_connections(meter, saddr(family), host.connections_per_guest)
            .drop()
    });
    let mut input = vec![from_nat().jump("nat_to_host")];
    input.extend(arriving_tunnels(&tunnels));
    input.push(rule().one_of(IIFNAME, wireguard()).drop());
    let mut forward = Vec::from([IIFNAME, OIFNAME].map(|end| rule().one_of(end, wireguard()).drop()));
    forward.extend(nat_networks(wiring).map(accept_within));
    forward.extend([
        to_nat().has_flag(ct("status"), "dnat").accept(),
        to_nat().one_of(ct("state"), ["established", "related"]).accept(),
        to_nat().drop(),
        from_nat().jump("nat_to_others"),
    ]);
    if !host.owns_forwarding.is_empty() {
        forward.extend(no_routing(wiring, host));
    }

    let mut chains = Vec::new();
    if !bridges.is_empty() {
        chains.push(Chain::new("nat_to_host", nat_to_host(wiring)));
        chains.push(Chain::new("nat_to_others", nat_to_others(wiring)));
    }
    chains.extend([
        Chain::filter("early", NfHook::Prerouting, -300, early),
        Chain::filter("counted", NfHook::Prerouting, -150, counted),
        Chain::filter("to_host", NfHook::Input, 0, input),
        Chain::filter("through_host", NfHook::Forward, 0, forward),
        Chain::filter("from_host", NfHook::Output, 0, never_plain(&tunnels)),
    ]);
    chains
}

pub(super) fn arp_chains(wiring: &Wiring) -> Vec<Chain> {
    vec![Chain::filter("to_host", NfHook::Input, -300, [drop_from_bridge_ports(wiring)])]
}

fn carried_networks(wiring: &Wiring) -> impl Iterator<Item = &Network> {
    wiring.networks.iter().filter(|network| network.carrier.has_own_link())
}

fn nat_families(wiring: &Wiring) -> impl Iterator<Item = Family> {
    Family::ALL.into_iter().filter(|family| nat_networks(wiring).any(|network| has_family(network, *family)))
}

fn of_family(family: Family) -> Rule {
    rule().equals(meta(MetaKey::Nfproto), if family == Family::V4 { "ipv4" } else { "ipv6" })
}

fn icmp(family: Family) -> &'static str {
    if family == Family::V4 { "icmp" } else { "icmpv6" }
}

fn accept_within(network: &Network) -> Rule {
    rule().equals(IIFNAME, bridge_name(network.id)).equals(OIFNAME, bridge_name(network.id)).accept()
}

/// A frame to LLDP's group address skips the bridge and its hooks, and enters the host by the port itself. No other
/// frame does.
fn drop_from_bridge_ports(wiring: &Wiring) -> Rule {
    let carriers = carried_networks(wiring).map(|network| carrier_name(network.id));
    rule().one_of(IIFNAME, wiring.taps().into_iter().chain(carriers)).drop()
}

/// One rule for each port, which matches the packets of these tunnels. The host's own tunnels have other numbers.
fn packets_of<'a>(tunnels: impl Iterator<Item = &'a Tunnel>) -> impl Iterator<Item = Rule> {
    let mut numbers = BTreeMap::<u16, BTreeSet<u32>>::new();
    for tunnel in tunnels {
        numbers.entry(tunnel.port).or_default().insert(tunnel.vni);
    }
    numbers
        .into_iter()
        .map(|(port, numbers)| rule().equals(header("udp", "dport"), port).one_of(VNI, numbers))
}

/// The kernel's VXLAN socket listens on every address, and takes any network's frames from anyone.
fn arriving_tunnels(tunnels: &[Tunnel]) -> Vec<Rule> {
    let from_peers = |tunnel: &Tunnel| {
        let local = tunnel.local?;
        let family = Family::of(local);
        let by_link = if tunnel.is_encrypted { rule().equals(IIFNAME, WIREGUARD_LINK) } else { rule() };
        let of_network = by_link.equals(header("udp", "dport"), tunnel.port).equals(VNI, tunnel.vni);
        Some(of_network.equals(daddr(family), local).one_of(saddr(family), &tunnel.peers).accept())
    };
    tunnels.iter().filter_map(from_peers).chain(packets_of(tunnels.iter()).map(Rule::drop)).collect()
}

/// If WireGuard's link is down or gone, the default route would carry the frames as they are.
fn never_plain(tunnels: &[Tunnel]) -> impl Iterator<Item = Rule> {
    packets_of(tunnels.iter().filter(|tunnel| tunnel.is_encrypted))
        .map(|own| own.differs(OIFNAME, WIREGUARD_LINK).drop())
}

/// What holds for a NAT guest wherever its packet is bound.
fn nat_to_anywhere(wiring: &Wiring) -> Vec<Rule> {
    let Surroundings { resolver, openings, .. } = &wiring.surroundings;
    let stated =
        nat_networks(wiring).flat_map(|network| &network.subnets).flat_map(|subnet| &subnet.nameservers);
    let name_servers: BTreeSet<_> =
        stated.filter(|server| !server.is_loopback()).chain(&resolver.servers).collect();
    let mut rules = Vec::new();
    for family in Family::ALL {
        let lacking = nat_networks(wiring).filter(|network| !has_family(network, family));
        rules.push(of_family(family).one_of(IIFNAME, lacking.map(|network| bridge_name(network.id))).drop());
    }
    rules.extend([
        // An invalid packet is not translated, and would leave with the guest's own address.
        rule().has_flag(ct("state"), "invalid").drop(),
        rule().equals(ct("direction"), "reply").accept(),
        rule().has_flag(ct("state"), "related").icmp().accept(),
        // A guest that reached a VXLAN port, here or on another node, could put frames on any network.
        rule().one_of(header("udp", "dport"), TUNNEL_PORTS).drop(),
    ]);
    for family in nat_families(wiring) {
        let servers = name_servers.iter().filter(|server| family.has(***server));
        rules.push(
            rule().one_of(daddr(family), servers).tcp_or_udp().equals(header("th", "dport"), 53_u16).accept(),
        );
    }
    for Opening { addresses, port } in openings {
        let key = if addresses.addr().is_ipv4() { "ip daddr" } else { "ip6 daddr" };
        let mut opening = rule().equals(ct_original(key), addresses);
        if let Some(port) = port {
            opening = opening.tcp_or_udp().equals(ct_original("proto-dst"), port);
        }
        rules.push(opening.accept());
    }
    rules
}

fn nat_to_host(wiring: &Wiring) -> Vec<Rule> {
    let discovery =
        rule().one_of(header("icmpv6", "type"), ["nd-neighbor-solicit", "nd-neighbor-advert"]).accept();
    let mut rules =
        Vec::from_iter(nat_families(wiring).any(|family| family == Family::V6).then_some(discovery));
    rules.extend(nat_to_anywhere(wiring));
    for network in nat_networks(wiring) {
        for family in Family::ALL {
            let to_gateway = rule()
                .equals(IIFNAME, bridge_name(network.id))
                .one_of(daddr(family), gateways(network, family));
            rules.push(to_gateway.equals(header(icmp(family), "type"), "echo-request").accept());
        }
    }
    rules.push(rule().drop());
    rules
}

fn nat_to_others(wiring: &Wiring) -> Vec<Rule> {
    let Surroundings { cluster, nfs_servers, forwards, .. } = &wiring.surroundings;
    let port = || header("th", "dport");
    let mut rules = nat_to_anywhere(wiring);
    for family in nat_families(wiring) {
        let forwards = forwards.iter().filter(|(node, _)| family.has(*node)).map(|(node, port)| {
            concat([node.expression(), port.protocol.expression(), port.number.expression()])
        });
        let nfs_servers = nfs_servers
            .iter()
            .filter(|server| family.has(server.ip()))
            .map(|server| concat([server.ip().expression(), server.port().expression()]));
        rules.extend([
            rule().one_of(concat([daddr(family), L4PROTO, port()]), forwards).accept(),
            rule().one_of(daddr(family), cluster.iter().filter(|host| family.has(**host))).drop(),
            rule().tcp_or_udp().one_of(concat([daddr(family), port()]), nfs_servers).drop(),
            rule()
                .among(daddr(family), METADATA.iter().filter(|own| family.has(own.addr())).collect())
                .drop(),
        ]);
    }
    rules.extend([
        // What is not tracked is not translated either.
        rule().has_flag(ct("state"), "untracked").drop(),
        // This is a port of the host that another tool forwards to a container.
        rule().has_flag(ct("status"), "dnat").drop(),
        rule().accept(),
    ]);
    rules
}

/// Forwarding is one switch for all of the host's links, and would make it a router between its own networks.
fn no_routing(wiring: &Wiring, host: &HostState) -> Vec<Rule> {
    // Under `br_netfilter`, frames that only cross a bridge come by here too.
    let mut rules: Vec<_> = carried_networks(wiring).map(accept_within).collect();
    for index in &host.filtered_bridges {
        rules.push(rule().equals(meta(MetaKey::Iif), index).equals(meta(MetaKey::Oif), index).accept());
    }
    for link in OTHER_TOOLS_LINKS {
        rules.extend([IIFNAME, OIFNAME].map(|end| rule().equals(end, format!("{link}*")).accept()));
    }
    rules.extend(host.owns_forwarding.iter().map(|family| of_family(*family).drop()));
    rules
}
