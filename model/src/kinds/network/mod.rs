//! Networks.

mod range;
mod subnet;

use std::fmt::{self, Display};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use range::AddressRange;
pub use subnet::{Dhcp, Route, Subnet};

use super::{Objection, Type};
use crate::capability::{Capabilities, Capability};
use crate::document::Node;
use crate::fields::Shape::{Integer, List, Map, Text};
use crate::fields::{self, Fields, Object, Table, field, keys_of};
use crate::limits;
use crate::problem::{Invalid, Problem, invalid, list, quote};
use crate::value::{Family, VlanSet};

/// The UDP port of VXLAN networks.
pub const VXLAN_PORT: u16 = 4789;
/// The UDP port of VLAN networks that are carried over VXLAN, where a VLAN id cannot meet an equal VNI.
pub const CARRIED_VLAN_PORT: u16 = 8472;
/// The UDP port of WireGuard, which carries both where the cluster encrypts its overlays.
pub const WIREGUARD_PORT: u16 = 7447;

/// The largest MTU of an overlay whose packets are not fragmented on a link with the MTU `link`.
pub fn overlay_mtu(link: u32, underlay: Family, is_encrypted: bool) -> u32 {
    const UDP: u32 = 8;
    /// VXLAN's header, and that of the guest's frame.
    const VXLAN: u32 = 8 + 14;
    const WIREGUARD: u32 = 32;
    let ip = |family| if family == Family::V4 { 20 } else { 40 };
    let payload = link.saturating_sub(ip(underlay) + UDP);
    if !is_encrypted {
        return payload.saturating_sub(VXLAN);
    }
    // WireGuard pads to a multiple of 16, and the tunnel inside it runs over IPv6.
    (payload.saturating_sub(WIREGUARD) / 16 * 16).saturating_sub(ip(Family::V6) + UDP + VXLAN)
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    pub segment: Segment,
    pub subnets: Vec<Subnet>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mtu: Option<u32>,
}

pub(crate) const KEYS: Table = keys_of!(Network {
    segment: [],
    subnets: [field(
        "subnets",
        List(&Map(&[subnet::KEYS, subnet::ROUTING_KEYS])),
        "Where NICs get their addresses."
    )],
    mtu: [field("mtu", Integer, "For the links, the taps, the guests and DHCP alike.")],
});

pub(crate) const VLAN_KEYS: Table = &[field("parameters", Map(&[VLAN_PARAMETERS]), "Which VLAN.").required()];
pub(crate) const FLAT_KEYS: Table =
    &[field("parameters", Map(&[FLAT_PARAMETERS]), "Which bridge.").required()];
pub(crate) const VXLAN_KEYS: Table =
    &[field("parameters", Map(&[VXLAN_PARAMETERS]), "Which VNI.").required()];
