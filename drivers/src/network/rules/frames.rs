//! The `bridge` table: anti-spoofing, limits on bandwidth, and keeping guests' frames off the host and its switches.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use hostler_model::assigned::{Carrier, Network};
use hostler_model::value::Family;
use nftables::expr::MetaKey;
use nftables::types::NfHook;

use super::rule::{Expression, IIFNAME, OIFNAME, Rule, fragment_header, header, ip, meta, range, rule};
use super::{Chain, TUNNEL_PORTS, neighbours};
use crate::network::names::{carrier_name, tap_name};
use crate::network::{Port, Wiring};

/// The client's port and the server's, for each family.
pub const DHCP_PORTS: [(Family, u16, u16); 2] = [(Family::V4, 68, 67), (Family::V6, 546, 547)];
pub const RARP: u16 = 0x8035;
const TAGS: [&str; 2] = ["8021q", "8021ad"];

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
        rule().jump_by(IIFNAME, chains.iter().map(|chain| (chain.name.clone(), chain.name.clone()))),
    ];
    chains.push(Chain::filter("from_guests", NfHook::Prerouting, -300, from_guests));

    // A host answers for its addresses on any link, even one that has none of them.
    let is_sealed = |network: &Network| {
        network.carrier.has_own_link() && !wiring.host_addresses.contains_key(&network.id)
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

    // An entry that a bridged frame had made would let the same packet through the gateway untranslated. This leaves alone
    // the frames to which a firewall has given a zone.
    let from_nat = rule().one_of(IIFNAME, taps_on(wiring, |network| network.carrier == Carrier::Nat));
    chains.push(Chain::filter(
        "untracked",
        NfHook::Prerouting,
        -240,
        [from_nat.differs(meta(MetaKey::Pkttype), "host").notrack()],
    ));

    let limited = wiring.ports.iter().filter_map(|port| Some((tap_name(port.nic.id), port.nic.bandwidth?)));
    let mut to_guests: Vec<_> =
        limited.map(|(tap, bandwidth)| rule().equals(OIFNAME, tap).exceeds(bandwidth).drop()).collect();
    to_guests.extend(other_families(wiring));
    to_guests.extend(wiring.ports.iter().flat_map(|port| neighbours::answers(port, wiring)));
    chains.push(Chain::filter("to_guests", NfHook::Postrouting, 300, to_guests));
    chains
}

/// A guest makes up a link-local address in a family that its NIC lacks, and nobody expects it to be reached there.
fn other_families(wiring: &Wiring) -> [Rule; 2] {
    Family::ALL.map(|family| {
        let nics = wiring
            .ports
            .iter()
            .map(|port| &port.nic)
            .filter(|nic| nic.anti_spoofing && !nic.addresses.is_empty());
        let taps = nics.filter(|nic| family.first_of(&nic.addresses).is_none()).map(|nic| tap_name(nic.id));
        // A guest takes a frame with the tag 0 for one with none.
        rule()
            .one_of(header("ether", "type"), [ip(family)].into_iter().chain(TAGS))
            .one_of(OIFNAME, taps)
            .drop()
    })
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

fn of_family(family: Family) -> Rule {
    rule().equals(header("ether", "type"), ip(family))
}

fn port_rules(port: &Port, wiring: &Wiring) -> Vec<Rule> {
    let mac = port.nic.mac;
    let udp = |end: &'static str, number: u16| rule().equals(header("udp", end), number);
    let from_mac = || rule().equals(header("ether", "saddr"), mac);
    let mut rules = Vec::from_iter(port.nic.bandwidth.map(|bandwidth| rule().exceeds(bandwidth).drop()));
    // The agent has seen these requests by now, and no other server should.
    for (family, client, server) in
        DHCP_PORTS.into_iter().filter(|(family, ..)| wiring.lease(port, *family).is_some())
    {
        rules.push(
            from_mac().and(&of_family(family)).and(&udp("sport", client)).and(&udp("dport", server)).drop(),
        );
        rules.extend(
            (family == Family::V6)
                .then(|| from_mac().equals(header("icmpv6", "type"), "nd-router-solicit").drop()),
        );
    }
    if !port.nic.anti_spoofing {
        rules.extend(neighbours::searches(port, wiring));
        return rules;
    }

    rules.extend([
        rule().differs(header("ether", "saddr"), mac).drop(),
        rule().one_of(header("ether", "type"), TAGS).drop(),
        rule().differs(header("arp", "saddr ether"), mac).drop(),
    ]);
    let addresses = &port.nic.addresses;
    let may_send = |family: &Family| addresses.is_empty() || family.first_of(addresses).is_some();
    for (family, client, server) in DHCP_PORTS.into_iter().filter(|(family, ..)| may_send(family)) {
        rules.extend(
            [udp("sport", server), udp("dport", client)].map(|answer| of_family(family).and(&answer).drop()),
        );
    }
    if may_send(&Family::V6) {
        rules.extend([
            rule().one_of(header("icmpv6", "type"), ["nd-router-advert", "nd-redirect"]).drop(),
            // Discovery has this hop limit, and fragments could hide its type.
            rule()
                .equals(header("ip6", "hoplimit"), 255_u16)
                .equals(fragment_header(None), Expression::Boolean(true))
                .drop(),
        ]);
    }
    // The addresses of such a NIC come from elsewhere, so all that is known is what no guest should do.
    if addresses.is_empty() {
        return rules;
    }

    if may_send(&Family::V4) {
        let own = || addresses.iter().filter(|address| address.is_ipv4());
        let (_, client, server) = DHCP_PORTS[0];
        rules.extend([
            rule().one_of(header("ip", "saddr"), own()).accept(),
            rule().one_of(header("arp", "saddr ip"), own()).accept(),
            // These let a guest probe for a duplicate address, and ask another DHCP server.
            rule().equals(header("arp", "saddr ip"), Ipv4Addr::UNSPECIFIED).accept(),
            rule()
                .equals(header("ip", "saddr"), Ipv4Addr::UNSPECIFIED)
                .and(&udp("sport", client))
                .and(&udp("dport", server))
                .accept(),
        ]);
    }
    rules.extend(neighbours::searches(port, wiring));
    rules.extend(neighbours::own_packets(&port.nic));
    // With this, QEMU announces a migration.
    rules.extend([rule().equals(header("ether", "type"), RARP).accept(), rule().drop()]);
    rules
}
