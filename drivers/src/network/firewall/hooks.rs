//! The base chains, which give frames their conntrack zone and lead them to the chains of their taps.

use std::collections::{BTreeMap, BTreeSet};

use hostler_model::assigned::Carrier;
use hostler_model::kinds::firewall::Direction;
use hostler_model::value::Family;
use nftables::expr::MetaKey;
use nftables::types::NfHook;

use super::Guard;
use super::taps::{judging_chain, stamping_chain};
use crate::network::link::LinkKind;
use crate::network::names::{bridge_name, bridge_of, tap_name};
use crate::network::rules::rule::{
    Expression, IIFNAME, OIFNAME, Rule, Value, ct, daddr, header, masked, meta, rule, with_bits,
};
use crate::network::rules::{Chain, RARP};
use crate::network::{Links, Port, Wiring, are_bridges_filtered};

/// This comes after anti-spoofing, and before conntrack.
const ZONING: i32 = -250;
const BRIDGE: Expression = meta(MetaKey::Ibriport);
const MARK: Expression = meta(MetaKey::Mark);

/// The stand-in's marks. The low bits number a guarded tap.
const TAP_BITS: u32 = 0xffff;
const ZONED: u32 = 1 << 16;
/// The frame is leaving a bridge.
const BRIDGED: u32 = 1 << 17;

/// The hook at which packets of a direction are judged, its priority, and the field that has the tap there. A guest's
/// packet is judged as it has sent it, and a packet for it as it will get it.
fn hook(direction: Direction) -> (NfHook, i32, Expression) {
    match direction {
        Direction::Egress => (NfHook::Prerouting, -160, IIFNAME),
        Direction::Ingress => (NfHook::Postrouting, 200, OIFNAME),
    }
}

/// Each bridge's zone, since networks may share a subnet. It follows from the link's index, so it lasts as long as the
/// bridge does, and no later network inherits its connections. Other tools count their zones from 1, so these count down.
pub fn zones(links: &Links) -> BTreeMap<&str, u16> {
    let mut bridges: Vec<_> =
        links.iter().filter(|(_, link)| matches!(link.kind, LinkKind::Bridge { .. })).collect();
    bridges.sort_by_key(|(_, link)| link.index);
    let mut taken = BTreeSet::new();
    let zone = |index: u32| u16::MAX - (index % u32::from(u16::MAX)) as u16;
    bridges
        .into_iter()
        .filter_map(|(name, link)| {
            Some((name.as_str(), (link.index..).map(zone).find(|own| taken.insert(*own))?))
        })
        .collect()
}

fn by_bridge<'a, 'b>(guards: &'a [Guard<'b>]) -> BTreeMap<String, Vec<&'a Guard<'b>>> {
    let mut by_bridge = BTreeMap::<_, Vec<_>>::new();
    for guard in guards {
        by_bridge.entry(bridge_of(guard.network)).or_default().push(guard);
    }
    by_bridge
}

fn is_ip() -> Rule {
    rule().one_of(meta(MetaKey::Protocol), ["ip", "ip6"])
}

