//! Clears the connections that the kernel still leads to where a port was forwarded before.
//!
//! NAT is decided by a connection's first packet. A UDP sender that keeps its socket never begins a new one.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, SocketAddr, SocketAddrV4};

use hostler_model::kinds::{HostPort, Protocol};
use netlink_packet_netfilter::conntrack::{
    self, ConntrackAttribute, ConntrackMessage, IPTuple, ProtoTuple, Tuple,
};
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily,
};
use rtnetlink::packet_core::{NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use rtnetlink::sys::Socket;
use rtnetlink::sys::protocols::NETLINK_NETFILTER;

/// Where each forwarded port of the host leads.
pub(super) type Forwards = BTreeMap<HostPort, SocketAddrV4>;

struct Flow {
    protocol: Protocol,
    source: SocketAddr,
    destination: SocketAddr,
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

/// Sends a request, and passes each connection in the answer to `each`.
fn ask(
    socket: &Socket,
    flags: u16,
    request: ConntrackMessage,
    mut each: impl FnMut(Vec<ConntrackAttribute>),
) -> io::Result<()> {
    let header = NetfilterHeader::new(NetfilterProtoFamily::IPv4, 0, 0);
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

/// Removes the connections that a changed forward would still lead to its old guest. `own` are the host's addresses. It
/// blocks.
pub(super) fn clear_stale(earlier: &Forwards, forwards: &Forwards, own: &BTreeSet<IpAddr>) -> io::Result<()> {
    let is_stale = |original: Flow, reply: Flow| {
        let port = HostPort { number: original.destination.port(), protocol: original.protocol };
        let leads_there = |guest: &SocketAddrV4| reply.source == SocketAddr::V4(*guest);
        own.contains(&original.destination.ip())
            && forwards
                .get(&port)
                .map_or_else(|| earlier.get(&port).is_some_and(leads_there), |guest| !leads_there(guest))
    };
    let socket = Socket::new(NETLINK_NETFILTER)?;
    let mut stale = Vec::new();
    ask(&socket, NLM_F_DUMP, ConntrackMessage::Get(Vec::new()), |attributes| {
        // The kernel lists these two first.
        if let [
            tuple @ ConntrackAttribute::CtaTupleOrig(original),
            ConntrackAttribute::CtaTupleReply(reply),
            ..,
        ] = attributes.as_slice()
            && flow(original).zip(flow(reply)).is_some_and(|(original, reply)| is_stale(original, reply))
        {
            stale.push(tuple.clone());
        }
    })?;
    for tuple in stale {
        match ask(&socket, NLM_F_ACK, ConntrackMessage::Delete(vec![tuple]), drop) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            deleted => deleted?,
        }
    }
    Ok(())
}
