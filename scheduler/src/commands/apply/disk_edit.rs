//! Refuses edits of a VM's disks that are valid one by one, and together do what nobody meant.

use std::sync::Arc;

use foldhash::HashMap;
use hostler_model::kinds::{Objection, Power};
use hostler_model::value::Id;

use crate::records::{Records, Resource};

/// What follows the VM's name in the name of an inline volume or NIC, such as `disk0`.
pub fn part_name<'a>(part: &'a Resource, vm: &Resource) -> Option<&'a str> {
    part.name.as_str().strip_prefix(vm.name.as_str())?.strip_prefix('-')
}

/// Whether this is an inline volume that is named for its place in the VM's list.
pub fn is_numbered_disk(volume: &Resource, vm: &Resource) -> bool {
    let number = part_name(volume, vm).and_then(|part| part.strip_prefix("disk"));
    number.is_some_and(|number| number.parse::<u8>().is_ok())
}

/// Inline volumes and NICs are named for their VM, so one that is renamed by its id would get new ones.
pub fn check_rename(records: &Records, old: &Resource, vm: &Resource) -> Result<(), Objection> {
    let (Some(was), Some(is), Some(_)) = (old.vm(), vm.vm(), old.node) else { return Ok(()) };
    for (field, had, has) in [("volumes", &was.volumes, &is.volumes), ("nics", &was.nics, &is.nics)] {
        for dropped in records.all(had.iter().copied()).filter(|part| !has.contains(&part.id)) {
            let part = part_name(dropped, old);
            let replaces =
                |new: &&Resource| new.node.is_none() && part.is_some() && part_name(new, vm) == part;
            if let Some(blank) = records.all(has.iter().copied()).find(replaces) {
                let remedy = format!("give the VM `renamed_from: {}`", old.name);
                return Err((
                    field,
                    format!("renaming the VM would replace {dropped} with a new {blank}; {remedy}"),
                ));
            }
        }
    }
    Ok(())
}

/// `before` holds what the update's resources were; the cluster holds what they have become.
pub fn check_disk_edit(
    records: &Records,
    vm: &Resource,
    before: &HashMap<Id, Arc<Resource>>,
) -> Result<(), Objection> {
    let Some(old) = before.get(&vm.id).filter(|old| old.node.is_some()) else { return Ok(()) };
    let (Some(was), Some(is)) = (old.vm(), vm.vm()) else { return Ok(()) };
    let attached = || records.all(is.volumes.iter().copied());
    let is_numbered = |volume: &Resource| is_numbered_disk(volume, vm);

    let tpm_volume = old.vm_state().and_then(|state| state.firmware_volume(was));
    let tpm_volume = tpm_volume.filter(|_| was.hardware.tpm && is.hardware.tpm);

    for dropped in records.all(was.volumes.iter().copied()).filter(|volume| !is.volumes.contains(&volume.id))
    {
        if tpm_volume == Some(dropped.id) && dropped.is_made() {
            let remedy = "keep it in `volumes` or, to give up what the TPM holds, first apply `tpm: false`";
            return Err(("volumes", format!("{dropped} has the TPM state of {vm} beside it; {remedy}")));
        }
        let part = part_name(dropped, old);
        // Unnamed inline volumes are named for their place in the list.
        let takes_its_place = |kept: &&Resource| {
            let is_like = |other: &Resource| (kept.spec(), &kept.labels) == (other.spec(), &other.labels);
            is_numbered(kept)
                && is_like(dropped)
                && before.get(&kept.id).is_some_and(|earlier| !is_like(earlier))
        };
        if let (Some(other), Some(part)) =
            (attached().find(takes_its_place), part.filter(|_| is_numbered(dropped)))
        {
            let remedy = format!("give it `name: {part}`");
            return Err((
                "volumes",
                format!("the entry of {dropped} has moved up, and would now mean {other}; {remedy}"),
            ));
        }
        if dropped.deleting
            && dropped.is_made()
            && was.volumes.first() == Some(&dropped.id)
            && is.status == Power::Running
        {
            let remedy = "make this change with `status: poweroff`";
            return Err((
                "volumes",
                format!("{dropped} is in use by {vm} for as long as that runs; {remedy}"),
            ));
        }
    }
    Ok(())
}
