//! Finds destinations for what has to leave a node, by the same rules that placed it.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use hostler_api::wire::{Outcome, PlannedMove};
use hostler_model::assigned::{Goal, Pause, Verb};
use hostler_model::problem::list;
use hostler_model::value::{ByteSize, Id};
use hostler_placement::{Departure, Effort, Pin, Verdict, Work};

use super::group::same_host_group;
use super::stages::{begin_move, note_move_failure};
use crate::kinds::Snapshots;
use crate::placing::{DemandBuilder, Purpose};
use crate::records::{Cause, Move, Node, Records, Resource};

/// What moves as one, and where it can go.
pub struct Route {
    pub subjects: Vec<Id>,
    pub to: Result<Id, String>,
    pub verdict: Verdict,
}

impl Route {
    pub fn new(subjects: Vec<Id>, to: Result<Id, String>) -> Self {
        Self { subjects, to, verdict: Verdict::default() }
    }
}

#[derive(Clone, Copy, Default)]
pub struct RouteOptions {
    pub with_verdicts: bool,
    pub is_dry_run: bool,
}

/// What has to leave a node together with the subject, and its work or why it has to stay.
pub(super) fn movers<'a>(
    records: &'a Records,
    subject: &'a Resource,
    departure: Departure,
    is_dry_run: bool,
) -> (Vec<Id>, Result<Option<Work<'a>>, String>) {
    let departure = Departure { from: subject.node.unwrap_or(departure.from), ..departure };
    let builder = DemandBuilder { records, purpose: Purpose::Move(departure), is_dry_run };
    let (mut movers, elsewhere): (Vec<_>, Vec<_>) = same_host_group(records, subject)
        .into_iter()
        .partition(|other| other.node == subject.node && other.in_flight.is_none());
    movers.sort_by_cached_key(|mover| (mover.id != subject.id, mover.name.natural_order()));
    let obstacle = movers.iter().find_map(|mover| reason_to_stay(records, mover, departure.is_failover));
    let work = obstacle.map_or_else(|| Ok(work_of_group(&builder, &movers, &elsewhere)), Err);
    (movers.iter().map(|mover| mover.id).collect(), work)
}

/// Places all the subjects together, and leaves out one by one what does not fit. In a failover, the routes come in
/// the order of their priority.
pub fn find_routes(
    records: &Records,
    subjects: &[Id],
    departure: Departure,
    options: RouteOptions,
) -> Vec<Route> {
    let priority = |subject: &Resource| if departure.is_failover { records.priority_of(subject) } else { 0 };
    let mut subjects: Vec<_> = records.all(subjects.iter().copied()).collect();
    subjects.sort_by_cached_key(|subject| {
        (Reverse(priority(subject)), Reverse(subject.kind()), subject.name.natural_order())
    });
    let has_priorities =
        subjects.first().map(|first| priority(first)) != subjects.last().map(|last| priority(last));
    let mut seen = BTreeSet::new();
    let mut groups = Vec::new();
    let mut works = Vec::new();
    let mut stuck = Vec::new();
    let mut effort = Effort::whole();
    for subject in subjects {
        if seen.contains(&subject.id) {
            continue;
        }
        let (ids, work) = movers(records, subject, departure, options.is_dry_run);
        seen.extend(ids.iter().copied());
        match work {
            Err(why) => stuck.push(Route::new(ids, Err(why))),
            Ok(None) => {}
            Ok(Some(work)) => {
                works.push(work);
                match has_priorities.then(|| check_last(records, &works, options, &mut effort)) {
                    Some(Err((why, verdict))) => {
                        works.pop();
                        stuck.push(Route { subjects: ids, to: Err(why), verdict });
                    }
                    Some(Ok(())) | None => groups.push(ids),
                }
            }
        }
    }
    place_what_fits(records, groups, works, stuck, options)
}

/// Whether the last work fits beside those before it, which are known to fit and must not lose their place to it.
fn check_last<'a>(
    records: &'a Records,
    works: &'a [Work<'a>],
    options: RouteOptions,
    effort: &mut Effort,
) -> Result<(), (String, Verdict)> {
    let mut place = |works, with_verdicts| {
        effort.bookmark = None;
        hostler_placement::place(
            records.fleet(),
            records,
            records.settings().strategy,
            works,
            with_verdicts,
            effort,
        )
    };
    if place(works, false).nodes.is_ok() {
        return Ok(());
    }
    let mut alone = place(&works[works.len() - 1..], options.with_verdicts);
    let why = alone.nodes.err().map(|failure| failure.why);
    Err((
        why.unwrap_or_else(|| "the room goes to VMs of a higher or the same priority".to_owned()),
        alone.verdicts.pop().unwrap_or_default(),
    ))
}

/// If part of the group is on another node or on its way there, the movers have to follow it.
fn work_of_group<'a>(
    builder: &DemandBuilder<'a, '_>,
    movers: &[&'a Resource],
    elsewhere: &[&'a Resource],
) -> Option<Work<'a>> {
    let records = builder.records;
    let works = movers.iter().filter_map(|mover| Some(builder.work(mover, records.request(&mover.owner)?)));
    let mut work = works.reduce(Work::with_same_host)?;
    work.demand.pins.extend(elsewhere.iter().find_map(|other| {
        let node = records.node(other.nodes().last()?)?;
        Some(Pin { resource: other.named(), node: node.id, node_name: &node.name })
    }));
    Some(work)
}

