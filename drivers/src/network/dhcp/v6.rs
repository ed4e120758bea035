//! DHCPv6 (RFC 8415). A message is a type, an id and options, of which only four are read.

use std::net::Ipv6Addr;

use etherparse::{NetSlice, PacketBuilder, SlicedPacket, TransportSlice};

use super::{LEASE_SECONDS, Lease, REBIND_SECONDS, RENEW_SECONDS};
use crate::network::ipv6::{link_local, only_v6};

const SOLICIT: u8 = 1;
const ADVERTISE: u8 = 2;
const REQUEST: u8 = 3;
const CONFIRM: u8 = 4;
const RENEW: u8 = 5;
const REBIND: u8 = 6;
const REPLY: u8 = 7;
const RELEASE: u8 = 8;
const DECLINE: u8 = 9;
const INFORMATION_REQUEST: u8 = 11;

const CLIENT_ID: u16 = 1;
const SERVER_ID: u16 = 2;
/// An identity association, which holds the addresses of one interface.
const ASSOCIATION: u16 = 3;
const ADDRESS: u16 = 5;
const PREFERENCE: u16 = 7;
const STATUS: u16 = 13;
const RAPID_COMMIT: u16 = 14;
const NAME_SERVERS: u16 = 23;
const SEARCH_LIST: u16 = 24;

const SUCCESS: u16 = 0;
const NOT_ON_LINK: u16 = 4;
/// A server's id that is made from an Ethernet address begins with these.
const ID_OF_ETHERNET: [u8; 4] = [0, 3, 0, 1];

/// Each option's code and contents, up to the first that is cut short.
fn options(mut rest: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let ([a, b, c, d], after) = rest.split_first_chunk()?;
        let (contents, next) = after.split_at_checked(u16::from_be_bytes([*c, *d]).into())?;
        rest = next;
        Some((u16::from_be_bytes([*a, *b]), contents))
    })
}

fn option(code: u16, parts: &[&[u8]]) -> Vec<u8> {
    let contents = parts.concat();
    [&code.to_be_bytes()[..], &(contents.len() as u16).to_be_bytes(), &contents].concat()
}

fn address_option(address: Ipv6Addr, seconds: u32) -> Vec<u8> {
    option(ADDRESS, &[&address.octets(), &seconds.to_be_bytes(), &seconds.to_be_bytes()])
}

pub(super) fn answer(lease: &Lease, address: Ipv6Addr, frame: &[u8]) -> Option<Vec<u8>> {
    let packet = SlicedPacket::from_ethernet(frame).ok()?;
    let (Some(NetSlice::Ipv6(ip)), Some(TransportSlice::Udp(udp))) = (packet.net, packet.transport) else {
        return None;
    };
    let reply = reply(lease, address, udp.payload())?;
    let headers = PacketBuilder::ethernet2(lease.server_mac.0, lease.mac.0)
        .ipv6(link_local(lease.server_mac).octets(), ip.header().source(), 64)
        .udp(547, 546);
    let mut frame = Vec::new();
    headers.write(&mut frame, &reply).ok().map(|()| frame)
}

fn reply(lease: &Lease, address: Ipv6Addr, request: &[u8]) -> Option<Vec<u8>> {
    let ([kind, id @ ..], rest) = request.split_first_chunk::<4>()?;
    let find = |code| options(rest).find(|(own, _)| *own == code).map(|(_, contents)| contents);
    let server_id = [&ID_OF_ETHERNET[..], &lease.server_mac.0].concat();
    if find(SERVER_ID).is_some_and(|asked| asked != server_id) {
        return None;
    }
    // An association has its id, two times, and then options.
    let association = find(ASSOCIATION).and_then(|contents| contents.split_at_checked(12));
    let held =
        association.into_iter().flat_map(|(_, inner)| options(inner)).filter(|(code, _)| *code == ADDRESS);
    let mut others = held
        .filter_map(|(_, contents)| Some(Ipv6Addr::from(*contents.first_chunk::<16>()?)))
        .filter(|own| *own != address);

    let is_rapid = *kind == SOLICIT && find(RAPID_COMMIT).is_some();
    let mut reply = [
        &[if *kind == SOLICIT && !is_rapid { ADVERTISE } else { REPLY }],
        &id[..],
        &option(SERVER_ID, &[&server_id]),
    ]
    .concat();
    reply.extend(find(CLIENT_ID).into_iter().flat_map(|client| option(CLIENT_ID, &[client])));
    match *kind {
        SOLICIT | REQUEST | RENEW | REBIND => {
            let (head, _) = association?;
            // A lifetime of zero takes back an address that the guest remembers from elsewhere.
            let withdrawn =
                others.filter(|_| matches!(*kind, RENEW | REBIND)).flat_map(|own| address_option(own, 0));
            let addresses: Vec<_> =
                address_option(address, LEASE_SECONDS).into_iter().chain(withdrawn).collect();
            reply.extend(option(
                ASSOCIATION,
                &[&head[..4], &RENEW_SECONDS.to_be_bytes(), &REBIND_SECONDS.to_be_bytes(), &addresses],
            ));
            if *kind == SOLICIT {
                // The highest preference spares the guest its wait for other servers.
                reply.extend(if is_rapid {
                    option(RAPID_COMMIT, &[])
                } else {
                    option(PREFERENCE, &[&[u8::MAX]])
                });
            }
            reply.extend(settings(lease));
        }
        INFORMATION_REQUEST => reply.extend(settings(lease)),
        CONFIRM if others.next().is_some() => reply.extend(option(STATUS, &[&NOT_ON_LINK.to_be_bytes()])),
        CONFIRM | RELEASE | DECLINE => reply.extend(option(STATUS, &[&SUCCESS.to_be_bytes()])),
        _ => return None,
    }
    Some(reply)
}

