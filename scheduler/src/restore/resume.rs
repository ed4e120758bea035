//! Records the moves that nodes are in the middle of, so that they end as any other move does.

use std::sync::Arc;

use hostler_model::assigned::{self, Duty, Epoch};
use hostler_model::value::Id;

use super::claims::{MAY_BE_PARTIAL, starting_afresh};
use super::reports::{Held, MoveEnds, NodeReports};
use crate::moves::{commit_move, edit_members, move_id, open_move, set_stage};
use crate::records::{Cause, INCARNATION, InFlightMove, Move, Records, Resource, Stage};

const WHY: &str = "the scheduler was restored";

/// The record of a move whose outcome is settled, as one of its ends has it.
fn closed(ends: &MoveEnds<'_>, stage: Stage, end: &assigned::Move) -> Move {
    Move {
        id: end.id,
        subject: end.subject(),
        from: ends.from,
        to: ends.to,
        epoch: end.epoch,
        cause: if end.is_failover { Cause::Failover } else { Cause::Operator },
        stage,
        vm: end.vm.clone(),
        volumes: end.volumes.clone(),
        bandwidth: None,
        has_arrived: false,
    }
}

/// Whether a resource has been on a node since before the move with this epoch.
fn has_stayed(subject: &Resource, node: Id, epoch: Epoch) -> bool {
    subject.node == Some(node) && subject.ownership().since < epoch
}

/// Whether a resource has gone on at its source since the move with this epoch was begun.
fn is_past(subject: &Resource, epoch: Epoch) -> bool {
    subject.ownership().epoch >= epoch
        || subject.vm_state().is_some_and(|state| state.confirmed_in > epoch.revision() / INCARNATION)
}

/// The newest move of a subject has to come first. Returns whether it leaves the subject's disks in doubt.
pub fn resume_move(records: &mut Records, ends: &MoveEnds<'_>) -> bool {
    let (migration, subject) = (ends.migration, ends.migration.subject());
    if records.migration(&migration.id).is_some() {
        return false;
    }
    match records.resource(subject).filter(|found| has_stayed(found, ends.from, migration.epoch)) {
        Some(found)
            if found.in_flight.is_none() && !is_past(found, migration.epoch) && !ends.is_discarded() =>
        {
            if ends.destination.is_none() && !records.node(ends.to).is_some_and(|to| to.is_awaited()) {
                // The destination has either refused it, or had it and let it go.
                return ends.is_handed_over;
            }
            let asks_destination = migration.is_failover
                || ends.destination.is_some_and(|migration| migration.duty == Duty::Refuse);
            let stage = if asks_destination { Stage::Revoking } else { Stage::Cancelling }(WHY.to_owned());
            let cause = if migration.is_failover { Cause::Failover } else { Cause::Operator };
            open_move(
                records,
                InFlightMove { migration: migration.id, to: ends.to },
                subject,
                migration.epoch,
                cause,
                stage,
                None,
            );
        }
        Some(_) => {
            if let Some(end) = ends.destination {
                records.put(closed(ends, Stage::Discarding, end));
            }
        }
        None => clear_after(records, ends),
    }
    false
}

/// Records what the source still has to clear away, once the subject has left it by this move or by another.
fn clear_after(records: &mut Records, ends: &MoveEnds<'_>) {
    let holder = records.resource(ends.migration.subject()).and_then(|found| found.node);
    let left_over = ends.destination.filter(|_| holder != Some(ends.to) || ends.is_discarded());
    let (node, mut migration) = match (ends.source, left_over) {
        (Some(end), _) if end.duty == (Duty::Leave { erase: true }) => {
            (ends.from, closed(ends, Stage::Clearing, end))
        }
        (Some(end), _) if end.is_failover => (ends.from, closed(ends, Stage::Clearing, end)),
        (Some(end), _) => (ends.from, closed(ends, Stage::Landed, end)),
        (None, Some(end)) if !ends.is_received => (ends.to, closed(ends, Stage::Discarding, end)),
        (None, _) => return,
    };
    // No move may erase the copy that counts.
    let counts = |copy: &assigned::Volume| {
        records
            .resource(copy.id)
            .is_some_and(|own| (own.node, own.ownership().since) == (Some(node), copy.copy))
    };
    migration.volumes.retain(|copy| !copy.location.is_local() || !counts(copy));
    records.put(migration);
}

