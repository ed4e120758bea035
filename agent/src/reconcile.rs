//! The loop that owns the agent's state: store, observe, plan, execute, report. Events only wake it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hostler_api::supervisor;
use hostler_api::wire::{Holdings, Report, State};
use hostler_drivers::network::{Wired, Wiring};
use hostler_drivers::volume::{Pool, Survey};
use hostler_drivers::{Fault, vm};
use hostler_model::assigned::Assignment;
use hostler_model::kinds::{HostPort, Protocol};
use hostler_model::node::Facts;
use hostler_model::value::Id;
use tokio::sync::{mpsc, oneshot, watch};

use crate::daemon::Services;
use crate::desired::{Desired, Ignored, holdings};
use crate::download::Downloads;
use crate::download_policy::Policy;
use crate::history::History;
use crate::migration::Arrivals;
use crate::plan::{self, Observed, Plan, Step};
use crate::probe::{Observation, Probes, Query, Source, blocking};
use crate::{execute, facts, surroundings};

/// How long a starting agent waits for the scheduler before it trusts its stored assignment.
const ASK_FIRST: Duration = Duration::from_secs(5);
/// How often a source that sends no events is looked at.
const LOOK_AGAIN: Duration = Duration::from_secs(15);
/// How often the domains are listed in case an event was missed. It is the dearest look by far.
const LIST_AGAIN: Duration = Duration::from_secs(45);
/// How soon a source that failed, a share that is not there or a domain that is launching is looked at again.
const LOOK_SOON: Duration = Duration::from_secs(1);

/// How soon a pool is looked at again while its claims or locks are waited on, and how much longer for each volume.
const WATCH: (Duration, Duration) = (Duration::from_millis(250), Duration::from_millis(20));

/// With more steps than this under way, their ends are gathered for [`REST`] times as long as a pass takes. A pass
/// for each would cost the square of their number.
const MANY_STEPS: usize = 32;
const REST: u32 = 8;

/// How many of the host's other addresses are reported.
const OTHER_ADDRESSES: usize = 64;

pub enum Event {
    /// The node has the scheduler's latest assignment.
    Reached,
    CutOff {
        since: Instant,
    },
    /// The scheduler takes another host for this node.
    SecondHost,
    Listening(Result<BTreeSet<Id>, Fault>),
    /// The source of this move has handed over.
    Told(Id),
    Sent {
        migration: Id,
        done: u64,
        total: u64,
    },
    Assigned(Box<Assignment>),
    /// The scheduler does not know this node. Its shared disks may be another VM's by now.
    Disowned,
    /// A restored scheduler asks what the node holds.
    Surveyed(oneshot::Sender<Holdings>),
    /// A look has ended, or is overdue and goes on.
    Seen {
        source: Source,
        seen: Result<Box<Observation>, Fault>,
        has_ended: bool,
    },
    Ended {
        step: Box<Step>,
        result: Result<(), Fault>,
        took: Duration,
    },
    /// The wiring task has come round, with or without a wiring to work on.
    Wired(Option<Box<(Wiring, Wired)>>),
    LinksChanged,
    /// A download has moved on.
    Downloaded,
}

/// What the loop publishes to the other tasks.
#[derive(Default)]
pub struct Outputs {
    pub wiring: watch::Sender<Option<Wiring>>,
    pub mounts: watch::Sender<Option<BTreeSet<PathBuf>>>,
    pub arrivals: watch::Sender<Arrivals>,
    pub guests: watch::Sender<Vec<plan::Guest>>,
    pub reports: watch::Sender<Option<Report>>,
}

pub struct Reconciler {
    host: Arc<Services>,
    events: mpsc::UnboundedSender<Event>,
    outputs: Outputs,

    /// Until there is one, the agent changes nothing.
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
    /// The hosts that the assignment gives by name, and the look that resolves them.
    names: (BTreeSet<String>, u64),
    /// Steps that have ended, and the look that will show what they did.
    settling: BTreeMap<Id, (Source, u64)>,
    /// Sources to look at again, and when.
    due: BTreeMap<Source, Instant>,
}