/// Conditions for the frames that cross a bridge from or to one of its guarded taps. What is for the host itself stays in
/// the host's zone.
fn crossing(guards: &[&Guard<'_>]) -> Vec<Rule> {
    // The kernel would never free the zone that it is given for a frame that is not IP.
    let crosses = || is_ip().equals(meta(MetaKey::Pkttype), "other");
    // Any MAC address may be behind a NIC that has no anti-spoofing.
    if guards.iter().any(|guard| !guard.port.nic.anti_spoofing) {
        return vec![crosses()];
    }
    vec![
        crosses().one_of(IIFNAME, guards.iter().map(|guard| &guard.tap)),
        crosses().one_of(header("ether", "daddr"), guards.iter().map(|guard| guard.port.nic.mac)),
    ]
}

/// No rule can allow anything but IP, so a closed direction passes only that and what finds its addresses.
pub(super) fn other_protocols(guards: &[Guard<'_>]) -> Vec<Chain> {
    let chain = |direction: &Direction| {
        let (hook, priority, tap) = hook(*direction);
        let closed = guards.iter().filter(|guard| guard.is_closed(*direction)).map(|guard| &guard.tap);
        let known = ["ip".expression(), "ip6".expression(), "arp".expression(), RARP.expression()];
        Chain::filter(
            &format!("{direction}_frames"),
            hook,
            priority - 1,
            [rule().none_of(header("ether", "type"), known).one_of(tap, closed).drop()],
        )
    };
    Direction::ALL.iter().map(chain).collect()
}

/// For each direction, a base chain that judges and one that stamps. `dispatch` makes their rules from the name of a tap's chain.
fn judging_and_stamping(dispatch: impl Fn(Direction, &dyn Fn(&str) -> String) -> Vec<Rule>) -> Vec<Chain> {
    let chains = |&direction: &Direction| {
        let (hook, priority, _) = hook(direction);
        [
            Chain::filter(
                direction.as_str(),
                hook,
                priority,
                dispatch(direction, &|tap| judging_chain(tap, direction)),
            ),
            Chain::filter(
                &format!("{direction}_stamp"),
                hook,
                priority + 1,
                dispatch(direction, &|tap| stamping_chain(tap, direction)),
            ),
        ]
    };
    Direction::ALL.iter().flat_map(chains).collect()
}

pub(super) fn in_bridge(guards: &[Guard<'_>], wiring: &Wiring, links: &Links) -> Vec<Chain> {
    let zones = zones(links);
    let mut zoning = Vec::new();
    for (bridge, guards) in by_bridge(guards) {
        let Some(zone) = zones.get(bridge.as_str()) else { continue };
        zoning.extend(
            crossing(&guards)
                .iter()
                .map(|frames| rule().equals(BRIDGE, &bridge).and(frames).set(ct("zone"), zone).accept()),
        );
    }
    // Other guests should not take up the host's table of connections.
    let own_bridges = wiring
        .networks
        .iter()
        .filter(|network| network.carrier.has_own_link())
        .map(|network| bridge_name(network.id));
    zoning.push(rule().one_of(BRIDGE, own_bridges).notrack());
    // Under `br_netfilter` a flat network is tracked in any case, and the host's own rules may count on that.
    let is_flat =
        |port: &&Port| wiring.network_of(port).is_some_and(|own| matches!(own.carrier, Carrier::Flat { .. }));
    let flat: Vec<_> = wiring
        .ports
        .iter()
        .filter(is_flat)
        .filter(|_| !are_bridges_filtered())
        .map(|port| &port.nic)
        .collect();
    let crosses = || rule().equals(meta(MetaKey::Pkttype), "other");
    zoning.extend([
        crosses().one_of(IIFNAME, flat.iter().map(|nic| tap_name(nic.id))).notrack(),
        crosses().one_of(header("ether", "daddr"), flat.iter().map(|nic| nic.mac)).notrack(),
    ]);

    let mut chains = judging_and_stamping(|direction, name| {
        let (_, _, tap) = hook(direction);
        vec![is_ip().jump_by(tap, guards.iter().map(|guard| (&guard.tap, name(&guard.tap))))]
    });
    chains.push(Chain::filter("zones", NfHook::Prerouting, ZONING, zoning));
    chains
}

/// The IP hooks see only the bridge, so the stand-in carries the tap there in the frame's mark.
pub(super) fn marking(guards: &[Guard<'_>]) -> [Chain; 2] {
    let numbered = |tap: Expression, flag: u32| {
        guards.iter().zip(1..).map(move |(guard, number): (_, u32)| {
            rule().equals(tap.clone(), &guard.tap).set(MARK, flag | number)
        })
    };
    let mut arriving: Vec<_> = [rule().set(MARK, 0_u32)].into_iter().chain(numbered(IIFNAME, 0)).collect();
    arriving.extend(
        by_bridge(guards)
            .values()
            .flat_map(|guards| crossing(guards))
            .map(|frames| frames.set(MARK, with_bits(MARK, ZONED))),
    );
    let leaving = [rule().set(MARK, BRIDGED)].into_iter().chain(numbered(OIFNAME, BRIDGED));
    [
        Chain::filter("arriving", NfHook::Prerouting, ZONING, arriving),
        Chain::filter("leaving", NfHook::Postrouting, 200, leaving),
    ]
}

pub(super) fn in_inet(guards: &[Guard<'_>], links: &Links) -> Vec<Chain> {
    let zones = zones(links);
    let zoning = by_bridge(guards).into_keys().filter_map(|bridge| {
        let zone = *zones.get(bridge.as_str())?;
        Some(rule().equals(masked(MARK, ZONED), ZONED).equals(IIFNAME, bridge).set(ct("zone"), zone))
    });
    let mut chains = judging_and_stamping(|direction, name| {
        let flag = if direction == Direction::Ingress { BRIDGED } else { 0 };
        let by_number =
            guards.iter().zip(1..).map(|(guard, number): (_, u32)| (flag | number, name(&guard.tap)));
        let mut rules = vec![rule().jump_by(masked(MARK, BRIDGED | TAP_BITS), by_number)];
        // What the host sends or routes passes the IP hooks before any bridge, so only its address tells the tap.
        for guard in guards.iter().filter(|_| direction == Direction::Ingress) {
            let routed =
                || rule().equals(masked(MARK, BRIDGED), 0_u32).equals(OIFNAME, bridge_of(guard.network));
            let addresses = &guard.port.nic.addresses;
            let to_own = Family::ALL.map(|family| {
                routed().one_of(daddr(family), addresses.iter().filter(|own| family.has(**own)))
            });
            rules.extend(
                to_own
                    .into_iter()
                    .chain(addresses.is_empty().then(routed))
                    .map(|own| own.jump(name(&guard.tap))),
            );
        }
        rules
    });
    chains.push(Chain::filter("zones", NfHook::Prerouting, ZONING, zoning));
    chains
}
