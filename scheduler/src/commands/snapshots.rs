//! Snapshots. Each volume records those in its own file, and a VM has those of its volumes.
//!
//! A volume has one task at a time, which stays in its node's assignment until that node says how it has ended.

use std::collections::BTreeMap;

use hostler_api::wire::{Action, ApiError, ErrorCode, NewSnapshot, Outcome, TaskEnd};
use hostler_model::assigned::{Task, Verb};
use hostler_model::kinds::Kind;
use hostler_model::limits;
use hostler_model::problem::list;
use hostler_model::value::{Id, Name, ProjectName, Reference};

use super::consent::PendingErasure;
use super::copies::copies_of;
use super::join::check_description;
use crate::clock::Timestamp;
use crate::kinds::{Snapshots, VolumeSnapshot};
use crate::outcome::change;
use crate::records::{Records, Resource};

fn refused(why: impl std::fmt::Display) -> ApiError {
    ApiError::new(ErrorCode::Refused, why)
}

/// A VM's snapshots, oldest first. A snapshot that has failed on any volume is given as that volume has it.
pub fn snapshots_of<'a>(records: &'a Records, vm: &'a Resource) -> Vec<&'a VolumeSnapshot> {
    let mut all: Vec<_> =
        records.volumes_of(vm).filter_map(|volume| volume.snapshots()).flat_map(|own| &own.all).collect();
    all.sort_by_key(|snapshot| snapshot.failure.is_some());
    all.into_iter()
        .map(|snapshot| (snapshot.tag, snapshot))
        .collect::<BTreeMap<_, _>>()
        .into_values()
        .collect()
}

/// The volumes that still have it, wherever they are attached by now.
pub fn holders_of<'a>(
    records: &'a Records,
    snapshot: &'a VolumeSnapshot,
) -> impl Iterator<Item = &'a Resource> {
    records
        .all(snapshot.volumes.iter().copied())
        .filter(|volume| !volume.deleting && volume.snapshot(snapshot.tag).is_some())
}

pub(super) fn need_snapshot<'a>(
    records: &'a Records,
    project: &ProjectName,
    vm: &Reference,
    name: &Name,
) -> Result<(&'a Resource, &'a VolumeSnapshot), ApiError> {
    let vm = records.need(project, Kind::Vm, vm)?;
    let missing = || {
        ApiError::new(
            ErrorCode::NotFound,
            format!("{vm} has no snapshot \"{name}\"; see `hostler snapshot list`"),
        )
    };
    let named: Vec<_> =
        snapshots_of(records, vm).into_iter().filter(|snapshot| snapshot.name == *name).collect();
    match named.as_slice() {
        [] => Err(missing()),
        [only] => Ok((vm, only)),
        _ => Err(refused(format!(
            "volumes of {vm} have different snapshots called \"{name}\"; take one of those volumes out first"
        ))),
    }
}

/// Says why a volume cannot be given a task just now.
pub(super) fn check_idle(records: &Records, volume: &Resource) -> Result<(), String> {
    let why = match volume.node.and_then(|node| records.node(node)) {
        _ if volume.in_flight.is_some() => "is on its way to another node".to_owned(),
        _ if volume.disk_move().is_some() => "is being moved".to_owned(),
        _ if volume.task().is_some() => "is busy with a snapshot".to_owned(),
        Some(node) if node.is_silent() => format!("is on {}, which is unreachable", node.name),
        Some(_) if volume.is_made() => return Ok(()),
        _ => "has not been made yet".to_owned(),
    };
    Err(format!("{volume} {why}"))
}

fn assign_task(
    records: &mut Records,
    vm: Id,
    volumes: &[Id],
    verb: Verb,
    tag: u64,
) -> Result<Outcome, ApiError> {
    for volume in records.all(volumes.iter().copied()) {
        check_idle(records, volume).map_err(|why| refused(format!("{why}; try again later")))?;
    }
    let task = Some(Task { number: records.next_revision(), verb, tag });
    for id in volumes {
        records.edit_volume(*id, |state| state.snapshots.get_or_insert_default().task = task);
    }
    Ok(Outcome {
        changes: records.all([vm]).map(|vm| change(vm, Action::Updated)).collect(),
        ..Outcome::default()
    })
}

