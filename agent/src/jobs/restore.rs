//! Makes volumes from the disks of a backup. A volume's file gets its name only once every block has been checked.

use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

use hostler_backup::Repository;
use hostler_drivers::firmware::Part;
use hostler_drivers::{Fault, Nbd};
use hostler_model::assigned::Volume;
use hostler_model::value::Name;

use super::fault_of;
use super::worker::Context;

/// How many blocks are written between two looks at the pool's room.
const BLOCKS_PER_LOOK: u64 = 64;

/// The unit in which a qcow2 file grows.
const CLUSTER: usize = 64 << 10;

/// The parts of a block that are not whole clusters of zeros. A new volume reads as zeros, and stays thin if those are left out.
fn runs_of_data(block: &[u8]) -> Vec<Range<usize>> {
    static ZEROS: [u8; CLUSTER] = [0; CLUSTER];
    let mut runs: Vec<Range<usize>> = Vec::new();
    for (start, cluster) in (0..).step_by(CLUSTER).zip(block.chunks(CLUSTER)) {
        match runs.last_mut() {
            _ if *cluster == ZEROS[..cluster.len()] => {}
            Some(last) if last.end == start => last.end += cluster.len(),
            _ => runs.push(start..start + cluster.len()),
        }
    }
    runs
}

pub(super) fn restore(
    context: &Context,
    repository: &Repository,
    (project, backup): (&hostler_model::value::ProjectName, &str),
    targets: &[(Name, Volume)],
) -> Result<(), Fault> {
    let mut reader = repository.reader().map_err(fault_of)?;
    reader.confine_to(project);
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
                runs_of_data(data)
                    .into_iter()
                    .try_for_each(|run| nbd.write_at(&data[run.clone()], offset + run.start as u64))
            };
            reader.copy(disk, &write).map_err(fault_of)?;
            disk.firmware.iter().try_for_each(|(name, bytes)| {
                let unknown =
                    || Fault::lasting(format!("the backup has firmware state {name:?} of a newer release"));
                pool.firmware_state(volume).write(Part::named(name).ok_or_else(unknown)?.into(), bytes)
            })?;
            // As in a revert, a TPM that the VM has been given since keeps what it holds.
            let mut replaced = context.brief.order.replaced.iter().filter(|old| old.id == volume.id);
            replaced.try_for_each(|old| {
                pool.firmware_state(volume).fill_from(&context.pool_of(old)?.firmware_state(old))
            })
        };
        pool.create_by(volume, disk.data, &context.workspace.path, fill)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_clusters_of_zeros_are_left_out() {
        let mut block = vec![0; 4 * CLUSTER + 512];
        assert!(runs_of_data(&block).is_empty());
        for place in [2 * CLUSTER - 1, 2 * CLUSTER, 4 * CLUSTER + 511] {
            block[place] = 1;
        }
        assert_eq!(runs_of_data(&block), [CLUSTER..3 * CLUSTER, 4 * CLUSTER..4 * CLUSTER + 512]);
    }
}
