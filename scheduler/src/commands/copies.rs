//! Volumes that are made as copies of others.
//!
//! A copy is always read from a snapshot, so its source stays in use meanwhile. Unless the copy names one, a *temporary*
//! snapshot is taken once the copy is placed, and is deleted when no copy needs it any more. The volumes of one VM that are
//! wanted at the same time get one snapshot, and so are of one instant.

use std::collections::{BTreeMap, BTreeSet};

use hostler_model::assigned::{Task, Verb};
use hostler_model::capability::Capability;
use hostler_model::kinds::volume::VolumeImage;
use hostler_model::kinds::{Kind, Objection};
use hostler_model::value::{Id, Reference};

use super::leave::node_to_serve;
use super::snapshots::check_idle;
use crate::kinds::{CopyOrigin, VolumeSnapshot};
use crate::records::{Records, Resource};

fn source_of<'a>(records: &'a Records, copy: &Resource, image: &VolumeImage) -> Result<&'a Resource, String> {
    let source = records
        .find(copy.project(), Kind::Volume, &Reference::from(image.volume.clone()))
        .filter(|source| !source.deleting);
    source
        .ok_or_else(|| format!("there is no volume \"{}\" to copy; see `hostler get volumes`", image.volume))
}

fn named_snapshot<'a>(
    source: &'a Resource,
    image: &VolumeImage,
) -> Option<Result<&'a VolumeSnapshot, String>> {
    let name = image.snapshot.as_ref()?;
    let found = source.snapshots().into_iter().flat_map(|own| &own.all).find(|own| own.name == *name);
    Some(found.ok_or_else(|| format!("{source} has no snapshot \"{name}\"; see `hostler snapshot list`")))
}

/// Refuses a copy that could never be made.
pub fn check_copy(records: &Records, copy: &Resource) -> Result<(), Objection> {
    let Some((image, spec)) = copy.image_to_copy().zip(copy.volume()) else { return Ok(()) };
    let source = source_of(records, copy, image).map_err(|why| ("image", why))?;
    let chain = std::iter::successors(Some(source), |own| source_of(records, own, own.image_to_copy()?).ok());
    if chain.take(hostler_model::limits::RESOURCES).any(|own| own.id == copy.id) {
        return Err(("image", format!("{copy} would be a copy of itself; name a volume that has data")));
    }
    if let Some(vm) = records.users_of(source.id).find(|vm| vm.is_being_adopted()) {
        return Err(("image", format!("{source} has no data until {vm} has been adopted; try again then")));
    }
    named_snapshot(source, image).transpose().map_err(|why| ("image", why))?;
    match source.volume().filter(|own| own.size > spec.size) {
        Some(own) => Err((
            "size",
            format!("{source} does not fit in {}; set `size` to at least {}", spec.size, own.size),
        )),
        None => Ok(()),
    }
}

/// The copies that have yet to read a volume, or that one snapshot of it.
pub fn copies_of<'a>(
    records: &'a Records,
    source: &'a Resource,
    tag: Option<u64>,
) -> impl Iterator<Item = &'a Resource> {
    records.unmade_copies().filter(move |copy| match copy.copy_origin() {
        Some(CopyOrigin::Snapshot { volume, tag: own, .. }) => {
            *volume == source.id && tag.is_none_or(|tag| tag == *own)
        }
        _ => {
            tag.is_none()
                && copy.project() == source.project()
                && copy.image_to_copy().is_some_and(|image| image.volume == source.name)
        }
    })
}

/// Where a copy stands. `Err` is the volume that it needs a new snapshot of.
fn origin(records: &Records, copy: &Resource, image: &VolumeImage) -> Result<CopyOrigin, Id> {
    let pinned = match copy.copy_origin() {
        Some(CopyOrigin::Snapshot { volume, tag, .. }) => {
            records.resource(*volume).and_then(|source| Some((source, source.snapshot(*tag)?)))
        }
        Some(failed @ CopyOrigin::Failed(_)) => return Ok(failed.clone()),
        Some(CopyOrigin::Waiting(_)) | None => None,
    };
    let found = pinned.map_or_else(
        || {
            source_of(records, copy, image)
                .and_then(|source| Ok((source, named_snapshot(source, image).transpose()?)))
        },
        |(source, snapshot)| Ok((source, Some(snapshot))),
    );
    let (source, snapshot) = match found {
        Ok(found) => found,
        Err(why) => return Ok(CopyOrigin::Failed(why)),
    };
    let node = node_to_serve(records, source);
    if let Some(old) = node.filter(|node| !node.facts.capabilities.contains(Capability::Copies)) {
        return Ok(CopyOrigin::Waiting(format!(
            "{source} is on {}, whose agent is too old to send it",
            old.name
        )));
    }
    match snapshot {
        Some(VolumeSnapshot { is_taken: false, failure: Some(why), .. }) => {
            Ok(CopyOrigin::Failed(format!("no snapshot of {source} could be taken: {why}")))
        }
        Some(snapshot) => {
            let sender = source.node.filter(|_| snapshot.is_taken);
            Ok(CopyOrigin::Snapshot { volume: source.id, tag: snapshot.tag, sender })
        }
        None => Err(source.id),
    }
}

