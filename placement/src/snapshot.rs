//! What placement reads of a cluster.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use hostler_model::kinds::{HostPort, Kind};
use hostler_model::node::{Condition, Facts};
use hostler_model::placement::{Affinity, Annotations, SpreadConstraint};
use hostler_model::value::{Id, Labels, Name, ProjectName, Taint};

/// The VMs and networks that are in a cluster at one moment. Each query is answered from an index, so that placing a
/// request never takes a pass over all VMs.
pub trait Snapshot {
    fn vms_with_port(&self, port: HostPort) -> impl Iterator<Item = Resident<'_>>;

    /// The VMs that have PCI devices of this class, each with how many.
    fn vms_with_devices(&self, class: &str) -> impl Iterator<Item = (Resident<'_>, u32)>;

    /// Returns at least the VMs that have one of the labels, which share a key. Without labels, it returns all VMs.
    fn vms_with_any_label(&self, labels: Option<&[(&str, &str)]>) -> impl Iterator<Item = Resident<'_>>;

    /// At least the VMs with an anti-affinity or a preference that matches one of these sets of labels.
    fn vms_with_terms_on(&self, label_sets: &[&Labels]) -> impl Iterator<Item = Resident<'_>>;

    /// If this is a NAT network, the other NAT networks that share addresses with it.
    fn overlapping_nat_networks(&self, network: Id) -> impl Iterator<Item = Named<'_>>;

    fn nodes_on_network(&self, network: Id) -> impl Iterator<Item = Id>;
}

/// A node, as far as placement is concerned.
pub struct Node {
    pub id: Id,
    pub name: Name,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub facts: Arc<Facts>,
    pub condition: Condition,
    pub is_cordoned: bool,
}

/// A VM that is on a node.
pub struct Resident<'a> {
    pub id: Id,
    pub node: Id,
    /// A VM that is on its way to another node is a neighbour at both ends.
    pub destination: Option<Id>,
    pub labels: &'a Labels,
    pub rules: Rules<'a>,
}

/// The annotations that bind one VM or volume: all of them must hold, and either's tolerations count.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Rules<'a> {
    /// Affinity terms are about the VMs of this project only.
    pub project: &'a ProjectName,
    pub request: &'a Annotations,
    pub own: Option<&'a Annotations>,
}

impl<'a> Rules<'a> {
    pub(crate) fn both(self) -> impl Iterator<Item = &'a Annotations> {
        std::iter::once(self.request).chain(self.own)
    }

    pub fn spread(self) -> impl Iterator<Item = &'a SpreadConstraint> {
        self.both().flat_map(|annotations| &annotations.spread)
    }

    pub fn priority(self) -> i32 {
        self.own.and_then(|own| own.priority).or(self.request.priority).unwrap_or(0)
    }

    pub fn affinities(self) -> impl Iterator<Item = &'a Affinity> {
        self.both().filter_map(|annotations| annotations.affinity.as_deref())
    }
}

/// A resource that messages may name. It prints as `vm "web"`, and is compared by its id.
#[derive(Clone, Copy)]
pub struct Named<'a> {
    pub id: Id,
    pub kind: Kind,
    pub project: &'a ProjectName,
    pub name: &'a Name,
}

impl Named<'_> {
    /// What a message for a project calls it. Only `default` is told the names of what other projects have.
    pub fn title_for(self, reader: &ProjectName) -> String {
        match self.project {
            own if own == reader => self.to_string(),
            own if reader.is_default() => format!("{self} of project \"{own}\""),
            _ => format!("a {} outside this project", self.kind),
        }
    }
}

impl fmt::Display for Named<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} \"{}\"", self.kind, self.name)
    }
}

impl PartialEq for Named<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Named<'_> {}

impl Hash for Named<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}
