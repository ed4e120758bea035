//! What a node says of itself.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::{Add, Sub};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::capability::Capabilities;
use crate::cpu::Cpu;
use crate::kinds::HostPort;
use crate::kinds::vm::DeviceCounts;
use crate::value::{Arch, ByteSize, Id, OverlayKey, VlanSet, keyword};

/// An amount of CPU, memory and disk. Sums and differences saturate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Capacity {
    pub cpus: u64,
    pub memory: ByteSize,
    pub disk: ByteSize,
}

impl Capacity {
    #[inline]
    pub fn holds(self, needs: Self) -> bool {
        needs.cpus <= self.cpus && needs.memory <= self.memory && needs.disk <= self.disk
    }

    fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            cpus: operation(self.cpus, other.cpus),
            memory: ByteSize(operation(self.memory.0, other.memory.0)),
            disk: ByteSize(operation(self.disk.0, other.disk.0)),
        }
    }
}

impl Add for Capacity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }
}

impl Sub for Capacity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }
}

/// The bytes of a file system, as `df` counts them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Space {
    pub used_bytes: u64,
    pub free_bytes: u64,
}

impl Space {
    pub fn total_bytes(self) -> u64 {
        self.used_bytes.saturating_add(self.free_bytes)
    }

    /// It becomes so at 90%, and stays so until it is below 85%, so that the answer does not waver.
    pub fn is_nearly_full(self, was_so: bool) -> bool {
        let percent = if was_so { 85 } else { 90 };
        self.used_bytes > 0 && u128::from(self.used_bytes) * 100 >= u128::from(self.total_bytes()) * percent
    }
}

/// The capacity of a node that is only imagined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct StatedCapacity {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<ByteSize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk: Option<ByteSize>,
}

/// The largest MTU that a network of each kind can have on a node. What is left out is not known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Mtus {
    pub vlan: Option<u32>,
    pub vxlan: Option<u32>,
    /// The MTU of each of the host's bridges, by its name.
    pub flat: BTreeMap<String, u32>,
}

keyword! {
    /// How a node runs guests.
    Virtualization, "virtualization" {
        Kvm = "kvm",
        Emulation = "emulation",
    }
}

/// Whether a node can be given work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Ready,
    /// Its agent is heard, and gives this reason.
    NotReady(String),
    Unreachable,
}

/// A node's capacity and abilities. They change seldom, and the scheduler stores them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Facts {
    /// The agent's release.
    pub version: String,
    /// An agent that reports none is of the first release.
    pub capabilities: Capabilities,
    pub arch: Arch,
    /// What the node offers to VMs and file volumes.
    pub capacity: Capacity,
    /// What running domains hold beyond what the scheduler has reserved, other tools' domains included.
    pub unreserved_use: Capacity,
    /// The memory that each VM takes beside its guest's.
    pub vm_overhead: ByteSize,
    /// The names of its running libvirt guests that are not this cluster's.
    pub foreign_guests: BTreeSet<String>,
    /// Where other nodes send VXLAN traffic.
    pub address: Option<IpAddr>,
    /// The node's other addresses. NAT guests are kept from these too.
    pub other_addresses: BTreeSet<IpAddr>,
    /// Its public key for encrypted overlays. The private one never leaves the node.
    pub overlay_key: Option<OverlayKey>,
    pub virtualization: Option<Virtualization>,
    /// The newest versioned machine type that its QEMU has.
    pub machine: Option<String>,
    pub cpu: Cpu,
    /// Where it listens, at `address`, while something moves to it.
    pub migration_port: Option<u16>,
    /// It has UEFI firmware for guests.
    pub uefi: bool,
    /// It has such firmware with Secure Boot, and with Microsoft's certificates.
    pub secure_boot: bool,
    /// It can give a guest a TPM.
    pub tpm: bool,
    /// The PCI devices that it offers to guests, whether or not one has them now.
    pub devices: DeviceCounts,
    /// The link that VLANs are tagged on.
    pub uplink: Option<String>,
    pub allowed_vlans: VlanSet,
    /// The VLANs that the host itself uses, such as its management VLAN. No guest gets one.
    pub host_vlans: VlanSet,
    /// The host's own bridges, which flat networks can use.
    pub bridges: BTreeSet<String>,
    pub mtus: Mtus,
    /// What the host itself listens on. No guest gets one of them.
    pub host_ports: BTreeSet<HostPort>,
    pub images: BTreeSet<String>,
    /// The shares that it can use now.
    pub shares: BTreeSet<Id>,
    /// Those of them whose file system is not known to show one host's locks to another.
    pub lockless_shares: BTreeSet<Id>,
    /// Over nine tenths of the file system of its file volumes are really used.
    pub is_disk_nearly_full: bool,
    /// The shares of which that holds.
    pub nearly_full_shares: BTreeSet<Id>,
}

impl Facts {
    /// What is taken on the node, given what this many VMs and its volumes have reserved.
    pub fn used(&self, reserved: Capacity, vms: usize) -> Capacity {
        let overhead = ByteSize(self.vm_overhead.0.saturating_mul(vms as u64));
        reserved + self.unreserved_use + Capacity { memory: overhead, ..Capacity::default() }
    }
}

impl Default for Facts {
    fn default() -> Self {
        Self {
            version: String::new(),
            capabilities: Capabilities::NONE,
            arch: Arch::default(),
            capacity: Capacity::default(),
            unreserved_use: Capacity::default(),
            vm_overhead: ByteSize::default(),
            foreign_guests: BTreeSet::new(),
            address: None,
            other_addresses: BTreeSet::new(),
            overlay_key: None,
            virtualization: None,
            machine: None,
            cpu: Cpu::default(),
            migration_port: None,
            uefi: false,
            secure_boot: false,
            tpm: false,
            devices: DeviceCounts::new(),
            uplink: None,
            allowed_vlans: VlanSet::all(),
            host_vlans: VlanSet::default(),
            bridges: BTreeSet::new(),
            mtus: Mtus::default(),
            host_ports: BTreeSet::new(),
            images: BTreeSet::new(),
            shares: BTreeSet::new(),
            lockless_shares: BTreeSet::new(),
            is_disk_nearly_full: false,
            nearly_full_shares: BTreeSet::new(),
        }
    }
}
