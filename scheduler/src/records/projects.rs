//! What each project has, and what it can name.
//!
//! A project is its name. Its resource holds only its quota and its grants, and `default` needs none. Any other project
//! lacks one only after a restore from a backup that is older than the project, and is then granted nothing.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use hostler_api::wire::{ApiError, ErrorCode};
use hostler_model::kinds::project::{Amounts, Measure};
use hostler_model::kinds::{Kind, Project, SpecRef};
use hostler_model::placement::unmatched;
use hostler_model::value::{Id, Name, ProjectName, Reference};

use super::{Node, Records, Resource};
use crate::clock::Timestamp;

/// An amount of each [`Measure`], in their order. The sums are wide enough never to overflow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Charge([u128; Measure::ALL.len()]);

impl Charge {
    pub fn of(self, measure: Measure) -> u64 {
        self.0[measure as usize].try_into().unwrap_or(u64::MAX)
    }

    pub fn amounts(self) -> Amounts {
        Measure::ALL.iter().map(|measure| (*measure, self.of(*measure))).collect()
    }

    pub(super) fn count(&mut self, other: Self, is_added: bool) {
        for (sum, amount) in self.0.iter_mut().zip(other.0) {
            *sum = if is_added { *sum + amount } else { sum.saturating_sub(amount) };
        }
    }
}

impl Resource {
    /// What it counts against its project's quota. A snapshot can come to hold as much as its volume does.
    pub fn charge(&self) -> Charge {
        let snapshots =
            self.snapshots().map_or(0, |own| own.all.iter().filter(|one| !one.is_for_copies).count());
        let hardware = self.vm().map(|vm| &vm.hardware);
        let held = self.vm_state().and_then(|state| state.held).unwrap_or_default();
        let amount = |measure| match measure {
            Measure::Vms => hardware.is_some().into(),
            Measure::Cpus => hardware.map_or(0, |own| own.vcpus.max(held.vcpus).into()),
            Measure::Memory => hardware.map_or(0, |own| own.memory.max(held.memory).0.into()),
            Measure::Disk => {
                self.volume().map_or(0, |volume| u128::from(volume.size.0) * (1 + snapshots as u128))
            }
            Measure::Addresses => self.addresses().len() as u128,
        };
        Charge(std::array::from_fn(|index| amount(Measure::ALL[index])))
    }
}

impl Records {
    /// The resource of a project.
    pub fn project_record(&self, name: &ProjectName) -> Option<&Resource> {
        self.find_own(ProjectName::DEFAULT, Kind::Project, &Reference::Name(name.to_name()))
    }

    pub fn project(&self, name: &ProjectName) -> &Project {
        static UNSTATED: LazyLock<Project> = LazyLock::new(Project::default);
        match self.project_record(name).map(Resource::spec) {
            Some(SpecRef::Project(project)) => project,
            _ => &UNSTATED,
        }
    }

    /// The projects that exist without a resource.
    pub fn unstated_projects(&self) -> BTreeSet<ProjectName> {
        let names: BTreeSet<_> =
            self.requests().map(|request| &request.id.project).chain([ProjectName::DEFAULT]).collect();
        names.into_iter().filter(|name| self.project_record(name).is_none()).cloned().collect()
    }

    pub fn need_project(&self, name: &ProjectName) -> Result<(), ApiError> {
        if name.is_default() || self.project_record(name).is_some() || self.unstated_projects().contains(name)
        {
            return Ok(());
        }
        Err(ApiError::new(
            ErrorCode::NotFound,
            format!("there is no project \"{name}\"; see `hostler get projects`"),
        ))
    }

    /// When the project was made. Older events and backups with its name are those of another that had the name.
    pub fn start_of(&self, project: &ProjectName) -> Timestamp {
        self.project_record(project).map_or(0, |record| record.created_at)
    }

    /// Whether a node is one that the project may use, or has something on.
    pub fn is_node_of(&self, project: &ProjectName, node: &Node) -> bool {
        unmatched(&self.project(project).node_selector, &node.labels).is_none()
            || self.on_node(node.id).any(|resource| resource.project() == project)
    }

    /// A project other than `default` is told of no node that is not its own.
    pub fn need_node_for(&self, project: &ProjectName, reference: &Reference) -> Result<&Node, ApiError> {
        if project.is_default() {
            return self.need_node(reference);
        }
        self.find_node(reference).filter(|node| self.is_node_of(project, node)).ok_or_else(|| {
            let message = format!(
                "there is no node \"{reference}\" that project \"{project}\" may use; see `hostler get nodes`"
            );
            ApiError::new(ErrorCode::NotFound, message)
        })
    }

    /// What counts against a project's quota: its resources, its trash, and the disks that restores are making.
    pub fn charged(&self, project: &ProjectName) -> Charge {
        self.index.charged.get(project).copied().unwrap_or_default()
    }

    /// Whether a project may refer to a resource: one of its own, or one that it has been granted.
    pub fn is_usable_by(&self, project: &ProjectName, resource: &Resource) -> bool {
        if resource.project() == project {
            return true;
        }
        let grants = &self.project(project).grants;
        resource.project().is_default()
            && match resource.kind() {
                Kind::Network => grants.networks.contains(&resource.name),
                Kind::Share => grants.shares.contains(&resource.name),
                Kind::Repository => grants.repositories.contains(&resource.name),
                Kind::Project => resource.name.as_str() == project.as_str(),
                Kind::Vm | Kind::Volume | Kind::Nic | Kind::BackupPolicy | Kind::Firewall => false,
            }
    }

    pub fn usable<'a>(&'a self, project: &'a ProjectName, kind: Kind) -> impl Iterator<Item = &'a Resource> {
        self.of_kind(kind).filter(move |resource| self.is_usable_by(project, resource))
    }

    /// One of the project's own resources. What belongs to the cluster counts as `default`'s.
    pub fn find_own(&self, project: &ProjectName, kind: Kind, reference: &Reference) -> Option<&Resource> {
        match reference {
            Reference::Id(id) => {
                self.resource(*id).filter(|own| own.kind() == kind && own.project() == project)
            }
            Reference::Name(name) => self.resources.named(project, kind, name).map(AsRef::as_ref),
        }
    }

    /// What a reference means in a project: one of its own resources, or else one that it has been granted.
    pub fn find(&self, project: &ProjectName, kind: Kind, reference: &Reference) -> Option<&Resource> {
        self.find_own(project, kind, reference).or_else(|| {
            self.find_own(ProjectName::DEFAULT, kind, reference)
                .filter(|found| self.is_usable_by(project, found))
        })
    }

    pub fn need(&self, project: &ProjectName, kind: Kind, name: &Reference) -> Result<&Resource, ApiError> {
        self.find(project, kind, name).ok_or_else(|| {
            let message = format!("there is no {kind} \"{name}\"; see `hostler get {}`", kind.plural());
            ApiError::new(ErrorCode::NotFound, message)
        })
    }

    /// How a request of the project refers to a resource: by its name, unless that means another one there.
    pub fn reference_in(&self, project: &ProjectName, id: Id) -> Name {
        let is_hidden = |found: &&Resource| {
            self.find_own(project, found.kind(), &Reference::Name(found.name.clone()))
                .is_some_and(|own| own.id != id)
        };
        self.resource(id)
            .filter(|found| !is_hidden(found))
            .map_or_else(|| id.into(), |found| found.name.clone())
    }
}
