//! The ends of a network's VXLAN tunnels, whether those are plain or inside WireGuard.

use std::collections::BTreeSet;
use std::net::IpAddr;

use hostler_model::assigned::{Carrier, Network};
use hostler_model::value::{Family, OverlayKey};

pub(super) struct Tunnel {
    pub vni: u32,
    pub port: u16,
    /// `None` while the node has no address, or no key.
    pub local: Option<IpAddr>,
    pub peers: BTreeSet<IpAddr>,
    pub is_encrypted: bool,
}

impl Tunnel {
    /// `address` and `key` are the node's own.
    pub fn of(network: &Network, address: Option<IpAddr>, key: Option<OverlayKey>) -> Option<Self> {
        let inner = |key: &OverlayKey| IpAddr::V6(key.inner_address());
        let (vni, port, local, peers): (_, _, _, Vec<_>) = match &network.carrier {
            Carrier::Vxlan { vni, port, peers } => (*vni, *port, address, peers.clone()),
            Carrier::Encrypted { vni, port, peers } => {
                (*vni, *port, key.as_ref().map(inner), peers.values().map(inner).collect())
            }
            Carrier::Vlan { .. } | Carrier::Flat { .. } | Carrier::Nat => return None,
        };
        let is_reachable =
            |peer: &IpAddr| local.is_some_and(|local| *peer != local && Family::of(local).has(*peer));
        let is_encrypted = matches!(network.carrier, Carrier::Encrypted { .. });
        Some(Self { vni, port, local, peers: peers.into_iter().filter(is_reachable).collect(), is_encrypted })
    }
}
