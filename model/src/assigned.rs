//! Resolved specs: what the scheduler tells a node to realize.
//!
//! Nothing is left to decide, and nothing refers to a request or an annotation. Absence from a list means
//! nothing: only [`Goal::Delete`] or an `erase` mark, on the same [`Creation`], lets an agent destroy something.

use std::net::{IpAddr, Ipv4Addr};

use serde::{Deserialize, Serialize};

use crate::resource::{Firmware, Image, PortForward, ShareSource, Subnet};
use crate::value::{ByteSize, Creation, Id, MacAddr, Name, Secret};

/// The CPU model of a VM that names none: the x86-64-v2 level with AES, which servers have had since about
/// 2011, so that the VM can move between any of them.
pub const PORTABLE_CPU: &str = "x86-64-v2-aes";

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
    pub vcpus: u32,
    pub memory: ByteSize,
    pub machine: String,
    pub cpu_model: String,
    pub firmware: Firmware,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vnc_password: Option<Secret>,
    /// In boot order.
    pub disks: Vec<Disk>,
    pub nics: Vec<Nic>,
    /// They lead to the first of `nics` that is on a NAT network.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<PortForward>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disk {
    pub volume: Id,
    /// The PCIe port, counted from 0, that the device keeps for as long as it is attached.
    pub slot: u8,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nic {
    pub id: Id,
    pub network: Id,
    pub slot: u8,
    pub mac: MacAddr,
    pub addresses: Vec<Ipv4Addr>,
    pub anti_spoofing: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    pub id: Id,
    pub creation: Creation,
    pub name: Name,
    pub size: ByteSize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<Image>,
    /// `None` for a file on the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share: Option<Id>,
    /// A node has made it, so that it may hold data and must never be made again.
    pub made: bool,
    pub erase: bool,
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
    Vlan { id: u16 },
    Vxlan { vni: u32, port: u16, peers: Vec<IpAddr> },
    Flat { bridge: String },
    Nat,
}

impl Carrier {
    /// The UDP port of VXLAN networks.
    pub const VXLAN_PORT: u16 = 4789;
    /// The UDP port of VLAN networks that are carried over VXLAN, where a VLAN id cannot meet an equal VNI.
    pub const CARRIED_VLAN_PORT: u16 = 8472;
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
