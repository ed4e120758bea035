//! Accepts a request: matches its resources to records, resolves references, and checks them cluster-wide.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt::Display;
use std::sync::Arc;

use hostler_api::wire::{Action, ApiError, ApplyOptions, ErrorCode, Outcome};
use hostler_model::limits;
use hostler_model::problem::{Place, Problem, list, nearest};
use hostler_model::request::{self, Resource as Stated};
use hostler_model::resource::{Backing, Kind, Spec};
use hostler_model::value::{Creation, Id, Reference};
use rand::RngExt;

use super::delete::{Erasing, absent, change};
use super::schedule::Revisit;
use super::{Cluster, Context, Request, Resource, edit};

type Result<T> = std::result::Result<T, ApiError>;

impl Cluster {
    pub(super) fn apply(
        &mut self,
        requests: &[request::Request],
        options: &ApplyOptions,
        context: &mut Context<'_>,
    ) -> Result<Outcome> {
        let mut outcome = Outcome::default();
        let mut erasing = Erasing::default();
        for (number, request) in requests.iter().enumerate() {
            let application =
                Application { cluster: self, request, number, listed: Vec::new(), positions: HashMap::new() };
            application.run(options.prune, context, &mut outcome, &mut erasing)?;
        }
        erasing.check_consent(options.erase.as_deref())?;
        Ok(outcome)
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
        erasing: &mut Erasing,
    ) -> Result<()> {
        let request = self.request;
        let old = self.cluster.request(&request.id).cloned();
        let was_placed = self.cluster.is_placed(&request.id);
        let rules_changed = old.as_ref().is_some_and(|old| old.annotations != request.annotations);
        let (created_at, arrival) =
            old.map_or((context.now, self.cluster.revision + 1), |old| (old.created_at, old.arrival));

        // All are matched before any is written, so that a rename cannot hand its old name to something else.
        let matches = request.resources.iter().enumerate().map(|(at, stated)| self.matched(at, stated));
        let matches = matches.collect::<Result<Vec<_>>>()?;
        let mut doomed = BTreeSet::new();
        for ((position, stated), before) in request.resources.iter().enumerate().zip(matches) {
            match (&stated.spec, before) {
                (Some(spec), before) => self.admit(position, stated, spec, before, context)?,
                (None, Some(before)) => drop(doomed.insert(before.id)),
                (None, None) => outcome.changes.push(absent(stated.kind(), &stated.reference())),
            }
        }
        self.handle_unlisted(prune, &mut doomed, outcome);
        self.cluster
            .mark_deleted(&doomed, outcome, erasing)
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

        let annotations = request.annotations.clone();
        self.cluster.put(Request { id: request.id.clone(), annotations, created_at, arrival, waiting: None });
        self.report(outcome);
        let revisit = Revisit { before, rules_changed, was_placed };
        self.cluster.place_or_wait(&request.id, &revisit).map_err(|why| {
            let message = format!(
                "the update of request \"{}\" does not fit, so nothing was changed: {why}",
                request.id
            );
            ApiError::new(ErrorCode::Refused, message)
        })?;
        self.cluster.drop_request_if_empty(&request.id);
        Ok(())
    }

