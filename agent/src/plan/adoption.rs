//! Plans the adoption of a libvirt domain.
//!
//! The guest is paused from before the ledger says `Copied` until it says `HandedOver` or `Aborted`. So its old disks and
//! their copies both hold every acknowledged write, for as long as it is unknown which of them count.

use std::path::PathBuf;

use hostler_api::wire::MoveStatus;
use hostler_drivers::firmware::FirmwareState;
use hostler_drivers::vm::{Mark, Operation, Takeover};
use hostler_drivers::volume::Pool;
use hostler_model::adoption::Adoption;
use hostler_model::assigned::{Vm, Volume};
use hostler_model::value::{ByteSize, Id};

use super::departure::unreadable;
use super::{Action, Blocker, Planner};
use crate::stored::Entry;

#[derive(Clone, Debug, PartialEq)]
pub struct DomainCopy {
    /// The id of the adoption.
    pub id: Id,
    pub takeover: Takeover,
    /// Where its UEFI variables and its TPM's state go.
    pub firmware: FirmwareState,
    /// The VM's folder.
    pub folder: PathBuf,
}

impl Planner<'_> {
    /// Whether the VM's domain is still libvirt's, and its volumes are only unfinished copies.
    pub(super) fn is_unadopted(&self, vm: &Vm) -> bool {
        // While the step is under way, what has been seen of the domain may be from before it.
        let mut under_way = self.history.busy.get(&vm.id).into_iter().flat_map(Action::parts);
        vm.adoption.as_ref().is_some_and(|own| self.observed.ledger.get(&own.id) != Some(&Entry::HandedOver))
            || under_way.any(|part| matches!(part, Action::TakeDomain(_)))
    }

    /// Returns what the VM waits for, unless it has been adopted.
    pub(super) fn adoption(&mut self, vm: &Vm) -> Option<Blocker> {
        let own = vm.adoption.as_deref()?;
        let (status, waiting) = match self.observed.ledger.get(&own.id) {
            _ if !self.is_unadopted(vm) => (MoveStatus::HandedOver, None),
            Some(Entry::HandedOver) => (MoveStatus::Working(String::new()), Some(String::new())),
            Some(Entry::Aborted(why)) => (MoveStatus::Aborted(why.clone()), Some(String::new())),
            entry => {
                self.plan.sending.extend((!own.is_called_off).then_some(own.id));
                let message = match self.observed.sent.get(&own.id) {
                    Some((done, total)) if self.history.busy.contains_key(&vm.id) => {
                        format!(
                            "copying its disks: {} of {}",
                            ByteSize(*done).human(),
                            ByteSize(*total).human()
                        )
                    }
                    _ => self.advance_adoption(vm, own, entry).unwrap_or_else(|blocker| blocker).message(),
                };
                (MoveStatus::Working(message.clone()), Some(message))
            }
        };
        self.plan.moves.insert(own.id, status);
        waiting.map(Blocker::Waiting)
    }

    fn advance_adoption(
        &mut self,
        vm: &Vm,
        own: &Adoption,
        entry: Option<&Entry>,
    ) -> Result<Blocker, Blocker> {
        if !self.observed.is_stored {
            return Err(Blocker::unstored());
        }
        let mut copies = Vec::new();
        for (disk, original) in vm.disks.iter().zip(&own.disks) {
            let volume = *self.lookup.volumes.get(&disk.volume).ok_or_else(Blocker::quietly)?;
            // A mirror needs the very size of its source. The volume grows to its own afterwards.
            copies.push((self.pool_of(volume)?, Volume { size: original.size, ..volume.clone() }));
        }
        let sources = copies.iter().map(|(pool, volume)| pool.source_of(volume));
        let takeover = Takeover {
            vm: vm.id,
            was_running: own.was_running,
            definition: own.definition,
            kept: self.setup.folders.adopted(vm.id),
            disks: own.disks.iter().map(|disk| disk.device.clone()).zip(sources).collect(),
            mark: Mark::of(vm, self.desired.assignment.cluster),
            secure_boot: vm.hardware.secure_boot,
        };
        let release = Action::Operate { vm: vm.id, mark: takeover.mark, operation: Operation::Release };
        let finish =
            [Action::TakeDomain(takeover.clone()), Action::Record(own.id, Entry::HandedOver), release];
        let give_back = |why: &str| {
            let undo = entry.map(|_| Action::GiveDomainBack(takeover.clone()));
            undo.into_iter().chain([Action::Record(own.id, Entry::Aborted(why.to_owned()))]).collect()
        };
        let actions = match (entry, self.history.last_fault(vm.id)) {
            (Some(Entry::Unreadable), _) => return Err(unreadable()),
            (Some(Entry::Copied), fault) if fault.is_none_or(|fault| !fault.is_lasting()) => finish.into(),
            _ if own.is_called_off => give_back("it was called off"),
            (_, Some(fault)) => give_back(&fault.message),
            (None, _) if let Some(why) = self.lack_of_room(own, &copies) => give_back(&why),
            _ => {
                let work = DomainCopy {
                    id: own.id,
                    takeover: takeover.clone(),
                    firmware: self.firmware_state(vm)?,
                    folder: self.setup.folders.of_vm(vm),
                };
                let begin = entry.is_none().then_some(Action::Record(own.id, Entry::Begun));
                let copy = [Action::CopyDomain(Box::new(work)), Action::Record(own.id, Entry::Copied)];
                begin.into_iter().chain(self.make_blanks(vm, copies)?).chain(copy).chain(finish).collect()
            }
        };
        Ok(self.attempt(vm.id, None, Action::InOrder(actions), ""))
    }

    /// A full pool would pause the other guests in it.
    fn lack_of_room(&self, own: &Adoption, copies: &[(Pool, Volume)]) -> Option<String> {
        let ((pool, volume), data) =
            (copies.first()?, ByteSize(own.disks.iter().map(|disk| disk.data.0).sum()));
        (self.room_of(volume)? < data).then(|| format!("{} has no room for {}", pool.key(), data.human()))
    }

    fn make_blanks(&self, vm: &Vm, copies: Vec<(Pool, Volume)>) -> Result<Vec<Action>, Blocker> {
        self.may_run(vm)?;
        let mut actions = Vec::new();
        for (pool, volume) in copies {
            if self.find(&volume, &pool)?.is_none() {
                actions.push(Action::Create(pool.clone(), volume.clone()));
            }
            actions.push(Action::Claim(pool, volume, vm.ownership.epoch));
        }
        Ok(actions)
    }
}
