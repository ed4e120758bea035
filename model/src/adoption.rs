//! What Hostler learns of a libvirt domain that it takes over, and what the VM keeps of that.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::kinds::vm::{DiskBus, NicModel, Os};
use crate::value::{ByteSize, Id, MacAddr};

/// What a node finds when it looks at a domain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    pub id: Id,
    pub name: String,
    pub is_running: bool,
    pub definition: Definition,
    /// The fields of a request that state its hardware.
    pub hardware: serde_json::Map<String, serde_json::Value>,
    /// What it takes of its node while it runs.
    pub size: (u32, ByteSize),
    /// In boot order.
    pub disks: Vec<ForeignDisk>,
    pub nics: Vec<ForeignNic>,
    pub layout: Layout,
    /// What no VM can have. A domain with any of these is not adopted.
    pub obstacles: Vec<String>,
    /// What the operator should know, such as what will differ from the VM's next start.
    pub notes: Vec<String>,
}

/// What libvirt keeps of a domain when that stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Definition {
    Transient,
    Persistent,
    /// libvirt also starts it at boot.
    Autostart,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ForeignDisk {
    /// Such as `vda`.
    pub device: String,
    pub size: ByteSize,
    /// The most room that its copy takes.
    pub data: ByteSize,
    pub iops: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ForeignNic {
    pub mac: MacAddr,
    /// `None` unless it is a plain port of a Linux bridge.
    pub bridge: Option<String>,
}

/// The machine that an adopted guest knows, which its VM is given in place of Hostler's own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub machine: String,
    /// The VM's fields at its adoption. Once one is edited, the parts of `xml` that it stands for count no more.
    pub os: Os,
    pub disk_bus: DiskBus,
    pub nic_model: NicModel,
    /// The parts of the domain that name nothing of a host. Each disk and NIC has its VM's slot as an attribute.
    pub xml: String,
}

impl Layout {
    pub const LONGEST_XML: usize = 64 << 10;
}

/// What a clone or a restored VM takes from an adopted one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inheritance {
    pub layout: Arc<Layout>,
    /// The slots of its NICs, and then those of its volumes.
    pub slots: Vec<u8>,
}

/// A node's order to take a domain over. The VM has the domain's id, and a volume for each of its disks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Adoption {
    /// Names its entry in the node's ledger.
    pub id: Id,
    /// libvirt's name for the domain.
    pub domain: String,
    pub was_running: bool,
    pub definition: Definition,
    pub disks: Vec<ForeignDisk>,
    /// The node gives up, unless it has committed the adoption.
    pub is_called_off: bool,
}
