//! Makes volumes from the disks of a backup. A volume's file gets its name only once every block has been checked.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use hostler_backup::Repository;
use hostler_drivers::{Fault, Nbd};
use hostler_model::assigned::Volume;
use hostler_model::value::Name;

use super::fault_of;
use super::worker::Context;

/// How many blocks are written between two looks at the pool's room.
const BLOCKS_PER_LOOK: u64 = 64;

pub(super) fn restore(
    context: &Context,
    repository: &Repository,
    backup: &str,
    targets: &[(Name, Volume)],
) -> Result<(), Fault> {
    let reader = repository.reader().map_err(fault_of)?;
    let disks = targets
        .iter()
        .map(|(name, _)| reader.disk(backup, name))
        .collect::<Result<Vec<_>, _>>()
        .map_err(fault_of)?;
    context.workspace.make(context.account)?;
    context.monitor.begin("restoring", disks.iter().map(|disk| disk.data.0).sum());
    for (disk, (_, volume)) in disks.iter().zip(targets) {
        if disk.size > volume.size {
            return Err(Fault::lasting(format!(
                "the disk does not fit in {}; set `size` to at least {}",
                volume.size, disk.size
            )));
        }
        let pool = context.pool_of(volume)?;
        let blocks = AtomicU64::default();
        let fill = |nbd: &Nbd| {
            let write = |data: &[u8], offset| {
                // A full pool would pause the guests on it.
                if blocks.fetch_add(1, Ordering::Relaxed).is_multiple_of(BLOCKS_PER_LOOK)
                    && pool.room().is_ok_and(|room| room.0 == 0)
                {
                    return Err(io::ErrorKind::StorageFull.into());
                }
                nbd.write_at(data, offset)
            };
            reader.copy(disk, &write).map_err(fault_of)
        };
        pool.create_by(volume, disk.data, &context.workspace.path, fill)?;
    }
    Ok(())
}
