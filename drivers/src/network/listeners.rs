//! The ports that the host itself listens on. Forwarding one would take it away, and it may be SSH's.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use hostler_model::kinds::{HostPort, Protocol};
use procfs::net::{self, TcpState, UdpState};

/// From this port up, UDP sockets are clients that come and go.
const FIRST_EPHEMERAL: u16 = 32768;

/// Loopback is never forwarded, so what listens only there is left out.
pub fn host_ports() -> BTreeSet<HostPort> {
    // A kernel without IPv6 lacks two of the tables.
    let tcp = [net::tcp(), net::tcp6()].into_iter().flatten().flatten();
    let tcp = tcp
        .filter(|socket| socket.state == TcpState::Listen)
        .map(|socket| (socket.local_address, Protocol::Tcp));
    let udp = [net::udp(), net::udp6()].into_iter().flatten().flatten();
    // The kernel calls a UDP socket closed while it is not connected to one peer.
    let udp = udp
        .filter(|socket| socket.state == UdpState::Close && socket.local_address.port() < FIRST_EPHEMERAL)
        .map(|socket| (socket.local_address, Protocol::Udp));
    tcp.chain(udp)
        .filter(|(address, _)| is_reached_from_outside(*address))
        .map(|(address, protocol)| HostPort { number: address.port(), protocol })
        .collect()
}

fn is_reached_from_outside(socket: SocketAddr) -> bool {
    !socket.ip().to_canonical().is_loopback()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listeners_that_can_be_reached_from_outside_count() {
        for local in ["0.0.0.0:22", "10.0.0.1:22", "[::]:22", "[::ffff:10.0.0.1]:22", "[fd00::1]:22"] {
            assert!(is_reached_from_outside(local.parse().unwrap()), "{local}");
        }
        for local in ["127.0.0.1:22", "[::1]:22", "[::ffff:127.0.0.1]:22"] {
            assert!(!is_reached_from_outside(local.parse().unwrap()), "{local}");
        }
    }
}
