//! The host's links, as netlink lists them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::RangeInclusive;

use futures_util::TryStreamExt;
use hostler_model::value::MacAddr;
use ipnet::IpNet;
use rtnetlink::Handle;
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::address::{AddressAttribute, AddressMessage};
use rtnetlink::packet_route::link::{
    AfSpecBridge, BridgeVlanInfoFlags, InfoBridge, InfoBridgePort, InfoData, InfoKind, InfoPortData,
    InfoVlan, LinkAttribute, LinkExtentMask, LinkFlags, LinkInfo, LinkMessage,
};
use rtnetlink::packet_route::neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourMessage};

use crate::Fault;

/// How the alias of each of Hostler's links begins.
pub(super) const MARK: &str = "hostler:";
/// The kernel ignores an alias when it creates a link, so until it has one a new link is marked by this group.
pub(super) const UNFINISHED_GROUP: u32 = 0x4853_544c;

/// What follows the mark in the alias of each kind of tap. A QEMU can open only the kind that its NIC calls for.
pub(super) const TAP: &str = "tap";
pub(super) const MULTIQUEUE_TAP: &str = "tap with queues";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Link {
    pub index: u32,
    pub alias: String,
    pub group: u32,
    pub kind: LinkKind,
    pub mac: Option<MacAddr>,
    pub mtu: u32,
    pub master: Option<u32>,
    /// For a VLAN link: the link that it tags on.
    pub parent: Option<u32>,
    /// For a bridge that filters VLANs, and for its ports: those that it is a member of.
    pub vlans: Vec<RangeInclusive<u16>>,
    pub up: bool,
    /// For a tap: a process has it open.
    pub carrier: bool,
    /// For a bridge's port: a frame that came in by it may leave by it.
    pub hairpin: bool,
    pub addresses: BTreeSet<IpNet>,
    /// For a VXLAN link: where it floods to.
    pub peers: BTreeSet<IpAddr>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LinkKind {
    /// A network card.
    #[default]
    Card,
    Bond,
    Bridge {
        filters_vlans: bool,
    },
    Vlan(u16),
    Other,
}

impl LinkKind {
    fn read(infos: &[LinkInfo]) -> Self {
        let read = |info: &LinkInfo| match info {
            LinkInfo::Data(InfoData::Bridge(data)) => {
                Some(Self::Bridge { filters_vlans: data.contains(&InfoBridge::VlanFiltering(true)) })
            }
            LinkInfo::Data(InfoData::Vlan(data)) => data
                .iter()
                .find_map(|item| if let InfoVlan::Id(id) = item { Some(Self::Vlan(*id)) } else { None }),
            LinkInfo::Kind(InfoKind::Bridge | InfoKind::Vlan) => None,
            LinkInfo::Kind(InfoKind::Bond) => Some(Self::Bond),
            LinkInfo::Kind(InfoKind::Other(kind)) if kind == "team" => Some(Self::Bond),
            LinkInfo::Kind(_) => Some(Self::Other),
            _ => None,
        };
        infos.iter().find_map(read).unwrap_or_default()
    }
}

/// The host's links, by name.
pub type Links = BTreeMap<String, Link>;

impl Link {
    pub fn is_ours(&self) -> bool {
        self.alias.starts_with(MARK) || (self.alias.is_empty() && self.group == UNFINISHED_GROUP)
    }

    /// Whether it is a bridge of the host's own.
    pub fn is_hosts_bridge(&self) -> bool {
        matches!(self.kind, LinkKind::Bridge { .. }) && !self.is_ours()
    }

    /// Whether it is a tap of Hostler's.
    pub fn is_tap(&self) -> bool {
        matches!(self.alias.strip_prefix(MARK), Some(TAP | MULTIQUEUE_TAP))
    }

    pub(super) fn is_multiqueue_tap(&self) -> bool {
        self.alias.strip_prefix(MARK) == Some(MULTIQUEUE_TAP)
    }

    pub(super) fn read(message: LinkMessage) -> (String, Self) {
        let flags = message.header.flags;
        let up = flags.contains(LinkFlags::Up);
        let carrier = flags.contains(LinkFlags::LowerUp);
        let mut link = Self { index: message.header.index, up, carrier, ..Self::default() };
        let mut name = String::new();
        for attribute in message.attributes {
            match attribute {
                LinkAttribute::IfName(value) => name = value,
                LinkAttribute::IfAlias(alias) => link.alias = alias,
                LinkAttribute::Group(group) => link.group = group,
                LinkAttribute::Address(bytes) => link.mac = bytes.try_into().ok().map(MacAddr),
                LinkAttribute::Mtu(mtu) => link.mtu = mtu,
                LinkAttribute::Controller(master) => link.master = Some(master),
                // The flag is off while a link is down, whoever has it open.
                LinkAttribute::Carrier(carrier) => link.carrier = carrier != 0,
                LinkAttribute::LinkInfo(infos) => {
                    link.kind = LinkKind::read(&infos);
                    link.hairpin = infos.iter().any(|info| matches!(info, LinkInfo::PortData(InfoPortData::BridgePort(port)) if port.contains(&InfoBridgePort::HairpinMode(true))));
                }
                LinkAttribute::Link(parent) => link.parent = Some(parent),
                _ => {}
            }
        }
        (name, link)
    }
}

/// A connection to the kernel's routing netlink, in the network namespace of the thread that opened it.
#[derive(Clone)]
pub struct Netlink(pub(super) Handle);

impl Netlink {
    pub fn open() -> Result<Self, Fault> {
        let (connection, handle, _) = rtnetlink::new_connection()
            .map_err(|error| Fault::passing(format!("cannot open netlink: {error}")))?;
        tokio::spawn(connection);
        Ok(Self(handle))
    }

    /// Every link with its addresses, but without its peers.
    pub async fn links(&self) -> Result<Links, Fault> {
        let mut links: Links =
            self.0.link().get().execute().map_ok(Link::read).try_collect().await.map_err(cannot_list)?;
        let addresses: Vec<_> = self.0.address().get().execute().try_collect().await.map_err(cannot_list)?;
        let mut by_index: BTreeMap<_, _> = links.values_mut().map(|link| (link.index, link)).collect();
        for message in addresses {
            if let Some(link) = by_index.get_mut(&message.header.index) {
                link.addresses.extend(address(&message));
            }
        }
        if by_index.values().any(|link| link.kind == LinkKind::Bridge { filters_vlans: true }) {
            let request = self
                .0
                .link()
                .get()
                .set_filter_mask(AddressFamily::Bridge, vec![LinkExtentMask::BrvlanCompressed]);
            for message in request.execute().try_collect::<Vec<_>>().await.map_err(cannot_list)? {
                if let Some(link) = by_index.get_mut(&message.header.index) {
                    link.vlans.extend(bridge_vlans(&message));
                }
            }
        }
        Ok(links)
    }

    pub(super) async fn add_peers(&self, links: &mut Links) -> Result<(), Fault> {
        let mut by_index: BTreeMap<_, _> = links.values_mut().map(|link| (link.index, link)).collect();
        let mut entries =
            std::pin::pin!(self.0.neighbours().get().set_address_family(AddressFamily::Bridge).execute());
        while let Some(entry) = entries.try_next().await.map_err(cannot_list)? {
            if let Some(link) = by_index.get_mut(&entry.header.ifindex) {
                link.peers.extend(flood_target(&entry));
            }
        }
        Ok(())
    }
}

fn cannot_list(error: rtnetlink::Error) -> Fault {
    Fault::passing(format!("cannot list the host's links: {error}"))
}

fn bridge_vlans(message: &LinkMessage) -> Vec<RangeInclusive<u16>> {
    let mut ranges: Vec<RangeInclusive<u16>> = Vec::new();
    for attribute in &message.attributes {
        let LinkAttribute::AfSpecBridge(entries) = attribute else { continue };
        for entry in entries {
            let AfSpecBridge::VlanInfo(vlan) = entry else { continue };
            let begun = ranges.pop_if(|_| vlan.flags.contains(BridgeVlanInfoFlags::RangeEnd));
            ranges.push(begun.map_or(vlan.vid, |begun| *begun.start())..=vlan.vid);
        }
    }
    ranges
}

fn address(message: &AddressMessage) -> Option<IpNet> {
    // On a point-to-point link `Address` is the far end, and `Local` is this one.
    let local = message.attributes.iter().find_map(|attribute| match attribute {
        AddressAttribute::Local(address) => Some(*address),
        _ => None,
    });
    let any = || {
        message.attributes.iter().find_map(|attribute| match attribute {
            AddressAttribute::Address(address) => Some(*address),
            _ => None,
        })
    };
    IpNet::new(local.or_else(any)?, message.header.prefix_len).ok()
}

/// The destination of a forwarding entry for the all-zero address.
fn flood_target(entry: &NeighbourMessage) -> Option<IpAddr> {
    if !entry.attributes.contains(&NeighbourAttribute::LinkLayerAddress(vec![0; 6])) {
        return None;
    }
    entry.attributes.iter().find_map(|attribute| match attribute {
        NeighbourAttribute::Destination(NeighbourAddress::Inet(address)) => Some((*address).into()),
        NeighbourAttribute::Destination(NeighbourAddress::Inet6(address)) => Some((*address).into()),
        NeighbourAttribute::Destination(NeighbourAddress::Other(bytes)) => <[u8; 4]>::try_from(&bytes[..])
            .map(IpAddr::from)
            .or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from))
            .ok(),
        _ => None,
    })
}
