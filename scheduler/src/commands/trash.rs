//! The trash. A deleted volume's file stays where it is, until its time is up or its room is needed.
//!
//! ```text
//! deleting ─(its node has closed it)─▶ in the trash ─(time, room or a user)─▶ erasing ─(its node confirms)─▶ gone
//!                                            └─ undelete ─▶ a volume again
//! ```
//!
//! Only the scheduler moves a volume on to `erasing`, so an erasure and an `undelete` can never both happen.

use hostler_api::wire::{Action, ApiError, ErrorCode, Outcome, Report, Undeletion};
use hostler_model::capability::Capability;
use hostler_model::kinds::Kind;
use hostler_model::node::Condition;
use hostler_model::value::{Creation, Id, Name, ProjectName, Reference};
use rand::RngExt;

use super::consent::PendingErasure;
use crate::clock::Timestamp;
use crate::context::Context;
use crate::kinds::{Body, Relocation};
use crate::outcome::change;
use crate::records::{EventEntry, Key, Node, Records, Resource, Trashed};

/// Records that a volume's file is in the trash of `node`. The caller removes or replaces the volume's own record.
pub fn put_in_trash(records: &mut Records, volume: &Resource, node: Id, now: Timestamp) {
    let mut volume = Resource { deleting: false, node: Some(node), in_flight: None, ..volume.clone() };
    if let Body::Volume(_, state) = &mut volume.body {
        state.is_made = true;
        state.goes_to_trash = false;
        state.relocation = Relocation::default();
    }
    let revision = records.next_revision();
    records.put(Trashed { volume, node, deleted_at: now, revision, is_erasing: false });
}

/// What the trash holds under a name or an id, newest first.
fn named<'a>(records: &'a Records, project: &ProjectName, name: &Name) -> Result<Vec<&'a Trashed>, ApiError> {
    let is_meant = |trashed: &&Trashed| {
        trashed.volume.name == *name || trashed.volume.creation.to_string() == name.as_str()
    };
    let mut found: Vec<_> = records.trash_in(project).filter(is_meant).collect();
    if found.is_empty() {
        let is_on_its_way = records
            .find(project, Kind::Volume, &name.clone().into())
            .and_then(Resource::volume_state)
            .is_some_and(|state| state.goes_to_trash);
        let remedy = if is_on_its_way {
            "it is still being deleted, so try again"
        } else {
            "see `hostler trash list`"
        };
        return Err(ApiError::new(
            ErrorCode::NotFound,
            format!("the trash has no volume \"{name}\"; {remedy}"),
        ));
    }
    found.sort_by_key(|trashed| std::cmp::Reverse(trashed.revision));
    Ok(found)
}

pub fn undelete(
    records: &mut Records,
    project: &ProjectName,
    order: &Undeletion,
    context: &mut Context<'_>,
) -> Result<Outcome, ApiError> {
    let refused = |why| ApiError::new(ErrorCode::Refused, why);
    let found = named(records, project, &order.volume)?;
    let Some(trashed) = found.first().filter(|trashed| !trashed.is_erasing) else {
        return Err(refused(format!("volume \"{}\" is being erased, and cannot come back", order.volume)));
    };
    let mut volume = Resource { node: Some(trashed.node), ..trashed.volume.clone() };
    if let Some(share) = records.all(volume.on_share()).find(|share| share.deleting) {
        return Err(refused(format!("{volume} is on {share}, which is being deleted")));
    }
    if let Some(name) = &order.new_name {
        if matches!(Reference::from(name.clone()), Reference::Id(_)) {
            return Err(ApiError::new(
                ErrorCode::Invalid,
                "that name would be taken for an id; choose one that is no UUID",
            ));
        }
        volume.name = name.clone();
        volume.owner.name = name.clone();
    }
    if records.find(project, Kind::Volume, &Reference::Name(volume.name.clone())).is_some() {
        return Err(refused(format!(
            "there is another {volume}; choose a name with --as, or delete that one first"
        )));
    }
    if records.resource(volume.id).is_some() {
        give_new_id(&mut volume, Id::from_random(context.random.random()));
    }
    volume.changed = records.next_revision();
    let outcome = Outcome { changes: vec![change(&volume, Action::Undeleted)], ..Outcome::default() };
    records.remove(Key::Trash(volume.creation));
    records.ensure_request(&volume.owner, context.now);
    records.put(volume);
    Ok(outcome)
}

fn give_new_id(volume: &mut Resource, id: Id) {
    let old = std::mem::replace(&mut volume.id, id);
    let Body::Volume(_, state) = &mut volume.body else { return };
    state.filed_as.get_or_insert(old);
    // The other volumes that its snapshots were taken with belong to the volume that has its old id.
    for snapshot in state.snapshots.iter_mut().flat_map(|snapshots| &mut snapshots.all) {
        snapshot.volumes = vec![id];
    }
}

