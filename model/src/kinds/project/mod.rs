//! Projects: how much a team may have, and what it may use of the cluster.

mod quota;

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::document::Node;
use crate::fields::Shape::{self, Either, Flag, List, Map, Text};
use crate::fields::{Fields, Object, Result, Table, field, keys_of};
use crate::placement::Toleration;
use crate::problem::{Problem, quote};
use crate::value::{Labels, Name, PortRange, ProjectName, VlanSet, plain};
pub use quota::{Amounts, Measure, Quota};

/// The most items in each of a project's lists.
const LISTED: usize = 1_000;
/// In `tolerations`, it stands for every key.
const ANY_TAINT: &str = "*";

const PRIVATE_RANGES: [IpNet; 5] = [
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(10, 0, 0, 0)), 8),
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(172, 16, 0, 0)), 12),
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(192, 168, 0, 0)), 16),
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(100, 64, 0, 0)), 10),
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 0)), 8),
];

/// Every field can be edited. An edit binds what the project asks for from then on, and stops nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Project {
    pub quota: Quota,
    pub node_selector: Labels,
    pub grants: Grants,
}

/// What a project may use. The project `default` may use everything, and has none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Grants {
    /// These are networks of the project `default`.
    pub networks: BTreeSet<Name>,
    pub vlans: VlanSet,
    /// If it is empty, the private ranges are meant.
    pub nat_subnets: Vec<IpNet>,
    pub shares: BTreeSet<Name>,
    pub repositories: BTreeSet<Name>,
    pub host_ports: Vec<PortRange>,
    pub devices: BTreeSet<String>,
    /// These are the keys of taints.
    pub tolerations: BTreeSet<String>,
    pub allow_spoofing: bool,
    pub allow_priority: bool,
}

pub(crate) const KEYS: Table = keys_of!(Project {
    quota: [field("quota", Map(&[quota::KEYS]), "How much it may have. What is left out has no limit.")],
    node_selector: [field(
        "nodeSelector",
        Shape::Labels,
        "Its VMs and volumes go only to nodes with these labels."
    )],
    grants: [],
});

pub(crate) const GRANT_KEYS: Table = keys_of!(Grants {
    networks: [field(
        "networks",
        List(&Text),
        "The networks of the project `default` that its NICs may be on."
    )],
    vlans: [field(
        "vlans",
        Either(&[Text, List(&Text)]),
        "The VLAN ids of its own networks, as in `100-199,300`."
    )],
    nat_subnets: [field(
        "nat_subnets",
        List(&Text),
        "Where its NAT networks may lie. The default is the private ranges."
    )],
    shares: [field("shares", List(&Text), "The shares that its volumes may be on.")],
    repositories: [field("repositories", List(&Text), "The repositories that it may back up to.")],
    host_ports: [field(
        "host_ports",
        List(&Text),
        "The ports of nodes that it may forward, such as `8000-8099`."
    )],
    devices: [field("devices", List(&Text), "The classes of PCI devices that its VMs may have.")],
    tolerations: [field(
        "tolerations",
        List(&Text),
        "The keys of the taints that it may tolerate, or `*` for all."
    )],
    allow_spoofing: [field("allow_spoofing", Flag, "Lets its NICs turn off `anti_spoofing`.")],
    allow_priority: [field("allow_priority", Flag, "Lets its VMs have a `priority` above 0.")],
});

impl Project {
    pub(crate) fn read(fields: &Fields<'_>) -> Result<Self> {
        let name: ProjectName = fields.need("name")?.parse()?;
        if let Some(key) = GRANT_KEYS.iter().find(|key| name.is_default() && fields.get(key.name).is_some()) {
            let message = format!("the project `default` may use everything; remove `{}`", key.name);
            return Err(fields.need(key.name)?.problem(message));
        }
        Ok(Self {
            quota: fields.read("quota", Quota::read)?.unwrap_or_default(),
            node_selector: fields.read("nodeSelector", Node::labels)?.unwrap_or_default(),
            grants: Grants::read(fields)?,
        })
    }

    pub(super) fn write(&self, object: Object) -> Object {
        let Self { quota, node_selector, grants } = self;
        grants.write(object.with("quota", quota).with("nodeSelector", node_selector))
    }
}

fn each<T, All: FromIterator<T>>(
    fields: &Fields<'_>,
    key: &str,
    read: fn(&Node) -> Result<T>,
) -> Result<All> {
    fields.list(key, LISTED)?.iter().map(read).collect()
}

impl Grants {
    fn read(fields: &Fields<'_>) -> Result<Self> {
        let vlans: Vec<VlanSet> = each(fields, "vlans", Node::parse)?;
        Ok(Self {
            networks: each(fields, "networks", Node::parse)?,
            vlans: VlanSet::union(&vlans),
            nat_subnets: each(fields, "nat_subnets", range_of_addresses)?,
            shares: each(fields, "shares", Node::parse)?,
            repositories: each(fields, "repositories", Node::parse)?,
            host_ports: each(fields, "host_ports", Node::parse)?,
            devices: each(fields, "devices", Node::label_key)?,
            tolerations: each(fields, "tolerations", taint_key)?,
            allow_spoofing: fields.read("allow_spoofing", Node::flag)?.unwrap_or_default(),
            allow_priority: fields.read("allow_priority", Node::flag)?.unwrap_or_default(),
        })
    }

    fn write(&self, object: Object) -> Object {
        let Self {
            networks,
            vlans,
            nat_subnets,
            shares,
            repositories,
            host_ports,
            devices,
            tolerations,
            allow_spoofing,
            allow_priority,
        } = self;
        object
            .with("networks", &json!(networks))
            .with("vlans", &Some(vlans.to_string()).filter(|text| !text.is_empty()))
            .with("nat_subnets", nat_subnets)
            .with("shares", &json!(shares))
            .with("repositories", &json!(repositories))
            .with("host_ports", &json!(host_ports))
            .with("devices", &json!(devices))
            .with("tolerations", &json!(tolerations))
            .with("allow_spoofing", &allow_spoofing.then_some(true))
            .with("allow_priority", &allow_priority.then_some(true))
    }

    pub fn nat_ranges(&self) -> &[IpNet] {
        if self.nat_subnets.is_empty() { &PRIVATE_RANGES } else { &self.nat_subnets }
    }

    /// Any project may say how long its VMs wait for a node that has failed.
    pub fn allows(&self, toleration: &Toleration) -> bool {
        toleration.is_about_a_failed_node()
            || self.tolerations.contains(ANY_TAINT)
            || self.tolerations.contains(&toleration.key)
    }
}

fn range_of_addresses(node: &Node) -> Result<IpNet> {
    let text = node.text()?;
    let range = plain(text).parse::<IpNet>().map(|range| range.trunc());
    range.map_err(|_| {
        node.problem(format!("{} is not a range of addresses; write one such as `10.8.0.0/16`", quote(text)))
    })
}

fn taint_key(node: &Node) -> Result<String> {
    match node.trimmed() {
        Ok(key) if key == ANY_TAINT => Ok(key),
        Ok(_) => node.label_key(),
        Err(_) => {
            Err(Problem::at(node.at, "a project lists only the keys of taints; write one such as `gpu`"))
        }
    }
}
