//! Copies a guest's connections to the node that it migrates to.
//!
//! A copy says only who has opened each connection. The destination's own rules judge it at its next packet.

use std::io;
use std::net::IpAddr;

use netlink_packet_netfilter::conntrack::{
    ConntrackAttribute, ConntrackMessage, ProtoInfo, ProtoInfoTCP, Status,
};
use rtnetlink::packet_core::{NLM_F_ACK, NLM_F_CREATE};
use rtnetlink::sys::Socket;
use rtnetlink::sys::protocols::NETLINK_NETFILTER;
use serde::{Deserialize, Serialize};

use super::windows::liberal;
use super::{Flow, ask, list, remove, tcp_fields, zone_of};
use crate::network::Links;
use crate::network::firewall::REVERSED;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Connection {
    /// From the end that has opened it.
    #[serde(flatten)]
    flow: Flow,
    seconds_left: u32,
    is_answered: bool,
    tcp_state: Option<u8>,
}

/// The connections on a bridge that have one of the addresses at an end. With no addresses, it returns them all.
pub fn connections(bridge: &str, addresses: &[IpAddr], links: &Links) -> io::Result<Vec<Connection>> {
    let zone = zone_of(bridge, links)?;
    let mut found = Vec::new();
    list(&Socket::new(NETLINK_NETFILTER)?, |flow, _, attributes| {
        let is_meant = addresses.is_empty()
            || [flow.source, flow.destination].iter().any(|end| addresses.contains(&end.ip()));
        if !is_meant || !attributes.contains(&zone) {
            return;
        }
        let tcp_state = tcp_fields(attributes)
            .find_map(|own| if let ProtoInfoTCP::State(state) = own { Some(*state) } else { None });
        let mut connection = Connection { flow, seconds_left: 0, is_answered: false, tcp_state };
        for attribute in attributes {
            match attribute {
                ConntrackAttribute::CtaTimeout(seconds) => connection.seconds_left = *seconds,
                ConntrackAttribute::CtaStatus(status) => {
                    connection.is_answered = status.contains(Status::SeenReply)
                }
                ConntrackAttribute::CtaMark(mark) if mark & REVERSED != 0 => {
                    connection.flow = flow.reversed()
                }

                _ => {}
            }
        }
        found.push(connection);
    })?;
    Ok(found)
}

/// Each replaces what an earlier stay of the guest has left here.
pub fn add_connections(bridge: &str, connections: &[Connection], links: &Links) -> io::Result<()> {
    let zone = zone_of(bridge, links)?;
    let socket = Socket::new(NETLINK_NETFILTER)?;
    // A copy does not know the connection's sequence numbers.
    let liberal = liberal()?;
    for Connection { flow, seconds_left, is_answered, tcp_state } in connections {
        let answered = if *is_answered { Status::SeenReply | Status::Assured } else { Status::empty() };
        let mut attributes = vec![
            ConntrackAttribute::CtaTupleOrig(flow.tuple()),
            ConntrackAttribute::CtaTupleReply(flow.reversed().tuple()),
            ConntrackAttribute::CtaStatus(Status::Confirmed | answered),
            ConntrackAttribute::CtaTimeout(*seconds_left),
            zone.clone(),
        ];
        attributes.extend(tcp_state.map(|state| {
            let fields = [vec![ProtoInfoTCP::State(state)], liberal.clone()].concat();
            ConntrackAttribute::CtaProtoInfo(vec![ProtoInfo::TCP(fields)])
        }));
        remove(&socket, *flow, Some(zone.clone()))?;
        match ask(&socket, flow.family(), NLM_F_ACK | NLM_F_CREATE, ConntrackMessage::New(attributes), drop) {
            // A packet has made the entry meanwhile.
            Err(error)
                if matches!(error.kind(), io::ErrorKind::AlreadyExists | io::ErrorKind::ResourceBusy) => {}
            added => added?,
        }
    }
    Ok(())
}
