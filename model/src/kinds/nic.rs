//! NICs, which plug a VM into a network.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::IDENTITY;
use crate::capability::{Capabilities, Capability};
use crate::document::Node;
use crate::fields::Shape::{Flag, List, Size, Text, Word};
use crate::fields::{Fields, Object, Origin, Result, Table, Written, field, keys_of, written_as_json};
use crate::limits;
use crate::value::{ByteSize, Id, MacAddr, Reference, keyword};

/// A second's worth has to hold the largest frame that a tap passes, which is 64 KiB.
const BANDWIDTH: RangeInclusive<ByteSize> = ByteSize(100_000)..=ByteSize::gib(16);

keyword! {
    /// Whether a NIC is plugged into the VM that lists it.
    #[derive(Default)]
    NicStatus, "status" {
        #[default]
        Attached = "attached",
        Detached = "detached",
    }
}
written_as_json!(NicStatus);

/// Every field can be edited while the guest runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Nic<R = Id> {
    pub status: NicStatus,
    pub network: R,
    /// If it is empty, the scheduler allocates one address of each family that the network has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ip_addresses: Vec<IpAddr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hw_addr: Option<MacAddr>,
    pub anti_spoofing: bool,
    /// The most that may pass in a second, in each direction.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bandwidth: Option<ByteSize>,
}

pub(crate) const KEYS: Table = keys_of!(Nic {
    status: [],
    network: [field("network", Text, "The network's name or id.")],
    ip_addresses: [field(
        "ip_addresses",
        List(&Text),
        "One of each family is allocated when they are left out."
    )],
    hw_addr: [field("hw_addr", Text, "The MAC address. One is allocated when it is left out.")],
    anti_spoofing: [field("anti_spoofing", Flag, "Drops frames from any other address. On by default.")],
    bandwidth: [field("bandwidth", Size, "The most bytes in a second, each way. The default is no limit.")],
});

const INLINE_KEYS: Table = &[
    field("type", Word(&["nic"], &[]), "Always `nic`."),
    field("status", Word(NicStatus::WORDS, &[]), "`attached` by default.").or(&["state"]),
];

/// The keys of a NIC that is declared inside its VM.
pub(crate) const INLINE_TABLES: &[Table] = &[IDENTITY, INLINE_KEYS, KEYS];

impl Nic<Reference> {
    /// `network` is what the key `network` or a dependency names.
    pub(crate) fn read(fields: &Fields<'_>, network: Option<Reference>, origin: &mut Origin) -> Result<Self> {
        let network = match network {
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
        Ok(Self {
            status: fields.read("status", Node::parse)?.unwrap_or_default(),
            network,
            ip_addresses,
            hw_addr: fields.read("hw_addr", Node::parse)?,
            anti_spoofing: fields.read("anti_spoofing", Node::flag)?.unwrap_or(true),
            bandwidth: fields.read("bandwidth", |node| node.size("bandwidth", BANDWIDTH))?,
        })
    }
}

impl<R> Nic<R> {
    pub(super) fn write(&self, object: Object) -> Object
    where
        R: Written,
    {
        let Self { status, network, ip_addresses, hw_addr, anti_spoofing, bandwidth } = self;
        object
            .with("status", status)
            .with("network", network)
            .with("ip_addresses", ip_addresses)
            .with("hw_addr", hw_addr)
            .with("anti_spoofing", anti_spoofing)
            .with("bandwidth", bandwidth)
    }

    pub(super) fn on_network<S>(&self, network: S) -> Nic<S> {
        Nic {
            status: self.status,
            network,
            ip_addresses: self.ip_addresses.clone(),
            hw_addr: self.hw_addr,
            anti_spoofing: self.anti_spoofing,
            bandwidth: self.bandwidth,
        }
    }

    pub(super) fn capabilities(&self) -> Capabilities {
        let Self { status: _, network: _, ip_addresses: _, hw_addr: _, anti_spoofing: _, bandwidth } = self;
        Capability::Guests.when(bandwidth.is_some())
    }
}
