//! Decides which links should exist and which should go. Pure: the host's links are an argument.
//!
//! One plan covers every network and NIC of the host, so that no two deletions can race over a shared bridge.

use std::collections::BTreeSet;
use std::net::IpAddr;

use hostler_model::assigned::{Carrier, Network};
use hostler_model::kinds::network::overlay_mtu;
use hostler_model::node::Mtus;
use hostler_model::value::{Family, Id, MacAddr, OverlayKey};
use ipnet::IpNet;

use super::ipv6::{only_v6, router_alias};
use super::link::{Link, Links, MARK, MULTIQUEUE_TAP, TAP};
use super::names::{WIREGUARD_LINK, bridge_mac, bridge_name, carrier_name, tap_mac, tap_name};
use super::trunk::Trunk;
use super::tunnel::Tunnel;
use super::{Hold, Settings, Wiring};
use crate::Fault;

/// What is fixed when a link is made. A link of another shape is replaced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Bridge,
    Vlan { uplink: u32, id: u16 },
    Vxlan { vni: u32, port: u16, local: IpAddr },
    Tap { is_multiqueue: bool },
    WireGuard,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Wanted {
    pub name: String,
    pub shape: Shape,
    pub mac: Option<MacAddr>,
    pub mtu: u32,
    pub master: Option<String>,
    pub hairpin: bool,
    pub addresses: BTreeSet<IpNet>,
    pub peers: BTreeSet<IpAddr>,
}

impl Wanted {
    pub fn new(name: String, shape: Shape, mtu: u32) -> Self {
        Self {
            name,
            shape,
            mac: None,
            mtu,
            master: None,
            hairpin: false,
            addresses: BTreeSet::new(),
            peers: BTreeSet::new(),
        }
    }

    /// The mark, which also records the shape.
    pub fn alias(&self) -> String {
        match &self.shape {
            Shape::Bridge => format!("{MARK}bridge"),
            Shape::Vlan { uplink, id } => format!("{MARK}vlan {id} on {uplink}"),
            Shape::Vxlan { vni, port, local } => format!("{MARK}vxlan {vni} port {port} from {local}"),
            Shape::WireGuard => format!("{MARK}wireguard"),
            Shape::Tap { is_multiqueue: false } => format!("{MARK}{TAP}"),
            Shape::Tap { is_multiqueue: true } => format!("{MARK}{MULTIQUEUE_TAP}"),
        }
    }

