//! The names and MAC addresses of Hostler's links. They come from ids alone, and a name is at most 15 bytes.

use hostler_model::assigned::{Carrier, Network};
use hostler_model::value::{Id, MacAddr, digest};

/// The one link that carries all of a node's encrypted overlays.
pub(super) const WIREGUARD_LINK: &str = "hswireguard";

/// The bridge that a network's guests are on, whether it is Hostler's or the host's.
pub fn bridge_of(network: &Network) -> String {
    match &network.carrier {
        Carrier::Flat { bridge } => bridge.clone(),
        _ => bridge_name(network.id),
    }
}

pub fn bridge_name(network: Id) -> String {
    format!("hsb{:012x}", network.link_bits())
}

/// The VLAN or VXLAN link that joins a network's bridge to the other nodes.
pub(super) fn carrier_name(network: Id) -> String {
    format!("hsc{:012x}", network.link_bits())
}

pub fn tap_name(nic: Id) -> String {
    format!("hst{:012x}", nic.link_bits())
}

/// A bridge whose address is not set takes that of a port, and changes it as VMs come and go.
pub(super) fn bridge_mac(network: Id, host: &str) -> MacAddr {
    MacAddr::with_prefix(0x56, digest(format!("{network} {host}").as_bytes()))
}

/// A host's own bridge takes the lowest address among its ports, so a tap's is as high as can be.
pub(super) fn tap_mac(nic: Id) -> MacAddr {
    MacAddr::with_prefix(0xfe, nic.link_bits())
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn names_are_15_bytes_and_differ_for_ids_that_nearly_match() {
        let ids = (1..=5000).map(|number| Id(uuid::Uuid::from_u128(number)));
        let names: HashSet<_> =
            ids.flat_map(|id| [bridge_name(id), carrier_name(id), tap_name(id)]).collect();
        assert_eq!(names.len(), 15_000);
        assert!(names.iter().all(|name| name.len() == 15));
    }

    #[test]
    fn a_name_stays_the_same_across_releases() {
        assert_eq!(tap_name("a1f6a79b-7ad0-499e-b912-44eb73ea0f81".parse().unwrap()), "hstfae9ca4830c7");
    }
}
