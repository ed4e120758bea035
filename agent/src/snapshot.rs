//! Carries out the work on a snapshot, whichever of its files a QEMU has open.

use hostler_drivers::Fault;
use hostler_drivers::vm::Libvirt;
use hostler_model::assigned::Verb;

use crate::plan::SnapshotWork;

/// A lasting fault of a revert means that nothing was changed.
pub fn perform(work: &SnapshotWork, libvirt: &Libvirt) -> Result<(), Fault> {
    let SnapshotWork { task, open, closed } = work;
    let name = format!("hostler-{}", task.tag);
    let having = closed
        .iter()
        .map(|(pool, volume)| pool.has_snapshot(volume, &name))
        .collect::<Result<Vec<_>, _>>()
        .map_err(Fault::passing)?;
    let on_closed = |verb, only_having: bool| {
        let mut chosen = closed.iter().zip(&having).filter(|(_, has_it)| **has_it || !only_having);
        chosen.try_for_each(|((pool, volume), _)| pool.snapshot(volume, verb, &name))
    };
    let delete = || {
        open.iter().try_for_each(|(domain, files)| libvirt.delete_snapshot(*domain, files, &name))?;
        on_closed(Verb::Delete, true)
    };
    match task.verb {
        Verb::Delete => delete(),
        Verb::Revert => match closed.iter().zip(&having).find(|(_, has_it)| !**has_it) {
            Some(((_, volume), _)) => Err(Fault::lasting(format!(
                "the file of volume \"{}\" does not hold it any more",
                volume.name
            ))),
            None => on_closed(Verb::Revert, false).map_err(Fault::passing),
        },
        Verb::Take => {
            let is_in_open = open
                .as_ref()
                .map_or(Ok(true), |(domain, files)| libvirt.has_snapshot(*domain, files, &name))?;
            if is_in_open && !having.contains(&false) {
                return Ok(());
            }
            // What an earlier try has left is of an earlier instant.
            delete()?;
            open.iter().try_for_each(|(domain, files)| libvirt.take_snapshot(*domain, files, &name))?;
            on_closed(Verb::Take, false)
        }
    }
}
