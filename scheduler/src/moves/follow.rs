//! Takes moves forward: by what their ends report, and by what has changed around them.

use std::net::SocketAddr;
use std::sync::Arc;

use foldhash::HashMap;
use hostler_api::wire::{MoveStatus, Report, State};
use hostler_model::assigned::Goal;
use hostler_model::node::Condition;
use hostler_model::value::Id;

use super::stages::{abort_move, call_off, commit_move, forget_move_failure};
use super::{is_split_from_group, set_stage};
use crate::assignment::{tolerated_seconds, uses_share};
use crate::kinds::Halt;
use crate::records::{Cause, Key, Move, Records, Resource, Stage};

pub fn follow_moves(records: &mut Records, node: Id, report: &Report) {
    for (id, status) in &report.moves {
        if let Some(migration) = records.migration(id).cloned() {
            if node == migration.from {
                hear_source(records, &migration, status);
            } else if node == migration.to {
                hear_destination(records, &migration, status);
            }
        }
    }
    let landed = records.moves().filter(|migration| {
        migration.stage == Stage::Landed && source_copies_are_spare(records, migration, node, report)
    });
    for migration in landed.cloned().collect::<Vec<_>>() {
        set_stage(records, &migration, Stage::Clearing);
    }
}

fn hear_source(records: &mut Records, migration: &Move, status: &MoveStatus) {
    match (status, &migration.stage) {
        (MoveStatus::HandedOver, Stage::Sending(_) | Stage::Cancelling(_)) => commit_move(records, migration),
        (MoveStatus::Aborted(why), Stage::Sending(_))
        | (MoveStatus::Aborted(_), Stage::Cancelling(why) | Stage::Revoking(why))
            if migration.cause != Cause::Failover =>
        {
            abort_move(records, migration, why);
        }
        (MoveStatus::Cleared, Stage::Clearing) => records.remove(Key::Move(migration.id)),
        _ => {}
    }
}

fn hear_destination(records: &mut Records, migration: &Move, status: &MoveStatus) {
    match (status, &migration.stage) {
        (MoveStatus::Listening, Stage::Preparing) => {
            match records.node(migration.to).and_then(|to| to.facts.address.zip(to.facts.migration_port)) {
                Some(address) => set_stage(records, migration, Stage::Sending(SocketAddr::from(address))),
                None => abort_move(records, migration, "the node has no address"),
            }
        }
        (MoveStatus::Failed(why), _) => call_off(records, migration, why),
        (MoveStatus::Arrived, stage) if stage.is_open() => {
            records.put(Move { has_arrived: true, ..migration.clone() })
        }
        (
            MoveStatus::Received,
            Stage::Sending(_) | Stage::Cancelling(_) | Stage::TakingOver | Stage::Revoking(_),
        ) => {
            commit_move(records, &Move { has_arrived: true, ..migration.clone() });
        }
        (MoveStatus::Refused, Stage::Revoking(why)) => abort_move(records, migration, why),
        (MoveStatus::Cleared, Stage::Discarding) => records.remove(Key::Move(migration.id)),
        _ => {}
    }
}

/// Whether this report shows that the source's copies are not needed any more.
fn source_copies_are_spare(records: &Records, migration: &Move, node: Id, report: &Report) -> bool {
    let volumes = migration
        .volumes
        .iter()
        .filter(|volume| volume.location.is_local())
        .map(|volume| (volume.id, volume.creation));
    let moved = migration.vm.iter().map(|vm| (vm.id, vm.creation)).chain(volumes);
    let is_well = |resource: &Resource| {
        let state = report.statuses.get(&resource.id).map(|status| status.state);
        let goal = match resource.goal() {
            None => State::Ready,
            Some(Goal::Run) => State::Running,
            Some(_) => State::Stopped,
        };
        report.revision >= resource.changed && state == Some(goal)
    };
    let mut left = moved
        .filter_map(|(id, creation)| records.resource(id).filter(|found| found.creation == creation))
        .peekable();
    // Its parts may have gone separate ways since, and then the first speaks for them.
    let home = left.peek().map(|first| first.node);
    home.is_none_or(|home| home == Some(node)) && left.filter(|part| part.node == Some(node)).all(is_well)
}

