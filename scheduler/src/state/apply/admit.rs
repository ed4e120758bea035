//! Resolves the references of a request's resources, and writes their records.

use std::sync::Arc;

use hostler_api::wire::{ErrorCode, Outcome};
use hostler_model::limits;
use hostler_model::problem::{list, nearest};
use hostler_model::request::Resource as Stated;
use hostler_model::resource::{Backing, Kind, Spec};
use hostler_model::value::{Creation, Id, Reference};
use rand::RngExt;

use super::{Application, Listed, Result};
use crate::state::{Context, Resource, edit};

impl Application<'_> {
    pub(super) fn admit(
        &mut self,
        position: usize,
        stated: &Stated,
        spec: &Spec<Reference>,
        before: Option<Arc<Resource>>,
        context: &mut Context<'_>,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let mut spec = self.resolved(position, stated, spec, before.as_deref())?;
        let objection = |(field, message): edit::Objection| self.invalid(position, field, message);

        let owner = self.request.id.clone();
        let Some(old) = before else {
            let id = stated.id.unwrap_or_else(|| Id::from_random(context.random.random()));
            let name = stated.name.clone().unwrap_or_else(|| id.into());
            self.cluster.put(Resource {
                labels: stated.labels.clone(),
                changed: self.cluster.revision + 1,
                ..Resource::new(id, Creation(context.random.random()), name, owner, spec, context.now)
            });
            self.positions.insert(id, position);
            self.listed.push(Listed { id, before: None, reused: false });
            return Ok(());
        };

        let name = stated.name.clone().unwrap_or_else(|| old.name.clone());
        outcome.notes.extend(edit::keep_what_is_unstated(&old, &mut spec));
        let reused =
            !self.owns(&old) && (&old.spec, &old.name, &old.labels) == (&spec, &name, &stated.labels);
        if !reused {
            if !self.owns(&old) && stated.id.is_none() {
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
}