pub(crate) const NAT_KEYS: Table = &[field("parameters", Map(&[]), "A NAT network has none.")];
const VLAN_PARAMETERS: Table = &[field("vlan_id", Integer, "1 to 4094.").required()];
const FLAT_PARAMETERS: Table = &[field("bridge", Text, "A bridge that the host has.").required()];
const VXLAN_PARAMETERS: Table = &[field("vni", Integer, "1 to 16777215.").required()];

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
    /// Whether two networks with this segment would be one and the same wire.
    pub fn is_exclusive(&self) -> bool {
        *self != Self::Nat
    }

    pub fn r#type(&self) -> Type {
        match self {
            Self::Vlan(_) => Type::Vlan,
            Self::Flat(_) => Type::Flat,
            Self::Vxlan(_) => Type::Vxlan,
            Self::Nat => Type::Nat,
        }
    }

    fn read(fields: &Fields<'_>, r#type: Type) -> fields::Result<Self> {
        let parameter = |table: Table, name| {
            Fields::of(fields.need("parameters")?, "set of parameters", &[table])?.need(name)
        };
        Ok(match r#type {
            Type::Vlan => {
                Self::Vlan(parameter(VLAN_PARAMETERS, "vlan_id")?.integer("vlan_id", VlanSet::IDS)?)
            }
            Type::Vxlan => Self::Vxlan(parameter(VXLAN_PARAMETERS, "vni")?.integer("vni", 1..=0xff_ffff)?),
            Type::Flat => Self::Flat(bridge(parameter(FLAT_PARAMETERS, "bridge")?)?),
            Type::Nat => {
                fields.read("parameters", |node| Fields::of(node, "set of parameters", &[]))?;
                Self::Nat
            }
            Type::Vm
            | Type::FileVolume
            | Type::SharedVolume
            | Type::Nic
            | Type::Share
            | Type::Repository
            | Type::BackupPolicy
            | Type::Firewall
            | Type::Project => {
                return Err(Problem::at(fields.at, format!("a {type} is not a network")));
            }
        })
    }

    fn parameters(&self) -> Value {
        match self {
            Self::Vlan(id) => json!({"vlan_id": id}),
            Self::Flat(bridge) => json!({"bridge": bridge}),
            Self::Vxlan(vni) => json!({"vni": vni}),
            Self::Nat => Value::Null,
        }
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

impl Network {
    pub(crate) fn read(fields: &Fields<'_>, r#type: Type) -> fields::Result<Self> {
        let segment = Segment::read(fields, r#type)?;
        let mut subnets: Vec<Subnet> = Vec::new();
        for node in fields.list("subnets", limits::SUBNETS)? {
            let new = subnet::read(node, segment == Segment::Nat)?;
            if let Some(old) = subnets.iter().find(|old| old.overlaps(&new)) {
                let message =
                    format!("{} overlaps {} in the same network; keep them apart", new.cidr, old.cidr);
                return Err(node.problem(message));
            }
            subnets.push(new);
        }
        if segment == Segment::Nat && subnets.is_empty() {
            let message = "a NAT network needs a subnet; add `subnets: [{cidr: 10.10.0.0/24}]`";
            return Err(Problem::at(fields.at, message));
        }
        let least = if subnets.iter().any(|subnet| subnet.family() == Family::V6) { 1280 } else { 576 };
        Ok(Self { segment, subnets, mtu: fields.read("mtu", |node| node.integer("mtu", least..=65_000))? })
    }

    pub(super) fn write(&self, object: Object) -> Object {
        let Self { segment, subnets, mtu } = self;
        object.with("parameters", &segment.parameters()).with("mtu", mtu).with("subnets", subnets)
    }

    pub(super) fn check_edit(&self, new: &Self, title: &dyn Display) -> Result<(), Objection> {
        let Self { segment, subnets: _, mtu: _ } = self;
        let was = segment.r#type();
        if was == new.segment.r#type() {
            return Ok(());
        }
        Err(("type", format!("{title} is a {was} with VMs on it; make a new network, and move their NICs")))
    }

    pub(super) fn capabilities(&self) -> Capabilities {
        let Self { segment, subnets, mtu: _ } = self;
        Capability::Perimeter.when(*segment == Segment::Nat)
            | subnets.iter().map(Subnet::capabilities).collect()
    }

    pub fn subnet_of(&self, address: IpAddr) -> Option<&Subnet> {
        self.subnets.iter().find(|subnet| subnet.cidr.contains(&address))
    }

    /// Whether a NIC on this network, called `name`, may have the address.
    pub fn admits(&self, address: IpAddr, name: &dyn fmt::Display) -> Result<(), Invalid> {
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

/// The kernel's rule for a link's name.
fn bridge(node: &Node) -> fields::Result<String> {
    let name = node.trimmed()?;
    let forbidden = |c: char| c == '/' || c == ':' || c.is_whitespace() || c.is_control();
    if !(1..=15).contains(&name.len()) || name == "." || name == ".." || name.contains(forbidden) {
        let remedy = "a link's name has at most 15 bytes, and no space, `/` or `:`";
        return Err(node.problem(format!("{} cannot be a bridge; {remedy}", quote(&name))));
    }
    Ok(name)
}
