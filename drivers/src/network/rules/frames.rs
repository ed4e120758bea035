//! The `bridge` table: anti-spoofing, and keeping guests' frames off the host and its switches.

use std::collections::BTreeSet;
use std::net::IpAddr;

use hostler_model::assigned::Carrier;
use hostler_model::value::Id;

use super::{Chain, links, set, tunnel_ports};
use crate::network::names::{carrier_name, tap_name};
use crate::network::{Port, Wiring};

/// The addresses of spanning tree, LACP, 802.1X and LLDP, and those of Cisco's own protocols. A switch that hears one
/// from a guest may shut the host's port.
const TO_SWITCHES: &str =
    "ether daddr { 01:80:c2:00:00:00-01:80:c2:00:00:0f, 01:00:0c:cc:cc:cc-01:00:0c:cc:cc:cd }";

pub(super) fn chains(wiring: &Wiring) -> Vec<Chain> {
    let guarded =
        wiring.ports.iter().map(|port| Chain::new(&tap_name(port.nic.id), "", port_rules(port, wiring)));
    let mut chains: Vec<_> = guarded.filter(|chain| !chain.rules.is_empty()).collect();
    let jumps = set(chains.iter().map(|chain| format!("\"{0}\" : jump {0}", chain.name)));
    let to_switches = links(wiring.taps()).map(|taps| format!("{TO_SWITCHES} iifname {taps} drop"));

    let flat = links(taps_on(wiring, |carrier, _| matches!(carrier, Carrier::Flat { .. })));
    let mut from_guests = Vec::from_iter(to_switches.clone());
    if let Some(flat) = &flat {
        // It shares the nodes' wire, and could give any source address.
        let nodes = |is_meant: fn(&&IpAddr) -> bool| set(wiring.surroundings.cluster.iter().filter(is_meant));
        for (family, nodes) in [("ip", nodes(|node| node.is_ipv4())), ("ip6", nodes(|node| node.is_ipv6()))] {
            from_guests.extend(nodes.map(|nodes| {
                format!("iifname {flat} {family} daddr {nodes} udp dport {} drop", tunnel_ports())
            }));
        }
    }
    from_guests.extend(jumps.map(|jumps| format!("iifname vmap {jumps}")));
    chains.push(Chain::new("from_guests", "filter hook prerouting priority -300", from_guests));

    // A host answers for its addresses on any link, even one that has none of them.
    let is_sealed = |carrier: &Carrier, network: Id| {
        matches!(carrier, Carrier::Vlan { .. } | Carrier::Vxlan { .. })
            && !wiring.host_addresses.contains_key(&network)
    };
    let sealed = wiring.networks.iter().filter(|network| is_sealed(&network.carrier, network.id));
    let sealed = taps_on(wiring, is_sealed).chain(sealed.map(|network| carrier_name(network.id)));
    let to_host = [
        links(sealed).map(|sealed| format!("iifname {sealed} drop")),
        // A bridge that runs spanning tree takes these without passing them through the chain above.
        to_switches,
        flat.map(|flat| format!("iifname {flat} udp dport {} drop", tunnel_ports())),
    ];
    chains.push(Chain::new(
        "to_host",
        "filter hook input priority -300",
        to_host.into_iter().flatten().collect(),
    ));
    chains
}

fn taps_on(wiring: &Wiring, is_meant: impl Fn(&Carrier, Id) -> bool) -> impl Iterator<Item = String> {
    let networks = wiring.networks.iter().filter(|network| is_meant(&network.carrier, network.id));
    let networks: BTreeSet<_> = networks.map(|network| network.id).collect();
    wiring
        .ports
        .iter()
        .filter(move |port| networks.contains(&port.nic.network))
        .map(|port| tap_name(port.nic.id))
}

fn port_rules(port: &Port, wiring: &Wiring) -> Vec<String> {
    let mac = port.nic.mac;
    let mut rules = Vec::new();
    if wiring.lease(port).is_some() {
        // The agent has seen the request by now, and no other server should.
        rules.push(format!("ether saddr {mac} ether type ip udp sport 68 udp dport 67 drop"));
    }
    if !port.nic.anti_spoofing {
        return rules;
    }
    rules.extend([
        format!("ether saddr != {mac} drop"),
        "ether type { 8021q, 8021ad } drop".to_owned(),
        format!("arp saddr ether != {mac} drop"),
        "ether type ip udp sport 67 drop".to_owned(),
        "ether type ip udp dport 68 drop".to_owned(),
    ]);
    let Some(own) = set(&port.nic.addresses) else {
        // Its addresses come from elsewhere, so all that is known is what no guest should do.
        rules.extend([
            "icmpv6 type { nd-router-advert, nd-redirect } drop".to_owned(),
            "ether type ip6 udp sport 547 drop".to_owned(),
            "ether type ip6 udp dport 546 drop".to_owned(),
        ]);
        return rules;
    };
    rules.extend([
        format!("ip saddr {own} accept"),
        format!("arp saddr ip {own} accept"),
        // Probing for a duplicate address, asking another DHCP server, and QEMU's RARP after a migration.
        "arp saddr ip 0.0.0.0 accept".to_owned(),
        "ip saddr 0.0.0.0 udp sport 68 udp dport 67 accept".to_owned(),
        "ether type 0x8035 accept".to_owned(),
        "drop".to_owned(),
    ]);
    rules
}
