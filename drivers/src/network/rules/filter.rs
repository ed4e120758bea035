//! The `inet` and `arp` tables: what reaches the host from guests and tunnels, and what passes through it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use hostler_model::assigned::Carrier;
use hostler_model::perimeter::Opening;
use ipnet::IpNet;

use super::{Chain, HostState, links, nat_networks, set, tunnel_ports};
use crate::network::forwarding::OTHER_TOOLS_LINKS;
use crate::network::names::{bridge_name, carrier_name};
use crate::network::{Surroundings, Wiring};

const TCP_OR_UDP: &str = "meta l4proto { tcp, udp }";
/// The network's number within a VXLAN packet.
const VNI: &str = "@th,96,24";

pub(super) fn chains(wiring: &Wiring, host: &HostState) -> Vec<Chain> {
    let mut early = Vec::from_iter(bridge_ports(wiring).map(|ports| format!("iifname {ports} drop")));
    let (mut counted, mut input, mut forward) = (Vec::new(), Vec::new(), Vec::new());
    let mut chains = Vec::new();
    if let Some(nat) = links(nat_networks(wiring).map(|network| bridge_name(network.id))) {
        // With a name server on loopback, the kernel lets these addresses in from the bridge.
        early.extend(["saddr", "daddr"].map(|field| format!("iifname {nat} ip {field} 127.0.0.0/8 drop")));
        if host.connections_per_guest > 0 {
            let limit = host.connections_per_guest;
            counted.push(format!(
                "iifname {nat} ct state new meter connections {{ ip saddr ct count over {limit} }} drop"
            ));
        }
        input.push(format!("iifname {nat} jump nat_to_host"));
        for bridge in nat_networks(wiring).map(|network| bridge_name(network.id)) {
            forward.push(format!("iifname \"{bridge}\" oifname \"{bridge}\" accept"));
        }
        forward.extend([
            format!("oifname {nat} ct status dnat accept"),
            format!("oifname {nat} ct state {{ established, related }} accept"),
            format!("oifname {nat} drop"),
            format!("iifname {nat} jump nat_to_others"),
        ]);
        chains.push(Chain::new("nat_to_host", "", nat_to_host(wiring)));
        chains.push(Chain::new("nat_to_others", "", nat_to_others(wiring)));
    }
    input.extend(tunnels(wiring));
    if host.owns_forwarding {
        forward.extend(no_routing(wiring, host));
    }
    chains.extend([
        Chain::new("early", "filter hook prerouting priority -300", early),
        Chain::new("counted", "filter hook prerouting priority -150", counted),
        Chain::new("to_host", "filter hook input priority 0", input),
        Chain::new("through_host", "filter hook forward priority 0", forward),
    ]);
    chains
}

pub(super) fn arp_chains(wiring: &Wiring) -> Vec<Chain> {
    let rules = Vec::from_iter(bridge_ports(wiring).map(|ports| format!("iifname {ports} drop")));
    vec![Chain::new("to_host", "filter hook input priority -300", rules)]
}

/// A frame to LLDP's group address skips the bridge and its hooks, and enters the host by the port itself. Nothing
/// else does.
fn bridge_ports(wiring: &Wiring) -> Option<String> {
    let carried = wiring
        .networks
        .iter()
        .filter(|network| matches!(network.carrier, Carrier::Vlan { .. } | Carrier::Vxlan { .. }));
    links(wiring.taps().into_iter().chain(carried.map(|network| carrier_name(network.id))))
}

/// The kernel's VXLAN socket listens on every address, and takes any network's frames from anyone.
fn tunnels(wiring: &Wiring) -> Vec<String> {
    let (mut rules, mut numbers) = (Vec::new(), BTreeMap::<u16, BTreeSet<u32>>::new());
    for network in &wiring.networks {
        let Carrier::Vxlan { vni, port, peers } = &network.carrier else { continue };
        numbers.entry(*port).or_default().insert(*vni);
        let Some(local) = wiring.address else { continue };
        let family = if local.is_ipv4() { "ip" } else { "ip6" };
        let peers: BTreeSet<_> = peers.iter().filter(|peer| peer.is_ipv4() == local.is_ipv4()).collect();
        rules.extend(set(peers).map(|peers| {
            format!("udp dport {port} {VNI} {vni} {family} daddr {local} {family} saddr {peers} accept")
        }));
    }
    // Tunnels of the host's own have other numbers.
    rules.extend(
        numbers
            .iter()
            .filter_map(|(port, numbers)| Some(format!("udp dport {port} {VNI} {} drop", set(numbers)?))),
    );
    rules
}

