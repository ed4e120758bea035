//! Plans the source's end of a move.
//!
//! From the moment that it has begun until it has recorded an abort, nothing else touches what moves. It sends once:
//! whatever stops that short of the handover, a restart of the agent included, is an abort.

use std::net::SocketAddr;
use std::path::PathBuf;

use hostler_api::wire::MoveStatus;
use hostler_drivers::Fault;
use hostler_drivers::vm::{DeviceModels, Mark, Operation, RunState};
use hostler_drivers::volume::Pool;
use hostler_model::assigned::{Duty, Epoch, Goal, Move, Volume};
use hostler_model::value::{ByteSize, Id};

use super::{Action, Blocker, Planner, TrackedNic};
use crate::stored::Entry;

#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    pub migration: Id,
    pub address: SocketAddr,
    /// The fingerprint of its public key.
    pub key: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Transfer {
    pub peer: Peer,
    /// The epoch that the destination will own it with.
    pub epoch: Epoch,
    pub bandwidth: Option<ByteSize>,
    /// The VM's id and folder. `None` for a volume that moves on its own.
    pub vm: Option<(Id, PathBuf)>,
    /// The mark of the VM's domain, if it is running.
    pub live: Option<Mark>,
    pub volumes: Vec<(Pool, Volume)>,
    /// The local volumes that no domain has open, and so are sent as files.
    pub at_rest: Vec<Id>,
    pub tracked_nics: Vec<TrackedNic>,
}

