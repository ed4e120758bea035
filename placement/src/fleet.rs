//! The nodes, numbered in the order of their names and indexed by label, so that a rule is a few operations on sets.
//!
//! The scheduler builds it when placement first asks, keeps it current as room and facts change, and drops it when a
//! node comes, goes, or gets other labels or taints.

use std::cell::{OnceCell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use hostler_model::cpu::DefaultCpu;
use hostler_model::node::{Capacity, Condition, Facts};
use hostler_model::placement::{NodeTerm, Operator, Requirement, Strategy};
use hostler_model::value::{ByteSize, Effect, Id, Name, Taint};

use crate::common::{self, CommonCpus};
use crate::demand::Demand;
use crate::room::RoomRanks;
use crate::scale::Scale;
use crate::snapshot::Node;

/// A node's number.
pub(crate) type Slot = usize;

/// A set of slots. All of one fleet's have the same length.
pub(crate) type Nodes = FixedBitSet;

pub struct Fleet {
    pub(crate) nodes: Vec<Node>,
    pub(crate) free: Vec<Capacity>,
    pub(crate) scales: Vec<Scale>,
    pub(crate) taints: BTreeMap<Taint, Vec<Slot>>,
    /// The nodes whose own disk is nearly full.
    pub(crate) nearly_full: Vec<Slot>,
    /// The most memory that a VM takes on any node beside its guest's.
    pub vm_overhead: ByteSize,
    /// The nodes that take new work.
    open: Nodes,
    labels: HashMap<String, Label>,
    by_id: HashMap<Id, Slot>,
    by_name: HashMap<Name, Slot>,
    common_cpus: OnceCell<CommonCpus>,
    room: RefCell<Option<RoomRanks>>,
}

/// One key's values. The nodes with one value are a domain.
#[derive(Default)]
pub(crate) struct Label {
    by_value: HashMap<String, usize>,
    pub domains: Vec<Vec<Slot>>,
    /// Each node that has the key, in order, with its domain.
    holders: Vec<(Slot, usize)>,
}

impl Label {
    pub fn domain_of(&self, slot: Slot) -> Option<usize> {
        let found = match self.holders.get(slot) {
            Some((holder, _)) if *holder == slot => slot,
            _ => self.holders.binary_search_by_key(&slot, |(holder, _)| *holder).ok()?,
        };
        Some(self.holders[found].1)
    }
}

fn is_open(node: &Node) -> bool {
    node.condition == Condition::Ready && !node.is_cordoned
}

impl Fleet {
    /// Each node comes with what it has free.
    pub fn new(mut nodes: Vec<(Node, Capacity)>) -> Self {
        nodes.sort_by_cached_key(|(node, _)| node.name.natural_order());
        let (nodes, free): (Vec<_>, Vec<_>) = nodes.into_iter().unzip();
        let (mut labels, mut taints) = (HashMap::<_, Label>::default(), BTreeMap::<_, Vec<_>>::new());
        let mut open = Nodes::with_capacity(nodes.len());
        for (slot, node) in nodes.iter().enumerate() {
            open.set(slot, is_open(node));
            for taint in node.taints.iter() {
                taints.entry(taint.clone()).or_default().push(slot);
            }
            for (key, value) in &node.labels {
                let label = labels.entry(key.clone()).or_default();
                let domain = *label.by_value.entry(value.clone()).or_insert(label.domains.len());
                label.domains.resize_with(label.by_value.len(), Vec::new);
                label.domains[domain].push(slot);
                label.holders.push((slot, domain));
            }
        }
        Self {
            free,
            nearly_full: (0..nodes.len()).filter(|slot| nodes[*slot].facts.is_disk_nearly_full).collect(),
            vm_overhead: nodes.iter().map(|node| node.facts.vm_overhead).max().unwrap_or_default(),
            scales: nodes.iter().map(|node| Scale::new(node.facts.capacity)).collect(),
            by_id: nodes.iter().map(|node| node.id).zip(0..).collect(),
            by_name: nodes.iter().map(|node| node.name.clone()).zip(0..).collect(),
            nodes,
            taints,
            open,
            labels,
            common_cpus: OnceCell::new(),
            room: RefCell::new(None),
        }
    }

    /// Takes in a node's new record. Returns false if the fleet has to be built again.
    pub fn replace(&mut self, node: Node, free: Capacity) -> bool {
        let Some(slot) = self.slot(node.id) else { return false };
        let old = &self.nodes[slot];
        let is_indexed_alike = (&old.name, &old.labels, &old.taints, old.facts.vm_overhead)
            == (&node.name, &node.labels, &node.taints, node.facts.vm_overhead)
            && old.facts.is_disk_nearly_full == node.facts.is_disk_nearly_full;
        if (old.facts.virtualization, &old.facts.cpu) != (node.facts.virtualization, &node.facts.cpu) {
            self.common_cpus.take();
        }
        self.scales[slot] = Scale::new(node.facts.capacity);
        self.set_free(node.id, free);
        self.open.set(slot, is_open(&node));
        self.nodes[slot] = node;
        is_indexed_alike
    }

    /// The CPU for a VM on this node: the newest that all nodes of its vendor can run.
    pub fn common_cpu(&self, node: &Facts) -> Option<Arc<DefaultCpu>> {
        self.common_cpus.get_or_init(|| CommonCpus::of(&self.nodes)).on(node)
    }

    /// The newest machine type that all nodes have, if that is newer than `own`.
    pub fn newer_machine(&self, own: &str) -> Option<&str> {
        common::newer_machine(&self.nodes, own)
    }

    pub fn set_free(&mut self, node: Id, free: Capacity) {
        let Some(slot) = self.slot(node) else { return };
        self.free[slot] = free;
        if let Some(room) = self.room.get_mut() {
            room.update(slot, &self.scales[slot], free);
        }
    }

    pub(crate) fn room_for(&self, needs: Capacity, strategy: Strategy) -> RefMut<'_, RoomRanks> {
        RefMut::map(self.room.borrow_mut(), |kept| {
            kept.take_if(|room| !room.is_for(needs, strategy));
            kept.get_or_insert_with(|| RoomRanks::new(needs, strategy, &self.scales, &self.free))
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.nodes.len()
    }

    pub(crate) fn slot(&self, node: Id) -> Option<Slot> {
        self.by_id.get(&node).copied()
    }

    pub(crate) fn named(&self, name: &Name) -> Option<Slot> {
        self.by_name.get(name).copied()
    }

    pub(crate) fn label(&self, key: &str) -> Option<&Label> {
        self.labels.get(key)
    }

    pub(crate) fn set_of(&self, slots: impl IntoIterator<Item = Slot>) -> Nodes {
        let mut set = Nodes::with_capacity(self.len());
        for slot in slots {
            set.insert(slot);
        }
        set
    }

    fn all(&self) -> Nodes {
        let mut all = self.set_of([]);
        all.insert_range(..);
        all
    }

    fn with_label<'v>(&self, key: &str, values: impl IntoIterator<Item = &'v String>) -> Nodes {
        let Some(label) = self.label(key) else { return self.set_of([]) };
        let domains = values.into_iter().filter_map(|value| label.by_value.get(value));
        self.set_of(domains.flat_map(|domain| label.domains[*domain].iter().copied()))
    }

    fn meeting(&self, condition: &Requirement) -> Nodes {
        // Only the values whose answer differs from that for a missing label have to be looked at.
        let is_default = condition.admits(None);
        let mut found = match condition.operator {
            Operator::In | Operator::NotIn => self.with_label(&condition.key, &condition.values),
            _ => {
                let values = self.label(&condition.key).into_iter().flat_map(|label| label.by_value.keys());
                self.with_label(
                    &condition.key,
                    values.filter(|value| condition.admits(Some(value)) != is_default),
                )
            }
        };
        if is_default {
            found.toggle_range(..);
        }
        found
    }

    pub(crate) fn matching(&self, term: &NodeTerm) -> Nodes {
        let mut found = if term.is_empty() { self.set_of([]) } else { self.all() };
        for condition in term.expressions.iter() {
            found &= &self.meeting(condition);
        }
        for field in &term.fields {
            found =
                self.set_of(found.ones().filter(|slot| field.admits(Some(self.nodes[*slot].name.as_str()))));
        }
        found
    }

    /// Rules out most nodes that the filters would, and no other. The filters still judge those that remain.
    pub(crate) fn shortlist(&self, demand: &Demand<'_>) -> Nodes {
        let mut left = if demand.is_new { self.open.clone() } else { self.all() };
        if let Some(departure) = demand.departure {
            for slot in
                departure.avoids.into_iter().chain([departure.from]).filter_map(|node| self.slot(node))
            {
                left.remove(slot);
            }
            if let Some(to) = departure.to {
                left &= &self.set_of(self.slot(to));
            }
        }
        for (key, value) in demand.project_nodes.filter(|_| demand.is_new).into_iter().flatten() {
            left &= &self.with_label(key, [value]);
        }
        for pin in &demand.pins {
            left &= &self.set_of(self.slot(pin.node));
        }
        for annotations in demand.annotations() {
            let by_id = annotations.host_id.map(|id| self.slot(id));
            for named in by_id.into_iter().chain(annotations.node_name.as_ref().map(|name| self.named(name)))
            {
                left &= &self.set_of(named);
            }
            for (key, value) in &annotations.node_selector {
                left &= &self.with_label(key, [value]);
            }
        }
        for required in demand.affinities().filter_map(|affinity| affinity.node.required.as_ref()) {
            let mut any = self.set_of([]);
            for term in required.terms.iter() {
                any |= &self.matching(term);
            }
            left &= &any;
        }
        for (taint, slots) in &self.taints {
            if taint.effect != Effect::PreferNoSchedule && !demand.tolerates(taint) {
                for slot in slots.iter() {
                    left.remove(*slot);
                }
            }
        }
        left
    }
}
