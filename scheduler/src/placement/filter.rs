//! The filters. Each is one rule, and returns its reason as data.

use std::fmt;

use hostler_model::node::Capacity;
use hostler_model::placement::unmatched;
use hostler_model::resource::{Arch, Subnet};
use hostler_model::value::{ByteSize, Effect, Id, Name, Taint};

use super::{Candidate, Pin, Vlan, Work};
use crate::state::{Condition, Node, Resource};

type Filter = for<'a> fn(&Work<'a>, &Candidate<'a>) -> Option<Rejection<'a>>;

/// What identifies a node comes first, so that the node that was asked for shows the reason that matters.
const FILTERS: &[Filter] =
    &[identity, pinned, ready, architecture, firmware, selector, taints, shares, vlans, nat, capacity];

pub(super) fn rejection<'a>(work: &Work<'a>, candidate: &Candidate<'a>) -> Option<Rejection<'a>> {
    FILTERS.iter().find_map(|filter| filter(work, candidate))
}

pub(super) enum Rejection<'a> {
    HostId(Id),
    NodeName(&'a Name),
    Pinned(Pin<'a>),
    NotReady(&'a str),
    Unreachable,
    Architecture(Arch),
    NoUefi,
    Selector(&'a str, &'a str),
    Taint(&'a Taint),
    Share(&'a Resource),
    Vlan(VlanFault),
    Nat(NatClash<'a>),
    Capacity(Shortage),
}

fn identity<'a>(work: &Work<'a>, candidate: &Candidate<'a>) -> Option<Rejection<'a>> {
    work.annotations().find_map(|rules| {
        let id = rules.host_id.filter(|id| *id != candidate.node.id).map(Rejection::HostId);
        id.or(rules.node_name.as_ref().filter(|name| **name != candidate.node.name).map(Rejection::NodeName))
    })
}

fn pinned<'a>(work: &Work<'a>, candidate: &Candidate<'a>) -> Option<Rejection<'a>> {
    work.pins.iter().find(|pin| pin.node.id != candidate.node.id).copied().map(Rejection::Pinned)
}

fn ready<'a>(work: &Work<'a>, candidate: &Candidate<'a>) -> Option<Rejection<'a>> {
    match &candidate.node.condition {
        Condition::NotReady(why) if work.is_new => Some(Rejection::NotReady(why)),
        Condition::Unreachable if work.is_new => Some(Rejection::Unreachable),
        _ => None,
    }
}

fn architecture<'a>(work: &Work<'a>, candidate: &Candidate<'a>) -> Option<Rejection<'a>> {
    work.arches.iter().find(|arch| **arch != candidate.node.facts.arch).copied().map(Rejection::Architecture)
}

fn firmware<'a>(work: &Work<'a>, candidate: &Candidate<'a>) -> Option<Rejection<'a>> {
    (work.needs_uefi && !candidate.node.facts.uefi).then_some(Rejection::NoUefi)
}

fn selector<'a>(work: &Work<'a>, candidate: &Candidate<'a>) -> Option<Rejection<'a>> {
    let (key, value) =
        work.annotations().find_map(|rules| unmatched(&rules.node_selector, &candidate.node.labels))?;
    Some(Rejection::Selector(key, value))
}

fn taints<'a>(work: &Work<'a>, candidate: &Candidate<'a>) -> Option<Rejection<'a>> {
    let mut hard = candidate.node.taints.iter().filter(|taint| taint.effect != Effect::PreferNoSchedule);
    hard.find(|taint| work.rules.iter().any(|rules| !rules.tolerate(taint))).map(Rejection::Taint)
}

fn shares<'a>(work: &Work<'a>, candidate: &Candidate<'a>) -> Option<Rejection<'a>> {
    let node = candidate.node;
    let usable = |share: &Resource| {
        // An update that brings its own share cannot wait for the node to have seen it.
        (node.facts.shares.contains(&share.id) || !(work.is_new || share.made))
            && share.share().is_some_and(|spec| unmatched(&spec.node_selector, &node.labels).is_none())
    };
    work.shares.iter().copied().find(|share| !usable(share)).map(Rejection::Share)
}

fn vlans<'a>(work: &Work<'a>, candidate: &Candidate<'a>) -> Option<Rejection<'a>> {
    work.vlans.iter().find_map(|vlan| vlan_fault(*vlan, candidate.node)).map(Rejection::Vlan)
}

fn nat<'a>(work: &Work<'a>, candidate: &Candidate<'a>) -> Option<Rejection<'a>> {
    let own = &work.nat_networks;
    nat_clash(own, &candidate.nat_networks).or_else(|| nat_clash(own, own)).map(Rejection::Nat)
}

fn capacity<'a>(work: &Work<'a>, candidate: &Candidate<'a>) -> Option<Rejection<'a>> {
    shortage(work.needs, candidate.free).map(Rejection::Capacity)
}

pub enum VlanFault {
    NoUplink,
    NotAllowed(u16),
    HostsOwn(u16),
}

pub fn vlan_fault(vlan: Vlan, node: &Node) -> Option<VlanFault> {
    if vlan.is_tagged && node.facts.uplink.is_none() {
        return Some(VlanFault::NoUplink);
    }
    if vlan.is_tagged && node.facts.host_vlans.contains(vlan.id) {
        return Some(VlanFault::HostsOwn(vlan.id));
    }
    (!node.facts.allowed_vlans.contains(vlan.id)).then_some(VlanFault::NotAllowed(vlan.id))
}

impl fmt::Display for VlanFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoUplink => f.write_str("no `uplink` for VLANs is set in agent.toml"),
            Self::HostsOwn(id) => write!(f, "VLAN {id} is the host's own, as a management VLAN is"),
            Self::NotAllowed(id) => write!(f, "VLAN {id} is not among `allowed_vlans`"),
        }
    }
}

/// A node is the gateway of each NAT network on it, and cannot route one subnet to two of them.
pub struct NatClash<'a>(&'a Resource, &'a Resource);

pub fn nat_clash<'a>(new: &[&'a Resource], present: &[&'a Resource]) -> Option<NatClash<'a>> {
    fn subnets(resource: &Resource) -> &[Subnet] {
        resource.network().map_or(&[], |network| &network.subnets)
    }
    let overlap = |a, b| {
        subnets(a)
            .iter()
            .any(|a| subnets(b).iter().any(|b| a.cidr.contains(&b.cidr) || b.cidr.contains(&a.cidr)))
    };
    new.iter().find_map(|a| present.iter().find(|b| a.id != b.id && overlap(a, b)).map(|b| NatClash(a, b)))
}

impl fmt::Display for NatClash<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "NAT {} would share a node and a subnet with NAT {}", self.0, self.1)
    }
}

