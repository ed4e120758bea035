//! The filters that depend on a node alone, whatever else is placed. Each is one rule, and returns its reason as data.

use std::fmt;

use hostler_model::capability::Capability;
use hostler_model::kinds::{HostPort, Segment};
use hostler_model::node::{Capacity, Condition, Facts};
use hostler_model::placement::{NodeTerms, unmatched};
use hostler_model::problem::list;
use hostler_model::value::{Arch, ByteSize, Effect, Id, Name, Taint};

use crate::cpu::{self, Unlike};
use crate::demand::{Demand, Departure, Link, Pin, ShareNeed};
use crate::snapshot::{Named, Node};

type Filter = for<'a> fn(&Demand<'a>, &'a Node) -> Option<Rejection<'a>>;

/// What identifies a node comes first, so that the node that was asked for shows the reason that matters.
const FILTERS: &[Filter] = &[
    departure,
    project,
    identity,
    pinned,
    ready,
    cordon,
    capabilities,
    architecture,
    firmware,
    cpu_model,
    selector,
    node_affinity,
    taints,
    shares,
    images,
    networks,
    hosts_ports,
    migration_address,
    processor,
];

pub(crate) fn rejection<'a>(demand: &Demand<'a>, node: &'a Node) -> Option<Rejection<'a>> {
    FILTERS.iter().find_map(|filter| filter(demand, node))
}

pub(crate) fn is_selected<'a>(demand: &Demand<'a>, node: &'a Node) -> bool {
    selector(demand, node).is_none() && node_affinity(demand, node).is_none()
}

pub(crate) fn is_tolerated<'a>(demand: &Demand<'a>, node: &'a Node) -> bool {
    taints(demand, node).is_none()
}

