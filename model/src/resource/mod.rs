//! What users ask for, validated.
//!
//! Specs are generic over how they name other resources: by [`Reference`](crate::value::Reference) in a
//! request, and by [`Id`](crate::value::Id) once the scheduler has accepted it. Their serde form is the stored
//! one; [`crate::request`] holds the spelling that users write.

mod network;
pub mod nfs;
mod storage;
mod vm;

use serde::{Deserialize, Serialize};

pub use network::{AddressRange, Dhcp, Network, Nic, NicStatus, Segment, Subnet};
pub use storage::{Backing, Checksum, Download, Image, Share, ShareSource, Volume};
pub use vm::{Arch, CloudInit, Firmware, HostPort, PortForward, Power, Protocol, Vm};

use crate::value::keyword;

keyword! {
    /// The family of a resource. Names are unique within a kind. What others depend on sorts first.
    Kind, "kind" {
        Share = "share" | "shares",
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
        Share = "share",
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
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Spec<R> {
    Vm(Box<Vm<R>>),
    Volume(Volume<R>),
    Nic(Nic<R>),
    Network(Network),
    Share(Share),
}

/// One resource's use of another.
#[derive(Debug)]
pub struct Use<'a, R> {
    pub target: &'a R,
    pub kind: Kind,
    /// The field that names the target, such as `volumes.1`.
    pub field: String,
}

impl<R> Spec<R> {
    pub fn r#type(&self) -> Type {
        match self {
            Self::Vm(_) => Type::Vm,
            Self::Volume(volume) if volume.backing == Backing::File => Type::FileVolume,
            Self::Volume(_) => Type::SharedVolume,
            Self::Nic(_) => Type::Nic,
            Self::Network(network) => network.segment.r#type(),
            Self::Share(_) => Type::Share,
        }
    }

    /// The resources that this one uses.
    pub fn targets(&self) -> impl Iterator<Item = &R> {
        let (first, second): (&[R], &[R]) = match self {
            Self::Vm(vm) => (&vm.volumes, &vm.nics),
            Self::Volume(volume) => (volume.share.as_slice(), &[]),
            Self::Nic(nic) => (std::slice::from_ref(&nic.network), &[]),
            Self::Network(_) | Self::Share(_) => (&[], &[]),
        };
        first.iter().chain(second)
    }

    /// The same spec with each reference replaced.
    pub fn resolve<S, E>(&self, mut resolve: impl FnMut(Use<'_, R>) -> Result<S, E>) -> Result<Spec<S>, E> {
        let mut one = |target, kind, field: &str| resolve(Use { target, kind, field: field.to_owned() });
        Ok(match self {
            Self::Vm(vm) => {
                let (mut volumes, mut nics) = (Vec::new(), Vec::new());
                for (index, volume) in vm.volumes.iter().enumerate() {
                    volumes.push(one(volume, Kind::Volume, &format!("volumes.{index}"))?);
                }
                for (index, nic) in vm.nics.iter().enumerate() {
                    nics.push(one(nic, Kind::Nic, &format!("nics.{index}"))?);
                }
                Spec::Vm(Box::new(vm.with_attachments(volumes, nics)))
            }
            Self::Volume(volume) => Spec::Volume(Volume {
                backing: volume.backing,
                size: volume.size,
                image: volume.image.clone(),
                protect: volume.protect,
                share: volume.share.as_ref().map(|share| one(share, Kind::Share, "share")).transpose()?,
            }),
            Self::Nic(nic) => Spec::Nic(Nic {
                status: nic.status,
                network: one(&nic.network, Kind::Network, "network")?,
                ip_addresses: nic.ip_addresses.clone(),
                hw_addr: nic.hw_addr,
                anti_spoofing: nic.anti_spoofing,
            }),
            Self::Network(network) => Spec::Network(network.clone()),
            Self::Share(share) => Spec::Share(share.clone()),
        })
    }
}
