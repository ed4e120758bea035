//! The `bridge` table: anti-spoofing, limits on bandwidth, and keeping guests' frames off the host and its switches.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use hostler_model::assigned::{Carrier, Network};
use nftables::types::NfHook;

use super::rule::{IIFNAME, OIFNAME, Rule, header, range, rule};
use super::{Chain, TUNNEL_PORTS};
use crate::network::names::{carrier_name, tap_name};
use crate::network::{Port, Wiring};

const DHCP_SERVER: u16 = 67;
const DHCP_CLIENT: u16 = 68;
const DHCPV6_CLIENT: u16 = 546;
const DHCPV6_SERVER: u16 = 547;
const RARP: u16 = 0x8035;

pub(super) fn chains(wiring: &Wiring) -> Vec<Chain> {
    let of_ports =
        wiring.ports.iter().map(|port| Chain::new(tap_name(port.nic.id), port_rules(port, wiring)));
    let mut chains: Vec<_> = of_ports.filter(|chain| !chain.is_empty()).collect();

    let is_flat = |network: &Network| matches!(network.carrier, Carrier::Flat { .. });
    let from_flat = rule().one_of(IIFNAME, taps_on(wiring, is_flat));
    let drop_tunnels = |rule: Rule| rule.one_of(header("udp", "dport"), TUNNEL_PORTS).drop();
    let nodes = || wiring.surroundings.cluster.iter();
    let from_guests = [
        drop_to_switches(wiring),
        // A flat network shares the nodes' wire, and a guest there could give any source address.
        drop_tunnels(from_flat.clone().one_of(header("ip", "daddr"), nodes().filter(|node| node.is_ipv4()))),
        drop_tunnels(from_flat.clone().one_of(header("ip6", "daddr"), nodes().filter(|node| node.is_ipv6()))),
        rule().jump_by(IIFNAME, chains.iter().map(|chain| chain.name.clone())),
    ];
    chains.push(Chain::filter("from_guests", NfHook::Prerouting, -300, from_guests));

    // A host answers for its addresses on any link, even one that has none of them.
    let is_sealed = |network: &Network| {
        matches!(network.carrier, Carrier::Vlan { .. } | Carrier::Vxlan { .. })
            && !wiring.host_addresses.contains_key(&network.id)
    };
    let carriers =
        wiring.networks.iter().filter(|network| is_sealed(network)).map(|network| carrier_name(network.id));
    let to_host = [
        rule().one_of(IIFNAME, taps_on(wiring, is_sealed).chain(carriers)).drop(),
        // A bridge that runs spanning tree takes these without passing them through the chain above.
        drop_to_switches(wiring),
        drop_tunnels(from_flat),
    ];
    chains.push(Chain::filter("to_host", NfHook::Input, -300, to_host));

    let limited = wiring.ports.iter().filter_map(|port| Some((tap_name(port.nic.id), port.nic.bandwidth?)));
    let to_guests: Vec<_> =
        limited.map(|(tap, bandwidth)| rule().equals(OIFNAME, tap).exceeds(bandwidth).drop()).collect();
    chains.extend(
        (!to_guests.is_empty()).then(|| Chain::filter("to_guests", NfHook::Postrouting, 300, to_guests)),
    );
    chains
}

/// Drops what is sent to the addresses of spanning tree, LACP, 802.1X and LLDP, and of Cisco's own protocols. A switch
/// that hears such a frame from a guest may shut the host's port.
fn drop_to_switches(wiring: &Wiring) -> Rule {
    let addresses =
        [range("01:80:c2:00:00:00", "01:80:c2:00:00:0f"), range("01:00:0c:cc:cc:cc", "01:00:0c:cc:cc:cd")];
    rule().one_of(header("ether", "daddr"), addresses).one_of(IIFNAME, wiring.taps()).drop()
}

fn taps_on(wiring: &Wiring, is_meant: impl Fn(&Network) -> bool) -> impl Iterator<Item = String> {
    let networks: BTreeSet<_> =
        wiring.networks.iter().filter(|network| is_meant(network)).map(|network| network.id).collect();
    wiring
        .ports
        .iter()
        .filter(move |port| networks.contains(&port.nic.network))
        .map(|port| tap_name(port.nic.id))
}

fn port_rules(port: &Port, wiring: &Wiring) -> Vec<Rule> {
    let mac = port.nic.mac;
    let of_type = |rule: Rule, ether_type: &'static str| rule.equals(header("ether", "type"), ether_type);
    let dhcp_request = |rule: Rule| {
        rule.equals(header("udp", "sport"), DHCP_CLIENT).equals(header("udp", "dport"), DHCP_SERVER)
    };
    let mut rules = Vec::from_iter(port.nic.bandwidth.map(|bandwidth| rule().exceeds(bandwidth).drop()));
    if wiring.lease(port).is_some() {
        // The agent has seen the request by now, and no other server should.
        rules.push(dhcp_request(of_type(rule().equals(header("ether", "saddr"), mac), "ip")).drop());
    }
    if !port.nic.anti_spoofing {
        return rules;
    }
    rules.extend([
        rule().differs(header("ether", "saddr"), mac).drop(),
        rule().one_of(header("ether", "type"), ["8021q", "8021ad"]).drop(),
        rule().differs(header("arp", "saddr ether"), mac).drop(),
        of_type(rule(), "ip").equals(header("udp", "sport"), DHCP_SERVER).drop(),
        of_type(rule(), "ip").equals(header("udp", "dport"), DHCP_CLIENT).drop(),
    ]);
    if port.nic.addresses.is_empty() {
        // Its addresses come from elsewhere, so all that is known is what no guest should do.
        rules.extend([
            rule().one_of(header("icmpv6", "type"), ["nd-router-advert", "nd-redirect"]).drop(),
            of_type(rule(), "ip6").equals(header("udp", "sport"), DHCPV6_SERVER).drop(),
            of_type(rule(), "ip6").equals(header("udp", "dport"), DHCPV6_CLIENT).drop(),
        ]);
        return rules;
    }
    rules.extend([
        rule().one_of(header("ip", "saddr"), &port.nic.addresses).accept(),
        rule().one_of(header("arp", "saddr ip"), &port.nic.addresses).accept(),
        // These let a guest probe for a duplicate address and ask another DHCP server, and let QEMU announce a migration.
        rule().equals(header("arp", "saddr ip"), Ipv4Addr::UNSPECIFIED).accept(),
        dhcp_request(rule().equals(header("ip", "saddr"), Ipv4Addr::UNSPECIFIED)).accept(),
        rule().equals(header("ether", "type"), RARP).accept(),
        rule().drop(),
    ]);
    rules
}
