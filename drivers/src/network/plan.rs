//! Decides which links should exist and which should go. Pure: the host's links are an argument.
//!
//! One plan covers every network and NIC of the host, so that no two deletions can race over a shared bridge.

use std::collections::BTreeSet;
use std::net::IpAddr;

use hostler_model::assigned::{Carrier, Network};
use hostler_model::value::{Id, MacAddr};
use ipnet::IpNet;

use super::link::{Link, Links, MARK};
use super::names::{bridge_mac, bridge_name, carrier_name, tap_mac, tap_name};
use super::{Hold, Settings, Wiring};
use crate::Fault;

const VXLAN_OVERHEAD_IPV4: u32 = 50;
const VXLAN_OVERHEAD_IPV6: u32 = 70;

/// What is fixed when a link is made. A link of another shape is replaced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Bridge,
    Vlan { uplink: u32, id: u16 },
    Vxlan { vni: u32, port: u16, local: IpAddr },
    Tap,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Wanted {
    pub name: String,
    pub shape: Shape,
    pub mac: Option<MacAddr>,
    pub mtu: u32,
    pub master: Option<String>,
    pub addresses: BTreeSet<IpNet>,
    pub peers: BTreeSet<IpAddr>,
}

impl Wanted {
    fn new(name: String, shape: Shape, mtu: u32) -> Self {
        Self { name, shape, mac: None, mtu, master: None, addresses: BTreeSet::new(), peers: BTreeSet::new() }
    }

    /// The mark, which also records the shape.
    pub fn alias(&self) -> String {
        match &self.shape {
            Shape::Bridge => format!("{MARK}bridge"),
            Shape::Vlan { uplink, id } => format!("{MARK}vlan {id} on {uplink}"),
            Shape::Vxlan { vni, port, local } => format!("{MARK}vxlan {vni} port {port} from {local}"),
            Shape::Tap => format!("{MARK}tap"),
        }
    }

    pub fn is_met_by(&self, link: &Link, master: Option<u32>) -> bool {
        link.up
            && link.alias == self.alias()
            && link.mtu == self.mtu
            && link.master == master
            && self.mac.is_none_or(|mac| link.mac == Some(mac))
    }
}

/// A network on this host.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Segment {
    /// In the order to make them. None for a flat network.
    pub links: Vec<Wanted>,
    bridge: String,
    mtu: u32,
}

impl Segment {
    pub fn tap(&self, nic: Id) -> Wanted {
        Wanted {
            mac: Some(tap_mac(nic)),
            master: Some(self.bridge.clone()),
            ..Wanted::new(tap_name(nic), Shape::Tap, self.mtu)
        }
    }
}

pub(super) fn segment(
    network: &Network,
    wiring: &Wiring,
    links: &Links,
    settings: &Settings,
) -> Result<Segment, Fault> {
    let mtu = network.mtu.unwrap_or(1500);
    let name = bridge_name(network.id);
    let mut bridge = Wanted {
        mac: Some(bridge_mac(network.id, &settings.host)),
        ..Wanted::new(name.clone(), Shape::Bridge, mtu)
    };
    bridge
        .addresses
        .extend(wiring.host_addresses.get(&network.id).into_iter().flatten().copied().map(IpNet::V4));
    let carrier =
        |shape| Wanted { master: Some(name.clone()), ..Wanted::new(carrier_name(network.id), shape, mtu) };
    let carrier = match &network.carrier {
        Carrier::Flat { bridge } => return flat(bridge, network.mtu, links),
        Carrier::Nat => {
            bridge.addresses.extend(gateways(network, links, settings)?);
            None
        }
        Carrier::Vlan { id } => Some(carrier(Shape::Vlan { uplink: uplink(mtu, links, settings)?, id: *id })),
        Carrier::Vxlan { vni, port, peers } => {
            let local = tunnel_source(mtu, wiring.address, links)?;
            let peers = peers
                .iter()
                .copied()
                .filter(|peer| *peer != local && peer.is_ipv4() == local.is_ipv4())
                .collect();
            Some(Wanted { peers, ..carrier(Shape::Vxlan { vni: *vni, port: *port, local }) })
        }
    };
    Ok(Segment { links: std::iter::once(bridge).chain(carrier).collect(), bridge: name, mtu })
}

fn flat(name: &str, mtu: Option<u32>, links: &Links) -> Result<Segment, Fault> {
    let Some(bridge) = links.get(name).filter(|link| link.is_bridge && !link.is_ours()) else {
        return Err(Fault::lasting(format!(
            "this host has no bridge {name} of its own; make it, or correct `parameters.bridge`"
        )));
    };
    fits(mtu.unwrap_or(0), name, bridge)?;
    // A port with a lower MTU would lower the bridge's, so the tap follows the bridge.
    Ok(Segment { links: Vec::new(), bridge: name.to_owned(), mtu: bridge.mtu })
}

