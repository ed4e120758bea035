//! Refuses a `--prune` that would erase a disk while the same request makes a blank one like it. That is what a
//! rename looks like to the scheduler, and nobody who renames something means to lose its data.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use hostler_api::wire::ErrorCode;
use hostler_model::kinds::{Image, Type};
use hostler_model::value::{ByteSize, Id};

use super::disk_edit::{is_numbered_disk, part_name};
use super::{Application, Result};
use crate::records::Resource;

/// Two volumes are look-alikes if they share one of these.
#[derive(PartialEq, Eq, Hash)]
enum Likeness<'a> {
    /// They are the same inline volume of two VMs, such as `data`, and have one size.
    PartAndSize(&'a str, ByteSize),
    /// They are the same inline volume, and come from one image or have a name of the user's choice.
    PartAndContents(&'a str, Option<String>),
    /// They have one size and one image, and are inline volumes of this one VM, or of none.
    SizeAndImage(Option<Id>, Type, ByteSize, Option<String>),
}

fn is_unmakeable(volume: &Resource) -> bool {
    volume.volume_state().is_some_and(|state| state.is_unmakeable)
}

/// The name of a VM without the number that `count` has given it.
fn group_name(vm: &Resource) -> &str {
    let name = vm.name.as_str();
    name.rsplit_once('-').filter(|(_, number)| number.parse::<u32>().is_ok()).map_or(name, |(group, _)| group)
}

/// `vm` is the VM that the volume is attached to, if any.
fn likenesses<'a>(volume: &'a Resource, vm: Option<&Resource>) -> Vec<Likeness<'a>> {
    let Some(spec) = volume.volume() else { return Vec::new() };
    let image = spec.image.as_ref().map(|image| match image {
        Image::Named(name) => name.clone(),
        Image::Url(download) => download.checksum.file_name(),
        Image::Backup(image) => format!("{} {}", image.backup, image.volume),
        Image::Volume(original) => format!("{} {:?}", original.volume, original.snapshot),
    });
    let Some((vm, part)) = vm.and_then(|vm| Some((vm, part_name(volume, vm)?))) else {
        return vec![Likeness::SizeAndImage(None, spec.location.r#type(), spec.size, image)];
    };
    let mut all = vec![
        Likeness::PartAndSize(part, spec.size),
        Likeness::SizeAndImage(Some(vm.id), spec.location.r#type(), spec.size, image.clone()),
    ];
    if image.is_some() || !is_numbered_disk(volume, vm) {
        all.push(Likeness::PartAndContents(part, image));
    }
    all
}

impl Application<'_> {
    /// `pruned` is what the request no longer lists. Nothing is marked as deleted yet.
    pub(super) fn check_look_alikes(&self, pruned: &BTreeSet<Id>) -> Result<()> {
        if pruned.is_empty() {
            return Ok(());
        }
        let records = &*self.records;
        let kept = || self.listed.iter().filter_map(|listed| listed.before.as_deref());
        let kept_groups: HashSet<_> = kept().filter(|old| old.vm().is_some()).map(group_name).collect();
        let former_vms: HashMap<_, _> = kept()
            .flat_map(|old| old.vm().into_iter().flat_map(|vm| &vm.volumes).map(move |id| (*id, old)))
            .collect();

        let mut made = HashMap::default();
        for new in
            records.all(self.listed.iter().filter(|listed| listed.before.is_none()).map(|listed| listed.id))
        {
            let vm = records.users_of(new.id).next();
            for likeness in likenesses(new, vm) {
                made.entry(likeness).or_insert((new, vm));
            }
        }
        for old in records.all(pruned.iter().copied()).filter(|old| old.node.is_some() && !is_unmakeable(old))
        {
            let old_vm = records.users_of(old.id).next().or(former_vms.get(&old.id).copied());
            let lost_vm = old_vm.filter(|vm| pruned.contains(&vm.id));
            // A lower `count` leaves the rest of its group as it was.
            if lost_vm.is_some_and(|vm| kept_groups.contains(group_name(vm))) {
                continue;
            }
            // A volume that leaves a VM which stays is compared with that VM's new volumes only.
            let is_meant = |(_, vm): &&(&Resource, Option<&Resource>)| {
                lost_vm.is_some() || old_vm.is_none_or(|old_vm| vm.is_some_and(|vm| vm.id == old_vm.id))
            };
            let Some((new, new_vm)) = likenesses(old, old_vm)
                .iter()
                .filter_map(|likeness| made.get(likeness))
                .find(is_meant)
                .copied()
            else {
                continue;
            };
            let (renamed, former_name) = match (lost_vm, new_vm) {
                (Some(lost_vm), Some(new_vm)) => (new_vm, lost_vm.name.as_str()),
                _ => (new, old_vm.and_then(|vm| part_name(old, vm)).unwrap_or(old.name.as_str())),
            };
            let why = format!(
                "this would erase {old} and make {new} anew; to rename and keep the data, give {renamed} \
                 `renamed_from: {former_name}`, or to start afresh, delete {old} first"
            );
            return Err(self.about(ErrorCode::Invalid, renamed.id, "name", why));
        }
        Ok(())
    }
}
