//! What placement is asked to place.

use std::hash::{Hash, Hasher};
use std::ops::Deref;

use hostler_model::node::Capacity;
use hostler_model::placement::{Affinity, Annotations};
use hostler_model::resource::{Arch, HostPort};
use hostler_model::value::{Id, Labels, Name, Taint};

use crate::state::{Node, Resource};

/// Resources that must go to one node.
pub struct Work<'a> {
    /// What messages call it.
    pub subject: &'a Resource,
    /// `same_host` has joined others to the subject.
    pub is_group: bool,
    pub members: Vec<&'a Resource>,
    /// Its VMs that are placed already, and whose rules have changed.
    pub rejudged: Vec<Id>,
    pub demand: Demand<'a>,
}

/// All that a work asks of its node. Works with equal demands can change places.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Demand<'a> {
    /// It is not on a node yet. Work that is can stay on one that is cordoned or not ready.
    pub is_new: bool,
    /// What is not reserved yet.
    pub needs: Capacity,
    pub arches: Vec<Arch>,
    pub needs_uefi: bool,
    /// Those that its VMs are to be started with.
    pub cpu_models: Vec<&'a str>,
    pub rules: Vec<Rules<'a>>,
    pub guests: Vec<Guest<'a>>,
    pub pins: Vec<Pin<'a>>,
    pub shares: Vec<ShareNeed<'a>>,
    pub images: Vec<&'a str>,
    pub links: Vec<Link<'a>>,
    /// With repeats, if its VMs clash.
    pub ports: Vec<HostPort>,
    /// For work that moves.
    pub origin: Option<Origin<'a>>,
    pub processors: Vec<Processor<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Origin<'a> {
    pub from: Known<'a, Node>,
    /// The node that an operator has asked for.
    pub to: Option<Id>,
    /// A node that it has just failed to reach.
    pub shuns: Option<Id>,
    /// It restarts from shared disks, behind their locks. Other work is sent from node to node.
    pub is_failover: bool,
}

/// The hardware that a VM which moves must find again.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Processor<'a> {
    pub model: &'a str,
    pub machine: Option<&'a str>,
    /// Its guest is running, and has seen the source's features.
    pub is_live: bool,
}

/// The annotations that bind one VM or volume: all of them must hold, and either's tolerations count.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Rules<'a> {
    pub request: &'a Annotations,
    pub own: Option<&'a Annotations>,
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
    pub resource: Known<'a>,
    pub node: Id,
    pub node_name: &'a Name,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ShareNeed<'a> {
    pub share: Known<'a>,
    /// No node can have reported on it yet, so its selector alone decides.
    pub is_assumed: bool,
}

/// A network that the node must carry.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Link<'a> {
    pub network: Known<'a>,
    /// It travels between nodes over VXLAN.
    pub is_overlay: bool,
    pub mtu: Option<u32>,
}

/// A record of the cluster, which has only one of each, and so compared by its address.
pub struct Known<'a, T = Resource>(pub &'a T);

impl<T> Clone for Known<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Known<'_, T> {}

impl<T> Deref for Known<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0
    }
}

impl<T> PartialEq for Known<'_, T> {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.0, other.0)
    }
}

impl<T> Eq for Known<'_, T> {}

impl<T> Hash for Known<'_, T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self.0, state);
    }
}

impl<'a> Rules<'a> {
    fn both(self) -> impl Iterator<Item = &'a Annotations> {
        std::iter::once(self.request).chain(self.own)
    }

    pub(super) fn affinities(self) -> impl Iterator<Item = &'a Affinity> {
        self.both().filter_map(|annotations| annotations.affinity.as_deref())
    }
}

impl<'a> Demand<'a> {
    pub(super) fn annotations(&self) -> impl Iterator<Item = &'a Annotations> {
        self.rules.iter().flat_map(|rules| rules.both())
    }

    pub(super) fn affinities(&self) -> impl Iterator<Item = &'a Affinity> {
        self.rules.iter().flat_map(|rules| rules.affinities())
    }

    pub(super) fn tolerates(&self, taint: &Taint) -> bool {
        self.rules.iter().all(|rules| {
            rules
                .both()
                .flat_map(|annotations| &annotations.tolerations)
                .any(|toleration| toleration.tolerates(taint))
        })
    }
}

impl<'a> Work<'a> {
    pub fn new(subject: &'a Resource) -> Self {
        let demand = Demand { is_new: subject.node.is_none(), ..Demand::default() };
        Self { subject, is_group: false, members: Vec::new(), rejudged: Vec::new(), demand }
    }

    pub fn with_same_host(mut self, other: Self) -> Self {
        fn merge<T>(into: &mut Vec<T>, from: Vec<T>, same: impl Fn(&T, &T) -> bool) {
            for item in from {
                if !into.iter().any(|known| same(known, &item)) {
                    into.push(item);
                }
            }
        }
        self.is_group |= other.subject.id != self.subject.id;
        self.members.extend(other.members);
        self.rejudged.extend(other.rejudged);
        let (ours, theirs) = (&mut self.demand, other.demand);
        ours.is_new |= theirs.is_new;
        ours.needs_uefi |= theirs.needs_uefi;
        ours.needs = ours.needs + theirs.needs;
        ours.guests.extend(theirs.guests);
        ours.ports.extend(theirs.ports);
        merge(&mut ours.arches, theirs.arches, PartialEq::eq);
        merge(&mut ours.rules, theirs.rules, |a, b| a.own == b.own);
        merge(&mut ours.pins, theirs.pins, |a, b| a.node == b.node);
        merge(&mut ours.shares, theirs.shares, PartialEq::eq);
        merge(&mut ours.cpu_models, theirs.cpu_models, PartialEq::eq);
        merge(&mut ours.images, theirs.images, PartialEq::eq);
        merge(&mut ours.processors, theirs.processors, PartialEq::eq);
        merge(&mut ours.links, theirs.links, PartialEq::eq);
        self
    }
}
