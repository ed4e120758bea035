//! A disk move, in the stages by which libvirt mirrors a disk. The agent can die between any two.

use hostler_agent::plan::DiskTransfer;
use hostler_drivers::Fault;
use hostler_drivers::vm::RunState;
use hostler_drivers::volume::DiskSource;
use hostler_model::value::Id;

use crate::hosts::{Hosts, Sabotage, is_shared};
use crate::transfer::Stage;

impl Hosts {
    pub fn move_disk(&mut self, host: usize, work: &DiskTransfer, stage: Stage) -> Result<Stage, Fault> {
        let [from, to] = [&work.from, &work.to].map(|(pool, volume)| pool.source_of(volume));
        let missing = || Fault::passing("a file is missing");
        self.moved.insert(work.from.1.id);
        let original = self.files(host, &from).get(&from).ok_or_else(missing)?.clone();
        if self.all[host].is_full && !is_shared(&to) {
            return Err(Fault::passing("the disk is full"));
        }
        let Some((vm, mark)) = work.vm.zip(work.live) else {
            if self.holders(host, &from).any(|(_, qemu)| qemu.is_active) {
                return Err(Fault::locked("another QEMU has the lock"));
            }
            let copy = self.files(host, &to).get_mut(&to).ok_or_else(missing)?;
            (copy.data, copy.snapshots) = (original.data, original.snapshots);
            return Ok(Stage::Done);
        };
        self.files(host, &to).get(&to).ok_or_else(missing)?;
        let (is_blind, pauses) = (self.all[host].is_blind, self.sabotage != Sabotage::NoPauseForSwitch);
        let qemu = self.all[host].qemus.get_mut(&vm);
        let qemu = qemu.filter(|qemu| !is_blind && qemu.domain.mark == Some(mark) && !qemu.has_lost_locks);
        let qemu = qemu.ok_or_else(|| Fault::passing("its guest has stopped"))?;
        match stage {
            Stage::Greeting if qemu.mirror.is_some() => return Err(Fault::passing("it has a job already")),
            Stage::Greeting => qemu.mirror = Some(to),
            Stage::Prepare => qemu.domain.is_held = true,
            Stage::Perform if pauses => qemu.domain.state = RunState::Paused,
            Stage::Perform => {}
            _ => {
                qemu.mirror = None;
                qemu.domain
                    .disks
                    .iter_mut()
                    .filter(|disk| **disk == from)
                    .for_each(|disk| *disk = to.clone());
                self.files(host, &to).get_mut(&to).unwrap().data = original.data;
            }
        }
        Ok(match stage {
            Stage::Greeting => Stage::Prepare,
            Stage::Prepare => Stage::Perform,
            Stage::Perform => Stage::Finish,
            _ => Stage::Done,
        })
    }

    pub fn end_mirror(&mut self, host: usize, vm: Id, source: &DiskSource) -> Result<(), Fault> {
        let qemu = self.all[host].qemus.get_mut(&vm).unwrap();
        qemu.mirror = None;
        qemu.domain.disks.contains(source).then_some(()).ok_or_else(|| Fault::passing("it has switched"))
    }
}
