//! Answers each guest's DHCP on its own tap, straight from its NIC's spec. There is no lease database.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use dhcproto::v4::{DhcpOption, Message, MessageType, Opcode, OptionCode};
use dhcproto::{Decodable, Decoder, Encodable};
use etherparse::{PacketBuilder, SlicedPacket, TransportSlice};
use hostler_model::kinds::{AddressRange, Subnet};
use hostler_model::value::{Id, MacAddr};
use nix::sys::socket::{MsgFlags, recv, send};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::task::JoinHandle;

use super::sys::{dhcp_socket, readable};

/// Long, since a guest must keep its address while the agent is down. It still asks again every few hours.
const LEASE_SECONDS: u32 = 365 * 24 * 60 * 60;
const RENEW_SECONDS: u32 = 60 * 60;
const REBIND_SECONDS: u32 = 2 * 60 * 60;
/// A guest that floods requests gets no more of the agent than this allows.
const PAUSE: Duration = Duration::from_millis(10);
/// The bytes of a message before its options.
const FIXED_PART: usize = 240;
/// Some clients drop a message shorter than BOOTP's.
const SHORTEST_MESSAGE: usize = 300;

/// All that one NIC is told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Lease {
    pub mac: MacAddr,
    pub server_mac: MacAddr,
    pub address: Ipv4Addr,
    pub subnet: Subnet,
    /// The domains in which a short name is looked up.
    pub search: Vec<String>,
    pub mtu: Option<u32>,
    pub hostname: Option<String>,
}

impl Lease {
    /// The host has no address on the network, so it borrows one that a client will send its renewals to.
    fn server(&self) -> Ipv4Addr {
        let hosts = AddressRange::hosts_of(self.subnet.cidr);
        let mut candidates = self.subnet.gateway.into_iter().chain([hosts.last]);
        candidates.find(|candidate| *candidate != self.address).unwrap_or(hosts.first)
    }

    /// The frame that answers `frame`, if any does. Checksums are not read: virtio leaves them unfinished.
    pub fn answer(&self, frame: &[u8]) -> Option<Vec<u8>> {
        let Some(TransportSlice::Udp(udp)) = SlicedPacket::from_ethernet(frame).ok()?.transport else {
            return None;
        };
        let request = Message::decode(&mut Decoder::new(&with_needed_options(udp.payload())?)).ok()?;
        if request.opcode() != Opcode::BootRequest || request.hlen() != 6 || request.chaddr() != self.mac.0 {
            return None;
        }
        let asked = match request.opts().get(OptionCode::RequestedIpAddress) {
            Some(DhcpOption::RequestedIpAddress(address)) => *address,
            _ => request.ciaddr(),
        };
        let (kind, address) = match request.opts().msg_type()? {
            MessageType::Discover => (MessageType::Offer, self.address),
            MessageType::Request if asked == self.address => (MessageType::Ack, self.address),
            MessageType::Request => (MessageType::Nak, Ipv4Addr::UNSPECIFIED),
            MessageType::Inform => (MessageType::Ack, Ipv4Addr::UNSPECIFIED),
            _ => return None,
        };

        let none = Ipv4Addr::UNSPECIFIED;
        let current = if kind == MessageType::Ack { request.ciaddr() } else { none };
        let mut reply = Message::new_with_id(request.xid(), current, address, none, none, &self.mac.0);
        reply.set_opcode(Opcode::BootReply).set_flags(request.flags());
        let mut options = vec![DhcpOption::MessageType(kind), DhcpOption::ServerIdentifier(self.server())];
        options.extend(request.opts().get(OptionCode::ClientIdentifier).cloned());
        if kind != MessageType::Nak {
            options.extend(self.configuration());
        }
        if address != none {
            options.extend([
                DhcpOption::AddressLeaseTime(LEASE_SECONDS),
                DhcpOption::Renewal(RENEW_SECONDS),
                DhcpOption::Rebinding(REBIND_SECONDS),
            ]);
        }
        for option in options {
            reply.opts_mut().insert(option);
        }
        let mut payload = reply.to_vec().ok()?;
        payload.resize(payload.len().max(SHORTEST_MESSAGE), 0);

        let broadcast = kind == MessageType::Nak || (request.flags().broadcast() && current == none);
        let (to_mac, to) =
            if broadcast { ([0xff; 6], Ipv4Addr::BROADCAST) } else { (self.mac.0, self.address) };
        let mut frame = Vec::new();
        let headers = PacketBuilder::ethernet2(self.server_mac.0, to_mac)
            .ipv4(self.server().octets(), to.octets(), 64)
            .udp(67, 68);
        headers.write(&mut frame, &payload).ok().map(|()| frame)
    }

