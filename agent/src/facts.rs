//! What the node says of itself.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::path::Path;

use hostler_api::Address;
use hostler_drivers::Fault;
use hostler_drivers::vm::Host;
use hostler_drivers::volume::ImageFolders;
use hostler_model::node::{Facts, Virtualization};
use hostler_model::resource::Arch;
use hostler_model::value::ByteSize;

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
        allowed_vlans: config.allowed_vlans.clone(),
        ..Facts::default()
    }
}

/// What libvirt and the file system say of the host.
#[derive(Clone, Debug)]
pub struct Machine {
    pub host: Host,
    pub disk: ByteSize,
    pub bridges: BTreeSet<String>,
}

impl Machine {
    /// Emulation is never a silent fallback: it has to be allowed, and the node then declares it.
    pub fn virtualization(&self, config: &Config) -> Result<Virtualization, Fault> {
        match self.host {
            _ if !cfg!(target_arch = "x86_64") => {
                Err(Fault::lasting("this release runs guests on amd64 hosts only"))
            }
            Host { machine: None, .. } => {
                Err(Fault::lasting("libvirt finds no QEMU for x86-64; install qemu-system-x86"))
            }
            Host { kvm: true, .. } => Ok(Virtualization::Kvm),
            _ if config.allow_emulation => Ok(Virtualization::Emulation),
            _ => Err(Fault::lasting(
                "KVM is not usable; turn on VT-x or AMD-V and load the kvm module, or set `allow_emulation = true` in agent.toml",
            )),
        }
    }

    pub fn describe(&self, config: &Config, facts: &mut Facts) {
        facts.capacity = config.offer(self.host.cpus, self.host.memory, self.disk);
        facts.virtualization = self.virtualization(config).ok();
        facts.machine.clone_from(&self.host.machine);
        facts.uefi = self.host.uefi;
        facts.bridges.clone_from(&self.bridges);
    }
}

/// The size of the file system that holds the volumes, in whole GiB so that it does not waver.
pub fn disk_size(folders: &Folders) -> ByteSize {
    let size = |path: &Path| {
        nix::sys::statvfs::statvfs(path).map(|found| found.blocks().saturating_mul(found.fragment_size()))
    };
    ByteSize::gib(size(&folders.volumes()).or_else(|_| size(folders.root())).unwrap_or(0) >> 30)
}

pub fn resolve(servers: &[Address]) -> Vec<SocketAddr> {
    let resolve = |server: &Address| match server {
        Address::Tcp { host, port } => (host.as_str(), *port).to_socket_addrs().ok(),
        Address::Unix(_) => None,
    };
    servers.iter().filter_map(resolve).flatten().collect()
}

/// The configured address, or else the one that this host reaches the scheduler from.
pub fn address(config: &Config, schedulers: &[SocketAddr]) -> Option<IpAddr> {
    let source = |target: &SocketAddr| {
        let any: IpAddr =
            if target.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        // Connecting a UDP socket picks a route, and sends nothing.
        let socket = UdpSocket::bind((any, 0)).ok()?;
        socket.connect(target).ok()?;
        Some(socket.local_addr().ok()?.ip()).filter(|address| !address.is_loopback())
    };
    config.address.or_else(|| schedulers.iter().find_map(source))
}
