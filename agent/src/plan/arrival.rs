//! Plans the destination's end of a move. Once it has recorded `Received`, what has moved is planned as its own.

use std::path::PathBuf;

use hostler_api::wire::{MoveStatus, State};
use hostler_drivers::Fault;
use hostler_drivers::vm::RunState;
use hostler_drivers::volume::Pool;
use hostler_model::assigned::{Duty, Epoch, Goal, Move, Vm, Volume};
use hostler_model::value::Id;

use super::departure::unreadable;
use super::{Action, Hold, Observed, Planner};
use crate::ledger::Entry;

/// What one peer may send.
#[derive(Clone, Debug, PartialEq)]
pub struct Arrival {
    /// The fingerprint of its public key.
    pub key: String,
    pub epoch: Epoch,
    pub source_epoch: Epoch,
    /// With its folder.
    pub vm: Option<(Id, PathBuf)>,
    pub volumes: Vec<(Pool, Volume)>,
}

/// Whether the move lets this node run what it brings.
pub(super) fn is_gained(way: &Move, observed: &Observed) -> bool {
    match (&way.duty, observed.ledger.get(&way.id)) {
        (Duty::Receive { .. } | Duty::TakeOver | Duty::Refuse, Some(Entry::Received)) => true,
        (Duty::TakeOver, None) => observed.is_stored,
        _ => false,
    }
}

impl<'a> Planner<'a> {
    /// The VMs that may yet be handed over, and so need their NICs ready.
    pub(super) fn expected_vms(&self) -> impl Iterator<Item = &'a Vm> + use<'a> {
        let observed = self.observed;
        let moves = self.desired.assignment.moves.iter();
        moves
            .filter(move |way| matches!(way.duty, Duty::Receive { .. }) && !is_gained(way, observed))
            .filter_map(|way| way.vm.as_ref())
    }

    pub(super) fn arrival(&mut self, way: &Move) {
        let status = match (&way.duty, self.observed.ledger.get(&way.id)) {
            (Duty::Send { .. } | Duty::Abort | Duty::Yield | Duty::Leave { .. }, _) => return,
            // The source was given up for lost before this node could speak. Its copy may be the only one.
            (Duty::Discard, Some(Entry::Received | Entry::Unreadable)) => Ok(MoveStatus::Cleared),
            (Duty::Discard, _) => self.clear_away(way, true, |epoch| epoch == way.epoch),
            (_, Some(Entry::Received)) => Ok(MoveStatus::Received),
            (_, Some(Entry::Refused)) => Ok(MoveStatus::Refused),
            (_, Some(Entry::Unreadable)) => Err(unreadable()),
            _ if !self.observed.is_stored => Err(Hold::quietly()),
            (Duty::Refuse, _) => Err(self.record(way, Entry::Refused)),
            (Duty::TakeOver, _) => self.take_over(way),
            (Duty::Receive { .. }, None) => {
                self.prepare(way).and_then(|()| Err(self.record(way, Entry::Begun)))
            }
            (Duty::Receive { peer }, Some(_)) => self.receive(way, peer),
        };
        let status = status.unwrap_or_else(|hold| match hold {
            Hold::Fault(fault) if fault.lasting => MoveStatus::Failed(fault.message),
            hold => MoveStatus::Working(hold.message()),
        });
        self.plan.moves.insert(way.id, status);
    }

    fn record(&mut self, way: &Move, entry: Entry) -> Hold {
        self.attempt(way.id, None, Action::Record(way.id, entry), "")
    }

    fn take_over(&mut self, way: &Move) -> Result<MoveStatus, Hold> {
        let vm = way.vm.as_ref().ok_or_else(Hold::quietly)?;
        if vm.goal != Goal::Run {
            let claims = self.claims(vm)?;
            let actions = claims.into_iter().chain([Action::Record(way.id, Entry::Received)]);
            return Err(self.attempt(way.id, None, Action::InOrder(actions.collect()), ""));
        }
        let status = self.plan.statuses.get(&vm.id).ok_or_else(Hold::quietly)?;
        Err(Fault { message: status.message.clone(), lasting: status.state == State::Failed }.into())
    }

    /// A fault here costs only the move, so every one ends it.
    fn prepare(&mut self, way: &Move) -> Result<(), Hold> {
        let hypervisor = self.hypervisor()?;
        let mut holds = Vec::new();
        if let Some(vm) = &way.vm {
            hypervisor.virtualization.clone()?;
            if hypervisor.domains.contains_key(&vm.id) {
                return Err(Hold::Waiting("waiting for an earlier domain of it to end".to_owned()));
            }
            holds.extend(vm.nics.iter().filter_map(|nic| self.wired(nic).err()));
        }
        for volume in &way.volumes {
            let pool = self.setup.pool(&self.desired.assignment, volume.share)?;
            match self.find(volume, &pool) {
                Ok(None) if volume.share.is_none() => {
                    let blank = Volume { image: None, ..volume.clone() };
                    holds.push(self.attempt(volume.id, Some(&pool), Action::Create(pool.clone(), blank), ""));
                }
                // The source may still be making one on a share. It is looked for when the source calls.
                Ok(_) => holds.extend(self.is_busy(volume.id).then(Hold::quietly)),
                Err(hold) => holds.push(hold),
            }
        }
        match holds.into_iter().max_by_key(|hold| matches!(hold, Hold::Fault(_))) {
            Some(Hold::Fault(fault)) => Err(Fault::lasting(fault).into()),
            hold => hold.map_or(Ok(()), Err),
        }
    }

    fn receive(&mut self, way: &Move, key: &str) -> Result<MoveStatus, Hold> {
        if self.observed.told.contains(&way.id) {
            return Err(self.record(way, Entry::Received));
        }
        let with_pool =
            |volume: &Volume| Ok((self.setup.pool(&self.desired.assignment, volume.share)?, volume.clone()));
        let arrival = Arrival {
            key: key.to_owned(),
            epoch: way.epoch,
            source_epoch: way.source_epoch,
            vm: way.vm.as_ref().map(|vm| (vm.id, self.setup.folders.of_vm(vm))),
            volumes: way.volumes.iter().map(with_pool).collect::<Result<_, Fault>>()?,
        };
        self.plan.arrivals.insert(way.id, arrival);
        let domain = way.vm.as_ref().and_then(|vm| self.own_domain(self.hypervisor().ok()?, vm));
        match &self.observed.listening {
            _ if domain.is_some_and(|(domain, mark)| {
                (mark.epoch, domain.state) == (way.epoch, RunState::Paused)
            }) =>
            {
                Ok(MoveStatus::Arrived)
            }
            Some(Ok(moves)) if moves.contains(&way.id) => Ok(MoveStatus::Listening),
            Some(Err(fault)) => Err(Fault::lasting(fault).into()),
            _ => Err(Hold::quietly()),
        }
    }
}
