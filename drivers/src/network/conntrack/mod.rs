//! The kernel's table of connections, through netlink. Every call blocks.

mod forwards;
mod handover;
mod windows;

use std::io;
use std::net::SocketAddr;

use hostler_model::kinds::Protocol;
use netlink_packet_netfilter::conntrack::{
    self, ConntrackAttribute, ConntrackMessage, IPTuple, ProtoInfo, ProtoInfoTCP, ProtoTuple, Tuple,
};
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily,
};
use rtnetlink::packet_core::{
    DefaultNla, NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload,
};
use rtnetlink::sys::Socket;
use serde::{Deserialize, Serialize};

pub(super) use forwards::{Forwards, clear_stale};
pub use handover::{Connection, add_connections, connections};

pub(super) use windows::forget_windows;

use super::Links;
use super::firewall::zones;

const CTA_ZONE: u16 = 18;

/// One direction of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Flow {
    protocol: Protocol,
    source: SocketAddr,
    destination: SocketAddr,
}

impl Flow {
    fn reversed(self) -> Self {
        Self { source: self.destination, destination: self.source, ..self }
    }

    fn family(self) -> NetfilterProtoFamily {
        if self.source.is_ipv4() { NetfilterProtoFamily::IPv4 } else { NetfilterProtoFamily::IPv6 }
    }

    fn tuple(self) -> Vec<Tuple> {
        let Self { protocol, source, destination } = self;
        let protocol = match protocol {
            Protocol::Tcp => conntrack::Protocol::Tcp,
            Protocol::Udp => conntrack::Protocol::Udp,
        };
        vec![
            Tuple::Ip(vec![
                IPTuple::SourceAddress(source.ip()),
                IPTuple::DestinationAddress(destination.ip()),
            ]),
            Tuple::Proto(vec![
                ProtoTuple::Protocol(protocol),
                ProtoTuple::SourcePort(source.port()),
                ProtoTuple::DestinationPort(destination.port()),
            ]),
        ]
    }
}

/// `None` for what is neither TCP nor UDP.
fn flow(tuple: &[Tuple]) -> Option<Flow> {
    let mut addresses = [None; 2];
    let mut ports = [None; 2];
    let mut protocol = None;
    for part in tuple {
        match part {
            Tuple::Ip(fields) => {
                for field in fields {
                    match field {
                        IPTuple::SourceAddress(address) => addresses[0] = Some(*address),
                        IPTuple::DestinationAddress(address) => addresses[1] = Some(*address),
                        _ => {}
                    }
                }
            }
            Tuple::Proto(fields) => {
                for field in fields {
                    match field {
                        ProtoTuple::Protocol(conntrack::Protocol::Tcp) => protocol = Some(Protocol::Tcp),
                        ProtoTuple::Protocol(conntrack::Protocol::Udp) => protocol = Some(Protocol::Udp),
                        ProtoTuple::SourcePort(port) => ports[0] = Some(*port),
                        ProtoTuple::DestinationPort(port) => ports[1] = Some(*port),
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }
    let end = |end: usize| Some(SocketAddr::new(addresses[end]?, ports[end]?));
    Some(Flow { protocol: protocol?, source: end(0)?, destination: end(1)? })
}

fn zone_of(bridge: &str, links: &Links) -> io::Result<ConntrackAttribute> {
    let zone = zones(links)
        .get(bridge)
        .copied()
        .ok_or_else(|| io::Error::other(format!("there is no bridge {bridge}")))?;
    Ok(ConntrackAttribute::Other(DefaultNla::new(CTA_ZONE, zone.to_be_bytes().into())))
}

/// There are none for UDP.
fn tcp_fields(attributes: &[ConntrackAttribute]) -> impl Iterator<Item = &ProtoInfoTCP> {
    let infos = attributes.iter().flat_map(|own| {
        if let ConntrackAttribute::CtaProtoInfo(infos) = own { infos.as_slice() } else { &[] }
    });
    infos.flat_map(|info| if let ProtoInfo::TCP(fields) = info { fields.as_slice() } else { &[] })
}

/// Sends a request, and passes each connection in the answer to `each`.
fn ask(
    socket: &Socket,
    family: NetfilterProtoFamily,
    flags: u16,
    request: ConntrackMessage,
    mut each: impl FnMut(Vec<ConntrackAttribute>),
) -> io::Result<()> {
    let header = NetfilterHeader::new(family, 0, 0);
    let mut message = NetlinkMessage::from(NetfilterMessage::new(header, request));
    message.header.flags = NLM_F_REQUEST | flags;
    message.finalize();
    let mut bytes = vec![0; message.buffer_len()];
    message.serialize(&mut bytes);
    socket.send(&bytes, 0)?;
    loop {
        let (bytes, _) = socket.recv_from_full()?;
        let mut rest = bytes.as_slice();
        while !rest.is_empty() {
            let answer = NetlinkMessage::<NetfilterMessage>::deserialize(rest).map_err(io::Error::other)?;
            rest = rest.get((answer.header.length as usize).next_multiple_of(4)..).unwrap_or_default();
            match answer.payload {
                NetlinkPayload::InnerMessage(NetfilterMessage {
                    inner: NetfilterMessageInner::Conntrack(ConntrackMessage::New(attributes)),
                    ..
                }) => each(attributes),
                NetlinkPayload::Error(error) if error.code.is_some() => return Err(error.to_io()),
                NetlinkPayload::Error(_) | NetlinkPayload::Done(_) => return Ok(()),
                _ => {}
            }
        }
    }
}

/// Passes each TCP and UDP connection to `each`, with its two directions and its other attributes.
fn list(socket: &Socket, mut each: impl FnMut(Flow, Flow, &[ConntrackAttribute])) -> io::Result<()> {
    ask(socket, NetfilterProtoFamily::Unspec, NLM_F_DUMP, ConntrackMessage::Get(Vec::new()), |attributes| {
        // The kernel lists these two first.
        if let [
            ConntrackAttribute::CtaTupleOrig(original),
            ConntrackAttribute::CtaTupleReply(reply),
            rest @ ..,
        ] = attributes.as_slice()
            && let Some((original, reply)) = flow(original).zip(flow(reply))
        {
            each(original, reply, rest);
        }
    })
}

/// Removes the connection that has this flow in either direction, if there is one.
fn remove(socket: &Socket, flow: Flow, zone: Option<ConntrackAttribute>) -> io::Result<()> {
    let attributes = [ConntrackAttribute::CtaTupleOrig(flow.tuple())].into_iter().chain(zone).collect();
    match ask(socket, flow.family(), NLM_F_ACK, ConntrackMessage::Delete(attributes), drop) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}
