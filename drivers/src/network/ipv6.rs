//! The link-local addresses that Hostler works out for guests and their routers.

use std::net::{IpAddr, Ipv6Addr};

use hostler_model::value::MacAddr;

/// "HS", which marks the addresses that Hostler has made up.
const MARK: u16 = 0x4853;

fn with_identifier(identifier: [u8; 8]) -> Ipv6Addr {
    Ipv6Addr::from_bits(0xfe80 << 112 | u128::from(u64::from_be_bytes(identifier)))
}

/// The address that RFC 4291 derives from a MAC address.
pub(super) fn link_local(MacAddr([a, b, c, d, e, f]): MacAddr) -> Ipv6Addr {
    with_identifier([a ^ 2, b, c, 0xff, 0xfe, d, e, f])
}

/// The address from which a guest's search for a [`router_alias`] is passed on, so that the answer can be told from others.
pub(super) fn searcher(MacAddr([a, b, c, d, e, f]): MacAddr) -> Ipv6Addr {
    let [high, low] = MARK.to_be_bytes();
    with_identifier([high, low, a, b, c, d, e, f])
}

/// The sum that an address adds to a packet's checksum.
fn checksum(address: Ipv6Addr) -> u32 {
    address.segments().into_iter().map(u32::from).sum::<u32>() % 0xffff
}

/// The address under which a router is advertised, since an advertisement can name only a link-local one.
///
/// It ends as the router's own does, so both have the same solicited-node group. It also has the same checksum, so a rule
/// can put one for the other in a packet.
pub(super) fn router_alias(router: Ipv6Addr) -> Ipv6Addr {
    if router.is_unicast_link_local() {
        return router;
    }
    let [.., next_to_last, last] = router.segments();
    let with = |balance| Ipv6Addr::new(0xfe80, 0, 0, 0, MARK, balance, next_to_last, last);
    with(((checksum(router) + 0xffff - checksum(with(0))) % 0xffff) as u16)
}

pub(super) fn only_v6(addresses: impl IntoIterator<Item = IpAddr>) -> impl Iterator<Item = Ipv6Addr> {
    addresses
        .into_iter()
        .filter_map(|address| if let IpAddr::V6(address) = address { Some(address) } else { None })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alias_has_the_checksum_and_the_multicast_group_of_its_router() {
        for router in ["2001:db8::1", "fd00:ffff:ffff:ffff:ffff:ffff:ffff:ffff", "2a01:4f8:c0c:1234::ab:cdef"]
        {
            let router: Ipv6Addr = router.parse().unwrap();
            let alias = router_alias(router);
            assert!(alias.is_unicast_link_local(), "{alias}");
            assert_eq!(checksum(alias), checksum(router));
            assert_eq!(alias.octets()[13..], router.octets()[13..]);
        }
    }

    #[test]
    fn a_guests_own_address_is_the_one_that_linux_derives() {
        assert_eq!(
            link_local(MacAddr([0x52, 0x54, 0, 0x12, 0x34, 0x56])).to_string(),
            "fe80::5054:ff:fe12:3456"
        );
    }
}
