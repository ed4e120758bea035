//! The steps from one stage of a move to the next, and what each writes.

use hostler_api::tls::Fingerprint;
use hostler_model::assigned::{self, Epoch, Ownership, Verb};
use hostler_model::value::{ByteSize, Id};

use super::group::same_host_group;
use super::is_split_from_group;
use crate::assignment::{assigned_vm, assigned_volume};
use crate::kinds::{Body, LastMoveFailure, Relocation};
use crate::records::{Cause, InFlightMove, Key, Move, Records, Resource, Stage};

pub fn move_id(subject: Id, epoch: Epoch) -> Id {
    let digest = Fingerprint::of(format!("{subject} {epoch}").as_bytes()).bytes();
    Id::from_random(digest.iter().fold(0, |bits, byte| bits << 8 | u128::from(*byte)))
}

pub fn edit_members(records: &mut Records, subject: Id, mut edit: impl FnMut(&mut Resource)) {
    let members = records.resource(subject).into_iter().flat_map(|subject| records.members(subject));
    for id in members.map(|member| member.id).collect::<Vec<_>>() {
        records.edit(id, &mut edit);
    }
}

/// Begins a move, which reserves room on the destination.
pub fn begin_move(records: &mut Records, subject: Id, to: Id, cause: Cause, bandwidth: Option<ByteSize>) {
    let (own, epoch) = records.next_epochs();
    // The source claims the shared volumes with a new epoch, so the destination can prove that it sees the same folder.
    if cause != Cause::Failover {
        records.edit_vm(subject, |_, state| state.ownership.epoch = own);
    }
    let stage = if cause == Cause::Failover { Stage::TakingOver } else { Stage::Queued };
    open_move(
        records,
        InFlightMove { migration: move_id(subject, epoch), to },
        subject,
        epoch,
        cause,
        stage,
        bandwidth,
    );
}

pub fn open_move(
    records: &mut Records,
    in_flight: InFlightMove,
    subject: Id,
    epoch: Epoch,
    cause: Cause,
    stage: Stage,
    bandwidth: Option<ByteSize>,
) {
    let InFlightMove { migration: id, to } = in_flight;
    edit_members(records, subject, |member| member.in_flight = Some(in_flight));
    let Some((resource, from)) = records.resource(subject).and_then(|found| Some((found, found.node?)))
    else {
        return;
    };
    records.put(Move {
        id,
        subject,
        from,
        to,
        epoch,
        cause,
        stage,
        vm: assigned_vm(records, resource),
        // Work on a snapshot waits until the volume is its destination's own.
        volumes: records
            .members(resource)
            .filter_map(assigned_volume)
            .map(|volume| assigned::Volume { task: None, ..volume })
            .collect(),
        bandwidth: bandwidth.or(records.settings().migration.bandwidth).filter(|limit| limit.0 > 0),
        has_arrived: false,
    });
}

pub fn set_stage(records: &mut Records, migration: &Move, stage: Stage) {
    records.put(Move { stage, ..migration.clone() });
}

/// Gives the subject to the destination.
pub fn commit_move(records: &mut Records, migration: &Move) {
    let floor = records.restore().and_then(|restore| restore.floor).unwrap_or_default();
    let is_failover = migration.cause == Cause::Failover;
    edit_members(records, migration.subject, |member| {
        member.node = Some(migration.to);
        member.in_flight = None;
        match &mut member.body {
            Body::Vm(_, state) => {
                state.relocation = Relocation::default();
                state.ownership = Ownership { epoch: migration.epoch.max(floor), since: migration.epoch };
            }
            Body::Volume(volume, state) => {
                state.relocation = Relocation::default();
                state.is_made |= !is_failover;
                // No failover begins before a revert has ended, but a restore may have taken that up again.
                if let Some(snapshots) = state.snapshots.as_mut().filter(|_| is_failover) {
                    snapshots.task.take_if(|task| task.verb == Verb::Revert);
                }
                if volume.location.is_local() {
                    state.copy = migration.epoch;
                }
            }
            Body::Nic(..)
            | Body::Network(_)
            | Body::Share(..)
            | Body::Repository(..)
            | Body::BackupPolicy(..)
            | Body::Firewall(_)
            | Body::Project(_) => {}
        }
    });
    set_stage(records, migration, if is_failover { Stage::Clearing } else { Stage::Landed });
    summon_group(records, migration.subject);
}

/// Notes a failed move on those of the subject's group that are elsewhere, which makes them follow it.
pub fn summon_group(records: &mut Records, subject: Id) {
    let Some(subject) = records.resource(subject) else { return };
    let why = format!("same_host binds it to {subject}, which is elsewhere");
    let group = same_host_group(records, subject).into_iter();
    let away = group.filter(|other| other.node != subject.node && other.last_move_failure().is_none());
    for other in away.map(|other| other.id).collect::<Vec<_>>() {
        note_move_failure(records, other, why.clone(), None);
    }
}

/// A subject that is split from its group keeps its note, so that it goes on trying. Only its count begins again.
pub fn forget_move_failure(records: &mut Records, subject: Id) {
    let is_split = records.resource(subject).is_some_and(|subject| is_split_from_group(records, subject));
    records.edit_relocation(subject, |relocation| match &mut relocation.last_failure {
        Some(failure) if is_split => failure.times = 0,
        failure => *failure = None,
    });
}

/// Leaves the subject with the source, under an epoch above the move's.
pub fn abort_move(records: &mut Records, migration: &Move, why: &str) {
    let epoch = match records.resource(migration.subject).filter(|vm| records.may_be_on_unheard_node(vm)) {
        Some(vm) => vm.ownership().epoch.max(migration.epoch.next()),
        None => records.next_epochs().0,
    };
    edit_members(records, migration.subject, |member| {
        member.in_flight = None;
        if let Body::Vm(_, state) = &mut member.body {
            state.ownership.epoch = epoch;
        }
    });
    let why = format!("its move to {} was called off: {why}", records.node_name(migration.to));
    note_move_failure(records, migration.subject, why, Some(migration.to));
    match migration.stage {
        Stage::Queued => records.remove(Key::Move(migration.id)),
        _ => set_stage(records, migration, Stage::Discarding),
    }
}

/// `tried` is the destination, if a move was begun at all.
pub fn note_move_failure(records: &mut Records, subject: Id, why: String, tried: Option<Id>) {
    records.edit_relocation(subject, |relocation| {
        let (times, last) = relocation.last_failure.as_ref().map_or((0, None), |old| (old.times, old.tried));
        let times = times.saturating_add(tried.is_some().into());
        relocation.last_failure = Some(Box::new(LastMoveFailure { why, times, tried: tried.or(last) }));
    });
}

/// Ends a move that no end can have acted on, or else asks the end that knows.
pub fn call_off(records: &mut Records, migration: &Move, why: &str) {
    match migration.stage {
        Stage::Queued | Stage::Preparing => abort_move(records, migration, why),
        Stage::Sending(_) => set_stage(records, migration, Stage::Cancelling(why.to_owned())),
        Stage::TakingOver => set_stage(records, migration, Stage::Revoking(why.to_owned())),
        _ => {}
    }
}
