//! An agent's loop around the real planner. Looks and steps take time, so that every plan rests on an old view.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use hostler_agent::Folders;
use hostler_agent::plan::{Arrival, History, Hypervisor, Observed, Setup, Step, plan};
use hostler_agent::stored::Desired;
use hostler_api::wire::{Heartbeat, Report, State};
use hostler_drivers::Fault;
use hostler_drivers::network::Wiring;
use hostler_drivers::volume::{Account, Pool, Survey};
use hostler_model::assigned::Assignment;
use hostler_model::kinds::Location;
use hostler_model::node::Facts;
use hostler_model::value::Id;

use crate::hosts::{Hosts, SimulatedHost};
use crate::transfer::Stage;

const ASK_FIRST: Duration = Duration::from_secs(5);
const LOOK_AGAIN: Duration = Duration::from_secs(15);
const HYPERVISOR: usize = 0;
const LOCAL: usize = 1;
const SHARED: usize = 2;

pub struct Running {
    pub step: Step,
    /// The part that comes next.
    pub part: usize,
    pub stage: Stage,
    /// Its subject was being shut down when it was planned.
    pub is_shutdown: bool,
}

enum Sight {
    Hypervisor(Result<Hypervisor, Fault>),
    Pool(Pool, Result<Survey, Fault>),
}

#[derive(Default)]
struct Source {
    due: Option<Instant>,
    /// The subjects that wait for the next look to begin.
    settling: Vec<Id>,
    /// A look that has yet to arrive, and those that wait for it.
    under_way: Option<(Sight, Vec<Id>)>,
}

pub struct Agent {
    setup: Setup,
    started: Instant,
    pub desired: Option<Desired>,
    pub observed: Observed,
    history: History,
    sources: [Source; 3],
    pub running: Vec<Running>,
    /// What the last plan wants of the host's networks.
    wanted: Option<Wiring>,
    pub arrivals: BTreeMap<Id, Arrival>,
    pub sending: std::collections::BTreeSet<Id>,
    /// The revision of the last assignment of this run.
    pub after: u64,
    pub must_plan: bool,
    is_watching: bool,
    wake_at: Option<Instant>,
    pub beat: Heartbeat,
    pub must_send: bool,
}

impl Agent {
    pub fn start(stored: Option<Desired>, run: Id, now: Instant) -> Self {
        let account = Account { uid: 0.into(), gid: 0.into() };
        Self {
            setup: Setup {
                folders: Folders("/own".into()),
                account,
                shutdown_timeout: Duration::from_secs(10),
            },
            started: now,
            desired: stored,
            observed: Observed { cut_off_since: Some(now), is_stored: true, ..Observed::default() },
            history: History::default(),
            sources: Default::default(),
            running: Vec::new(),
            wanted: None,
            arrivals: BTreeMap::new(),
            sending: Default::default(),
            after: 0,
            must_plan: true,
            is_watching: false,
            wake_at: Some(now + ASK_FIRST),
            beat: Heartbeat::new(run, 0, None),
            must_send: true,
        }
    }

    pub fn accept(&mut self, assignment: Assignment) {
        self.observed.has_asked = true;
        self.after = self.after.max(assignment.revision);
        let new = self
            .desired
            .as_ref()
            .map_or_else(|| Ok(Desired::new(assignment.clone())), |old| old.accepting(assignment.clone()));
        if let Ok(new) = new {
            self.desired = Some(new);
            self.observed.is_stored = false;
            self.must_plan = true;
            (self.sources[LOCAL].due, self.sources[SHARED].due) = (None, None);
        }
    }

    pub fn disown(&mut self, disowned: Desired) {
        self.desired = Some(disowned);
        self.observed.has_asked = true;
        self.observed.is_stored = false;
        self.must_plan = true;
    }

    pub fn finds_its_volumes(&self, host: &SimulatedHost, hosts: &Hosts) -> bool {
        let Some(Desired { assignment, .. }) = &self.desired else { return true };
        assignment.volumes.iter().all(|volume| {
            let source = self.setup.pool(assignment, volume.location).unwrap().source_of(volume);
            host.files.contains_key(&source) || hosts.share.contains_key(&source)
        })
    }

    /// As libvirt's events do.
    pub fn notice(&mut self, hosts: &Hosts, host: usize) {
        let (qemus, Some(Ok(seen))) = (&hosts.all[host].qemus, &self.observed.hypervisor) else { return };
        let state = |domain: &hostler_drivers::vm::Domain| (domain.id, domain.state, domain.mark);
        if !seen.domains.values().map(state).eq(qemus.values().map(|qemu| state(&qemu.domain)))
            || hosts.all[host].is_blind
        {
            self.sources[HYPERVISOR].due = None;
        }
    }

    /// Wiring takes time, unless there is nothing to wire.
    pub fn wire(&mut self, hosts: &mut Hosts, host: usize, is_done: impl FnOnce() -> bool) {
        let done = self.observed.wired.as_ref().map(|(wiring, _)| wiring);
        let Some(wanted) = self.wanted.as_ref().filter(|wanted| done != Some(wanted)) else { return };
        if (wanted.ports.is_empty() && hosts.all[host].taps.is_empty()) || is_done() {
            let seen =
                |vm| matches!(&self.observed.hypervisor, Some(Ok(seen)) if seen.domains.contains_key(&vm));
            self.observed.wired = Some((wanted.clone(), hosts.wire(host, wanted, seen)));
            self.must_plan = true;
        }
    }

