//! This host's own addresses: those that other hosts reach it at, and the paths of its Unix sockets.

use std::fs::File;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use nix::sys::socket::SockaddrStorage;

/// Links that lead to guests and containers. Every host has the same addresses on them.
const INNER_LINKS: [&str; 7] = ["hsb", "hsw", "virbr", "docker", "lxcbr", "podman", "cni"];
/// Addresses that are set aside for examples, so only a default route leads to them.
const ELSEWHERE: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(203, 0, 113, 1)),
    IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0xffff, 0, 0, 0, 0, 1)),
];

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

/// IPv4 comes before IPv6, and within each the address of the default route comes first.
pub fn addresses() -> Vec<IpAddr> {
    let links = nix::ifaddrs::getifaddrs().into_iter().flatten();
    let routable = |address: SockaddrStorage| match (address.as_sockaddr_in(), address.as_sockaddr_in6()) {
        (Some(own), _) if !own.ip().is_link_local() => Some(IpAddr::V4(own.ip())),
        (_, Some(own)) if !own.ip().is_unicast_link_local() => Some(IpAddr::V6(own.ip())),
        _ => None,
    };
    let mut addresses: Vec<_> = links
        .filter(|link| !INNER_LINKS.iter().any(|inner| link.interface_name.starts_with(inner)))
        .filter_map(|link| routable(link.address?))
        .filter(|address| !address.is_loopback())
        .collect();
    let first = ELSEWHERE.map(|far| source_for((far, 1).into()));
    addresses.sort_by_key(|address| (address.is_ipv6(), !first.contains(&Some(*address))));
    addresses
}
