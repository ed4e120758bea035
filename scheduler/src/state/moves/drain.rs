//! Drains. One is planned whole before anything moves, and goes on from its node's record, whoever is watching.

use hostler_api::wire::{ApiError, DrainRequest, ErrorCode, Outcome};
use hostler_model::value::Id;

use super::route::Route;
use super::{Cause, Drain, Halt};
use crate::state::{Cluster, Node, Resource};

/// After this many failed moves, a drain takes a subject for one that cannot move.
const TRIES: u32 = 3;

impl Node {
    /// Why the host is not empty even when all that is Hostler's has left it.
    pub fn foreign_guests_left(&self) -> Option<String> {
        let names: Vec<_> = self.facts.foreign_guests.iter().map(|name| format!("\"{name}\"")).collect();
        (!names.is_empty()).then(|| {
            format!(
                "{} also runs libvirt guests that are not Hostler's: {}; stop or move those, or add --ignore-foreign",
                self.name,
                names.join(", ")
            )
        })
    }
}

impl Cluster {
    /// What a drain has yet to move, whether or not that is under way.
    pub fn undrained(&self, node: Id) -> impl Iterator<Item = &Resource> {
        self.on_node(node).filter(|resource| self.is_subject(resource) && resource.halt != Some(Halt::Drain))
    }

    pub(in crate::state) fn drain(&mut self, request: &DrainRequest) -> Result<Outcome, ApiError> {
        let node =
            self.need_node(&request.node).map_err(|why| ApiError::new(ErrorCode::NotFound, why))?.clone();
        let id = node.id;
        let change = self.put_node(Node { unschedulable: true, ..node.clone() });
        // What an earlier drain had to leave gets another chance, and stays down until it has taken it.
        let subjects = || self.on_node(id).filter(|resource| self.is_subject(resource));
        let under_way: Vec<_> =
            subjects().filter_map(|subject| self.migration_of(subject).cloned()).collect();
        let resting: Vec<_> =
            subjects().filter(|subject| subject.in_flight.is_none()).map(|subject| subject.id).collect();
        for subject in &resting {
            self.forget_move_failure(*subject);
        }
        let routes = match node.is_silent() {
            true if !resting.is_empty() => {
                vec![Route {
                    subjects: resting,
                    to: Err(format!("{} is unreachable", node.name)),
                    verdict: Default::default(),
                }]
            }
            _ => self.reroute(&resting, &node, false),
        };
        let mut outcome = self.outcome_of(&under_way);
        outcome.moves.extend(self.planned_moves(&routes));
        outcome.changes.push(change);
        outcome.waiting.extend(node.foreign_guests_left().filter(|_| !request.ignore_foreign));
        if request.stop_unmovable || routes.iter().all(|route| route.to.is_ok()) {
            let DrainRequest { stop_unmovable, ignore_foreign, timeout_seconds, bandwidth, .. } = *request;
            let drain = Drain {
                began: self.revision + 1,
                stop_unmovable,
                ignore_foreign,
                timeout_seconds,
                bandwidth,
                failure: None,
            };
            self.put(Node { unschedulable: true, drain: Some(drain.clone()), ..node });
            routes.iter().for_each(|route| self.take_for_drain(id, &drain, route));
        }
        Ok(outcome)
    }

    fn take_for_drain(&mut self, node: Id, drain: &Drain, route: &Route) {
        self.take(route, Cause::Drain, drain.bandwidth);
        let Err(why) = &route.to else { return };
        if drain.stop_unmovable {
            route
                .subjects
                .iter()
                .for_each(|subject| self.edit(*subject, |subject| subject.halt = Some(Halt::Drain)));
        } else if let Some(subject) = route.subjects.first().and_then(|id| self.resource(*id)) {
            self.fail_drain(node, format!("{subject} cannot move: {why}"));
        }
    }

    fn fail_drain(&mut self, node: Id, why: String) {
        let Some(mut node) = self.node(node).cloned() else { return };
        node.drain.iter_mut().for_each(|drain| drain.failure = drain.failure.take().or(Some(why.clone())));
        self.put(node);
    }

    pub(in crate::state) fn time_out_drain(&mut self, node: Id) {
        self.fail_drain(node, "its time ran out".to_owned());
        let is_drains = |subject: &&Resource| {
            self.migration_of(subject).is_some_and(|migration| migration.cause == Cause::Drain)
        };
        let subjects =
            self.undrained(node).filter(is_drains).filter(|subject| !self.is_split_from_group(subject));
        for migration in
            subjects.filter_map(|subject| self.migration_of(subject).cloned()).collect::<Vec<_>>()
        {
            self.call_off(&migration, "the drain's time ran out");
        }
    }

    pub(in crate::state) fn retry_moves(&mut self, id: Id, subjects: &[Id]) -> Outcome {
        let Some(node) = self.node(id).filter(|node| !node.is_silent()).cloned() else {
            return Outcome::default();
        };
        let drain = node.drain.as_ref().filter(|drain| drain.failure.is_none());
        let subjects = self
            .all(subjects.iter().copied())
            .filter(|subject| subject.node == Some(id) && subject.in_flight.is_none());
        let is_spent = |subject: &&Resource| {
            drain.is_some()
                && subject.halt != Some(Halt::Drain)
                && subject
                    .last_move_failure
                    .as_ref()
                    .is_some_and(|last_move_failure| last_move_failure.times >= TRIES)
        };
        let (spent, hopeful): (Vec<_>, Vec<_>) = subjects.partition(is_spent);
        let given_up = spent.iter().filter_map(|subject| {
            let why = &subject.last_move_failure.as_ref()?.why;
            Some(Route {
                subjects: vec![subject.id],
                to: Err(format!("{TRIES} tries failed, and {why}")),
                verdict: Default::default(),
            })
        });
        let mut routes =
            self.reroute(&hopeful.iter().map(|subject| subject.id).collect::<Vec<_>>(), &node, false);
        routes.extend(given_up);
        let moves = self.planned_moves(&routes);
        for route in &routes {
            match drain {
                Some(drain) => self.take_for_drain(id, drain, route),
                None => {
                    self.take(route, Cause::Reunion, None);
                    // If it cannot follow them, they may be able to come back.
                    route
                        .subjects
                        .iter()
                        .filter(|_| route.to.is_err())
                        .for_each(|subject| self.summon_group(*subject));
                }
            }
        }
        Outcome { moves, ..Outcome::default() }
    }
}