    fn configuration(&self) -> Vec<DhcpOption> {
        let subnet = &self.subnet;
        // Linux takes at most 64 bytes, and some clients refuse a dot.
        let first_label = self.hostname.as_ref().and_then(|name| name.split('.').next());
        let search: Vec<_> = self
            .search
            .iter()
            .filter_map(|domain| format!("{}.", domain.trim_end_matches('.')).parse().ok())
            .collect();
        let options = [
            Some(DhcpOption::SubnetMask(subnet.cidr.netmask())),
            subnet
                .gateway
                .filter(|gateway| *gateway != self.address)
                .map(|gateway| DhcpOption::Router(vec![gateway])),
            (!subnet.nameservers.is_empty())
                .then(|| DhcpOption::DomainNameServer(subnet.nameservers.clone())),
            (!search.is_empty()).then_some(DhcpOption::DomainSearch(search)),
            self.mtu.and_then(|mtu| mtu.try_into().ok()).map(DhcpOption::InterfaceMtu),
            first_label.map(|label| DhcpOption::Hostname(label.to_owned())),
        ];
        options.into_iter().flatten().collect()
    }
}

/// The message without the options that no answer depends on. The decoder asserts on the lengths of some, and
/// a guest chooses those.
fn with_needed_options(message: &[u8]) -> Option<Vec<u8>> {
    let (fixed, mut options) = message.split_at_checked(FIXED_PART)?;
    let mut kept = fixed.to_vec();
    while let [code, length, ..] = *options {
        let (option, rest) = match code.into() {
            OptionCode::End => break,
            OptionCode::Pad => options.split_at(1),
            _ => options.split_at_checked(2 + usize::from(length))?,
        };
        if let (OptionCode::MessageType, 1)
        | (OptionCode::RequestedIpAddress, 4)
        | (OptionCode::ClientIdentifier, 2..) = (code.into(), length)
        {
            kept.extend(option);
        }
        options = rest;
    }
    kept.push(OptionCode::End.into());
    Some(kept)
}

struct Responder {
    tap_index: u32,
    lease: Lease,
    task: JoinHandle<()>,
}

impl Drop for Responder {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// One task for each NIC that has a lease.
#[derive(Default)]
pub(super) struct Responders(BTreeMap<Id, Responder>);

impl Responders {
    pub fn serve(&mut self, nic: Id, tap_index: u32, lease: Lease) -> io::Result<()> {
        if self
            .0
            .get(&nic)
            .is_some_and(|old| old.tap_index == tap_index && old.lease == lease && !old.task.is_finished())
        {
            return Ok(());
        }
        let socket = readable(dhcp_socket(tap_index)?)?;
        let task = tokio::spawn(respond(socket, lease.clone()));
        self.0.insert(nic, Responder { tap_index, lease, task });
        Ok(())
    }