/// Begins to erase what the trash holds under `name`, or else all of it.
pub(super) fn empty_trash(
    records: &mut Records,
    project: &ProjectName,
    name: Option<&Name>,
    outcome: &mut Outcome,
    erasure: &mut PendingErasure,
) -> Result<(), ApiError> {
    let found =
        name.map_or_else(|| Ok(records.trash_in(project).collect()), |name| named(records, project, name))?;
    for trashed in found.into_iter().filter(|trashed| !trashed.is_erasing).cloned().collect::<Vec<_>>() {
        erasure.add(format!("{} in the trash", trashed.volume), trashed.volume.creation.0);
        // Another volume may have its id, and nobody should wait for that one to go.
        outcome
            .changes
            .push(hostler_api::wire::Change { id: None, ..change(&trashed.volume, Action::Deleted) });
        records.put(Trashed { is_erasing: true, ..trashed });
    }
    Ok(())
}

/// Takes in what a node says of its trash. Returns the shares that the trash has let go of.
pub(super) fn follow_trash(records: &mut Records, node: Id, report: &Report, now: Timestamp) -> Vec<Id> {
    let mut shares = Vec::new();
    for creation in &report.erased {
        if let Some(trashed) = records.trashed(*creation).filter(|own| own.is_erasing && own.node == node) {
            shares.extend(trashed.location().share());
            records.remove(Key::Trash(*creation));
        }
    }
    // One goes at a time, so that no more is erased than is needed.
    for location in report.short_of_room.iter().filter(|_| may_erase(records)).collect::<Vec<_>>() {
        let there = records.trash_of(node).filter(|trashed| trashed.location() == *location);
        let first = there.min_by_key(|trashed| (!trashed.is_erasing, trashed.revision));
        if let Some(trashed) = first.filter(|trashed| !trashed.is_erasing).cloned() {
            let entries = EventEntry::by_project(
                "erased",
                [trashed.volume.object()],
                "from the trash, since its room was needed",
            );
            records.put(Trashed { is_erasing: true, ..trashed });
            records.note(now, "scheduler", entries);
        }
    }
    shares
}

/// After a restore, a node that has not been heard may be using a file that another calls trash.
fn may_erase(records: &Records) -> bool {
    records.open_restore().is_none()
}

/// The node that is to erase a file: its own or, on a share, any that can.
fn eraser(records: &Records, trashed: &Trashed) -> Option<Id> {
    let Some(share) = trashed.location().share() else { return Some(trashed.node) };
    let is_able = |node: &&Node| {
        node.condition == Condition::Ready
            && node.facts.shares.contains(&share)
            && node.facts.capabilities.contains(Capability::Trash)
    };
    records.node(trashed.node).into_iter().chain(records.nodes()).find(is_able).map(|node| node.id)
}

/// Each file whose time is up, or that waits for a node which cannot erase it, with the node that can. A file that no
/// node can reach must not keep its share from being deleted, so it is given no node, and is forgotten.
pub fn due_in_trash(records: &Records, now: Timestamp) -> Vec<(Creation, Option<Id>)> {
    let due = |trashed: &Trashed| {
        let is_share_deleted = records.all(trashed.location().share()).any(|share| share.deleting);
        if !trashed.is_erasing && !is_share_deleted && now < records.expiry_of(trashed) {
            return None;
        }
        let node = eraser(records, trashed).or((!is_share_deleted).then_some(trashed.node));
        (!trashed.is_erasing || node != Some(trashed.node)).then_some((trashed.volume.creation, node))
    };
    if may_erase(records) { records.trash().filter_map(due).collect() } else { Vec::new() }
}

/// Carries out [`due_in_trash`]. Returns the shares that the trash has let go of.
pub(super) fn expire(records: &mut Records, now: Timestamp) -> Vec<Id> {
    let mut shares = Vec::new();
    let mut expired = Vec::new();
    for (creation, node) in due_in_trash(records, now) {
        let Some(trashed) = records.trashed(creation).cloned() else { continue };
        expired.extend((!trashed.is_erasing).then(|| trashed.volume.object()));
        match node {
            Some(node) => records.put(Trashed { node, is_erasing: true, ..trashed }),
            None => {
                shares.extend(trashed.location().share());
                records.remove(Key::Trash(creation));
            }
        }
    }
    records.note(now, "scheduler", EventEntry::by_project("erased", expired, "from the trash"));
    shares
}

/// Gives the trash on shares that a removed node has kept to other nodes, and forgets the rest of its trash. Returns the
/// shares that the trash has let go of.
pub(super) fn bequeath_trash(records: &mut Records, removed: Id) -> Vec<Id> {
    let mut shares = Vec::new();
    for trashed in records.trash_of(removed).cloned().collect::<Vec<_>>() {
        match eraser(records, &trashed).filter(|heir| *heir != removed) {
            Some(node) => records.put(Trashed { node, ..trashed }),
            None => {
                shares.extend(trashed.location().share());
                records.remove(Key::Trash(trashed.volume.creation));
            }
        }
    }
    shares
}