/// The server has put a name into `options` if the user gave none.
pub fn take_snapshot(
    records: &mut Records,
    project: &ProjectName,
    vm: &Reference,
    options: &NewSnapshot,
    now: Timestamp,
) -> Result<Outcome, ApiError> {
    let invalid = |why: &dyn std::fmt::Display| ApiError::new(ErrorCode::Invalid, why);
    let name: Name = options.name.as_ref().map_or("", Name::as_str).parse().map_err(|why| invalid(&why))?;
    check_description(&options.description)?;
    let vm = records.need(project, Kind::Vm, vm)?;
    let (volumes, earlier): (Vec<_>, _) =
        (records.volumes_of(vm).map(|volume| volume.id).collect(), snapshots_of(records, vm));
    if vm.deleting {
        return Err(refused(format!("{vm} is being deleted")));
    }
    if volumes.is_empty() {
        return Err(refused(format!("{vm} has no volume to take a snapshot of")));
    }
    if earlier.iter().any(|other| other.name == name) {
        return Err(refused(format!("{vm} has a snapshot \"{name}\" already; choose another name")));
    }
    if earlier.len() >= limits::SNAPSHOTS {
        return Err(refused(format!("{vm} is at the limit of {} snapshots; delete one", limits::SNAPSHOTS)));
    }
    let tag = records.next_revision();
    let description = options.description.clone();
    let outcome = assign_task(records, vm.id, &volumes, Verb::Take, tag)?;
    let snapshot = VolumeSnapshot {
        tag,
        name,
        description,
        created_at: now,
        volumes: volumes.clone(),
        is_taken: false,
        is_quiesced: false,
        is_temporary: false,
        is_for_copies: false,
        readers: Vec::new(),
        failure: None,
    };
    for id in volumes {
        records.edit_volume(id, |state| state.snapshots.get_or_insert_default().all.push(snapshot.clone()));
    }
    Ok(outcome)
}

pub fn revert(
    records: &mut Records,
    project: &ProjectName,
    vm: &Reference,
    name: &Name,
    consent: Option<&str>,
) -> Result<Outcome, ApiError> {
    let (vm, snapshot) = need_snapshot(records, project, vm, name)?;
    let is_whole = |id: &&Id| {
        records
            .volumes_of(vm)
            .any(|own| own.id == **id && own.snapshot(snapshot.tag).is_some_and(|own| own.is_taken))
    };
    if let Some(id) = snapshot.volumes.iter().find(|id| !is_whole(id)) {
        return Err(refused(
            match records.resource(*id).filter(|volume| volume.snapshot(snapshot.tag).is_some()) {
                _ if !snapshot.is_taken => format!("snapshot \"{name}\" has not been taken"),
                Some(volume) => {
                    format!("snapshot \"{name}\" is also of {volume}; attach that to {vm} again first")
                }
                None => format!(
                    "snapshot \"{name}\" was also of a volume that has been deleted, so the rest would not fit together"
                ),
            },
        ));
    }
    let mut erasure = PendingErasure::default();
    for volume in holders_of(records, snapshot) {
        if volume.volume().is_some_and(|spec| spec.protect) {
            return Err(refused(format!(
                "{volume} is protected, and a revert would erase what it has gained; apply it with `protect: false` first"
            )));
        }
        erasure.add(
            format!("what {volume} has gained since snapshot \"{name}\""),
            volume.creation.0 ^ snapshot.tag,
        );
    }
    let later = list(records.volumes_of(vm).filter(|volume| !snapshot.volumes.contains(&volume.id)));
    let note = (!later.is_empty()).then(|| format!("kept {later} as it is, since the snapshot is not of it"));
    let mut outcome = assign_task(records, vm.id, &snapshot.volumes.clone(), Verb::Revert, snapshot.tag)?;
    outcome.notes.extend(note);
    erasure.check_consent(consent).map(|()| outcome)
}

pub fn delete_snapshot(
    records: &mut Records,
    project: &ProjectName,
    vm: &Reference,
    name: &Name,
) -> Result<Outcome, ApiError> {
    let (vm, snapshot) = need_snapshot(records, project, vm, name)?;
    let copies =
        list(holders_of(records, snapshot).flat_map(|volume| copies_of(records, volume, Some(snapshot.tag))));
    if !copies.is_empty() {
        return Err(refused(format!(
            "snapshot \"{name}\" is being copied to {copies}; wait, or delete those first"
        )));
    }
    let volumes: Vec<_> = holders_of(records, snapshot).map(|volume| volume.id).collect();
    assign_task(records, vm.id, &volumes, Verb::Delete, snapshot.tag)
}

pub fn end_task(records: &mut Records, node: Id, volume: Id, end: &TaskEnd) {
    let task = records.resource(volume).filter(|volume| volume.node == Some(node)).and_then(Resource::task);
    let Some(Task { verb, tag, .. }) = task.filter(|task| task.number == end.number) else { return };
    records.edit_volume(volume, |volume| {
        let Some(Snapshots { all, task }) = volume.snapshots.as_deref_mut() else { return };
        *task = None;
        all.retain(|snapshot| snapshot.tag != tag || verb != Verb::Delete || end.failure.is_some());
        for snapshot in all.iter_mut().filter(|snapshot| snapshot.tag == tag) {
            snapshot.is_taken |= verb == Verb::Take && end.failure.is_none();
            snapshot.is_quiesced |= verb == Verb::Take && end.is_quiesced;
            snapshot.failure.clone_from(&end.failure);
        }
        volume.snapshots.take_if(|snapshots| snapshots.all.is_empty());
    });
}
