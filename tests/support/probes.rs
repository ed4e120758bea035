//! Connections that a test opens between namespaces. None of them blocks, so that many are tried at once.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;

use nix::sys::socket::{
    AddressFamily, SockFlag, SockProtocol, SockType, SockaddrStorage, bind, connect, socket,
};

use crate::namespaces::Namespace;

/// Linux chooses the ports of clients up to this one, so those above it are free.
const LAST_EPHEMERAL_PORT: u32 = 60999;

/// A namespace that takes TCP and UDP on some ports, in both families.
pub struct Host {
    pub namespace: Namespace,
    listeners: Vec<TcpListener>,
    sockets: Vec<UdpSocket>,
    accepted: Vec<TcpStream>,
    /// The number of each probe whose datagram has arrived.
    heard: BTreeSet<u32>,
}

impl Host {
    pub fn new(namespace: Namespace, ports: &[u16]) -> Self {
        let addresses = || ports.iter().map(|port| (Ipv6Addr::UNSPECIFIED, *port));
        let listeners: Vec<_> =
            namespace.enter(|| addresses().map(|own| TcpListener::bind(own).unwrap()).collect());
        let sockets: Vec<_> =
            namespace.enter(|| addresses().map(|own| UdpSocket::bind(own).unwrap()).collect());
        listeners.iter().for_each(|listener| listener.set_nonblocking(true).unwrap());
        sockets.iter().for_each(|socket| socket.set_nonblocking(true).unwrap());
        Self { namespace, listeners, sockets, accepted: Vec::new(), heard: BTreeSet::new() }
    }

    /// Accepts what has come, and echoes each datagram.
    pub fn serve(&mut self) {
        for listener in &self.listeners {
            self.accepted.extend(std::iter::from_fn(|| listener.accept().ok()).map(|(stream, _)| stream));
        }
        let mut number = [0; 4];
        for socket in &self.sockets {
            while let Ok((_, from)) = socket.recv_from(&mut number) {
                self.heard.insert(u32::from_be_bytes(number));
                drop(socket.send_to(&number, from));
            }
        }
    }

    /// This end of a connection whose client has the address.
    fn take(&mut self, client: SocketAddr) -> Option<TcpStream> {
        let is_its = |stream: &TcpStream| {
            stream
                .peer_addr()
                .is_ok_and(|own| (own.ip().to_canonical(), own.port()) == (client.ip(), client.port()))
        };
        self.accepted.iter().position(is_its).map(|index| self.accepted.swap_remove(index))
    }
}

pub enum Probe {
    Tcp(TcpStream),
    Udp(UdpSocket, u32),
    Ping(UdpSocket),
}

/// `port` is as `firewall check` takes it. `number` tells this probe from all others.
///
/// Each probe has a source port of its own. If the kernel chose it, a port could come round again, and conntrack or the
/// server would take the probe for an earlier one.
pub fn probe(from: &Namespace, to: IpAddr, port: &str, number: u32) -> Probe {
    let (family, icmp, unspecified) = if to.is_ipv4() {
        (AddressFamily::Inet, SockProtocol::Icmp, Ipv4Addr::UNSPECIFIED.into())
    } else {
        (AddressFamily::Inet6, SockProtocol::IcmpV6, Ipv6Addr::UNSPECIFIED.into())
    };
    let source_port =
        u16::try_from(LAST_EPHEMERAL_PORT + number).expect("each probe needs a port of its own");
    let open = |kind, protocol: Option<SockProtocol>, port: &str| {
        let socket = from
            .enter(|| socket(family, kind, SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC, protocol))
            .unwrap();
        bind(socket.as_raw_fd(), &SockaddrStorage::from(SocketAddr::new(unspecified, source_port))).unwrap();
        let begun =
            connect(socket.as_raw_fd(), &SockaddrStorage::from(SocketAddr::new(to, port.parse().unwrap())));
        assert!(matches!(begun, Ok(()) | Err(nix::Error::EINPROGRESS)), "{to}: {begun:?}");
        socket
    };
    match port.strip_suffix("/udp") {
        Some(port) => Probe::Udp(open(SockType::Datagram, None, port).into(), number),
        None if port == "icmp" => Probe::Ping(open(SockType::Datagram, Some(icmp), "0").into()),
        None => Probe::Tcp(open(SockType::Stream, None, port).into()),
    }
}

impl Probe {
    /// Sends again where the kernel would not. Returns whether an answer has come.
    pub fn is_answered(&self) -> bool {
        let ask = |socket: &UdpSocket, message: &[u8]| {
            drop(socket.send(message));
            socket.peek(&mut [0; 8]).is_ok()
        };
        match self {
            Self::Tcp(stream) => stream.peer_addr().is_ok(),
            Self::Udp(socket, number) => ask(socket, &number.to_be_bytes()),
            Self::Ping(socket) => ask(
                socket,
                &[if socket.local_addr().unwrap().is_ipv4() { 8 } else { 128 }, 0, 0, 0, 0, 0, 0, 0],
            ),
        }
    }

    /// Whether anything of it has got through, in even one direction.
    pub fn has_arrived_at(&self, host: &Host) -> bool {
        self.is_answered() || matches!(self, Self::Udp(_, number) if host.heard.contains(number))
    }

    pub fn into_connection(self, server: &mut Host) -> Option<Connection> {
        let Self::Tcp(client) = self else { return None };
        let server = server.take(client.local_addr().unwrap())?;
        server.set_nonblocking(true).unwrap();
        Some(Connection { ends: [client, server], has_heard: [false; 2] })
    }
}

/// Both ends of a TCP connection.
pub struct Connection {
    ends: [TcpStream; 2],
    has_heard: [bool; 2],
}

impl Connection {
    /// Each end sends a byte.
    pub fn speak(&mut self, is_server_first: bool) {
        self.has_heard = [false; 2];
        for end in if is_server_first { [1, 0] } else { [0, 1] } {
            self.ends[end].write_all(b"x").unwrap();
        }
    }

    /// How many of the two bytes have arrived.
    pub fn heard(&mut self) -> usize {
        for (end, has_heard) in self.ends.iter_mut().zip(&mut self.has_heard) {
            *has_heard |= matches!(end.read(&mut [0]), Ok(1));
        }
        self.has_heard.iter().filter(|own| **own).count()
    }
}
