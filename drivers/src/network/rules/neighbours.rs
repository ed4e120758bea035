//! IPv6 at a tap: which addresses a guest may claim, and how it finds a router that is advertised under an alias.

use std::collections::BTreeSet;
use std::net::Ipv6Addr;

use hostler_model::assigned::{Carrier, Nic};
use hostler_model::value::Family;
use ipnet::IpNet;

use super::rule::{Expression, OIFNAME, Rule, daddr, header, rule, saddr, transport_bits};
use crate::network::ipv6::{link_local, only_v6, router_alias, searcher};
use crate::network::names::tap_name;
use crate::network::{Port, Wiring};

const SOLICITATION: &str = "nd-neighbor-solicit";
const ADVERTISEMENT: &str = "nd-neighbor-advert";
const LINK_LOCAL: IpNet =
    IpNet::new_assert(std::net::IpAddr::V6(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 0)), 10);

fn of_type(kind: &'static str) -> Rule {
    rule().equals(header("icmpv6", "type"), kind)
}

/// The address that a solicitation or an advertisement is about, in four parts. Only nftables 1.0.9 has a name for it.
fn target_parts(address: Ipv6Addr) -> impl Iterator<Item = (Expression, u32)> {
    (0..4)
        .map(move |part| (transport_bits(64 + 32 * part, 32), (address.to_bits() >> (96 - 32 * part)) as u32))
}

fn about(kind: &'static str, target: Ipv6Addr) -> Rule {
    target_parts(target).fold(of_type(kind), |rule, (field, value)| rule.equals(field, value))
}

fn retarget(rule: Rule, target: Ipv6Addr) -> Rule {
    target_parts(target).fold(rule, |rule, (field, value)| rule.set(field, value))
}

/// The routers that know nothing of the alias under which the agent advertises them. A NAT gateway has its own.
fn aliased_routers(port: &Port, wiring: &Wiring) -> BTreeSet<Ipv6Addr> {
    let is_nat = wiring.network_of(port).is_some_and(|network| network.carrier == Carrier::Nat);
    let Some(lease) = wiring.lease(port, Family::V6).filter(|_| !is_nat) else { return BTreeSet::new() };
    only_v6(lease.subnet.routers()).filter(|router| !router.is_unicast_link_local()).collect()
}

/// Turns a guest's search for an alias into one for the router. So the guest keeps its route while the agent is down.
pub(super) fn searches(port: &Port, wiring: &Wiring) -> Vec<Rule> {
    let rules = |router| {
        let alias = router_alias(router);
        [
            about(SOLICITATION, alias).equals(daddr(Family::V6), alias).set(daddr(Family::V6), router),
            retarget(about(SOLICITATION, alias), router)
                .set(saddr(Family::V6), searcher(port.nic.mac))
                .accept(),
        ]
    };
    aliased_routers(port, wiring).into_iter().flat_map(rules).collect()
}

/// Turns the router's answer back. It also keeps other routers' advertisements from a guest that has the agent's, since
/// they could make it choose an address of its own.
pub(super) fn answers(port: &Port, wiring: &Wiring) -> Vec<Rule> {
    let Some(lease) = wiring.lease(port, Family::V6) else { return Vec::new() };
    let to_guest = || rule().equals(OIFNAME, tap_name(port.nic.id));
    let answer = |router| {
        let to_searcher = to_guest().equals(daddr(Family::V6), searcher(port.nic.mac));
        retarget(to_searcher.and(&about(ADVERTISEMENT, router)), router_alias(router))
            .set(daddr(Family::V6), lease.address)
    };
    aliased_routers(port, wiring)
        .into_iter()
        .map(answer)
        .chain([to_guest().and(&of_type("nd-router-advert")).drop()])
        .collect()
}

/// Accepts what a guest sends from its own addresses, and about them. The caller drops the rest.
pub(super) fn own_packets(nic: &Nic) -> Vec<Rule> {
    let mut own: Vec<_> = only_v6(nic.addresses.iter().copied()).collect();
    let Some(&first) = own.first() else { return Vec::new() };
    own.push(link_local(nic.mac));
    let from = |source: IpNet| rule().equals(saddr(Family::V6), source);
    let nowhere = IpNet::new_assert(Ipv6Addr::UNSPECIFIED.into(), 128);

    let mut rules = Vec::new();
    for address in &own {
        rules.push(about(ADVERTISEMENT, *address).one_of(saddr(Family::V6), &own).accept());
        // A probe for a duplicate of another's address would make that guest give it up.
        rules.push(from(nowhere).and(&about(SOLICITATION, *address)).accept());
    }
    // Many guests draw a link-local address at random, which nothing could tell from a neighbour's. They need it only for these.
    let reports = rule().one_of(
        header("icmpv6", "type"),
        ["mld-listener-report", "mld-listener-done", "mld2-listener-report"],
    );
    rules.extend([
        of_type(ADVERTISEMENT).drop(),
        rule().one_of(saddr(Family::V6), &own).accept(),
        from(LINK_LOCAL).and(&of_type(SOLICITATION)).set(saddr(Family::V6), first).accept(),
        from(LINK_LOCAL).and(&reports).accept(),
        from(nowhere).and(&reports).accept(),
    ]);
    rules
}
