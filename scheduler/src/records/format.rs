//! How the store holds a resource: the state of every kind in one flat object, with defaults left out.

use hostler_model::assigned::Ownership;
use hostler_model::kinds::Spec;
use hostler_model::value::{Creation, Id, Labels, Name, ProjectName};
use internment::ArcIntern;
use serde::{Deserialize, Serialize};

use super::{InFlightMove, RequestId, Resource};
use crate::clock::Timestamp;
use crate::kinds::{
    Body, CopyOrigin, DiskMove, Halt, LastMoveFailure, Lease, NicState, PolicyState, Relocation,
    RepositoryState, ShareState, Snapshots, VmState, VolumeState,
};

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredResource {
    id: Id,
    creation: Creation,
    name: Name,
    labels: ArcIntern<Labels>,
    #[serde(default, skip_serializing_if = "ProjectName::is_default")]
    project: ProjectName,
    owner: Name,
    created_at: Timestamp,
    changed: u64,
    spec: Spec,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    node: Option<Id>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    deleting: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    made: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    unmakeable: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    hardware: Option<Box<VmState>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    lease: Option<Lease>,
    #[serde(default, skip_serializing_if = "is_first")]
    tenure: Ownership,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    bound: Option<InFlightMove>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    setback: Option<Box<LastMoveFailure>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    halt: Option<Halt>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    snapshots: Option<Box<Snapshots>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_doubted: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    goes_to_trash: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    filed_as: Option<Id>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    origin: Option<Box<CopyOrigin>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    disk_move: Option<Box<DiskMove>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    move_failure: Option<Box<str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    repository: Option<Box<RepositoryState>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    policy: Option<PolicyState>,
}

fn is_first(ownership: &Ownership) -> bool {
    ownership.epoch.is_zero()
}

impl From<StoredResource> for Resource {
    fn from(stored: StoredResource) -> Self {
        let relocation = Relocation { last_failure: stored.setback, halt: stored.halt };
        let body = match stored.spec {
            Spec::Vm(mut vm) => {
                // A list that has been read has room for at least four members, and most have one.
                vm.volumes.shrink_to_fit();
                vm.nics.shrink_to_fit();
                let mut state = stored.hardware.unwrap_or_default();
                state.ownership = stored.tenure;
                state.is_doubted = stored.is_doubted;
                state.relocation = relocation;
                Body::Vm(vm, state)
            }
            Spec::Volume(volume) => {
                let state = VolumeState {
                    is_made: stored.made,
                    is_unmakeable: stored.unmakeable,
                    copy: stored.tenure.since,
                    snapshots: stored.snapshots,
                    may_be_gone: stored.is_doubted,
                    goes_to_trash: stored.goes_to_trash,
                    filed_as: stored.filed_as,
                    origin: stored.origin,
                    disk_move: stored.disk_move,
                    move_failure: stored.move_failure,
                    relocation,
                };
                Body::Volume(volume, state)
            }
            Spec::Nic(nic) => {
                let mut lease = stored.lease;
                lease.iter_mut().for_each(|lease| lease.addresses.shrink_to_fit());
                Body::Nic(nic, NicState { lease })
            }
            Spec::Network(network) => Body::Network(network),
            Spec::Project(project) => Body::Project(project),
            Spec::Share(share) => Body::Share(share, ShareState { is_made: stored.made }),
            Spec::Repository(repository) => {
                Body::Repository(repository, stored.repository.unwrap_or_default())
            }
            Spec::Firewall(firewall) => Body::Firewall(firewall),
            Spec::BackupPolicy(policy) => Body::BackupPolicy(policy, stored.policy.unwrap_or_default()),
        };
        Self {
            id: stored.id,
            creation: stored.creation,
            name: stored.name,
            labels: stored.labels,
            owner: RequestId { project: stored.project, name: stored.owner },
            created_at: stored.created_at,
            changed: stored.changed,
            node: stored.node,
            in_flight: stored.bound,
            deleting: stored.deleting,
            body,
        }
    }
}

impl From<Resource> for StoredResource {
    fn from(resource: Resource) -> Self {
        let Resource {
            id,
            creation,
            name,
            labels,
            owner,
            created_at,
            changed,
            node,
            in_flight,
            deleting,
            body,
        } = resource;
        let Relocation { last_failure, halt } = body.relocation().cloned().unwrap_or_default();
        let with_spec = |spec| Self {
            id,
            creation,
            name,
            labels,
            project: owner.project,
            owner: owner.name,
            created_at,
            changed,
            spec,
            node,
            deleting,
            made: false,
            unmakeable: false,
            hardware: None,
            lease: None,
            tenure: Ownership::default(),
            bound: in_flight,
            setback: last_failure,
            halt,
            snapshots: None,
            is_doubted: false,
            goes_to_trash: false,
            filed_as: None,
            origin: None,
            disk_move: None,
            move_failure: None,
            repository: None,
            policy: None,
        };
        match body {
            Body::Vm(vm, state) => Self {
                tenure: state.ownership,
                is_doubted: state.is_doubted,
                hardware: Some(state),
                ..with_spec(Spec::Vm(vm))
            },
            Body::Volume(
                volume,
                VolumeState {
                    is_made,
                    is_unmakeable,
                    copy,
                    snapshots,
                    may_be_gone,
                    goes_to_trash,
                    filed_as,
                    relocation: _,
                    origin,
                    disk_move,
                    move_failure,
                },
            ) => Self {
                made: is_made,
                unmakeable: is_unmakeable,
                tenure: Ownership::from(copy),
                snapshots,
                is_doubted: may_be_gone,
                goes_to_trash,
                filed_as,
                origin,
                disk_move,
                move_failure,
                ..with_spec(Spec::Volume(volume))
            },
            Body::Nic(nic, NicState { lease }) => Self { lease, ..with_spec(Spec::Nic(nic)) },
            Body::Network(network) => with_spec(Spec::Network(network)),
            Body::Project(project) => with_spec(Spec::Project(project)),
            Body::Repository(repository, state) => {
                Self { repository: Some(state), ..with_spec(Spec::Repository(repository)) }
            }
            Body::Firewall(firewall) => with_spec(Spec::Firewall(firewall)),
            Body::BackupPolicy(policy, state) => {
                Self { policy: Some(state), ..with_spec(Spec::BackupPolicy(policy)) }
            }
            Body::Share(share, ShareState { is_made }) => {
                Self { made: is_made, ..with_spec(Spec::Share(share)) }
            }
        }
    }
}
