//! Accepts a request: its nodes, then its resources, their checks, and their placement.

mod admit;
mod check;
mod disk_edit;
mod identity;
mod look_alike;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use hostler_api::wire::{Action, ApiError, ErrorCode, Outcome};
use hostler_model::adoption::Inheritance;
use hostler_model::kinds::{Kind, Location, Power};
use hostler_model::node::Facts;
use hostler_model::problem::{Place, Problem, list};
use hostler_model::request;
use hostler_model::value::{Id, ProjectName};

pub(super) use disk_edit::part_name;

use super::addresses::lease_addresses;
use super::consent::PendingErasure;
use super::copies::check_copy;
use super::delete::{Disposal, mark_deleted, release};
use super::firewalls::idle_selectors;
use super::marks::{imagine_node, state_node, withdraw};
use crate::context::Context;
use crate::moves::begin_disk_move;
use crate::outcome::{absent, change};
use crate::placing::{Placer, Revisit, is_placed, next_arrival};
use crate::records::{Records, Request, RequestId, Resource};
use disk_edit::check_disk_edit;

type Result<T> = std::result::Result<T, ApiError>;

/// Applies the requests of one file, in order. The caller has to get consent for what they would erase.
pub fn apply(
    placer: &mut Placer<'_>,
    project: &ProjectName,
    requests: &[request::Request],
    prune: bool,
    context: &mut Context<'_>,
) -> Result<(Outcome, PendingErasure)> {
    apply_all(
        placer,
        project,
        requests,
        if prune { Unlisted::Prune } else { Unlisted::Mention },
        None,
        context,
    )
}

/// Applies requests that state only a part of what they own, and delete nothing. With an `inheritance`, the VMs that they
/// make are given the machine of an adopted one before they are placed.
pub fn apply_in_part(
    placer: &mut Placer<'_>,
    project: &ProjectName,
    requests: &[request::Request],
    inheritance: Option<&Inheritance>,
    context: &mut Context<'_>,
) -> Result<Outcome> {
    apply_all(placer, project, requests, Unlisted::Ignore, inheritance, context).map(|(outcome, _)| outcome)
}

pub(super) fn apply_all(
    placer: &mut Placer<'_>,
    project: &ProjectName,
    requests: &[request::Request],
    unlisted: Unlisted,
    inheritance: Option<&Inheritance>,
    context: &mut Context<'_>,
) -> Result<(Outcome, PendingErasure)> {
    let mut outcome = Outcome::default();
    let mut erasure = PendingErasure::default();
    placer.records.need_project(project)?;
    placer.backlog.begin_command();
    for (number, request) in requests.iter().enumerate() {
        let mark = placer.records.mark();
        let id = RequestId::of(project, request);
        let application = Application {
            id: id.clone(),
            records: placer.records,
            imagined: placer.dry_run.as_ref().and_then(|dry_run| dry_run.imagined.as_ref()),
            request,
            number,
            listed: Vec::new(),
            positions: HashMap::default(),
            former_id: None,
            relocated: Vec::new(),
        };
        let revisit = application.run(unlisted, context, &mut outcome, &mut erasure)?;
        let made = outcome.changes.iter().filter(|change| change.action == Action::Created);
        for (id, inheritance) in
            inheritance.iter().flat_map(|own| made.clone().filter_map(move |change| Some((change.id?, *own))))
        {
            placer.records.edit_vm(id, |vm, state| state.inherit(vm, inheritance));
        }
        if let Err(why) = placer.place_or_wait(&id, &revisit) {
            let refusal =
                |verb| format!("the update of request \"{}\" does not fit, so {verb}: {why}", request.id);
            match &mut placer.dry_run {
                Some(dry_run) => dry_run.refusals.push(refusal("it would be refused")),
                None => return Err(ApiError::new(ErrorCode::Refused, refusal("nothing was changed"))),
            }
        }
        placer.records.drop_request_if_empty(&id);
        placer.backlog.note_changes_since(placer.records, mark);
        placer.retry();
    }
    // A later request of the file may bring the VMs that a selector means.
    let stated = placer.records.all(outcome.changes.iter().filter_map(|change| change.id));
    outcome.notes.extend(stated.flat_map(|resource| idle_selectors(placer.records, resource)));
    Ok((outcome, erasure))
}

/// What becomes of the resources that a request owns and does not list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Unlisted {
    Prune,
    Mention,
    Ignore,
}

/// A resource that the request lists and does not delete.
struct Listed {
    id: Id,
    before: Option<Arc<Resource>>,
    /// Another request owns it.
    reused: bool,
}