    pub fn has_ipv6(&self) -> bool {
        self.addresses.iter().any(|address| address.addr().is_ipv6())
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
    /// The links are in the order to make them. A flat network has none.
    pub links: Vec<Wanted>,
    bridge: String,
    mtu: u32,
}

impl Segment {
    pub fn tap(&self, nic: Id, is_multiqueue: bool) -> Wanted {
        Wanted {
            mac: Some(tap_mac(nic)),
            master: Some(self.bridge.clone()),
            ..Wanted::new(tap_name(nic), Shape::Tap { is_multiqueue }, self.mtu)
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
    // A guest that has migrated goes on sending to the gateway that it knew.
    let host = if network.carrier == Carrier::Nat { "" } else { &settings.host };
    let mut bridge =
        Wanted { mac: Some(bridge_mac(network.id, host)), ..Wanted::new(name.clone(), Shape::Bridge, mtu) };
    bridge.addresses.extend(wiring.host_addresses.get(&network.id).into_iter().flatten());
    let carrier =
        |shape| Wanted { master: Some(name.clone()), ..Wanted::new(carrier_name(network.id), shape, mtu) };
    let carrier = match &network.carrier {
        Carrier::Flat { bridge } => return flat(bridge, network.mtu, links),
        Carrier::Nat => {
            bridge.addresses.extend(gateways(network, wiring, links)?);
            None
        }
        Carrier::Vlan { id } => {
            Some(carrier(Shape::Vlan { uplink: uplink(*id, mtu, links, settings)?, id: *id }))
        }
        Carrier::Vxlan { .. } | Carrier::Encrypted { .. } => {
            check_underlay(mtu, wiring.address, links)?;
            let tunnel = Tunnel::of(network, wiring.address, settings.public_key());
            let Some(Tunnel { vni, port, local: Some(local), peers, .. }) = tunnel else {
                return Err(no_key());
            };
            Some(Wanted { peers, ..carrier(Shape::Vxlan { vni, port, local }) })
        }
    };
    Ok(Segment { links: std::iter::once(bridge).chain(carrier).collect(), bridge: name, mtu })
}

pub(super) fn no_key() -> Fault {
    Fault::lasting("this node cannot encrypt; load the module wireguard, and restart its agent")
}

/// Its MTU holds any overlay's packets. The kernel fragments those that the node's own link cannot carry.
pub(super) fn wireguard(key: OverlayKey) -> Wanted {
    let address = IpNet::new_assert(key.inner_address().into(), OverlayKey::INNER_ADDRESSES.prefix_len());
    Wanted { addresses: [address].into(), ..Wanted::new(WIREGUARD_LINK.to_owned(), Shape::WireGuard, 65_200) }
}

fn flat(name: &str, mtu: Option<u32>, links: &Links) -> Result<Segment, Fault> {
    let Some(bridge) = links.get(name).filter(|link| link.is_hosts_bridge()) else {
        let remedy = match links.get(name) {
            Some(link) if !link.is_ours() => {
                "bridging that link could cut the host off, so do it in the host's own configuration"
            }
            _ => "make it",
        };
        return Err(Fault::lasting(format!(
            "this host has no bridge {name} of its own; {remedy}, or correct `parameters.bridge`"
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

fn uplink(id: u16, mtu: u32, links: &Links, settings: &Settings) -> Result<u32, Fault> {
    let trunk = Trunk::of(settings.uplink.as_deref(), links)?;
    if let Some(claim) = trunk.host_vlans().get(&id) {
        return Err(Fault::lasting(format!(
            "VLAN {id} is the host's own, used by {}; choose another, or use a flat network on a bridge over it",
            claim.by
        )));
    }
    fits(mtu, trunk.name, trunk.link).and_then(|()| trunk.check_up()).map(|()| trunk.link.index)
}

fn check_underlay(mtu: u32, address: Option<IpAddr>, links: &Links) -> Result<(), Fault> {
    let address = address
        .ok_or_else(|| Fault::passing("this node has no address for VXLAN; set `address` in agent.toml"))?;
    let (name, link) = holder(address, links)
        .ok_or_else(|| Fault::passing(format!("no link has this node's address {address}")))?;
    let overhead = link.mtu - overlay_mtu(link.mtu, Family::of(address), false);
    fits(mtu + overhead, name, link)
}

fn holder(address: IpAddr, links: &Links) -> Option<(&String, &Link)> {
    links.iter().find(|(_, link)| link.addresses.iter().any(|held| held.addr() == address))
}

/// The largest MTUs that [`segment`] would accept.
pub fn mtus(links: &Links, uplink: Option<&str>, address: Option<IpAddr>) -> Mtus {
    let bridges = links.iter().filter(|(_, link)| link.is_hosts_bridge());
    Mtus {
        vlan: Trunk::of(uplink, links).ok().map(|trunk| trunk.link.mtu),
        vxlan: address
            .and_then(|address| Some(overlay_mtu(holder(address, links)?.1.mtu, Family::of(address), false))),
        flat: bridges.map(|(name, link)| (name.clone(), link.mtu)).collect(),
    }
}

/// The node's addresses on a NAT network. A subnet that the host itself uses would cut the host off.
fn gateways(network: &Network, wiring: &Wiring, links: &Links) -> Result<Vec<IpNet>, Fault> {
    let mut gateways = Vec::new();
    for subnet in &network.subnets {
        let cidr = subnet.cidr;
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
        let peers = wiring.networks.iter().flat_map(|other| match &other.carrier {
            Carrier::Vxlan { peers, .. } => peers.as_slice(),
            _ => &[],
        });
        let depended_on = wiring.surroundings.depended_on.iter().map(|(address, whose)| (address, *whose));
        if let Some((address, whose)) = depended_on
            .chain(peers.map(|peer| (peer, "another node")))
            .find(|(address, _)| cidr.contains(*address))
        {
            return clash(format!("{address}, where this node reaches {whose}"));
        }
        gateways.extend(subnet.gateway.and_then(|gateway| IpNet::new(gateway, cidr.prefix_len()).ok()));
        gateways.extend(
            only_v6(subnet.gateway).map(|gateway| IpNet::new_assert(router_alias(gateway).into(), 64)),
        );
    }
    Ok(gateways)
}

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Sweep {
    /// Taps to take off their bridge, since a QEMU still has them open.
    pub cut: Vec<String>,
    pub remove: Vec<String>,
}

/// Hostler's links that nothing needs. Without knowing what the domains use, none is removed, and only taps of
/// the `earlier` wiring are cut: their rules are about to go.
pub(super) fn sweep(
    wiring: &Wiring,
    links: &Links,
    earlier: &BTreeSet<String>,
    settings: &Settings,
) -> Sweep {
    let mut wanted = wiring.taps();
    let Some(held) = &wiring.held else {
        return Sweep { cut: earlier.difference(&wanted).cloned().collect(), remove: Vec::new() };
    };
    let claims =
        Trunk::of(settings.uplink.as_deref(), links).map(|trunk| trunk.host_vlans()).unwrap_or_default();
    for network in &wiring.networks {
        match network.carrier {
            Carrier::Flat { .. } => {}
            // The host has come to use this tag through its bridge, and the carrier would keep it from there.
            Carrier::Vlan { id } if claims.get(&id).is_some_and(|claim| claim.is_bridged) => {
                wanted.extend([bridge_name(network.id)])
            }
            // The host has come to depend on an address there, and the bridge's route would lead that to a guest.
            Carrier::Nat if gateways(network, wiring, links).is_err() => {}
            Carrier::Nat => wanted.extend([bridge_name(network.id)]),
            Carrier::Encrypted { .. } => {
                wanted.extend([bridge_name(network.id), carrier_name(network.id), WIREGUARD_LINK.to_owned()])
            }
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

#[cfg(test)]
mod tests {
    use hostler_model::kinds::Subnet;

    use super::*;
    use crate::network::link::LinkKind;

    fn network(carrier: Carrier, mtu: u32) -> Network {
        let subnet =
            Subnet { gateway: Some([10, 1, 0, 1].into()), ..Subnet::bare("10.1.0.0/24".parse().unwrap()) };
        Network {
            id: Id::from_random(1),
            name: "net".parse().unwrap(),
            carrier,
            mtu: Some(mtu),
            subnets: vec![subnet],
        }
    }

    fn link(index: u32, alias: &str, master: Option<u32>) -> Link {
        Link { index, alias: alias.to_owned(), master, mtu: 1500, up: true, ..Link::default() }
    }

    fn links<const N: usize>(links: [(&str, Link); N]) -> Links {
        links.into_iter().map(|(name, link)| (name.to_owned(), link)).collect()
    }

    fn plan(network: &Network, host_address: &str) -> Result<Segment, Fault> {
        let address: IpNet = host_address.parse().unwrap();
        let host = links([
            ("eth0", Link { addresses: [address].into(), ..link(2, "", None) }),
            ("br0", Link { kind: LinkKind::Bridge { filters_vlans: false }, ..link(3, "", None) }),
        ]);
        let settings = Settings { uplink: Some("eth0".to_owned()), ..Settings::default() };
        segment(network, &Wiring { address: Some(address.addr()), ..Wiring::default() }, &host, &settings)
    }

    #[test]
    fn a_vlan_is_tagged_on_the_uplink_which_is_itself_left_alone() {
        let segment = plan(&network(Carrier::Vlan { id: 100 }, 1500), "192.0.2.1/24").unwrap();
        let shapes: Vec<_> =
            segment.links.iter().map(|wanted| (wanted.shape.clone(), wanted.addresses.len())).collect();
        assert_eq!(shapes, [(Shape::Bridge, 0), (Shape::Vlan { uplink: 2, id: 100 }, 0)]);
        assert_eq!(segment.links[1].master.as_ref(), Some(&segment.links[0].name));
    }

    #[test]
    fn what_the_host_cannot_carry_is_refused_for_good() {
        let vxlan = Carrier::Vxlan { vni: 1, port: 4789, peers: vec![] };
        for (network, cause) in [
            (network(Carrier::Vlan { id: 1 }, 9000), "MTU of 9000 on eth0"),
            (network(vxlan, 1451), "MTU of 1501 on eth0"),
            (network(Carrier::Flat { bridge: "br0".into() }, 1501), "MTU of 1501 on br0"),
            (network(Carrier::Flat { bridge: "eth0".into() }, 1500), "no bridge eth0"),
            (network(Carrier::Nat, 1500), "overlaps 10.1.5.5/16 on this host's eth0"),
        ] {
            let fault = plan(&network, "10.1.5.5/16").unwrap_err();
            assert!(fault.is_lasting(), "{fault}");
            assert!(fault.message.contains(cause), "{fault}");
        }
    }

    #[test]
    fn a_sweep_takes_only_marked_links_that_serve_nothing() {
        let host = links([
            ("hsb-lookalike", link(1, "", None)),
            ("idle-bridge", link(2, "hostler:bridge", None)),
            ("idle-tap", link(3, "hostler:tap", Some(2))),
            ("taken-away", link(4, "hostler:tap", Some(2))),
            ("strangers-bridge", link(5, "hostler:bridge", None)),
            ("strangers-carrier", link(6, "hostler:vlan 1 on 2", Some(5))),
            ("strangers-tap", link(7, "hostler:tap", Some(5))),
        ]);
        let earlier = ["taken-away".to_owned()].into();
        let blind = Sweep { cut: vec!["taken-away".into()], remove: vec![] };
        assert_eq!(sweep(&Wiring::default(), &host, &earlier, &Settings::default()), blind);
        let held = [("taken-away".to_owned(), Hold::Cut), ("strangers-tap".to_owned(), Hold::Keep)];
        let expected =
            Sweep { cut: vec!["taken-away".into()], remove: vec!["idle-bridge".into(), "idle-tap".into()] };
        assert_eq!(
            sweep(
                &Wiring { held: Some(held.into()), ..Wiring::default() },
                &host,
                &earlier,
                &Settings::default()
            ),
            expected
        );
    }
}
