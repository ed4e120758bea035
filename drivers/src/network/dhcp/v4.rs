//! DHCP for IPv4.

use std::net::{IpAddr, Ipv4Addr};

use dhcproto::v4::{DhcpOption, Message, MessageType, Opcode, OptionCode};
use dhcproto::{Decodable, Decoder, Encodable};
use etherparse::{NetSlice, PacketBuilder, SlicedPacket, TransportSlice};
use hostler_model::kinds::AddressRange;
use ipnet::{IpNet, Ipv4Net};

use super::{LEASE_SECONDS, Lease, REBIND_SECONDS, RENEW_SECONDS};

/// The bytes of a message before its options.
const FIXED_PART: usize = 240;
/// Some clients drop a message shorter than BOOTP's.
const SHORTEST_MESSAGE: usize = 300;

fn v4(address: IpAddr) -> Option<Ipv4Addr> {
    if let IpAddr::V4(address) = address { Some(address) } else { None }
}

/// The host has no address on the network, so it borrows one that a client will send its renewals to.
fn server(lease: &Lease) -> Option<Ipv4Addr> {
    let hosts = AddressRange::hosts_of(lease.subnet.cidr);
    let mut candidates = lease.subnet.gateway.into_iter().chain([hosts.last]);
    v4(candidates.find(|candidate| *candidate != lease.address).unwrap_or(hosts.first))
}

