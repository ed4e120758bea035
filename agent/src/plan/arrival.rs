//! Plans the destination's end of a move. Once it has recorded `Received`, what has moved is planned as its own.

use std::path::PathBuf;

use hostler_api::wire::{MoveStatus, State};
use hostler_drivers::Fault;
use hostler_drivers::vm::RunState;
use hostler_drivers::volume::Pool;
use hostler_model::assigned::{Duty, Epoch, Goal, Move, Vm, Volume};
use hostler_model::kinds::Image;
use hostler_model::value::Id;

use super::departure::unreadable;
use super::{Action, Blocker, Observed, Planner, TrackedNic};
use crate::stored::Entry;

/// What one peer may send.
#[derive(Clone, Debug, PartialEq)]
pub struct Arrival {
    /// The fingerprint of the peer's public key.
    pub key: String,
    pub epoch: Epoch,
    pub source_epoch: Epoch,
    /// The VM's id and folder. `None` for a volume that moves on its own.
    pub vm: Option<(Id, PathBuf)>,
    pub volumes: Vec<(Pool, Volume)>,
    pub firmware_volume: Option<Id>,
    pub cdroms: Vec<Image>,
    pub tracked_nics: Vec<TrackedNic>,
}

/// Whether the move lets this node run what it brings.
pub(super) fn is_gained(migration: &Move, observed: &Observed) -> bool {
    match (&migration.duty, observed.ledger.get(&migration.id)) {
        (Duty::Receive { .. } | Duty::TakeOver | Duty::Refuse, Some(Entry::Received)) => true,
        (Duty::TakeOver, None) => observed.is_stored,
        _ => false,
    }
}

impl<'a> Planner<'a> {
    /// The VMs that may yet be handed over, and so need their NICs ready. A step that is under way may still take over one
    /// that the node has been asked to refuse.
    pub(super) fn expected_vms(&self) -> impl Iterator<Item = &'a Vm> + use<'a> {
        let observed = self.observed;
        let moves = self.desired.assignment.moves.iter();
        moves
            .filter(move |migration| {
                let is_open = match migration.duty {
                    Duty::Refuse => observed.ledger.get(&migration.id) != Some(&Entry::Refused),
                    _ => matches!(migration.duty, Duty::Receive { .. }),
                };
                is_open && !is_gained(migration, observed)
            })
            .filter_map(|migration| migration.vm.as_ref())
    }

    pub(super) fn arrival(&mut self, migration: &Move) {
        let status = match (&migration.duty, self.observed.ledger.get(&migration.id)) {
            (Duty::Send { .. } | Duty::Abort | Duty::Yield | Duty::Leave { .. }, _) => return,
            // The source was given up for lost before this node could speak. Its copy may be the only one.
            (Duty::Discard, Some(Entry::Received | Entry::Unreadable)) => Ok(MoveStatus::Cleared),
            (Duty::Discard, _) => self.clear_away(migration, true, |epoch| epoch == migration.epoch),
            (_, Some(Entry::Received)) => Ok(MoveStatus::Received),
            (_, Some(Entry::Refused)) => Ok(MoveStatus::Refused),
            (_, Some(Entry::Unreadable)) => Err(unreadable()),
            _ if !self.observed.is_stored => Err(Blocker::quietly()),
            (Duty::Refuse, _) => Err(self.record(migration, Entry::Refused)),
            (Duty::TakeOver, _) => self.take_over(migration),
            (Duty::Receive { .. }, None) => {
                self.prepare(migration).and_then(|()| Err(self.record(migration, Entry::Begun)))
            }
            (Duty::Receive { peer }, Some(_)) => self.receive(migration, peer),
        };
        let status = status.unwrap_or_else(|blocker| match blocker {
            Blocker::Fault(fault) if fault.is_lasting() => MoveStatus::Failed(fault.message),
            blocker => MoveStatus::Working(blocker.message()),
        });
        self.plan.moves.insert(migration.id, status);
    }

    fn record(&mut self, migration: &Move, entry: Entry) -> Blocker {
        self.attempt(migration.id, None, Action::Record(migration.id, entry), "")
    }