#[derive(PartialEq)]
pub(crate) enum Rejection<'a> {
    Source,
    NotAskedFor,
    OutsideProject,
    NoMigrationAddress,
    NoLocks(Named<'a>),
    Processor(Unlike<'a>),
    HostId(Id),
    NodeName(&'a Name),
    Pinned(Pin<'a>),
    NotReady(&'a str),
    Unreachable,
    Cordoned,
    Capability(Capability),
    Architecture(Arch),
    NoUefi,
    NoSecureBoot,
    NoTpm,
    Selector(&'a str, &'a str),
    NodeAffinity(&'a NodeTerms),
    Taint(&'a Taint),
    Share(Named<'a>),
    Image(&'a str),
    Network(NetworkFault<'a>),
    HostsPort(HostPort),
}

fn departure<'a>(demand: &Demand<'a>, node: &'a Node) -> Option<Rejection<'a>> {
    let Departure { from, to, avoids, .. } = demand.departure?;
    let is_unwanted = avoids == Some(node.id) || to.is_some_and(|to| to != node.id);
    (node.id == from).then_some(Rejection::Source).or(is_unwanted.then_some(Rejection::NotAskedFor))
}

fn project<'a>(demand: &Demand<'a>, node: &'a Node) -> Option<Rejection<'a>> {
    unmatched(demand.project_nodes.filter(|_| demand.is_new)?, &node.labels)
        .map(|_| Rejection::OutsideProject)
}

fn migration_address<'a>(demand: &Demand<'a>, node: &'a Node) -> Option<Rejection<'a>> {
    if demand.departure?.is_failover {
        let lockless = demand.shares.iter().find(|need| node.facts.lockless_shares.contains(&need.share.id));
        return lockless.map(|need| Rejection::NoLocks(need.share));
    }
    node.facts.address.zip(node.facts.migration_port).is_none().then_some(Rejection::NoMigrationAddress)
}

fn processor<'a>(demand: &Demand<'a>, node: &'a Node) -> Option<Rejection<'a>> {
    demand.processors.iter().find_map(|needs| cpu::compare(*needs, &node.facts)).map(Rejection::Processor)
}

fn identity<'a>(demand: &Demand<'a>, node: &'a Node) -> Option<Rejection<'a>> {
    demand.annotations().find_map(|rules| {
        let id = rules.host_id.filter(|id| *id != node.id).map(Rejection::HostId);
        id.or(rules.node_name.as_ref().filter(|name| **name != node.name).map(Rejection::NodeName))
    })
}

fn pinned<'a>(demand: &Demand<'a>, node: &'a Node) -> Option<Rejection<'a>> {
    demand.pins.iter().find(|pin| pin.node != node.id).copied().map(Rejection::Pinned)
}

fn ready<'a>(demand: &Demand<'a>, node: &'a Node) -> Option<Rejection<'a>> {
    match &node.condition {
        Condition::NotReady(why) if demand.is_new => Some(Rejection::NotReady(why)),
        Condition::Unreachable if demand.is_new => Some(Rejection::Unreachable),
        _ => None,
    }
}

fn cordon<'a>(demand: &Demand<'a>, node: &'a Node) -> Option<Rejection<'a>> {
    (demand.is_new && node.is_cordoned).then_some(Rejection::Cordoned)
}

fn capabilities<'a>(demand: &Demand<'a>, node: &'a Node) -> Option<Rejection<'a>> {
    (demand.capabilities - node.facts.capabilities).iter().next().map(Rejection::Capability)
}

fn architecture<'a>(demand: &Demand<'a>, node: &'a Node) -> Option<Rejection<'a>> {
    demand.arches.iter().find(|arch| **arch != node.facts.arch).copied().map(Rejection::Architecture)
}

fn firmware<'a>(demand: &Demand<'a>, node: &'a Node) -> Option<Rejection<'a>> {
    (demand.needs_uefi && !node.facts.uefi)
        .then_some(Rejection::NoUefi)
        .or((demand.needs_secure_boot && !node.facts.secure_boot).then_some(Rejection::NoSecureBoot))
        .or((demand.needs_tpm && !node.facts.tpm).then_some(Rejection::NoTpm))
}

fn cpu_model<'a>(demand: &Demand<'a>, node: &'a Node) -> Option<Rejection<'a>> {
    let model = demand.cpu_models.iter().find(|model| node.facts.cpu.cannot_run(model))?;
    Some(Rejection::Processor(Unlike::Model(model)))
}

fn selector<'a>(demand: &Demand<'a>, node: &'a Node) -> Option<Rejection<'a>> {
    let (key, value) =
        demand.annotations().find_map(|rules| unmatched(&rules.node_selector, &node.labels))?;
    Some(Rejection::Selector(key, value))
}

fn node_affinity<'a>(demand: &Demand<'a>, node: &'a Node) -> Option<Rejection<'a>> {
    let mut required = demand.affinities().filter_map(|affinity| affinity.node.required.as_ref());
    let unmet =
        required.find(|required| !required.terms.iter().any(|term| term.matches(&node.name, &node.labels)));
    unmet.map(Rejection::NodeAffinity)
}

fn taints<'a>(demand: &Demand<'a>, node: &'a Node) -> Option<Rejection<'a>> {
    let mut hard = node.taints.iter().filter(|taint| taint.effect != Effect::PreferNoSchedule);
    hard.find(|taint| !demand.tolerates(taint)).map(Rejection::Taint)
}

fn shares<'a>(demand: &Demand<'a>, node: &'a Node) -> Option<Rejection<'a>> {
    let is_usable = |ShareNeed { share, node_selector, is_assumed }: &ShareNeed<'_>| {
        (*is_assumed || node.facts.shares.contains(&share.id))
            && unmatched(node_selector, &node.labels).is_none()
    };
    demand.shares.iter().find(|need| !is_usable(need)).map(|need| Rejection::Share(need.share))
}

fn images<'a>(demand: &Demand<'a>, node: &'a Node) -> Option<Rejection<'a>> {
    demand.images.iter().copied().find(|image| !node.facts.images.contains(*image)).map(Rejection::Image)
}

fn networks<'a>(demand: &Demand<'a>, node: &'a Node) -> Option<Rejection<'a>> {
    demand.links.iter().find_map(|link| network_fault(*link, &node.facts)).map(Rejection::Network)
}

fn hosts_ports<'a>(demand: &Demand<'a>, node: &'a Node) -> Option<Rejection<'a>> {
    demand.ports.iter().copied().find(|port| node.facts.host_ports.contains(port)).map(Rejection::HostsPort)
}

#[derive(PartialEq)]
pub enum NetworkFault<'a> {
    NoUplink,
    NotAllowed(u16),
    HostsOwn(u16),
    NoAddress,
    NoBridge(&'a str),
    Mtu { network: Named<'a>, needs: u32, carried: u32 },
}

pub fn network_fault<'a>(link: Link<'a>, facts: &Facts) -> Option<NetworkFault<'a>> {
    let carried = match link.segment {
        Segment::Vlan(_) if !link.is_overlay && facts.uplink.is_none() => {
            return Some(NetworkFault::NoUplink);
        }
        Segment::Vlan(id) if !link.is_overlay && facts.host_vlans.contains(*id) => {
            return Some(NetworkFault::HostsOwn(*id));
        }
        Segment::Vlan(id) if !facts.allowed_vlans.contains(*id) => {
            return Some(NetworkFault::NotAllowed(*id));
        }
        Segment::Vlan(_) if !link.is_overlay => facts.mtus.vlan,
        Segment::Vlan(_) | Segment::Vxlan(_) if facts.address.is_none() => {
            return Some(NetworkFault::NoAddress);
        }
        Segment::Vlan(_) | Segment::Vxlan(_) => facts.mtus.vxlan,
        Segment::Flat(bridge) if !facts.bridges.contains(bridge) => {
            return Some(NetworkFault::NoBridge(bridge));
        }
        Segment::Flat(bridge) => facts.mtus.flat.get(bridge).copied(),
        Segment::Nat => None,
    };
    let (needs, carried) = link.mtu.zip(carried)?;
    (needs > carried).then_some(NetworkFault::Mtu { network: link.network, needs, carried })
}

impl fmt::Display for NetworkFault<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoUplink => f.write_str("no `uplink` for VLANs is set in agent.toml"),
            Self::HostsOwn(id) => write!(f, "VLAN {id} is the host's own, as a management VLAN is"),
            Self::NotAllowed(id) => write!(f, "VLAN {id} is not among `allowed_vlans`"),
            Self::NoAddress => f.write_str("no `address` for VXLAN is set in agent.toml"),
            Self::NoBridge(name) => write!(f, "the host has no bridge {name}"),
            Self::Mtu { network, needs, carried } => {
                write!(f, "{network} needs an MTU of {needs}, and the link carries {carried}")
            }
        }
    }
}

impl fmt::Display for Rejection<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source => f.write_str("it is the node to leave"),
            Self::NotAskedFor => f.write_str("another node was asked for"),
            Self::OutsideProject => f.write_str("the nodeSelector of the project does not match"),
            Self::NoMigrationAddress => f.write_str("no `address` for migrations is set in agent.toml"),
            Self::NoLocks(share) => write!(f, "{share} has no locks there that other hosts see"),
            Self::Processor(unlike) => unlike.fmt(f),
            Self::HostId(id) => write!(f, "host_id asks for the node {id}"),
            Self::NodeName(name) => write!(f, "nodeName asks for {name}"),
            Self::Pinned(pin) => write!(f, "{} is on {}", pin.resource, pin.node_name),
            Self::NotReady(why) => write!(f, "not ready: {why}"),
            Self::Unreachable => f.write_str("unreachable"),
            Self::Cordoned => f.write_str("cordoned"),
            Self::Capability(capability) => f.write_str(&capability.lack()),
            Self::Architecture(arch) => write!(f, "architecture is not {arch}"),
            Self::NoUefi => f.write_str("no UEFI firmware (install ovmf, and restart the agent)"),
            Self::NoSecureBoot => {
                f.write_str("no firmware with Secure Boot (install ovmf, and restart the agent)")
            }
            Self::NoTpm => f.write_str("no TPM emulator (install swtpm-tools, and restart the agent)"),
            Self::Selector(key, value) => write!(f, "nodeSelector {key}={value} does not match"),
            Self::NodeAffinity(NodeTerms { terms }) => match terms.as_slice() {
                [only] if only.is_empty() => {
                    f.write_str("nodeAffinity has only an empty term, which matches no node")
                }
                [only] => write!(f, "nodeAffinity {only} does not match"),
                _ => write!(
                    f,
                    "nodeAffinity matches none of {}",
                    list(terms.iter().map(|term| format!("[{term}]")))
                ),
            },
            Self::Taint(taint) => write!(f, "taint {taint} is not tolerated"),
            Self::Share(share) => write!(f, "{share} is not usable there"),
            Self::Image(image) => write!(f, "image {image} is not in the image folders"),
            Self::Network(fault) => fault.fmt(f),
            Self::HostsPort(port) => write!(f, "the host itself listens on port {port}"),
        }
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
    /// What to add to a message about it, if anything.
    pub fn remedy(self) -> Option<&'static str> {
        (self.what == "CPUs").then_some("to let guests share CPUs, raise `overcommit.cpus` in agent.toml")
    }

    /// What is needed, and what is free.
    pub fn amounts(self) -> [String; 2] {
        [self.needs, self.free]
            .map(|amount| if self.what == "CPUs" { amount.to_string() } else { ByteSize(amount).human() })
    }
}
