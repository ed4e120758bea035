//! What a caller's lists hold, and in which order.

use hostler_api::wire::{ApiError, Collection, Detail, View};
use hostler_model::kinds::Kind;
use hostler_model::placement::Selector;
use hostler_model::value::{Id, Labels, Name, ProjectName, Reference};

use super::Viewer;
use crate::authorize::{Object, may_see};
use crate::moves::failover_outlook;
use crate::outcome::not_found;
use crate::records::{RequestId, Resource};

/// Something that has a view.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    Resource(Id),
    Node(Id),
    Request(RequestId),
    /// A project need not have a resource.
    Project(ProjectName),
}

impl Subject {
    pub fn of(resource: &Resource) -> Self {
        match resource.kind() {
            Kind::Project => Self::Project(ProjectName::of(&resource.name)),
            _ => Self::Resource(resource.id),
        }
    }
}

/// An item of a list, before its view is built.
pub struct Member {
    pub project: ProjectName,
    pub name: Name,
    pub subject: Subject,
}

impl Member {
    fn of_cluster(name: Name, subject: Subject) -> Self {
        Self { project: ProjectName::default(), name, subject }
    }

    /// The first `limit` of those that come after `after`, by project and then by name.
    pub fn first(all: Vec<Self>, after: Option<(ProjectName, Name)>, limit: usize) -> Vec<Self> {
        let after = after.map(|(project, name)| (project, name.natural_order()));
        let mut keyed = Vec::new();
        for member in all {
            let key = (member.project.clone(), member.name.natural_order());
            if Some(&key) > after.as_ref() {
                keyed.push((key, member));
            }
            // The keys of a whole list would take several times the memory of its members.
            if keyed.len() > limit.saturating_mul(2) {
                keyed.select_nth_unstable_by(limit, |a, b| a.0.cmp(&b.0));
                keyed.truncate(limit);
            }
        }
        keyed.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        keyed.into_iter().take(limit).map(|(_, member)| member).collect()
    }
}

impl Viewer<'_> {
    pub fn may_see(&self, object: Object<'_>) -> bool {
        may_see(self.caller, self.records, object)
    }

    /// Whether the caller may see what a project, or else the cluster, has, and has asked about that.
    pub fn is_in_scope(&self, project: Option<&ProjectName>) -> bool {
        self.may_see(Object::Of(project))
            && (self.caller.spans_projects || project.is_none_or(|own| *own == self.caller.project))
    }

    /// A project's lists also have the networks that it has been granted.
    pub fn is_listed(&self, resource: &Resource) -> bool {
        let is_everywhere = self.caller.spans_projects || resource.kind().is_of_cluster();
        (is_everywhere && !self.caller.is_confined())
            || self.records.is_usable_by(&self.caller.project, resource)
    }

    pub fn members(&self, collection: Collection, selector: &Selector) -> Vec<Member> {
        let records = self.records;
        let selects_unlabelled = selector.matches(&Labels::new());
        match collection {
            Collection::Resources(kind) => {
                let listed =
                    records.of_kind(kind).filter(|own| selector.matches(&own.labels) && self.is_listed(own));
                let stated = listed.map(|own| Member {
                    project: own.project().clone(),
                    name: own.name.clone(),
                    subject: Subject::of(own),
                });
                let unstated =
                    (kind == Kind::Project && selects_unlabelled).then(|| records.unstated_projects());
                let unstated =
                    unstated.into_iter().flatten().filter(|name| self.may_see(Object::Of(Some(name))));
                stated
                    .chain(unstated.map(|name| Member::of_cluster(name.to_name(), Subject::Project(name))))
                    .collect()
            }
            Collection::Nodes => {
                let listed = records
                    .nodes()
                    .filter(|node| selector.matches(&node.labels) && self.may_see(Object::Node(node)));
                listed.map(|node| Member::of_cluster(node.name.clone(), Subject::Node(node.id))).collect()
            }
            Collection::Requests => {
                let ids = records.requests().map(|request| &request.id);
                ids.filter(|id| selects_unlabelled && self.is_in_scope(Some(&id.project)))
                    .map(|id| Member {
                        project: id.project.clone(),
                        name: id.name.clone(),
                        subject: Subject::Request(id.clone()),
                    })
                    .collect()
            }
        }
    }

    /// The view of what is in the caller's lists now.
    pub fn listed(&self, subject: &Subject) -> Option<View> {
        let records = self.records;
        match subject {
            Subject::Resource(id) => {
                records.resource(*id).filter(|own| self.is_listed(own)).map(|own| self.resource(own))
            }
            Subject::Node(id) => {
                records.node(*id).filter(|own| self.may_see(Object::Node(own))).map(|own| self.node(own))
            }
            Subject::Request(id) => records
                .request(id)
                .filter(|_| self.is_in_scope(Some(&id.project)))
                .map(|own| self.request(own)),
            Subject::Project(name) if !self.may_see(Object::Of(Some(name))) => None,
            Subject::Project(name) => match records.project_record(name) {
                Some(resource) => Some(self.resource(resource)),
                None => records.need_project(name).ok().map(|()| self.unstated_project(name)),
            },
        }
    }

    /// A resource by its name in the caller's project, or by its id. One that the caller may not see is reported as missing.
    pub fn need(&self, kind: Kind, name: &Reference) -> Result<&Resource, ApiError> {
        let found = match name {
            Reference::Id(id) => self.records.resource(*id).filter(|found| found.kind() == kind),
            Reference::Name(_) if kind.is_of_cluster() => self.records.find(ProjectName::DEFAULT, kind, name),
            Reference::Name(_) => self.records.find(&self.caller.project, kind, name),
        };
        found
            .filter(|found| self.may_see(Object::Resource(found)))
            .ok_or_else(|| not_found(Collection::Resources(kind), name))
    }

    /// The view of the resource or the node with this id.
    pub fn by_id(&self, id: Id) -> Option<View> {
        match self.records.resource(id).filter(|resource| self.may_see(Object::Resource(resource))) {
            Some(resource) => Some(self.resource(resource)),
            None => self.listed(&Subject::Node(id)),
        }
    }

    pub fn get(&self, collection: Collection, name: &Name) -> Result<View, ApiError> {
        let view = match (collection, Reference::from(name.clone())) {
            (Collection::Resources(Kind::Project), Reference::Name(_)) => {
                self.listed(&Subject::Project(ProjectName::of(name)))
            }
            (Collection::Resources(kind), reference) => self.need(kind, &reference).ok().map(|resource| {
                let mut view = self.resource(resource);
                match &mut view.detail {
                    Detail::Vm { failover, dropped, .. } => {
                        *failover = failover_outlook(self.records, resource);
                        *dropped = self.dropped_at(resource);
                    }
                    Detail::Firewall { dropped, .. } => {
                        *dropped = Some(
                            self.records.guarded_by(resource).filter_map(|vm| self.dropped_at(vm)).sum(),
                        );
                    }
                    _ => {}
                }
                view
            }),
            (Collection::Nodes, reference) => {
                self.records.find_node(&reference).and_then(|node| self.listed(&Subject::Node(node.id)))
            }
            (Collection::Requests, _) => {
                self.listed(&Subject::Request(RequestId::new(&self.caller.project, name)))
            }
        };
        view.ok_or_else(|| not_found(collection, name))
    }
}
