//! Evens out the nodes' load with few moves.
//!
//! A node's load is four shares of its capacity: the CPUs and the memory that are reserved, and those that its VMs
//! really use. Each move is the one off the fullest node that most lowers the sum of the squares of all shares. That
//! sum only falls, so no series of moves can lead back to where it began. A move also has to gain [`MARGIN`], which
//! keeps the noise in measurements from causing any.

use std::array::from_fn;
use std::borrow::Cow;

use foldhash::{HashMap, HashSet};
use hostler_api::wire::Outcome;
use hostler_model::kinds::Kind;
use hostler_model::node::{Capacity, Condition};
use hostler_model::placement::Selector;
use hostler_model::value::{ByteSize, Id, ProjectName};
use hostler_placement::{Departure, no_worse_nodes};

use super::group::same_host_group;
use super::route::{Route, movers, planned_moves, take_route};
use crate::records::{Cause, Node, Records, Resource};

/// The share by which two nodes have to differ beyond what a move itself would even out.
const MARGIN: f64 = 0.05;
/// A move that copies a disk counts as so many that do not.
const COST_OF_A_COPY: f64 = 4.0;
/// How many nodes one plan may check, since other commands wait for it.
const MOST_CHECKS: usize = 1_000_000;

type Amounts = [f64; 4];

/// CPUs in thousandths, and memory in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RealUse {
    pub millicores: f32,
    pub memory: f32,
}

#[derive(Default)]
pub struct Measurements {
    pub vms: HashMap<Id, RealUse>,
    /// What each host has, without overcommitment.
    pub hosts: HashMap<Id, RealUse>,
}

pub struct Rebalancing<'a> {
    pub measured: &'a Measurements,
    /// The VMs that are not to move.
    pub resting: &'a HashSet<Id>,
    pub most_moves: usize,
    pub bandwidth: Option<ByteSize>,
    pub dry_run: bool,
}

fn amounts(reserved: Capacity, real: RealUse) -> Amounts {
    [reserved.cpus as f64, reserved.memory.0 as f64, real.millicores.into(), real.memory.into()]
}

fn add(a: Amounts, b: Amounts) -> Amounts {
    from_fn(|of| a[of] + b[of])
}

#[derive(Clone, Copy)]
struct Load {
    capacity: Amounts,
    used: Amounts,
}

impl Load {
    fn shares(&self) -> Amounts {
        from_fn(|of| self.used[of] / self.capacity[of])
    }

    fn fullest_share(&self) -> f64 {
        self.shares().into_iter().fold(0.0, f64::max)
    }
}

/// A rule of one VM that counts on where others are: those that it selects stay in their domain of the key.
#[derive(PartialEq, Eq, Hash)]
struct Anchor {
    project: ProjectName,
    selector: Selector,
    key: String,
    is_spread: bool,
}

struct Planner<'a> {
    order: &'a Rebalancing<'a>,
    loads: HashMap<Id, Load>,
    total: Amounts,
    anchors: HashSet<Anchor>,
    checks: usize,
}

pub fn rebalance(records: &mut Records, order: &Rebalancing<'_>) -> Outcome {
    let mut planner = Planner::new(records, order);
    let mut outcome = Outcome::default();
    let mut settled = HashSet::default();
    while let Some(from) = planner.fullest(records, &settled) {
        if outcome.moves.len() >= order.most_moves || planner.checks >= MOST_CHECKS {
            outcome
                .notes
                .push("The plan has reached its limit; run it again once these moves have ended.".to_owned());
            break;
        }
        let Some((subjects, to, size)) =
            planner.best_move(records, from, order.most_moves - outcome.moves.len())
        else {
            settled.insert(from);
            continue;
        };
        for (node, sign) in [(from, -1.0), (to, 1.0)] {
            planner
                .loads
                .entry(node)
                .and_modify(|load| load.used = add(load.used, size.map(|amount| amount * sign)));
        }
        let route = Route::new(subjects, Ok(to));
        outcome.moves.extend(planned_moves(records, std::slice::from_ref(&route)));
        take_route(records, &route, Cause::Rebalance, order.bandwidth);
    }
    outcome
}

fn anchors(records: &Records) -> HashSet<Anchor> {
    let mut all = HashSet::default();
    for vm in records.of_kind(Kind::Vm).filter(|vm| vm.node.is_some()) {
        let Some(rules) = records.rules_of(vm) else { continue };
        let near = rules.affinities().flat_map(|affinity| &affinity.near.required);
        let near = near.map(|term| (term.selector(&vm.labels), &term.topology_key, false));
        let spread = rules.spread().map(|own| (own.selector(&vm.labels), &own.topology_key, true));
        all.extend(near.chain(spread).filter_map(|(selector, key, is_spread)| {
            Some(Anchor {
                project: vm.project().clone(),
                selector: selector.map(Cow::into_owned)?,
                key: key.clone(),
                is_spread,
            })
        }));
    }
    all
}

