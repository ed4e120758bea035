//! Placement: filter, score, reserve. It reads a snapshot and changes nothing.
//!
//! The most constrained work goes first, and each takes the best node that passes every filter.

mod explain;
mod filter;
mod score;

use std::cmp::Reverse;

use hostler_model::node::Capacity;
use hostler_model::placement::{Annotations, Toleration};
use hostler_model::resource::Arch;
use hostler_model::value::Taint;

pub use explain::Unplaced;
pub use filter::{nat_clash, shortage, vlan_fault};

use crate::state::{Node, Resource};

/// Resources that must go to one node.
pub struct Work<'a> {
    /// What messages call it.
    pub subject: &'a Resource,
    /// `same_host` has joined others to the subject.
    pub is_group: bool,
    /// It is not on a node yet. Work that is needs no ready node to stay there.
    pub is_new: bool,
    pub members: Vec<&'a Resource>,
    /// What is not reserved yet.
    pub needs: Capacity,
    pub arches: Vec<Arch>,
    pub needs_uefi: bool,
    pub rules: Vec<Rules<'a>>,
    pub pins: Vec<Pin<'a>>,
    pub shares: Vec<&'a Resource>,
    pub vlans: Vec<Vlan>,
    pub nat_networks: Vec<&'a Resource>,
}

/// The annotations that bind one VM or volume: all of them must hold, and either's tolerations count.
#[derive(Clone, Copy, PartialEq)]
pub struct Rules<'a> {
    pub request: &'a Annotations,
    pub own: Option<&'a Annotations>,
}

/// A resource that is already on a node, and holds the work there.
#[derive(Clone, Copy)]
pub struct Pin<'a> {
    pub resource: &'a Resource,
    pub node: &'a Node,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Vlan {
    pub id: u16,
    /// False when it is carried over VXLAN, and so needs no uplink.
    pub is_tagged: bool,
}

pub struct Candidate<'a> {
    pub node: &'a Node,
    pub free: Capacity,
    pub nat_networks: Vec<&'a Resource>,
}

impl<'a> Rules<'a> {
    fn both(self) -> impl Iterator<Item = &'a Annotations> {
        std::iter::once(self.request).chain(self.own)
    }

    fn tolerate(self, taint: &Taint) -> bool {
        self.both()
            .flat_map(|annotations| &annotations.tolerations)
            .any(|toleration: &Toleration| toleration.tolerates(taint))
    }
}

impl<'a> Work<'a> {
    pub fn new(subject: &'a Resource) -> Self {
        Self {
            subject,
            is_group: false,
            is_new: subject.node.is_none(),
            members: Vec::new(),
            needs: Capacity::default(),
            arches: Vec::new(),
            needs_uefi: false,
            rules: Vec::new(),
            pins: Vec::new(),
            shares: Vec::new(),
            vlans: Vec::new(),
            nat_networks: Vec::new(),
        }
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
        self.is_new |= other.is_new;
        self.needs_uefi |= other.needs_uefi;
        self.needs = self.needs + other.needs;
        self.members.extend(other.members);
        merge(&mut self.vlans, other.vlans, PartialEq::eq);
        merge(&mut self.arches, other.arches, PartialEq::eq);
        merge(&mut self.rules, other.rules, |a, b| a.own == b.own);
        merge(&mut self.pins, other.pins, |a, b| a.node.id == b.node.id);
        merge(&mut self.shares, other.shares, |a, b| a.id == b.id);
        merge(&mut self.nat_networks, other.nat_networks, |a, b| a.id == b.id);
        self
    }

    fn annotations(&self) -> impl Iterator<Item = &'a Annotations> {
        self.rules.iter().flat_map(|rules| rules.both())
    }

    /// Lower goes first.
    fn turn(&self) -> impl Ord + use<> {
        let names_a_node =
            self.annotations().any(|rules| rules.host_id.is_some() || rules.node_name.is_some());
        let has_selector = self.annotations().any(|rules| !rules.node_selector.is_empty());
        Reverse((
            names_a_node || !self.pins.is_empty(),
            has_selector,
            self.needs.memory,
            self.needs.cpus,
            self.needs.disk,
        ))
    }
}

/// Returns each work's node, in the order given.
pub fn place<'a>(works: &[Work<'a>], mut candidates: Vec<Candidate<'a>>) -> Result<Vec<&'a Node>, Unplaced> {
    let mut turns: Vec<_> = works.iter().enumerate().collect();
    turns.sort_by_cached_key(|(_, work)| work.turn());
    let mut chosen = Vec::with_capacity(works.len());
    for (index, work) in turns {
        let feasible = candidates.iter_mut().filter(|candidate| filter::rejection(work, candidate).is_none());
        let Some(best) = feasible.max_by_key(|candidate| score::of(work, candidate)) else {
            return Err(Unplaced::new(work, &candidates, chosen.len()));
        };
        best.free = best.free - work.needs;
        for network in &work.nat_networks {
            if !best.nat_networks.iter().any(|known| known.id == network.id) {
                best.nat_networks.push(network);
            }
        }
        chosen.push((index, best.node));
    }
    chosen.sort_by_key(|(index, _)| *index);
    Ok(chosen.into_iter().map(|(_, node)| node).collect())
}
