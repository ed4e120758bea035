//! Deletion: a resource is marked, its node removes it and says so, and only then its record goes.

use std::collections::BTreeSet;

use hostler_api::tls::Fingerprint;
use hostler_api::wire::{
    Action, ApiError, Change, Collection, Deletion, Erasure, ErrorCode, Outcome, Target,
};
use hostler_model::problem::list;
use hostler_model::resource::Kind;
use hostler_model::value::{Id, Name, Reference};

use super::{Cluster, Condition, Key, Resource};

/// The volumes with data that one command erases.
#[derive(Default)]
pub(super) struct PendingErasure {
    volumes: Vec<String>,
    creations: BTreeSet<u64>,
}

impl PendingErasure {
    /// `mark` tells this loss from any other.
    pub fn add(&mut self, what: String, mark: u64) {
        self.volumes.push(what);
        self.creations.insert(mark);
    }

    pub fn into_volumes(self) -> Vec<String> {
        self.volumes
    }

    pub fn check_consent(self, given: Option<&str>) -> Result<(), ApiError> {
        if self.volumes.is_empty() {
            return Ok(());
        }
        let creations: Vec<u8> = self.creations.iter().flat_map(|creation| creation.to_be_bytes()).collect();
        let consent = Fingerprint::of(&creations).to_string();
        if given == Some(Erasure::ANY) || given == Some(&consent) {
            return Ok(());
        }
        let message = format!("this would erase {}; agree to it with `erase`", list(&self.volumes));
        Err(ApiError {
            erasure: Some(Box::new(Erasure { volumes: self.volumes, consent })),
            ..ApiError::new(ErrorCode::NeedsConsent, message)
        })
    }
}

/// Why a resource cannot be deleted.
pub(super) struct Blocked {
    pub resource: Id,
    pub why: String,
}

pub(super) fn change(resource: &Resource, action: Action) -> Change {
    Change {
        kind: Collection::Resources(resource.kind()),
        id: Some(resource.id),
        name: resource.name.clone(),
        action,
    }
}

pub(super) fn absent(kind: Kind, reference: &Reference) -> Change {
    let name = match reference {
        Reference::Id(id) => Name::from(*id),
        Reference::Name(name) => name.clone(),
    };
    Change { kind: Collection::Resources(kind), id: None, name, action: Action::Absent }
}

impl Cluster {
    pub(super) fn delete(&mut self, deletion: &Deletion) -> Result<Outcome, ApiError> {
        let mut outcome = Outcome::default();
        let mut doomed = BTreeSet::new();
        let missing = |kind: &str, name: &dyn std::fmt::Display| {
            ApiError::new(
                ErrorCode::NotFound,
                format!("there is no {kind} \"{name}\"; see `hostler get {kind}s`"),
            )
        };
        for target in &deletion.targets {
            match target {
                Target::Resource { kind, name } => {
                    doomed.insert(self.need(*kind, name)?.id);
                }
                Target::Request { id } => {
                    let withdrawn = self.withdraw(id, |_| true);
                    if withdrawn.is_empty() && self.request(id).is_none() {
                        return Err(missing("request", id));
                    }
                    outcome.changes.extend(withdrawn);
                    doomed.extend(self.owned_by(id).map(|resource| resource.id));
                }
                Target::Listed { request, resources, nodes } => {
                    let nodes: BTreeSet<_> =
                        nodes.iter().filter_map(|node| self.find_node(node)).map(|node| node.id).collect();
                    outcome.changes.extend(self.withdraw(request, |node| nodes.contains(&node.id)));
                    for (kind, reference) in resources {
                        match self.find(*kind, reference) {
                            Some(resource) if resource.owner == *request => drop(doomed.insert(resource.id)),
                            Some(resource) => {
                                outcome.notes.push(format!(
                                    "kept {resource}: it belongs to request \"{}\"",
                                    resource.owner
                                ));
                            }
                            None => outcome.changes.push(absent(*kind, reference)),
                        }
                    }
                }
            }
        }
        let mut erasure = PendingErasure::default();
        self.mark_deleted(&doomed, &mut outcome, &mut erasure)
            .map_err(|blocked| ApiError::new(ErrorCode::Refused, blocked.why))?;
        erasure.check_consent(deletion.erase.as_deref())?;
        Ok(outcome)
    }

