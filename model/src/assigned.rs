//! Resolved specs: what the scheduler tells a node to realize.
//!
//! They leave nothing for the node to decide. Absence from a list means
//! nothing: only [`Goal::Delete`] or an `erase` mark, on the same [`Creation`], lets an agent destroy something.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::adoption::{Adoption, Layout};
use crate::filtering::Filtering;
use crate::jobs::Job;
use crate::kinds::volume::as_share;
use crate::kinds::{CloudInit, Hardware, Image, Location, PortForward, ShareSource, Subnet};
use crate::perimeter::Perimeter;
use crate::value::{ByteSize, Creation, Id, Labels, MacAddr, Name, OverlayKey, is_default};

/// Everything that one node should hold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub cluster: Id,
    pub node: Id,
    /// Never falls within a cluster, so that a late or repeated assignment can be told from a new one.
    pub revision: u64,
    #[serde(default)]
    pub vms: Vec<Vm>,
    #[serde(default)]
    pub volumes: Vec<Volume>,
    #[serde(default)]
    pub networks: Vec<Network>,
    #[serde(default)]
    pub shares: Vec<Share>,
    #[serde(default, skip_serializing_if = "Filtering::is_empty")]
    pub filtering: Filtering,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub moves: Vec<Move>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub disk_moves: Vec<DiskMove>,
    /// By volume, where each copy that is still to be made comes from.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub copies: BTreeMap<Id, CopySource>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub loans: Vec<Loan>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub trash: Vec<Trashed>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<Job>,
    /// The node's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<Name>,
    /// The scheduler's record of each resource that is named here. A restored scheduler asks for them back.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub records: BTreeMap<Id, OpaqueRecord>,
    /// It stands in for `records` where the agent or the scheduler is of the first release.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub origins: BTreeMap<Id, Origin>,
    /// Only a node that has a NAT or a flat network, or an image to download, is given this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub perimeter: Option<Box<Perimeter>>,
    /// The cluster carries VLAN networks over VXLAN, so the node needs no 802.1Q.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub vlan_over_vxlan: bool,
}

/// A record of the scheduler's. A node keeps it without reading it, and so keeps fields that are newer than its agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct OpaqueRecord(pub Arc<RawValue>);

impl PartialEq for OpaqueRecord {
    fn eq(&self, other: &Self) -> bool {
        self.0.get() == other.0.get()
    }
}

/// The parts of a record that the resolved spec does not tell.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub request: Name,
    /// Only a NIC has it here, since every other resolved spec has a name of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<Name>,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    pub labels: Labels,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub protect: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshots: Option<Box<serde_json::Value>>,
}

