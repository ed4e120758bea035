//! The kinds of resource. Each has a module with its spec, the keys that state it, how it is read and written, and the
//! rules for editing it. This module only dispatches to those, with no wildcard, so a new kind cannot be left out.
//!
//! A spec is generic over how it names other resources. A request names them by [`Reference`], and the scheduler
//! stores them by [`Id`]. The serde form of a spec is the stored one, and [`SpecRef::write`] gives the users' spelling.

pub mod backup_policy;
pub mod firewall;
pub mod network;
pub mod nic;
pub mod project;
pub mod repository;
pub mod share;
pub mod vm;
pub mod volume;

use std::fmt::Display;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use backup_policy::{BackupPolicy, Keep};
pub use firewall::Firewall;
pub use network::{AddressRange, Dhcp, Network, Route, Segment, Subnet};
pub use nic::{Nic, NicStatus};
pub use project::Project;
pub use repository::{Bucket, Place, Repository};
pub use share::{Share, ShareSource};
pub use vm::{CloudInit, Firmware, Hardware, HostPort, PortForward, Power, Protocol, Vm};
pub use volume::{BackupImage, Checksum, Download, Image, Location, Volume};

use crate::capability::{Capabilities, Capability};
use crate::fields::Shape::{Either, Labels, List, Text};
use crate::fields::{Object, Secrets, Table, Written, field};
use crate::value::{Id, Reference, keyword};

keyword! {
    /// The family of a resource. Names are unique within a kind and a project. What others depend on sorts first.
    Kind, "kind" {
        Project = "project" | "projects",
        Share = "share" | "shares",
        Repository = "repository" | "repositories" | "repo" | "repos",
        BackupPolicy = "backup_policy" | "backup_policies",
        Firewall = "firewall" | "firewalls" | "fw",
        Network = "network" | "networks" | "net",
        Volume = "volume" | "volumes" | "vol",
        Nic = "nic" | "nics",
        Vm = "vm" | "vms",
    }
}

keyword! {
    /// A resource's `type`.
    Type, "type" {
        Vm = "vm/kvm" | "vm",
        FileVolume = "volume/file" | "volume",
        SharedVolume = "volume/nfs",
        Nic = "nic",
        Vlan = "network/vlan",
        Flat = "network/flat",
        Vxlan = "network/vxlan",
        Nat = "network/nat",
        Firewall = "firewall",
        Share = "share",
        Repository = "repository",
        BackupPolicy = "backup_policy",
        Project = "project",
    }
}

impl Type {
    pub fn kind(self) -> Kind {
        match self {
            Self::Vm => Kind::Vm,
            Self::FileVolume | Self::SharedVolume => Kind::Volume,
            Self::Nic => Kind::Nic,
            Self::Vlan | Self::Flat | Self::Vxlan | Self::Nat => Kind::Network,
            Self::Share => Kind::Share,
            Self::Repository => Kind::Repository,
            Self::BackupPolicy => Kind::BackupPolicy,
            Self::Firewall => Kind::Firewall,
            Self::Project => Kind::Project,
        }
    }
}

/// What every resource has, inline ones included.
pub(crate) const IDENTITY: Table = &[
    field("id", Text, "A UUID. One is minted when it is left out."),
    field("name", Text, "Unique among the resources of its kind in its project."),
    field("labels", Labels, "Keys and values of your choice."),
    field(
        "renamed_from",
        Either(&[Text, List(&Text)]),
        "Its former name. It keeps its identity, and a VM its disks and NICs.",
    ),
];

impl Kind {
    /// Whether it belongs to the cluster, and to no project.
    pub fn is_of_cluster(self) -> bool {
        match self {
            Self::Project | Self::Share | Self::Repository => true,
            Self::BackupPolicy | Self::Firewall | Self::Network | Self::Volume | Self::Nic | Self::Vm => {
                false
            }
        }
    }

    pub fn plural(self) -> &'static str {
        match self {
            Self::Project => "projects",
            Self::Share => "shares",
            Self::Repository => "repositories",
            Self::BackupPolicy => "backup_policies",
            Self::Firewall => "firewalls",
            Self::Network => "networks",
            Self::Volume => "volumes",
            Self::Nic => "nics",
            Self::Vm => "vms",
        }
    }

    /// The values of `status` other than `deleted`. The first is the default.
    pub(crate) fn statuses(self) -> &'static [&'static str] {
        match self {
            Self::Vm => Power::WORDS,
            Self::Volume => &["allocated"],
            Self::Nic => NicStatus::WORDS,
            Self::Network
            | Self::Share
            | Self::Repository
            | Self::BackupPolicy
            | Self::Firewall
            | Self::Project => &["applied"],
        }
    }
}

