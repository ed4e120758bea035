//! Refuses edits of a VM's disks that are valid one by one, and together do what nobody meant.

use std::sync::Arc;

use foldhash::HashMap;
use hostler_model::resource::Power;
use hostler_model::value::Id;

use super::edit::Objection;
use super::{Cluster, Resource};

impl Resource {
    /// What follows the VM's name in the name of an inline volume or NIC, such as `disk0`.
    pub(super) fn part_of(&self, vm: &Self) -> Option<&str> {
        self.name.as_str().strip_prefix(vm.name.as_str())?.strip_prefix('-')
    }

    /// Whether this is an inline volume that is named for its place in the VM's list.
    pub(super) fn is_numbered_disk_of(&self, vm: &Self) -> bool {
        self.part_of(vm)
            .and_then(|part| part.strip_prefix("disk"))
            .is_some_and(|number| number.parse::<u8>().is_ok())
    }
}
impl Cluster {
    /// Inline volumes and NICs are named for their VM, so one that is renamed by its id would get new ones.
    pub(super) fn check_rename(&self, old: &Resource, vm: &Resource) -> Result<(), Objection> {
        let (Some(was), Some(is), Some(_)) = (old.vm(), vm.vm(), old.node) else { return Ok(()) };
        for (field, had, has) in [("volumes", &was.volumes, &is.volumes), ("nics", &was.nics, &is.nics)] {
            for dropped in self.all(had.iter().copied()).filter(|part| !has.contains(&part.id)) {
                let part = dropped.part_of(old);
                let replaces =
                    |new: &&Resource| new.node.is_none() && part.is_some() && new.part_of(vm) == part;
                if let Some(blank) = self.all(has.iter().copied()).find(replaces) {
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
    pub(super) fn check_disk_edit(
        &self,
        vm: &Resource,
        before: &HashMap<Id, Arc<Resource>>,
    ) -> Result<(), Objection> {
        let Some(old) = before.get(&vm.id).filter(|old| old.node.is_some()) else { return Ok(()) };
        let (Some(was), Some(is)) = (old.vm(), vm.vm()) else { return Ok(()) };
        let attached = || self.all(is.volumes.iter().copied());
        let is_numbered = |volume: &Resource| volume.is_numbered_disk_of(vm);

        for dropped in self.all(was.volumes.iter().copied()).filter(|volume| !is.volumes.contains(&volume.id))
        {
            let part = dropped.part_of(old);
            // Unnamed inline volumes are named for their place in the list.
            let takes_its_place = |kept: &&Resource| {
                let is_like = |other: &Resource| (&kept.spec, &kept.labels) == (&other.spec, &other.labels);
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
                && dropped.made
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
}
