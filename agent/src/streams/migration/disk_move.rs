//! Copies a volume to another pool of this node. It is followed and called off as a migration is.

use std::time::{Duration, Instant};

use hostler_drivers::Fault;

use super::{MigrationEvent, Migrations};
use crate::plan::DiskTransfer;
use crate::threads::blocking;

const REPORT_EVERY: Duration = Duration::from_millis(250);

impl Migrations {
    /// A running guest is left paused and held, on the new file.
    pub async fn move_disk(&self, work: &DiskTransfer) -> Result<(), Fault> {
        let (work, allowed, events, services) =
            (work.clone(), self.allowed.clone(), self.events.clone(), self.services.clone());
        let run = move || {
            let mut told = Instant::now();
            let mut go_on = |done, total| {
                if told.elapsed() >= REPORT_EVERY {
                    told = Instant::now();
                    events.send(MigrationEvent::Sent { migration: work.id, done, total });
                }
                let is_wanted = allowed.borrow().contains(&work.id);
                is_wanted.then_some(()).ok_or_else(|| Fault::passing("its VM was started or stopped"))
            };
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