impl Assignment {
    pub fn empty(cluster: Id, node: Id, revision: u64) -> Self {
        Self {
            cluster,
            node,
            revision,
            vms: Vec::new(),
            volumes: Vec::new(),
            networks: Vec::new(),
            shares: Vec::new(),
            filtering: Filtering::default(),
            moves: Vec::new(),
            disk_moves: Vec::new(),
            copies: BTreeMap::new(),
            loans: Vec::new(),
            trash: Vec::new(),
            jobs: Vec::new(),
            name: None,
            records: BTreeMap::new(),
            origins: BTreeMap::new(),
            perimeter: None,
            vlan_over_vxlan: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    Run,
    Stop,
    /// Stop it, and then remove it.
    Delete,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vm {
    pub id: Id,
    pub creation: Creation,
    pub name: Name,
    pub goal: Goal,
    /// Rises with each change that only a restart can apply.
    pub generation: u64,
    #[serde(default, skip_serializing_if = "Boot::is_first")]
    pub boot: Boot,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
    #[serde(rename = "tenure", default)]
    pub ownership: Ownership,
    /// Whether a guest that shuts itself down is started again. A scheduler that cannot record such a shutdown says
    /// nothing, and the guest is then started again too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub is_kept_running: Option<bool>,
    /// For a VM that can fail over: how long its node may be cut off before another could be running it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tolerated_seconds: Option<u64>,
    /// Its `cpu_model` is always set.
    #[serde(flatten)]
    pub hardware: Hardware,
    pub machine: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub hardware_version: HardwareVersion,
    /// The features that its CPU has beyond those of its model.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cpu_features: Vec<String>,
    /// The volume beside which its UEFI variables and TPM state are kept. Without one, they are in the VM's own folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub firmware_volume: Option<Id>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<Arc<Layout>>,
    /// While it has one, the VM is never started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adoption: Option<Box<Adoption>>,
    /// The disks are in boot order.
    pub disks: Vec<Disk>,
    pub nics: Vec<Nic>,
    /// They lead to the first of `nics` that is on a NAT network.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<PortForward>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cloud_init: Option<CloudInit>,
}

/// Numbers the set of devices that a VM has without asking for them. A VM keeps its version until it is upgraded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct HardwareVersion(pub u8);

impl HardwareVersion {
    pub const FIRST: Self = Self(1);
    /// It adds the guest agent's port, a tablet, CD-ROM drives, timers, an I/O thread, several queues for each NIC, free page
    /// reporting, a panic device and a watchdog.
    pub const SECOND: Self = Self(2);
}

impl Default for HardwareVersion {
    fn default() -> Self {
        Self::FIRST
    }
}

/// What an operator has asked of a guest that runs. Without either, one that something else has paused is left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pause {
    Keep,
    /// This lasts until the node has reported that the guest runs.
    Lift,
}

/// Restarts are counted, so that each happens once however often it is heard of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Boot {
    /// The last restart. A domain that was launched before it has to end.
    pub number: u64,
    /// The last forced restart. A domain that was launched before it is destroyed, with no ACPI shutdown.
    pub forced: u64,
    /// How often the VM has been told to run after it was not. A guest's own shutdown from before then counts no more.
    pub starts: u64,
}

impl Boot {
    pub fn is_first(&self) -> bool {
        *self == Self::default()
    }
}

/// Work on a snapshot, for all the volumes that have it with this number. It can be repeated until it is taken back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Task {
    pub number: u64,
    pub verb: Verb,
    /// Names the snapshot within each file.
    pub tag: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verb {
    Take,
    /// No VM may run on the volume for as long as this is assigned.
    Revert,
    Delete,
}

/// Orders the owners of a disk. The scheduler gives each to one node only, and a later one is higher.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Epoch(pub u64);

impl Epoch {
    pub fn is_zero(&self) -> bool {
        self.0 == 0
    }