/// An unused volume on a share need not wait for its silent node.
fn take_from_silent_node(records: &mut Records, id: Id) {
    let idle =
        records.resource(id).filter(|own| own.task().is_none() && records.users_of(id).next().is_none());
    if let Some(heir) =
        idle.and_then(|own| node_to_serve(records, own).filter(|heir| Some(heir.id) != own.node))
    {
        let heir = heir.id;
        records.edit(id, |own| own.node = Some(heir));
    }
}

/// `wanted` has the copies of each volume. All those volumes are one VM's.
fn take_temporary_snapshot(records: &mut Records, wanted: &BTreeMap<Id, Vec<Id>>) {
    let volumes: Vec<_> = wanted.keys().copied().collect();
    volumes.iter().for_each(|volume| take_from_silent_node(records, *volume));
    let idle = records.all(volumes.clone()).try_for_each(|volume| check_idle(records, volume));
    let tag = records.next_revision();
    for (&volume, copies) in wanted {
        let origin = idle.clone().map_or_else(CopyOrigin::Waiting, |()| CopyOrigin::Snapshot {
            volume,
            tag,
            sender: None,
        });
        copies.iter().for_each(|copy| set_origin(records, *copy, origin.clone()));
        let Some(first) = records.all(copies.iter().copied()).next().filter(|_| idle.is_ok()) else {
            continue;
        };
        let snapshot = VolumeSnapshot {
            tag,
            name: format!("copy-{tag}").parse().unwrap_or_else(|_| volume.into()),
            description: "It is deleted once its copies are made.".to_owned(),
            created_at: first.created_at,
            volumes: volumes.clone(),
            is_taken: false,
            is_quiesced: false,
            is_temporary: true,
            is_for_copies: true,
            readers: Vec::new(),
            failure: None,
        };
        records.edit_volume(volume, |state| {
            let snapshots = state.snapshots.get_or_insert_default();
            snapshots.task = Some(Task { number: tag, verb: Verb::Take, tag });
            snapshots.all.push(snapshot);
        });
    }
}

fn set_origin(records: &mut Records, copy: Id, origin: CopyOrigin) {
    if records.resource(copy).and_then(Resource::copy_origin) != Some(&origin) {
        records.edit_volume(copy, |state| state.origin = Some(Box::new(origin)));
    }
}

/// Tells a volume's node who may read each snapshot, and deletes a temporary one that nobody needs.
fn lend(records: &mut Records, id: Id, readers: &BTreeMap<(Id, u64), BTreeSet<Id>>) {
    take_from_silent_node(records, id);
    let Some((source, mut snapshots)) =
        records.resource(id).and_then(|own| Some((own, own.snapshots()?.clone())))
    else {
        return;
    };
    let mut is_idle = check_idle(records, source).is_ok();
    for snapshot in &mut snapshots.all {
        snapshot.readers = readers.get(&(id, snapshot.tag)).into_iter().flatten().copied().collect();
        if snapshot.is_temporary && snapshot.readers.is_empty() && std::mem::take(&mut is_idle) {
            // If the deletion fails, the snapshot is left to its VM's owner.
            snapshot.is_temporary = false;
            snapshots.task =
                Some(Task { number: records.next_revision(), verb: Verb::Delete, tag: snapshot.tag });
        }
    }
    if source.snapshots() != Some(&snapshots) {
        records.edit_volume(id, |state| state.snapshots = Some(Box::new(snapshots)));
    }
}

/// Takes every copy that is still to be made, and every snapshot that is lent to one, a step further.
pub fn tend_copies(records: &mut Records) {
    let mut wanted = BTreeMap::<Id, BTreeMap<Id, Vec<Id>>>::new();
    let placed = records.unmade_copies().filter(|copy| copy.node.is_some());
    let origins = placed.filter_map(|copy| Some((copy.id, origin(records, copy, copy.image_to_copy()?))));
    for (copy, origin) in origins.collect::<Vec<_>>() {
        match origin {
            Ok(origin) => set_origin(records, copy, origin),
            Err(source) => {
                let vm = records.users_of(source).next().map_or(source, |vm| vm.id);
                wanted.entry(vm).or_default().entry(source).or_default().push(copy);
            }
        }
    }
    wanted.values().for_each(|wanted| take_temporary_snapshot(records, wanted));

    let mut readers = BTreeMap::<_, BTreeSet<_>>::new();
    for copy in records.unmade_copies() {
        if let Some(CopyOrigin::Snapshot { volume, tag, .. }) = copy.copy_origin() {
            readers.entry((*volume, *tag)).or_default().extend(copy.nodes());
        }
    }
    let sources: BTreeSet<_> = records.lenders().chain(readers.keys().map(|(volume, _)| *volume)).collect();
    sources.into_iter().for_each(|source| lend(records, source, &readers));
}
