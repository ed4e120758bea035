//! What the scheduler stores for each kind of resource: the spec that a request has stated, and the state that the
//! scheduler has added to it. This module dispatches with no wildcard, so a new kind cannot be left out.

mod backups;
mod nic;
mod relocation;
mod share;
mod slots;
mod vm;
mod volume;

use std::sync::Arc;

use hostler_model::kinds::{
    BackupPolicy, Firewall, Kind, Network, Nic, Project, Repository, Share, Spec, SpecRef, Vm, Volume,
};
use hostler_model::value::Id;

pub use backups::{BackupState, LastBackup, PolicyState, RepositoryState};
pub use nic::{Lease, NicState};
pub use relocation::{Halt, LastMoveFailure, Relocation};
pub use share::ShareState;
pub use slots::Slots;
pub use vm::{AdoptionStage, FirmwareHome, VmState};
pub use volume::{CopyOrigin, DiskMove, DiskMoveStage, Snapshots, VolumeSnapshot, VolumeState};

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Vm(Box<Vm>, Box<VmState>),
    Volume(Volume, VolumeState),
    Nic(Nic, NicState),
    Network(Network),
    Share(Share, ShareState),
    Repository(Box<Repository>, Box<RepositoryState>),
    BackupPolicy(Box<BackupPolicy>, PolicyState),
    Firewall(Arc<Firewall>),
    Project(Box<Project>),
}

/// What an edit of a record means to the nodes that hold the resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeImpact {
    None,
    /// They are sent a new assignment, and what they have reported stays current.
    Informed,
    /// They are sent a new assignment, and the resource is not settled until they have reported on that.
    MustAct,
}

impl NodeImpact {
    pub fn when(self, differs: bool) -> Self {
        if differs { self } else { Self::None }
    }
}

impl Body {
    /// The body of a resource that is not placed, and has been allocated nothing.
    pub fn new(spec: Spec) -> Self {
        match spec {
            Spec::Vm(vm) => {
                let state = VmState::new(&vm);
                Self::Vm(vm, Box::new(state))
            }
            Spec::Volume(volume) => Self::Volume(volume, VolumeState::default()),
            Spec::Nic(nic) => Self::Nic(nic, NicState::default()),
            Spec::Network(network) => Self::Network(network),
            Spec::Project(project) => Self::Project(project),
            Spec::Firewall(firewall) => Self::Firewall(firewall),
            Spec::Share(share) => Self::Share(share, ShareState::default()),
            Spec::Repository(repository) => Self::Repository(repository, Box::default()),
            Spec::BackupPolicy(policy) => Self::BackupPolicy(policy, PolicyState::default()),
        }
    }

    pub fn kind(&self) -> Kind {
        self.spec().r#type().kind()
    }