impl<'a> Planner<'a> {
    fn new(records: &Records, order: &'a Rebalancing<'a>) -> Self {
        let mut planner =
            Self { order, loads: HashMap::default(), total: [0.0; 4], anchors: anchors(records), checks: 0 };
        for node in records.nodes().filter(|node| node.condition == Condition::Ready && !node.unschedulable) {
            let offered = node.facts.capacity;
            let unmeasured =
                RealUse { millicores: offered.cpus as f32 * 1000.0, memory: offered.memory.0 as f32 };
            let capacity =
                amounts(offered, order.measured.hosts.get(&node.id).copied().unwrap_or(unmeasured))
                    .map(|amount| amount.max(1.0));
            // A VM that is on its way counts where it is going.
            let arriving = records.moves_of(node.id).filter(|own| own.to == node.id && own.stage.is_open());
            let resting = records.on_node(node.id).filter(|own| own.in_flight.is_none());
            let vms =
                resting.chain(records.all(arriving.map(|own| own.subject))).filter(|own| own.vm().is_some());
            let used = vms
                .map(|vm| planner.size(vm))
                .fold(amounts(node.facts.unreserved_use, RealUse::default()), add);
            planner.loads.insert(node.id, Load { capacity, used });
            planner.total = add(planner.total, capacity);
        }
        planner
    }

    fn size(&self, vm: &Resource) -> Amounts {
        let is_running = vm.goal() == Some(hostler_model::assigned::Goal::Run);
        amounts(
            vm.needs(),
            self.order.measured.vms.get(&vm.id).copied().filter(|_| is_running).unwrap_or_default(),
        )
    }

    /// The fullest node that differs from the emptiest by more than the margin, and may still have a VM to give.
    fn fullest(&mut self, records: &Records, settled: &HashSet<Id>) -> Option<Id> {
        self.checks += self.loads.len();
        let least = self.least_shares();
        let stands_out =
            |load: &Load| load.shares().into_iter().zip(least).any(|(own, least)| own - least > MARGIN);
        let nodes = records.nodes().filter(|node| !settled.contains(&node.id));
        let loads = nodes.filter_map(|node| {
            Some((node.id, self.loads.get(&node.id).filter(|load| stands_out(load))?.fullest_share()))
        });
        loads.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(node, _)| node)
    }

    fn least_shares(&self) -> Amounts {
        self.loads
            .values()
            .map(Load::shares)
            .fold([f64::MAX; 4], |least, own| from_fn(|of| least[of].min(own[of])))
    }

    /// `to` has the destination's shares halfway through the move.
    fn gain(&self, size: Amounts, from: &Load, to: Amounts) -> f64 {
        let halfway = |of: usize| (from.used[of] - size[of] / 2.0) / from.capacity[of];
        (0..size.len()).map(|of| size[of] / self.total[of] * (halfway(of) - to[of] - MARGIN)).sum()
    }

    /// What moves together, where to, and its size. It is no more than `most` subjects.
    fn best_move(&mut self, records: &Records, from: Id, most: usize) -> Option<(Vec<Id>, Id, Amounts)> {
        let (source, load, least) = (records.node(from)?, *self.loads.get(&from)?, self.least_shares());
        let may_move = |vm: &Resource| {
            vm.node == Some(from)
                && vm.in_flight.is_none()
                && !vm.deleting
                && !self.order.resting.contains(&vm.id)
        };
        let mut candidates = Vec::new();
        for vm in records.on_node(from).filter(|vm| vm.vm().is_some()) {
            let group = same_host_group(records, vm);
            let is_first = group.iter().find(|own| own.vm().is_some()).is_some_and(|first| first.id == vm.id);
            if is_first && group.len() <= most && group.iter().all(|own| may_move(own)) {
                let size = group.iter().map(|own| self.size(own)).fold([0.0; 4], add);
                let copies = |own: &Resource| {
                    records.members(own).any(|member| member.volume().is_some() && member.is_local())
                };
                let cost: f64 = group.iter().map(|own| if copies(own) { COST_OF_A_COPY } else { 1.0 }).sum();
                candidates.push((self.gain(size, &load, least) / cost, vm, size, cost));
            }
        }
        candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut best = (0.0, None);
        for (utmost, vm, size, cost) in candidates {
            if utmost <= best.0 || self.checks >= MOST_CHECKS {
                break;
            }
            self.checks += self.loads.len();
            let departure = Departure { from, to: None, avoids: None, is_failover: false };
            let (subjects, Ok(Some(work))) = movers(records, vm, departure, self.order.dry_run) else {
                continue;
            };
            let keys: Vec<_> =
                records.all(subjects.clone()).flat_map(|own| self.anchored_keys(records, own)).collect();
            for to in no_worse_nodes(records.fleet(), records, &work) {
                let Some(there) = self.loads.get(&to.id).filter(|_| keeps_domains(source, &to.labels, &keys))
                else {
                    continue;
                };
                let gain = self.gain(
                    size,
                    &load,
                    from_fn(|of| (there.used[of] + size[of] / 2.0) / there.capacity[of]),
                ) / cost;
                if gain > best.0 {
                    best = (gain, Some((subjects.clone(), to.id, size)));
                }
            }
        }
        best.1
    }

    /// A VM that has a spread constraint of its own is held to that by placement.
    fn anchored_keys<'b>(&'b self, records: &'b Records, vm: &'b Resource) -> impl Iterator<Item = &'b str> {
        let spreads_itself = |anchor: &Anchor| {
            anchor.is_spread
                && records
                    .rules_of(vm)
                    .is_some_and(|rules| rules.spread().any(|own| own.topology_key == anchor.key))
        };
        let holds = move |anchor: &&Anchor| {
            anchor.project == *vm.project() && anchor.selector.matches(&vm.labels) && !spreads_itself(anchor)
        };
        self.anchors.iter().filter(holds).map(|anchor| anchor.key.as_str())
    }
}

fn keeps_domains(from: &Node, to: &hostler_model::value::Labels, keys: &[&str]) -> bool {
    keys.iter().all(|key| from.labels.get(*key) == to.get(*key))
}