    pub fn retain(&mut self, keep: impl Fn(Id) -> bool) {
        self.0.retain(|nic, _| keep(*nic));
    }
}

async fn respond(socket: AsyncFd<OwnedFd>, lease: Lease) {
    let mut frame = [0; 1600];
    loop {
        let read = |socket: &OwnedFd| Ok(recv(socket.as_raw_fd(), &mut frame, MsgFlags::empty())?);
        // An error says that the tap went down. The socket works again when it is up.
        if let Ok(length) = socket.async_io(Interest::READABLE, read).await
            && let Some(answer) = lease.answer(&frame[..length])
            && let Err(error) = send(socket.as_raw_fd(), &answer, MsgFlags::empty())
        {
            tracing::debug!(mac = %lease.mac, "cannot send a DHCP answer: {error}");
        }
        tokio::time::sleep(PAUSE).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAC: [u8; 6] = [0x52, 0, 0, 0, 0, 1];

    fn lease() -> Lease {
        let subnet = Subnet {
            cidr: "192.168.0.0/24".parse().unwrap(),
            gateway: Some([192, 168, 0, 254].into()),
            nameservers: vec![[192, 168, 0, 253].into()],
            dhcp: None,
        };
        let address = [192, 168, 0, 1].into();
        Lease {
            mac: MacAddr(MAC),
            server_mac: MacAddr([0xfe; 6]),
            address,
            subnet,
            search: vec!["example.test.".into()],
            mtu: Some(9000),
            hostname: Some("web.example.test".into()),
        }
    }

    fn request(mac: [u8; 6], kind: MessageType, asked: Option<[u8; 4]>) -> Vec<u8> {
        let none = Ipv4Addr::UNSPECIFIED;
        let mut message = Message::new_with_id(7, none, none, none, none, &mac);
        message.opts_mut().insert(DhcpOption::MessageType(kind));
        if let Some(asked) = asked {
            message.opts_mut().insert(DhcpOption::RequestedIpAddress(asked.into()));
        }
        let mut frame = Vec::new();
        let headers = PacketBuilder::ethernet2(mac, [0xff; 6]).ipv4([0; 4], [255; 4], 64).udp(68, 67);
        headers.write(&mut frame, &message.to_vec().unwrap()).unwrap();
        frame
    }

    fn answer(frame: &[u8]) -> Option<Message> {
        lease().answer(frame).map(|frame| Message::decode(&mut Decoder::new(&frame[42..])).unwrap())
    }

    #[test]
    fn an_offer_carries_the_whole_spec() {
        let offer = answer(&request(MAC, MessageType::Discover, None)).unwrap();
        assert_eq!(
            (offer.xid(), offer.yiaddr(), offer.opts().msg_type()),
            (7, lease().address, Some(MessageType::Offer))
        );
        for option in [
            DhcpOption::SubnetMask([255, 255, 255, 0].into()),
            DhcpOption::Router(vec![[192, 168, 0, 254].into()]),
            DhcpOption::DomainNameServer(vec![[192, 168, 0, 253].into()]),
            DhcpOption::DomainSearch(vec!["example.test.".parse().unwrap()]),
            DhcpOption::InterfaceMtu(9000),
            DhcpOption::Hostname("web".into()),
        ] {
            assert_eq!(offer.opts().get((&option).into()), Some(&option));
        }
    }

    #[test]
    fn a_guest_that_remembers_another_address_is_told_to_start_over() {
        let kind =
            |asked| answer(&request(MAC, MessageType::Request, Some(asked))).unwrap().opts().msg_type();
        assert_eq!(kind([192, 168, 0, 1]), Some(MessageType::Ack));
        assert_eq!(kind([192, 168, 0, 77]), Some(MessageType::Nak));
    }

    #[test]
    fn another_mac_gets_no_answer() {
        assert!(answer(&request([0x52, 0, 0, 0, 0, 2], MessageType::Discover, None)).is_none());
    }

    #[test]
    fn no_damaged_request_panics() {
        let whole = request(MAC, MessageType::Request, Some([192, 168, 0, 1]));
        let mut answered = 0;
        for position in 0..whole.len() {
            assert!(lease().answer(&whole[..position]).is_none());
            // Every value where the options are, and a few elsewhere.
            for byte in (0..=255).step_by(if position < 42 + FIXED_PART { 51 } else { 1 }) {
                let mut frame = whole.clone();
                frame[position] = byte;
                answered += usize::from(lease().answer(&frame).is_some());
            }
        }
        assert!(answered > 0);
    }
}