/// Ends what a destination has of a VM, if its move is over and has not left the VM there.
pub fn stop_arrival(records: &mut Records, ends: &MoveEnds<'_>) {
    let Some(end) = ends.destination.filter(|_| !ends.is_discarded()) else { return };
    let is_open = records.migration(&end.id).is_some_and(|known| known.stage.is_open());
    let is_unwanted = match records.resource(end.subject()).and_then(|found| found.node) {
        Some(holder) => holder != ends.to,
        // The guest that a migration has brought may be all that is left of the VM.
        None => end.is_failover,
    };
    if let Some(vm) = end.vm.as_ref().filter(|_| is_unwanted && !is_open) {
        oust_destination(records, ends.to, vm, end.epoch);
    }
}

/// A destination may start the VM at any moment, and would then discard nothing.
fn oust_destination(records: &mut Records, node: Id, vm: &assigned::Vm, failover: Epoch) {
    oust(records, node, vm, failover.next());
}

/// Has a node end its domain from before `epoch`, of a VM that is another's or is gone. It erases nothing.
pub fn oust(records: &mut Records, node: Id, vm: &assigned::Vm, epoch: Epoch) {
    records.put(Move {
        id: move_id(move_id(vm.id, epoch), Epoch(node.0.as_u64_pair().0 ^ node.0.as_u64_pair().1)),
        subject: vm.id,
        from: node,
        to: node,
        epoch,
        cause: Cause::Failover,
        stage: Stage::Clearing,
        vm: Some(vm.clone()),
        volumes: Vec::new(),
        bandwidth: None,
        has_arrived: false,
    });
}

/// Gives a destination that was heard earlier what its late source turns out to have let go of. Returns the subjects
/// whose disks are in doubt, each with the reason.
pub fn finish_abandoned_moves(records: &mut Records, reports: &NodeReports<'_>) -> Vec<(Id, String)> {
    let is_abandoned = |migration: &&Arc<Move>| {
        let moved = Held::all(migration.vm.as_slice(), &migration.volumes);
        migration.stage.is_open()
            && !reports.moves.iter().any(|ends| ends.migration.id == migration.id)
            && reports.has_let_go(migration.from, moved, migration.epoch, migration.cause == Cause::Failover)
    };
    let mut doubts = Vec::new();
    for migration in records.moves().filter(is_abandoned).cloned().collect::<Vec<_>>() {
        commit_move(records, &migration);
        if migration.volumes.iter().any(|volume| volume.location.is_local()) {
            doubts.push((migration.subject, MAY_BE_PARTIAL.to_owned()));
            records.edit_vm(migration.subject, |_, state| state.is_doubted = true);
        } else if migration.cause != Cause::Failover {
            records.edit_vm(migration.subject, |_, state| state.ownership = starting_afresh(migration.epoch));
        }
    }
    doubts
}

/// Closes each open move whose subject a late node has shown to have left its source, even if it has come back since.
pub fn close_overtaken_moves(records: &mut Records) {
    let home = |migration: &Move| records.resource(migration.subject).and_then(|subject| subject.node);
    let has_left = |migration: &Move| {
        !records
            .resource(migration.subject)
            .is_some_and(|own| has_stayed(own, migration.from, migration.epoch))
    };
    let open = records.moves().filter(|migration| migration.stage.is_open() && has_left(migration));
    for (migration, home) in open.map(|migration| (migration.clone(), home(migration))).collect::<Vec<_>>() {
        let in_flight = records
            .resources()
            .values()
            .filter(|member| member.in_flight.is_some_and(|in_flight| in_flight.migration == migration.id));
        for member in in_flight.map(|member| member.id).collect::<Vec<_>>() {
            records.edit(member, |member| member.in_flight = None);
        }
        if let Some(vm) = migration.vm.as_ref().filter(|_| migration.cause == Cause::Failover)
            && home != Some(migration.to)
        {
            oust_destination(records, migration.to, vm, migration.epoch);
        }
        match home {
            Some(home) if home == migration.to => set_stage(records, &migration, Stage::Landed),
            Some(_) => set_stage(records, &migration, Stage::Discarding),
            // The destination's copy may be the last.
            None => {
                records.put(Move { stage: Stage::Discarding, volumes: Vec::new(), ..Move::clone(&migration) })
            }
        }
    }
}

/// A late node's record of a resource knows of no move. Without the mark, a second move could begin beside an open one.
pub fn mark_open_moves(records: &mut Records) {
    let open = records.moves().filter(|migration| migration.stage.is_open());
    for (subject, in_flight) in
        open.map(|own| (own.subject, InFlightMove { migration: own.id, to: own.to })).collect::<Vec<_>>()
    {
        if records.resource(subject).is_some_and(|subject| subject.in_flight.is_none()) {
            edit_members(records, subject, |member| member.in_flight = Some(in_flight));
        }
    }
}
