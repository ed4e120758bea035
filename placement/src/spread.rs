//! Counts the VMs of each `topologySpreadConstraint` in each domain, as kube-scheduler does.

use std::borrow::Cow;
use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use hostler_model::node::Condition;
use hostler_model::placement::{Inclusion, Selector, SpreadConstraint, unmatched};
use hostler_model::value::{Id, ProjectName};

use crate::demand::{Demand, Guest, Work};
use crate::filter;
use crate::fleet::{Fleet, Label, Nodes, Slot};
use crate::snapshot::{Rules, Snapshot};
use crate::ties::{MOST, Ties};

/// What the fullest domain costs a VM that only prefers to be spread. A node outside every domain costs twice as much.
const WEIGHT: i64 = 100;

pub(crate) struct Spread<'a> {
    pub constraint: &'a SpreadConstraint,
    /// `None` counts no VM.
    pub selector: Option<Cow<'a, Selector>>,
    project: &'a ProjectName,
    label: Option<&'a Label>,
    /// The nodes whose VMs count.
    included: Nodes,
    /// For each domain with such a node, its VMs.
    counts: Vec<Option<u32>>,
    /// How many of those domains have each count.
    histogram: BTreeMap<u32, usize>,
    has_enough_domains: bool,
    /// The VMs that it would count, and that are not on the board yet.
    pub pending: usize,
}

/// A constraint that binds a demand.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Bound {
    pub spread: usize,
    /// How many of the demand's VMs it counts.
    pub own: u32,
}

fn included_nodes(
    fleet: &Fleet,
    constraint: &SpreadConstraint,
    rules: Rules<'_>,
    demand: &Demand<'_>,
) -> Nodes {
    let own = Demand { rules: vec![rules], ..Demand::default() };
    let alike = || rules.spread().filter(|other| other.when_unsatisfiable == constraint.when_unsatisfiable);
    // A plan of a loss has not marked the node that is lost.
    let lost = demand.departure.filter(|departure| departure.is_failover).map(|departure| departure.from);
    let counts = |slot: &Slot| {
        let node = &fleet.nodes[*slot];
        // In Kubernetes, a node that is cordoned or not ready has a taint for that.
        let is_open = node.condition == Condition::Ready && !node.is_cordoned && lost != Some(node.id);
        alike().all(|other| node.labels.contains_key(&other.topology_key))
            && demand.project_nodes.is_none_or(|labels| unmatched(labels, &node.labels).is_none())
            && (constraint.node_affinity_policy == Inclusion::Ignore || filter::is_selected(&own, node))
            && (constraint.node_taints_policy == Inclusion::Ignore
                || (is_open && filter::is_tolerated(&own, node)))
    };
    fleet.set_of((0..fleet.len()).filter(counts))
}

impl<'a> Spread<'a> {
    fn new(
        fleet: &'a Fleet,
        constraint: &'a SpreadConstraint,
        guest: Guest<'a>,
        demand: &Demand<'_>,
    ) -> Self {
        let (label, included) =
            (fleet.label(&constraint.topology_key), included_nodes(fleet, constraint, guest.rules, demand));
        let domains = label.into_iter().flat_map(|label| &label.domains);
        let counts: Vec<_> =
            domains.map(|slots| slots.iter().any(|slot| included.contains(*slot)).then_some(0)).collect();
        let domains = counts.iter().flatten().count();
        Self {
            constraint,
            selector: constraint.selector(guest.labels),
            project: guest.rules.project,
            label,
            included,
            counts,
            histogram: (domains > 0).then_some((0, domains)).into_iter().collect(),
            has_enough_domains: domains >= constraint.min_domains.unwrap_or(1) as usize,
            pending: 0,
        }
    }

    fn counts_vm(&self, vm: Guest<'_>) -> bool {
        vm.rules.project == self.project
            && self.selector.as_ref().is_some_and(|selector| selector.matches(vm.labels))
    }

    pub fn domain_of(&self, slot: Slot) -> Option<usize> {
        self.label?.domain_of(slot)
    }

    /// Counts a VM on a node, or takes it out again.
    pub fn count(&mut self, slot: Slot, is_added: bool) {
        let domain = self.domain_of(slot).filter(|_| self.included.contains(slot));
        let Some(count) = domain.and_then(|domain| self.counts[domain].as_mut()) else { return };
        if let Some(left) = self.histogram.remove(count).filter(|domains| *domains > 1) {
            self.histogram.insert(*count, left - 1);
        }
        *count = if is_added { *count + 1 } else { count.saturating_sub(1) };
        *self.histogram.entry(*count).or_default() += 1;
    }

