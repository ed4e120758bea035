//! The raw calls behind what netlink cannot do: making a tap, and listening on one.
#![allow(unsafe_code)]

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::libc::{self, sock_filter};
use nix::sys::socket::{AddressFamily, SockFlag, SockType, socket};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// Lets a task wait for a socket to have something to read.
pub(super) fn readable(socket: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open and the same until it is dropped, and no caller takes it out.
    Ok(unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }?)
}

/// A tap that vanishes with this handle unless it is kept. So a crash leaves none that is not marked yet.
pub(super) struct NewTap(File);

impl NewTap {
    /// Fails if a link has the name.
    pub fn create(name: &str, is_multiqueue: bool) -> io::Result<Self> {
        let file = OpenOptions::new().read(true).write(true).open("/dev/net/tun")?;
        // SAFETY: `ifreq` is plain data, for which all zeros is a value.
        let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
        for (slot, byte) in request.ifr_name.iter_mut().zip(name.bytes().take(libc::IFNAMSIZ - 1)) {
            *slot = byte as libc::c_char;
        }
        let queues = if is_multiqueue { libc::IFF_MULTI_QUEUE } else { 0 };
        request.ifr_ifru.ifru_flags =
            (queues | libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR | libc::IFF_TUN_EXCL)
                as libc::c_short;
        // SAFETY: the descriptor is open, and the request outlives the call.
        Errno::result(unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &raw mut request) })?;
        Ok(Self(file))
    }

    pub fn keep(self) -> io::Result<()> {
        // SAFETY: the descriptor is open, and this request takes a number, not a pointer.
        Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), libc::TUNSETPERSIST, 1 as libc::c_ulong) })?;
        Ok(())
    }
}

const fn step(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: code as u16, jt, jf, k }
}

/// Passes unfragmented UDP to the port of DHCP or DHCPv6, and router solicitations. The guest's other traffic never
/// leaves the kernel.
const DHCP_REQUESTS: [sock_filter; 19] = {
    use libc::{
        BPF_ABS, BPF_B, BPF_H, BPF_IND, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_LDX, BPF_MSH, BPF_RET,
    };
    [
        step(BPF_LD | BPF_H | BPF_ABS, 12, 0, 0),
        step(BPF_JMP | BPF_JEQ, libc::ETH_P_IP as u32, 0, 7),
        step(BPF_LD | BPF_B | BPF_ABS, 23, 0, 0),
        step(BPF_JMP | BPF_JEQ, libc::IPPROTO_UDP as u32, 0, 14),
        step(BPF_LD | BPF_H | BPF_ABS, 20, 0, 0),
        step(BPF_JMP | BPF_JSET, 0x3fff, 12, 0),
        step(BPF_LDX | BPF_B | BPF_MSH, 14, 0, 0),
        step(BPF_LD | BPF_H | BPF_IND, 16, 0, 0),
        step(BPF_JMP | BPF_JEQ, 67, 8, 9),
        step(BPF_JMP | BPF_JEQ, libc::ETH_P_IPV6 as u32, 0, 8),
        step(BPF_LD | BPF_B | BPF_ABS, 20, 0, 0),
        step(BPF_JMP | BPF_JEQ, libc::IPPROTO_UDP as u32, 0, 2),
        step(BPF_LD | BPF_H | BPF_ABS, 56, 0, 0),
        step(BPF_JMP | BPF_JEQ, 547, 3, 4),
        step(BPF_JMP | BPF_JEQ, libc::IPPROTO_ICMPV6 as u32, 0, 3),
        step(BPF_LD | BPF_B | BPF_ABS, 54, 0, 0),
        step(BPF_JMP | BPF_JEQ, 133, 0, 1),
        step(BPF_RET, u16::MAX as u32, 0, 0),
        step(BPF_RET, 0, 0, 0),
    ]
};

/// A packet socket that hears a tap's DHCP requests before its bridge does, and sends straight to its guest.
pub(super) fn dhcp_socket(tap_index: u32) -> io::Result<OwnedFd> {
    // Without a protocol it hears nothing until it is bound, by which time the filter is on.
    let socket =
        socket(AddressFamily::Packet, SockType::Raw, SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC, None)?;
    let mut program = DHCP_REQUESTS;
    let filter = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        // A bridge takes its ports' frames before any socket for one protocol would see them.
        sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
        sll_ifindex: tap_index.cast_signed(),
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    let (fd, incoming_only): (_, libc::c_int) = (socket.as_raw_fd(), 1);
    // SAFETY: the descriptor is open, and each pointer is to a live value of the size that is passed with it.
    unsafe {
        let (level, option) = (libc::SOL_SOCKET, libc::SO_ATTACH_FILTER);
        Errno::result(libc::setsockopt(
            fd,
            level,
            option,
            (&raw const filter).cast(),
            size_of_val(&filter) as u32,
        ))?;
        let (level, option) = (libc::SOL_PACKET, libc::PACKET_IGNORE_OUTGOING);
        Errno::result(libc::setsockopt(
            fd,
            level,
            option,
            (&raw const incoming_only).cast(),
            size_of_val(&incoming_only) as u32,
        ))?;
        Errno::result(libc::bind(fd, (&raw const address).cast(), size_of_val(&address) as u32))?;
    }
    Ok(socket)
}
