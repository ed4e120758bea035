//! The planner: from desired and observed state to the next steps, and to each resource's status.
//!
//! It is pure, and the time is an argument. Whatever has not been observed is unknown, never absent: nothing is
//! created, started or erased on the strength of a listing that failed.

mod action;
mod adoption;
mod arrival;
mod copy;
mod departure;
mod devices;
mod disk_move;
mod fence;
mod guest;
mod hardware;
mod history;
mod jobs;
mod lookup;
mod network;
mod observed;
mod snapshot;
mod storage;
pub mod surroundings;
mod trash;
mod vm;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use hostler_api::wire::{JobStatus, MoveStatus, State, Status, TaskEnd};
use hostler_drivers::Fault;
use hostler_drivers::network::Wiring;
use hostler_drivers::vm::Domain;
use hostler_drivers::volume::{Account, DiskSource, Pool, PoolKey};
use hostler_model::assigned::{Assignment, Duty, Move, Vm, Volume};
use hostler_model::kinds::{Download, Location};
use hostler_model::node::Capacity;
use hostler_model::value::{Creation, Id};

use crate::Folders;
use crate::stored::Desired;
use lookup::Lookup;

pub use action::{Action, Step};
pub use adoption::DomainCopy;
pub use arrival::Arrival;
pub use copy::{CopyWork, Lent, Original};
pub use departure::{Peer, Transfer};
pub use disk_move::DiskTransfer;
pub use guest::{Guest, GuestAgent};
pub use history::History;
pub use jobs::{Order, Worker};
pub use network::TrackedNic;
pub use observed::{DownloadState, Hypervisor, Observed};
pub use snapshot::SnapshotWork;

/// What is fixed for a run of the agent.
#[derive(Clone, Debug)]
pub struct Setup {
    pub folders: Folders,
    pub account: Account,
    pub shutdown_timeout: Duration,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// `None` until the domains have been asked for.
    pub wiring: Option<Wiring>,
    /// The images that volumes are waiting for, and the CD-ROMs of the VMs that run or should.
    pub downloads: BTreeSet<Download>,
    /// Where shares are to stay mounted. `None` until the scheduler has had its say.
    pub mounts: Option<BTreeSet<PathBuf>>,
    pub statuses: BTreeMap<Id, Status>,
    pub moves: BTreeMap<Id, MoveStatus>,
    /// By volume, the work on snapshots that has ended.
    pub tasks: BTreeMap<Id, TaskEnd>,
    pub jobs: BTreeMap<Id, JobStatus>,
    /// The jobs that are to have a worker, with the order for each that is to be started. Any other worker is ended.
    pub workers: BTreeMap<Id, Option<Order>>,
    /// The backups that cannot begin, each with since when. The next plan is given these.
    pub blocked_jobs: BTreeMap<Id, Instant>,
    /// What has been erased from the trash.
    pub erased: BTreeSet<Creation>,
    /// Where the room that the trash takes is needed.
    pub short_of_room: Vec<Location>,
    /// The subjects of steps that are no resources, and so have no status.
    pub other_subjects: BTreeSet<Id>,
    /// The VMs that have a domain.
    pub guests: Vec<Guest>,
    /// The moves whose transfer may go on. Any other is broken off.
    pub sending: BTreeSet<Id>,
    /// The moves to listen for.
    pub arrivals: BTreeMap<Id, Arrival>,
    /// By volume and tag, the snapshots that other nodes may read.
    pub lent: BTreeMap<(Id, u64), Lent>,
    /// The pools whose claims or locks are being waited on.
    pub watched: BTreeSet<PoolKey>,
    /// Volumes that exist and are not yet recorded as made. That must be stored before any step is taken.
    pub newly_made: Vec<Id>,
    /// VMs that are being shut down.
    pub stopping: BTreeSet<Id>,
    /// What running domains hold beyond their reservations.
    pub unreserved_use: Capacity,
    /// The names of the running domains that are not this cluster's.
    pub foreign_guests: BTreeSet<String>,
    /// When to plan again, even if nothing has happened.
    pub wake_at: Option<Instant>,
}

impl Setup {
    pub fn local_pool(&self) -> Pool {
        Pool::local(self.folders.volumes(), self.account)
    }

    pub fn pool(&self, assignment: &Assignment, location: Location) -> Result<Pool, Fault> {
        let id = match location {
            Location::Local => return Ok(self.local_pool()),
            Location::Share(id) => id,
        };
        let share = assignment.shares.iter().find(|share| share.id == id);
        share
            .map(|share| Pool::on_share(share, self.account))
            .ok_or_else(|| Fault::passing("its share is not assigned to this node"))
    }
}

