//! The one thread that owns the cluster and its store.
//!
//! It runs every job that is queued, commits what they wrote in one batch, and only then answers them. So no
//! answer, not even to a read, shows anything that a crash could take back.

use std::time::{Duration, Instant, SystemTime};

use foldhash::HashMap;
use hostler_api::wire::{ApiError, ErrorCode, Heartbeat, HeartbeatReply, Outcome, Plan, PlanOptions};
use hostler_model::request::Request;
use hostler_model::value::{Id, Reference};
use rand::rngs::StdRng;
use tokio::sync::{mpsc, oneshot, watch};

use crate::liveness::{Beat, Liveness};
use crate::state::{Cluster, Command, Condition, Context, Timestamp};
use crate::store::{Store, StoreError};
use crate::view::Viewer;

/// Also the most jobs in one batch.
const QUEUE: usize = 1024;

type Answer = Box<dyn FnOnce(Option<&ApiError>) + Send>;
type Job = Box<dyn FnOnce(&mut Core) -> Answer + Send>;

pub fn now() -> Timestamp {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// What a job may use.
pub struct Core {
    pub cluster: Cluster,
    liveness: Liveness,
    random: StdRng,
    /// The revision at which each node's assignment last changed.
    assignments: HashMap<Id, watch::Sender<u64>>,
    /// Changes whenever any view may have.
    version: watch::Sender<u64>,
}

impl Core {
    pub fn new(cluster: Cluster, unreachable_after: Duration) -> Self {
        Self {
            cluster,
            liveness: Liveness::new(unreachable_after, Instant::now()),
            random: rand::make_rng(),
            assignments: HashMap::default(),
            // A client that outlasts a restart must not take the new run's count for the old one's.
            version: watch::Sender::new(u64::from(rand::random::<u16>()) << 32),
        }
    }

    pub fn execute(&mut self, command: Command<'_>) -> Result<Outcome, ApiError> {
        self.cluster.execute(command, &mut Context { now: now(), random: &mut self.random })
    }

    pub fn plan(&mut self, requests: &[Request], options: PlanOptions) -> Result<Plan, ApiError> {
        self.cluster.plan(requests, options, &mut Context { now: now(), random: &mut self.random })
    }

    pub fn viewer(&self) -> Viewer<'_> {
        Viewer { cluster: &self.cluster, liveness: &self.liveness }
    }

    pub fn watch_version(&self) -> watch::Receiver<u64> {
        self.version.subscribe()
    }

    /// The first watch of a node counts its assignment as changed now, so that it is fetched once after a restart.
    pub fn watch_assignment(&mut self, node: Id) -> watch::Receiver<u64> {
        let revision = self.cluster.stored_revision();
        self.assignments.entry(node).or_insert_with(|| watch::Sender::new(revision)).subscribe()
    }

    pub fn heartbeat(&mut self, node: Id, beat: Heartbeat) -> Result<HeartbeatReply, ApiError> {
        let interval_ms = self.liveness.interval().as_millis().try_into().unwrap_or(u64::MAX);
        let beat = self.liveness.heard(node, beat, Instant::now());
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

    pub fn mark_silent_nodes(&mut self) -> Result<(), ApiError> {
        let heard = self.cluster.nodes().filter(|node| node.condition != Condition::Unreachable);
        for node in self.liveness.silent(heard.map(|node| node.id), Instant::now()) {
            tracing::warn!(
                node = self.cluster.node(node).map(|node| node.name.as_str()),
                "node is unreachable"
            );
            self.execute(Command::Silent { node })?;
        }
        Ok(())
    }

    pub fn commit(&mut self, store: &mut dyn Store) -> Result<(), StoreError> {
        self.cluster.retry_waiting();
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

#[derive(Clone)]
pub struct Owner(mpsc::Sender<Job>);

impl Owner {
    /// Returns the handle, and the thread's body. That ends when the last handle is dropped, or with an error
    /// when the store is no longer this scheduler's alone.
    pub fn new(
        mut core: Core,
        mut store: Box<dyn Store>,
    ) -> (Self, impl FnOnce() -> Result<(), StoreError> + Send) {
        let (sender, mut jobs) = mpsc::channel::<Job>(QUEUE);
        let body = move || {
            let mut batch = Vec::new();
            while jobs.blocking_recv_many(&mut batch, QUEUE) > 0 {
                let answers: Vec<_> = batch.drain(..).map(|job| job(&mut core)).collect();
                let failure = core.commit(store.as_mut()).err();
                let refusal = failure.as_ref().map(|error| {
                    tracing::error!("{error}");
                    ApiError::new(ErrorCode::Unavailable, format!("nothing was changed, because {error}"))
                });
                answers.into_iter().for_each(|answer| answer(refusal.as_ref()));
                if let Some(conflict @ StoreError::Conflict { .. }) = failure {
                    return Err(conflict);
                }
            }
            Ok(())
        };
        (Self(sender), body)
    }

    /// Runs a job on the owner's thread, and returns its result once all that it wrote or saw is stored.
    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Core) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let (sender, answer) = oneshot::channel();
        let job: Job = Box::new(move |core| {
            let result = job(core);
            Box::new(move |failure| drop(sender.send(failure.cloned().map_or(result, Err))))
        });
        let stopping = || ApiError::new(ErrorCode::Unavailable, "the scheduler is stopping");
        self.0.send(job).await.map_err(|_| stopping())?;
        answer.await.map_err(|_| stopping())?
    }
}