/// `R` names another resource, and `S` names a volume's share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Spec<R = Id, S = R> {
    Vm(Box<Vm<R>>),
    Volume(Volume<S>),
    Nic(Nic<R>),
    Network(Network),
    Share(Share),
    Repository(Box<Repository>),
    BackupPolicy(Box<BackupPolicy<R>>),
    Firewall(Arc<Firewall>),
    Project(Box<Project>),
}

/// A spec as a request states it. A volume need not name its share while the cluster has only one.
pub type StatedSpec = Spec<Reference, Option<Reference>>;

/// A [`Spec`] that is borrowed, whether from a request or from one of the scheduler's records.
#[derive(Debug, PartialEq)]
pub enum SpecRef<'a, R = Id, S = R> {
    Vm(&'a Vm<R>),
    Volume(&'a Volume<S>),
    Nic(&'a Nic<R>),
    Network(&'a Network),
    Share(&'a Share),
    Repository(&'a Repository),
    BackupPolicy(&'a BackupPolicy<R>),
    Firewall(&'a Firewall),
    Project(&'a Project),
}

/// One resource's use of another.
#[derive(Debug)]
pub struct Use<'a, R> {
    pub target: &'a R,
    pub kind: Kind,
    /// The field that names the target, such as `volumes.1`.
    pub field: String,
}

/// Why an edit is refused: the field at fault, and the message.
pub type Objection = (&'static str, String);

impl<R, S> Spec<R, S> {
    pub fn as_ref(&self) -> SpecRef<'_, R, S> {
        match self {
            Self::Vm(vm) => SpecRef::Vm(vm),
            Self::Volume(volume) => SpecRef::Volume(volume),
            Self::Nic(nic) => SpecRef::Nic(nic),
            Self::Network(network) => SpecRef::Network(network),
            Self::Share(share) => SpecRef::Share(share),
            Self::Repository(repository) => SpecRef::Repository(repository),
            Self::BackupPolicy(policy) => SpecRef::BackupPolicy(policy),
            Self::Firewall(firewall) => SpecRef::Firewall(firewall),
            Self::Project(project) => SpecRef::Project(project),
        }
    }
}

impl<R, S> SpecRef<'_, R, S> {
    pub fn r#type(&self) -> Type {
        match self {
            Self::Vm(_) => Type::Vm,
            Self::Volume(volume) => volume.location.r#type(),
            Self::Nic(_) => Type::Nic,
            Self::Network(network) => network.segment.r#type(),
            Self::Share(_) => Type::Share,
            Self::Repository(_) => Type::Repository,
            Self::BackupPolicy(_) => Type::BackupPolicy,
            Self::Firewall(_) => Type::Firewall,
            Self::Project(_) => Type::Project,
        }
    }

    /// The same spec with each reference replaced. `resolve_share` replaces a volume's share, and `resolve` the rest.
    pub fn resolve<T, U, E>(
        &self,
        mut resolve: impl FnMut(Use<'_, R>) -> Result<T, E>,
        resolve_share: impl FnOnce(&S) -> Result<U, E>,
    ) -> Result<Spec<T, U>, E> {
        Ok(match self {
            Self::Vm(vm) => Spec::Vm(Box::new(vm.resolve(resolve)?)),
            Self::Volume(volume) => Spec::Volume(volume.resolve(resolve_share)?),
            Self::Nic(nic) => {
                let network = Use { target: &nic.network, kind: Kind::Network, field: "network".to_owned() };
                Spec::Nic(nic.on_network(resolve(network)?))
            }
            Self::Network(network) => Spec::Network(Network::clone(network)),
            Self::Share(share) => Spec::Share(Share::clone(share)),
            Self::Firewall(firewall) => Spec::Firewall(Arc::new(Firewall::clone(firewall))),
            Self::Project(project) => Spec::Project(Box::new(Project::clone(project))),
            Self::Repository(repository) => Spec::Repository(Box::new(Repository::clone(repository))),
            Self::BackupPolicy(policy) => {
                let used = Use {
                    target: &policy.repository,
                    kind: Kind::Repository,
                    field: "repository".to_owned(),
                };
                Spec::BackupPolicy(Box::new(policy.with_repository(resolve(used)?)))
            }
        })
    }

    /// The spec's own fields, as a request spells them.
    pub fn write(&self, secrets: Secrets) -> Map<String, Value>
    where
        R: Written,
        S: Written,
    {
        let object = Object::new(secrets).with("status", &self.r#type().kind().statuses().first().copied());
        let object = match self {
            Self::Vm(vm) => vm.write(object),
            Self::Volume(volume) => volume.write(object),
            Self::Nic(nic) => nic.write(object),
            Self::Network(network) => network.write(object),
            Self::Share(share) => share.write(object),
            Self::Repository(repository) => repository.write(object),
            Self::BackupPolicy(policy) => policy.write(object),
            Self::Firewall(firewall) => firewall.write(object),
            Self::Project(project) => project.write(object),
        };
        object.entries
    }
}

impl<'a> SpecRef<'a> {
    /// The resources that this one uses.
    pub fn targets(&self) -> impl Iterator<Item = Id> + use<'a> {
        let (first, second): (&[Id], &[Id]) = match *self {
            Self::Vm(vm) => (&vm.volumes, &vm.nics),
            Self::Volume(volume) => (volume.location.as_slice(), &[]),
            Self::Nic(nic) => (std::slice::from_ref(&nic.network), &[]),
            Self::BackupPolicy(policy) => (std::slice::from_ref(&policy.repository), &[]),
            Self::Network(_)
            | Self::Share(_)
            | Self::Repository(_)
            | Self::Firewall(_)
            | Self::Project(_) => (&[], &[]),
        };
        first.iter().chain(second).copied()
    }

    /// Refuses an edit that cannot be made to a resource that is in use. `title` is what messages call the resource.
    pub fn check_edit(&self, new: &Self, title: &dyn Display) -> Result<(), Objection> {
        match (self, new) {
            (Self::Vm(old), Self::Vm(new)) => old.check_edit(new, title),
            (Self::Volume(old), Self::Volume(new)) => old.check_edit(new, title),
            (Self::Nic(_), Self::Nic(_))
            | (Self::Repository(_), Self::Repository(_))
            | (Self::Project(_), Self::Project(_))
            | (Self::Firewall(_), Self::Firewall(_))
            | (Self::BackupPolicy(_), Self::BackupPolicy(_)) => Ok(()),
            (Self::Network(old), Self::Network(new)) => old.check_edit(new, title),
            (Self::Share(old), Self::Share(new)) => old.check_edit(new, title),
            (
                Self::Vm(_)
                | Self::Volume(_)
                | Self::Nic(_)
                | Self::Network(_)
                | Self::Share(_)
                | Self::Repository(_)
                | Self::BackupPolicy(_)
                | Self::Firewall(_)
                | Self::Project(_),
                _,
            ) => Err(("type", format!("{title} cannot become a {}", new.r#type().kind()))),
        }
    }

    /// The host and the port of the NFS server that nodes mount for this resource, if they mount one.
    pub fn nfs_server(&self) -> Option<(&'a str, u16)> {
        match *self {
            Self::Share(Share { source, .. })
            | Self::Repository(Repository { place: Place::Folder(source), .. }) => source.server(),
            Self::Repository(_)
            | Self::BackupPolicy(_)
            | Self::Vm(_)
            | Self::Volume(_)
            | Self::Nic(_)
            | Self::Network(_)
            | Self::Firewall(_)
            | Self::Project(_) => None,
        }
    }

    /// What an agent must be able to do in order to hold this resource.
    pub fn capabilities(&self) -> Capabilities {
        match self {
            Self::Vm(vm) => vm.capabilities(),
            Self::Volume(volume) => volume.capabilities(),
            Self::Nic(nic) => nic.capabilities(),
            Self::Network(network) => network.capabilities(),
            Self::Share(share) => share.capabilities(),
            Self::Project(_) => Capabilities::NONE,
            Self::Firewall(_) => Capability::Firewalls.into(),
            Self::Repository(_) | Self::BackupPolicy(_) => Capability::Backups.into(),
        }
    }
}
