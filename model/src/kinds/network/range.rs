//! Ranges of addresses.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// The addresses from `first` to `last`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressRange {
    pub first: IpAddr,
    pub last: IpAddr,
}

impl AddressRange {
    /// The addresses of `cidr` that a host can have. The first of an IPv6 subnet stands for all its routers.
    pub fn hosts_of(cidr: IpNet) -> Self {
        let mut hosts = cidr.hosts();
        if matches!(cidr, IpNet::V6(cidr) if cidr.prefix_len() < 127) {
            hosts.next();
        }
        let first = hosts.next().unwrap_or(cidr.addr());
        Self { first, last: hosts.next_back().unwrap_or(first) }
    }

    pub fn contains(self, address: IpAddr) -> bool {
        (self.first..=self.last).contains(&address)
    }

    pub fn iter(self) -> impl Iterator<Item = IpAddr> {
        let next = move |address: &IpAddr| {
            (*address < self.last).then(|| match address {
                IpAddr::V4(address) => Ipv4Addr::from_bits(address.to_bits() + 1).into(),
                IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() + 1).into(),
            })
        };
        std::iter::successors(Some(self.first), next)
    }
}

impl fmt::Display for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.first, self.last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hosts_of_a_subnet_leave_out_its_special_addresses() {
        for (cidr, hosts) in [
            ("10.0.0.0/24", "10.0.0.1-10.0.0.254"),
            ("10.0.0.0/31", "10.0.0.0-10.0.0.1"),
            ("10.0.0.7/32", "10.0.0.7-10.0.0.7"),
            ("fd00::/64", "fd00::1-fd00::ffff:ffff:ffff:ffff"),
            ("fd00::/127", "fd00::-fd00::1"),
            ("fd00::7/128", "fd00::7-fd00::7"),
        ] {
            assert_eq!(AddressRange::hosts_of(cidr.parse().unwrap()).to_string(), hosts);
        }
    }
}
