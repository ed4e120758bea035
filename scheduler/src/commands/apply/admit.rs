//! Resolves the references of a request's resources, and writes their records.

use std::sync::Arc;

use hostler_api::wire::{ErrorCode, Outcome};
use hostler_model::kinds::{Kind, Objection, Spec, StatedSpec};
use hostler_model::limits;
use hostler_model::problem::{list, nearest};
use hostler_model::request::Resource as Stated;
use hostler_model::value::{Creation, Id, Reference};
use rand::RngExt;

use super::{Application, Listed, Result};
use crate::context::Context;
use crate::records::{Records, Resource};

/// Until a resource is in use, any edit of it is harmless.
fn is_in_use(records: &Records, resource: &Resource) -> bool {
    match resource.kind() {
        Kind::Vm | Kind::Volume | Kind::Nic => resource.node.is_some(),
        Kind::Network => records.nodes_on_network(resource.id).next().is_some(),
        Kind::Share | Kind::Repository | Kind::BackupPolicy | Kind::Firewall | Kind::Project => {
            records.is_used(resource.id)
        }
    }
}

impl Application<'_> {
    pub(super) fn admit(
        &mut self,
        position: usize,
        stated: &Stated,
        spec: &StatedSpec,
        before: Option<Arc<Resource>>,
        context: &mut Context<'_>,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let mut spec = self.resolved(position, stated, spec, before.as_deref())?;
        let owner = self.id.clone();
        let Some(old) = before else {
            let id = stated.id.unwrap_or_else(|| Id::from_random(context.random.random()));
            if matches!(stated.kind(), Kind::Network | Kind::Nic) && self.records.has_link_like(id) {
                let message = "a node would give this the same link as another resource; choose another `id`, or leave it out";
                return Err(self.invalid(position, "id", message));
            }
            let name = stated.name.clone().unwrap_or_else(|| id.into());
            self.records.put(Resource {
                labels: stated.labels.clone().into(),
                changed: self.records.next_revision(),
                ..Resource::new(id, Creation(context.random.random()), name, owner, spec, context.now)
            });
            self.positions.insert(id, position);
            self.listed.push(Listed { id, before: None, reused: false });
            return Ok(());
        };

        let name = stated.name.clone().unwrap_or_else(|| old.name.clone());
        outcome.notes.extend(old.body.keep_unstated(&mut spec).map(|note| format!("{old} {note}")));
        if let (Spec::Volume(new), Some(was)) = (&mut spec, old.volume()) {
            let is_owned = self.owns(&old) || stated.id.is_some();
            // Its place changes only when its data has moved.
            if stated.type_is_default && old.node.is_some() {
                new.location = was.location;
            } else if old.is_made() && is_owned {
                self.relocated.push((old.id, std::mem::replace(&mut new.location, was.location)));
            }
        }
        let objection = |(field, message): Objection| self.invalid(position, field, message);
        let reused = !self.owns(&old)
            && (old.spec(), &old.name, &*old.labels) == (spec.as_ref(), &name, &stated.labels);
        if !reused {
            if *old.project() != self.id.project || (!self.owns(&old) && stated.id.is_none()) {
                return Err(self.conflict(position, &old));
            }
            if is_in_use(self.records, &old) {
                old.spec().check_edit(&spec.as_ref(), &old).map_err(objection)?;
            }
            self.records.edit(old.id, |resource| {
                resource.name = name;
                resource.labels = stated.labels.clone().into();
                resource.owner = owner;
                resource.body.update(spec, &mut resource.node);
            });
            self.records.edit_volume(old.id, |state| state.move_failure = None);
            if old.owner != self.id {
                self.records.drop_request_if_empty(&old.owner);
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
        spec: &StatedSpec,
        old: Option<&Resource>,
    ) -> Result<Spec> {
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
        // What a resource uses already stays usable after the project's grant has been taken back.
        let in_use = |kind, target: &Reference| {
            self.records.all(old?.spec().targets()).find(|used| {
                used.kind() == kind
                    && [Reference::Id(used.id), Reference::Name(used.name.clone())].contains(target)
            })
        };
        let find = |kind, target: &Reference, field: &str| match self
            .records
            .find(&self.id.project, kind, target)
            .or_else(|| in_use(kind, target))
        {
            Some(target) => usable(target, field),
            None => Err(self.invalid(position, field, self.dangling(kind, target))),
        };
        let mut spec = spec.as_ref().resolve(
            |used| find(used.kind, used.target, &used.field),
            |share| match share {
                Some(share) => find(Kind::Share, share, "share"),
                None => old
                    .and_then(|old| old.destination().and_then(|to| to.share()).or(old.on_share()))
                    .map_or_else(|| self.only_share(position), Ok),
            },
        )?;

        // Only the cluster can tell which of a VM's dependencies are volumes, and which are NICs.
        let Spec::Vm(vm) = &mut spec else { return Ok(spec) };
        for (index, id) in stated.attachments.iter().enumerate() {
            let field = format!("dependencies.{index}");
            let (target, list, limit) =
                match self.records.resource(*id).filter(|own| *own.project() == self.id.project) {
                    Some(volume) if volume.kind() == Kind::Volume => {
                        (volume, &mut vm.volumes, limits::VM_VOLUMES)
                    }
                    Some(nic) if nic.kind() == Kind::Nic => (nic, &mut vm.nics, limits::VM_NICS),
                    _ => {
                        let message = format!(
                            "no volume or NIC has the id {id}; correct it, or add that resource to `spec`"
                        );
                        return Err(self.invalid(position, &field, message));
                    }
                };
            list.push(usable(target, &field)?);
            if list.len() > limit {
                let message = format!("this is past the limit of {limit} {}s; use fewer", target.kind());
                return Err(self.invalid(position, &field, message));
            }
        }
        Ok(spec)
    }

    /// The share of a new volume that names none.
    fn only_share(&self, position: usize) -> Result<Id> {
        let shares: Vec<_> =
            self.records.usable(&self.id.project, Kind::Share).filter(|share| !share.deleting).collect();
        let message = match shares.as_slice() {
            [only] => return Ok(only.id),
            [] if !self.id.project.is_default() => {
                format!("project \"{}\" may use no share; have an admin set its `shares`", self.id.project)
            }
            [] => "the cluster has no share; apply one of `type: share` first".to_owned(),
            several => format!("there are several shares ({}); choose one with `share`", list(several)),
        };
        Err(self.invalid(position, "type", message))
    }

    fn dangling(&self, kind: Kind, target: &Reference) -> String {
        let names = self.records.usable(&self.id.project, kind).map(|resource| resource.name.as_str());
        match nearest(&target.to_string(), names) {
            Some(name) if matches!(target, Reference::Name(_)) => {
                format!("there is no {kind} \"{target}\"; did you mean \"{name}\"?")
            }
            _ if !self.id.project.is_default() && !matches!(kind, Kind::Volume | Kind::Nic) => format!(
                "there is no {kind} \"{target}\" that project \"{}\" may use; see `hostler get {}`",
                self.id.project,
                kind.plural()
            ),
            _ => format!("there is no {kind} \"{target}\"; correct this, or add it to `spec`"),
        }
    }
}