    pub fn ended(&mut self, step: &Step, result: Result<(), Fault>, now: Instant) {
        self.history.ended(step.subject, result, Duration::ZERO, now);
        let source = step
            .pool
            .as_ref()
            .map_or(HYPERVISOR, |pool| if *pool == self.setup.local_pool() { LOCAL } else { SHARED });
        self.sources[source].settling.push(step.subject);
        self.sources[source].due = None;
        if step.action.parts().len() > 1 {
            (self.sources[LOCAL].due, self.sources[SHARED].due) = (None, None);
        }
        self.must_plan = true;
    }

    /// Begins the looks that are due, and takes in those for which `has_arrived` holds.
    pub fn look(&mut self, hosts: &Hosts, host: usize, now: Instant, mut has_arrived: impl FnMut() -> bool) {
        let Some(desired) = &self.desired else { return };
        for (number, source) in self.sources.iter_mut().enumerate() {
            if source.under_way.is_none() && source.due.is_none_or(|due| due <= now) {
                let share = desired.assignment.shares.first().filter(|_| number == SHARED);
                let location = share.map_or(Location::Local, |share| Location::Share(share.id));
                let sight = match (number, self.setup.pool(&desired.assignment, location)) {
                    (HYPERVISOR, _) => Sight::Hypervisor(hosts.hypervisor(host)),
                    (_, pool) => {
                        let pool = pool.unwrap();
                        let paths = desired
                            .files()
                            .filter(|volume| volume.location == location)
                            .map(|volume| pool.source_of(volume));
                        let survey = hosts.survey(host, &pool, paths);
                        Sight::Pool(pool, survey)
                    }
                };
                let is_well = matches!(sight, Sight::Hypervisor(Ok(_)) | Sight::Pool(_, Ok(_)));
                source.due = Some(now + if is_well { LOOK_AGAIN } else { Duration::from_secs(1) });
                source.under_way = Some((sight, std::mem::take(&mut source.settling)));
            }
            if let Some((sight, settled)) = source.under_way.take_if(|_| has_arrived()) {
                self.must_plan |= !settled.is_empty();
                settled.iter().for_each(|subject| drop(self.history.busy.remove(subject)));
                self.must_plan |= match sight {
                    Sight::Hypervisor(seen) => self.observed.hypervisor.replace(seen.clone()) != Some(seen),
                    Sight::Pool(pool, seen) => {
                        self.observed.pools.insert(pool.key(), seen.clone()) != Some(seen)
                    }
                };
                // While it waits on a claim or a lock, it looks again and again.
                source.due = source.due.filter(|_| number != SHARED || !self.is_watching);
            }
        }
    }

    pub fn pass(
        &mut self,
        hosts: &Hosts,
        host: usize,
        stored: &mut Option<Desired>,
        facts: &Facts,
        now: Instant,
    ) {
        let is_full = hosts.all[host].is_full;
        let is_due = self.must_plan
            || self.wake_at.is_some_and(|at| at <= now)
            || (!self.observed.is_stored && !is_full);
        let Some(desired) = self.desired.as_mut().filter(|_| is_due) else { return };
        self.observed.has_asked |= now >= self.started + ASK_FIRST;
        self.observed.is_stored |= !is_full;
        let on_disk = if is_full { stored.as_ref() } else { Some(&*desired) };
        self.observed.stored_reverts = on_disk.map(Desired::reverts).unwrap_or_default();
        self.observed.stored_vms = on_disk.map(Desired::own_and_expected_vms).unwrap_or_default();
        self.observed.ledger.clone_from(&hosts.all[host].ledger);
        let mut plan = plan(&self.setup, desired, &self.observed, &self.history, now);
        desired.note_made(&plan.newly_made);
        self.observed.is_stored &= plan.newly_made.is_empty() || !is_full;
        if !is_full && stored.as_ref() != Some(desired) {
            *stored = Some(desired.clone());
        }
        self.history.note_stopping(&plan.stopping, now);
        let ledger = &self.observed.ledger;
        self.history.forget_all_but(|id| {
            plan.statuses.contains_key(&id) || desired.is_moving(id) || ledger.contains_key(&id)
        });
        for step in plan.steps {
            assert!(
                self.history.busy.insert(step.subject, step.action.clone()).is_none(),
                "two steps for one subject"
            );
            self.running.push(Running {
                is_shutdown: plan.stopping.contains(&step.subject),
                step,
                part: 0,
                stage: Stage::default(),
            });
        }
        self.is_watching = !plan.watched.is_empty();
        self.sources[SHARED].due.take_if(|_| self.is_watching);
        let listening = Some(Ok(plan.arrivals.keys().copied().collect()));
        self.wanted = plan.wiring.take();
        self.must_plan = listening != self.observed.listening;
        self.observed.listening = listening;

        self.arrivals = plan.arrivals;
        self.sending = plan.sending;
        self.wake_at = plan
            .wake_at
            .into_iter()
            .chain((!self.observed.has_asked).then_some(self.started + ASK_FIRST))
            .min();
        let Some(hypervisor) = self
            .observed
            .hypervisor
            .as_ref()
            .filter(|_| self.observed.pools.len() == 2 && !self.observed.is_second_host)
        else {
            return;
        };
        let mut facts = facts.clone();
        let shares = desired.assignment.shares.iter().map(|share| share.id);
        facts.shares = shares.filter(|share| plan.statuses[share].state == State::Ready).collect();
        let problem = hypervisor
            .as_ref()
            .err()
            .map(ToString::to_string)
            .or((!self.observed.is_stored).then(|| "the disk is full".to_owned()));
        let report = Some(Report {
            revision: desired.assignment.revision,
            facts,
            problem,
            statuses: plan.statuses,
            moves: plan.moves,
            tasks: plan.tasks,
            ..Report::default()
        });
        if report != self.beat.report {
            self.beat.report = report;
            self.beat.sequence += 1;
            self.must_send = true;
        }
    }
}
