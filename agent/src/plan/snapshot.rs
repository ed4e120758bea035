//! Plans the work on snapshots. Each piece can be repeated, and is until the scheduler has heard that it has ended.

use std::collections::BTreeMap;

use hostler_api::wire::TaskEnd;
use hostler_drivers::Fault;
use hostler_drivers::firmware::FirmwareState;
use hostler_drivers::vm::{Domain, Mark, RunState};
use hostler_drivers::volume::Pool;
use hostler_model::assigned::{Task, Verb, Volume};
use hostler_model::value::Id;

use super::{Action, Blocker, Planner};

/// After this many failures in a row, a task is given up, unless it is a revert.
const TRIES: u32 = 3;

type Volumes = Vec<(Pool, Volume)>;

#[derive(Clone, Debug, PartialEq)]
pub struct SnapshotWork {
    pub task: Task,
    /// A domain, and the volumes that it has open.
    pub open: Option<((Id, Mark), Volumes)>,
    pub closed: Volumes,
    /// The firmware state in the VM's own folder, and the one beside a volume that is to have the snapshot's copy of it.
    pub unmoved_firmware: Option<(FirmwareState, FirmwareState)>,
}

impl<'a> Planner<'a> {
    /// Whether the file is to go back to a snapshot.
    pub(super) fn is_reverting(&self, volume: Id) -> bool {
        self.lookup
            .volumes
            .get(&volume)
            .is_some_and(|own| own.task.is_some_and(|task| task.verb == Verb::Revert))
    }

    pub(super) fn is_revert_stored(&self, volume: &Volume) -> bool {
        self.observed.stored_reverts.get(&volume.id) == volume.task.as_ref()
    }

    pub(super) fn tasks(&mut self) {
        // A stored assignment may hold a revert that the guest has long since written past.
        if self.observed.cut_off_since.is_some() {
            return;
        }
        let mut groups = BTreeMap::<_, Vec<&'a Volume>>::new();
        for volume in self.volumes.iter().filter(|volume| !volume.erase) {
            // A snapshot is deleted from each volume on its own, since the volumes may belong to several VMs by now.
            if let Some(task) = volume.task {
                groups
                    .entry((task, (task.verb == Verb::Delete).then_some(volume.id)))
                    .or_default()
                    .push(volume);
            }
        }
        for ((task, _), volumes) in groups {
            let failure = match self.task(task, &volumes) {
                Ok(()) => None,
                Err(Blocker::Fault(fault)) if fault.is_lasting() => Some(fault.message),
                Err(blocker) => {
                    let why = blocker.message();
                    for volume in volumes.iter().filter(|_| !why.is_empty()) {
                        self.plan
                            .statuses
                            .entry(volume.id)
                            .and_modify(|status| status.message.clone_from(&why));
                    }
                    continue;
                }
            };
            self.plan.tasks.extend(volumes.iter().map(|volume| {
                (volume.id, TaskEnd { number: task.number, failure: failure.clone(), is_quiesced: false })
            }));
        }
    }

    fn task(&mut self, task: Task, volumes: &[&'a Volume]) -> Result<(), Blocker> {
        // A revert may have changed some of its volumes already, so it is never given up, whatever has gone wrong.
        let is_final = |blocker| match blocker {
            Blocker::Fault(fault) if task.verb == Verb::Revert => Blocker::Waiting(fault.message),
            blocker => blocker,
        };
        // Once the scheduler may have heard of a failure, the task is not tried again, even if the VM has stopped since.
        if let Some(past) = self.history.past_task(task, volumes.iter().map(|volume| volume.id))
            && let Err(fault) = &past.result
            && (fault.is_lasting() || (task.verb != Verb::Revert && past.times >= TRIES))
        {
            return Err(Fault::lasting(fault).into());
        }
        if task.verb == Verb::Revert && !volumes.iter().all(|volume| self.is_revert_stored(volume)) {
            return Err(Blocker::unstored());
        }
        let mut holder = None::<&Domain>;
        let mut open = Vec::new();
        let mut closed = Vec::new();
        for volume in volumes {
            let (source, _) =
                self.disks.get(&volume.id).cloned().ok_or_else(Blocker::quietly)?.map_err(is_final)?;
            let entry = (self.pool_of(volume)?, (*volume).clone());
            match self.holder(&source)? {
                None => closed.push(entry),
                Some(domain) if holder.replace(domain).is_none_or(|other| other.id == domain.id) => {
                    open.push(entry)
                }
                Some(_) => {
                    return Err(Blocker::Waiting("waiting for another VM to let go of a volume".to_owned()));
                }
            }
        }
        let user = volumes.iter().find_map(|volume| self.lookup.users.get(&volume.id)).copied();
        let open = match holder {
            None => None,
            Some(domain) => {
                let own = self
                    .lookup
                    .vms
                    .get(&domain.id)
                    .and_then(|vm| self.own_domain(self.hypervisor().ok()?, vm));
                let Some((_, mark)) = own else { return Err(is_final(self.in_use(domain, None))) };
                if task.verb == Verb::Revert
                    || domain.is_held
                    || !matches!(domain.state, RunState::Running | RunState::Paused | RunState::PausedByDisk)
                {
                    return Err(Blocker::quietly());
                }
                Some(((domain.id, mark), open))
            }
        };
        let subject = holder
            .map(|domain| domain.id)
            .or(user.map(|vm| vm.id))
            .or(volumes.first().map(|volume| volume.id))
            .ok_or_else(Blocker::quietly)?;
        if self.is_frozen(subject) || user.is_some_and(|vm| self.is_yielded(vm)) {
            return Err(Blocker::quietly());
        }
        let mut actions =
            user.filter(|_| open.is_none()).map(|vm| self.claims(vm)).transpose()?.unwrap_or_default();
        let unmoved_firmware = user.and_then(|vm| self.unmoved_firmware(vm));
        actions.push(Action::Snapshot(Box::new(SnapshotWork { task, open, closed, unmoved_firmware })));
        let action = Action::InOrder(actions);
        if self.history.past(subject, &action).is_some_and(|past| past.result.is_ok()) {
            return Ok(());
        }
        Err(self.attempt(subject, None, action, ""))
    }
}
