//! A network's subnets, where its NICs get their addresses, and what guests are told beside those.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::AddressRange;
use crate::capability::{Capabilities, Capability};
use crate::document::{self, Node};
use crate::fields::Shape::{Either, Flag, List, Map, Text};
use crate::fields::{self, Fields, Object, Result, Secrets, Table, Written, field, keys_of, written_as_json};
use crate::limits;
use crate::problem::quote;
use crate::value::{Family, OverlayKey, is_link_local_v6, plain};

/// Every address in it is of the family of its `cidr`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subnet {
    pub cidr: IpNet,
    /// On a NAT network this is the node's own address, and always present. Elsewhere it may lie outside `cidr`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<IpAddr>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nameservers: Vec<IpAddr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dhcp: Option<Dhcp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub search: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<Route>,
}

pub(super) const KEYS: Table = keys_of!(Subnet {
    cidr: [field("cidr", Text, "An IPv4 or IPv6 network, such as `192.168.0.0/24`.").required()],
    dhcp: [field(
        "dhcp",
        Either(&[Flag, Map(&[DHCP_KEYS, ROUTING_KEYS])]),
        "Makes nodes answer their guests' DHCP requests, and for IPv6 send router advertisements.",
    )],
    gateway: [],
    nameservers: [],
    domain: [],
    search: [],
    routes: [],
});

/// These may stand in the subnet, or inside its `dhcp`.
pub(super) const ROUTING_KEYS: Table = &[
    field("gateway", Text, "The guests' default route. It may lie outside the subnet."),
    field("nameservers", List(&Text), "The guests' DNS servers."),
    field("domain", Text, "The guests' DNS domain."),
    field("search", List(&Text), "The domains in which a short name is looked up. The default is `domain`.")
        .or(&["search_domains"]),
    field("routes", List(&Map(&[ROUTE_KEYS])), "The guests' routes beside the default one."),
];

const DHCP_KEYS: Table =
    keys_of!(Dhcp { range: [field("range", Text, "`FIRST-LAST`. The default is the whole subnet.")] });

const ROUTE_KEYS: Table = keys_of!(Route {
    to: [field("to", Text, "A subnet, or one address.").required()],
    via: [field("via", Text, "The router that leads there.").required()],
});

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dhcp {
    pub range: AddressRange,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    pub to: IpNet,
    pub via: IpAddr,
}

written_as_json!(Route);

impl Subnet {
    /// A subnet with nothing but its addresses.
    pub fn bare(cidr: IpNet) -> Self {
        Self {
            cidr,
            gateway: None,
            nameservers: Vec::new(),
            dhcp: None,
            domain: None,
            search: Vec::new(),
            routes: Vec::new(),
        }
    }

    pub fn family(&self) -> Family {
        Family::of(self.cidr.addr())
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.cidr.contains(&other.cidr) || other.cidr.contains(&self.cidr)
    }

    /// Where addresses are allocated from.
    pub fn pool(&self) -> AddressRange {
        self.dhcp.map_or_else(|| AddressRange::hosts_of(self.cidr), |dhcp| dhcp.range)
    }

    /// The gateway, and the routers that the routes name.
    pub fn routers(&self) -> impl Iterator<Item = IpAddr> {
        self.gateway.into_iter().chain(self.routes.iter().map(|route| route.via))
    }

    /// Whether the address belongs to a router or a name server, and so is never allocated unasked.
    pub fn reserves(&self, address: IpAddr) -> bool {
        self.routers().any(|router| router == address) || self.nameservers.contains(&address)
    }

    /// The gateway, if a guest has to be told that it is on its link.
    pub fn outside_gateway(&self) -> Option<IpAddr> {
        self.gateway.filter(|gateway| !self.cidr.contains(gateway) && !is_link_local_v6(*gateway))
    }

    pub fn search_list(&self) -> &[String] {
        if self.search.is_empty() { self.domain.as_slice() } else { &self.search }
    }

    pub(super) fn capabilities(&self) -> Capabilities {
        let Self { cidr, gateway: _, nameservers: _, dhcp: _, domain: _, search: _, routes } = self;
        let has_routing =
            !self.search_list().is_empty() || !routes.is_empty() || self.outside_gateway().is_some();
        Capability::Ipv6.when(cidr.addr().is_ipv6()) | Capability::Routes.when(has_routing)
    }
}

