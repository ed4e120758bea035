//! Deletion: a resource is marked, its node removes it and says so, and only then its record goes.

use std::collections::BTreeSet;

use hostler_api::wire::{Action, ApiError, Deletion, ErrorCode, Outcome, Target};
use hostler_model::capability::Capability;
use hostler_model::kinds::Kind;
use hostler_model::node::Condition;
use hostler_model::problem::list;
use hostler_model::value::{Id, ProjectName};
use jiff::SignedDuration;
use jiff::fmt::friendly::{Designator, Spacing, SpanPrinter};

use super::consent::PendingErasure;
use super::copies::copies_of;
use super::marks::withdraw;
use super::projects::{check_project_is_empty, only_granted};
use super::trash::{empty_trash, expire};
use crate::clock::Timestamp;
use crate::outcome::{absent, change};
use crate::records::{Key, Records, RequestId, Resource};

/// Why a resource cannot be deleted.
pub struct Blocked {
    pub resource: Id,
    pub why: String,
}

/// What becomes of a deleted volume's file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Disposal {
    /// It is kept in the trash, if that is possible.
    Trash,
    Erase,
}

pub fn delete(
    records: &mut Records,
    project: &ProjectName,
    deletion: &Deletion,
) -> Result<Outcome, ApiError> {
    let mut outcome = Outcome::default();
    let mut erasure = PendingErasure::default();
    let mut doomed = BTreeSet::new();
    let home_of = |kind: Kind| if kind.is_of_cluster() { ProjectName::DEFAULT } else { project };
    let missing = |kind: &str, name: &dyn std::fmt::Display| {
        ApiError::new(
            ErrorCode::NotFound,
            format!("there is no {kind} \"{name}\"; see `hostler get {kind}s`"),
        )
    };
    for target in &deletion.targets {
        match target {
            Target::Resource { kind, name } => {
                let resource = records.need(home_of(*kind), *kind, name)?;
                if resource.project() != home_of(*kind) {
                    return Err(ApiError::new(ErrorCode::Forbidden, only_granted(resource)));
                }
                doomed.insert(resource.id);
            }
            Target::Request { id } => {
                let id = &RequestId::new(project, id);
                let withdrawn = withdraw(records, id, |_| true);
                if withdrawn.is_empty() && records.request(id).is_none() {
                    return Err(missing("request", id));
                }
                outcome.changes.extend(withdrawn);
                doomed.extend(records.owned_by(id).map(|resource| resource.id));
            }
            Target::Trash { name } => {
                empty_trash(records, project, name.as_ref(), &mut outcome, &mut erasure)?
            }
            Target::Listed { request, resources, nodes } => {
                let kinds = resources.iter().map(|(kind, _)| *kind);
                let request = &RequestId::of_stated(project, request, kinds, !nodes.is_empty());
                let nodes: BTreeSet<_> =
                    nodes.iter().filter_map(|node| records.find_node(node)).map(|node| node.id).collect();
                outcome.changes.extend(withdraw(records, request, |node| nodes.contains(&node.id)));
                for (kind, reference) in resources {
                    match records.find(&request.project, *kind, reference) {
                        Some(resource) if *resource.project() != request.project => {
                            outcome
                                .notes
                                .push(format!("kept {resource}: it belongs to the project `default`"));
                        }
                        Some(resource) if resource.owner == *request => doomed.extend([resource.id]),
                        Some(resource) => {
                            outcome.notes.push(format!(
                                "kept {resource}: it belongs to request \"{}\"",
                                resource.owner
                            ));
                        }
                        None => outcome.changes.push(absent(*kind, reference)),
                    }
                }
            }
        }
    }
    let disposal = if deletion.now { Disposal::Erase } else { Disposal::Trash };
    mark_deleted(records, &doomed, disposal, &mut outcome, &mut erasure)
        .map_err(|blocked| ApiError::new(ErrorCode::Refused, blocked.why))?;
    erasure.check_consent(deletion.erase.as_deref())?;
    Ok(outcome)
}

