//! The link that VLANs are really tagged on, and the VLANs there that are the host's own.
//!
//! A VLAN link on a bridge's port takes its tag away from that bridge. That keeps guests' frames off the host's
//! bridge and needs no change to it, but would cut off whatever uses the tag through the bridge.

use std::collections::BTreeMap;

use hostler_model::problem::list;

use super::link::{Link, LinkKind, Links};
use crate::Fault;

pub struct Trunk<'a> {
    pub name: &'a str,
    pub link: &'a Link,
    links: &'a Links,
}

/// The host's use of a VLAN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim<'a> {
    /// The link that uses it.
    pub by: &'a str,
    /// Its frames pass through the trunk's bridge, so a VLAN link on the trunk would take them.
    pub is_bridged: bool,
}

fn by_index(links: &Links, index: Option<u32>) -> Option<(&String, &Link)> {
    links.iter().find(|(_, link)| Some(link.index) == index)
}

impl<'a> Trunk<'a> {
    /// A bond stands for each of its cards, and a bridge for its one card or bond.
    pub fn of(uplink: Option<&str>, links: &'a Links) -> Result<Self, Fault> {
        let uplink = uplink
            .ok_or_else(|| Fault::lasting("this node has no uplink for VLANs; set `uplink` in agent.toml"))?;
        let named = links.get_key_value(uplink).filter(|(_, link)| !link.is_ours()).ok_or_else(|| {
            Fault::lasting(format!("the uplink {uplink} does not exist; correct `uplink` in agent.toml"))
        })?;
        let (name, link) = if named.1.is_hosts_bridge() {
            let leads_out = |link: &Link| {
                link.master == Some(named.1.index) && matches!(link.kind, LinkKind::Card | LinkKind::Bond)
            };
            match links.iter().filter(|(_, link)| leads_out(link)).collect::<Vec<_>>()[..] {
                [only] => only,
                ref ports => {
                    let has = if ports.is_empty() {
                        "no card".to_owned()
                    } else {
                        list(ports.iter().map(|port| port.0))
                    };
                    return Err(Fault::lasting(format!(
                        "the uplink {uplink} is a bridge with {has}; set `uplink` to the port that leads to the switch"
                    )));
                }
            }
        } else {
            by_index(links, named.1.master)
                .filter(|(_, master)| master.kind == LinkKind::Bond)
                .unwrap_or(named)
        };
        Ok(Self { name, link, links })
    }

    pub fn check_up(&self) -> Result<(), Fault> {
        if self.link.up {
            return Ok(());
        }
        Err(Fault::passing(format!(
            "the uplink {0} is down; run `ip link set {0} up`, and have the host do so at boot",
            self.name
        )))
    }

    /// Each VLAN that the host has a link for on the trunk, uses through the trunk's bridge, or has an address in.
    pub fn host_vlans(&self) -> BTreeMap<u16, Claim<'a>> {
        let links = self.links;
        let bridge =
            by_index(links, self.link.master).map(|(_, link)| link).filter(|link| link.is_hosts_bridge());
        let is_bridge = |index| bridge.is_some_and(|bridge| Some(bridge.index) == index);
        let filters = bridge.is_some_and(|bridge| bridge.kind == LinkKind::Bridge { filters_vlans: true });
        let has_address = |link: &Link| {
            link.addresses.iter().any(|held| match held.addr() {
                std::net::IpAddr::V4(address) => !address.is_link_local(),
                std::net::IpAddr::V6(address) => !address.is_unicast_link_local(),
            })
        };
        let mut claims = BTreeMap::new();
        let mut claim = |id, claim: Claim<'a>| {
            claims
                .entry(id)
                .and_modify(|old: &mut Claim<'a>| old.is_bridged |= claim.is_bridged)
                .or_insert(claim);
        };
        for (by, link) in links.iter().filter(|(_, link)| !link.is_ours() && link.index != self.link.index) {
            if let LinkKind::Vlan(id) = link.kind {
                let is_bridged = is_bridge(link.parent);
                let is_managed = has_address(link)
                    || by_index(links, link.master).is_some_and(|(_, master)| has_address(master));
                if is_bridged || is_managed || link.parent == Some(self.link.index) {
                    claim(id, Claim { by, is_bridged });
                }
            }
            if filters && (is_bridge(link.master) || (is_bridge(Some(link.index)) && has_address(link))) {
                link.vlans.iter().cloned().flatten().for_each(|id| claim(id, Claim { by, is_bridged: true }));
            }
        }
        claims
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two cards in a bond in a bridge, and a third card on its own.
    fn host(filters_vlans: bool, more: &[(&str, Link)]) -> Links {
        let link = |index, kind, master| Link { index, kind, master, ..Link::default() };
        let base = [
            ("eno1", link(1, LinkKind::Card, Some(3))),
            ("eno2", link(2, LinkKind::Card, Some(3))),
            ("bond0", Link { vlans: vec![1..=4094], ..link(3, LinkKind::Bond, Some(4)) }),
            (
                "br0",
                Link { vlans: vec![5..=5], ..addressed(link(4, LinkKind::Bridge { filters_vlans }, None)) },
            ),
            ("eno3", link(5, LinkKind::Card, None)),
            ("vnet0", Link { vlans: vec![6..=7], ..link(6, LinkKind::Other, Some(4)) }),
        ];
        base.iter().chain(more).map(|(name, link)| ((*name).to_owned(), link.clone())).collect()
    }

    fn addressed(link: Link) -> Link {
        Link { addresses: ["192.0.2.1/24".parse().unwrap()].into(), ..link }
    }

    fn vlan(id: u16, parent: u32) -> Link {
        Link { index: 100 + u32::from(id), kind: LinkKind::Vlan(id), parent: Some(parent), ..Link::default() }
    }

    #[test]
    fn vlans_are_tagged_on_the_bond_or_card_whichever_link_names_it() {
        let links = host(false, &[]);
        for (uplink, trunk) in [("eno1", "bond0"), ("bond0", "bond0"), ("br0", "bond0"), ("eno3", "eno3")] {
            assert_eq!(Trunk::of(Some(uplink), &links).ok().unwrap().name, trunk);
        }
        let two = host(false, &[("eno4", Link { index: 9, master: Some(4), ..Link::default() })]);
        assert!(Trunk::of(Some("br0"), &two).err().unwrap().message.contains("bond0"));
    }

    #[test]
    fn every_vlan_that_the_host_uses_is_its_own() {
        let more = [
            ("on-trunk", vlan(10, 3)),
            ("on-bridge", vlan(11, 4)),
            ("addressed", addressed(vlan(12, 5))),
            ("bridged", Link { master: Some(9), ..vlan(13, 5) }),
            ("br13", addressed(Link { index: 9, ..Link::default() })),
            ("elsewhere", vlan(14, 5)),
            ("ours", Link { alias: "hostler:vlan 15 on 3".into(), ..vlan(15, 3) }),
        ];
        let claims = |filters| {
            let links = host(filters, &more);
            let claims = Trunk::of(Some("bond0"), &links).ok().unwrap().host_vlans();
            claims.into_iter().map(|(id, claim)| (id, claim.is_bridged)).collect::<Vec<_>>()
        };
        let by_link = [(10, false), (11, true), (12, false), (13, false)];
        assert_eq!(claims(false), by_link);
        assert_eq!(claims(true), [&[(5, true), (6, true), (7, true)], &by_link[..]].concat());
    }
}
