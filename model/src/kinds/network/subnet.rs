//! A network's subnets, where its NICs get their addresses.

use std::fmt;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::document::{self, Node};
use crate::fields::Shape::{Either, Flag, List, Map, Text};
use crate::fields::{self, Fields, Object, Result, Secrets, Table, Written, field, keys_of};
use crate::limits;
use crate::problem::quote;
use crate::value::plain;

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

pub(super) const KEYS: Table = keys_of!(Subnet {
    cidr: [field("cidr", Text, "An IPv4 network, such as `192.168.0.0/24`.").required()],
    dhcp: [field(
        "dhcp",
        Either(&[Flag, Map(&[DHCP_KEYS, ROUTING_KEYS])]),
        "Makes nodes answer their guests' DHCP requests.",
    )],
    gateway: [],
    nameservers: [],
});

/// These may stand in the subnet, or inside its `dhcp`.
pub(super) const ROUTING_KEYS: Table = &[
    field("gateway", Text, "The guests' default route."),
    field("nameservers", List(&Text), "The guests' DNS servers."),
];

const DHCP_KEYS: Table =
    keys_of!(Dhcp { range: [field("range", Text, "`FIRST-LAST`. The default is the whole subnet.")] });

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
    pub fn overlaps(&self, other: &Self) -> bool {
        self.cidr.contains(&other.cidr) || other.cidr.contains(&self.cidr)
    }

    /// Where addresses are allocated from.
    pub fn pool(&self) -> AddressRange {
        self.dhcp.map_or_else(|| AddressRange::hosts_of(self.cidr), |dhcp| dhcp.range)
    }

    /// Whether the address belongs to the gateway or a name server, and so is never allocated unasked.
    pub fn reserves(&self, address: Ipv4Addr) -> bool {
        self.gateway == Some(address) || self.nameservers.contains(&address)
    }
}

impl Written for Subnet {
    fn written(&self, secrets: Secrets) -> Value {
        let Self { cidr, gateway, nameservers, dhcp } = self;
        let with_routing = |object: Object| object.with("gateway", gateway).with("nameservers", nameservers);
        let object = Object::new(secrets).with("cidr", cidr);
        match dhcp {
            Some(Dhcp { range }) => {
                let dhcp = with_routing(Object::new(secrets).with("range", &range.to_string()));
                object.with("dhcp", &Value::from(dhcp)).into()
            }
            None => with_routing(object).into(),
        }
    }
}

pub(super) fn read(node: &Node, nat: bool) -> Result<Subnet> {
    let outer = Fields::of(node, "subnet", &[KEYS, ROUTING_KEYS])?;
    let cidr = cidr(outer.need("cidr")?)?;
    let hosts = AddressRange::hosts_of(cidr);
    // On a NAT network no other server could answer, so DHCP is on unless it is turned off.
    let (enabled, inner) = match outer.get("dhcp") {
        Some(dhcp) if dhcp.is_map() => (true, Some(Fields::of(dhcp, "dhcp", &[DHCP_KEYS, ROUTING_KEYS])?)),
        Some(dhcp) => (dhcp.flag()?, None),
        None => (nat, None),
    };
    if nat && !enabled {
        return Err(outer.need("dhcp")?.problem("a NAT network always has DHCP; remove this"));
    }
    let holder = |name| match inner.as_ref().filter(|inner| inner.get(name).is_some()) {
        Some(_) if outer.get(name).is_some() => Err(document::repeated(name, outer.need(name)?.at)),
        inner => Ok(inner.unwrap_or(&outer)),
    };
    let gateway = holder("gateway")?.read("gateway", |node| inside(node, node.address()?, cidr))?;
    let nameservers = holder("nameservers")?.list("nameservers", limits::NAMESERVERS)?;
    let range = holder("range")?.read("range", |node| range(node, cidr))?.unwrap_or(hosts);
    Ok(Subnet {
        cidr,
        gateway: gateway.or(nat.then_some(hosts.first)),
        nameservers: nameservers.iter().map(Node::address).collect::<Result<_>>()?,
        dhcp: enabled.then_some(Dhcp { range }),
    })
}

fn cidr(node: &Node) -> Result<Ipv4Net> {
    let text = plain(node.text()?);
    let malformed =
        || node.problem(format!("{} is not a subnet; write one such as `192.168.0.0/24`", quote(&text)));
    let (address, prefix) = text.split_once('/').ok_or_else(malformed)?;
    let address = fields::address(address).map_err(|invalid| node.problem(invalid))?;
    let cidr = match prefix.trim().parse() {
        Ok(length) => Ipv4Net::new(address, length).ok(),
        Err(_) => prefix.trim().parse().ok().and_then(|mask| Ipv4Net::with_netmask(address, mask).ok()),
    };
    let cidr = cidr.ok_or_else(malformed)?;
    if cidr != cidr.trunc() {
        return Err(node
            .problem(format!("{cidr} is a host's address, not a subnet; did you mean `{}`?", cidr.trunc())));
    }
    let unusable = matches!(address.octets()[0], 0 | 127 | 224..);
    if unusable || !(8..=31).contains(&cidr.prefix_len()) {
        return Err(node.problem(format!("guests cannot use {cidr}; choose a unicast subnet from /8 to /31")));
    }
    Ok(cidr)
}

fn inside(node: &Node, address: Ipv4Addr, cidr: Ipv4Net) -> Result<Ipv4Addr> {
    let hosts = AddressRange::hosts_of(cidr);
    if !hosts.contains(address) {
        return Err(node.problem(format!(
            "{address} is outside the hosts of subnet {cidr}; choose an address in {hosts}"
        )));
    }
    Ok(address)
}

fn range(node: &Node, cidr: Ipv4Net) -> Result<AddressRange> {
    let text = plain(node.text()?);
    let Some((first, last)) = text.split_once('-') else {
        return Err(node.problem(format!(
            "{} is not a range; write `FIRST-LAST`, with both addresses in full",
            quote(&text)
        )));
    };
    let end = |text| inside(node, fields::address(text).map_err(|invalid| node.problem(invalid))?, cidr);
    let range = AddressRange { first: end(first)?, last: end(last)? };
    if range.first > range.last {
        return Err(node.problem(format!("the range {range} runs backwards; put the lower address first")));
    }
    Ok(range)
}
