//! Router advertisements (RFC 4861), which give a guest the routes that DHCPv6 cannot.
//!
//! They send the guest to DHCPv6 for its address. One that it made up itself would not pass anti-spoofing.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv6Addr};

use etherparse::{PacketBuilder, SlicedPacket, TransportSlice};
use ipnet::IpNet;

use super::{LEASE_SECONDS, Lease};
use crate::network::ipv6::{link_local, only_v6, router_alias};

const SOLICITATION: u8 = 133;
const ADVERTISEMENT: u8 = 134;
const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
const ALL_NODES_MAC: [u8; 6] = [0x33, 0x33, 0, 0, 0, 1];
/// The flags that say to ask DHCPv6 for addresses, and for other settings.
const MANAGED_AND_OTHER: u8 = 0xc0;
const ON_LINK: u8 = 0x80;
/// The most that the field holds. A guest keeps its default route for these 18 hours while the agent is down.
const ROUTER_SECONDS: u16 = u16::MAX;

const PREFIX: u8 = 3;
const MTU: u8 = 5;
const ROUTE: u8 = 24;
const NAME_SERVERS: u8 = 25;
const SEARCH_LIST: u8 = 31;

pub(super) fn is_solicited(frame: &[u8]) -> bool {
    let transport = SlicedPacket::from_ethernet(frame).ok().and_then(|packet| packet.transport);
    matches!(transport, Some(TransportSlice::Icmpv6(icmp)) if icmp.type_u8() == SOLICITATION)
}

fn option(kind: u8, parts: &[&[u8]]) -> Vec<u8> {
    let mut option = [&[kind, 0][..], &parts.concat()].concat();
    option.resize(option.len().next_multiple_of(8), 0);
    option[1] = (option.len() / 8) as u8;
    option
}

fn prefix_of(cidr: IpNet) -> Vec<u8> {
    only_v6([cidr.addr()]).flat_map(|address| address.octets()).collect()
}

fn settings(lease: &Lease) -> Vec<u8> {
    let (cidr, lifetime) = (lease.subnet.cidr, LEASE_SECONDS.to_be_bytes());
    let servers: Vec<_> =
        only_v6(lease.subnet.nameservers.iter().copied()).flat_map(|server| server.octets()).collect();
    let mut options =
        option(PREFIX, &[&[cidr.prefix_len(), ON_LINK], &lifetime, &lifetime, &[0; 4], &prefix_of(cidr)]);
    options.extend(lease.mtu.into_iter().flat_map(|mtu| option(MTU, &[&[0; 2], &mtu.to_be_bytes()])));
    for (kind, list) in [(NAME_SERVERS, servers), (SEARCH_LIST, lease.encoded_search_list())] {
        if !list.is_empty() {
            options.extend(option(kind, &[&[0; 2], &lifetime, &list]));
        }
    }
    options
}

/// One frame for each router. A subnet that has none still gets one, for its prefix.
pub(super) fn frames(lease: &Lease) -> Vec<Vec<u8>> {
    let subnet = &lease.subnet;
    let routers: BTreeSet<_> = only_v6(subnet.routers().filter(|router| *router != lease.address)).collect();
    let frame = |router: Option<Ipv6Addr>| {
        let is_router = |address: IpAddr| router.is_some_and(|router| address == router);
        // The times for which a neighbour counts as reachable, and between two searches, are left to the guest.
        let mut body = [vec![0; 8], settings(lease)].concat();
        for route in subnet.routes.iter().filter(|route| is_router(route.via)) {
            body.extend(option(
                ROUTE,
                &[&[route.to.prefix_len(), 0], &LEASE_SECONDS.to_be_bytes(), &prefix_of(route.to)],
            ));
        }
        let [high, low] =
            if subnet.gateway.is_some_and(is_router) { ROUTER_SECONDS } else { 0 }.to_be_bytes();
        let source = router.map_or_else(|| link_local(lease.server_mac), router_alias);
        let headers = PacketBuilder::ethernet2(lease.server_mac.0, ALL_NODES_MAC)
            .ipv6(source.octets(), ALL_NODES.octets(), u8::MAX)
            .icmpv6_raw(ADVERTISEMENT, 0, [64, MANAGED_AND_OTHER, high, low]);
        let mut frame = Vec::new();
        headers.write(&mut frame, &body).ok().map(|()| frame)
    };
    routers.iter().copied().map(Some).chain(routers.is_empty().then_some(None)).filter_map(frame).collect()
}