    /// The revision of the command that gave it out.
    pub fn revision(self) -> u64 {
        self.0 / 2
    }

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl std::fmt::Display for Epoch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// A node's right to run a VM.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ownership {
    /// What it claims the VM's shared volumes with.
    pub epoch: Epoch,
    /// Another node may have run the VM up to this epoch, so a domain from before it must never run again.
    pub since: Epoch,
}

impl Ownership {
    pub fn from(epoch: Epoch) -> Self {
        Self { epoch, since: epoch }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disk {
    pub volume: Id,
    /// The PCIe port, counted from 0, that the device keeps for as long as it is attached.
    pub slot: u8,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub iops: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nic {
    pub id: Id,
    pub network: Id,
    pub slot: u8,
    pub mac: MacAddr,
    pub addresses: Vec<IpAddr>,
    pub anti_spoofing: bool,
    /// The most that may pass in a second, in each direction.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bandwidth: Option<ByteSize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    pub id: Id,
    pub creation: Creation,
    pub name: Name,
    pub size: ByteSize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<Image>,
    #[serde(rename = "share", with = "as_share", default, skip_serializing_if = "Location::is_local")]
    pub location: Location,
    /// The move that brought this file here. It is part of the file's name, so that a partial or an outdated copy is
    /// never taken for the volume.
    #[serde(default, skip_serializing_if = "Epoch::is_zero")]
    pub copy: Epoch,
    /// A node has made it, so that it may hold data and must never be made again.
    pub made: bool,
    pub erase: bool,
    /// With `erase`, the node only waits until nothing has the file open, and leaves it for the trash.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub to_trash: bool,
    /// The id in its file's name, if it has come back from the trash under another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filed_as: Option<Id>,
    /// Snapshots are inside the volume's file, so only a copy of the whole file keeps them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_snapshots: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<Task>,
    /// It may have been erased since the backup that it is known from, so a missing file is no fault.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_be_gone: bool,
}

/// Where the data of a volume whose image is another volume comes from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CopySource {
    Waiting(String),
    Failed(String),
    /// Without a `sender`, the original is on this node.
    Snapshot {
        volume: Id,
        tag: u64,
        sender: Option<Sender>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sender {
    pub address: SocketAddr,
    /// The fingerprint of its public key.
    pub key: String,
}

/// A snapshot of one of the node's volumes, which the nodes with these keys may read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loan {
    pub volume: Id,
    pub tag: u64,
    pub readers: Vec<String>,
}

/// The move of one of the node's volumes to another of its pools.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskMove {
    pub id: Id,
    /// The volume as it is in the file that is not the assigned one: the new file, or what is left over in the end.
    pub other: Volume,
    pub duty: DiskDuty,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DiskDuty {
    Copy,
    /// The node gives up, unless it has committed the move.
    Abort,
    /// The outcome is recorded, and the node erases the other file.
    Clear,
}

/// A deleted volume whose file is still there. Only its creation tells it from a volume that has its id by now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trashed {
    /// Its `erase` says that its time is up.
    pub volume: Volume,
    /// The scheduler's record of it, for a restore.
    pub record: OpaqueRecord,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    pub id: Id,
    pub name: Name,
    pub carrier: Carrier,
    /// `None` only on a flat network, which then follows its bridge.
    pub mtu: Option<u32>,
    pub subnets: Vec<Subnet>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Carrier {
    Vlan {
        id: u16,
    },
    Vxlan {
        vni: u32,
        port: u16,
        peers: Vec<IpAddr>,
    },
    /// VXLAN inside WireGuard. The peers are the keys of the other nodes, by their addresses.
    Encrypted {
        vni: u32,
        port: u16,
        peers: BTreeMap<IpAddr, OverlayKey>,
    },
    Flat {
        bridge: String,
    },
    Nat,
}

impl Carrier {
    /// Whether a link of Hostler's joins the network's bridge to the other nodes.
    pub fn has_own_link(&self) -> bool {
        matches!(self, Self::Vlan { .. } | Self::Vxlan { .. } | Self::Encrypted { .. })
    }
}

impl Network {
    /// A NAT subnet that names no name server has its gateway, which passes queries on to the node's own. Many nodes have
    /// none that speaks IPv6, so a dual-stack guest asks over IPv4.
    pub fn nameservers(&self, subnet: &Subnet) -> Vec<IpAddr> {
        let is_dual_stack = || self.subnets.iter().any(|other| other.family() < subnet.family());
        match self.carrier {
            Carrier::Nat if subnet.nameservers.is_empty() && !is_dual_stack() => {
                Vec::from_iter(subnet.gateway)
            }
            _ => subnet.nameservers.clone(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub id: Id,
    pub name: Name,
    pub source: ShareSource,
    pub duty: ShareDuty,
}

/// Hostler keeps one folder on a share. One node makes it, once; to the others it proves that the share is
/// mounted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ShareDuty {
    Use,
    MakeFolder,
    RemoveFolder,
}

/// One end of a migration or a failover, of a VM or a file volume. Until the scheduler has recorded its outcome, what
/// moves is also listed as the source's own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Move {
    pub id: Id,
    /// The epoch that the destination would own it with.
    pub epoch: Epoch,
    /// The epoch that the source owns it with.
    pub source_epoch: Epoch,
    /// `None` for a volume on its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vm: Option<Vm>,
    /// This end's copies.
    pub volumes: Vec<Volume>,
    pub duty: Duty,
    /// The node at the other end. Only a restore needs it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub peer: Option<Id>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_failover: bool,
}

impl Move {
    /// The VM, or else the volume.
    pub fn subject(&self) -> Id {
        self.vm.as_ref().map(|vm| vm.id).or(self.volumes.first().map(|volume| volume.id)).unwrap_or(self.id)
    }
}

/// `peer` is the fingerprint of the other end's public key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Duty {
    /// The source copies it, and hands it over. `bandwidth` is for each second.
    Send { peer: String, address: SocketAddr, bandwidth: Option<ByteSize> },
    /// The source gives up sending, unless it has handed over.
    Abort,
    /// The source leaves running what runs, and neither starts nor resumes it: another node is trying to.
    Yield,
    /// It is another node's now. The source ends its domain and, with `erase`, its copies.
    Leave { erase: bool },
    /// The destination prepares, listens, and runs it once the source has handed over.
    Receive { peer: String },
    /// The destination claims the disks, and starts it when their lock is free.
    TakeOver,
    /// The destination promises never to run it, unless it has.
    Refuse,
    /// The destination removes what the move created.
    Discard,
}

impl Duty {
    pub fn is_for_source(&self) -> bool {
        match self {
            Self::Send { .. } | Self::Abort | Self::Yield | Self::Leave { .. } => true,
            Self::Receive { .. } | Self::TakeOver | Self::Refuse | Self::Discard => false,
        }
    }

    /// Whether the node is the destination of a move that may yet give it the subject.
    pub fn is_incoming(&self) -> bool {
        !self.is_for_source() && *self != Self::Discard
    }
}
