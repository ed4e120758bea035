//! The record of a resource: the metadata that all kinds have, and a [`Body`] for its kind.

use std::convert::Infallible;
use std::fmt;
use std::net::IpAddr;

use hostler_model::assigned::{Goal, Ownership, Task};
use hostler_model::capability::{Capabilities, Capability};
use hostler_model::fields::Secrets;
use hostler_model::kinds::volume::VolumeImage;
use hostler_model::kinds::{
    BackupPolicy, Download, Image, Kind, Location, Network, Nic, Power, Repository, Share, Spec, SpecRef, Vm,
    Volume,
};
use hostler_model::node::Capacity;
use hostler_model::value::{Creation, Id, Labels, Name, ProjectName};
use hostler_placement::Named;
use internment::ArcIntern;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::format::StoredResource;
use super::{InFlightMove, RequestId};
use crate::clock::Timestamp;
use crate::kinds::{
    Body, CopyOrigin, DiskMove, DiskMoveStage, Halt, LastMoveFailure, Lease, NodeImpact, PolicyState,
    RepositoryState, Snapshots, VmState, VolumeSnapshot, VolumeState,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredResource", into = "StoredResource")]
pub struct Resource {
    pub id: Id,
    pub creation: Creation,
    pub name: Name,
    /// Resources with equal labels share them, since the smallest map takes over 500 bytes.
    pub labels: ArcIntern<Labels>,
    /// The request that it belongs to, and so its project.
    pub owner: RequestId,
    pub created_at: Timestamp,
    /// The revision of the last change that a node has to act on.
    pub changed: u64,
    /// The node that makes and removes it. A VM, its NICs and a local volume also live there. A network has none.
    pub node: Option<Id>,
    /// While it is on its way to another node, it counts on both.
    pub in_flight: Option<InFlightMove>,
    /// The record stays until its node confirms that nothing is left.
    pub deleting: bool,
    pub body: Body,
}

impl Resource {
    /// A resource that is not placed, and has been allocated nothing.
    pub fn new(
        id: Id,
        creation: Creation,
        name: Name,
        owner: RequestId,
        spec: Spec,
        created_at: Timestamp,
    ) -> Self {
        Self {
            id,
            creation,
            name,
            labels: ArcIntern::default(),
            owner,
            created_at,
            changed: 0,
            node: None,
            in_flight: None,
            deleting: false,
            body: Body::new(spec),
        }
    }

    /// What the difference from an older version of this record means to its nodes.
    pub fn impact_since(&self, old: &Self) -> NodeImpact {
        let Self {
            id: _,
            creation,
            name,
            labels,
            owner,
            created_at: _,
            changed,
            node,
            in_flight,
            deleting,
            body,
        } = self;
        // A node keeps the labels for a restore.
        let must_act = (creation, name, labels, changed)
            != (&old.creation, &old.name, &old.labels, &old.changed)
            || (node, in_flight, deleting) != (&old.node, &old.in_flight, &old.deleting);
        // Another request brings other tolerations.
        let of_owner = NodeImpact::Informed.when(*owner != old.owner);
        NodeImpact::MustAct.when(must_act).max(of_owner).max(body.impact_since(&old.body))
    }

    pub fn kind(&self) -> Kind {
        self.body.kind()
    }

    pub fn spec(&self) -> SpecRef<'_> {
        self.body.spec()
    }

    /// How events and lists refer to it, such as `vm/web`.
    pub fn path(&self) -> String {
        format!("{}/{}", self.kind(), self.name)
    }

    /// Its path, after its project.
    pub fn object(&self) -> (ProjectName, String) {
        (self.project().clone(), self.path())
    }

    /// Its path in a list that covers every project.
    pub fn full_path(&self) -> String {
        let project = self.project();
        if project.is_default() { self.path() } else { format!("project/{project}/{}", self.path()) }
    }

    /// It is `default` for what belongs to the cluster.
    pub fn project(&self) -> &ProjectName {
        &self.owner.project
    }

    pub fn named(&self) -> Named<'_> {
        Named { id: self.id, kind: self.kind(), project: self.project(), name: &self.name }
    }

    /// See [`Named::title_for`].
    pub fn title_for(&self, reader: &ProjectName) -> String {
        self.named().title_for(reader)
    }

    /// Whether this is a backup policy that selects the VM.
    pub fn selects(&self, vm: &Resource) -> bool {
        self.policy().is_some_and(|(policy, _)| {
            (policy.all_projects || self.project() == vm.project()) && policy.selector.matches(&vm.labels)
        })
    }

    pub fn vm(&self) -> Option<&Vm> {
        if let Body::Vm(vm, _) = &self.body { Some(vm) } else { None }
    }

    pub fn vm_state(&self) -> Option<&VmState> {
        if let Body::Vm(_, state) = &self.body { Some(state) } else { None }
    }

    pub fn volume(&self) -> Option<&Volume> {
        if let Body::Volume(volume, _) = &self.body { Some(volume) } else { None }
    }

    pub fn volume_state(&self) -> Option<&VolumeState> {
        if let Body::Volume(_, state) = &self.body { Some(state) } else { None }
    }

    pub fn nic(&self) -> Option<&Nic> {
        if let Body::Nic(nic, _) = &self.body { Some(nic) } else { None }
    }

    pub fn network(&self) -> Option<&Network> {
        if let Body::Network(network) = &self.body { Some(network) } else { None }
    }

    pub fn share(&self) -> Option<&Share> {
        if let Body::Share(share, _) = &self.body { Some(share) } else { None }
    }

    pub fn repository(&self) -> Option<(&Repository, &RepositoryState)> {
        if let Body::Repository(repository, state) = &self.body { Some((repository, state)) } else { None }
    }

    pub fn policy(&self) -> Option<(&BackupPolicy, &PolicyState)> {
        if let Body::BackupPolicy(policy, state) = &self.body { Some((policy, state)) } else { None }
    }

    /// Its spec as a request spells it, with names in place of ids.
    pub fn written_spec(&self, name_of: impl Fn(Id) -> Name, secrets: Secrets) -> Map<String, Value> {
        let Ok(spec) = self
            .spec()
            .resolve(|used| Ok::<_, Infallible>(name_of(*used.target)), |share| Ok(name_of(*share)));
        spec.as_ref().write(secrets)
    }

    pub fn lease(&self) -> Option<&Lease> {
        if let Body::Nic(_, state) = &self.body { state.lease.as_ref() } else { None }
    }

    pub fn addresses(&self) -> &[IpAddr] {
        self.lease().map_or(&[], |lease| &lease.addresses)
    }

    /// The share that a volume is on.
    pub fn on_share(&self) -> Option<Id> {
        self.volume()?.location.share()
    }

    /// The image of a volume that is still to be made as a copy of another.
    pub fn image_to_copy(&self) -> Option<&VolumeImage> {
        match &self.volume()?.image {
            Some(Image::Volume(image)) if !self.is_made() && !self.deleting => Some(image),
            _ => None,
        }
    }

    pub fn copy_origin(&self) -> Option<&CopyOrigin> {
        self.volume_state()?.origin.as_deref()
    }

    pub fn adoption(&self) -> Option<&crate::kinds::AdoptionStage> {
        self.vm_state()?.adoption.as_deref()
    }

    /// Whether it is a VM whose domain is still libvirt's, or may be.
    pub fn is_being_adopted(&self) -> bool {
        self.adoption().is_some_and(|stage| stage.order().is_some())
    }

    pub fn inheritance(&self) -> Option<hostler_model::adoption::Inheritance> {
        self.vm_state()?.inheritance(self.vm()?.nics.iter().chain(&self.vm()?.volumes))
    }

    pub fn disk_move(&self) -> Option<&DiskMove> {
        self.volume_state()?.disk_move.as_deref()
    }

    /// Where a disk move is taking the volume, while its outcome is open.
    pub fn destination(&self) -> Option<Location> {
        self.disk_move().filter(|own| own.stage != DiskMoveStage::Clearing).map(|own| own.other)
    }

    /// Its node, and the one that it is on its way to.
    pub fn nodes(&self) -> impl Iterator<Item = Id> + use<> {
        self.node.into_iter().chain(self.in_flight.map(|in_flight| in_flight.to))
    }

    /// Whether it takes room on one node, as a VM and a local volume do.
    pub fn is_local(&self) -> bool {
        match &self.body {
            Body::Vm(..) => true,
            Body::Volume(volume, _) => volume.location.is_local(),
            Body::Nic(..)
            | Body::Network(_)
            | Body::Share(..)
            | Body::Repository(..)
            | Body::BackupPolicy(..)
            | Body::Firewall(_)
            | Body::Project(_) => false,
        }
    }

    /// What it reserves on its node. A stopped VM keeps its place, so that it can always start again.
    pub fn needs(&self) -> Capacity {
        let none = Capacity::default();
        match &self.body {
            Body::Vm(vm, _) => {
                Capacity { cpus: vm.hardware.vcpus.into(), memory: vm.hardware.memory, ..none }
            }
            Body::Volume(volume, _)
                if volume.location.is_local() || self.destination() == Some(Location::Local) =>
            {
                Capacity { disk: volume.size, ..none }
            }
            Body::Volume(..)
            | Body::Nic(..)
            | Body::Network(_)
            | Body::Share(..)
            | Body::Repository(..)
            | Body::BackupPolicy(..)
            | Body::Firewall(_)
            | Body::Project(_) => none,
        }
    }

    /// Whether a node has made a volume's file, or Hostler's folder on a share.
    pub fn is_made(&self) -> bool {
        match &self.body {
            Body::Volume(_, state) => state.is_made,
            Body::Share(_, state) => state.is_made,
            Body::Vm(..)
            | Body::Nic(..)
            | Body::Network(_)
            | Body::Repository(..)
            | Body::BackupPolicy(..)
            | Body::Firewall(_)
            | Body::Project(_) => false,
        }
    }

    pub fn awaits_download(&self) -> bool {
        self.downloads().next().is_some()
    }

    /// What its node has to fetch: the image of a volume that is still to be made, or a VM's CD-ROMs.
    pub fn downloads(&self) -> impl Iterator<Item = &Download> {
        let image = self.volume().and_then(Volume::download).filter(|_| !self.is_made());
        image.into_iter().chain(self.vm().into_iter().flat_map(|vm| vm.hardware.downloads()))
    }

    /// What an agent must be able to do in order to hold the resource, and to make it if that is still to do.
    pub fn capabilities(&self) -> Capabilities {
        let is_refiled = self.volume_state().is_some_and(|state| state.filed_as.is_some());
        self.spec().capabilities()
            | Capability::Perimeter.when(self.awaits_download())
            | Capability::Trash.when(is_refiled)
            | Capability::Projects.when(!self.project().is_default())
            | self.vm_state().map_or(Capabilities::NONE, VmState::capabilities)
    }

    /// The epochs under which its node owns it. They are zero for what no one node owns.
    pub fn ownership(&self) -> Ownership {
        match &self.body {
            Body::Vm(_, state) => state.ownership,
            Body::Volume(_, state) => Ownership::from(state.copy),
            Body::Nic(..)
            | Body::Network(_)
            | Body::Share(..)
            | Body::Repository(..)
            | Body::BackupPolicy(..)
            | Body::Firewall(_)
            | Body::Project(_) => Ownership::default(),
        }
    }

    /// What a VM's node is to do with it.
    pub fn goal(&self) -> Option<Goal> {
        let Body::Vm(vm, state) = &self.body else { return None };
        Some(match vm.status {
            _ if self.deleting => Goal::Delete,
            Power::Running if state.relocation.halt.is_none() && !state.is_doubted => Goal::Run,
            Power::Running | Power::Poweroff => Goal::Stop,
        })
    }

    pub fn halt(&self) -> Option<Halt> {
        self.body.relocation()?.halt
    }

    pub fn last_move_failure(&self) -> Option<&LastMoveFailure> {
        self.body.relocation()?.last_failure.as_deref()
    }

    pub fn is_doubted_vm(&self) -> bool {
        self.vm_state().is_some_and(|state| state.is_doubted)
    }

    pub fn may_be_gone(&self) -> bool {
        self.volume_state().is_some_and(|state| state.may_be_gone)
    }

    pub fn snapshots(&self) -> Option<&Snapshots> {
        self.volume_state()?.snapshots.as_deref()
    }

    pub fn task(&self) -> Option<Task> {
        self.snapshots()?.task
    }

    pub fn snapshot(&self, tag: u64) -> Option<&VolumeSnapshot> {
        self.snapshots()?.all.iter().find(|snapshot| snapshot.tag == tag)
    }
}

/// Prints as `vm "web"`.
impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.named().fmt(f)
    }
}
