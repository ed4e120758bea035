//! Accepts a request: its nodes, then its resources, their checks, and their placement.

mod admit;
mod check;
mod identity;
mod look_alike;

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use hostler_api::wire::{Action, ApiError, ErrorCode, Outcome};
use hostler_model::problem::{Place, Problem, list};
use hostler_model::request;
use hostler_model::resource::Kind;
use hostler_model::value::{Id, Name};

use super::delete::{PendingErasure, absent, change};
use super::schedule::Revisit;
use super::{Cluster, Context, Request, Resource};

type Result<T> = std::result::Result<T, ApiError>;

impl Cluster {
    pub(super) fn apply(
        &mut self,
        requests: &[request::Request],
        prune: bool,
        context: &mut Context<'_>,
    ) -> Result<(Outcome, PendingErasure)> {
        let mut outcome = Outcome::default();
        let mut erasure = PendingErasure::default();
        self.backlog.for_command = crate::placement::Effort::whole();
        for (number, request) in requests.iter().enumerate() {
            let mark = self.journal.len();
            let application = Application {
                cluster: self,
                request,
                number,
                listed: Vec::new(),
                positions: HashMap::default(),
                former_id: None,
            };
            application.run(prune, context, &mut outcome, &mut erasure)?;
            self.note_changes_since(mark);
            self.retry();
        }
        Ok((outcome, erasure))
    }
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
    cluster: &'a mut Cluster,
    request: &'a request::Request,
    /// Which request of its file this is.
    number: usize,
    listed: Vec<Listed>,
    /// Where in the request each record is stated.
    positions: HashMap<Id, usize>,
    /// The default id that the request had before the rename of the resource that it is named after.
    former_id: Option<Name>,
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

    fn run(
        mut self,
        prune: bool,
        context: &mut Context<'_>,
        outcome: &mut Outcome,
        erasure: &mut PendingErasure,
    ) -> Result<()> {
        let request = self.request;
        let old = self.cluster.request(&request.id).cloned();
        let was_placed = self.cluster.is_placed(&request.id);
        let rules_changed =
            old.as_ref().is_some_and(|old| !old.annotations.has_same_rules(&request.annotations));
        if old.as_ref().is_some_and(|old| old.annotations != request.annotations) {
            outcome.notes.push(format!("request \"{}\" has other annotations than before", request.id));
            outcome.restated.push(request.id.clone());
        }
        let waiting = old.as_ref().and_then(|old| old.waiting.clone());
        let (created_at, arrival) =
            old.map_or((context.now, self.cluster.next_arrival()), |old| (old.created_at, old.arrival));

        let matches = self.match_all()?;
        self.state_nodes(prune, context, outcome)?;
        let mut doomed = BTreeSet::new();
        for ((position, stated), before) in request.resources.iter().enumerate().zip(matches) {
            match (&stated.spec, before) {
                (Some(spec), before) => self.admit(position, stated, spec, before, context, outcome)?,
                (None, Some(before)) => drop(doomed.insert(before.id)),
                (None, None) => outcome.changes.push(absent(stated.kind(), &stated.reference())),
            }
        }
        self.check_renames()?;
        self.handle_unlisted(prune, &mut doomed, outcome)?;
        self.cluster
            .mark_deleted(&doomed, outcome, erasure)
            .map_err(|blocked| self.about(ErrorCode::Refused, blocked.resource, "status", blocked.why))?;
        self.release_old_targets();

        self.check_attachments()?;
        let updated =
            self.listed.iter().filter(|listed| !listed.reused).filter_map(|listed| listed.before.clone());
        let before = updated.map(|old| (old.id, old)).collect();
        for resource in self.own() {
            let checked = self.cluster.check_disk_edit(resource, &before);
            checked
                .map_err(|(field, message)| self.about(ErrorCode::Invalid, resource.id, field, message))?;
        }
        let nics: Vec<_> =
            self.own().filter(|resource| resource.kind() == Kind::Nic).map(|nic| nic.id).collect();
        self.cluster.lease(&nics, context).map_err(|short| {
            self.about(
                if short.exhausted { ErrorCode::Refused } else { ErrorCode::Invalid },
                short.nic,
                &short.field,
                short.why,
            )
        })?;
        self.check_networks()?;
        self.check_ports()?;
        self.check_nat_against_shares()?;
        self.check_image_sources()?;
        self.check_cpu_models()?;

        let annotations = request.annotations.clone();
        self.cluster.put(Request { id: request.id.clone(), annotations, created_at, arrival, waiting });
        self.report(outcome);
        let revisit = Revisit { before, rules_changed, was_placed };
        if let Err(why) = self.cluster.place_or_wait(&request.id, &revisit) {
            let refusal =
                |verb| format!("the update of request \"{}\" does not fit, so {verb}: {why}", request.id);
            match &mut self.cluster.rehearsal {
                Some(rehearsal) => rehearsal.refusals.push(refusal("it would be refused")),
                None => return Err(ApiError::new(ErrorCode::Refused, refusal("nothing was changed"))),
            }
        }
        self.cluster.drop_request_if_empty(&request.id);
        Ok(())
    }

    fn state_nodes(&mut self, prune: bool, context: &mut Context<'_>, outcome: &mut Outcome) -> Result<()> {
        let request = self.request;
        let mut seen = HashSet::default();
        for (stated, position) in request.nodes.iter().zip(request.resources.len()..) {
            let change =
                match self.cluster.rehearsal.as_ref().and_then(|rehearsal| rehearsal.imagined.clone()) {
                    Some(facts) => self.cluster.imagine_node(&request.id, stated, facts, context),
                    None => self.cluster.state_node(&request.id, stated),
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
            outcome.changes.extend(self.cluster.withdraw(&request.id, |node| !seen.contains(&Some(node.id))));
        }
        Ok(())
    }

    fn handle_unlisted(&self, prune: bool, doomed: &mut BTreeSet<Id>, outcome: &mut Outcome) -> Result<()> {
        let id = &self.request.id;
        let unlisted = self
            .cluster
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
                && self.cluster.users_of(resource.id).any(|vm| doomed.contains(&vm.id))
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
        self.cluster.all(self.listed.iter().filter(|listed| !listed.reused).map(|listed| listed.id))
    }

    fn release_old_targets(&mut self) {
        for old in self.listed.iter().filter_map(|listed| listed.before.as_ref()) {
            old.spec.targets().for_each(|target| self.cluster.release(*target));
        }
    }

    fn report(&self, outcome: &mut Outcome) {
        for listed in &self.listed {
            let Some(now) = self.cluster.resource(listed.id) else { continue };
            let action = match &listed.before {
                None => Action::Created,
                Some(_) if listed.reused => Action::Reused,
                Some(before) if **before == *now => Action::Unchanged,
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
