//! The cluster, with all that the scheduler knows of it beyond its records. It does no I/O but the commit, and the
//! monotonic time is an argument.

use std::time::Instant;

use foldhash::HashMap;
use hostler_api::wire::{ApiError, Heartbeat, HeartbeatReply, LossOptions, Outcome, Plan, PlanOptions};
use hostler_model::request::Request;
use hostler_model::value::{Id, Reference};
use rand::RngExt;
use rand::rngs::StdRng;
use tokio::sync::watch;

use crate::config::Config;
use crate::liveness::{Beat, Liveness};
use crate::owner::now;
use crate::state::{Cluster, Command, Context};
use crate::store::{Store, StoreError};
use crate::timers::Timers;
use crate::view::Viewer;

pub struct Core {
    pub cluster: Cluster,
    liveness: Liveness,
    timers: Timers,
    random: StdRng,
    /// The revision at which each node's assignment last changed.
    assignments: HashMap<Id, watch::Sender<u64>>,
    /// Changes whenever any view may have.
    version: watch::Sender<u64>,
}

impl Core {
    pub fn new(cluster: Cluster, config: &Config, mut random: StdRng, at: Instant) -> Self {
        Self {
            cluster,
            liveness: Liveness::new(config.unreachable_after(), at),
            timers: Timers::new(config, at),
            assignments: HashMap::default(),
            // A client that outlasts a restart must not take the new run's count for the old one's.
            version: watch::Sender::new(u64::from(random.random::<u16>()) << 32),
            random,
        }
    }

    pub fn execute(&mut self, command: Command<'_>) -> Result<Outcome, ApiError> {
        self.cluster.execute(command, &mut Context { now: now(), random: &mut self.random })
    }

    pub fn plan(&mut self, requests: &[Request], options: PlanOptions) -> Result<Plan, ApiError> {
        self.cluster.plan(requests, options, &mut Context { now: now(), random: &mut self.random })
    }

    pub fn plan_loss(&mut self, requests: &[Request], options: &LossOptions) -> Result<Plan, ApiError> {
        self.cluster.plan_loss(requests, options, &mut Context { now: now(), random: &mut self.random })
    }

    pub(crate) fn viewer(&self) -> Viewer<'_> {
        Viewer { cluster: &self.cluster, liveness: &self.liveness, paused: Default::default() }
    }

    pub fn watch_version(&self) -> watch::Receiver<u64> {
        self.version.subscribe()
    }

    /// The first watch of a node counts its assignment as changed now, so that it is fetched once after a restart.
    pub fn watch_assignment(&mut self, node: Id) -> watch::Receiver<u64> {
        let revision = self.cluster.stored_revision();
        self.assignments.entry(node).or_insert_with(|| watch::Sender::new(revision)).subscribe()
    }

    pub fn heartbeat(&mut self, node: Id, beat: Heartbeat, at: Instant) -> Result<HeartbeatReply, ApiError> {
        let interval_ms = self.liveness.interval().as_millis().try_into().unwrap_or(u64::MAX);
        let beat = self.liveness.heard(node, beat, at);
        if let Beat::New(report) = beat {
            self.cluster.execute(
                Command::Report { node, report },
                &mut Context { now: now(), random: &mut self.random },
            )?;
            self.version.send_modify(|version| *version += 1);
        }
        Ok(HeartbeatReply { resend: matches!(beat, Beat::Missing), interval_ms, renew: false })
    }

    pub fn remove_node(&mut self, name: &Reference, force: bool) -> Result<Outcome, ApiError> {
        let id = self.cluster.find_node(name).map(|node| node.id);
        let outcome = self.execute(Command::RemoveNode { name, force })?;
        // A host that joins with the same id must not inherit its last report.
        id.into_iter().for_each(|id| self.liveness.forget(id));
        Ok(outcome)
    }

    /// Marks silent nodes, and carries out whatever has come due.
    pub fn tick(&mut self, at: Instant) -> Result<(), ApiError> {
        let (was_deaf, was_paused) = (self.liveness.was_deaf(at), self.cluster.is_failover_paused());
        let heard = self.cluster.nodes().filter(|node| !node.is_silent());
        for node in self.liveness.silent(heard.map(|node| node.id), at) {
            tracing::warn!(
                node = self.cluster.node(node).map(|node| node.name.as_str()),
                "node is unreachable"
            );
            self.execute(Command::Silent { node })?;
        }
        if self.cluster.is_failover_paused() && !was_paused {
            tracing::warn!("failover is paused while over half of the nodes are silent");
        }
        for (node, due) in self.timers.due(&self.cluster, was_deaf, at) {
            for failover in due.conceded {
                self.execute(Command::Concede { failover })?;
            }
            if due.has_drain_timed_out {
                self.execute(Command::DrainTimedOut { node })?;
            } else if !due.retried.is_empty() {
                self.move_on(Command::Retry { node, subjects: &due.retried }, false, at)?;
            }
            let is_silent = self.cluster.node(node).is_some_and(|node| node.is_silent());
            let failovers = self.timers.failovers_left(at);
            if !due.evicted.is_empty() && (!is_silent || failovers > 0) {
                self.move_on(
                    Command::Evict { node, vms: &due.evicted, tainted: &due.tainted, failovers },
                    is_silent,
                    at,
                )?;
            }
        }
        Ok(())
    }

    fn move_on(&mut self, command: Command<'_>, are_failovers: bool, at: Instant) -> Result<(), ApiError> {
        let moves = self.execute(command)?.moves;
        for (planned, to) in moves.iter().filter_map(|planned| Some((planned, planned.to.as_ref()?))) {
            let verb = if are_failovers { "fails over" } else { "migrates" };
            tracing::info!("{}/{} {verb} from {} to {to}", planned.kind, planned.name, planned.from);
        }
        self.timers.note(&moves, are_failovers, self.cluster.revision(), at);
        Ok(())
    }

    pub fn commit(&mut self, store: &mut dyn Store) -> Result<(), StoreError> {
        self.cluster.follow_up();
        let stored =
            self.cluster.batch().and_then(|batch| batch.map(|batch| store.commit(&batch)).transpose());
        if stored.inspect_err(|_| self.cluster.roll_back())?.is_some() {
            for watchers in self.cluster.committed().iter().filter_map(|node| self.assignments.get(node)) {
                watchers.send_replace(self.cluster.revision());
            }
            self.version.send_modify(|version| *version += 1);
        }
        Ok(())
    }
}
