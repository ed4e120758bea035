//! What the agent has tried on each resource, and so when it may try again. None of it is stored.
//!
//! Only the very same action backs off, so a changed spec is tried at once. An action that works and is needed
//! again backs off too, as for a guest that powers itself off as soon as it starts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use hostler_drivers::Fault;
use hostler_model::assigned::Task;
use hostler_model::value::Id;

use super::{Action, SnapshotWork};

const FIRST_DELAY: Duration = Duration::from_secs(1);
/// The longest delay after a quick action, so that a repair is noticed soon.
const LONGEST_DELAY: Duration = Duration::from_secs(8);
/// A slow failure waits up to this many times as long as it took, within [`SLOW_DELAY`].
const SLOW_FACTOR: u32 = 20;
const SLOW_DELAY: Duration = Duration::from_secs(300);
/// An action that is needed again after this long starts a new series.
const SERIES_GAP: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct LastAttempt {
    pub action: Action,
    pub result: Result<(), Fault>,
    /// How many times in a row it has ended this way.
    pub times: u32,
    ended: Instant,
    took: Duration,
}

impl LastAttempt {
    pub fn next_try(&self) -> Instant {
        let longest = match self.result {
            Ok(()) => LONGEST_DELAY,
            Err(_) => self.took.saturating_mul(SLOW_FACTOR).clamp(LONGEST_DELAY, SLOW_DELAY),
        };
        self.ended + (FIRST_DELAY * (1 << self.times.saturating_sub(1).min(16))).min(longest)
    }
}

#[derive(Debug, Default)]
pub struct History {
    /// An action stays here until an observation that began after its end has arrived.
    pub busy: BTreeMap<Id, Action>,
    past: BTreeMap<Id, LastAttempt>,
    /// Its key is the lowest id of the volumes that the work is on. It is kept apart so that other work on the same VM,
    /// between two tries, does not make each try look like the first.
    past_snapshot_work: BTreeMap<Id, LastAttempt>,
    /// When each VM was first asked to shut down.
    pub stopping: BTreeMap<Id, Instant>,
}

fn snapshot_work(action: &Action) -> Option<&SnapshotWork> {
    if let Action::Snapshot(work) = action.parts().last()? { Some(work) } else { None }
}

fn lowest_snapshot_volume(action: &Action) -> Option<Id> {
    let work = snapshot_work(action)?;
    let open = work.open.iter().flat_map(|(_, volumes)| volumes);
    open.chain(&work.closed).map(|(_, volume)| volume.id).min()
}

impl History {
    /// How this very action ended last, if it was the last one on the resource.
    pub fn past(&self, id: Id, action: &Action) -> Option<&LastAttempt> {
        let past = match lowest_snapshot_volume(action) {
            Some(volume) => self.past_snapshot_work.get(&volume),
            None => self.past.get(&id),
        };
        past.filter(|past| past.action == *action)
    }

    /// The last try at a task on these volumes, whether or not a QEMU had them open then.
    pub fn past_task(&self, task: Task, volumes: impl Iterator<Item = Id>) -> Option<&LastAttempt> {
        let past = self.past_snapshot_work.get(&volumes.min()?)?;
        snapshot_work(&past.action).filter(|work| work.task == task).map(|_| past)
    }

    /// Why the last action on the resource failed, whichever that was.
    pub fn last_fault(&self, id: Id) -> Option<&Fault> {
        self.past.get(&id)?.result.as_ref().err()
    }

    pub fn ended(&mut self, id: Id, result: Result<(), Fault>, took: Duration, now: Instant) {
        let Some(action) = self.busy.get(&id).cloned() else { return };
        let series = self.past(id, &action).filter(|past| {
            past.result.is_ok() == result.is_ok()
                && now.saturating_duration_since(past.next_try()) < SERIES_GAP + took
        });
        let times = series.map_or(1, |past| past.times.saturating_add(1));
        let (pasts, key) = match lowest_snapshot_volume(&action) {
            Some(volume) => (&mut self.past_snapshot_work, volume),
            None => (&mut self.past, id),
        };
        pasts.insert(key, LastAttempt { action, result, times, ended: now, took });
    }

    pub fn note_stopping(&mut self, vms: &BTreeSet<Id>, now: Instant) {
        self.stopping = vms.iter().map(|vm| (*vm, self.stopping.get(vm).copied().unwrap_or(now))).collect();
    }

    pub fn forget_all_but(&mut self, known: impl Fn(Id) -> bool) {
        self.past.retain(|id, _| known(*id));
        self.past_snapshot_work.retain(|id, _| known(*id));
    }
}
