//! This host's own addresses: those that other hosts reach it at, and the paths of its Unix sockets.

use std::fs::File;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

/// Links that lead to guests and containers. Every host has the same addresses on them.
const INNER_LINKS: [&str; 6] = ["hsb", "virbr", "docker", "lxcbr", "podman", "cni"];
/// An address that is set aside for examples, so only a default route leads to it.
const ELSEWHERE: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 1);

/// A socket's address holds 107 bytes, so a socket in a deep folder is reached through a handle on that folder.
pub fn short_socket_path(path: &Path) -> std::io::Result<(File, PathBuf)> {
    let folder = File::open(path.parent().unwrap_or(Path::new("/")))?;
    let short = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string());
    Ok((folder, short.join(path.file_name().unwrap_or_default())))
}

/// The address that traffic to `target` would come from, unless that is loopback. Nothing is sent.
pub fn source_for(target: SocketAddr) -> Option<IpAddr> {
    let any: IpAddr =
        if target.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect(target).ok()?;
    Some(socket.local_addr().ok()?.ip()).filter(|address| !address.is_loopback())
}

/// The IPv4 addresses, with that of the default route first.
pub fn addresses() -> Vec<IpAddr> {
    let links = nix::ifaddrs::getifaddrs().into_iter().flatten();
    let mut addresses: Vec<_> = links
        .filter(|link| !INNER_LINKS.iter().any(|inner| link.interface_name.starts_with(inner)))
        .filter_map(|link| Some(link.address?.as_sockaddr_in()?.ip()))
        .filter(|address| !address.is_loopback() && !address.is_link_local())
        .map(IpAddr::V4)
        .collect();
    let first = source_for((ELSEWHERE, 1).into());
    addresses.sort_by_key(|address| Some(*address) != first);
    addresses
}
