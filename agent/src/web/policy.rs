//! Where an image may be downloaded from. Whoever can state a volume can read what its URL returns, and the request
//! comes from the node itself.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use hostler_drivers::Fault;
use hostler_model::assigned::Assignment;
use hostler_model::perimeter::Access;

use crate::plan::surroundings::{self, Seen};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    pub access: Access,
    cluster: BTreeSet<IpAddr>,
    nfs_servers: BTreeSet<SocketAddr>,
}

impl Policy {
    pub fn new(assignment: &Assignment, seen: &Seen) -> Self {
        let surroundings = surroundings::of(assignment, seen);
        let access =
            assignment.perimeter.as_ref().map(|perimeter| perimeter.access.clone()).unwrap_or_default();
        Self { access, cluster: surroundings.cluster, nfs_servers: surroundings.nfs_servers }
    }

    /// `own` are the addresses of the host's links.
    pub fn check(&self, target: SocketAddr, own: &[IpAddr]) -> Result<(), Fault> {
        let address = target.ip().to_canonical();
        let (is_link_local, is_this_host) = match address {
            IpAddr::V4(address) => (address.is_link_local(), address.octets()[0] == 0),
            IpAddr::V6(address) => (address.is_unicast_link_local(), address.is_unspecified()),
        };
        let what = match address {
            _ if self.access.downloads.iter().any(|opening| opening.admits(target)) => return Ok(()),
            _ if is_this_host || address.is_loopback() || own.contains(&address) => "the node itself",
            _ if is_link_local => "a link-local address",
            _ if self.cluster.contains(&address) => "one of the cluster's own hosts",
            _ if self.nfs_servers.contains(&SocketAddr::new(address, target.port())) => {
                "the server of a share"
            }
            _ => return Ok(()),
        };
        Err(Fault::lasting(format!(
            "it leads to {target}, which is {what}; an admin can allow that with `access.downloads` in scheduler.toml"
        )))
    }
}

pub fn own_addresses() -> Result<Vec<IpAddr>, Fault> {
    let links = nix::ifaddrs::getifaddrs()
        .map_err(|error| Fault::passing(format!("cannot list the node's addresses: {error}")))?;
    let ip = |address: nix::sys::socket::SockaddrStorage| {
        address
            .as_sockaddr_in()
            .map(|v4| v4.ip().into())
            .or_else(|| address.as_sockaddr_in6().map(|v6| v6.ip().into()))
    };
    Ok(links.filter_map(|link| ip(link.address?)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nothing is sent.
    #[test]
    fn the_node_the_cluster_and_link_local_addresses_are_closed_unless_opened() {
        let policy = Policy {
            access: Access {
                downloads: vec!["192.0.2.2:8080".to_owned().try_into().unwrap()],
                ..Access::default()
            },
            cluster: [[192, 0, 2, 2].into()].into(),
            nfs_servers: ["192.0.2.50:2049".parse().unwrap()].into(),
        };
        for (target, refusal) in [
            ("127.9.9.9:80", Some("the node itself")),
            ("0.0.0.0:80", Some("the node itself")),
            ("[::]:80", Some("the node itself")),
            ("[::ffff:127.0.0.1]:80", Some("the node itself")),
            ("192.0.2.11:80", Some("the node itself")),
            ("169.254.1.1:80", Some("link-local")),
            ("[fe80::1]:80", Some("link-local")),
            ("192.0.2.2:2379", Some("own hosts")),
            ("192.0.2.50:2049", Some("a share")),
            ("192.0.2.2:8080", None),
            ("192.0.2.50:80", None),
        ] {
            let fault = policy.check(target.parse().unwrap(), &[[192, 0, 2, 11].into()]).err();
            assert_eq!(fault.is_some(), refusal.is_some(), "{target}");
            assert!(fault.zip(refusal).is_none_or(|(fault, why)| fault.message.contains(why)), "{target}");
        }
    }
}