/// What holds for a NAT guest wherever its packet is bound.
fn nat_to_anywhere(wiring: &Wiring) -> Vec<String> {
    let Surroundings { resolver, openings, .. } = &wiring.surroundings;
    let mut rules = vec![
        "meta nfproto ipv6 drop".to_owned(),
        // These would leave with the guest's own address.
        "ct state invalid drop".to_owned(),
        "ct direction reply accept".to_owned(),
        "ct state related meta l4proto icmp accept".to_owned(),
        // A guest that reached a VXLAN port, here or on another node, could put frames on any network.
        format!("udp dport {} drop", tunnel_ports()),
    ];
    let stated =
        nat_networks(wiring).flat_map(|network| &network.subnets).flat_map(|subnet| &subnet.nameservers);
    let servers: BTreeSet<_> =
        stated.filter(|server| !server.is_loopback()).chain(&resolver.servers).collect();
    rules.extend(set(servers).map(|servers| format!("ip daddr {servers} {TCP_OR_UDP} th dport 53 accept")));
    for Opening { addresses, port } in openings {
        let port = port.map(|port| format!(" {TCP_OR_UDP} ct original proto-dst {port}")).unwrap_or_default();
        if let IpNet::V4(addresses) = addresses {
            rules.push(format!("ct original ip daddr {addresses}{port} accept"));
        }
    }
    rules
}

fn nat_to_host(wiring: &Wiring) -> Vec<String> {
    let mut rules = nat_to_anywhere(wiring);
    for network in nat_networks(wiring) {
        let gateways = set(network.subnets.iter().filter_map(|subnet| subnet.gateway));
        rules.extend(gateways.map(|gateways| {
            format!(
                "iifname \"{}\" ip daddr {gateways} icmp type echo-request accept",
                bridge_name(network.id)
            )
        }));
    }
    rules.push("drop".to_owned());
    rules
}

fn nat_to_others(wiring: &Wiring) -> Vec<String> {
    let Surroundings { cluster, nfs_servers, forwards, .. } = &wiring.surroundings;
    let forwards = forwards.iter().filter(|(node, _)| node.is_ipv4());
    let forwards = set(forwards.map(|(node, port)| format!("{node} . {} . {}", port.protocol, port.number)));
    let nfs = set(nfs_servers
        .iter()
        .filter(|server| server.is_ipv4())
        .map(|server| format!("{} . {}", server.ip(), server.port())));
    let cluster = set(cluster.iter().copied().filter(IpAddr::is_ipv4));
    let rules = [
        forwards.map(|forwards| format!("ip daddr . meta l4proto . th dport {forwards} accept")),
        cluster.map(|cluster| format!("ip daddr {cluster} drop")),
        nfs.map(|nfs| format!("{TCP_OR_UDP} ip daddr . th dport {nfs} drop")),
        Some("ip daddr 169.254.0.0/16 drop".to_owned()),
        // A port of this host that another tool leads to a container.
        Some("ct status dnat drop".to_owned()),
        Some("accept".to_owned()),
    ];
    nat_to_anywhere(wiring).into_iter().chain(rules.into_iter().flatten()).collect()
}

/// Forwarding is one switch for all of the host's links, and would make it a router between its own networks.
fn no_routing(wiring: &Wiring, host: &HostState) -> Vec<String> {
    // Under `br_netfilter`, frames that only cross a bridge come by here too.
    let own = wiring
        .networks
        .iter()
        .filter(|network| matches!(network.carrier, Carrier::Vlan { .. } | Carrier::Vxlan { .. }));
    let own = own.map(|network| format!("iifname \"{0}\" oifname \"{0}\" accept", bridge_name(network.id)));
    let hosts = host.filtered_bridges.iter().map(|index| format!("iif {index} oif {index} accept"));
    let others = OTHER_TOOLS_LINKS
        .iter()
        .flat_map(|link| ["iifname", "oifname"].map(|end| format!("{end} \"{link}*\" accept")));
    own.chain(hosts).chain(others).chain(["meta nfproto ipv4 drop".to_owned()]).collect()
}
