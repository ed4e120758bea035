//! Clears the connections that the kernel still leads to where a port was forwarded before.
//!
//! NAT is decided by a connection's first packet. A UDP sender that keeps its socket never begins a new one.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, SocketAddr};

use hostler_model::kinds::HostPort;
use hostler_model::value::Family;
use rtnetlink::sys::Socket;
use rtnetlink::sys::protocols::NETLINK_NETFILTER;

use super::{list, remove};

/// Where each forwarded port of the host leads.
pub type Forwards = BTreeMap<(Family, HostPort), SocketAddr>;

/// Removes the connections that a changed forward would still lead to its old guest. `own` are the host's addresses.
pub fn clear_stale(earlier: &Forwards, forwards: &Forwards, own: &BTreeSet<IpAddr>) -> io::Result<()> {
    let socket = Socket::new(NETLINK_NETFILTER)?;
    let mut stale = Vec::new();
    list(&socket, |original, reply, _| {
        let called = original.destination;
        let port = (Family::of(called.ip()), HostPort { number: called.port(), protocol: original.protocol });
        let is_misled = match forwards.get(&port) {
            Some(guest) => *guest != reply.source,
            None => earlier.get(&port) == Some(&reply.source),
        };
        stale.extend((own.contains(&called.ip()) && is_misled).then_some(original));
    })?;
    stale.into_iter().try_for_each(|flow| remove(&socket, flow, None))
}
