//! The agent's settings, `agent.toml`, and where it keeps things.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use hostler_model::assigned::Vm;
use hostler_model::value::ByteSize;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The link that VLANs are tagged on.
    pub uplink: Option<String>,
    /// Where other nodes send VXLAN traffic. The default is the address that reaches the scheduler.
    pub address: Option<IpAddr>,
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
}

/// What the node offers in place of what the host has.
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
            address: None,
            image_folders: Vec::new(),
            allow_emulation: false,
            shutdown_timeout_seconds: 120,
            libvirt_uri: "qemu:///system".to_owned(),
            qemu_user: "libvirt-qemu".to_owned(),
            capacity: CapacityOverride::default(),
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

    pub fn desired(&self) -> PathBuf {
        self.private().join("assignment.json")
    }

    pub fn volumes(&self) -> PathBuf {
        self.0.join("volumes")
    }

    pub fn images(&self) -> PathBuf {
        self.0.join("images")
    }

    /// Holds downloaded images.
    pub fn cache(&self) -> PathBuf {
        self.0.join("cache")
    }

    /// Holds the VM's serial log and its UEFI variables.
    pub fn of_vm(&self, vm: &Vm) -> PathBuf {
        self.0.join("vms").join(format!("{}.{}", vm.id, vm.creation))
    }
}
