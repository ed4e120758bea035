//! Decides which record each stated resource means: by its id, its name or a former name.

use std::sync::Arc;

use hostler_api::wire::{ApiError, ErrorCode};
use hostler_model::kinds::Kind;
use hostler_model::problem::list;
use hostler_model::request::Resource as Stated;
use hostler_model::value::{Name, Reference};

use super::{Application, Result};
use crate::commands::projects::only_granted;
use crate::records::{RequestId, Resource};

impl Application<'_> {
    /// The record of each stated resource. All are matched before any is written, so that a rename cannot hand its
    /// old name to something else.
    pub(super) fn match_all(&mut self) -> Result<Vec<Option<Arc<Resource>>>> {
        let request = self.request;
        if request.id_is_default {
            let former_names = request.resources.iter().flat_map(|stated| &stated.renamed_from);
            let group = |name: &Name| name.as_str().strip_suffix("-1")?.parse::<Name>().ok();
            let candidates = former_names.flat_map(|name| [Some(name.clone()), group(name)]).flatten();
            let mut candidates = candidates.map(|name| RequestId::new(&self.id.project, &name));
            self.former_id = candidates.find(|id| *id != self.id && self.records.request(id).is_some());
        }
        let matches = request.resources.iter().enumerate().map(|(at, stated)| self.matched(at, stated));
        let mut matches = matches.collect::<Result<Vec<_>>>()?;
        for ((position, stated), found) in request.resources.iter().enumerate().zip(&mut matches) {
            if stated.spec.is_some() && stated.id.is_none() {
                self.follow_rename(position, stated, found)?;
            }
        }
        self.check_default_id()?;
        Ok(matches)
    }

    /// Whether the resource is this request's, or was before a rename changed the request's default id.
    pub(super) fn owns(&self, resource: &Resource) -> bool {
        resource.owner == self.id || self.former_id.as_ref() == Some(&resource.owner)
    }

    /// The record that a stated resource means: by id, else by kind and name.
    fn matched(&mut self, position: usize, stated: &Stated) -> Result<Option<Arc<Resource>>> {
        let kind = stated.kind();
        let project = &self.id.project;
        let by_name =
            stated.name.clone().and_then(|name| self.records.find(project, kind, &Reference::Name(name)));
        let found = stated.id.map_or(by_name, |id| self.records.resource(id));
        if let Some(other) = found.filter(|found| !self.records.is_usable_by(project, found)) {
            let holder = if project.is_default() {
                format!("that of {}", other.title_for(project))
            } else {
                "taken".to_owned()
            };
            return Err(self.invalid(
                position,
                "id",
                format!("this id is {holder}; choose another, or leave it out"),
            ));
        }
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
                "{found} is still being deleted; apply again when `hostler get {}` no longer shows it",
                kind.plural()
            );
            return Err(self.error(ErrorCode::Refused, Some(position), "", message));
        }
        if stated.spec.is_none() && (found.project() != project || (stated.id.is_none() && !self.owns(found)))
        {
            return Err(self.conflict(position, found));
        }
        self.positions.insert(found.id, position);
        Ok(self.records.resources().get(&found.id).cloned())
    }

    pub(super) fn conflict(&self, position: usize, found: &Resource) -> ApiError {
        if *found.project() != self.id.project {
            let message = format!("{}; leave it out, or choose another name", only_granted(found));
            return self.error(ErrorCode::Forbidden, Some(position), "name", message);
        }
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

    /// Makes `found` the record that has one of the stated former names, if there is one.
    fn follow_rename(
        &mut self,
        position: usize,
        stated: &Stated,
        found: &mut Option<Arc<Resource>>,
    ) -> Result<()> {
        for name in &stated.renamed_from {
            let former =
                self.records.find_own(&self.id.project, stated.kind(), &Reference::Name(name.clone()));
            let Some(former) = former.filter(|former| !former.deleting) else { continue };
            let is_listed = self.positions.contains_key(&former.id);
            let why = match found {
                // The rename is over, and something else has had the name since.
                Some(_) if is_listed || !self.owns(former) => continue,
                Some(found) => {
                    format!("both {former} and {found} exist; delete one of them, or remove `renamed_from`")
                }
                None if is_listed => {
                    format!(
                        "this file also lists {former}; rename it in one apply, and use its name again in the next"
                    )
                }
                None if !self.owns(former) => format!(
                    "{former} belongs to request \"{0}\"; if this file is that request, begin it with `id: {0}`",
                    former.owner
                ),
                None => {
                    self.positions.insert(former.id, position);
                    *found = self.records.resources().get(&former.id).cloned();
                    continue;
                }
            };
            return Err(self.invalid(position, "renamed_from", why));
        }
        Ok(())
    }

    /// A file without `id` is named after a resource, and an unrelated request may have that name.
    fn check_default_id(&self) -> Result<()> {
        let id = &self.id;
        if !self.request.id_is_default {
            return Ok(());
        }
        let mut held: Vec<_> = self.records.owned_by(id).filter(|owned| !owned.deleting).collect();
        // Unrelated files often restate one network, so that proves nothing where there are VMs.
        if held.iter().any(|owned| owned.kind() == Kind::Vm) {
            held.retain(|owned| matches!(owned.kind(), Kind::Vm | Kind::Volume));
        }
        let states_nodes = self.request.nodes.is_empty() && self.records.nodes_stated_by(id).next().is_some();
        if held.iter().any(|owned| self.positions.contains_key(&owned.id))
            || (held.is_empty() && !states_nodes)
        {
            return Ok(());
        }
        held.sort_by_cached_key(|owned| (std::cmp::Reverse(owned.kind()), owned.name.natural_order()));
        let what = if held.is_empty() { "labels or taints of nodes".to_owned() } else { list(held) };
        let why = format!(
            "this file has no `id`, so it would be request \"{id}\", which holds {what} and nothing that the file lists; \
             give the file an `id` of its own, or `id: {id}` if it is that request"
        );
        Err(self.error(ErrorCode::Invalid, None, "", why))
    }
}