impl Reconciler {
    pub fn new(
        host: Arc<Services>,
        desired: Option<Desired>,
        is_second_host: bool,
        events: mpsc::UnboundedSender<Event>,
        outputs: Outputs,
    ) -> Self {
        let stored_reverts = desired.as_ref().map(Desired::reverts).unwrap_or_default();
        Self {
            facts: facts::fixed(&host.config),
            machine: None,
            disk_space: facts::DiskSpace::free_in(&host.setup.folders),
            downloads: Downloads::new(host.images.cache.clone()),
            host,
            events,
            outputs,
            desired,
            is_stored: true,
            store_fault: None,
            observed: Observed {
                cut_off_since: Some(Instant::now()),
                is_second_host,
                stored_reverts,
                ..Observed::default()
            },
            history: History::default(),

            probes: Probes::default(),
            names: (BTreeSet::new(), 1),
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
                () = vm::changed() => drop(self.probes.want(Source::Hypervisor)),
                () = tokio::time::sleep_until(wake_at.into()) => {}
            }
            while let Ok(event) = events.try_recv() {
                self.take(event);
            }
        }
    }

    fn take(&mut self, event: Event) {
        match event {
            Event::Disowned => {
                self.desired.as_ref().map(Desired::disowned).into_iter().for_each(|new| self.accept(new))
            }
            Event::Surveyed(answer) => {
                drop(answer.send(holdings(self.desired.as_ref(), &self.host.ledger.entries())))
            }
            Event::Reached => {
                self.observed.cut_off_since = None;
                self.observed.is_second_host = false;
            }
            Event::SecondHost => self.observed.is_second_host = true,
            Event::CutOff { since } => drop(self.observed.cut_off_since.get_or_insert(since)),
            Event::Listening(moves) => self.observed.listening = Some(moves),
            Event::Told(migration) => drop(self.observed.told.insert(migration)),
            Event::Sent { migration, done, total } => {
                self.observed.sent.insert(migration, (done, total));
            }
            Event::Assigned(assignment) => self.accept(match &self.desired {
                Some(old) => old.accepting(*assignment),
                None => Ok(Desired::new(*assignment)),
            }),
            Event::Seen { source, seen, has_ended } => self.see(source, seen.map(|seen| *seen), has_ended),
            Event::Ended { step, result, took } => {
                let before = self.history.past(step.subject, &step.action).map(|past| &past.result);
                match &result {
                    Ok(()) => {
                        tracing::info!(subject = %step.subject, "done: {}", execute::describe(&step.action))
                    }
                    Err(fault) if before != Some(&result) => {
                        tracing::warn!(subject = %step.subject, "failed: {}: {fault}", execute::describe(&step.action))
                    }
                    Err(_) => {}
                }
                self.host.failures.fetch_add(result.is_err().into(), std::sync::atomic::Ordering::Relaxed);
                self.history.ended(step.subject, result, took, Instant::now());
                // A domain that has come or gone has taken or dropped its locks.
                if step.action.parts().len() > 1 {
                    self.want_pools();
                }
                let source =
                    step.pool.map_or(Source::Hypervisor, |pool| Source::Pool(pool.folder().to_owned()));
                self.settling.insert(step.subject, (source.clone(), self.probes.want(source)));
            }
            Event::Downloaded => self.observed.downloads = self.downloads.states(),
            Event::Wired(wired) => {
                self.observed.wired = wired.map(|wired| *wired);
                self.doubt_unwanted_ports();
                // Both loops have got this far. A hung libvirt or share is no reason to restart the agent.
                supervisor::progressed();
            }
            Event::LinksChanged => drop(self.probes.want(Source::Hypervisor)),
        }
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
                // A higher number on the same contents is not worth a sync.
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

    fn see(&mut self, source: Source, seen: Result<Observation, Fault>, has_ended: bool) {
        let look = self.probes.answered(&source, has_ended);
        let mut is_well = seen.is_ok();
        match (&source, seen) {
            (_, Ok(Observation::Hypervisor(hypervisor, machine))) => {
                // A new libvirtd ends a launch that the old one had not finished, and sends no event.
                let mut own = hypervisor.domains.values().filter(|domain| domain.mark.is_some());
                is_well = own.all(|domain| domain.state != vm::RunState::Launching);
                self.machine = Some(*machine);
                self.forget_ended_unclaimed(&hypervisor);
                self.observed.hypervisor = Some(Ok(hypervisor));
            }
            (Source::Hypervisor, Err(fault)) => {
                if !matches!(&self.observed.hypervisor, Some(Err(old)) if *old == fault) {
                    tracing::warn!("{fault}");
                }
                self.observed.hypervisor = Some(Err(fault));
            }
            (Source::Pool(folder), Ok(Observation::Pool(survey))) => {
                is_well = matches!(survey, Survey::Found { .. });
                if *folder == self.host.setup.folders.volumes() {
                    self.disk_space.follow(&survey);
                }
                self.observed.pools.insert(folder.clone(), Ok(survey));
            }
            (Source::Pool(folder), Err(fault)) => {
                drop(self.observed.pools.insert(folder.clone(), Err(fault)))
            }
            (_, Ok(Observation::Images(images))) => self.facts.images = images,
            (_, Ok(Observation::Ports(ports))) => {
                self.facts.host_ports = ports;
                self.facts.host_ports.insert(HostPort {
                    number: self.host.config.migration_port.get(),
                    protocol: Protocol::Tcp,
                });
            }
            // An address that cannot be found just now is still the node's.
            (_, Ok(Observation::Address { own, all, surroundings })) => {
                self.observed.address = own.or(self.observed.address);
                self.observed.surroundings.update(*surroundings);
                let others = all.into_iter().filter(|other| Some(*other) != self.observed.address);
                self.facts.other_addresses = others.take(OTHER_ADDRESSES).collect();
            }
            (_, Ok(Observation::Pool(_)) | Err(_)) => {}
        }
        if has_ended {
            for (subject, _) in
                self.settling.extract_if(.., |_, (awaited, number)| *awaited == source && *number <= look)
            {
                self.history.busy.remove(&subject);
            }
            let pause = match source {
                _ if !is_well => LOOK_SOON,
                Source::Hypervisor | Source::Ports => LIST_AGAIN,
                _ => LOOK_AGAIN,
            };
            self.due.insert(source, Instant::now() + pause);
        }
    }

    fn forget_ended_unclaimed(&mut self, hypervisor: &plan::Hypervisor) {
        let Some(desired) = &mut self.desired else { return };
        let before = desired.unclaimed.len();
        desired.unclaimed.retain(|old| {
            hypervisor.domains.contains_key(&old.vm.id) || self.history.busy.contains_key(&old.vm.id)
        });
        self.is_stored &= desired.unclaimed.len() == before;
    }

    /// The node's own pool and those of its shares, each with the share's id.
    fn pools(&self) -> Vec<(Option<Id>, Pool)> {
        let shares = self.desired.iter().flat_map(|desired| {
            let pool = |id| Some((Some(id), self.host.setup.pool(&desired.assignment, Some(id)).ok()?));
            desired.assignment.shares.iter().filter_map(move |share| pool(share.id))
        });
        shares.chain([(None, self.host.setup.local_pool())]).collect()
    }

    fn want_pools(&mut self) {
        let pools = self.pools();
        self.observed.pools.retain(|folder, _| pools.iter().any(|(_, pool)| pool.folder() == folder));
        self.observed.first_seen.retain(|folder, _| pools.iter().any(|(_, pool)| pool.folder() == folder));
        for (_, pool) in pools {
            self.observed.first_seen.entry(pool.folder().to_owned()).or_insert_with(Instant::now);
            self.probes.want(Source::Pool(pool.folder().to_owned()));
        }
    }

    fn want_names(&mut self) {
        let names =
            self.desired.iter().flat_map(|desired| surroundings::names(&desired.assignment)).collect();
        if names != self.names.0 {
            self.names = (names, self.probes.want(Source::Address));
        }
    }

    fn begin_looks(&mut self) {
        let pools = self.pools();
        let pool_of = |folder| pools.iter().find(|(_, pool)| pool.folder() == folder);
        // No look will come for a share that has left the assignment.
        let is_gone = |source: &Source| matches!(source, Source::Pool(folder) if !pools.iter().any(|(_, pool)| pool.folder() == folder));
        for (subject, _) in self.settling.extract_if(.., |_, (source, _)| is_gone(source)) {
            self.history.busy.remove(&subject);
        }
        let is_well =
            matches!(&self.observed.hypervisor, Some(Ok(hypervisor)) if hypervisor.virtualization.is_ok());
        let known = self.machine.as_ref().filter(|_| is_well);
        self.probes.begin(&self.host, &self.events, |source| match source {
            Source::Hypervisor => Some(Query::Hypervisor(known.map(|machine| machine.host.clone()))),
            Source::Images => Some(Query::Images),
            Source::Address => Some(Query::Address(self.names.0.clone())),
            Source::Ports => Some(Query::Ports),
            Source::Pool(folder) => pool_of(folder.clone()).map(|(share, pool)| {
                let files = self
                    .desired
                    .iter()
                    .flat_map(Desired::volumes)
                    .filter(|volume| volume.location.share() == *share)
                    .map(|volume| pool.path_of(volume));
                Query::Pool(pool.clone(), files.collect())
            }),
        });
    }

    /// Plans once and acts on it. Returns when the plan wants to be made again.
    async fn pass(&mut self) -> Option<Instant> {
        self.store().await;
        let now = Instant::now();
        let desired = self.desired.as_mut()?;
        (self.observed.is_stored, self.observed.ledger) = (self.is_stored, self.host.ledger.entries());
        if self.is_stored {
            self.observed.stored_reverts = desired.reverts();
        }
        self.observed.told.retain(|migration| desired.is_moving(*migration));
        self.observed.sent.retain(|migration, _| desired.is_moving(*migration));
        let mut plan = plan::plan(&self.host.setup, desired, &self.observed, &self.history, now);
        desired.note_made(&plan.newly_made);
        let (node, revision) = (desired.assignment.node, desired.assignment.revision);
        self.history.note_stopping(&plan.stopping, now);
        let ledger = &self.observed.ledger;
        self.history.forget_all_but(|id| {
            id == node || plan.statuses.contains_key(&id) || desired.is_moving(id) || ledger.contains_key(&id)
        });
        let pause = WATCH.0 + WATCH.1 * desired.assignment.volumes.len() as u32;
        for folder in std::mem::take(&mut plan.watched) {
            // One that is being looked at has no time yet, and this comes round again with its answer.
            self.due.entry(Source::Pool(folder)).and_modify(|due| *due = (*due).min(now + pause));
        }
        if !plan.newly_made.is_empty() {
            self.is_stored = false;
            self.store().await;
        }
        publish(&self.host.transfers.allowed, std::mem::take(&mut plan.sending));
        publish(&self.outputs.arrivals, (self.observed.address, std::mem::take(&mut plan.arrivals)));
        for step in std::mem::take(&mut plan.steps) {
            self.history.busy.insert(step.subject, step.action.clone());
            let (host, events) = (self.host.clone(), self.events.clone());
            tokio::spawn(async move {
                let (result, took) = execute::execute(step.action.clone(), host).await;
                drop(events.send(Event::Ended { step: Box::new(step), result, took }));
            });
        }
        // Rules and downloads wait until the hosts that they must keep away from have been looked up.
        if self.probes.has_answered(&Source::Address, self.names.1) {
            if let Some(desired) = self.desired.as_ref().filter(|_| !plan.downloads.is_empty()) {
                self.downloads.obey(Policy::new(&desired.assignment, &self.observed.surroundings));
            }
            self.downloads.keep(&plan.downloads, &self.events);
            publish(&self.outputs.wiring, plan.wiring.take());
            self.doubt_unwanted_ports();
        }
        self.observed.downloads.retain(|download, _| plan.downloads.contains(download));
        publish(&self.outputs.guests, std::mem::take(&mut plan.guests));
        publish(&self.outputs.mounts, plan.mounts.take());
        let wake_at = plan.wake_at;
        // A first report from half a look would take the node's address and shares away for a moment.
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
        let path = self.host.setup.folders.desired();
        let fault = blocking(move || desired.save(&path).map_err(Fault::passing)).await.err();
        if let Some(fault) = fault.as_ref().filter(|_| self.store_fault.is_none()) {
            tracing::error!("{fault}");
        }
        (self.is_stored, self.store_fault) = (fault.is_none(), fault);
    }

    fn report(&mut self, plan: Plan, revision: u64) -> Report {
        let hypervisor = self.observed.hypervisor.as_ref();
        if hypervisor.is_some_and(Result::is_ok) {
            self.facts.unreserved_use = plan.unreserved_use;
            self.facts.foreign_guests = plan.foreign_guests;
        }
        let is_ready =
            |share: &Id| plan.statuses.get(share).is_some_and(|status| status.state == State::Ready);
        let pools = self.pools();
        self.facts.shares = pools.iter().filter_map(|(share, _)| *share).filter(is_ready).collect();
        let is_lockless = |pool: &Pool| {
            matches!(self.observed.pools.get(pool.folder()), Some(Ok(Survey::Found { has_locks: false, .. })))
        };
        self.facts.lockless_shares =
            pools.iter().filter(|(_, pool)| is_lockless(pool)).filter_map(|(share, _)| *share).collect();
        self.facts.address = self.observed.address;
        if let Some(machine) = &self.machine {
            machine.describe(&self.host.config, self.disk_space, &mut self.facts);
        }
        let faults = [
            hypervisor.and_then(|seen| {
                seen.as_ref().map_or_else(Some, |hypervisor| hypervisor.virtualization.as_ref().err())
            }),
            self.observed
                .pools
                .get(&self.host.setup.folders.volumes())
                .and_then(|survey| survey.as_ref().err()),
            self.store_fault.as_ref(),
        ];
        let problem = faults.into_iter().flatten().next().map(|fault| fault.message.clone());
        Report {
            revision,
            facts: self.facts.clone(),
            problem,
            statuses: plan.statuses,
            moves: plan.moves,
            tasks: plan.tasks,
        }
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
