//! Disk moves: a volume's data goes to another pool of the same node.
//!
//! ```text
//! Copying ─▶ Cancelling
//!    └───────────┴─ HandedOver or Aborted ─▶ Clearing
//! ```
//!
//! The node commits the move by an entry in its ledger, so only the node knows which file is current until it has said so. For
//! that time the volume neither fails over nor leaves that node in any other way.

use hostler_api::wire::{Action, ApiError, ErrorCode, MoveStatus, Outcome, Report, VolumeMove};
use hostler_model::assigned::Goal;
use hostler_model::capability::Capability;
use hostler_model::kinds::{Kind, Location};
use hostler_model::problem::list;
use hostler_model::value::{Id, ProjectName, Reference};

use super::move_id;
use crate::assignment::uses_share;
use crate::kinds::{Body, DiskMove, DiskMoveStage};
use crate::outcome::change;
use crate::placing::check_at_rest;
use crate::records::{Node, Records, Resource};

/// What a running guest keeps its volume from.
fn check_live(records: &Records, volume: &Resource) -> Result<(), String> {
    let Some(vm) = records.users_of(volume.id).find(|vm| vm.goal() == Some(Goal::Run)) else { return Ok(()) };
    if let Some(snapshots) = volume.snapshots() {
        let names = list(snapshots.all.iter().map(|snapshot| &snapshot.name));
        return Err(format!(
            "a live copy of {volume} would lose its snapshots ({names}); delete those, or stop {vm}"
        ));
    }
    if vm.vm().zip(vm.vm_state()).and_then(|(spec, state)| state.firmware_volume(spec)) == Some(volume.id) {
        return Err(format!(
            "{volume} has the UEFI variables of {vm} beside it, which cannot move while that runs; stop it first"
        ));
    }
    Ok(())
}

fn check_destination(records: &Records, volume: &Resource, node: &Node, to: Location) -> Result<(), String> {
    let size = volume.volume().map(|spec| spec.size).unwrap_or_default();
    let free = (node.facts.capacity - records.used(node)).disk;
    match to.share().and_then(|share| records.resource(share)) {
        Some(share)
            if share.deleting
                || !uses_share(records, node, share)
                || !node.facts.shares.contains(&share.id) =>
        {
            Err(format!(
                "{volume} is on {}, which cannot use {share}; see `hostler describe share`",
                node.name
            ))
        }
        None if size > free => Err(format!(
            "not enough disk on node {} (needs {}; {} is free)",
            node.name,
            size.human(),
            free.human()
        )),
        _ => Ok(()),
    }
}

/// Does nothing if the volume is there, or is on its way there.
pub fn begin_disk_move(records: &mut Records, id: Id, to: Location) -> Result<(), String> {
    let Some(volume) = records.resource(id) else { return Ok(()) };
    if volume.destination().or(volume.volume().map(|spec| spec.location)) == Some(to) {
        return Ok(());
    }
    check_at_rest(records, volume)?;
    let node =
        volume.node.and_then(|node| records.node(node)).filter(|_| volume.is_made() && !volume.deleting);
    let node = node.ok_or_else(|| format!("{volume} is not ready; see `hostler get volumes`"))?;
    if node.is_silent() {
        return Err(format!("{volume} is on {}, which is unreachable", node.name));
    }
    if !node.facts.capabilities.contains(Capability::DiskMoves) {
        return Err(format!(
            "{volume} is on {}, whose agent is too old to move it; upgrade that first",
            node.name
        ));
    }
    if records.users_of(id).any(|vm| records.is_being_restored(vm.id)) {
        return Err(format!("{volume} is being restored from a backup; wait for that, or cancel it"));
    }
    check_live(records, volume)?;
    check_destination(records, volume, node, to)?;
    let copy = records.next_epochs().1;
    records.edit_volume(id, |state| {
        state.move_failure = None;
        state.disk_move = Some(Box::new(DiskMove {
            id: move_id(id, copy),
            other: to,
            copy,
            stage: DiskMoveStage::Copying,
        }));
    });
    Ok(())
}

fn other_file(volume: &Resource, own: &DiskMove) -> String {
    let copy = if own.copy.is_zero() { String::new() } else { format!("-{}", own.copy) };
    let filed_as = volume.volume_state().and_then(|state| state.filed_as).unwrap_or(volume.id);
    format!("{filed_as}.{}{copy}.qcow2", volume.creation)
}

