//! The chains of one tap. They decide whether a packet calls or answers, and hand it to the users' rules for that.
//!
//! Each is for the packets that travel in one direction: `Egress` from the guest, and `Ingress` to it.

use hostler_model::kinds::firewall::Direction;
use hostler_model::value::Family;
use nftables::expr::{BinaryOperation, MetaKey};

use super::stamps::{REVERSED, SECOND_HALF, STAMP_BITS};
use super::user_rules::{Packets, chain_name};
use super::{Guard, counters};
use crate::network::rules::rule::{
    Expression, Rule, Value, ct, daddr, fragment_header, header, ip, masked, meta, range, rule, with_bits,
};
use crate::network::rules::{Chain, DHCP_PORTS};

const COMMON: &str = "common";
/// Linux, Windows and macOS choose the ports of their clients from here up.
const FIRST_CLIENT_PORT: u16 = 32768;

pub(super) fn judging_chain(tap: &str, direction: Direction) -> String {
    format!("{tap}_{direction}")
}

pub(super) fn stamping_chain(tap: &str, direction: Direction) -> String {
    format!("{tap}_{direction}_stamp")
}

fn in_state(state: &'static str) -> Rule {
    rule().has_flag(ct("state"), state)
}

fn is_reversed(answer: bool) -> Rule {
    rule().equals(masked(ct("mark"), REVERSED), if answer { REVERSED } else { 0 })
}

/// Conditions for a fragment other than the first. It has no ports, and is of no use without the first.
fn later_fragments() -> [Rule; 2] {
    [
        rule().differs(masked(header("ip", "frag-off"), 0x1fff_u16), 0_u16),
        rule().differs(fragment_header(Some("frag-off")), 0_u16),
    ]
}

