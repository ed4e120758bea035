//! Lets TCP connections go on whose entries have missed some of their packets.
//!
//! Conntrack calls a packet invalid that is outside the window that it has last seen. An entry falls behind while the
//! rules are flushed, and while no firewall guards its guest.

use std::io;

use netlink_packet_netfilter::conntrack::{
    ConntrackAttribute, ConntrackMessage, ProtoInfo, ProtoInfoTCP, TCPFlags,
};
use rtnetlink::packet_core::NLM_F_ACK;
use rtnetlink::sys::Socket;
use rtnetlink::sys::protocols::NETLINK_NETFILTER;

use super::{ask, list, tcp_fields, zone_of};
use crate::network::Links;

/// The flag that takes no packet to be out of the window.
const BE_LIBERAL: u8 = 0x08;

/// The fields that set the flag for both directions.
pub(super) fn liberal() -> io::Result<Vec<ProtoInfoTCP>> {
    let (flags, mask) = (BE_LIBERAL, BE_LIBERAL);
    let both = TCPFlags::parse(&[flags, mask]).map_err(io::Error::other)?;
    Ok(vec![ProtoInfoTCP::OriginalFlags(both.clone()), ProtoInfoTCP::ReplyFlags(both)])
}

/// Stops checking the windows of the connections that cross these bridges now.
pub fn forget_windows(bridges: &[String], links: &Links) -> io::Result<()> {
    let zones: Vec<_> = bridges.iter().filter_map(|bridge| zone_of(bridge, links).ok()).collect();
    let is_strict = |field: &ProtoInfoTCP| matches!(field, ProtoInfoTCP::OriginalFlags(own) if own.flags & BE_LIBERAL == 0);
    let socket = Socket::new(NETLINK_NETFILTER)?;
    let mut strict = Vec::new();
    list(&socket, |flow, _, attributes| {
        let zone = zones.iter().find(|zone| attributes.contains(zone));
        strict.extend(zone.filter(|_| tcp_fields(attributes).any(is_strict)).map(|zone| (flow, zone)));
    })?;
    for (flow, zone) in strict {
        let info = ConntrackAttribute::CtaProtoInfo(vec![ProtoInfo::TCP(liberal()?)]);
        let attributes = vec![ConntrackAttribute::CtaTupleOrig(flow.tuple()), zone.clone(), info];
        match ask(&socket, flow.family(), NLM_F_ACK, ConntrackMessage::New(attributes), drop) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            changed => changed?,
        }
    }
    Ok(())
}
