//! Snapshots in the imagined files.
//!
//! A revert counts as one more write, so that a guest which runs on across it is stale. It may be repeated, but never
//! once a guest has written past it, and no guest may run on disks of which only some have gone back.

use hostler_agent::plan::SnapshotWork;
use hostler_drivers::Fault;
use hostler_model::assigned::Verb;
use hostler_model::value::Id;

use crate::hosts::{Breach, Hosts, is_shared};

impl Hosts {
    pub fn snapshot(&mut self, host: usize, work: &SnapshotWork) -> Result<(), Fault> {
        let source = |(pool, volume): &(hostler_drivers::volume::Pool, _)| pool.source_of(volume);
        let closed: Vec<_> = work.closed.iter().map(source).collect();
        let open: Vec<_> = work.open.iter().flat_map(|(_, volumes)| volumes).map(source).collect();
        if let Some(((vm, mark), _)) = &work.open
            && !self.all[host]
                .qemus
                .get(vm)
                .is_some_and(|qemu| qemu.domain.mark == Some(*mark) && !qemu.has_lost_locks)
        {
            return Err(Fault::passing("it is not running"));
        }
        if closed.iter().any(|source| self.holders(host, source).next().is_some()) {
            return Err(Fault::locked("another QEMU has the lock"));
        }
        let (all, tag) = ([open, closed].concat(), work.task.tag);
        for source in &all {
            let file =
                self.files(host, source).get(source).ok_or_else(|| Fault::passing("a disk is missing"))?;
            if work.task.verb == Verb::Revert && !file.snapshots.contains(&tag) {
                return Err(Fault::lasting("the file does not hold it any more"));
            }
        }
        if work.task.verb == Verb::Delete && self.all[host].is_full {
            self.deleted_unstored.insert(tag);
        }
        for source in &all {
            if self.all[host].is_full && !is_shared(source) && work.task.verb != Verb::Delete {
                return Err(Fault::passing("the disk is full"));
            }
            let file = self.files(host, source).get_mut(source).unwrap();
            match work.task.verb {
                Verb::Take => drop(file.snapshots.insert(tag)),
                Verb::Delete => drop(file.snapshots.remove(&tag)),
                Verb::Revert => {
                    file.data += 1;
                    let (volume, data) = (file.volume, file.data);
                    let is_latest = self.acknowledged.insert(volume, data) == Some(data - 1);
                    let last_time = self.reverts.insert((volume, work.task.number), data);
                    if !is_latest || last_time.is_some_and(|then| then != data - 1) {
                        self.breach.get_or_insert(Breach::LostWrite(volume));
                    }
                    self.note_revert(volume, work);
                }
            }
        }
        Ok(())
    }

    /// Once each disk has gone back, a repetition that breaks off leaves them all at the snapshot.
    fn note_revert(&mut self, volume: Id, work: &SnapshotWork) {
        let all: Vec<_> = work.closed.iter().map(|(_, volume)| volume.id).collect();
        if all.iter().all(|own| self.reverts.contains_key(&(*own, work.task.number))) {
            self.half_reverted.retain(|own| !all.contains(own));
        } else {
            self.half_reverted.insert(volume);
        }
    }
}
