//! What the node says of itself.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use hostler_api::{Address, local};
use hostler_drivers::Fault;
use hostler_drivers::network::{Links, Trunk, mtus};
use hostler_drivers::vm::{HostCapabilities, Libvirt};
use hostler_drivers::volume::{ImageFolders, Survey, room};
use hostler_model::capability::{Capabilities, Capability};
use hostler_model::node::{Facts, Virtualization};
use hostler_model::value::{Arch, ByteSize};

use super::kernel::Kernel;
use crate::threads::within;
use crate::{Config, Folders};

pub fn image_folders(config: &Config, folders: &Folders) -> ImageFolders {
    let named =
        if config.image_folders.is_empty() { vec![folders.images()] } else { config.image_folders.clone() };
    ImageFolders { named, cache: folders.cache() }
}

/// The facts that need no look at the host.
pub fn fixed(config: &Config) -> Facts {
    Facts {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        arch: if cfg!(target_arch = "aarch64") { Arch::Arm64 } else { Arch::Amd64 },
        uplink: config.uplink.clone(),
        migration_port: Some(config.migration_port.get()),
        allowed_vlans: config.allowed_vlans.clone(),
        capabilities: Capabilities::all() - Kernel::capabilities() - Capability::FirmwareState.into(),
        ..Facts::default()
    }
}

/// What libvirt and netlink say of the host.
#[derive(Clone, Debug)]
pub struct Machine {
    pub host: HostCapabilities,
    links: Links,
}

impl Machine {
    pub fn new(host: HostCapabilities, links: Links) -> Self {
        Self { host, links }
    }

    /// Asks libvirt once, for a command that is about to exit. It does not look at the links.
    pub fn glance(config: &Config) -> Result<Self, Fault> {
        let uri = config.libvirt_uri.clone();
        // A new libvirtd first has to probe QEMU.
        let host = within(Duration::from_secs(60), "libvirt", move || Libvirt::without_events(&uri).host())?;
        Ok(Self::new(host, Links::new()))
    }

    /// Emulation is never a silent fallback: it has to be allowed, and the node then declares it.
    pub fn virtualization(&self, config: &Config) -> Result<Virtualization, Fault> {
        match self.host {
            _ if !cfg!(target_arch = "x86_64") => {
                Err(Fault::lasting("this release runs guests on amd64 hosts only"))
            }
            HostCapabilities { machine: None, .. } => {
                Err(Fault::lasting("libvirt finds no QEMU for x86-64; install qemu-system-x86"))
            }
            HostCapabilities { kvm: true, .. } => Ok(Virtualization::Kvm),
            _ if config.allow_emulation => Ok(Virtualization::Emulation),
            _ => Err(Fault::lasting(
                "KVM is not usable; turn on VT-x or AMD-V and load the kvm module, or set `allow_emulation = true` in agent.toml",
            )),
        }
    }

    /// Adds what the host offers to `facts`, which must hold the node's address already.
    pub fn describe(&self, config: &Config, disk: DiskSpace, facts: &mut Facts) {
        // The kernel and QEMU keep page tables for a guest's memory.
        let memory = ByteSize(self.host.memory.0 - self.host.memory.0 / 256);
        facts.capacity = config.offer(self.host.cpus, memory, disk.0);
        facts.vm_overhead = config.reserve.memory_per_vm;
        facts.virtualization = self.virtualization(config).ok();
        facts.machine.clone_from(&self.host.machine);
        facts.uefi = self.host.uefi;
        facts.secure_boot = self.host.secure_boot.is_some();
        facts.tpm = self.host.has_swtpm;
        facts.capabilities = (facts.capabilities - Capability::FirmwareState.into())
            | Capability::FirmwareState.when(self.host.has_firmware_state);
        facts.cpu.clone_from(&self.host.cpu);
        let trunk = Trunk::of(config.uplink.as_deref(), &self.links);
        facts.host_vlans = trunk.map(|trunk| trunk.host_vlans().into_keys().collect()).unwrap_or_default();
        facts.mtus = mtus(&self.links, config.uplink.as_deref(), facts.address);
        facts.bridges = facts.mtus.flat.keys().cloned().collect();
    }
}

/// The room that volumes can have on the node: what is free, and what they have taken already. It is in whole GiB.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DiskSpace(ByteSize);

impl DiskSpace {
    /// The disk space of a node that has no volumes yet.
    pub fn free_in(folders: &Folders) -> Self {
        let free = folders.volumes().ancestors().find_map(|folder| room(folder).ok());
        Self(ByteSize::gib(free.unwrap_or_default().0 >> 30))
    }

    /// Follows a look at the node's own pool. It falls at once, and rises only with some slack, so as not to waver.
    pub fn follow(&mut self, survey: &Survey) {
        const SLACK: u64 = 256 << 20;
        let Survey::Found { disks, room, .. } = survey else { return };
        // What snapshots take beyond a volume's size is in no reservation, and is not there for another volume.
        let taken: u64 =
            disks.values().flatten().flatten().map(|stored| stored.allocated.min(stored.size).0).sum();
        let whole = |bytes: u64| ByteSize::gib(bytes >> 30);
        self.0 = self.0.clamp(whole((room.0 + taken).saturating_sub(SLACK)), whole(room.0 + taken));
    }
}

pub fn resolve(servers: &[Address]) -> Vec<SocketAddr> {
    let resolve = |server: &Address| match server {
        Address::Tcp { host, port } => (host.as_str(), *port).to_socket_addrs().ok(),
        Address::Unix(_) => None,
    };
    servers.iter().filter_map(resolve).flatten().collect()
}

/// The configured address, or else the one that this host reaches the scheduler from. On the scheduler's own
/// host, that is the one that other hosts reach it at.
pub fn address(config: &Config, schedulers: &[SocketAddr]) -> Option<IpAddr> {
    let is_here = schedulers.iter().any(|scheduler| scheduler.ip().is_loopback());
    let routed = || schedulers.iter().copied().find_map(local::source_for);
    config.address.or_else(routed).or_else(|| local::addresses().into_iter().find(|_| is_here))
}