/// Each of `groups` holds the subjects of the work at its index. The routes that have a destination come first.
fn place_what_fits<'a>(
    records: &'a Records,
    mut groups: Vec<Vec<Id>>,
    mut works: Vec<Work<'a>>,
    mut stuck: Vec<Route>,
    options: RouteOptions,
) -> Vec<Route> {
    let strategy = records.settings().strategy;
    let mut effort = Effort::whole();
    while !works.is_empty() {
        // The last round's bookmark is about other works.
        effort.bookmark = None;
        let mut placement = hostler_placement::place(
            records.fleet(),
            records,
            strategy,
            &works,
            options.with_verdicts,
            &mut effort,
        );
        placement.verdicts.resize(works.len(), Verdict::default());
        let failure = match placement.nodes {
            Ok(nodes) => {
                let found = groups.into_iter().zip(nodes).zip(placement.verdicts);
                let found =
                    found.map(|((subjects, node), verdict)| Route { subjects, to: Ok(node.id), verdict });
                return found.chain(stuck).collect();
            }
            Err(failure) => failure,
        };
        let verdict = placement.verdicts.swap_remove(failure.work);
        stuck.push(Route { subjects: groups.remove(failure.work), to: Err(failure.why), verdict });
        works.remove(failure.work);
    }
    stuck
}

/// What keeps a subject where it is, wherever there is room.
fn reason_to_stay(records: &Records, subject: &Resource, is_failover: bool) -> Option<String> {
    if let Some(vm) = records.users_of(subject.id).next() {
        return Some(format!(
            "{vm} lists {subject}, and is waiting for a place beside it; take it out of that VM first"
        ));
    }
    if !is_failover && records.is_being_restored(subject.id) {
        return Some(format!("{subject} is being restored from a backup; wait for that, or cancel it"));
    }
    if let Err(why) = records.check_confirmed(subject) {
        return Some(why);
    }
    if subject.is_being_adopted() {
        return Some(format!("{subject} is being adopted, or has failed to be; see `hostler get vms`"));
    }
    if subject.adoption().is_some() && subject.goal() == Some(Goal::Run) {
        return Some(format!(
            "{subject} still runs as libvirt started it; restart it once, which a drain does with --allow-restart"
        ));
    }
    if !is_failover && subject.vm_state().is_some_and(|state| state.pause == Some(Pause::Keep)) {
        return Some(format!("{subject} is paused; resume it, or stop it"));
    }
    let has_devices = subject.vm().is_some_and(|vm| !vm.hardware.devices.is_empty());
    if has_devices && !is_failover && subject.goal() == Some(Goal::Run) {
        return Some(format!(
            "{subject} has PCI devices of its node, and cannot move while it runs; stop it first"
        ));
    }
    for volume in records.members(subject) {
        if volume.disk_move().is_some() {
            return Some(format!("{volume} is being moved; wait for that"));
        }
        let Some(Snapshots { all, task }) = volume.snapshots() else { continue };
        if task.is_some_and(|task| !is_failover || task.verb == Verb::Revert) {
            return Some(format!("{volume} is busy with a snapshot"));
        }
        if subject.goal() == Some(Goal::Run) && volume.is_local() {
            let names = list(all.iter().map(|snapshot| &snapshot.name));
            let remedy = "delete those, or stop the VM, which then moves with them; a drain does that with --allow-restart";
            return Some(format!("a live copy of {volume} would lose its snapshots ({names}); {remedy}"));
        }
    }
    None
}

/// As [`find_routes`], but what has just failed to reach a node tries the others first.
pub fn reroute(records: &Records, subjects: &[Id], from: &Node, is_failover: bool) -> Vec<Route> {
    let find = |avoids| {
        find_routes(
            records,
            subjects,
            Departure { from: from.id, to: None, avoids, is_failover },
            RouteOptions::default(),
        )
    };
    let tried = records.all(subjects.iter().copied()).find_map(|subject| subject.last_move_failure()?.tried);
    let elsewhere = tried.map(|tried| find(Some(tried)));
    elsewhere.filter(|routes| routes.iter().all(|route| route.to.is_ok())).unwrap_or_else(|| find(None))
}

pub fn planned_moves(records: &Records, routes: &[Route]) -> Vec<PlannedMove> {
    let name = |node: Id| records.node_name(node);
    let planned = |route: &Route, subject: &Resource| {
        Some(PlannedMove {
            kind: subject.kind(),
            id: subject.id,
            name: subject.name.clone(),
            project: subject.project().clone(),
            from: name(subject.node?),
            to: route.to.as_ref().ok().map(|to| name(*to)),
            reason: route.to.as_ref().err().cloned().unwrap_or_default(),
        })
    };
    routes
        .iter()
        .flat_map(|route| records.all(route.subjects.clone()).filter_map(|subject| planned(route, subject)))
        .collect()
}

/// Begins the moves of a route that has a destination, and notes the reason on one that has none.
pub fn take_route(records: &mut Records, route: &Route, cause: Cause, bandwidth: Option<ByteSize>) {
    for subject in &route.subjects {
        match &route.to {
            Ok(to) => begin_move(records, *subject, *to, cause, bandwidth),
            Err(why) => note_move_failure(records, *subject, why.clone(), None),
        }
    }
}

pub fn outcome_of(records: &Records, migrations: &[Move]) -> Outcome {
    let route = |migration: &Move| Route::new(vec![migration.subject], Ok(migration.to));
    Outcome {
        moves: planned_moves(records, &migrations.iter().map(route).collect::<Vec<_>>()),
        ..Outcome::default()
    }
}
