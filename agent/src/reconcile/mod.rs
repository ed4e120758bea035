//! The loop that owns the agent's state. Each pass stores, plans, executes and reports. Events only wake it.

mod looks;
mod report;
mod storage;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use hostler_api::supervisor;
use hostler_api::wire::Report;
use hostler_drivers::network::Wiring;
use hostler_drivers::{Fault, vm};
use hostler_model::node::Facts;
use hostler_model::value::Id;
use tokio::sync::{mpsc, watch};

use crate::execute::Executor;
use crate::execute::download::Downloads;
use crate::execute::wiring::WiringEvent;
use crate::jobs::Workers;
use crate::link::LinkEvent;
use crate::notifier::Notifier;
use crate::observe::guest_agents::GuestAddresses;
use crate::observe::{Look, Probes, Source, facts};
use crate::plan::{self, History, Observed, Step};
use crate::services::Services;
use crate::stored::{Desired, Ignored, holdings};
use crate::streams::{Arrivals, MigrationEvent};
use crate::threads::blocking;
use crate::web::Policy;
use looks::{LOOK_AGAIN, LOOK_SOON};

/// How long a starting agent waits for the scheduler before it trusts its stored assignment.
const ASK_FIRST: Duration = Duration::from_secs(5);
/// A guest can connect its agent again and again, so the host is not looked at each time.
const GUEST_AGENT_DELAY: Duration = Duration::from_millis(500);
/// How soon a pool is looked at again while its claims or locks are waited on.
const WATCH: Duration = Duration::from_millis(250);
/// A look costs more with each volume, so the pause is longer by this much for each.
const WATCH_PER_VOLUME: Duration = Duration::from_millis(20);

/// With more steps than this under way, their ends are gathered for [`REST`] times as long as a pass takes. A pass
/// for each would cost the square of their number.
const MANY_STEPS: usize = 32;

const REST: u32 = 8;

pub enum Event {
    Link(LinkEvent),
    Look(Look),
    Migration(MigrationEvent),
    Wiring(WiringEvent),
    GuestAddresses(GuestAddresses),
    DownloadsChanged,
    WorkerChanged { has_ended: bool },
    StepEnded(Box<EndedStep>),
}

pub struct EndedStep {
    step: Step,
    result: Result<(), Fault>,
    took: Duration,
}

/// What the loop publishes to the other tasks.
#[derive(Default)]
pub struct Outputs {
    pub wiring: watch::Sender<Option<Wiring>>,
    pub mounts: watch::Sender<Option<BTreeSet<PathBuf>>>,
    pub arrivals: watch::Sender<Arrivals>,
    /// The moves that may go on sending.
    pub sending: watch::Sender<BTreeSet<Id>>,
    pub guests: watch::Sender<Vec<plan::Guest>>,
    pub storage: watch::Sender<hostler_api::wire::StorageUsage>,
    pub reports: watch::Sender<Option<Report>>,
}

pub struct Reconciler {
    services: Arc<Services>,
    executor: Arc<Executor>,
    outputs: Outputs,
    looks: Notifier<Look>,
    ended_steps: Notifier<Box<EndedStep>>,

    /// Until there is an assignment, the agent changes nothing.
    desired: Option<Desired>,
    is_stored: bool,
    store_fault: Option<Fault>,
    observed: Observed,
    history: History,
    facts: Facts,
    machine: Option<facts::Machine>,
    disk_space: facts::DiskSpace,
    probes: Probes,
    downloads: Downloads,
    workers: Workers,
    /// The hosts that the assignment gives by name.
    host_names: BTreeSet<String>,
    /// The number of the look that resolves `host_names`.
    host_names_look: u64,
    /// Each step that has ended, with the look that will show what it did.
    settling: BTreeMap<Id, (Source, u64)>,
    /// When to look at each source again.
    due: BTreeMap<Source, Instant>,
}