pub fn mark_deleted(
    records: &mut Records,
    doomed: &BTreeSet<Id>,
    disposal: Disposal,
    outcome: &mut Outcome,
    erasure: &mut PendingErasure,
) -> Result<(), Blocked> {
    let mut resources: Vec<_> = records.all(doomed.iter().copied()).collect();
    resources
        .sort_by_cached_key(|resource| (std::cmp::Reverse(resource.kind()), resource.name.natural_order()));
    let stays = |other: &&Resource| !other.deleting && !doomed.contains(&other.id);
    for resource in &resources {
        let blocked = |why| Err(Blocked { resource: resource.id, why });
        let users: Vec<_> = records.users_of(resource.id).filter(stays).collect();
        if !users.is_empty() {
            let remedy = match resource.kind() {
                Kind::Volume | Kind::Nic => "take it out of that VM's list, or delete the VM",
                Kind::Vm
                | Kind::Network
                | Kind::Share
                | Kind::Repository
                | Kind::BackupPolicy
                | Kind::Firewall
                | Kind::Project => "delete those first",
            };
            let titles = list(users.iter().map(|user| user.title_for(resource.project())));
            return blocked(format!("{resource} is in use by {titles}; {remedy}"));
        }
        if let Err(why) = check_project_is_empty(records, resource) {
            return blocked(why);
        }
        if resource.disk_move().is_some() {
            return blocked(format!(
                "{resource} is being moved; wait for that, or call it off with `hostler volume move --cancel`"
            ));
        }
        let copies = resource
            .volume()
            .map(|_| list(copies_of(records, resource, None).filter(stays)))
            .unwrap_or_default();
        if !copies.is_empty() {
            return blocked(format!("{resource} is being copied to {copies}; wait, or delete those first"));
        }
        let is_hastened =
            disposal == Disposal::Erase && resource.volume_state().is_some_and(|state| state.goes_to_trash);
        if let Some(volume) = resource.volume().filter(|_| !resource.deleting || is_hastened) {
            if volume.protect {
                return blocked(format!("{resource} is protected; apply it with `protect: false` first"));
            }
            if resource.node.is_some() {
                let snapshots = resource.snapshots().map(|snapshots| {
                    format!(", with the snapshots {}", list(snapshots.all.iter().map(|own| &own.name)))
                });
                erasure.add(
                    format!("{resource} ({}{})", volume.size.human(), snapshots.unwrap_or_default()),
                    resource.creation.0,
                );
            }
        }
        let kept: Vec<_> = records.all(resource.spec().targets()).filter(stays).collect();
        if resource.kind() == Kind::Vm && !kept.is_empty() {
            outcome.notes.push(format!("kept {}, which {resource} used; delete those by name", list(kept)));
        }
        if let Some((repository, _)) = resource.repository() {
            outcome
                .notes
                .push(format!("kept the backups of {resource}, which are still at {}", repository.place));
        }
        outcome.changes.push(change(resource, Action::Deleted));
    }

    let mut to_trash = Vec::new();
    let mut ordered = Vec::new();
    for resource in resources {
        let node = remover(records, resource);
        // A second deletion never takes back an erasure.
        let may_be_kept =
            !resource.deleting || resource.volume_state().is_some_and(|state| state.goes_to_trash);
        let is_kept = disposal == Disposal::Trash
            && may_be_kept
            && resource.on_share().is_none_or(|share| !doomed.contains(&share))
            && can_keep(records, resource, node);
        to_trash.extend((is_kept && resource.is_made()).then_some(resource));
        ordered.push((resource.id, node, is_kept));
    }
    outcome.notes.extend(trash_note(records, &to_trash));
    for (id, node, is_kept) in ordered {
        records.edit(id, |resource| {
            resource.deleting = true;
            resource.node = node;
        });
        records.edit_volume(id, |state| state.goes_to_trash = is_kept);
        remove_if_unused(records, id);
    }
    Ok(())
}

/// Whether the resource is a volume that `node` can leave in the trash.
fn can_keep(records: &Records, resource: &Resource, node: Option<Id>) -> bool {
    let node = node.and_then(|id| records.node(id));
    resource.kind() == Kind::Volume
        && records.settings().trash_seconds > 0
        && node.is_some_and(|node| node.facts.capabilities.contains(Capability::Trash))
}

fn trash_note(records: &Records, volumes: &[&Resource]) -> Option<String> {
    let seconds = records.settings().trash_seconds;
    let in_words =
        SpanPrinter::new().designator(Designator::Verbose).spacing(Spacing::BetweenUnitsAndDesignators);
    let time = in_words.duration_to_string(&SignedDuration::from_secs(seconds.into()));
    let name = &volumes.first()?.name;
    Some(format!("the trash keeps {} for up to {time}; see `hostler undelete volume {name}`", list(volumes)))
}

/// Begins to erase what has had its time in the trash.
pub fn expire_trash(records: &mut Records, now: Timestamp) {
    for share in expire(records, now) {
        release(records, share);
    }
}

/// The node that has to remove a resource. Any node that sees a share can remove what is on it.
fn remover(records: &Records, resource: &Resource) -> Option<Id> {
    let ready_with = |share: Id| {
        let own = resource.node.and_then(|id| records.node(id));
        let mut nodes = own.into_iter().chain(records.nodes());
        nodes
            .find(|node| node.condition == Condition::Ready && node.facts.shares.contains(&share))
            .map(|node| node.id)
    };
    match resource.on_share() {
        Some(share) if resource.node.is_some() && records.users_of(resource.id).next().is_none() => {
            ready_with(share).or(resource.node)
        }
        // All that a share can leave behind is an empty folder, which is not worth waiting for.
        None if resource.kind() == Kind::Share => ready_with(resource.id),
        _ => resource.node,
    }
}

/// Removes a deleted resource if nothing uses it and no node has to confirm.
pub fn remove_if_unused(records: &mut Records, id: Id) {
    let done = records.resource(id).is_some_and(|resource| {
        resource.deleting && (resource.node.is_none() || resource.kind() == Kind::Nic)
    });
    if done && !records.is_used(id) {
        remove_resource(records, id);
    }
}

/// Removes a record, and whatever was only waiting for that.
pub fn remove_resource(records: &mut Records, id: Id) {
    let Some(resource) = records.resources().get(&id).cloned() else { return };
    records.remove(Key::Resource(id));
    for target in resource.spec().targets() {
        release(records, target);
    }
    records.drop_request_if_empty(&resource.owner);
}

/// Tidies up a resource that one of its users has let go.
pub fn release(records: &mut Records, id: Id) {
    let is_idle = !records.is_used(id);
    match records.resource(id).map(Resource::kind) {
        Some(Kind::Nic) if is_idle => records.edit(id, |nic| nic.node = None),
        // Its node hears of the deletion only now that the share is empty.
        Some(Kind::Share) if is_idle && records.resource(id).is_some_and(|share| share.deleting) => {
            let revision = records.next_revision();
            records.edit(id, |share| share.changed = revision);
        }
        _ => {}
    }
    remove_if_unused(records, id);
}
