//! Drains. A drain is planned whole before anything moves, and goes on from its node's record, whoever is watching.

use hostler_api::wire::{ApiError, DrainRequest, Outcome};
use hostler_model::assigned::Goal;
use hostler_model::value::{Id, ProjectName};

use super::route::{Route, outcome_of, planned_moves, reroute, take_route};
use super::stages::{call_off, forget_move_failure};
use super::{is_split_from_group, moves_on_its_own, summon_group};
use crate::kinds::Halt;
use crate::outcome::put_node;
use crate::records::{Cause, Drain, Node, Records, Resource};

/// After this many failed moves, a drain counts a VM or a volume as unmovable.
const TRIES: u32 = 3;

/// What a drain has yet to move, whether or not that is under way.
pub fn undrained(records: &Records, node: Id) -> impl Iterator<Item = &Resource> {
    records
        .on_node(node)
        .filter(|resource| moves_on_its_own(records, resource) && resource.halt() != Some(Halt::Drain))
}

pub fn drain(records: &mut Records, request: &DrainRequest) -> Result<Outcome, ApiError> {
    let node = records.need_node(&request.node)?.clone();
    let id = node.id;
    let change = put_node(records, Node { unschedulable: true, ..node.clone() });
    // What an earlier drain had to leave gets another chance, and stays down until it has taken it.
    let subjects = || records.on_node(id).filter(|resource| moves_on_its_own(records, resource));
    let under_way: Vec<_> = subjects().filter_map(|subject| records.migration_of(subject).cloned()).collect();
    let resting: Vec<_> =
        subjects().filter(|subject| subject.in_flight.is_none()).map(|subject| subject.id).collect();
    for subject in &resting {
        forget_move_failure(records, *subject);
    }
    let moves_only_at_rest = |vm: &&Resource| {
        let has_snapshots = |volume: &Resource| volume.is_local() && volume.snapshots().is_some();
        let is_tied = records.volumes_of(vm).any(has_snapshots) || vm.adoption().is_some();
        request.allow_restart && vm.goal() == Some(Goal::Run) && is_tied
    };
    let carried: Vec<_> = records.all(resting.clone()).filter(moves_only_at_rest).map(|vm| vm.id).collect();
    let running = records.checkpoint();
    halt_for_carrying(records, &carried);
    let routes = match node.is_silent() {
        true if !resting.is_empty() => {
            vec![Route::new(resting, Err(format!("{} is unreachable", node.name)))]
        }
        _ => reroute(records, &resting, &node, false),
    };
    // Only what will move is shut down.
    let is_begun = request.stop_unmovable || routes.iter().all(|route| route.to.is_ok());
    let will_move =
        |vm: &Id| is_begun && routes.iter().any(|route| route.to.is_ok() && route.subjects.contains(vm));
    let carried: Vec<_> = carried.into_iter().filter(will_move).collect();
    records.go_back_to(running);
    halt_for_carrying(records, &carried);
    let mut outcome = outcome_of(records, &under_way);
    outcome.moves.extend(planned_moves(records, &routes));
    outcome.changes.push(change);
    outcome.waiting.extend(node.foreign_guests_left().filter(|_| !request.ignore_foreign));
    outcome.notes.extend(
        records.all(carried).map(|vm| format!("{vm} is shut down for its move, and is then started again")),
    );
    if is_begun {
        let DrainRequest { stop_unmovable, ignore_foreign, timeout_seconds, bandwidth, .. } = *request;
        let drain = Drain {
            began: records.next_revision(),
            stop_unmovable,
            ignore_foreign,
            timeout_seconds,
            bandwidth,
            failure: None,
        };
        records.put(Node { unschedulable: true, drain: Some(drain.clone()), ..node });
        for route in routes.iter() {
            take_for_drain(records, id, &drain, route);
        }
    }
    Ok(outcome)
}

fn halt_for_carrying(records: &mut Records, vms: &[Id]) {
    vms.iter().for_each(|vm| records.edit_relocation(*vm, |relocation| relocation.halt = Some(Halt::Carry)));
}

fn take_for_drain(records: &mut Records, node: Id, drain: &Drain, route: &Route) {
    take_route(records, route, Cause::Drain, drain.bandwidth);
    let Err(why) = &route.to else { return };
    if drain.stop_unmovable {
        for subject in &route.subjects {
            records.edit_relocation(*subject, |relocation| relocation.halt = Some(Halt::Drain));
        }
    } else if let Some(subject) = route.subjects.first().and_then(|id| records.resource(*id)) {
        fail_drain(records, node, format!("{} cannot move: {why}", subject.title_for(ProjectName::DEFAULT)));
    }
}

fn fail_drain(records: &mut Records, node: Id, why: String) {
    let Some(mut node) = records.node(node).cloned() else { return };
    if let Some(drain) = &mut node.drain {
        drain.failure.get_or_insert(why);
    }
    records.put(node);
}

pub fn time_out_drain(records: &mut Records, node: Id) {
    fail_drain(records, node, "its time ran out".to_owned());
    let is_drains = |subject: &&Resource| {
        records.migration_of(subject).is_some_and(|migration| migration.cause == Cause::Drain)
    };
    let subjects =
        undrained(records, node).filter(is_drains).filter(|subject| !is_split_from_group(records, subject));
    for migration in subjects.filter_map(|subject| records.migration_of(subject).cloned()).collect::<Vec<_>>()
    {
        call_off(records, &migration, "the drain's time ran out");
    }
}

pub fn retry_moves(records: &mut Records, id: Id, subjects: &[Id]) -> Outcome {
    let Some(node) = records.node(id).filter(|node| !node.is_silent()).cloned() else {
        return Outcome::default();
    };
    let drain = node.drain.as_ref().filter(|drain| drain.failure.is_none());
    let subjects = records
        .all(subjects.iter().copied())
        .filter(|subject| subject.node == Some(id) && subject.in_flight.is_none());
    let is_spent = |subject: &&Resource| {
        drain.is_some()
            && subject.halt() != Some(Halt::Drain)
            && subject.last_move_failure().is_some_and(|last_move_failure| last_move_failure.times >= TRIES)
    };
    let (spent, hopeful): (Vec<_>, Vec<_>) = subjects.partition(is_spent);
    let given_up = spent.iter().filter_map(|subject| {
        let why = &subject.last_move_failure()?.why;
        Some(Route::new(vec![subject.id], Err(format!("{TRIES} tries failed, and {why}"))))
    });
    let mut routes =
        reroute(records, &hopeful.iter().map(|subject| subject.id).collect::<Vec<_>>(), &node, false);
    routes.extend(given_up);
    let moves = planned_moves(records, &routes);
    for route in &routes {
        match drain {
            Some(drain) => take_for_drain(records, id, drain, route),
            None => {
                take_route(records, route, Cause::Reunion, None);
                // If it cannot follow the rest of its group, the rest may be able to come back to it.
                route
                    .subjects
                    .iter()
                    .filter(|_| route.to.is_err())
                    .for_each(|subject| summon_group(records, *subject));
            }
        }
    }
    Outcome { moves, ..Outcome::default() }
}
