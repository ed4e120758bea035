//! The agent's settings, `agent.toml`, and where it keeps things.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use hostler_drivers::pci;
use hostler_model::assigned::Vm;
use hostler_model::node::Capacity;
use hostler_model::value::{ByteSize, Creation, Id, VlanSet};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The link that VLANs are tagged on.
    pub uplink: Option<String>,
    /// The VLANs that guests may use here.
    pub allowed_vlans: VlanSet,
    /// Where other nodes send VXLAN traffic and migrations. The default is the address that reaches the scheduler.
    pub address: Option<IpAddr>,
    /// It is open only while something moves here.
    pub migration_port: NonZeroU16,
    /// The host forwards between its own networks, and Hostler is not to stop that.
    pub host_is_router: bool,
    /// The most connections that one NAT guest, or one behind a firewall, may have opened at once. Zero is no limit.
    pub connections_per_guest: u32,
    /// The default is `images` in the state folder.
    pub image_folders: Vec<PathBuf>,
    /// Lets a host without KVM run guests, slowly, instead of being `NotReady`.
    pub allow_emulation: bool,
    /// How long a guest has to answer the power button.
    pub shutdown_timeout_seconds: u32,
    pub libvirt_uri: String,
    /// The user that libvirt runs QEMU as.
    pub qemu_user: String,
    pub capacity: CapacityOverride,
    pub reserve: Reserve,
    pub overcommit: Overcommit,
    /// The PCI devices that guests may be given, by class.
    pub devices: BTreeMap<String, Vec<pci::Selector>>,
}

/// What is kept for the host itself.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Reserve {
    pub cpus: u32,
    pub memory: ByteSize,
    /// What each VM's QEMU uses beside its guest's memory.
    pub memory_per_vm: ByteSize,
    pub disk: ByteSize,
}

impl Default for Reserve {
    fn default() -> Self {
        Self { cpus: 0, memory: ByteSize::gib(1), memory_per_vm: ByteSize::mib(128), disk: ByteSize(0) }
    }
}

/// How many times over the rest is offered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Overcommit {
    pub cpus: Ratio,
    pub memory: Ratio,
    pub disk: Ratio,
}

/// A factor of overcommit, from 1 to 100.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct Ratio(f64);

impl Default for Ratio {
    fn default() -> Self {
        Self(1.0)
    }
}

impl TryFrom<f64> for Ratio {
    type Error = &'static str;

    fn try_from(ratio: f64) -> Result<Self, Self::Error> {
        (1.0..=100.0)
            .contains(&ratio)
            .then_some(Self(ratio))
            .ok_or("an overcommit ratio is from 1 to 100; to offer less, use `reserve`")
    }
}

impl Config {
    /// What the node offers, given what the host has.
    pub fn offer(&self, cpus: u32, memory: ByteSize, disk: ByteSize) -> Capacity {
        let offer =
            |has: u64, reserve: u64, ratio: Ratio| (has.saturating_sub(reserve) as f64 * ratio.0) as u64;
        let size =
            |has: ByteSize, reserve: ByteSize, ratio| ByteSize::mib(offer(has.0, reserve.0, ratio) >> 20);
        let Self { capacity, reserve, overcommit, .. } = self;
        Capacity {
            cpus: offer(capacity.cpus.unwrap_or(cpus).into(), reserve.cpus.into(), overcommit.cpus),
            memory: size(capacity.memory.unwrap_or(memory), reserve.memory, overcommit.memory),
            disk: size(capacity.disk.unwrap_or(disk), reserve.disk, overcommit.disk),
        }
    }
}

/// What the host is taken to have, in place of what it does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CapacityOverride {
    pub cpus: Option<u32>,
    pub memory: Option<ByteSize>,
    pub disk: Option<ByteSize>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            uplink: None,
            allowed_vlans: VlanSet::all(),
            address: None,
            migration_port: NonZeroU16::MIN.saturating_add(7443),
            host_is_router: false,
            connections_per_guest: 32_768,
            image_folders: Vec::new(),
            allow_emulation: false,
            shutdown_timeout_seconds: 120,
            libvirt_uri: "qemu:///system".to_owned(),
            qemu_user: "libvirt-qemu".to_owned(),
            capacity: CapacityOverride::default(),
            reserve: Reserve::default(),
            overcommit: Overcommit::default(),
            devices: BTreeMap::new(),
        }
    }
}

/// The state folder. QEMU must pass through it to its disks, so the keys have a private folder of their own.
#[derive(Clone, Debug)]
pub struct Folders(pub PathBuf);

impl Folders {
    pub fn root(&self) -> &Path {
        &self.0
    }

    pub fn private(&self) -> PathBuf {
        self.0.join("agent")
    }

    pub fn identity(&self) -> PathBuf {
        self.private().join("identity.toml")
    }

    /// Says which host the folder belongs to.
    pub fn host(&self) -> PathBuf {
        self.private().join("host.json")
    }

    pub fn desired(&self) -> PathBuf {
        self.private().join("assignment.json")
    }

    pub fn overlay_key(&self) -> PathBuf {
        self.private().join("wireguard.key")
    }

    pub fn ledger(&self) -> PathBuf {
        self.private().join("moves")
    }

    /// The XML that an adopted domain was defined by. It is never removed.
    pub fn adopted(&self, vm: Id) -> PathBuf {
        self.0.join("adopted").join(format!("{vm}.xml"))
    }

    pub fn volumes(&self) -> PathBuf {
        self.0.join("volumes")
    }

    pub fn images(&self) -> PathBuf {
        self.0.join("images")
    }

    /// Holds a folder for each job that is under way, with its scratch files.
    pub fn jobs(&self) -> PathBuf {
        self.0.join("jobs")
    }

    /// Holds downloaded images.
    pub fn cache(&self) -> PathBuf {
        self.0.join("cache")
    }

    /// Holds the VM's serial log and its cloud-init seed, and any firmware state that is beside no volume.
    pub fn of_vm(&self, vm: &Vm) -> PathBuf {
        self.of_creation(vm.id, vm.creation)
    }

    pub fn of_creation(&self, vm: Id, creation: Creation) -> PathBuf {
        self.0.join("vms").join(format!("{vm}.{creation}"))
    }
}
