//! Settles the moves of a node that is being removed.

use hostler_model::assigned::{Goal, Ownership};
use hostler_model::value::Id;

use super::stages::{abort_move, commit_move, edit_members};
use crate::kinds::Body;
use crate::records::{Cause, Key, Move, Records, Resource, Stage};

/// The operator's word that a node is gone settles what only that node could have. Returns what became of each.
pub fn settle_moves_without(records: &mut Records, node: Id, force: bool) -> Result<Vec<String>, String> {
    let mut notes = Vec::new();
    let mut migrations: Vec<_> = records.moves_of(node).cloned().collect();
    // Where a later move has left its subject decides what an earlier one is still good for.
    migrations.sort_by_key(|migration| (!migration.stage.is_open(), std::cmp::Reverse(migration.epoch)));
    for migration in migrations {
        let subject = records.resource(migration.subject).map(ToString::to_string).unwrap_or_default();
        if migration.stage.is_open() && !force {
            return Err(format!(
                "{subject} is on its way to or from that node; wait, or if the host is gone for good, add --force"
            ));
        }
        let needs_nothing =
            migration.has_arrived || migration.vm.as_ref().is_some_and(|vm| vm.tolerated_seconds.is_some());
        let is_source = migration.from == node;
        // Nothing would end that guest afterwards, and its locks would keep other nodes from the VM's disks.
        if may_have_a_guest(&migration, node) && !subject.is_empty() && !force {
            return Err(format!(
                "that node may still be running {subject}; wait for its agent or, if the host is off for good, add --force"
            ));
        }
        let fresh = Ownership::from(records.next_epochs().0);
        let may_have_it =
            matches!(migration.stage, Stage::Sending(_) | Stage::Cancelling(_) | Stage::Revoking(_));
        if let Some(to) = records
            .node(migration.to)
            .filter(|to| is_source && may_have_it && !needs_nothing && to.is_silent())
        {
            return Err(format!(
                "{subject} was on its way to {}, which is unreachable and may have the only copy; wait for that node, or remove it first",
                to.name
            ));
        }
        let keeper = match migration.stage {
            Stage::Landed if force && !is_source && can_return(records, &migration) => {
                edit_members(records, migration.subject, |member| {
                    member.node = Some(migration.from);
                    if let Some(old) = migration.volumes.iter().find(|old| old.id == member.id)
                        && let Body::Volume(_, state) = &mut member.body
                    {
                        state.copy = old.copy;
                    }
                });
                Some(migration.from)
            }
            Stage::Landed | Stage::Clearing | Stage::Discarding => None,
            _ if is_source && needs_nothing => {
                commit_move(records, &migration);
                Some(migration.to)
            }
            _ => {
                abort_move(records, &migration, "a node was removed");
                (!is_source && migration.cause == Cause::Failover).then_some(migration.from)
            }
        };
        if let Some(name) = keeper.and_then(|keeper| records.node(keeper)).map(|keeper| keeper.name.clone()) {
            // The lost node may have run it, so no domain that is left can be trusted.
            records.edit_vm(migration.subject, |_, state| state.ownership = fresh);
            notes.push(format!("{subject} was moving, and goes on from the disks that {name} has"));
        }
        let has_work_left = records.migration(&migration.id).is_some_and(|migration| match migration.stage {
            Stage::Discarding => is_source,
            Stage::Landed => {
                !is_source
                    && keeper.is_none()
                    && records.resource(migration.subject).is_some_and(|moved| moved.node != Some(node))
            }
            _ => !is_source && keeper.is_none() && migration.stage == Stage::Clearing,
        });
        if !has_work_left {
            records.remove(Key::Move(migration.id));
        }
    }
    Ok(notes)
}

/// Whether a move that is over may have left a QEMU on the node, with disks of a share open.
fn may_have_a_guest(migration: &Move, node: Id) -> bool {
    let is_left = match migration.stage {
        Stage::Clearing => {
            migration.from == node && migration.cause == Cause::Failover && !migration.has_arrived
        }
        Stage::Discarding => migration.to == node,
        _ => false,
    };
    let has_shares = migration.cause == Cause::Failover
        || migration.volumes.iter().any(|volume| !volume.location.is_local());
    is_left && has_shares && migration.vm.as_ref().is_some_and(|vm| vm.goal == Goal::Run)
}

/// Whether the source's copies are all that the subject needs.
fn can_return(records: &Records, migration: &Move) -> bool {
    records.resource(migration.subject).is_some_and(|subject| {
        let is_kept = |volume: &Resource| {
            migration.volumes.iter().any(|old| (old.id, old.creation) == (volume.id, volume.creation))
        };
        let is_alone = subject.vm().is_some() || records.users_of(subject.id).next().is_none();
        (subject.node, subject.in_flight, subject.ownership().since)
            == (Some(migration.to), None, migration.epoch)
            && is_alone
            && records
                .members(subject)
                .filter(|member| member.volume().is_some() && member.is_local())
                .all(is_kept)
    })
}