    /// Whether the domain would have too many once `own` VMs have come to it, one after the other.
    pub fn is_skewed(&self, domain: usize, own: u32) -> bool {
        let here = self.counts[domain];
        let elsewhere = self.histogram.iter().find(|(count, domains)| Some(**count) != here || **domains > 1);
        let before_the_last = here.map(|count| count + own.saturating_sub(1));
        let least = elsewhere.map(|(count, _)| *count).into_iter().chain(before_the_last).min();
        (here.unwrap_or(0) + own).saturating_sub(least.filter(|_| self.has_enough_domains).unwrap_or(0))
            > self.constraint.max_skew
    }

    /// What a VM that prefers to be spread loses by going to this node.
    pub fn cost(&self, slot: Slot) -> i64 {
        let Some(domain) = self.domain_of(slot) else { return 2 * WEIGHT };
        let mut counts = self.histogram.keys().copied().map(i64::from);
        let (least, most) = (counts.next().unwrap_or(0), counts.next_back());
        let above = (i64::from(self.counts[domain].unwrap_or(0)) - least).max(0);
        // It is rounded up, so that no fuller domain ties with the emptiest.
        most.map_or(0, |most| (above * WEIGHT + most - least - 1) / (most - least))
    }

    /// Whether swapping the two nodes would leave it as it is.
    pub fn is_symmetric_in(&self, a: Slot, b: Slot) -> bool {
        let is_alone = |domain: usize| self.label.is_some_and(|label| label.domains[domain].len() == 1);
        self.included.contains(a) == self.included.contains(b)
            && match (self.domain_of(a), self.domain_of(b)) {
                (Some(a), Some(b)) if a != b => {
                    is_alone(a) && is_alone(b) && self.counts[a] == self.counts[b]
                }
                (a, b) => a == b,
            }
    }
}

/// Returns the spreads, and ties each demand to them. `None` if that takes more than [`MOST`] checks.
pub(crate) fn build<'a>(
    fleet: &'a Fleet,
    snapshot: &'a impl Snapshot,
    works: &[Work<'a>],
    demands: &[&'a Demand<'a>],
    ties: &mut [Ties],
) -> Option<Vec<Spread<'a>>> {
    let guests: usize = demands.iter().map(|demand| demand.guests.len()).sum();
    let mut spreads = Vec::<Spread<'a>>::new();
    let mut numbers = HashMap::default();
    for (demand, ties) in demands.iter().zip(&mut *ties) {
        for (guest, constraint) in
            demand.guests.iter().flat_map(|guest| guest.rules.spread().map(move |own| (*guest, own)))
        {
            let key = (constraint, constraint.selector(guest.labels), guest.rules, demand.departure);
            let spread = *numbers.entry(key).or_insert(spreads.len());
            if spread == spreads.len() {
                ((spread + 1) * guests <= MOST).then_some(())?;
                spreads.push(Spread::new(fleet, constraint, guest, demand));
            }
            let own = demand.guests.iter().filter(|guest| spreads[spread].counts_vm(**guest)).count() as u32;
            ties.bounds.push(Bound { spread, own });
        }
        ties.bounds.sort();
        ties.bounds.dedup();
    }
    // A VM that is checked again where it stands, or that is to move, is counted only where the board puts it.
    let rechecked: HashSet<Id> =
        works.iter().take_while(|_| !spreads.is_empty()).flat_map(|work| &work.rechecked).copied().collect();
    for (number, spread) in spreads.iter_mut().enumerate() {
        for (demand, ties) in demands.iter().zip(&mut *ties) {
            ties.spread_marks
                .extend(demand.guests.iter().filter(|guest| spread.counts_vm(**guest)).map(|_| number));
        }
        let Some(selector) = spread.selector.clone() else { continue };
        let anchors = Some(selector.anchors()).filter(|anchors| !anchors.is_empty());
        for vm in snapshot.vms_with_any_label(anchors.as_deref()).filter(|vm| !rechecked.contains(&vm.id)) {
            if let Some(slot) = fleet.slot(vm.destination.unwrap_or(vm.node))
                && spread.counts_vm(Guest { labels: vm.labels, rules: vm.rules })
            {
                spread.count(slot, true);
            }
        }
    }
    Some(spreads)
}