impl Reconciler {
    pub fn new(
        services: Arc<Services>,
        executor: Arc<Executor>,
        node: Id,
        desired: Option<Desired>,
        is_second_host: bool,
        queue: &mpsc::UnboundedSender<Event>,
        outputs: Outputs,
    ) -> Self {
        let stored_reverts = desired.as_ref().map(Desired::reverts).unwrap_or_default();
        let stored_vms = desired.as_ref().map(Desired::own_and_expected_vms).unwrap_or_default();
        Self {
            facts: facts::fixed(&services.config),
            machine: None,
            disk_space: facts::DiskSpace::free_in(&services.setup.folders),
            downloads: Downloads::new(
                services.images.cache.clone(),
                Notifier::new(queue, |()| Event::DownloadsChanged),
            ),
            workers: Workers::new(
                services.clone(),
                node,
                Notifier::new(queue, |has_ended| Event::WorkerChanged { has_ended }),
            ),
            services,
            executor,
            outputs,
            looks: Notifier::new(queue, Event::Look),
            ended_steps: Notifier::new(queue, Event::StepEnded),
            desired,
            is_stored: true,
            store_fault: None,
            observed: Observed {
                cut_off_since: Some(Instant::now()),
                is_second_host,
                stored_reverts,
                stored_vms,
                ..Observed::default()
            },
            history: History::default(),
            probes: Probes::default(),
            host_names: BTreeSet::new(),
            host_names_look: 1,
            settling: BTreeMap::new(),
            due: BTreeMap::new(),
        }
    }

    pub async fn run(mut self, mut events: mpsc::UnboundedReceiver<Event>) {
        let trust_at = Instant::now() + ASK_FIRST;
        for source in [Source::Hypervisor, Source::Images, Source::Address, Source::Ports] {
            self.probes.want(source);
        }
        self.want_pools();
        self.want_names();
        loop {
            let now = Instant::now();
            self.observed.has_asked |= now >= trust_at;
            for (source, _) in self.due.extract_if(.., |_, time| *time <= now) {
                self.probes.want(source);
            }
            self.begin_looks();
            let planned = self.pass().await;
            if self.history.busy.len() > MANY_STEPS {
                tokio::time::sleep((now.elapsed() * REST).min(LOOK_SOON)).await;
            }
            let times = self
                .due
                .values()
                .copied()
                .chain(planned)
                .chain((!self.observed.has_asked).then_some(trust_at));
            let wake_at = times.min().unwrap_or(now + LOOK_AGAIN);
            tokio::select! {
                Some(event) = events.recv() => self.take(event),
                () = vm::changed() => {
                    self.probes.want(Source::Hypervisor);
                }
                () = vm::guest_agent_changed() => {
                    let soon = Instant::now() + GUEST_AGENT_DELAY;
                    self.due.entry(Source::Hypervisor).and_modify(|due| *due = soon.min(*due)).or_insert(soon);
                }
                () = tokio::time::sleep_until(wake_at.into()) => {}
            }
            while let Ok(event) = events.try_recv() {
                self.take(event);
            }
        }
    }

    fn take(&mut self, event: Event) {
        match event {
            Event::Link(event) => self.take_from_link(event),
            Event::Look(look) => self.see(look),
            Event::Migration(MigrationEvent::Listening(moves)) => self.observed.listening = Some(moves),
            Event::Migration(MigrationEvent::HandedOver(migration)) => {
                self.observed.handed_over.insert(migration);
            }
            Event::Migration(MigrationEvent::Sent { migration, done, total }) => {
                self.observed.sent.insert(migration, (done, total));
            }
            Event::Wiring(WiringEvent::Passed(wired)) => {
                self.observed.wired = wired.map(|wired| *wired);
                self.doubt_unwanted_ports();
                // Both loops have got this far. A hung libvirt or share is no reason to restart the agent.
                supervisor::progressed();
            }
            Event::Wiring(WiringEvent::LinksChanged) => {
                self.probes.want(Source::Hypervisor);
            }
            Event::GuestAddresses(GuestAddresses { vm, addresses }) => {
                self.observed.guest_addresses.insert(vm, addresses);
            }
            Event::DownloadsChanged => self.observed.downloads = self.downloads.states(),
            // A worker may have made a file, or have let go of a lock.
            Event::WorkerChanged { has_ended: true } => self.want_pools(),
            Event::WorkerChanged { has_ended: false } => {}
            Event::StepEnded(ended) => self.end_step(*ended),
        }
    }