pub(super) fn answer(lease: &Lease, own: Ipv4Addr, frame: &[u8]) -> Option<Vec<u8>> {
    let packet = SlicedPacket::from_ethernet(frame).ok()?;
    let (Some(NetSlice::Ipv4(_)), Some(TransportSlice::Udp(udp))) = (packet.net, packet.transport) else {
        return None;
    };
    let request = Message::decode(&mut Decoder::new(&with_needed_options(udp.payload())?)).ok()?;
    if request.opcode() != Opcode::BootRequest || request.hlen() != 6 || request.chaddr() != lease.mac.0 {
        return None;
    }
    let asked = match request.opts().get(OptionCode::RequestedIpAddress) {
        Some(DhcpOption::RequestedIpAddress(address)) => *address,
        _ => request.ciaddr(),
    };
    let none = Ipv4Addr::UNSPECIFIED;
    let (kind, address) = match request.opts().msg_type()? {
        MessageType::Discover => (MessageType::Offer, own),
        MessageType::Request if asked == own => (MessageType::Ack, own),
        MessageType::Request => (MessageType::Nak, none),
        MessageType::Inform => (MessageType::Ack, none),
        _ => return None,
    };

    let server = server(lease)?;
    let current = if kind == MessageType::Ack { request.ciaddr() } else { none };
    let mut reply = Message::new_with_id(request.xid(), current, address, none, none, &lease.mac.0);
    reply.set_opcode(Opcode::BootReply).set_flags(request.flags());
    let mut options = vec![DhcpOption::MessageType(kind), DhcpOption::ServerIdentifier(server)];
    options.extend(request.opts().get(OptionCode::ClientIdentifier).cloned());
    if kind != MessageType::Nak {
        options.extend(configuration(lease));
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
    let (to_mac, to) = if broadcast { ([0xff; 6], Ipv4Addr::BROADCAST) } else { (lease.mac.0, own) };
    let mut frame = Vec::new();
    let headers = PacketBuilder::ethernet2(lease.server_mac.0, to_mac)
        .ipv4(server.octets(), to.octets(), 64)
        .udp(67, 68);
    headers.write(&mut frame, &payload).ok().map(|()| frame)
}

/// A client that takes these ignores the option for the router, so they include the default route.
fn routes(lease: &Lease, gateway: Option<Ipv4Addr>) -> Vec<(Ipv4Net, Ipv4Addr)> {
    let outside = lease.subnet.outside_gateway().and_then(v4);
    let on_link = outside.map(|gateway| (gateway.into(), Ipv4Addr::UNSPECIFIED));
    let stated =
        lease.subnet.routes.iter().filter(|route| route.via != lease.address).filter_map(|route| match route
            .to
        {
            IpNet::V4(to) => Some((to, v4(route.via)?)),
            IpNet::V6(_) => None,
        });
    let mut routes: Vec<_> = on_link.into_iter().chain(stated).collect();
    routes.extend(gateway.filter(|_| !routes.is_empty()).map(|gateway| (Ipv4Net::default(), gateway)));
    routes
}

fn configuration(lease: &Lease) -> Vec<DhcpOption> {
    let subnet = &lease.subnet;
    // Linux takes at most 64 bytes, and some clients refuse a dot.
    let first_label = lease.hostname.as_ref().and_then(|name| name.split('.').next());
    let search: Vec<_> = subnet
        .search_list()
        .iter()
        .filter_map(|domain| format!("{}.", domain.trim_end_matches('.')).parse().ok())
        .collect();
    let gateway = subnet.gateway.filter(|gateway| *gateway != lease.address).and_then(v4);
    let servers: Vec<_> = subnet.nameservers.iter().copied().filter_map(v4).collect();
    let routes = routes(lease, gateway);
    let options = [
        v4(subnet.cidr.netmask()).map(DhcpOption::SubnetMask),
        gateway.map(|gateway| DhcpOption::Router(vec![gateway])),
        (!routes.is_empty()).then_some(DhcpOption::ClasslessStaticRoute(routes)),
        (!servers.is_empty()).then_some(DhcpOption::DomainNameServer(servers)),
        subnet.domain.clone().map(DhcpOption::DomainName),
        (!search.is_empty()).then_some(DhcpOption::DomainSearch(search)),
        lease.mtu.and_then(|mtu| mtu.try_into().ok()).map(DhcpOption::InterfaceMtu),
        first_label.map(|label| DhcpOption::Hostname(label.to_owned())),
    ];
    options.into_iter().flatten().collect()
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

#[cfg(test)]
mod tests {
    use hostler_model::kinds::{Route, Subnet};
    use hostler_model::value::MacAddr;

    use super::*;

    const MAC: [u8; 6] = [0x52, 0, 0, 0, 0, 1];

    fn lease() -> Lease {
        let subnet = Subnet {
            gateway: Some([192, 168, 0, 254].into()),
            nameservers: vec![[192, 168, 0, 253].into()],
            domain: Some("example.test".into()),
            ..Subnet::bare("192.168.0.0/24".parse().unwrap())
        };
        let address = [192, 168, 0, 1].into();
        Lease {
            mac: MacAddr(MAC),
            server_mac: MacAddr([0xfe; 6]),
            address,
            subnet,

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
        answer_of(&lease(), frame)
    }

    fn answer_of(lease: &Lease, frame: &[u8]) -> Option<Message> {
        lease.answers(frame).pop().map(|frame| Message::decode(&mut Decoder::new(&frame[42..])).unwrap())
    }

    #[test]
    fn a_gateway_outside_the_subnet_is_put_on_the_link_before_any_route_uses_it() {
        let mut lease = lease();
        let gateway = Ipv4Addr::new(198, 51, 100, 1);
        lease.subnet.gateway = Some(gateway.into());
        lease.subnet.routes = vec![Route { to: "10.0.0.0/8".parse().unwrap(), via: [192, 168, 0, 9].into() }];
        let offer = answer_of(&lease, &request(MAC, MessageType::Discover, None)).unwrap();
        let routes = [
            ("198.51.100.1/32", Ipv4Addr::UNSPECIFIED),
            ("10.0.0.0/8", [192, 168, 0, 9].into()),
            ("0.0.0.0/0", gateway),
        ];
        let expected =
            DhcpOption::ClasslessStaticRoute(routes.map(|(to, via)| (to.parse().unwrap(), via)).into());
        assert_eq!(offer.opts().get(OptionCode::ClasslessStaticRoute), Some(&expected));
    }

    #[test]
    fn an_offer_carries_the_whole_spec() {
        let offer = answer(&request(MAC, MessageType::Discover, None)).unwrap();
        assert_eq!(
            (offer.xid(), offer.yiaddr().into(), offer.opts().msg_type()),
            (7, lease().address, Some(MessageType::Offer))
        );
        for option in [
            DhcpOption::SubnetMask([255, 255, 255, 0].into()),
            DhcpOption::Router(vec![[192, 168, 0, 254].into()]),
            DhcpOption::DomainNameServer(vec![[192, 168, 0, 253].into()]),
            DhcpOption::DomainSearch(vec!["example.test.".parse().unwrap()]),
            DhcpOption::DomainName("example.test".into()),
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
            assert!(lease().answers(&whole[..position]).is_empty());
            // Every value where the options are, and a few elsewhere.
            for byte in (0..=255).step_by(if position < 42 + FIXED_PART { 51 } else { 1 }) {
                let mut frame = whole.clone();
                frame[position] = byte;
                answered += lease().answers(&frame).len();
            }
        }
        assert!(answered > 0);
    }
}
