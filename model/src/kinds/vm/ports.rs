//! Ports of a node that lead to a guest on a NAT network.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::document::Node;
use crate::fields::Shape::{Integer, Word};
use crate::fields::{Fields, Result, Table, field, keys_of, written_as_json};
use crate::kinds::network::{CARRIED_VLAN_PORT, VXLAN_PORT};
use crate::value::keyword;

const MOST_PORTS: usize = 256;

keyword! {
    #[derive(Default)]
    Protocol, "protocol" {
        #[default]
        Tcp = "tcp",
        Udp = "udp",
    }
}

/// A port of the node that leads to a guest on a NAT network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PortForward {
    pub host: u16,
    pub guest: u16,
    pub protocol: Protocol,
}
written_as_json!(PortForward);

pub(super) const KEYS: Table = keys_of!(PortForward {
    host: [field("host", Integer, "The node's port.").required()],
    guest: [field("guest", Integer, "The guest's port.").required()],
    protocol: [field("protocol", Word(Protocol::WORDS, &[]), "`tcp` by default.")],
});

impl PortForward {
    pub const NEEDS_NAT: &str =
        "`ports` lead to a NIC on a `network/nat`, and this VM has none; add one, or remove them";

    pub fn on_host(self) -> HostPort {
        HostPort { number: self.host, protocol: self.protocol }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct HostPort {
    pub number: u16,
    pub protocol: Protocol,
}

impl std::fmt::Display for HostPort {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.number, self.protocol)
    }
}

/// Reads a VM's `ports`, and sorts them.
pub(super) fn read(fields: &Fields<'_>) -> Result<Vec<PortForward>> {
    let nodes = fields.list("ports", MOST_PORTS)?;
    let mut ports = nodes.iter().map(|node| Ok((read_one(node)?, node))).collect::<Result<Vec<_>>>()?;
    ports.sort_by_key(|(port, _)| port.on_host());
    let twice = ports.windows(2).find(|pair| pair[0].0.on_host() == pair[1].0.on_host());
    if let Some([_, (port, node)]) = twice {
        return Err(node.problem(format!("host port {} is forwarded twice; keep one", port.host)));
    }
    Ok(ports.into_iter().map(|(port, _)| port).collect())
}

fn read_one(node: &Node) -> Result<PortForward> {
    let fields = Fields::of(node, "port", &[KEYS])?;
    let port = PortForward {
        host: fields.need("host")?.integer("host", 1..=u16::MAX)?,
        guest: fields.need("guest")?.integer("guest", 1..=u16::MAX)?,
        protocol: fields.read("protocol", Node::parse)?.unwrap_or_default(),
    };
    if port.protocol == Protocol::Udp && [VXLAN_PORT, CARRIED_VLAN_PORT].contains(&port.host) {
        return Err(
            node.problem(format!("UDP port {} carries VXLAN between the nodes; choose another", port.host))
        );
    }
    Ok(port)
}