pub fn plan(setup: &Setup, desired: &Desired, observed: &Observed, history: &History, now: Instant) -> Plan {
    if observed.is_second_host {
        return Plan::default();
    }
    let assignment = &desired.assignment;
    let gained = || assignment.moves.iter().filter(|migration| arrival::is_gained(migration, observed));
    let vms: Vec<_> =
        assignment.vms.iter().chain(gained().filter_map(|migration| migration.vm.as_ref())).collect();
    let own_volumes =
        assignment.volumes.iter().map(|volume| disk_move::current(volume, assignment, observed));
    let volumes: Vec<_> = own_volumes.chain(gained().flat_map(|migration| &migration.volumes)).collect();
    let mut planner = Planner {
        setup,
        desired,
        observed,
        history,
        now,
        lookup: Lookup::new(setup, assignment, (&vms, &volumes), observed, history),
        vms,
        volumes,
        plan: Plan::default(),
        disks: BTreeMap::new(),
    };
    planner.plan.wiring = planner.wiring();
    planner.networks();
    planner.firewalls();
    planner.pools();
    // A disk move decides before its volume and its VM are touched.
    for own in &assignment.disk_moves {
        planner.disk_move(own);
    }
    planner.lend();
    for volume in planner.volumes.clone() {
        planner.volume(volume);
    }
    // A departure decides before its VM is touched, and an arrival reports on what was done to its VM.
    for migration in &assignment.moves {
        planner.departure(migration);
    }
    planner.tasks();
    for vm in planner.vms.clone() {
        planner.vm(vm);
    }
    for migration in &assignment.moves {
        planner.arrival(migration);
    }
    for migration in
        observed.ledger.keys().filter(|migration| observed.is_stored && !desired.is_moving(**migration))
    {
        planner.attempt(*migration, None, Action::DropLedgerEntry(*migration), "");
    }
    planner.trash();
    // Jobs come last, since they give way to every other step.
    planner.jobs();
    planner.plan.unreserved_use = planner.unreserved_use();
    planner.plan.foreign_guests = planner.foreign_guests();
    planner.plan
}

/// Why a resource is not at its goal yet.
#[derive(Clone, Debug)]
enum Blocker {
    /// All is well, and this is what it waits for.
    Waiting(String),
    Fault(Fault),
    /// The host cannot be seen.
    Blind(Fault),
}

impl Blocker {
    fn quietly() -> Self {
        Self::Waiting(String::new())
    }

    fn unstored() -> Self {
        Self::Waiting("waiting until the node can store its assignment".to_owned())
    }

    fn message(self) -> String {
        self.status(None).message
    }

    fn status(self, creation: Option<Creation>) -> Status {
        let (state, message) = match self {
            Self::Waiting(message) => (State::Working, message),
            Self::Fault(fault) => {
                (if fault.is_lasting() { State::Failed } else { State::Working }, fault.message)
            }
            Self::Blind(fault) => (State::Unknown, fault.message),
        };
        Status::new(state, message, creation)
    }
}

impl From<Fault> for Blocker {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

struct Planner<'a> {
    setup: &'a Setup,
    desired: &'a Desired,
    observed: &'a Observed,
    history: &'a History,
    now: Instant,
    /// The node's own VMs, and those that a move lets it run.
    vms: Vec<&'a Vm>,
    volumes: Vec<&'a Volume>,
    lookup: Lookup<'a>,
    plan: Plan,
    /// Each volume's source and whether it takes direct I/O, or why no VM can use it yet.
    disks: BTreeMap<Id, Result<(DiskSource, bool), Blocker>>,
}

impl<'a> Planner<'a> {
    fn hypervisor(&self) -> Result<&'a Hypervisor, Blocker> {
        self.observed
            .hypervisor
            .as_ref()
            .ok_or_else(Blocker::quietly)?
            .as_ref()
            .map_err(|fault| Blocker::Blind(fault.clone()))
    }

    fn pool_of(&self, volume: &Volume) -> Result<Pool, Fault> {
        self.setup.pool(&self.desired.assignment, volume.location)
    }

    /// The domain that had a disk open at the last look.
    fn open_in(&self, source: &DiskSource) -> Option<&'a Domain> {
        self.lookup.holders.get(source).copied()
    }

    /// The move of a VM or a volume in which this node has such a duty.
    fn migration(&self, subject: Id, is_meant: impl Fn(&Duty) -> bool) -> Option<&'a Move> {
        self.desired
            .assignment
            .moves
            .iter()
            .find(|migration| migration.subject() == subject && is_meant(&migration.duty))
    }

    fn is_starting(&self, vm: Id) -> bool {
        self.history.busy.get(&vm).and_then(Action::starts).is_some()
    }

    fn is_busy(&self, subject: Id) -> bool {
        self.history.busy.contains_key(&subject) || self.lookup.stepping.contains(&subject)
    }

    fn wake_at(&mut self, time: Instant) {
        self.plan.wake_at = Some(self.plan.wake_at.map_or(time, |earlier| earlier.min(time)));
    }

    fn report(&mut self, id: Id, creation: Option<Creation>, outcome: Result<(State, String), Blocker>) {
        let status = outcome.map_or_else(
            |blocker| blocker.status(creation),
            |(state, message)| Status::new(state, message, creation),
        );
        self.plan.statuses.insert(id, status);
    }

    /// Takes the step unless the subject is busy or backing off. Returns the cause if it failed last time.
    fn attempt(&mut self, subject: Id, pool: Option<&Pool>, action: Action, doing: &str) -> Blocker {
        let past = self.history.past(subject, &action);
        match past.map(|past| past.next_try()).filter(|time| *time > self.now) {
            _ if self.is_busy(subject) => {}
            Some(time) => self.wake_at(time),
            None if self.must_await_worker(
                subject,
                &action,
                past.is_some_and(|past| past.result.is_err()),
            ) => {}
            None => {
                self.lookup.stepping.insert(subject);
                self.lookup.note_sending(&action);
                self.plan.steps.push(Step { subject, action, pool: pool.cloned() });
            }
        }
        past.and_then(|past| past.result.clone().err())
            .map_or_else(|| Blocker::Waiting(doing.to_owned()), Blocker::Fault)
    }

    /// For a clean-up, whose absence no observation shows: it is done once it has worked in this run.
    fn clean_up(&mut self, subject: Id, pool: Option<&Pool>, action: Action) -> Result<(), Blocker> {
        if self.history.past(subject, &action).is_some_and(|past| past.result.is_ok()) {
            return Ok(());
        }
        Err(self.attempt(subject, pool, action, ""))
    }
}

fn reached(state: State) -> Result<(State, String), Blocker> {
    Ok((state, String::new()))
}
