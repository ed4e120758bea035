//! Carries out the work on a snapshot, whichever of its files a QEMU has open.

use hostler_drivers::Fault;
use hostler_drivers::vm::Libvirt;
use hostler_drivers::volume::{DiskSource, Pool, snapshot_name};
use hostler_model::assigned::{Verb, Volume};

use crate::freeze::Freeze;
use crate::plan::SnapshotWork;
use crate::services::Services;

/// A lasting fault of a revert means that nothing was changed.
pub fn perform(work: &SnapshotWork, services: &Services) -> Result<(), Fault> {
    let name = snapshot_name(work.task.tag);
    match work.task.verb {
        Verb::Take => take(work, &name, services),
        Verb::Revert => revert(work, &name),
        Verb::Delete => delete(work, &name, &services.libvirt),
    }
}

/// Does the same to the UEFI variables and the TPM state that any of the volumes has beside it.
fn with_firmware(work: &SnapshotWork, verb: Verb) -> Result<(), Fault> {
    all_volumes(work).try_for_each(|(pool, volume)| pool.firmware_state(volume).snapshot(verb, work.task.tag))
}

fn sources(volumes: &[(Pool, Volume)]) -> Vec<DiskSource> {
    volumes.iter().map(|(pool, volume)| pool.source_of(volume)).collect()
}

fn all_volumes(work: &SnapshotWork) -> impl Iterator<Item = &(Pool, Volume)> {
    work.open.iter().flat_map(|(_, volumes)| volumes).chain(&work.closed)
}

/// Those of the volumes whose files hold the snapshot.
fn having<'a>(
    volumes: impl IntoIterator<Item = &'a (Pool, Volume)>,
    name: &str,
) -> Result<Vec<&'a (Pool, Volume)>, Fault> {
    let mut having = Vec::new();
    for entry @ (pool, volume) in volumes {
        if pool.has_snapshot(volume, name).map_err(Fault::passing)? {
            having.push(entry);
        }
    }
    Ok(having)
}

fn take(work: &SnapshotWork, name: &str, services: &Services) -> Result<(), Fault> {
    let libvirt = &services.libvirt;
    let is_in_open = match &work.open {
        Some((domain, volumes)) => libvirt.has_snapshot(*domain, &sources(volumes), name)?,
        None => true,
    };
    if is_in_open && having(&work.closed, name)?.len() == work.closed.len() {
        return Ok(());
    }
    // What an earlier try has left is of an earlier instant.
    delete(work, name, libvirt)?;
    for (pool, volume) in all_volumes(work) {
        pool.make_reserve(volume)?;
        pool.check_room_for_table(volume)?;
    }
    services.quiesced.lock().remove(&work.task.number);
    let freeze = work.open.as_ref().and_then(|((vm, mark), _)| Freeze::begin(libvirt, *vm, mark.creation));
    // This comes first, so that a snapshot which all the volumes have is whole.
    with_firmware(work, Verb::Take)?;
    if let Some((unmoved, beside)) = &work.unmoved_firmware {
        beside.snapshot_unmoved(unmoved, work.task.tag)?;
    }
    if let Some((domain, volumes)) = &work.open {
        libvirt.take_snapshot(*domain, &sources(volumes), name)?;
    }
    if freeze.is_some_and(Freeze::end) {
        services.quiesced.lock().insert(work.task.number);
    }
    work.closed.iter().try_for_each(|(pool, volume)| pool.snapshot(volume, Verb::Take, name))
}

fn revert(work: &SnapshotWork, name: &str) -> Result<(), Fault> {
    let having = having(&work.closed, name)?;
    if let Some((_, volume)) = work.closed.iter().find(|entry| !having.contains(entry)) {
        return Err(Fault::lasting(format!(
            "the file of volume \"{}\" does not hold it any more",
            volume.name
        )));
    }
    work.closed
        .iter()
        .try_for_each(|(pool, volume)| pool.snapshot(volume, Verb::Revert, name))
        .and_then(|()| with_firmware(work, Verb::Revert))
        .map_err(Fault::passing)
}

/// Succeeds only once no file holds the snapshot. The planner sets room aside again for those that remain.
fn delete(work: &SnapshotWork, name: &str, libvirt: &Libvirt) -> Result<(), Fault> {
    for (pool, volume) in having(all_volumes(work), name)? {
        pool.release_reserve(volume)?;
        pool.check_room_for_table(volume)?;
    }
    if let Some((domain, volumes)) = &work.open {
        libvirt.delete_snapshot(*domain, &sources(volumes), name)?;
    }
    for (pool, volume) in having(&work.closed, name)? {
        pool.snapshot(volume, Verb::Delete, name)?;
    }
    match having(all_volumes(work), name)?.first() {
        Some((_, volume)) => Err(Fault::lasting(format!(
            "QEMU could not remove it from the file of volume \"{}\"; free some space, stop the VM, and delete it again",
            volume.name
        ))),
        None => with_firmware(work, Verb::Delete),
    }
}
