//! Turns the rules that users have written into chains, which accept what a rule allows.
//!
//! The taps that have one firewall on one network share its chains and its sets.

use std::collections::BTreeMap;
use std::sync::Arc;

use hostler_model::filtering::{Filtering, Firewall, GroupId, Members};
use hostler_model::kinds::Protocol;
use hostler_model::kinds::firewall::{self, Direction, Peer, Rules};
use hostler_model::value::{Family, Id};
use ipnet::IpNet;

use super::Guard;
use super::table::set_name;
use crate::network::rules::Chain;
use crate::network::rules::rule::{Expression, Rule, Value, daddr, header, range, rule, saddr};

/// Which of a connection's packets a chain judges.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Packets {
    /// Those from the end that has opened it.
    Calls,
    Answers,
}

pub(super) fn chain_name(firewall: &Firewall, network: Id, direction: Direction, packets: Packets) -> String {
    let suffix = if packets == Packets::Answers { "_answers" } else { "" };
    format!("{direction}{suffix}_{}_{:012x}", firewall.id.0.simple(), network.link_bits())
}

fn group_name(group: GroupId, network: Id) -> String {
    format!("vms_{}_{:012x}", group.0.simple(), network.link_bits())
}

/// Each firewall of the guards, once for each network that it guards a tap on.
fn in_use<'a>(guards: &[Guard<'a>]) -> BTreeMap<(Id, Id), &'a Firewall> {
    guards
        .iter()
        .flat_map(|guard| guard.firewalls.iter().map(|own| ((own.id, guard.network.id), *own)))
        .collect()
}

/// A group that the scheduler has not resolved for a network is empty there, and so allows nothing.
pub(super) fn groups(guards: &[Guard<'_>], filtering: &Filtering) -> BTreeMap<String, Members> {
    let members = |group, network| {
        filtering.groups.get(&group).and_then(|own| own.get(&network)).cloned().unwrap_or_default()
    };
    let named = in_use(guards)
        .into_iter()
        .flat_map(|((_, network), own)| own.rules.groups().map(move |group| (*group, network)));
    let named: std::collections::BTreeSet<_> = named.collect();
    named.into_iter().map(|(group, network)| (group_name(group, network), members(group, network))).collect()
}

struct Compiled {
    rules: Arc<Rules<GroupId>>,
    chains: Vec<Arc<Chain>>,
}

/// The chains of the last wiring, by firewall and network. Most changes leave them as they are.
#[derive(Default)]
pub(super) struct SharedChains(BTreeMap<(Id, Id), Compiled>);

impl SharedChains {
    pub fn compile(&mut self, guards: &[Guard<'_>]) -> Vec<Arc<Chain>> {
        let mut old = std::mem::take(&mut self.0);
        for (key @ (_, network), firewall) in in_use(guards) {
            let kept = old.remove(&key).filter(|own| own.rules == firewall.rules);
            let chains = kept.map_or_else(|| chains(firewall, network), |own| own.chains);
            self.0.insert(key, Compiled { rules: firewall.rules.clone(), chains });
        }
        self.0.values().flat_map(|own| own.chains.iter().cloned()).collect()
    }
}

fn chains(firewall: &Firewall, network: Id) -> Vec<Arc<Chain>> {
    let mut chains = Vec::new();
    for &direction in Direction::ALL {
        let Some(stated) = firewall.rules.of(direction) else { continue };
        for packets in [Packets::Calls, Packets::Answers] {
            let peer =
                if (direction == Direction::Ingress) == (packets == Packets::Calls) { saddr } else { daddr };
            let port = if packets == Packets::Calls { "dport" } else { "sport" };
            let mut rules = Vec::new();
            for own in stated {
                let peers = peers(own, network, peer);
                for service in services(own, port) {
                    rules.extend(peers.iter().map(|peer| service.clone().and(peer).accept()));
                }
            }
            chains.push(Chain::new(chain_name(firewall, network, direction, packets), rules).into());
        }
    }
    chains
}

/// Conditions of which any one is enough.
fn services(stated: &firewall::Rule<GroupId>, port: &'static str) -> Vec<Rule> {
    if stated.allows_every_protocol() {
        return vec![rule()];
    }
    let of_protocol = |protocol: &Protocol| {
        let ranges = stated.ports.iter().filter(|own| own.protocol == *protocol).map(|own| own.range.ends());
        rule().among(header(protocol.as_str(), port), merged(ranges.collect()))
    };
    Protocol::ALL.iter().map(of_protocol).chain(stated.icmp.then(|| rule().icmp())).collect()
}

/// nftables refuses a set whose ranges overlap.
fn merged(mut ranges: Vec<(u16, u16)>) -> Vec<Expression> {
    ranges.sort_unstable();
    ranges.dedup_by(|next, kept| {
        let overlaps = next.0 <= kept.1;
        if overlaps {
            kept.1 = kept.1.max(next.1);
        }
        overlaps
    });
    ranges
        .into_iter()
        .map(|(first, last)| if first == last { first.expression() } else { range(first, last) })
        .collect()
}

/// Conditions of which any one is enough.
fn peers(stated: &firewall::Rule<GroupId>, network: Id, field: fn(Family) -> Expression) -> Vec<Rule> {
    if stated.peers.is_empty() {
        return vec![rule()];
    }
    let mut conditions = Vec::new();
    let mut whole = Vec::new();
    for peer in &stated.peers {
        match peer {
            Peer::Vms(group) => {
                let name = group_name(*group, network);
                conditions
                    .extend(Family::ALL.map(|family| rule().in_set(field(family), &set_name(&name, family))));
            }
            Peer::Addresses { cidr, except } if except.is_empty() => whole.push(*cidr),
            Peer::Addresses { cidr, except } => {
                let address = || field(Family::of(cidr.addr()));
                conditions.push(rule().equals(address(), cidr).none_of(address(), IpNet::aggregate(except)));
            }
        }
    }
    let whole = IpNet::aggregate(&whole);
    conditions.extend(Family::ALL.map(|family| {
        rule().among(field(family), whole.iter().filter(|cidr| family.has(cidr.addr())).collect())
    }));
    conditions
}
