//! Counts one kind of neighbour in each domain. Affinity between VMs, host ports and NAT subnets all rest on it.

use std::borrow::Cow;

use foldhash::HashMap;
use hostler_model::kinds::HostPort;
use hostler_model::placement::Selector;
use hostler_model::value::ProjectName;

use crate::fleet::{Fleet, Label, Nodes, Slot};
use crate::snapshot::Named;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Counted<'a> {
    /// The VMs of a project that match all of the selectors. `None` matches no VM.
    Matching { project: &'a ProjectName, selectors: Option<Vec<Cow<'a, Selector>>>, key: &'a str },
    /// The VMs of a project that have this term: a preference, or without a weight a required anti-affinity.
    Carrying { project: &'a ProjectName, selector: Cow<'a, Selector>, key: &'a str, weight: Option<i32> },
    /// VMs with this port.
    Port(HostPort),
    /// VMs on this NAT network.
    Nat(Named<'a>),
}

enum Topology<'a> {
    /// Each node is a domain.
    Nodes,
    /// `None` if no node has the key.
    Label(Option<&'a Label>),
}

pub(crate) struct Tally<'a> {
    pub counted: Counted<'a>,
    topology: Topology<'a>,
    /// The count in each domain. Domains with none are left out.
    counts: HashMap<usize, u32>,
    /// The nodes of those domains.
    covered: Nodes,
    /// The works that it would count, and that are not on the board yet.
    pub pending: usize,
    /// How many of the pending works have no affinity of their own for this tally.
    pub pending_outsiders: usize,
}

impl<'a> Tally<'a> {
    pub fn new(counted: Counted<'a>, fleet: &'a Fleet) -> Self {
        let topology = match counted {
            Counted::Matching { key, .. } | Counted::Carrying { key, .. } => {
                Topology::Label(fleet.label(key))
            }
            Counted::Port(_) | Counted::Nat(_) => Topology::Nodes,
        };
        let (counts, covered) = (HashMap::default(), fleet.set_of([]));
        Self { counted, topology, counts, covered, pending: 0, pending_outsiders: 0 }
    }

    /// `None` for a node without the topology key.
    pub fn domain_of(&self, slot: Slot) -> Option<usize> {
        match self.topology {
            Topology::Nodes => Some(slot),
            Topology::Label(label) => label?.domain_of(slot),
        }
    }

    pub fn members<'d>(&self, domain: &'d usize) -> &'d [Slot]
    where
        'a: 'd,
    {
        match self.topology {
            Topology::Label(Some(label)) => &label.domains[*domain],
            _ => std::slice::from_ref(domain),
        }
    }

    /// Whether what is placed on this node bears on no other.
    pub fn is_local(&self, slot: Slot) -> bool {
        self.domain_of(slot).is_none_or(|domain| self.members(&domain).len() == 1)
    }

    pub fn covers(&self, slot: Slot) -> bool {
        self.covered.contains(slot)
    }

    pub fn is_empty(&self) -> bool {
        self.counts.is_empty()
    }

    /// Each node that it covers, with the count in its domain.
    pub fn counts(&self) -> impl Iterator<Item = (Slot, u32)> {
        self.counts.iter().flat_map(|(domain, count)| self.members(domain).iter().map(|slot| (*slot, *count)))
    }

    /// Counts a neighbour on a node, or takes it out again.
    pub fn count(&mut self, slot: Slot, is_added: bool) {
        let Some(domain) = self.domain_of(slot) else { return };
        let before = self.counts.remove(&domain).unwrap_or(0);
        let after = if is_added { before + 1 } else { before.saturating_sub(1) };
        if after > 0 {
            self.counts.insert(domain, after);
        }
        if (before > 0) != (after > 0) {
            for member in self.members(&domain).iter() {
                self.covered.set(*member, after > 0);
            }
        }
    }

    /// Whether swapping the two nodes would leave this tally as it is.
    pub fn is_symmetric_in(&self, a: Slot, b: Slot) -> bool {
        match (self.domain_of(a), self.domain_of(b)) {
            (Some(of_a), Some(of_b)) if of_a != of_b => {
                self.is_local(a) && self.is_local(b) && self.covers(a) == self.covers(b)
            }
            (of_a, of_b) => of_a == of_b,
        }
    }
}