    fn take_over(&mut self, migration: &Move) -> Result<MoveStatus, Blocker> {
        let vm = migration.vm.as_ref().ok_or_else(Blocker::quietly)?;
        if vm.goal != Goal::Run {
            let claims = self.claims(vm)?;
            let actions = claims.into_iter().chain([Action::Record(migration.id, Entry::Received)]);
            return Err(self.attempt(migration.id, None, Action::InOrder(actions.collect()), ""));
        }
        let status = self.plan.statuses.get(&vm.id).ok_or_else(Blocker::quietly)?;
        Err(Fault::lasting_if(status.state == State::Failed, &status.message).into())
    }

    /// Makes the blank disks and the NICs. Any fault here ends the move, since that loses nothing.
    fn prepare(&mut self, migration: &Move) -> Result<(), Blocker> {
        let hypervisor = self.hypervisor()?;
        let mut blockers = Vec::new();
        if let Some(vm) = &migration.vm {
            hypervisor.virtualization.clone()?;
            if hypervisor.domains.contains_key(&vm.id) {
                return Err(Blocker::Waiting("waiting for an earlier domain of it to end".to_owned()));
            }
            blockers.extend(vm.nics.iter().filter_map(|nic| self.wired(nic).err()));
            if vm.goal == Goal::Run {
                blockers.extend(self.await_cdroms(vm));
            }
        }
        for volume in &migration.volumes {
            let pool = self.pool_of(volume)?;
            match self.find(volume, &pool) {
                Ok(None) if volume.location.is_local() => {
                    let blank = Volume { image: None, ..volume.clone() };
                    blockers.push(self.attempt(
                        volume.id,
                        Some(&pool),
                        Action::Create(pool.clone(), blank),
                        "",
                    ));
                }
                // The source may still be making a volume on a share. It is looked for when the source calls.
                Ok(_) => blockers.extend(self.is_busy(volume.id).then(Blocker::quietly)),
                Err(blocker) => blockers.push(blocker),
            }
        }
        match blockers.into_iter().max_by_key(|blocker| matches!(blocker, Blocker::Fault(_))) {
            Some(Blocker::Fault(fault)) => Err(Fault::lasting(fault).into()),
            blocker => blocker.map_or(Ok(()), Err),
        }
    }

    fn receive(&mut self, migration: &Move, key: &str) -> Result<MoveStatus, Blocker> {
        if self.observed.handed_over.contains(&migration.id) {
            return Err(self.record(migration, Entry::Received));
        }
        let running = migration.vm.as_ref().filter(|vm| vm.goal == Goal::Run);
        self.plan.downloads.extend(running.into_iter().flat_map(|vm| vm.hardware.downloads()).cloned());
        let with_pool = |volume: &Volume| Ok((self.pool_of(volume)?, volume.clone()));
        let arrival = Arrival {
            key: key.to_owned(),
            epoch: migration.epoch,
            source_epoch: migration.source_epoch,
            vm: migration.vm.as_ref().map(|vm| (vm.id, self.setup.folders.of_vm(vm))),
            volumes: migration.volumes.iter().map(with_pool).collect::<Result<_, Fault>>()?,
            firmware_volume: migration.vm.as_ref().and_then(|vm| vm.firmware_volume),
            tracked_nics: running.map(|vm| self.tracked_nics(vm)).unwrap_or_default(),
            cdroms: running.map(|vm| vm.hardware.cdroms.clone()).unwrap_or_default(),
        };
        self.plan.arrivals.insert(migration.id, arrival);
        let domain = migration.vm.as_ref().and_then(|vm| self.own_domain(self.hypervisor().ok()?, vm));
        match &self.observed.listening {
            _ if domain.is_some_and(|(domain, mark)| {
                (mark.epoch, domain.state) == (migration.epoch, RunState::Paused)
            }) =>
            {
                Ok(MoveStatus::Arrived)
            }
            Some(Ok(moves)) if moves.contains(&migration.id) => Ok(MoveStatus::Listening),
            Some(Err(fault)) => Err(Fault::lasting(fault).into()),
            _ => Err(Blocker::quietly()),
        }
    }
}
