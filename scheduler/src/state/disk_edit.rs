//! Refuses edits of a VM's disks that are valid one by one, and together do what nobody meant.

use std::sync::Arc;

use foldhash::HashMap;
use hostler_model::resource::Power;
use hostler_model::value::Id;

use super::edit::Objection;
use super::{Cluster, Resource};

impl Cluster {
    /// `before` holds what the update's resources were; the cluster holds what they have become.
    pub(super) fn check_disk_edit(
        &self,
        vm: &Resource,
        before: &HashMap<Id, Arc<Resource>>,
    ) -> Result<(), Objection> {
        let Some(old) = before.get(&vm.id).filter(|old| old.node.is_some()) else { return Ok(()) };
        let (Some(was), Some(is)) = (old.vm(), vm.vm()) else { return Ok(()) };
        let attached = || self.all(is.volumes.iter().copied());
        let suffix = |volume: &Resource, of: &Resource| {
            volume.name.as_str().strip_prefix(of.name.as_str())?.strip_prefix('-').map(str::to_owned)
        };
        let is_numbered = |volume: &Resource| {
            suffix(volume, vm)
                .is_some_and(|suffix| suffix.strip_prefix("disk").is_some_and(|n| n.parse::<u8>().is_ok()))
        };
        for dropped in self.all(was.volumes.iter().copied()).filter(|volume| !is.volumes.contains(&volume.id))
        {
            let part = suffix(dropped, old);
            // Inline volumes are named for their VM.
            let replaces = |new: &&Resource| new.node.is_none() && part.is_some() && suffix(new, vm) == part;
            if let Some(blank) = attached().find(replaces) {
                let remedy = format!("give that inline volume `id: {}`", dropped.id);
                return Err((
                    "volumes",
                    format!("renaming the VM would replace {dropped} with a new {blank}; {remedy}"),
                ));
            }
            // And unnamed ones for their place in the list.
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
