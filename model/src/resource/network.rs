//! Networks, their subnets, and the NICs on them.

use std::{fmt, net::Ipv4Addr};

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use super::Type;
use crate::problem::{Invalid, invalid, list};
use crate::value::{MacAddr, keyword};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    pub segment: Segment,
    pub subnets: Vec<Subnet>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u32>,
}

/// What carries a network's frames.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Segment {
    Vlan(u16),
    Flat(String),
    Vxlan(u32),
    Nat,
}

impl Segment {
    pub fn r#type(&self) -> Type {
        match self {
            Self::Vlan(_) => Type::Vlan,
            Self::Flat(_) => Type::Flat,
            Self::Vxlan(_) => Type::Vxlan,
            Self::Nat => Type::Nat,
        }
    }

    /// Whether two networks with this segment would be one and the same wire.
    pub fn is_exclusive(&self) -> bool {
        *self != Self::Nat
    }
}

impl fmt::Display for Segment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Vlan(id) => write!(f, "VLAN {id}"),
            Self::Flat(bridge) => write!(f, "bridge {bridge}"),
            Self::Vxlan(vni) => write!(f, "VNI {vni}"),
            Self::Nat => f.write_str("NAT"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subnet {
    pub cidr: Ipv4Net,
    /// On a NAT network this is the node's own address, and always present.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<Ipv4Addr>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nameservers: Vec<Ipv4Addr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dhcp: Option<Dhcp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dhcp {
    pub range: AddressRange,
}

/// The addresses from `first` to `last`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AddressRange {
    pub first: Ipv4Addr,
    pub last: Ipv4Addr,
}

impl AddressRange {
    /// The addresses of `cidr` that a host can have.
    pub fn hosts_of(cidr: Ipv4Net) -> Self {
        let mut hosts = cidr.hosts();
        let first = hosts.next().unwrap_or(cidr.addr());
        Self { first, last: hosts.next_back().unwrap_or(first) }
    }

    pub fn contains(self, address: Ipv4Addr) -> bool {
        (self.first..=self.last).contains(&address)
    }
}

impl fmt::Display for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.first, self.last)
    }
}

impl Subnet {
    /// Where addresses are allocated from.
    pub fn pool(&self) -> AddressRange {
        self.dhcp.map_or_else(|| AddressRange::hosts_of(self.cidr), |dhcp| dhcp.range)
    }

    /// Whether the address belongs to the gateway or a name server, and so is never allocated unasked.
    pub fn reserves(&self, address: Ipv4Addr) -> bool {
        self.gateway == Some(address) || self.nameservers.contains(&address)
    }
}

impl Network {
    pub fn subnet_of(&self, address: Ipv4Addr) -> Option<&Subnet> {
        self.subnets.iter().find(|subnet| subnet.cidr.contains(&address))
    }

    /// Whether a NIC on this network, called `name`, may have the address.
    pub fn admits(&self, address: Ipv4Addr, name: &dyn fmt::Display) -> Result<(), Invalid> {
        let Some(subnet) = self.subnet_of(address) else {
            if self.subnets.is_empty() {
                invalid!(
                    "{address} is outside network \"{name}\", which has no subnet; add one to the network"
                );
            }
            let cidrs = list(self.subnets.iter().map(|subnet| subnet.cidr));
            invalid!("{address} is outside the subnets of network \"{name}\"; choose an address in {cidrs}");
        };
        let hosts = AddressRange::hosts_of(subnet.cidr);
        if !hosts.contains(address) {
            invalid!(
                "{address} is the network or broadcast address of {}; choose one in {hosts}",
                subnet.cidr
            );
        }
        if self.segment == Segment::Nat && subnet.gateway == Some(address) {
            invalid!("{address} is taken by the node, as the gateway of network \"{name}\"; choose another");
        }
        Ok(())
    }
}

keyword! {
    /// Whether a NIC is plugged into the VM that lists it.
    #[derive(Default)]
    NicStatus, "status" {
        #[default]
        Attached = "attached",
        Detached = "detached",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Nic<R> {
    pub status: NicStatus,
    pub network: R,
    /// Empty asks for one to be allocated.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ip_addresses: Vec<Ipv4Addr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hw_addr: Option<MacAddr>,
    pub anti_spoofing: bool,
}