/// One request on its way in. Any error makes the caller undo all that it wrote.
struct Application<'a> {
    records: &'a mut Records,
    /// The facts that every node is given while an offline plan makes its nodes up.
    imagined: Option<&'a Facts>,
    request: &'a request::Request,
    id: RequestId,
    /// Which request of its file this is.
    number: usize,
    listed: Vec<Listed>,
    /// Where in the request each record is stated.
    positions: HashMap<Id, usize>,
    /// The default id that the request had before the rename of the resource that it is named after.
    former_id: Option<RequestId>,
    /// The volumes that have data, each with the place that the request states for it.
    relocated: Vec<(Id, Location)>,
}

impl Application<'_> {
    fn error(
        &self,
        code: ErrorCode,
        position: Option<usize>,
        field: &str,
        message: impl Display,
    ) -> ApiError {
        let place =
            position.map(|resource| Place { request: self.number, resource, field: field.to_owned() });
        ApiError::with_problems(code, vec![Problem { place, ..Problem::new(message) }])
    }

    fn invalid(&self, position: usize, field: &str, message: impl Display) -> ApiError {
        self.error(ErrorCode::Invalid, Some(position), field, message)
    }

    fn about(&self, code: ErrorCode, id: Id, field: &str, message: impl Display) -> ApiError {
        self.error(code, self.positions.get(&id).copied(), field, message)
    }

    /// Writes the request's records, and returns what placement has to look at again.
    fn run(
        mut self,
        unlisted: Unlisted,
        context: &mut Context<'_>,
        outcome: &mut Outcome,
        erasure: &mut PendingErasure,
    ) -> Result<Revisit> {
        let request = self.request;
        self.check_project()?;
        let old = self.records.request(&self.id).cloned();
        let was_placed = is_placed(self.records, &self.id);
        let rules_changed =
            old.as_ref().is_some_and(|old| !old.annotations.has_same_rules(&request.annotations));
        if old.as_ref().is_some_and(|old| old.annotations != request.annotations) {
            outcome.notes.push(format!("request \"{}\" has other annotations than before", request.id));
            outcome.restated.push((self.id.project.clone(), request.id.clone()));
        }
        let waiting = old.as_ref().and_then(|old| old.waiting.clone());
        let (created_at, arrival) =
            old.map_or((context.now, next_arrival(self.records)), |old| (old.created_at, old.arrival));

        let matches = self.match_all()?;
        let prune = unlisted == Unlisted::Prune;
        self.state_nodes(prune, context, outcome)?;
        let mut doomed = BTreeSet::new();
        for ((position, stated), before) in request.resources.iter().enumerate().zip(matches) {
            match (&stated.spec, before) {
                (Some(spec), before) => self.admit(position, stated, spec, before, context, outcome)?,
                (None, Some(before)) => doomed.extend([before.id]),
                (None, None) => outcome.changes.push(absent(stated.kind(), &stated.reference())),
            }
        }
        self.check_renames()?;
        self.check_grants()?;
        if unlisted != Unlisted::Ignore {
            self.handle_unlisted(prune, &mut doomed, outcome)?;
        }
        mark_deleted(self.records, &doomed, Disposal::Trash, outcome, erasure)
            .map_err(|blocked| self.about(ErrorCode::Refused, blocked.resource, "status", blocked.why))?;
        self.release_old_targets();

        self.check_attachments()?;
        let updated =
            self.listed.iter().filter(|listed| !listed.reused).filter_map(|listed| listed.before.clone());
        let before = updated.map(|old| (old.id, old)).collect();
        for resource in self.own() {
            let checked = check_disk_edit(self.records, resource, &before);
            checked
                .map_err(|(field, message)| self.about(ErrorCode::Invalid, resource.id, field, message))?;
        }
        let own_nics = self.own().filter(|resource| resource.kind() == Kind::Nic);
        // A network that gains a family has an address of it for every NIC, whichever request that is in.
        let networks = self.edited().filter(|resource| resource.kind() == Kind::Network);
        let others =
            networks.flat_map(|network| self.records.users_of(network.id)).filter(|nic| !nic.deleting);
        let other_nics: Vec<_> = others.map(|nic| nic.id).collect();
        let nics: Vec<_> = own_nics.map(|nic| nic.id).collect();
        lease_addresses(self.records, &nics, &other_nics, context).map_err(|short| {
            self.about(
                if short.exhausted { ErrorCode::Refused } else { ErrorCode::Invalid },
                short.nic,
                &short.field,
                short.why,
            )
        })?;
        self.check_networks()?;
        self.check_firewalls()?;
        self.check_ports()?;
        self.check_nat_against_shares()?;
        self.check_image_sources()?;
        self.check_cluster_passwords()?;
        self.check_cpu_models()?;
        for resource in self.own() {
            check_copy(self.records, resource)
                .map_err(|(field, why)| self.about(ErrorCode::Invalid, resource.id, field, why))?;
        }
        for (id, to) in std::mem::take(&mut self.relocated) {
            begin_disk_move(self.records, id, to)
                .map_err(|why| self.about(ErrorCode::Refused, id, "type", why))?;
            let moving = self.records.resource(id).filter(|own| own.destination().is_some());
            outcome.notes.extend(
                moving.map(|own| format!("{own} moves to {}, with its data", self.records.place_name(to))),
            );
        }

        outcome.notes.extend(self.warnings());
        let annotations = request.annotations.clone();
        self.records.put(Request { id: self.id.clone(), annotations, created_at, arrival, waiting });
        self.report(outcome);
        Ok(Revisit { before, rules_changed, was_placed })
    }

    fn state_nodes(&mut self, prune: bool, context: &mut Context<'_>, outcome: &mut Outcome) -> Result<()> {
        let request = self.request;
        let mut seen = HashSet::default();
        for (stated, position) in request.nodes.iter().zip(request.resources.len()..) {
            let change = match self.imagined.cloned() {
                Some(facts) => imagine_node(self.records, &request.id, stated, facts, context),
                None => state_node(self.records, &request.id, stated),
            };
            let change = change.map_err(|(field, message)| self.invalid(position, field, message))?;
            if !seen.insert(change.id) {
                let message =
                    format!("node \"{}\" is stated twice, by id and by name; keep one", change.name);
                return Err(self.invalid(position, "", message));
            }
            outcome.changes.push(change);
        }
        if prune {
            outcome.changes.extend(withdraw(self.records, &self.id, |node| !seen.contains(&Some(node.id))));
        }
        Ok(())
    }

    fn handle_unlisted(&self, prune: bool, doomed: &mut BTreeSet<Id>, outcome: &mut Outcome) -> Result<()> {
        let id = &self.id;
        let unlisted = self
            .records
            .owned_by(id)
            .filter(|owned| !owned.deleting && !self.positions.contains_key(&owned.id));
        if prune {
            let pruned = unlisted.map(|resource| resource.id).collect();
            self.check_look_alikes(&pruned)?;
            doomed.extend(pruned);
            return Ok(());
        }
        // The parts of a deleted VM get a note of their own.
        let is_told = |resource: &Resource| {
            matches!(resource.kind(), Kind::Volume | Kind::Nic)
                && self.records.users_of(resource.id).any(|vm| doomed.contains(&vm.id))
        };
        let names = list(unlisted.filter(|resource| !is_told(resource)));
        if !names.is_empty() {
            outcome
                .notes
                .push(format!("kept {names}, which request \"{id}\" no longer lists; --prune deletes those"));
        }
        Ok(())
    }

    /// The listed resources that this request owns.
    fn own(&self) -> impl Iterator<Item = &Resource> {
        self.records.all(self.listed.iter().filter(|listed| !listed.reused).map(|listed| listed.id))
    }

    fn release_old_targets(&mut self) {
        for old in self.listed.iter().filter_map(|listed| listed.before.as_ref()) {
            for target in old.spec().targets() {
                release(self.records, target);
            }
        }
    }

    fn report(&self, outcome: &mut Outcome) {
        for listed in &self.listed {
            let Some(now) = self.records.resource(listed.id) else { continue };
            let action = match &listed.before {
                None => Action::Created,
                Some(_) if listed.reused => Action::Reused,
                Some(before) if **before == *now || is_stopped_alike(before, now) => Action::Unchanged,
                Some(before) => {
                    if before.owner != now.owner {
                        outcome.notes.push(format!("took over {now} from request \"{}\"", before.owner));
                    }
                    Action::Updated
                }
            };
            outcome.changes.push(change(now, action));
        }
    }
}

/// A VM that was stated as running and then stopped by hand is what `status: poweroff` states.
fn is_stopped_alike(old: &Resource, new: &Resource) -> bool {
    let is_alike = old.vm().zip(new.vm()).is_some_and(|(was, is)| {
        (was.status, is.status) == (Power::Poweroff, Power::Poweroff) && was.equals_but_for_power(is)
    });
    is_alike && (&old.name, &old.labels, &old.owner) == (&new.name, &new.labels, &new.owner)
}
