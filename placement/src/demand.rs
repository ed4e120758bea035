//! What placement is asked to place.

use std::collections::BTreeMap;

use hostler_model::capability::Capabilities;
use hostler_model::cpu::Cpu;
use hostler_model::kinds::{HostPort, Segment};
use hostler_model::node::{Capacity, Virtualization};
use hostler_model::placement::{Affinity, Annotations};
use hostler_model::value::{Arch, Id, Labels, Name, Taint};

use crate::snapshot::{Named, Rules};

/// Resources that must go to one node.
pub struct Work<'a> {
    /// The resource that messages name the work by.
    pub subject: Named<'a>,
    /// `same_host` has joined others to the subject.
    pub is_group: bool,
    pub members: Vec<Id>,
    /// Its VMs that are on a node already. Their ports do not count against themselves.
    pub placed: Vec<Id>,
    /// Those of `placed` whose rules are checked again. They are not their own neighbours.
    pub rechecked: Vec<Id>,
    pub demand: Demand<'a>,
}

/// All that a work asks of its node. Works with equal demands can change places.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Demand<'a> {
    /// The work is coming to the node. Work that is there already can stay on a node that is cordoned or not ready.
    pub is_new: bool,
    /// The capacity that the work needs and has not reserved yet.
    pub needs: Capacity,
    pub capabilities: Capabilities,
    pub arches: Vec<Arch>,
    pub needs_uefi: bool,
    pub needs_secure_boot: bool,
    pub needs_tpm: bool,
    /// How many PCI devices it needs of each class.
    pub devices: BTreeMap<&'a str, u32>,
    /// The CPU models that its VMs are to be started with.
    pub cpu_models: Vec<&'a str>,
    /// The labels of the nodes that its project may use. Work that is on another node already can stay there.
    pub project_nodes: Option<&'a Labels>,
    pub rules: Vec<Rules<'a>>,
    pub guests: Vec<Guest<'a>>,
    pub pins: Vec<Pin<'a>>,
    pub shares: Vec<ShareNeed<'a>>,
    pub images: Vec<&'a str>,
    pub links: Vec<Link<'a>>,
    /// A port is listed twice if two of its VMs want it.
    pub ports: Vec<HostPort>,
    /// This is set only for work that moves.
    pub departure: Option<Departure>,
    pub processors: Vec<Processor<'a>>,
}

/// Where work that moves comes from, and where it may go.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Departure {
    pub from: Id,
    /// The node that an operator has asked for.
    pub to: Option<Id>,
    /// A node that it has just failed to reach.
    pub avoids: Option<Id>,
    /// It restarts from shared disks, behind their locks. Other work is sent from node to node.
    pub is_failover: bool,
}

/// The processor and the machine type that a VM which moves must find again.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Processor<'a> {
    pub model: &'a str,
    /// The features that it has beyond those of its model.
    pub features: &'a [String],
    pub machine: Option<&'a str>,
    /// The guest is running, and has seen the features of the source's CPU.
    pub is_live: bool,
    /// How the source runs guests, and on what.
    pub source: (Option<Virtualization>, &'a Cpu),
}

/// A VM, as affinity between VMs sees it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Guest<'a> {
    pub labels: &'a Labels,
    pub rules: Rules<'a>,
}

/// A resource that is already on a node, and holds the work there.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Pin<'a> {
    pub resource: Named<'a>,
    pub node: Id,
    pub node_name: &'a Name,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ShareNeed<'a> {
    pub share: Named<'a>,
    pub node_selector: &'a Labels,
    /// No node can have reported on it yet, so its selector alone decides.
    pub is_assumed: bool,
}

/// A network that the node must carry.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Link<'a> {
    pub network: Named<'a>,
    pub segment: &'a Segment,
    /// It travels between nodes over VXLAN.
    pub is_overlay: bool,
    pub mtu: Option<u32>,
}

impl<'a> Demand<'a> {
    pub(crate) fn annotations(&self) -> impl Iterator<Item = &'a Annotations> {
        self.rules.iter().flat_map(|rules| rules.both())
    }

    pub(crate) fn affinities(&self) -> impl Iterator<Item = &'a Affinity> {
        self.rules.iter().flat_map(|rules| rules.affinities())
    }

    pub(crate) fn tolerates(&self, taint: &Taint) -> bool {
        self.rules.iter().all(|rules| {
            rules
                .both()
                .flat_map(|annotations| &annotations.tolerations)
                .any(|toleration| toleration.tolerates(taint))
        })
    }
}

/// Adds those of `from` that `into` does not have yet.
fn merge<T>(into: &mut Vec<T>, from: Vec<T>, is_same: impl Fn(&T, &T) -> bool) {
    for item in from {
        if !into.iter().any(|known| is_same(known, &item)) {
            into.push(item);
        }
    }
}

impl<'a> Work<'a> {
    pub fn new(subject: Named<'a>, is_new: bool) -> Self {
        let demand = Demand { is_new, ..Demand::default() };
        Self {
            subject,
            is_group: false,
            members: Vec::new(),
            placed: Vec::new(),
            rechecked: Vec::new(),
            demand,
        }
    }

    /// Joins two works that have to go to one node.
    pub fn with_same_host(mut self, other: Self) -> Self {
        let Self { subject, is_group: _, members, placed, rechecked, demand } = other;
        self.is_group |= subject != self.subject;
        self.members.extend(members);
        self.placed.extend(placed);
        self.rechecked.extend(rechecked);

        // The works of one group leave the same node, so they have the same departure.
        let Demand {
            is_new,
            needs,
            capabilities,
            arches,
            needs_uefi,
            needs_secure_boot,
            needs_tpm,
            devices,
            cpu_models,
            project_nodes,
            rules,
            guests,
            pins,
            shares,
            images,
            links,
            ports,
            departure: _,
            processors,
        } = demand;
        let joined = &mut self.demand;
        joined.is_new |= is_new;
        joined.project_nodes = joined.project_nodes.or(project_nodes);
        joined.needs_uefi |= needs_uefi;
        joined.needs_secure_boot |= needs_secure_boot;
        joined.needs_tpm |= needs_tpm;
        for (class, count) in devices {
            *joined.devices.entry(class).or_default() += count;
        }
        joined.needs = joined.needs + needs;
        joined.capabilities = joined.capabilities | capabilities;
        joined.guests.extend(guests);
        joined.ports.extend(ports);
        merge(&mut joined.arches, arches, PartialEq::eq);
        merge(&mut joined.rules, rules, |a, b| a.own == b.own);
        merge(&mut joined.pins, pins, |a, b| a.node == b.node);
        merge(&mut joined.shares, shares, PartialEq::eq);
        merge(&mut joined.cpu_models, cpu_models, PartialEq::eq);
        merge(&mut joined.images, images, PartialEq::eq);
        merge(&mut joined.processors, processors, PartialEq::eq);
        merge(&mut joined.links, links, PartialEq::eq);
        self
    }
}