/// Accepts what IP itself needs, and guesses who has opened a connection that was open before it was tracked.
pub(super) fn common_chain() -> Chain {
    let icmpv6 = |kinds: &[&'static str]| rule().one_of(header("icmpv6", "type"), kinds);
    let discovery =
        icmpv6(&["nd-router-solicit", "nd-router-advert", "nd-neighbor-solicit", "nd-neighbor-advert"]);
    let listeners =
        icmpv6(&["mld-listener-query", "mld-listener-report", "mld-listener-done", "mld2-listener-report"]);
    let is_midstream = in_state("new").equals(masked(header("tcp", "flags"), "syn"), 0_u16);
    Chain::new(
        COMMON,
        [
            // These limits keep them on the link.
            discovery.equals(header("ip6", "hoplimit"), 255_u16).accept(),
            listeners.equals(header("ip6", "hoplimit"), 1_u16).accept(),
            rule().equals(header("ip", "protocol"), 2_u16).equals(header("ip", "ttl"), 1_u16).accept(),
            in_state("related").accept(),
            is_midstream
                .equals(header("tcp", "sport"), range(0_u16, FIRST_CLIENT_PORT - 1))
                .set(ct("mark"), with_bits(ct("mark"), REVERSED)),
        ],
    )
}

pub(super) fn chains(guard: &Guard<'_>, stamp: u32, connections_per_guest: u32) -> Vec<Chain> {
    let mut chains = Vec::new();
    for &direction in Direction::ALL {
        let calls = format!("{}_calls", judging_chain(&guard.tap, direction));
        let mut rules = Vec::new();
        // The tap's own chain would count anew with each stamp.
        if direction == Direction::Egress && connections_per_guest > 0 {
            let limit = format!("{}_limit", guard.tap);
            let surplus = rule().counts_more_connections(connections_per_guest);
            chains.push(Chain::new(&limit, [surplus.count(counters::name(&guard.tap, direction)).drop()]));
            rules.push(in_state("new").jump(limit));
        }
        rules.extend(verdict(guard, direction, Packets::Calls));
        chains.extend([
            judging(guard, direction, stamp, &calls),
            Chain::new(calls, rules),
            stamping(guard, direction, stamp),
        ]);
    }
    chains
}

fn dropping(guard: &Guard<'_>, direction: Direction) -> Rule {
    rule().count(counters::name(&guard.tap, direction)).drop()
}

fn judging(guard: &Guard<'_>, direction: Direction, stamp: u32, calls: &str) -> Chain {
    let has_stamp =
        |shift: u32| rule().equals(masked(ct("mark"), STAMP_BITS << shift), stamp << shift).accept();
    let mut rules = vec![has_stamp(0), has_stamp(SECOND_HALF), rule().jump(COMMON)];
    // A guest whose addresses Hostler does not manage has to ask a server for them.
    for (family, client, server) in DHCP_PORTS.into_iter().filter(|_| guard.port.nic.addresses.is_empty()) {
        let (from, to) = if direction == Direction::Egress { (client, server) } else { (server, client) };
        let of_family = rule().equals(meta(MetaKey::Protocol), ip(family));
        rules
            .push(of_family.equals(header("udp", "sport"), from).equals(header("udp", "dport"), to).accept());
    }
    // Conntrack puts fragments together, but the host cuts up what it routes before that comes by here.
    if direction == Direction::Ingress {
        rules.extend(later_fragments().map(|own| own.one_of(ct("state"), ["new", "established"]).accept()));
    }
    rules.extend([
        in_state("untracked").jump(calls),
        // Conntrack makes nothing of a ping to a multicast group, for one.
        in_state("invalid")
            .equals(daddr(Family::V6), ipnet::IpNet::new_assert([0xff00_u16, 0, 0, 0, 0, 0, 0, 0].into(), 8))
            .jump(calls),
        in_state("invalid").and(&dropping(guard, direction)),
        is_reversed(false).equals(ct("direction"), "original").jump(calls),
        is_reversed(true).equals(ct("direction"), "reply").jump(calls),
    ]);

    // What is left answers a connection of the opposite direction. If it is new, that is only a guess, and a guess must not
    // open a closed direction to every stranger. Such a packet is taken for a call after all.
    let is_guess = if guard.is_closed(direction) && !guard.is_closed(direction.opposite()) {
        in_state("new")
    } else {
        let both = Expression::BinaryOperation(Box::new(BinaryOperation::OR(vec![
            "syn".expression(),
            "ack".expression(),
        ])));
        in_state("new").equals(masked(header("tcp", "flags"), both), "syn")
    };
    rules.push(is_guess.set(ct("mark"), 0_u32).jump(calls));
    rules.extend(verdict(guard, direction, Packets::Answers));
    Chain::new(judging_chain(&guard.tap, direction), rules)
}

/// The rules that end the judging of a packet that travels in `direction`.
fn verdict(guard: &Guard<'_>, direction: Direction, packets: Packets) -> Vec<Rule> {
    let opened = if packets == Packets::Calls { direction } else { direction.opposite() };
    if !guard.is_closed(opened) {
        return vec![rule().accept()];
    }
    let closing = guard.firewalls.iter().filter(|firewall| firewall.rules.of(opened).is_some());
    let mut rules: Vec<_> = closing
        .map(|firewall| rule().jump(chain_name(firewall, guard.network.id, opened, packets)))
        .collect();
    // Stamps come round again, and an old one must not revive the connection then.
    rules.extend([rule().set(ct("mark"), masked(ct("mark"), REVERSED)), dropping(guard, direction)]);
    rules
}

/// It sees only what the judging chain has accepted.
fn stamping(guard: &Guard<'_>, direction: Direction, stamp: u32) -> Chain {
    let shifts = if direction == Direction::Egress { [0, SECOND_HALF] } else { [SECOND_HALF, 0] };
    let write = |(travels, shift): (&'static str, u32)| {
        let stamped = with_bits(masked(ct("mark"), !(STAMP_BITS << shift)), stamp << shift);
        in_state("established").equals(ct("direction"), travels).set(ct("mark"), stamped)
    };
    let unjudged =
        later_fragments().into_iter().filter(|_| direction == Direction::Ingress).map(Rule::accept);
    Chain::new(
        stamping_chain(&guard.tap, direction),
        unjudged.chain(["original", "reply"].into_iter().zip(shifts).map(write)),
    )
}
