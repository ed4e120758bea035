//! Works out the addresses of the hosts around this node, from its assignment and from what it has seen itself.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use hostler_drivers::network::{Resolver, Surroundings};
use hostler_model::assigned::Assignment;
use hostler_model::kinds::ShareSource;
use hostler_model::kinds::share::nfs::NFS_PORT;
use hostler_model::perimeter::{NFS_HELPER_PORTS, Perimeter};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Seen {
    /// Every address that a scheduler's name has been seen to have.
    pub schedulers: BTreeSet<IpAddr>,
    /// What each name last resolved to.
    pub names: BTreeMap<String, BTreeSet<IpAddr>>,
    /// The servers of the host's NFS mounts.
    pub mounted: Vec<SocketAddr>,
    pub resolver: Resolver,
}

impl Seen {
    /// A name that cannot be resolved just now keeps its addresses.
    pub fn update(&mut self, new: Self) {
        self.schedulers.extend(new.schedulers);
        self.names.extend(new.names);
        self.mounted = new.mounted;
        self.resolver = new.resolver;
    }

    fn addresses(&self, host: &str) -> Vec<IpAddr> {
        host.parse().map_or_else(
            |_| self.names.get(host).into_iter().flatten().copied().collect(),
            |address| vec![address],
        )
    }
}

/// The servers of the node's own shares are known even when an older scheduler sends no perimeter.
fn share_servers(assignment: &Assignment) -> impl Iterator<Item = (&str, u16)> {
    let own = assignment.shares.iter().map(|share| &share.source).filter_map(ShareSource::server);
    let all = assignment.perimeter.iter().flat_map(|perimeter| &perimeter.share_servers);
    own.chain(all.map(|(host, port)| (host.as_str(), *port)))
}

/// The hosts that an assignment gives by name.
pub fn names(assignment: &Assignment) -> BTreeSet<String> {
    let control_plane =
        assignment.perimeter.iter().flat_map(|perimeter| &perimeter.control_plane).map(String::as_str);
    let hosts = share_servers(assignment).map(|(host, _)| host).chain(control_plane);
    hosts.filter(|host| host.parse::<IpAddr>().is_err()).map(str::to_owned).collect()
}

pub fn of(assignment: &Assignment, seen: &Seen) -> Surroundings {
    let none = Perimeter::default();
    let perimeter = assignment.perimeter.as_deref().unwrap_or(&none);
    let named = share_servers(assignment).flat_map(|(host, port)| {
        seen.addresses(host).into_iter().map(move |address| SocketAddr::new(address, port))
    });
    let servers: Vec<_> = named.chain(seen.mounted.iter().copied()).collect();
    let with_helpers = |server: &SocketAddr| {
        let address = server.ip();
        let ports = NFS_HELPER_PORTS.into_iter().chain([NFS_PORT, server.port()]);
        ports.map(move |port| SocketAddr::new(address, port))
    };
    let mut depended_on = BTreeMap::new();
    depended_on.extend(seen.resolver.servers.iter().map(|server| (*server, "its name server")));
    depended_on.extend(servers.iter().map(|server| (server.ip(), "the server of a share")));
    depended_on.extend(perimeter.nodes.iter().map(|node| (*node, "another node")));
    depended_on.extend(seen.schedulers.iter().map(|scheduler| (*scheduler, "the scheduler")));
    let control_plane = perimeter.control_plane.iter().flat_map(|host| seen.addresses(host));
    let known = perimeter.nodes.iter().chain(&perimeter.other_addresses).chain(&seen.schedulers).copied();
    Surroundings {
        depended_on,
        cluster: known.chain(control_plane).collect(),
        nfs_servers: servers.iter().flat_map(with_helpers).collect(),
        forwards: perimeter.forwards.clone(),
        openings: perimeter.access.nat_guests.clone(),
        resolver: seen.resolver.clone(),
    }
}
