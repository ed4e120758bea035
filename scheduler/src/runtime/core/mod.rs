//! The cluster, with all that the scheduler knows of it beyond its records. It does no I/O but the commit, and the
//! monotonic time is an argument.

mod balance;
mod hosts;
mod survey;
mod term;

use std::time::Instant;

use foldhash::HashMap;
use hostler_api::wire::{
    ApiError, Heartbeat, HeartbeatReply, LossOptions, Outcome, Plan, PlanOptions, PlannedEdit, Report, Role,
    State, Status,
};
use hostler_model::kinds::Kind;
use hostler_model::request::Request;
use hostler_model::value::{Id, Reference};
use rand::rngs::StdRng;
use tokio::sync::watch;

use super::timers::Timers;
use crate::authorize::{Attempt, Caller, authorize};
use crate::clock::{Timestamp, now};
use crate::cluster::{Cluster, Command};
use crate::commands::due_in_trash;
use crate::config::Config;
use crate::consequences::{consequences, settled_moves};
use crate::context::Context;
use crate::jobs::JobCommand;
use crate::moves::is_failover_paused;
use crate::records::{EventEntry, Key, Node, Record};
use crate::replica::Update;
use crate::reports::{Beat, Liveness, SecondHosts};
use crate::store::{Store, StoreError};
use crate::view::{Tallies, Viewer};
use survey::Survey;
pub use term::Resignation;
use term::Term;
#[cfg(feature = "etcd")]
pub use term::drain_of_host;

/// The log names every object of an event, on lines that a journal does not cut.
const OBJECTS_PER_LINE: usize = 50;

pub struct Core {
    pub cluster: Cluster,
    pub(crate) liveness: Liveness,
    pub(crate) tallies: Tallies,
    pub(crate) has_last_commit_failed: bool,
    pub(crate) term: Term,
    /// Once this is set, the state thread ends the term after its batch.
    pub(crate) resignation: Option<Resignation>,
    survey: Survey,
    balance: balance::Balance,
    second_hosts: SecondHosts,
    timers: Timers,
    last_second: Timestamp,
    random: StdRng,
    /// The first event that has not been stored yet.
    unlogged: Option<u64>,
    /// The revision at which each node's assignment last changed.
    assignments: HashMap<Id, watch::Sender<u64>>,
    /// What the last commit has written, until that is taken for the replica.
    committed: HashMap<Key, Option<Record>>,
    have_second_hosts_changed: bool,
}

impl Core {
    pub fn new(mut cluster: Cluster, config: &Config, random: StdRng, at: Instant) -> Self {
        cluster.retry_all();
        let expected = cluster.nodes().filter(|node| !node.is_silent()).map(|node| node.id);
        Self {
            liveness: Liveness::new(config.unreachable_after(), expected, at),
            term: Term::begin(&cluster, config, at),
            resignation: None,
            cluster,
            survey: Survey::new(at),
            balance: balance::Balance::new(config, at),
            second_hosts: SecondHosts::default(),
            timers: Timers::new(config, at),
            last_second: 0,
            tallies: Tallies::default(),
            has_last_commit_failed: false,
            unlogged: None,
            assignments: HashMap::default(),
            committed: HashMap::default(),
            have_second_hosts_changed: false,
            random,
        }
    }

    pub fn execute(&mut self, command: Command<'_>) -> Result<Outcome, ApiError> {
        self.cluster.execute(command, &mut Context { now: now(), random: &mut self.random })
    }

    pub(crate) fn execute_as(&mut self, caller: &Caller, command: Command<'_>) -> Result<Outcome, ApiError> {
        self.cluster.execute_as(caller, command, &mut Context { now: now(), random: &mut self.random })
    }

    /// Records an event, which is logged once it is stored.
    pub(crate) fn note(&mut self, actor: &str, entries: Vec<EventEntry>) {
        let noted = self.cluster.note(now(), actor, entries).map(|event| event.number);
        self.unlogged = self.unlogged.or(noted);
    }

