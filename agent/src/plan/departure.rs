//! Plans the source's end of a move.
//!
//! From the moment that it has begun until it has recorded an abort, nothing else touches what moves. It sends once:
//! whatever stops that short of the handover, a restart of the agent included, is an abort.

use std::net::SocketAddr;
use std::path::PathBuf;

use hostler_api::wire::MoveStatus;
use hostler_drivers::Fault;
use hostler_drivers::vm::{Mark, Operation, RunState};
use hostler_drivers::volume::Pool;
use hostler_model::assigned::{Duty, Epoch, Goal, Move, Volume};
use hostler_model::value::{ByteSize, Id};

use super::{Action, Hold, Planner};
use crate::ledger::Entry;

#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    pub way: Id,
    pub address: SocketAddr,
    /// The fingerprint of its public key.
    pub key: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Transfer {
    pub peer: Peer,
    /// That of the destination.
    pub epoch: Epoch,
    pub bandwidth: Option<ByteSize>,
    /// With its folder.
    pub vm: Option<(Id, PathBuf)>,
    /// The domain, if it is running.
    pub live: Option<Mark>,
    pub volumes: Vec<(Pool, Volume)>,
    /// The local volumes that no domain has open, and so are sent as files.
    pub at_rest: Vec<Id>,
}

impl Planner<'_> {
    /// Whether a VM or a volume has to be left just as it is.
    pub(super) fn is_frozen(&self, id: Id) -> bool {
        let is_bound = |way: &Move| {
            matches!(way.duty, Duty::Send { .. } | Duty::Abort)
                && (way.subject() == id || way.volumes.iter().any(|volume| volume.id == id))
                && !matches!(self.observed.ledger.get(&way.id), None | Some(Entry::Aborted(_)))
        };
        self.desired.assignment.moves.iter().any(is_bound) || self.lookup.sending.contains(&id)
    }

    pub(super) fn departure(&mut self, way: &Move) {
        let status = match (&way.duty, self.observed.ledger.get(&way.id)) {
            (Duty::Leave { erase }, _) => self.clear_away(way, *erase, |epoch| epoch < way.epoch),
            (Duty::Send { .. } | Duty::Abort, Some(Entry::HandedOver)) => Ok(MoveStatus::HandedOver),
            (Duty::Send { .. } | Duty::Abort, Some(Entry::Aborted(why))) => {
                Ok(MoveStatus::Aborted(why.clone()))
            }
            (Duty::Send { .. } | Duty::Abort, Some(Entry::Unreadable)) => Err(unreadable()),
            (Duty::Send { .. } | Duty::Abort, entry) => self.send(way, entry.is_some()),
            _ => return,
        };
        self.plan.moves.insert(way.id, status.unwrap_or_else(|hold| MoveStatus::Working(hold.message())));
    }

    fn send(&mut self, way: &Move, has_begun: bool) -> Result<MoveStatus, Hold> {
        let subject = way.subject();
        self.plan.sending.extend((way.duty != Duty::Abort).then_some(way.id));
        if self.history.busy.get(&subject).and_then(Action::transfers).is_some() {
            let (done, total) = self.observed.sent.get(&way.id).copied().unwrap_or_default();
            return Ok(MoveStatus::Sending { done, total });
        }
        if !self.observed.is_stored {
            return Err(Hold::quietly());
        }
        let why = match &way.duty {
            Duty::Send { .. } if has_begun => self
                .history
                .last_fault(subject)
                .map_or("the source's agent was restarted".to_owned(), ToString::to_string),
            Duty::Send { peer, address, bandwidth } => {
                let peer = Peer { way: way.id, address: *address, key: peer.clone() };
                match self.transfer(way, peer, *bandwidth) {
                    Ok(action) => return Err(self.attempt(subject, None, action, "")),
                    Err(Hold::Fault(fault) | Hold::Blind(fault)) => fault.message,
                    Err(waiting) => return Err(waiting),
                }
            }
            _ => "it was cancelled".to_owned(),
        };
        Err(self.attempt(way.id, None, Action::Record(way.id, Entry::Aborted(why)), ""))
    }

    fn transfer(&self, way: &Move, peer: Peer, bandwidth: Option<ByteSize>) -> Result<Action, Hold> {
        let hypervisor = self.hypervisor()?;
        let domain = way.vm.as_ref().and_then(|vm| Some((vm, self.own_domain(hypervisor, vm)?)));
        let live = match domain {
            None => None,
            Some((vm, _)) if vm.goal != Goal::Run => {
                return Err(Hold::Waiting("waiting for it to stop".to_owned()));
            }
            Some((vm, (domain, mark))) => match domain.state {
                _ if domain.is_held || mark.epoch < vm.tenure.since => return Err(Hold::quietly()),
                RunState::Running => Some(mark),
                RunState::Paused | RunState::PausedByDisk => {
                    return Err(Fault::passing("it is paused").into());
                }
                RunState::Launching | RunState::Abandoned | RunState::Migrating | RunState::Stalled => {
                    return Err(Hold::quietly());
                }
            },
        };
        let (mut actions, mut volumes, mut at_rest) =
            (vec![Action::Record(way.id, Entry::Begun)], Vec::new(), Vec::new());
        for volume in &way.volumes {
            let (path, _) = self.disks.get(&volume.id).cloned().ok_or_else(Hold::quietly)??;
            let pool = self.setup.pool(&self.desired.assignment, volume.share)?;
            match self.open_in(&path) {
                Some(holder) if holder.id != way.subject() => return Err(self.in_use(holder, None)),
                Some(_) if volume.share.is_none() && volume.has_snapshots => {
                    return Err(Fault::lasting(format!(
                        "a live copy would lose the snapshots of volume \"{}\"",
                        volume.name
                    ))
                    .into());
                }
                None if volume.share.is_none() => at_rest.push(volume.id),
                _ => {}
            }
            actions
                .extend(volume.share.map(|_| Action::Claim(pool.clone(), volume.clone(), way.source_epoch)));
            volumes.push((pool, volume.clone()));
        }
        let vm = way.vm.as_ref().map(|vm| (vm.id, self.setup.folders.of_vm(vm)));
        let transfer =
            Transfer { peer: peer.clone(), epoch: way.epoch, bandwidth, vm, live, volumes, at_rest };
        actions.extend([
            Action::Transfer(Box::new(transfer)),
            Action::Record(way.id, Entry::HandedOver),
            Action::Tell(peer),
        ]);
        Ok(Action::InOrder(actions))
    }

    /// Ends the domain of a move, if its epoch `is_meant`, and with `erase` removes this end's files.
    pub(super) fn clear_away(
        &mut self,
        way: &Move,
        erase: bool,
        is_meant: impl Fn(Epoch) -> bool,
    ) -> Result<MoveStatus, Hold> {
        let hypervisor = self.hypervisor()?;
        if let Some(vm) = &way.vm {
            if let Some((_, mark)) = self.own_domain(hypervisor, vm).filter(|(_, mark)| is_meant(mark.epoch))
            {
                // As a step of the move, so that a clean-up which came before it is done again.
                let destroy = Action::Operate { vm: vm.id, mark, operation: Operation::Destroy };
                return Err(self.attempt(way.id, None, destroy, ""));
            }
            if self
                .history
                .busy
                .get(&vm.id)
                .and_then(Action::starts)
                .is_some_and(|start| is_meant(start.mark().epoch))
            {
                return Err(Hold::quietly());
            }
        }
        // An older assignment would have a source use these files again. A destination's copy may be just what has
        // filled the disk, so that no assignment can be stored until it is gone.
        let may_erase = erase && (self.observed.is_stored || way.duty == Duty::Discard);
        let is_in_use = way.volumes.iter().any(|volume| self.history.busy.contains_key(&volume.id));
        if !may_erase || is_in_use {
            return Err(Hold::quietly());
        }
        let pool = self.setup.local_pool();
        let local = way.volumes.iter().filter(|volume| volume.share.is_none());
        let mut actions: Vec<_> = local.map(|volume| Action::Erase(pool.clone(), volume.clone())).collect();
        let is_back = |vm: Id| {
            self.vms.iter().any(|own| own.id == vm)
                || self
                    .way(vm, |duty| matches!(duty, Duty::Receive { .. } | Duty::Leave { erase: false }))
                    .is_some()
        };
        let forgotten = way.vm.iter().filter(|vm| !is_back(vm.id));
        actions
            .extend(forgotten.map(|vm| Action::Forget { vm: vm.id, folder: self.setup.folders.of_vm(vm) }));
        self.clean_up(way.id, None, Action::InOrder(actions))?;
        // libvirt may have been launching a domain just then, which the next look shows.
        if self.is_busy(way.id) || !self.observed.is_stored {
            Err(Hold::quietly())
        } else {
            Ok(MoveStatus::Cleared)
        }
    }
}

pub(super) fn unreadable() -> Hold {
    Hold::Waiting("its record of the move is damaged".to_owned())
}