fn fits(needed: u32, name: &str, link: &Link) -> Result<(), Fault> {
    if needed > link.mtu {
        return Err(Fault::lasting(format!(
            "it needs an MTU of {needed} on {name}, which has {}; raise that, or lower `mtu`",
            link.mtu
        )));
    }
    Ok(())
}

fn uplink(mtu: u32, links: &Links, settings: &Settings) -> Result<u32, Fault> {
    let name = settings
        .uplink
        .as_ref()
        .ok_or_else(|| Fault::lasting("this node has no uplink for VLANs; set `uplink` in agent.toml"))?;
    let link = links.get(name).ok_or_else(|| {
        Fault::lasting(format!("the uplink {name} does not exist; correct `uplink` in agent.toml"))
    })?;
    fits(mtu, name, link).map(|()| link.index)
}

fn tunnel_source(mtu: u32, address: Option<IpAddr>, links: &Links) -> Result<IpAddr, Fault> {
    let address = address
        .ok_or_else(|| Fault::passing("this node has no address for VXLAN; set `address` in agent.toml"))?;
    let holder = links.iter().find(|(_, link)| link.addresses.iter().any(|held| held.addr() == address));
    let (name, link) =
        holder.ok_or_else(|| Fault::passing(format!("no link has this node's address {address}")))?;
    fits(mtu + if address.is_ipv4() { VXLAN_OVERHEAD_IPV4 } else { VXLAN_OVERHEAD_IPV6 }, name, link)
        .map(|()| address)
}

/// The node's addresses on a NAT network. A subnet that the host itself uses would cut the host off.
fn gateways(network: &Network, links: &Links, settings: &Settings) -> Result<Vec<IpNet>, Fault> {
    let mut gateways = Vec::new();
    for subnet in &network.subnets {
        let cidr = IpNet::V4(subnet.cidr);
        let clash = |what: String| {
            Err(Fault::lasting(format!("its subnet {cidr} overlaps {what}; choose another subnet")))
        };
        for (name, link) in links.iter().filter(|(_, link)| !link.is_ours()) {
            if let Some(held) =
                link.addresses.iter().find(|held| held.contains(&cidr) || cidr.contains(&held.addr()))
            {
                return clash(format!("{held} on this host's {name}"));
            }
        }
        if let Some(address) = settings.keep_reachable.iter().find(|address| cidr.contains(*address)) {
            return clash(format!("the scheduler's address {address}"));
        }
        gateways
            .extend(subnet.gateway.and_then(|gateway| IpNet::new(gateway.into(), cidr.prefix_len()).ok()));
    }
    Ok(gateways)
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Sweep {
    /// Taps to take off their bridge, since a QEMU still has them open.
    pub cut: Vec<String>,
    pub remove: Vec<String>,
}

/// Hostler's links that nothing needs. Without knowing what the domains use, that is none.
pub(super) fn sweep(wiring: &Wiring, links: &Links) -> Sweep {
    let Some(held) = &wiring.held else { return Sweep::default() };
    let mut wanted: BTreeSet<_> = wiring.ports.iter().map(|port| tap_name(port.nic.id)).collect();
    for network in &wiring.networks {
        match network.carrier {
            Carrier::Flat { .. } => {}
            Carrier::Nat => wanted.extend([bridge_name(network.id)]),
            Carrier::Vlan { .. } | Carrier::Vxlan { .. } => {
                wanted.extend([bridge_name(network.id), carrier_name(network.id)])
            }
        }
    }
    let is_anothers =
        |(name, link): &(&String, &Link)| !link.is_ours() || held.get(*name) == Some(&Hold::Keep);
    let occupied: BTreeSet<_> =
        links.iter().filter(is_anothers).filter_map(|(_, link)| link.master).collect();

    let mut sweep = Sweep::default();
    for (name, link) in links.iter().filter(|entry| !is_anothers(entry) && !wanted.contains(entry.0)) {
        let is_tap = link.is_tap();
        let serves_another = occupied.contains(&link.index)
            || (!is_tap && link.master.is_some_and(|master| occupied.contains(&master)));
        if held.contains_key(name) || (is_tap && link.carrier) {
            sweep.cut.extend(link.master.map(|_| name.clone()));
        } else if !serves_another {
            sweep.remove.push(name.clone());
        }
    }
    sweep
}