    /// What has become of a node's VMs and volumes since its last report. The first after a silence tells nothing.
    fn news(&self, node: Id, report: &Report) -> Vec<EventEntry> {
        let Some(old) = self.liveness.reports().report(node) else { return Vec::new() };
        let mut news = std::collections::BTreeMap::<_, Vec<_>>::new();
        for (id, status) in &report.statuses {
            let was = old.statuses.get(id).map(|status| status.state);
            let (action, message) = match (was, status.state) {
                _ if status.panics() > old.statuses.get(id).map_or(u32::MAX, Status::panics) => {
                    ("panicked", "its node restarts it")
                }
                (Some(was), is) if was == is => continue,
                (_, State::Failed) => ("failed", status.message.as_str()),
                (_, State::Paused) => ("paused", status.message.as_str()),
                (Some(State::Unknown), _) => continue,
                (_, State::Running) => ("running", ""),
                (_, State::Stopped) if status.shut_down.is_some() => ("stopped", status.message.as_str()),
                (Some(State::Running | State::Stopping | State::Paused), State::Stopped | State::Working) => {
                    ("stopped", "")
                }
                _ => continue,
            };
            let resource = self.cluster.resource(*id).filter(|resource| {
                // The end of a migration's source is no stop of the guest.
                let has_left = action == "stopped" && resource.in_flight.is_some();
                resource.kind() != Kind::Nic && resource.node.is_none_or(|own| own == node) && !has_left
            });
            news.entry((action, message)).or_default().extend(resource.map(|resource| resource.object()));
        }
        news.into_iter()
            .flat_map(|((action, message), objects)| EventEntry::by_project(action, objects, message))
            .collect()
    }

    /// A confined caller is not told of the nodes that its project cannot use.
    pub(crate) fn plan(
        &mut self,
        caller: &Caller,
        requests: &[Request],
        options: PlanOptions,
    ) -> Result<Plan, ApiError> {
        if requests.iter().any(Request::states_part_of_cluster) {
            authorize(caller, Attempt::ReachCluster)?;
        }
        let context = &mut Context { now: now(), random: &mut self.random };
        let mut plan = self.cluster.plan(&caller.project, requests, options, context)?;
        if caller.is_confined() && !options.brief {
            self.viewer(caller).hide_nodes_in(&mut plan);
        }
        Ok(plan)
    }

    pub(crate) fn plan_edit(&mut self, caller: &Caller, edit: &PlannedEdit) -> Result<Plan, ApiError> {
        // A plan shows whether a guessed secret is right, so it needs the role that the edit does.
        if edit.kind.is_of_cluster() {
            caller.check_route(Role::Admin, true)?;
        }
        self.cluster.plan_edit(&caller.project, edit, &mut Context { now: now(), random: &mut self.random })
    }

    pub fn plan_loss(
        &mut self,
        caller: &Caller,
        requests: &[Request],
        options: &LossOptions,
    ) -> Result<Plan, ApiError> {
        self.cluster.plan_loss(
            &caller.project,
            requests,
            options,
            &mut Context { now: now(), random: &mut self.random },
        )
    }

    /// Views for a job that also writes. What only reads is answered from the replica.
    pub(crate) fn viewer<'a>(&'a self, caller: &'a Caller) -> Viewer<'a> {
        Viewer::new(caller, &self.cluster, self.liveness.reports(), &self.second_hosts)
    }

    /// What the replica has yet to hear of. It must be called after each commit.
    pub(crate) fn take_update(&mut self) -> Update {
        Update {
            revision: self.cluster.stored_revision(),
            writes: std::mem::take(&mut self.committed),
            reports: self.liveness.take_changed(),
            second_hosts: std::mem::take(&mut self.have_second_hosts_changed)
                .then(|| self.second_hosts.clone()),
            tallies: self.tallies.clone(),
        }
    }

    /// The first watch of a node counts its assignment as changed now, so that it is fetched once after a restart.
    pub fn watch_assignment(&mut self, node: Id) -> watch::Receiver<u64> {
        let revision = self.cluster.stored_revision();
        self.assignments.entry(node).or_insert_with(|| watch::Sender::new(revision)).subscribe()
    }

    pub fn heartbeat(
        &mut self,
        node: Id,
        mut beat: Heartbeat,
        at: Instant,
    ) -> Result<HeartbeatReply, ApiError> {
        let interval_ms = self.liveness.interval().as_millis().try_into().unwrap_or(u64::MAX);
        // The report is about an assignment that the records know nothing of.
        beat.report.take_if(|_| self.cluster.node(node).is_some_and(Node::is_awaited));
        let news = beat.report.as_ref().map(|report| self.news(node, report)).unwrap_or_default();
        beat.usage.iter().for_each(|usage| self.note_use(node, usage));
        let beat = self.liveness.heard(node, beat, at);
        let resend = matches!(beat, Beat::Missing);
        let is_new = matches!(beat, Beat::New(_));
        if let Beat::New(report) = beat {
            self.cluster.execute(
                Command::Report { node, report: &report },
                &mut Context { now: now(), random: &mut self.random },
            )?;
        }
        if let Some(actor) = self
            .cluster
            .node(node)
            .filter(|_| is_new && !news.is_empty())
            .map(|node| format!("node/{}", node.name))
        {
            self.note(&actor, news);
        }
        let is_member = self.cluster.control_plane().is_some_and(|plane| plane.member(node).is_some());
        Ok(HeartbeatReply { resend, interval_ms, is_member, renew: false, servers: Vec::new() })
    }

