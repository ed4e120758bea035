//! What rebalancing needs beyond the records: the VMs' real use over the last minutes and, when it runs by itself, its
//! budget. None of it is stored, so a new leader waits before it moves anything.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use hostler_api::wire::{ApiError, Outcome, PlannedMove, RebalanceRequest, Usage};
use hostler_model::node::Condition;
use hostler_model::value::Id;

use super::Core;
use crate::authorize::Caller;
use crate::cluster::Command;
use crate::config::Config;
use crate::moves::{Measurements, RealUse, Rebalancing};
use crate::records::EventEntry;

/// The weight of each new measurement. One comes every 15 seconds, so the mean is of about five minutes.
const SMOOTHING: f32 = 0.05;
const EVERY: Duration = Duration::from_secs(5 * 60);
const HOUR: Duration = Duration::from_secs(60 * 60);
/// How long a VM that has been moved stays where it is, unless an admin asks.
const REST: Duration = HOUR.saturating_mul(6);
const MOST_MOVES: usize = 100;

pub struct Balance {
    measured: Measurements,
    moves_per_hour: usize,
    next_look: Instant,
    /// The moves that it has begun by itself, oldest first.
    moved: VecDeque<(Instant, Id)>,
}

impl Balance {
    pub fn new(config: &Config, at: Instant) -> Self {
        let moves_per_hour = config.rebalance.moves_per_hour as usize;
        Self {
            measured: Measurements::default(),
            moves_per_hour,
            next_look: at + EVERY,
            moved: VecDeque::new(),
        }
    }
}

impl Core {
    /// A node is believed only about its own VMs.
    pub(super) fn note_use(&mut self, node: Id, usage: &Usage) {
        let measured = &mut self.balance.measured;
        if let Some(host) = usage.host.filter(|host| host.cpus > 0) {
            measured.hosts.insert(
                node,
                RealUse { millicores: host.cpus as f32 * 1000.0, memory: host.memory.0 as f32 },
            );
        }
        for (vm, rates) in usage
            .vm_rates
            .iter()
            .filter(|(vm, _)| self.cluster.resource(*vm).is_some_and(|vm| vm.node == Some(node)))
        {
            let now = RealUse {
                millicores: rates.millicores as f32,
                memory: usage.of_vm(*vm).unwrap_or_default().resident as f32,
            };
            let mean = measured.vms.entry(*vm).or_insert(now);
            mean.millicores += (now.millicores - mean.millicores) * SMOOTHING;
            mean.memory += (now.memory - mean.memory) * SMOOTHING;
        }
    }

    pub fn rebalance(&mut self, caller: &Caller, request: &RebalanceRequest) -> Result<Outcome, ApiError> {
        let most_moves = request.max_moves.map_or(MOST_MOVES, |most| most.get() as usize);
        self.begin_rebalance(&caller.name, &HashSet::default(), most_moves, request)
    }

    fn begin_rebalance(
        &mut self,
        actor: &str,
        resting: &HashSet<Id>,
        most_moves: usize,
        request: &RebalanceRequest,
    ) -> Result<Outcome, ApiError> {
        let (measured, RebalanceRequest { bandwidth, dry_run, .. }) =
            (std::mem::take(&mut self.balance.measured), *request);
        let outcome = self.execute(Command::Rebalance(&Rebalancing {
            measured: &measured,
            resting,
            most_moves,
            bandwidth,
            dry_run,
        }));
        self.balance.measured = measured;
        let object =
            |planned: &PlannedMove| (planned.project.clone(), format!("{}/{}", planned.kind, planned.name));
        let moves = outcome.iter().filter(|_| !dry_run).flat_map(|outcome| &outcome.moves);
        self.note(actor, EventEntry::by_project("rebalance", moves.map(object), ""));
        outcome
    }

    /// It acts only on a calm cluster, since a node that is away or a move under way distorts what it sees.
    pub(super) fn rebalance_if_due(&mut self, at: Instant) -> Result<(), ApiError> {
        let (balance, cluster) = (&mut self.balance, &self.cluster);
        if at < balance.next_look {
            return Ok(());
        }
        balance.next_look = at + EVERY;
        let forget_gone = |known: &mut HashMap<Id, RealUse>| {
            known.retain(|id, _| cluster.resource(*id).is_some() || cluster.node(*id).is_some())
        };
        forget_gone(&mut balance.measured.vms);
        forget_gone(&mut balance.measured.hosts);
        balance.moved.retain(|(began, _)| at - *began < REST);
        let left = balance
            .moves_per_hour
            .saturating_sub(balance.moved.iter().filter(|(began, _)| at - *began < HOUR).count());
        // A host that is cordoned may stay away for long.
        let is_calm = cluster.nodes().all(|node| node.condition == Condition::Ready || node.unschedulable)
            && !cluster.nodes().any(|node| node.is_awaited())
            && !cluster.moves().any(|migration| migration.stage.is_open());
        if left == 0 || !is_calm || cluster.is_restoring() {
            return Ok(());
        }
        let resting = balance.moved.iter().map(|(_, vm)| *vm).collect();
        let outcome = self.begin_rebalance("scheduler", &resting, left, &RebalanceRequest::default())?;
        self.balance.moved.extend(outcome.moves.iter().map(|planned| (at, planned.id)));
        Ok(())
    }
}
