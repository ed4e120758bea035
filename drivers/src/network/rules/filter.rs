//! The `inet` and `arp` tables: what reaches the host from guests and tunnels, and what passes through it.

use std::collections::{BTreeMap, BTreeSet};

use hostler_model::assigned::{Carrier, Network};
use hostler_model::perimeter::Opening;
use ipnet::{IpNet, Ipv4Net};
use nftables::expr::{MetaKey, NamedExpression, Payload, PayloadBase, PayloadRaw};
use nftables::types::NfHook;

use super::rule::{
    Expression, IIFNAME, L4PROTO, OIFNAME, Rule, Value, concat, ct, ct_original, header, meta, rule,
};
use super::{Chain, HostState, TUNNEL_PORTS, loopback, nat_networks};
use crate::network::forwarding::OTHER_TOOLS_LINKS;
use crate::network::names::{bridge_name, carrier_name};
use crate::network::{Surroundings, Wiring};

/// The network's number within a VXLAN packet.
const VNI: Expression = Expression::Named(NamedExpression::Payload(Payload::PayloadRaw(PayloadRaw {
    base: PayloadBase::TH,
    offset: 96,
    len: 24,
})));

pub(super) fn chains(wiring: &Wiring, host: &HostState) -> Vec<Chain> {
    let bridges: Vec<_> = nat_networks(wiring).map(|network| bridge_name(network.id)).collect();
    let from_nat = || rule().one_of(IIFNAME, &bridges);
    let to_nat = || rule().one_of(OIFNAME, &bridges);

    let early = [
        drop_from_bridge_ports(wiring),
        // With a name server on loopback, the kernel lets these addresses in from the bridge.
        from_nat().equals(header("ip", "saddr"), loopback()).drop(),
        from_nat().equals(header("ip", "daddr"), loopback()).drop(),
    ];
    let counted = (host.connections_per_guest > 0).then(|| {
        let new = from_nat().has_flag(ct("state"), "new");
        new.has_more_connections("connections", header("ip", "saddr"), host.connections_per_guest).drop()
    });
    let input = [from_nat().jump("nat_to_host")].into_iter().chain(tunnels(wiring));
    let mut forward: Vec<_> = nat_networks(wiring).map(accept_within).collect();
    forward.extend([
        to_nat().has_flag(ct("status"), "dnat").accept(),
        to_nat().one_of(ct("state"), ["established", "related"]).accept(),
        to_nat().drop(),
        from_nat().jump("nat_to_others"),
    ]);
    if host.owns_forwarding {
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
    ]);
    chains
}

pub(super) fn arp_chains(wiring: &Wiring) -> Vec<Chain> {
    vec![Chain::filter("to_host", NfHook::Input, -300, [drop_from_bridge_ports(wiring)])]
}

fn carried_networks(wiring: &Wiring) -> impl Iterator<Item = &Network> {
    wiring
        .networks
        .iter()
        .filter(|network| matches!(network.carrier, Carrier::Vlan { .. } | Carrier::Vxlan { .. }))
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

/// The kernel's VXLAN socket listens on every address, and takes any network's frames from anyone.
fn tunnels(wiring: &Wiring) -> Vec<Rule> {
    let to_port = |port: &u16| rule().equals(header("udp", "dport"), port);
    let mut rules = Vec::new();
    let mut numbers = BTreeMap::<u16, BTreeSet<u32>>::new();
    for network in &wiring.networks {
        let Carrier::Vxlan { vni, port, peers } = &network.carrier else { continue };
        numbers.entry(*port).or_default().insert(*vni);
        let Some(local) = wiring.address else { continue };
        let family = if local.is_ipv4() { "ip" } else { "ip6" };
        let peers: BTreeSet<_> = peers.iter().filter(|peer| peer.is_ipv4() == local.is_ipv4()).collect();
        let of_network = to_port(port).equals(VNI, vni).equals(header(family, "daddr"), local);
        rules.push(of_network.one_of(header(family, "saddr"), peers).accept());
    }
    // The host's own tunnels have other numbers, and are left alone.
    rules.extend(numbers.iter().map(|(port, numbers)| to_port(port).one_of(VNI, numbers).drop()));
    rules
}

/// What holds for a NAT guest wherever its packet is bound.
fn nat_to_anywhere(wiring: &Wiring) -> Vec<Rule> {
    let Surroundings { resolver, openings, .. } = &wiring.surroundings;
    let stated =
        nat_networks(wiring).flat_map(|network| &network.subnets).flat_map(|subnet| &subnet.nameservers);
    let name_servers: BTreeSet<_> =
        stated.filter(|server| !server.is_loopback()).chain(&resolver.servers).collect();
    let mut rules = vec![
        rule().equals(meta(MetaKey::Nfproto), "ipv6").drop(),
        // An invalid packet is not translated, and would leave with the guest's own address.
        rule().has_flag(ct("state"), "invalid").drop(),
        rule().equals(ct("direction"), "reply").accept(),
        rule().has_flag(ct("state"), "related").equals(L4PROTO, "icmp").accept(),
        // A guest that reached a VXLAN port, here or on another node, could put frames on any network.
        rule().one_of(header("udp", "dport"), TUNNEL_PORTS).drop(),
        rule()
            .one_of(header("ip", "daddr"), name_servers)
            .tcp_or_udp()
            .equals(header("th", "dport"), 53_u16)
            .accept(),
    ];
    for Opening { addresses, port } in openings {
        let IpNet::V4(addresses) = addresses else { continue };
        let mut opening = rule().equals(ct_original("ip daddr"), addresses);
        if let Some(port) = port {
            opening = opening.tcp_or_udp().equals(ct_original("proto-dst"), port);
        }
        rules.push(opening.accept());
    }
    rules
}

fn nat_to_host(wiring: &Wiring) -> Vec<Rule> {
    let mut rules = nat_to_anywhere(wiring);
    for network in nat_networks(wiring) {
        let gateways = network.subnets.iter().filter_map(|subnet| subnet.gateway);
        let to_gateway =
            rule().equals(IIFNAME, bridge_name(network.id)).one_of(header("ip", "daddr"), gateways);
        rules.push(to_gateway.equals(header("icmp", "type"), "echo-request").accept());
    }
    rules.push(rule().drop());
    rules
}

fn nat_to_others(wiring: &Wiring) -> Vec<Rule> {
    let Surroundings { cluster, nfs_servers, forwards, .. } = &wiring.surroundings;
    let forwards = forwards.iter().filter(|(node, _)| node.is_ipv4()).map(|(node, port)| {
        concat([node.expression(), port.protocol.expression(), port.number.expression()])
    });
    let nfs_servers = nfs_servers
        .iter()
        .filter(|server| server.is_ipv4())
        .map(|server| concat([server.ip().expression(), server.port().expression()]));
    let link_local = Ipv4Net::new_assert([169, 254, 0, 0].into(), 16);
    let address = || header("ip", "daddr");
    let port = || header("th", "dport");
    let mut rules = nat_to_anywhere(wiring);
    rules.extend([
        rule().one_of(concat([address(), L4PROTO, port()]), forwards).accept(),
        rule().one_of(address(), cluster.iter().filter(|host| host.is_ipv4())).drop(),
        rule().tcp_or_udp().one_of(concat([address(), port()]), nfs_servers).drop(),
        rule().equals(address(), link_local).drop(),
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
    rules.push(rule().equals(meta(MetaKey::Nfproto), "ipv4").drop());
    rules
}
