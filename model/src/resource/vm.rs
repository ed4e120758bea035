//! Virtual machines.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::placement::Annotations;
use crate::value::{ByteSize, Secret, keyword};

keyword! {
    #[derive(Default)]
    Arch, "architecture" {
        #[default]
        Amd64 = "amd64" | "x86_64" | "x64",
        Arm64 = "arm64" | "aarch64",
    }
}

keyword! {
    #[derive(Default)]
    Firmware, "firmware" {
        #[default]
        Bios = "bios" | "seabios" | "legacy",
        Uefi = "uefi" | "efi" | "ovmf",
    }
}

keyword! {
    /// Whether a VM should run.
    #[derive(Default)]
    Power, "status" {
        #[default]
        Running = "running" | "started" | "poweron" | "on",
        Poweroff = "poweroff" | "stopped" | "shutoff" | "shutdown" | "poweredoff" | "off",
    }
}

keyword! {
    #[derive(Default)]
    Protocol, "protocol" {
        #[default]
        Tcp = "tcp",
        Udp = "udp",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vm<R> {
    pub status: Power,
    /// The request says `status: running`, so the guest is started again when it shuts itself down.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_kept_running: bool,
    pub arch: Arch,
    pub vcpus: u32,
    pub memory: ByteSize,
    pub firmware: Firmware,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cpu_model: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vnc_password: Option<Secret>,
    /// In boot order.
    pub volumes: Vec<R>,
    pub nics: Vec<R>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<PortForward>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cloud_init: Option<CloudInit>,
    /// These bind the VM in addition to its request's.
    #[serde(default, skip_serializing_if = "Annotations::is_empty")]
    pub annotations: Annotations,
}

impl<R> Vm<R> {
    /// Whether the request that this was read from has a `status`.
    pub fn states_status(&self) -> bool {
        self.is_kept_running || self.status == Power::Poweroff
    }
    pub fn with_attachments<S>(&self, volumes: Vec<S>, nics: Vec<S>) -> Vm<S> {
        Vm {
            status: self.status,
            is_kept_running: self.is_kept_running,
            arch: self.arch,
            vcpus: self.vcpus,
            memory: self.memory,
            firmware: self.firmware,
            cpu_model: self.cpu_model.clone(),
            vnc_password: self.vnc_password.clone(),
            volumes,
            nics,
            ports: self.ports.clone(),
            cloud_init: self.cloud_init.clone(),
            annotations: self.annotations.clone(),
        }
    }
}

/// A port of the node that leads to a guest on a NAT network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PortForward {
    pub host: u16,
    pub guest: u16,
    pub protocol: Protocol,
}

impl PortForward {
    pub const NEEDS_NAT: &str =
        "`ports` lead to a NIC on a `network/nat`, and this VM has none; add one, or remove them";

    pub fn on_host(self) -> HostPort {
        HostPort { number: self.host, protocol: self.protocol }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct HostPort {
    pub number: u16,
    pub protocol: Protocol,
}

impl std::fmt::Display for HostPort {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.number, self.protocol)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CloudInit {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ssh_authorized_keys: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user_data: Option<Secret>,
}

impl CloudInit {
    /// The type and the data of the key in a line of `authorized_keys`. Options may come before them.
    pub fn key_in(line: &str) -> Option<(&str, &str)> {
        let is_type =
            |word: &str| ["ssh-", "ecdsa-", "sk-", "rsa-sha2-"].iter().any(|start| word.starts_with(start));
        line.split_whitespace().zip(line.split_whitespace().skip(1)).find(|(word, _)| is_type(word))
    }
}