    fn take_from_link(&mut self, event: LinkEvent) {
        match event {
            LinkEvent::Reached => {
                self.observed.cut_off_since = None;
                self.observed.is_second_host = false;
            }
            LinkEvent::CutOff { since } => {
                self.observed.cut_off_since.get_or_insert(since);
            }
            LinkEvent::Assigned(assignment) => self.accept(match &self.desired {
                Some(old) => old.accepting(*assignment),
                None => Ok(Desired::new(*assignment)),
            }),
            LinkEvent::SecondHost => self.observed.is_second_host = true,
            LinkEvent::Disowned => {
                if let Some(desired) = &self.desired {
                    self.accept(desired.disowned());
                }
            }
            LinkEvent::AskedForHoldings(answer) => {
                drop(answer.send(holdings(self.desired.as_ref(), &self.services.ledger.entries())));
            }
        }
    }

    fn begin_step(&mut self, step: Step) {
        self.history.busy.insert(step.subject, step.action.clone());
        let (executor, ended) = (self.executor.clone(), self.ended_steps.clone());
        tokio::spawn(async move {
            let (result, took) = executor.execute(&step.action).await;
            ended.send(Box::new(EndedStep { step, result, took }));
        });
    }

    fn end_step(&mut self, EndedStep { step, result, took }: EndedStep) {
        let Step { subject, action, pool } = step;
        let before = self.history.past(subject, &action).map(|past| &past.result);
        match &result {
            Ok(()) => tracing::info!(%subject, "done: {action}"),
            Err(fault) if before != Some(&result) => tracing::warn!(%subject, "failed: {action}: {fault}"),
            Err(_) => {}
        }
        self.services.failures.fetch_add(result.is_err().into(), Ordering::Relaxed);
        self.history.ended(subject, result, took, Instant::now());
        // A domain that has come or gone has taken or dropped its locks.
        if action.parts().len() > 1 {
            self.want_pools();
        }
        let source = pool.map_or(Source::Hypervisor, |pool| Source::Pool(pool.key()));
        self.settling.insert(subject, (source.clone(), self.probes.want(source)));
    }

    /// A tap that is no longer wanted may be swept at any moment, so it counts as there only once it is wired anew.
    fn doubt_unwanted_ports(&mut self) {
        if let (Some((_, wired)), Some(wanted)) = (&mut self.observed.wired, &*self.outputs.wiring.borrow()) {
            let wanted: BTreeSet<_> = wanted.ports.iter().map(|port| port.nic.id).collect();
            wired.nics.retain(|nic, _| wanted.contains(nic));
        }
    }

    fn accept(&mut self, new: Result<Desired, Ignored>) {
        self.observed.has_asked = true;
        match new {
            Ok(new) => {
                // A higher revision with the same contents is not worth a write to the disk.
                if let Some(old) = &mut self.desired {
                    old.assignment.revision = new.assignment.revision;
                }
                self.is_stored &= self.desired.as_ref() == Some(&new);
                self.desired = Some(new);
                self.want_pools();
                self.want_names();
            }
            Err(why) => tracing::warn!("ignored an assignment: {why}"),
        }
    }