impl Planner<'_> {
    /// Whether a VM or a volume has to be left just as it is.
    pub(super) fn is_frozen(&self, id: Id) -> bool {
        let is_bound = |migration: &Move| {
            matches!(migration.duty, Duty::Send { .. } | Duty::Abort)
                && (migration.subject() == id || migration.volumes.iter().any(|volume| volume.id == id))
                && !matches!(self.observed.ledger.get(&migration.id), None | Some(Entry::Aborted(_)))
        };
        self.desired.assignment.moves.iter().any(is_bound) || self.lookup.sending.contains(&id)
    }

    pub(super) fn departure(&mut self, migration: &Move) {
        let status = match (&migration.duty, self.observed.ledger.get(&migration.id)) {
            (Duty::Leave { erase }, _) => self.clear_away(migration, *erase, |epoch| epoch < migration.epoch),
            (Duty::Send { .. } | Duty::Abort, Some(Entry::HandedOver)) => Ok(MoveStatus::HandedOver),
            (Duty::Send { .. } | Duty::Abort, Some(Entry::Aborted(why))) => {
                Ok(MoveStatus::Aborted(why.clone()))
            }
            (Duty::Send { .. } | Duty::Abort, Some(Entry::Unreadable)) => Err(unreadable()),
            (Duty::Send { .. } | Duty::Abort, entry) => self.send(migration, entry.is_some()),
            _ => return,
        };
        self.plan
            .moves
            .insert(migration.id, status.unwrap_or_else(|blocker| MoveStatus::Working(blocker.message())));
    }

    fn send(&mut self, migration: &Move, has_begun: bool) -> Result<MoveStatus, Blocker> {
        let subject = migration.subject();
        self.plan.sending.extend((migration.duty != Duty::Abort).then_some(migration.id));
        if self.history.busy.get(&subject).and_then(Action::transfers).is_some() {
            let (done, total) = self.observed.sent.get(&migration.id).copied().unwrap_or_default();
            return Ok(MoveStatus::Sending { done, total });
        }
        if !self.observed.is_stored {
            return Err(Blocker::quietly());
        }
        let why = match &migration.duty {
            Duty::Send { .. } if has_begun => self
                .history
                .last_fault(subject)
                .map_or("the source's agent was restarted".to_owned(), ToString::to_string),
            Duty::Send { peer, address, bandwidth } => {
                let peer = Peer { migration: migration.id, address: *address, key: peer.clone() };
                match self.transfer(migration, peer, *bandwidth) {
                    Ok(action) => return Err(self.attempt(subject, None, action, "")),
                    Err(Blocker::Fault(fault) | Blocker::Blind(fault)) => fault.message,
                    Err(waiting) => return Err(waiting),
                }
            }
            _ => "it was cancelled".to_owned(),
        };
        Err(self.attempt(migration.id, None, Action::Record(migration.id, Entry::Aborted(why)), ""))
    }

    fn transfer(&self, migration: &Move, peer: Peer, bandwidth: Option<ByteSize>) -> Result<Action, Blocker> {
        let hypervisor = self.hypervisor()?;
        let domain = migration.vm.as_ref().and_then(|vm| Some((vm, self.own_domain(hypervisor, vm)?)));
        let live = match domain {
            None => None,
            Some((vm, _)) if vm.goal != Goal::Run => {
                return Err(Blocker::Waiting("waiting for it to stop".to_owned()));
            }
            Some((vm, (domain, mark))) => match domain.state {
                _ if domain.is_held || mark.epoch < vm.ownership.since => return Err(Blocker::quietly()),
                RunState::Running if !domain.hardware.pci.is_empty() => {
                    return Err(
                        Fault::lasting("it still has PCI devices of its node; restart it first").into()
                    );
                }
                // The destination has made the kind of tap that the spec calls for.
                RunState::Running
                    if !vm.nics.is_empty()
                        && domain.hardware.models.is_multiqueue() != DeviceModels::of(vm).is_multiqueue() =>
                {
                    return Err(
                        Fault::lasting("its new NICs are waiting for a restart; restart it first").into()
                    );
                }
                RunState::Running => Some(mark),
                RunState::Panicked => return Err(Fault::passing("its guest has panicked").into()),
                RunState::Paused | RunState::PausedByDisk => {
                    return Err(Fault::passing("it is paused").into());
                }
                RunState::Launching | RunState::Abandoned | RunState::Migrating | RunState::Stalled => {
                    return Err(Blocker::quietly());
                }
            },
        };
        let mut actions = vec![Action::Record(migration.id, Entry::Begun)];
        let mut volumes = Vec::new();
        let mut at_rest = Vec::new();
        for volume in &migration.volumes {
            let (source, _) = self.disks.get(&volume.id).cloned().ok_or_else(Blocker::quietly)??;
            let pool = self.pool_of(volume)?;
            match self.open_in(&source) {
                Some(holder) if holder.id != migration.subject() => return Err(self.in_use(holder, None)),
                Some(_) if volume.location.is_local() && volume.has_snapshots => {
                    return Err(Fault::lasting(format!(
                        "a live copy would lose the snapshots of volume \"{}\"",
                        volume.name
                    ))
                    .into());
                }
                None if volume.location.is_local() => at_rest.push(volume.id),
                _ => {}
            }
            if !volume.location.is_local() {
                actions.push(Action::Claim(pool.clone(), volume.clone(), migration.source_epoch));
            }
            volumes.push((pool, volume.clone()));
        }
        let vm = migration.vm.as_ref().map(|vm| (vm.id, self.setup.folders.of_vm(vm)));
        let tracked_nics = migration.vm.iter().flat_map(|vm| self.tracked_nics(vm)).collect();
        let transfer = Transfer {
            peer: peer.clone(),
            epoch: migration.epoch,
            bandwidth,
            vm,
            live,
            volumes,
            at_rest,
            tracked_nics,
        };
        actions.extend([
            Action::Transfer(Box::new(transfer)),
            Action::Record(migration.id, Entry::HandedOver),
            Action::NotifyHandover(peer),
        ]);
        Ok(Action::InOrder(actions))
    }

    /// Ends the domain of a move, if its epoch `is_meant`, and with `erase` removes this end's files.
    pub(super) fn clear_away(
        &mut self,
        migration: &Move,
        erase: bool,
        is_meant: impl Fn(Epoch) -> bool,
    ) -> Result<MoveStatus, Blocker> {
        let hypervisor = self.hypervisor()?;
        if let Some(vm) = &migration.vm {
            if let Some((_, mark)) = self.own_domain(hypervisor, vm).filter(|(_, mark)| is_meant(mark.epoch))
            {
                // This is a step of the move and not of the VM, so that a clean-up which came before it is done again.
                let destroy = Action::Operate { vm: vm.id, mark, operation: Operation::Destroy };
                return Err(self.attempt(migration.id, None, destroy, ""));
            }
            if self
                .history
                .busy
                .get(&vm.id)
                .and_then(Action::starts)
                .is_some_and(|start| is_meant(start.mark().epoch))
            {
                return Err(Blocker::quietly());
            }
        }
        // An older assignment would have a source use these files again. A destination's copy may be just what has
        // filled the disk, so that no assignment can be stored until it is gone.
        let may_erase = erase && (self.observed.is_stored || migration.duty == Duty::Discard);
        let is_in_use = migration.volumes.iter().any(|volume| self.history.busy.contains_key(&volume.id));
        if !may_erase || is_in_use {
            return Err(Blocker::quietly());
        }
        let pool = self.setup.local_pool();
        let local = migration.volumes.iter().filter(|volume| volume.location.is_local());
        let mut actions: Vec<_> = local.map(|volume| Action::Erase(pool.clone(), volume.clone())).collect();
        let is_back = |vm: Id| {
            self.vms.iter().any(|own| own.id == vm)
                || self
                    .migration(vm, |duty| matches!(duty, Duty::Receive { .. } | Duty::Leave { erase: false }))
                    .is_some()
        };
        let forgotten = migration.vm.iter().filter(|vm| !is_back(vm.id));
        actions
            .extend(forgotten.map(|vm| Action::Forget { vm: vm.id, folder: self.setup.folders.of_vm(vm) }));
        self.clean_up(migration.id, None, Action::InOrder(actions))?;
        // libvirt may have been launching a domain just then, which the next look shows.
        if self.is_busy(migration.id) || !self.observed.is_stored {
            Err(Blocker::quietly())
        } else {
            Ok(MoveStatus::Cleared)
        }
    }
}

pub(super) fn unreadable() -> Blocker {
    Blocker::Waiting("its record of the move is damaged".to_owned())
}