    pub(super) fn mark_deleted(
        &mut self,
        doomed: &BTreeSet<Id>,
        outcome: &mut Outcome,
        erasure: &mut PendingErasure,
    ) -> Result<(), Blocked> {
        let mut resources: Vec<_> = self.all(doomed.iter().copied()).collect();
        resources.sort_by_cached_key(|resource| {
            (std::cmp::Reverse(resource.kind()), resource.name.natural_order())
        });
        let stays = |other: &&Resource| !other.deleting && !doomed.contains(&other.id);
        for resource in &resources {
            let blocked = |why| Err(Blocked { resource: resource.id, why });
            let users: Vec<_> = self.users_of(resource.id).filter(stays).collect();
            if !users.is_empty() {
                let remedy = match resource.kind() {
                    Kind::Volume | Kind::Nic => "take it out of that VM's list, or delete the VM",
                    _ => "delete those first",
                };
                return blocked(format!("{resource} is in use by {}; {remedy}", list(users)));
            }
            if let Some(volume) = resource.volume().filter(|_| !resource.deleting) {
                if volume.protect {
                    return blocked(format!("{resource} is protected; apply it with `protect: false` first"));
                }
                if resource.node.is_some() {
                    let snapshots = resource.snapshots.as_ref().map(|snapshots| {
                        format!(", with the snapshots {}", list(snapshots.all.iter().map(|own| &own.name)))
                    });
                    erasure.add(
                        format!("{resource} ({}{})", volume.size.human(), snapshots.unwrap_or_default()),
                        resource.creation.0,
                    );
                }
            }
            let kept: Vec<_> = self.all(resource.spec.targets().copied()).filter(stays).collect();
            if resource.kind() == Kind::Vm && !kept.is_empty() {
                outcome
                    .notes
                    .push(format!("kept {}, which {resource} used; delete those by name", list(kept)));
            }
            outcome.changes.push(change(resource, Action::Deleted));
        }

        let ordered: Vec<_> =
            resources.iter().map(|resource| (resource.id, self.remover(resource))).collect();
        for (id, node) in ordered {
            self.edit(id, |resource| (resource.deleting, resource.node) = (true, node));
            self.collect(id);
        }
        Ok(())
    }

    /// The node that has to remove a resource. Any node that sees a share can remove what is on it.
    fn remover(&self, resource: &Resource) -> Option<Id> {
        let ready_with = |share: Id| {
            let own = resource.node.and_then(|id| self.node(id));
            let mut nodes = own.into_iter().chain(self.nodes());
            nodes
                .find(|node| node.condition == Condition::Ready && node.facts.shares.contains(&share))
                .map(|node| node.id)
        };
        match resource.volume().and_then(|volume| volume.share) {
            Some(share) if resource.node.is_some() && self.users_of(resource.id).next().is_none() => {
                ready_with(share).or(resource.node)
            }
            // All that a share can leave behind is an empty folder, which is not worth waiting for.
            None if resource.kind() == Kind::Share => ready_with(resource.id),
            _ => resource.node,
        }
    }

    /// Removes a deleted resource if nothing uses it and no node has to confirm.
    pub(super) fn collect(&mut self, id: Id) {
        let done = self.resource(id).is_some_and(|resource| {
            resource.deleting && (resource.node.is_none() || resource.kind() == Kind::Nic)
        });
        if done && self.users_of(id).next().is_none() {
            self.remove(id);
        }
    }

    /// Removes a record, and whatever was only waiting for that.
    pub(super) fn remove(&mut self, id: Id) {
        let Some(resource) = self.resources.get(&id).cloned() else { return };
        self.write(Key::Resource(id), None);
        for target in resource.spec.targets() {
            self.release(*target);
        }
        self.drop_request_if_empty(&resource.owner);
    }

    /// Tidies up a resource that one of its users has let go.
    pub(super) fn release(&mut self, id: Id) {
        let is_idle = self.users_of(id).next().is_none();
        match self.resource(id).map(Resource::kind) {
            Some(Kind::Nic) if is_idle => self.edit(id, |nic| nic.node = None),
            // Its node hears of the deletion only now that the share is empty.
            Some(Kind::Share) if is_idle && self.resource(id).is_some_and(|share| share.deleting) => {
                let revision = self.revision + 1;
                self.edit(id, |share| share.changed = revision);
            }
            _ => {}
        }
        self.collect(id);
    }

    pub(super) fn drop_request_if_empty(&mut self, request: &Name) {
        if self.owned_by(request).next().is_none() {
            self.write(Key::Request(request.clone()), None);
        }
    }
}
