//! Removing a node, and finding other nodes for its volumes on shares. Its certificate counts for nothing from then on,
//! and its name is free.

use std::collections::BTreeSet;

use hostler_api::wire::{Action, ApiError, ErrorCode, Outcome};
use hostler_model::kinds::Kind;
use hostler_model::node::Condition;
use hostler_model::problem::list;
use hostler_model::value::{Id, ProjectName, Reference};

use super::delete::{release, remove_if_unused, remove_resource};
use super::trash::bequeath_trash;
use crate::moves::{drop_disk_moves, settle_moves_without};
use crate::outcome::change;
use crate::records::{Departed, Key, Node, Records, Resource};

/// With `force`, the cluster forgets the node's VMs and file volumes. Nothing is erased, there or on a share.
pub fn remove_node(records: &mut Records, name: &Reference, force: bool) -> Result<Outcome, ApiError> {
    let node = records.need_node(name)?;
    let (id, key) = (node.id, node.key);
    let name = node.name.clone();
    let refused = |why| ApiError::new(ErrorCode::Refused, why);
    crate::control_plane::release_removed(records, id).map_err(refused)?;
    let mut notes = settle_moves_without(records, id, force).map_err(refused)?;
    notes.extend(drop_disk_moves(records, id, force).map_err(refused)?);
    // A VM that is waiting for one of its volumes could never start.
    let is_unfinished = |volume: &Resource| records.users_of(volume.id).any(Resource::is_being_adopted);
    let held =
        records.on_node(id).filter(|own| own.is_local() || (own.volume().is_some() && is_unfinished(own)));
    let lost: BTreeSet<_> =
        held.flat_map(|held| records.users_of(held.id).chain([held])).map(|lost| lost.id).collect();
    let mut lost: Vec<_> = records.all(lost).collect();
    lost.sort_by_cached_key(|resource| (std::cmp::Reverse(resource.kind()), resource.name.natural_order()));
    if !force && !lost.is_empty() {
        let remedy = "delete those first or, if the host is gone for good, add --force";
        let titles = list(lost.iter().map(|resource| resource.title_for(ProjectName::DEFAULT)));
        let message = format!("removing node \"{name}\" would lose {titles}; {remedy}");
        return Err(ApiError::new(ErrorCode::Refused, message));
    }

    let changes: Vec<_> = lost.iter().map(|resource| change(resource, Action::Deleted)).collect();
    changes.iter().filter_map(|change| change.id).for_each(|lost| remove_resource(records, lost));
    records.remove(Key::Node(id));
    records.put(Departed { id, key });
    for share in bequeath_trash(records, id) {
        release(records, share);
    }
    let rest = records.on_node(id).map(|resource| (resource.id, resource.on_share()));
    for (resource, share) in rest.collect::<Vec<_>>() {
        match share {
            Some(share) => hand_over(records, resource, share),
            None => {
                records.edit(resource, |share| share.node = None);
                remove_if_unused(records, resource);
            }
        }
    }
    Ok(Outcome { changes, notes, ..Outcome::default() })
}

/// Gives a volume to another node that has its share. If there is none, it waits for [`adopt`].
fn hand_over(records: &mut Records, volume: Id, share: Id) {
    let able = records.nodes().filter(|node| node.facts.shares.contains(&share));
    if let Some(heir) = able.min_by_key(|node| node.condition != Condition::Ready).map(|node| node.id) {
        records.edit(volume, |volume| volume.node = Some(heir));
    }
}

/// A node that can work on a volume's file now: its own or, on a share, any that is ready.
pub fn node_to_serve<'a>(records: &'a Records, volume: &Resource) -> Option<&'a Node> {
    let own = records.node(volume.node?);
    let share = volume
        .on_share()
        .filter(|_| volume.is_made() && volume.disk_move().is_none() && own.is_none_or(Node::is_silent));
    let is_able = |node: &&Node| {
        node.condition == Condition::Ready && share.is_some_and(|share| node.facts.shares.contains(&share))
    };
    share.and_then(|_| records.nodes().find(is_able)).or(own)
}

/// A detached volume on a share that has been grown or deleted since `mark` need not wait for its silent node.
pub fn take_from_silent_nodes(records: &mut Records, mark: usize) {
    let edited = records.writes_since(mark).filter_map(|(_, old)| records.resource(old?.resource()?.id));
    let resting =
        edited.filter(|volume| volume.task().is_none() && records.users_of(volume.id).next().is_none());
    let heirs = resting.filter_map(|volume| {
        Some((volume.id, node_to_serve(records, volume).filter(|heir| Some(heir.id) != volume.node)?.id))
    });
    for (volume, heir) in heirs.collect::<Vec<_>>() {
        records.edit(volume, |volume| volume.node = Some(heir));
    }
}

/// Finds a node for each volume on a share whose own node has been removed.
pub fn adopt(records: &mut Records, share: Id) {
    let volumes = records.users_of(share).filter(|user| user.kind() == Kind::Volume);
    let orphans = volumes.filter(|volume| volume.node.is_some_and(|node| records.node(node).is_none()));
    for volume in orphans.map(|volume| volume.id).collect::<Vec<_>>() {
        hand_over(records, volume, share);
    }
}
