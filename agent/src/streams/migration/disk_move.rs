//! Copies a volume to another pool of this node. It is followed and called off as a migration is.

use std::time::{Duration, Instant};

use hostler_drivers::Fault;
use hostler_model::value::Id;

use super::{MigrationEvent, Migrations};
use crate::plan::DiskTransfer;
use crate::threads::blocking;

const REPORT_EVERY: Duration = Duration::from_millis(250);

impl Migrations {
    /// Returns a function that reports the progress of a copy, and that fails for `reason` once the planner no longer wants it.
    pub fn follower(
        &self,
        id: Id,
        reason: &'static str,
    ) -> impl FnMut(u64, u64) -> Result<(), Fault> + use<> {
        let (allowed, events, mut told) = (self.allowed.clone(), self.events.clone(), Instant::now());
        move |done, total| {
            if told.elapsed() >= REPORT_EVERY {
                told = Instant::now();
                events.send(MigrationEvent::Sent { migration: id, done, total });
            }
            let is_wanted = allowed.borrow().contains(&id);
            is_wanted.then_some(()).ok_or_else(|| Fault::passing(reason))
        }
    }

    /// A running guest is left paused and held, on the new file.
    pub async fn move_disk(&self, work: &DiskTransfer) -> Result<(), Fault> {
        let (work, services, mut go_on) =
            (work.clone(), self.services.clone(), self.follower(work.id, "its VM was started or stopped"));
        let run = move || {
            let ((pool, volume), (new_pool, new)) = (&work.from, &work.to);
            match work.vm.zip(work.live) {
                Some((vm, mark)) => services.libvirt.switch_disk(
                    vm,
                    mark,
                    &pool.source_of(volume),
                    &new_pool.source_of(new),
                    &mut go_on,
                ),
                None => new_pool.replace_with(new, (pool, volume), &mut go_on),
            }
        };
        blocking(run).await
    }
}