    pub fn spec(&self) -> SpecRef<'_> {
        match self {
            Self::Vm(vm, _) => SpecRef::Vm(vm),
            Self::Volume(volume, _) => SpecRef::Volume(volume),
            Self::Nic(nic, _) => SpecRef::Nic(nic),
            Self::Network(network) => SpecRef::Network(network),
            Self::Project(project) => SpecRef::Project(project),
            Self::Firewall(firewall) => SpecRef::Firewall(firewall),
            Self::Share(share, _) => SpecRef::Share(share),
            Self::Repository(repository, _) => SpecRef::Repository(repository),
            Self::BackupPolicy(policy, _) => SpecRef::BackupPolicy(policy),
        }
    }

    /// Puts into a stated spec what a request has no say in once the resource exists. Returns a note for the user if
    /// the request has tried to say it all the same.
    pub fn keep_unstated(&self, stated: &mut Spec) -> Option<&'static str> {
        match (self, stated) {
            (Self::Vm(old, _), Spec::Vm(new)) => {
                new.keep_unstated(old);
                None
            }
            (Self::Volume(old, state), Spec::Volume(new)) => new
                .keep_unstated(old, state.is_made)
                .then_some("keeps its disk as it is, since `image` matters only when a volume is made"),
            (
                Self::Vm(..)
                | Self::Volume(..)
                | Self::Nic(..)
                | Self::Network(_)
                | Self::Share(..)
                | Self::Repository(..)
                | Self::BackupPolicy(..)
                | Self::Firewall(_)
                | Self::Project(_),
                _,
            ) => None,
        }
    }

    /// Takes a new spec of the same kind, and keeps what was allocated wherever that still fits. `node` is the node that
    /// holds the resource, which an edit may release.
    pub fn update(&mut self, spec: Spec, node: &mut Option<Id>) {
        match (self, spec) {
            (Self::Vm(old, state), Spec::Vm(new)) => {
                state.follow_edit(old, &new, node.is_some());
                *old = new;
            }
            (Self::Volume(old, state), Spec::Volume(new)) => {
                state.follow_edit(old, &new);
                *old = new;
            }
            (Self::Nic(old, state), Spec::Nic(new)) => {
                state.follow_edit(old, &new);
                *old = new;
            }
            (Self::Network(old), Spec::Network(new)) => *old = new,
            (Self::Project(old), Spec::Project(new)) => *old = new,
            (Self::Firewall(old), Spec::Firewall(new)) => *old = new,
            (Self::Share(old, state), Spec::Share(new)) => {
                state.follow_edit(old, &new, node);
                *old = new;
            }
            (Self::Repository(old, state), Spec::Repository(new)) => {
                state.follow_edit(old, &new);
                *old = new;
            }
            (Self::BackupPolicy(old, state), Spec::BackupPolicy(new)) => {
                state.follow_edit(old, &new);
                *old = new;
            }
            (
                Self::Vm(..)
                | Self::Volume(..)
                | Self::Nic(..)
                | Self::Network(_)
                | Self::Share(..)
                | Self::Repository(..)
                | Self::BackupPolicy(..)
                | Self::Firewall(_)
                | Self::Project(_),
                _,
            ) => {}
        }
    }

    pub fn impact_since(&self, old: &Self) -> NodeImpact {
        let of_state = match (self, old) {
            (Self::Vm(_, new), Self::Vm(_, old)) => new.impact_since(old),
            (Self::Volume(_, new), Self::Volume(_, old)) => new.impact_since(old),
            (Self::Nic(_, new), Self::Nic(_, old)) => new.impact_since(old),
            (Self::Network(_), Self::Network(_))
            | (Self::Repository(..), Self::Repository(..))
            | (Self::Project(_), Self::Project(_))
            | (Self::Firewall(_), Self::Firewall(_))
            | (Self::BackupPolicy(..), Self::BackupPolicy(..)) => NodeImpact::None,
            (Self::Share(_, new), Self::Share(_, old)) => new.impact_since(old),
            (
                Self::Vm(..)
                | Self::Volume(..)
                | Self::Nic(..)
                | Self::Network(_)
                | Self::Share(..)
                | Self::Repository(..)
                | Self::BackupPolicy(..)
                | Self::Firewall(_)
                | Self::Project(_),
                _,
            ) => NodeImpact::MustAct,
        };
        of_state.max(NodeImpact::MustAct.when(self.spec() != old.spec()))
    }

    /// Only the kinds that can leave a node on their own have a relocation.
    pub fn relocation(&self) -> Option<&Relocation> {
        match self {
            Self::Vm(_, state) => Some(&state.relocation),
            Self::Volume(_, state) => Some(&state.relocation),
            Self::Nic(..)
            | Self::Network(_)
            | Self::Share(..)
            | Self::Repository(..)
            | Self::BackupPolicy(..)
            | Self::Firewall(_)
            | Self::Project(_) => None,
        }
    }

    pub fn relocation_mut(&mut self) -> Option<&mut Relocation> {
        match self {
            Self::Vm(_, state) => Some(&mut state.relocation),
            Self::Volume(_, state) => Some(&mut state.relocation),
            Self::Nic(..)
            | Self::Network(_)
            | Self::Share(..)
            | Self::Repository(..)
            | Self::BackupPolicy(..)
            | Self::Firewall(_)
            | Self::Project(_) => None,
        }
    }
}