/// A note on the file that a move has left on a share which its node can no longer use.
fn stuck_clearing(records: &Records, volume: &Resource) -> Option<String> {
    let (own, node) = (volume.disk_move()?, records.node(volume.node?)?);
    own.other.share().filter(|share| !node.facts.shares.contains(share))?;
    Some(format!(
        "the file {} is left on {}; remove it once that is back",
        other_file(volume, own),
        records.place_name(own.other)
    ))
}

pub fn move_volume(
    records: &mut Records,
    project: &ProjectName,
    name: &Reference,
    order: &VolumeMove,
) -> Result<Outcome, ApiError> {
    let refused = |why| ApiError::new(ErrorCode::Refused, why);
    let (volume, mut notes) = (records.need(project, Kind::Volume, name)?.clone(), Vec::new());
    match (&order.share, order.local, order.cancel) {
        (Some(share), false, false) => {
            let to = Location::Share(records.need(project, Kind::Share, share)?.id);
            begin_disk_move(records, volume.id, to).map_err(refused)?;
        }
        (None, true, false) => begin_disk_move(records, volume.id, Location::Local).map_err(refused)?,
        (None, false, true) if volume.destination().is_some() => records.edit_volume(volume.id, |state| {
            state.disk_move.iter_mut().for_each(|own| own.stage = DiskMoveStage::Cancelling);
        }),
        (None, false, true) if let Some(note) = stuck_clearing(records, &volume) => {
            records.edit_volume(volume.id, |state| state.disk_move = None);
            notes.push(note);
        }
        (None, false, true) => return Err(refused(format!("{volume} is not on its way anywhere"))),
        _ => return Err(ApiError::new(ErrorCode::Invalid, "give one of `share`, `local` and `cancel`")),
    }
    let action =
        if records.resource(volume.id) == Some(&volume) { Action::Unchanged } else { Action::Updated };
    Ok(Outcome { changes: vec![change(&volume, action)], notes, ..Outcome::default() })
}

/// Returns the shares that a move has let go of.
pub fn follow_disk_moves(records: &mut Records, node: Id, report: &Report) -> Vec<Id> {
    let mut released = Vec::new();
    for (id, status) in &report.moves {
        let Some(volume) = records.volume_with_move(*id).filter(|volume| volume.node == Some(node)) else {
            continue;
        };
        let is_open = volume.destination().is_some();
        match (status, is_open) {
            (MoveStatus::HandedOver | MoveStatus::Aborted(_), true) => {}
            (MoveStatus::Cleared, false) => {
                released.extend(volume.disk_move().and_then(|own| own.other.share()))
            }
            _ => continue,
        }
        records.edit(volume.id, |volume| {
            let Body::Volume(spec, state) = &mut volume.body else { return };
            let Some(own) = state.disk_move.as_deref_mut() else { return };
            own.stage = DiskMoveStage::Clearing;
            match status {
                MoveStatus::HandedOver => {
                    std::mem::swap(&mut spec.location, &mut own.other);
                    std::mem::swap(&mut state.copy, &mut own.copy);
                }
                MoveStatus::Aborted(why) => state.move_failure = Some(why.as_str().into()),
                _ => state.disk_move = None,
            }
        });
    }
    released
}

/// Forgets the disk moves of a node that is being removed. Returns a note on each whose outcome nobody knows, or that
/// leaves a file on a share.
pub fn drop_disk_moves(records: &mut Records, node: Id, force: bool) -> Result<Vec<String>, String> {
    let moving: Vec<_> =
        records.on_node(node).filter(|volume| volume.disk_move().is_some()).cloned().collect();
    let mut notes = Vec::new();
    for volume in moving {
        if !force {
            return Err(format!(
                "{volume} is being moved; wait for that or, if the host is gone for good, add --force"
            ));
        }
        if let Some(own) = volume.disk_move() {
            let (place, file) = (records.place_name(own.other), other_file(&volume, own));
            if volume.destination().is_some() {
                notes.push(format!("{volume} was being moved to {place}, and the file {file} there may have newer data; it is kept"));
            } else if !own.other.is_local() {
                notes.push(format!("a move of {volume} may have left the file {file} on {place}; nothing uses it, so remove it"));
            }
        }
        records.edit_volume(volume.id, |state| state.disk_move = None);
    }
    Ok(notes)
}