fn settings(lease: &Lease) -> Vec<u8> {
    let servers =
        only_v6(lease.subnet.nameservers.iter().copied()).flat_map(|server| server.octets()).collect();
    let lists: [(u16, Vec<u8>); 2] = [(NAME_SERVERS, servers), (SEARCH_LIST, lease.encoded_search_list())];
    lists
        .iter()
        .filter(|(_, list)| !list.is_empty())
        .flat_map(|(code, list)| option(*code, &[list]))
        .collect()
}

#[cfg(test)]
mod tests {
    use dhcproto::v6::{DhcpOption, DhcpOptions, IAAddr, IANA, Message, MessageType, OptionCode, Status};
    use dhcproto::{Decodable, Decoder, Encodable};
    use hostler_model::kinds::Subnet;
    use hostler_model::value::MacAddr;

    use super::*;

    const OWN: Ipv6Addr = Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 2);
    const OTHER: Ipv6Addr = Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 9);

    fn lease() -> Lease {
        let subnet = Subnet {
            nameservers: vec!["fd00::53".parse().unwrap()],
            search: vec!["a.example".into(), "example".into()],
            ..Subnet::bare("fd00::/64".parse().unwrap())
        };
        Lease {
            mac: MacAddr([0x52; 6]),
            server_mac: MacAddr([0xfe; 6]),
            address: OWN.into(),
            subnet,
            mtu: None,
            hostname: None,
        }
    }

    fn request(kind: MessageType, held: Ipv6Addr) -> Vec<u8> {
        let mut message = Message::new_with_id(kind, [1, 2, 3]);
        let mut opts = DhcpOptions::new();
        opts.insert(DhcpOption::IAAddr(IAAddr {
            addr: held,
            preferred_life: 0,
            valid_life: 0,
            opts: DhcpOptions::new(),
        }));
        message.opts_mut().insert(DhcpOption::ClientId(vec![0, 4, 7]));
        message.opts_mut().insert(DhcpOption::IANA(IANA { id: 77, t1: 0, t2: 0, opts }));
        message.to_vec().unwrap()
    }

    fn ask(kind: MessageType, held: Ipv6Addr) -> Message {
        Message::decode(&mut Decoder::new(&reply(&lease(), OWN, &request(kind, held)).unwrap())).unwrap()
    }

    fn lifetimes(message: &Message) -> Vec<(Ipv6Addr, u32)> {
        let Some(DhcpOption::IANA(IANA { id: 77, opts, .. })) = message.opts().get(OptionCode::IANA) else {
            panic!("{message:?}")
        };
        let mut all: Vec<_> = opts
            .iter()
            .filter_map(|own| {
                if let DhcpOption::IAAddr(own) = own { Some((own.addr, own.valid_life)) } else { None }
            })
            .collect();
        all.sort();
        all
    }

    #[test]
    fn an_advertise_carries_the_whole_spec() {
        let offer = ask(MessageType::Solicit, OTHER);
        assert_eq!((offer.msg_type(), offer.xid()), (MessageType::Advertise, [1, 2, 3]));
        assert_eq!(lifetimes(&offer), [(OWN, LEASE_SECONDS)]);
        for option in [
            DhcpOption::ClientId(vec![0, 4, 7]),
            DhcpOption::DomainNameServers(vec!["fd00::53".parse().unwrap()]),
            DhcpOption::DomainSearchList(vec!["a.example.".parse().unwrap(), "example.".parse().unwrap()]),
        ] {
            assert_eq!(offer.opts().get((&option).into()), Some(&option));
        }
    }

    #[test]
    fn a_guest_that_remembers_another_address_loses_it() {
        assert_eq!(lifetimes(&ask(MessageType::Rebind, OTHER)), [(OWN, LEASE_SECONDS), (OTHER, 0)]);
        for (held, expected) in [(OWN, Status::Success), (OTHER, Status::NotOnLink)] {
            let answer = ask(MessageType::Confirm, held);
            assert!(
                matches!(answer.opts().get(OptionCode::StatusCode), Some(DhcpOption::StatusCode(own)) if own.status == expected)
            );
        }
    }

    #[test]
    fn no_damaged_request_panics() {
        let whole = request(MessageType::Renew, OTHER);
        let mut answered = 0;
        for position in 0..whole.len() {
            answered += usize::from(reply(&lease(), OWN, &whole[..position]).is_some());
            for byte in 0..=255 {
                let mut damaged = whole.clone();
                damaged[position] = byte;
                answered += usize::from(reply(&lease(), OWN, &damaged).is_some());
            }
        }
        assert!(answered > 0);
    }
}