    fn handle_unlisted(&self, prune: bool, doomed: &mut BTreeSet<Id>, outcome: &mut Outcome) {
        let id = &self.request.id;
        let unlisted = self
            .cluster
            .owned_by(id)
            .filter(|owned| !owned.deleting && !self.positions.contains_key(&owned.id));
        if prune {
            return doomed.extend(unlisted.map(|resource| resource.id));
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
    }

    /// The record that a stated resource means: by id, else by kind and name.
    fn matched(&mut self, position: usize, stated: &Stated) -> Result<Option<Arc<Resource>>> {
        let kind = stated.kind();
        let by_name = stated.name.clone().and_then(|name| self.cluster.find(kind, &Reference::Name(name)));
        let found = stated.id.map_or(by_name, |id| self.cluster.resource(id));
        if let Some(other) = by_name.filter(|other| stated.id.is_some_and(|id| id != other.id)) {
            let message = format!("{other} exists with the id {}; use that id, or another name", other.id);
            return Err(self.invalid(position, "name", message));
        }
        let Some(found) = found else { return Ok(None) };
        if found.kind() != kind {
            return Err(self.invalid(
                position,
                "id",
                format!("this id is that of {found}; give the {kind} its own"),
            ));
        }
        if self.positions.contains_key(&found.id) {
            return Err(self.invalid(
                position,
                "",
                format!("{found} is stated twice, by id and by name; keep one"),
            ));
        }
        if stated.spec.is_some() && found.deleting {
            let message = format!(
                "{found} is still being deleted; apply again when `hostler get {kind}s` no longer shows it"
            );
            return Err(self.error(ErrorCode::Refused, Some(position), "", message));
        }
        if stated.spec.is_none() && stated.id.is_none() && found.owner != self.request.id {
            return Err(self.conflict(position, found));
        }
        self.positions.insert(found.id, position);
        Ok(self.cluster.resources.get(&found.id).cloned())
    }

    fn conflict(&self, position: usize, found: &Resource) -> ApiError {
        let (owner, id) = (&found.owner, found.id);
        let remedy = format!(
            "if this file is that request, begin it with `id: {owner}`; else restate it identically, or take it over with `id: {id}`"
        );
        self.invalid(
            position,
            "name",
            format!("{found} belongs to request \"{}\", which states it differently; {remedy}", found.owner),
        )
    }

    fn admit(
        &mut self,
        position: usize,
        stated: &Stated,
        spec: &Spec<Reference>,
        before: Option<Arc<Resource>>,
        context: &mut Context<'_>,
    ) -> Result<()> {
        let spec = self.resolved(position, stated, spec, before.as_deref())?;
        let objection = |(field, message): edit::Objection| self.invalid(position, field, message);
        edit::check_supported(&spec).map_err(objection)?;
        let owner = self.request.id.clone();
        let Some(old) = before else {
            let id = stated.id.unwrap_or_else(|| Id::from_random(context.random.random()));
            self.cluster.put(Resource {
                id,
                creation: Creation(context.random.random()),
                name: stated.name.clone().unwrap_or_else(|| id.into()),
                labels: stated.labels.clone(),
                owner,
                created_at: context.now,
                changed: self.cluster.revision + 1,
                hardware: edit::new_hardware(&spec),
                spec,
                node: None,
                deleting: false,
                made: false,
                unmakeable: false,
                lease: None,
            });
            self.positions.insert(id, position);
            self.listed.push(Listed { id, before: None, reused: false });
            return Ok(());
        };

        let name = stated.name.clone().unwrap_or_else(|| old.name.clone());
        let reused =
            old.owner != owner && (&old.spec, &old.name, &old.labels) == (&spec, &name, &stated.labels);
        if !reused {
            if old.owner != owner && stated.id.is_none() {
                return Err(self.conflict(position, &old));
            }
            self.cluster.check_edit(&old, &spec).map_err(objection)?;
            self.cluster.edit(old.id, |resource| {
                (resource.name, resource.labels, resource.owner) = (name, stated.labels.clone(), owner);
                edit::update(resource, spec);
            });
            if old.owner != self.request.id {
                self.cluster.drop_request_if_empty(&old.owner);
            }
        }
        self.listed.push(Listed { id: old.id, before: Some(old), reused });
        Ok(())
    }

    /// What a resource uses has been admitted before it, so the cluster alone resolves every reference.
    fn resolved(
        &self,
        position: usize,
        stated: &Stated,
        spec: &Spec<Reference>,
        old: Option<&Resource>,
    ) -> Result<Spec<Id>> {
        let usable = |target: &Resource, field: &str| {
            if target.deleting {
                return Err(self.error(
                    ErrorCode::Refused,
                    Some(position),
                    field,
                    format!("{target} is being deleted; use another"),
                ));
            }
            Ok(target.id)
        };
        let mut spec = spec.resolve(|used| match self.cluster.find(used.kind, used.target) {
            Some(target) => usable(target, &used.field),
            None => Err(self.invalid(position, &used.field, self.dangling(used.kind, used.target))),
        })?;
        match &mut spec {
            Spec::Vm(vm) => {
                for (index, id) in stated.attachments.iter().enumerate() {
                    let field = format!("dependencies.{index}");
                    let target = self
                        .cluster
                        .resource(*id)
                        .filter(|found| matches!(found.kind(), Kind::Volume | Kind::Nic));
                    let Some(target) = target else {
                        let message = format!(
                            "no volume or NIC has the id {id}; correct it, or add that resource to `spec`"
                        );
                        return Err(self.invalid(position, &field, message));
                    };
                    let (list, limit) = match target.kind() {
                        Kind::Volume => (&mut vm.volumes, limits::VM_VOLUMES),
                        _ => (&mut vm.nics, limits::VM_NICS),
                    };
                    list.push(usable(target, &field)?);
                    if list.len() > limit {
                        return Err(self.invalid(
                            position,
                            &field,
                            format!("this is past the limit of {limit} {}s; use fewer", target.kind()),
                        ));
                    }
                }
            }
            Spec::Volume(volume) if volume.backing == Backing::Shared && volume.share.is_none() => {
                let shares: Vec<_> =
                    self.cluster.of_kind(Kind::Share).filter(|share| !share.deleting).collect();
                volume.share = match (old.and_then(|old| old.volume()?.share), shares.as_slice()) {
                    (Some(share), _) => Some(share),
                    (None, [only]) => Some(only.id),
                    (None, []) => {
                        return Err(self.invalid(
                            position,
                            "type",
                            "the cluster has no share; apply one of `type: share` first",
                        ));
                    }
                    (None, _) => {
                        return Err(self.invalid(
                            position,
                            "type",
                            format!("there are several shares ({}); choose one with `share`", list(shares)),
                        ));
                    }
                };
            }
            _ => {}
        }
        Ok(spec)
    }

    fn dangling(&self, kind: Kind, target: &Reference) -> String {
        let names = self.cluster.of_kind(kind).map(|resource| resource.name.as_str());
        match nearest(&target.to_string(), names) {
            Some(name) if matches!(target, Reference::Name(_)) => {
                format!("there is no {kind} \"{target}\"; did you mean \"{name}\"?")
            }
            _ => format!("there is no {kind} \"{target}\"; correct this, or add it to `spec`"),
        }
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

    fn check_attachments(&self) -> Result<()> {
        for resource in self.own() {
            let Some(vm) = resource.vm() else { continue };
            let mut seen = HashSet::new();
            for (field, targets) in [("volumes", &vm.volumes), ("nics", &vm.nics)] {
                for (index, target) in self.cluster.all(targets.iter().copied()).enumerate() {
                    let message = match self.cluster.users_of(target.id).find(|user| user.id != resource.id) {
                        Some(user) if user.deleting => {
                            format!("{target} is attached to {user} until that is deleted; apply again then")
                        }
                        Some(user) => {
                            format!("{target} is already attached to {user}; detach it there first")
                        }
                        None if seen.insert(target.id) => continue,
                        None => format!("{target} is attached twice; keep one"),
                    };
                    return Err(self.about(
                        ErrorCode::Invalid,
                        resource.id,
                        &format!("{field}.{index}"),
                        message,
                    ));
                }
            }
        }
        Ok(())
    }

    fn check_networks(&self) -> Result<()> {
        for listed in self.listed.iter().filter(|listed| !listed.reused) {
            let Some(resource) = self.cluster.resource(listed.id) else { continue };
            let Some(network) = resource.network() else { continue };
            if listed.before.as_ref().is_some_and(|before| before.spec == resource.spec) {
                continue;
            }
            let invalid = |field, message| Err(self.about(ErrorCode::Invalid, resource.id, field, message));
            let mut twins = self.cluster.all(self.cluster.index.segments.get(&network.segment));
            if let Some(other) = twins.find(|other| other.id != resource.id && network.segment.is_exclusive())
            {
                return invalid(
                    "parameters",
                    format!("{} is taken by {other}; use that network, or choose another", network.segment),
                );
            }
            for nic in self.cluster.users_of(resource.id) {
                if let Some(address) =
                    nic.addresses().iter().find(|address| network.admits(**address, &resource.name).is_err())
                {
                    return invalid(
                        "subnets",
                        format!(
                            "{nic} has {address}, which these subnets leave no room for; change that NIC first"
                        ),
                    );
                }
            }
        }
        Ok(())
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