impl Written for Subnet {
    fn written(&self, secrets: Secrets) -> Value {
        let Self { cidr, gateway, nameservers, dhcp, domain, search, routes } = self;
        let with_routing = |object: Object| {
            object
                .with("gateway", gateway)
                .with("nameservers", nameservers)
                .with("domain", domain)
                .with("search", search)
                .with("routes", routes)
        };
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
    let cidr = cidr(outer.need("cidr")?, nat)?;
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
    let gateway =
        holder("gateway")?.read("gateway", |node| gateway(node, cidr, nat))?.or(nat.then_some(hosts.first));
    let nameservers = holder("nameservers")?.list("nameservers", limits::NAMESERVERS)?;
    let range = holder("range")?.read("range", |node| range(node, cidr))?.unwrap_or(hosts);
    let routes = holder("routes")?.list("routes", limits::ROUTES)?;
    Ok(Subnet {
        cidr,
        gateway,
        nameservers: nameservers
            .iter()
            .map(|node| of_family(node, node.address()?, cidr))
            .collect::<Result<_>>()?,
        dhcp: enabled.then_some(Dhcp { range }),
        domain: holder("domain")?.read("domain", domain)?,
        search: search(holder("search")?)?,
        routes: routes.iter().map(|node| route(node, cidr, gateway)).collect::<Result<_>>()?,
    })
}

fn is_unicast(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => !matches!(address.octets()[0], 0 | 127 | 224..),
        IpAddr::V6(address) => !matches!(address.octets()[0], 0 | 0xff),
    }
}

fn cidr(node: &Node, nat: bool) -> Result<IpNet> {
    let cidr = node.cidr()?;
    let shortest = if cidr.addr().is_ipv4() { 8 } else { 32 };
    // The node takes one address of a NAT network.
    let longest = cidr.max_prefix_len() - u8::from(nat);
    if !is_unicast(cidr.addr())
        || is_link_local_v6(cidr.addr())
        || !(shortest..=longest).contains(&cidr.prefix_len())
    {
        return Err(node.problem(format!(
            "guests cannot use {cidr}; choose a unicast subnet from /{shortest} to /{longest}"
        )));
    }
    let inner = IpNet::V6(OverlayKey::INNER_ADDRESSES);
    if inner.contains(&cidr) || cidr.contains(&inner) {
        return Err(
            node.problem(format!("nodes use {inner} inside encrypted overlays; choose another subnet"))
        );
    }
    Ok(cidr)
}

fn of_family(node: &Node, address: IpAddr, cidr: IpNet) -> Result<IpAddr> {
    let (own, wanted) = (Family::of(address), Family::of(cidr.addr()));
    if own != wanted {
        return Err(node.problem(format!(
            "{address} is {own}, and the subnet {cidr} is {wanted}; put it in an {own} subnet"
        )));
    }
    Ok(address)
}

fn inside(node: &Node, address: IpAddr, cidr: IpNet) -> Result<IpAddr> {
    let hosts = AddressRange::hosts_of(cidr);
    if !hosts.contains(address) {
        return Err(node.problem(format!(
            "{address} is outside the hosts of subnet {cidr}; choose an address in {hosts}"
        )));
    }
    Ok(address)
}

fn gateway(node: &Node, cidr: IpNet, nat: bool) -> Result<IpAddr> {
    let address = of_family(node, node.address()?, cidr)?;
    if nat || cidr.contains(&address) || !is_unicast(address) {
        inside(node, address, cidr)
    } else {
        Ok(address)
    }
}

fn range(node: &Node, cidr: IpNet) -> Result<AddressRange> {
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

fn route(node: &Node, cidr: IpNet, gateway: Option<IpAddr>) -> Result<Route> {
    let fields = Fields::of(node, "route", &[ROUTE_KEYS])?;
    let (to, via) = (fields.need("to")?, fields.need("via")?);
    let route = Route { to: to.addresses()?, via: of_family(via, via.address()?, cidr)? };
    of_family(to, route.to.addr(), cidr)?;
    if route.to.prefix_len() == 0 {
        return Err(to.problem("this is the default route; give its router as the subnet's `gateway`"));
    }
    if Some(route.via) != gateway && !is_link_local_v6(route.via) {
        inside(via, route.via, cidr)?;
    }
    Ok(route)
}

/// Returns it in lower case and in ASCII, without a final dot.
fn domain(node: &Node) -> Result<String> {
    let typed = plain(node.text()?);
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && !label.starts_with('-')
            && !label.ends_with('-')
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    match url::Host::parse(typed.strip_suffix('.').unwrap_or(&typed)) {
        Ok(url::Host::Domain(name))
            if name.len() <= limits::SEARCH_BYTES && name.split('.').all(is_label) =>
        {
            Ok(name)
        }
        _ => {
            Err(node
                .problem(format!("{} is not a DNS domain; write one such as `example.com`", quote(&typed))))
        }
    }
}

fn search(fields: &Fields<'_>) -> Result<Vec<String>> {
    let mut domains = Vec::new();
    for node in fields.list("search", limits::SEARCH_DOMAINS)? {
        domains.push(domain(node)?);
        node.check_length("the list `search`", &domains.join("  "), limits::SEARCH_BYTES)?;
    }
    Ok(domains)
}