/// Calls off the moves that make no sense any more, lifts halts, and lets queued moves begin.
pub fn tend_moves(records: &mut Records) {
    let lifted =
        records.troubled().filter(|vm| vm.halt().is_some_and(|halt| !halt_still_applies(records, vm, halt)));
    for vm in lifted.map(|vm| vm.id).collect::<Vec<_>>() {
        records.edit_relocation(vm, |relocation| relocation.halt = None);
        forget_move_failure(records, vm);
    }
    let open = records.moves().filter(|migration| migration.stage.is_open());
    let doomed: Vec<_> = open
        .filter_map(|migration| Some((migration.clone(), reason_to_call_off(records, migration)?)))
        .collect();
    for (migration, why) in doomed.iter() {
        call_off(records, migration, why);
    }
    admit_queued(records);
}

fn halt_still_applies(records: &Records, vm: &Resource, halt: Halt) -> bool {
    vm.node.and_then(|node| records.node(node)).is_some_and(|node| match halt {
        Halt::Drain => node.unschedulable,
        Halt::Carry => {
            vm.in_flight.is_some() || node.drain.as_ref().is_some_and(|drain| drain.failure.is_none())
        }
        Halt::Taint => node.evicting_taints().any(|taint| tolerated_seconds(records, vm, taint).is_some()),
    })
}

fn reason_to_call_off(records: &Records, migration: &Move) -> Option<String> {
    let subject = records.resource(migration.subject)?;
    let from = records.node(migration.from)?;
    let to = records.node(migration.to)?;
    let is_early = matches!(migration.stage, Stage::Queued | Stage::Preparing);
    let mut shares = records.all(migration.volumes.iter().filter_map(|volume| volume.location.share()));
    if let Some(share) = shares.find(|share| !uses_share(records, to, share)) {
        return Some(format!("{} does not use {share} any more", to.name));
    }
    let why = match (migration.cause, &to.condition) {
        _ if subject.deleting => "it is being deleted".to_owned(),
        _ if subject.goal() != migration.vm.as_ref().map(|vm| vm.goal) => {
            "it has been started or stopped".to_owned()
        }
        (Cause::Failover, _) if !from.is_silent() => format!("{} is back", from.name),
        (_, Condition::NotReady(why)) => format!("{} is not ready: {why}", to.name),
        (Cause::Failover, _) => return None,
        (_, Condition::Unreachable) => format!("{} is unreachable", to.name),
        _ if from.is_silent() => format!("{} is unreachable", from.name),
        _ if is_split_from_group(records, subject) => return None,
        _ if is_early && to.unschedulable => format!("{} is cordoned", to.name),
        (Cause::Drain, _) if from.drain.is_none() => "the drain was cancelled".to_owned(),
        (Cause::Eviction, _)
            if is_early && from.automatic_taint().is_none() && from.evicting_taints().next().is_none() =>
        {
            "the taint is gone".to_owned()
        }
        _ => return None,
    };
    Some(why)
}

/// Begins the oldest queued moves, within the limits.
fn admit_queued(records: &mut Records) {
    let mut queued: Vec<_> =
        records.moves().filter(|migration| migration.stage == Stage::Queued).cloned().collect();
    if queued.is_empty() {
        return;
    }
    queued.sort_by_cached_key(|migration| {
        (migration.epoch, records.resource(migration.subject).map(|found| found.name.natural_order()))
    });
    let limits = records.settings().migration;
    let (mut all, mut by_node) = (0, HashMap::<Id, u32>::default());
    // A move with a silent end sends nothing, and must not hold up the others.
    let is_heard = |node: Id| records.node(node).is_some_and(|node| !node.is_silent());
    let is_running = |migration: &&Arc<Move>| {
        matches!(migration.stage, Stage::Preparing | Stage::Sending(_) | Stage::Cancelling(_))
            && is_heard(migration.from)
            && is_heard(migration.to)
    };
    let running: Vec<_> = records.moves().filter(is_running).cloned().collect();
    for migration in running.iter().chain(&queued) {
        let has_room = |node| by_node.get(node).copied().unwrap_or(0) < limits.per_node.get();
        if migration.stage == Stage::Queued {
            if all >= limits.per_cluster.get() || !has_room(&migration.from) || !has_room(&migration.to) {
                continue;
            }
            set_stage(records, migration, Stage::Preparing);
        }
        all += 1;
        for node in [migration.from, migration.to] {
            *by_node.entry(node).or_default() += 1;
        }
    }
}