    pub(crate) fn remove_node(
        &mut self,
        caller: &Caller,
        name: &Reference,
        force: bool,
    ) -> Result<Outcome, ApiError> {
        let id = self.cluster.find_node(name).map(|node| node.id);
        let outcome = self.execute_as(caller, Command::RemoveNode { name, force })?;
        // A host that joins with the same id must not inherit its last report.
        if let Some(id) = id {
            self.liveness.forget(id);
        }
        Ok(outcome)
    }

    /// Marks silent nodes, and carries out whatever has come due.
    pub fn tick(&mut self, at: Instant) -> Result<(), ApiError> {
        self.resignation = self.resignation.or(self.term.reason_to_end(&self.cluster, at));
        let was_deaf = self.liveness.was_deaf(at);
        let was_paused = is_failover_paused(&self.cluster);
        self.have_second_hosts_changed |= self.second_hosts.forget_silent(self.liveness.limit(), at);
        let heard = self.cluster.nodes().filter(|node| !node.is_silent());
        for node in self.liveness.silent(heard.map(|node| node.id), at) {
            tracing::warn!(
                node = self.cluster.node(node).map(|node| node.name.as_str()),
                "node is unreachable"
            );
            self.execute(Command::Silent { node })?;
        }
        if is_failover_paused(&self.cluster) && !was_paused {
            tracing::warn!("failover is paused while over half of the nodes are silent");
        }
        let was_restoring = self.cluster.is_restoring();
        self.settle_if_due(at)?;
        self.follow_the_clock()?;
        self.rebalance_if_due(at)?;
        for (node, due) in self.timers.due(&self.cluster, was_deaf || was_restoring, at) {
            // Nothing is evicted from a node until it is known what that node holds.
            if self.cluster.node(node).is_some_and(Node::is_awaited) {
                continue;
            }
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

    /// Carries out what the wall clock has made due. It looks once a second.
    fn follow_the_clock(&mut self) -> Result<(), ApiError> {
        let second = now();
        if std::mem::replace(&mut self.last_second, second) == second || self.cluster.is_restoring() {
            return Ok(());
        }
        if !due_in_trash(&self.cluster, second).is_empty() {
            self.execute(Command::ExpireTrash)?;
        }
        if self.cluster.of_kind(Kind::Repository).next().is_some() || self.cluster.jobs().next().is_some() {
            self.execute(Command::Jobs(JobCommand::Tend))?;
        }
        Ok(())
    }

    fn move_on(&mut self, command: Command<'_>, are_failovers: bool, at: Instant) -> Result<(), ApiError> {
        let moves = self.execute(command)?.moves;
        self.timers.note(&moves, are_failovers, self.cluster.revision(), at);
        Ok(())
    }

    pub fn commit(&mut self, store: &mut dyn Store) -> Result<(), StoreError> {
        self.cluster.follow_up();
        let consequences = consequences(&self.cluster);
        let settled = settled_moves(&self.cluster);
        let settled: Vec<_> =
            settled.into_iter().map(|(migration, has_moved)| (migration.cause.as_str(), has_moved)).collect();
        self.note("scheduler", consequences);
        let stored =
            self.cluster.batch().and_then(|batch| batch.map(|batch| store.commit(&batch)).transpose());
        let unlogged = self.unlogged.take();
        let failed = |_: &StoreError| {
            self.cluster.roll_back();
            self.has_last_commit_failed = true;
            self.tallies.failed_commits += 1;
        };
        let is_stored = stored.inspect_err(failed)?.is_some();
        self.committed =
            self.cluster.writes_since(0).map(|(key, _)| (key.clone(), self.cluster.record(key))).collect();
        let woken = self.cluster.committed();
        if is_stored {
            // The nodes need not wait for the log.
            for watchers in woken.iter().filter_map(|node| self.assignments.get(node)) {
                watchers.send_replace(self.cluster.revision());
            }
            self.has_last_commit_failed = false;
            for key in settled {
                *self.tallies.moves.entry(key).or_default() += 1;
            }
            for event in unlogged.into_iter().flat_map(|first| self.cluster.events_after(first - 1)) {
                for EventEntry { action, objects, project, message } in &event.entries {
                    let project = (!project.is_default()).then(|| project.as_str());
                    let detail = Some(message.as_str()).filter(|message| !message.is_empty());
                    for objects in objects.chunks(OBJECTS_PER_LINE) {
                        tracing::info!(
                            actor = event.actor,
                            project,
                            detail,
                            "{action} {}",
                            objects.join(", ")
                        );
                    }
                }
            }
        }
        Ok(())
    }
}