#[derive(Clone, Copy)]
pub struct Shortage {
    pub what: &'static str,
    needs: u64,
    pub free: u64,
}

pub fn shortage(needs: Capacity, free: Capacity) -> Option<Shortage> {
    [
        ("memory", needs.memory.0, free.memory.0),
        ("CPUs", needs.cpus, free.cpus),
        ("disk", needs.disk.0, free.disk.0),
    ]
    .into_iter()
    .find_map(|(what, needs, free)| (needs > free).then_some(Shortage { what, needs, free }))
}

impl Shortage {
    fn amounts(self) -> [String; 2] {
        [self.needs, self.free]
            .map(|amount| if self.what == "CPUs" { amount.to_string() } else { ByteSize(amount).human() })
    }

    pub(super) fn nearest_miss(self, node: &Name) -> String {
        let [needs, free] = self.amounts();
        format!("needs {needs}; most free is {free}, on {node}")
    }

    pub fn growth_on(self, node: &Name) -> String {
        let [needs, free] = self.amounts();
        format!("not enough {} on node {node} (needs {needs} more; {free} is free)", self.what)
    }
}

impl fmt::Display for Rejection<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::HostId(id) => write!(f, "host_id asks for the node {id}"),
            Self::NodeName(name) => write!(f, "nodeName asks for {name}"),
            Self::Pinned(pin) => write!(f, "{} is on {}", pin.resource, pin.node.name),
            Self::NotReady(why) => write!(f, "not ready: {why}"),
            Self::Unreachable => f.write_str("unreachable"),
            Self::Architecture(arch) => write!(f, "architecture is not {arch}"),
            Self::NoUefi => f.write_str("no UEFI firmware (install ovmf, and restart the agent)"),
            Self::Selector(key, value) => write!(f, "nodeSelector {key}={value} does not match"),
            Self::Taint(taint) => write!(f, "taint {taint} is not tolerated"),
            Self::Share(share) => write!(f, "{share} is not usable there"),
            Self::Vlan(fault) => fault.fmt(f),
            Self::Nat(clash) => clash.fmt(f),
            Self::Capacity(shortage) => write!(f, "not enough {}", shortage.what),
        }
    }
}
