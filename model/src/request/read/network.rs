//! Reads networks and NICs.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use super::dependency::{self, Dependency};
use super::node::{self, Fields, Result};
use crate::document::{self, Node};
use crate::limits;
use crate::problem::{Problem, quote};
use crate::request::fields::{self, Table};
use crate::request::origin::Origin;
use crate::resource::{AddressRange, Dhcp, Network, Nic, Segment, Subnet, Type};
use crate::value::{Reference, VlanSet, plain};

pub(super) fn nic(
    fields: &Fields<'_>,
    dependencies: &[Dependency],
    origin: &mut Origin,
) -> Result<Nic<Reference>> {
    let network = match dependency::single(fields, "network", dependencies, origin)? {
        Some(network) => network,
        None => fields.need("network")?.parse()?,
    };
    let mut ip_addresses = Vec::new();
    for (index, node) in fields.list("ip_addresses", limits::NIC_ADDRESSES)?.iter().enumerate() {
        let address = node.address()?;
        if ip_addresses.contains(&address) {
            return Err(node.problem(format!("{address} is listed twice; keep one")));
        }
        ip_addresses.push(address);
        origin.note(format!("ip_addresses.{index}"), node.at);
    }
    Ok(Nic {
        status: fields.read("status", Node::parse)?.unwrap_or_default(),
        network,
        ip_addresses,
        hw_addr: fields.read("hw_addr", Node::parse)?,
        anti_spoofing: fields.read("anti_spoofing", Node::flag)?.unwrap_or(true),
    })
}

pub(super) fn network(fields: &Fields<'_>, r#type: Type) -> Result<Network> {
    let parameter = |table: Table, name| {
        Fields::of(fields.need("parameters")?, "set of parameters", &[table])?.need(name)
    };
    let segment = match r#type {
        Type::Vlan => {
            Segment::Vlan(parameter(fields::VLAN_PARAMETERS, "vlan_id")?.integer("vlan_id", VlanSet::IDS)?)
        }
        Type::Vxlan => {
            Segment::Vxlan(parameter(fields::VXLAN_PARAMETERS, "vni")?.integer("vni", 1..=0xff_ffff)?)
        }
        Type::Flat => Segment::Flat(bridge(parameter(fields::FLAT_PARAMETERS, "bridge")?)?),
        _ => {
            fields.read("parameters", |node| Fields::of(node, "set of parameters", &[]))?;
            Segment::Nat
        }
    };
    let mut subnets: Vec<Subnet> = Vec::new();
    for node in fields.list("subnets", limits::SUBNETS)? {
        let new = subnet(node, segment == Segment::Nat)?;
        if let Some(old) =
            subnets.iter().find(|old| old.cidr.contains(&new.cidr) || new.cidr.contains(&old.cidr))
        {
            return Err(node.problem(format!(
                "{} overlaps {} in the same network; keep them apart",
                new.cidr, old.cidr
            )));
        }
        subnets.push(new);
    }
    if segment == Segment::Nat && subnets.is_empty() {
        return Err(Problem::at(
            fields.at,
            "a NAT network needs a subnet; add `subnets: [{cidr: 10.10.0.0/24}]`",
        ));
    }
    Ok(Network { segment, subnets, mtu: fields.read("mtu", |node| node.integer("mtu", 576..=65_000))? })
}

/// The kernel's rule for a link's name.
fn bridge(node: &Node) -> Result<String> {
    let name = node.trimmed()?;
    let forbidden = |c: char| c == '/' || c == ':' || c.is_whitespace() || c.is_control();
    if !(1..=15).contains(&name.len()) || name == "." || name == ".." || name.contains(forbidden) {
        let remedy = "a link's name has at most 15 bytes, and no space, `/` or `:`";
        return Err(node.problem(format!("{} cannot be a bridge; {remedy}", quote(&name))));
    }
    Ok(name)
}

fn subnet(node: &Node, nat: bool) -> Result<Subnet> {
    let outer = Fields::of(node, "subnet", &[fields::SUBNET, fields::ROUTING])?;
    let cidr = cidr(outer.need("cidr")?)?;
    let hosts = AddressRange::hosts_of(cidr);
    // On a NAT network no other server could answer, so DHCP is on unless it is turned off.
    let (enabled, inner) = match outer.get("dhcp") {
        Some(dhcp) if dhcp.is_map() => {
            (true, Some(Fields::of(dhcp, "dhcp", &[fields::DHCP, fields::ROUTING])?))
        }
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
    let address = node::address(address).map_err(|invalid| node.problem(invalid))?;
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
    let end = |text| inside(node, node::address(text).map_err(|invalid| node.problem(invalid))?, cidr);
    let range = AddressRange { first: end(first)?, last: end(last)? };
    if range.first > range.last {
        return Err(node.problem(format!("the range {range} runs backwards; put the lower address first")));
    }
    Ok(range)
}
