//! A transfer, in the stages by which libvirt migrates. It can break off between any two.

use hostler_agent::plan::{Arrival, Transfer};
use hostler_drivers::Fault;
use hostler_drivers::vm::{Mark, RunState};

use crate::hosts::{Hosts, Sabotage};

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Stage {
    #[default]
    Greeting,
    Prepare,
    Perform,
    Finish,
    /// The destination has finished, and its answer is on the way.
    Answer,
    Confirm,
    Done,
}

pub struct Ends {
    pub from: usize,
    pub to: usize,
}

impl Hosts {
    /// `arrival` is `None` if the destination cannot be reached, or the transfer has been called off.
    pub fn advance(
        &mut self,
        transfer: &Transfer,
        stage: Stage,
        ends: &Ends,
        arrival: Option<&Arrival>,
    ) -> Result<Stage, Fault> {
        let next = self.try_advance(transfer, stage, ends, arrival);
        next.ok_or_else(|| {
            self.break_off(transfer, ends);
            // libvirt resumes the source by itself, and reads no claim.
            if let Some((vm, _)) = transfer
                .vm
                .as_ref()
                .filter(|(vm, _)| stage >= Stage::Finish && self.all[ends.from].qemus.contains_key(vm))
            {
                drop(self.resume(ends.from, *vm));
            }
            Fault::passing("the connection failed")
        })
    }

    /// What follows when the connections close. If the source's agent has died, a paused source stays paused.
    pub fn break_off(&mut self, transfer: &Transfer, ends: &Ends) {
        self.all[ends.to].qemus.retain(|_, qemu| {
            !qemu.is_incoming
                || qemu.domain.mark.unwrap().epoch != transfer.epoch
                || Some(qemu.domain.id) != transfer.vm.as_ref().map(|(vm, _)| *vm)
        });
    }

    fn try_advance(
        &mut self,
        transfer: &Transfer,
        stage: Stage,
        ends: &Ends,
        arrival: Option<&Arrival>,
    ) -> Option<Stage> {
        let vm = transfer.vm.as_ref().map(|(vm, _)| *vm);
        if stage == Stage::Confirm {
            self.all[ends.from].qemus.remove(&vm?);
            return Some(Stage::Done);
        }
        let arrival = arrival?;
        match stage {
            Stage::Greeting => {
                for (pool, volume) in &arrival.volumes {
                    let source = pool.source_of(volume);
                    let claim = self.files(ends.to, &source).get(&source)?.claim;
                    let is_seen = self.all[ends.to].share_cut.is_none()
                        && (claim == arrival.source_epoch || self.sabotage == Sabotage::NoEpochCheck);
                    (volume.location.share().is_none() || is_seen).then_some(())?;
                }
                self.copy(transfer, arrival, ends, true)?;
                Some(if transfer.live.is_some() { Stage::Prepare } else { Stage::Done })
            }
            Stage::Prepare => {
                let is_free = !self.all[ends.to].qemus.contains_key(&vm?)
                    && !self.all[ends.to].is_blind
                    && !self.all[ends.from].is_blind;
                let source = self.all[ends.from].qemus.get(&vm?);
                let mut qemu = source
                    .filter(|qemu| {
                        is_free && (qemu.domain.mark, qemu.domain.state) == (transfer.live, RunState::Running)
                    })?
                    .clone();
                qemu.domain
                    .interfaces
                    .iter()
                    .all(|own| self.all[ends.to].taps.contains(&own.tap))
                    .then_some(())?;
                qemu.is_active = false;
                qemu.is_incoming = true;
                qemu.has_lost_locks = false;
                qemu.domain.state = RunState::Migrating;
                qemu.domain.is_held = true;
                qemu.domain.mark = Some(Mark { epoch: transfer.epoch, ..transfer.live? });
                qemu.domain.disks =
                    arrival.volumes.iter().map(|(pool, volume)| pool.source_of(volume)).collect();
                self.all[ends.to].qemus.insert(vm?, qemu);
                Some(Stage::Perform)
            }
            Stage::Perform => {
                self.all[ends.to].qemus.get(&vm?)?;
                // It cannot flush a disk whose lock it has lost.
                let source = self.all[ends.from]
                    .qemus
                    .get(&vm?)
                    .filter(|qemu| !qemu.has_lost_locks && qemu.domain.state == RunState::Running)?;
                self.all[ends.to].qemus.get_mut(&vm?)?.memory = source.memory.clone();
                self.copy(transfer, arrival, ends, false)?;
                let source = self.all[ends.from].qemus.get_mut(&vm?)?;
                source.is_active = false;
                source.domain.state = RunState::Migrating;
                Some(Stage::Finish)
            }
            Stage::Finish => {
                let qemu = self.all[ends.to].qemus.get_mut(&vm?)?;
                qemu.is_incoming = false;
                qemu.domain.state = RunState::Paused;
                Some(Stage::Answer)
            }
            _ => Some(Stage::Confirm),
        }
    }

    fn copy(&mut self, transfer: &Transfer, arrival: &Arrival, ends: &Ends, at_rest: bool) -> Option<()> {
        for ((pool, volume), (there, copy)) in transfer.volumes.iter().zip(&arrival.volumes) {
            if volume.location.share().is_none() && transfer.at_rest.contains(&volume.id) == at_rest {
                let source = self.all[ends.from].files.get(&pool.source_of(volume))?.clone();
                let copy = self.all[ends.to].files.get_mut(&there.source_of(copy))?;
                copy.data = source.data;
                // QEMU's mirror carries only what the guest sees.
                if at_rest {
                    copy.snapshots = source.snapshots;
                }
            }
        }
        Some(())
    }
}