    /// Plans once and acts on it. Returns when the plan wants to be made again.
    async fn pass(&mut self) -> Option<Instant> {
        self.store().await;
        let now = Instant::now();
        let desired = self.desired.as_mut()?;
        self.observed.is_stored = self.is_stored;
        self.observed.ledger = self.services.ledger.entries();
        self.observed.workers = self.workers.states();
        if self.is_stored {
            self.observed.stored_reverts = desired.reverts();
            self.observed.stored_vms = desired.own_and_expected_vms();
        }
        self.observed.handed_over.retain(|migration| desired.is_moving(*migration));
        self.observed.sent.retain(|migration, _| desired.is_moving(*migration));
        let mut plan = plan::plan(&self.services.setup, desired, &self.observed, &self.history, now);
        desired.note_made(&plan.newly_made);
        let node = desired.assignment.node;
        let revision = desired.assignment.revision;
        self.history.note_stopping(&plan.stopping, now);
        let ledger = &self.observed.ledger;
        self.history.forget_all_but(|id| {
            id == node
                || plan.statuses.contains_key(&id)
                || plan.other_subjects.contains(&id)
                || desired.is_moving(id)
                || ledger.contains_key(&id)
        });
        let pause = WATCH + WATCH_PER_VOLUME * desired.assignment.volumes.len() as u32;
        for pool in std::mem::take(&mut plan.watched) {
            // A pool that is being looked at is not due yet. Its answer brings the loop back here.
            self.due.entry(Source::Pool(pool)).and_modify(|due| *due = (*due).min(now + pause));
        }
        if !plan.newly_made.is_empty() {
            self.is_stored = false;
            self.store().await;
        }
        publish(&self.outputs.sending, std::mem::take(&mut plan.sending));
        let (moves, lent) = (std::mem::take(&mut plan.arrivals), std::mem::take(&mut plan.lent));
        publish(&self.outputs.arrivals, Arrivals { address: self.observed.address, moves, lent });
        for step in std::mem::take(&mut plan.steps) {
            self.begin_step(step);
        }
        self.workers.keep(std::mem::take(&mut plan.workers));
        self.observed.blocked_jobs = std::mem::take(&mut plan.blocked_jobs);
        // Rules and downloads wait until the hosts that they must keep away from have been looked up.
        if self.probes.has_answered(&Source::Address, self.host_names_look) {
            if let Some(desired) = self.desired.as_ref().filter(|_| !plan.downloads.is_empty()) {
                self.downloads.obey(Policy::new(&desired.assignment, &self.observed.surroundings));
            }
            self.downloads.keep(&plan.downloads);
            publish(&self.outputs.wiring, plan.wiring.take());
            self.doubt_unwanted_ports();
        }
        self.observed.downloads.retain(|download, _| plan.downloads.contains(download));
        let with_agents: BTreeSet<_> =
            plan.guests.iter().filter(|guest| guest.agent.is_some()).map(|guest| guest.vm).collect();
        self.observed.guest_addresses.retain(|vm, _| with_agents.contains(vm));
        publish(&self.outputs.guests, std::mem::take(&mut plan.guests));
        publish(&self.outputs.mounts, plan.mounts.take());
        let wake_at = plan.wake_at;
        // A first report from before every probe has answered would take the node's address and shares away for a moment.
        if !self.observed.is_second_host
            && (self.outputs.reports.borrow().is_some() || self.probes.have_all_answered())
        {
            let mut report = self.report(plan, revision);
            report.clip_messages();
            publish(&self.outputs.reports, Some(report));
        }
        wake_at
    }

    /// A full disk must not stop the deletion that would free it, so a failure only makes the node `NotReady`.
    async fn store(&mut self) {
        let Some(desired) = self.desired.as_ref().filter(|_| !self.is_stored).cloned() else { return };
        let path = self.services.setup.folders.desired();
        let fault = blocking(move || desired.save(&path).map_err(Fault::passing)).await.err();
        if let Some(fault) = fault.as_ref().filter(|_| self.store_fault.is_none()) {
            tracing::error!("{fault}");
        }
        self.is_stored = fault.is_none();
        self.store_fault = fault;
    }
}

/// Wakes the receiver only for a change.
fn publish<T: PartialEq>(channel: &watch::Sender<T>, value: T) {
    channel.send_if_modified(|current| {
        let differs = *current != value;
        *current = value;
        differs
    });
}
