//! IPv6 for guests. Namespaces stand in for them, so it is this kernel that reads the advertisements.

use std::net::{SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::time::Duration;

use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, SockaddrStorage, sendto, socket,
};

use crate::lab::{Lab, request};
use crate::namespaces::{Namespace, mac, stand_in_vm};
use crate::support::until;
use crate::{namespace_of, up};

const DUAL_STACK: &str = "{type: network/vlan, name: front, parameters: {vlan_id: 100}, subnets: [{cidr: 10.0.0.0/24}, \
    {cidr: 'fd00:1::/64', dhcp: {gateway: 'fd00:1::1', routes: [{to: 'fd00:7::/48', via: 'fd00:1::1'}]}}]}";

/// The VMs are `a`, `b` and so on, with the numbers 1, 2 and so on.
fn guests<const N: usize>(lab: &Lab, network: &str, vms: [(&str, &str); N]) -> [Namespace; N] {
    let node = namespace_of(lab, "node1");
    let guests = std::array::from_fn(|index| node.guest(index as u8 + 1));
    let names = ["a", "b", "c"];
    let vms: Vec<_> = vms
        .iter()
        .zip(names)
        .zip(1..)
        .map(|(((nic, extra), name), number)| stand_in_vm(name, number, nic, extra))
        .collect();
    lab.apply(&request("site", &[network, &vms.join(", ")]), &[]).ok();
    for ((guest, name), number) in guests.iter().zip(names).zip(1..) {
        guest.sh("echo 64 >/proc/sys/net/ipv6/conf/eth0/accept_ra_rt_info_max_plen");
        node.wire(lab, name, number, guest);
    }
    guests
}

fn pings(guest: &Namespace, arguments: &str) -> bool {
    guest.run(&format!("ping -c 1 -W 1 {arguments}")).code == Some(0)
}

fn received(guest: &Namespace, counter: &str) -> u64 {
    guest.sh(&format!("awk '$1 == \"{counter}\" {{ print $2 }}' /proc/net/snmp6")).parse().unwrap()
}

/// Sends an ICMPv6 message to all nodes, as neighbour discovery would.
fn announce(guest: &Namespace, message: &[u8]) {
    guest.sh("echo 255 >/proc/sys/net/ipv6/conf/eth0/hop_limit");
    guest.enter(|| {
        let raw =
            socket(AddressFamily::Inet6, SockType::Raw, SockFlag::empty(), SockProtocol::IcmpV6).unwrap();
        nix::sys::socket::setsockopt(&raw, nix::sys::socket::sockopt::Ipv6MulticastHops, &255).unwrap();
        let all_nodes: SocketAddr =
            format!("[ff02::1%{}]:0", nix::net::if_::if_nametoindex("eth0").unwrap()).parse().unwrap();
        sendto(raw.as_raw_fd(), message, &SockaddrStorage::from(all_nodes), MsgFlags::empty()).unwrap();
    });
}

#[test]
fn a_guest_is_advertised_its_routes_and_finds_its_router_while_the_agent_is_down() {
    let lab = up(&["--nodes", "1"]);
    let [a] = guests(&lab, DUAL_STACK, [("network: front", "")]);
    assert_eq!(lab.get("vm", "a")["addresses"], serde_json::json!(["10.0.0.1", "fd00:1::2"]));
    until("the guest has its routes", || a.sh("ip -6 route show proto ra").lines().count() == 2);
    assert_eq!(
        a.sh("ip -6 -oneline address show scope global").lines().count(),
        1,
        "it has made up an address"
    );
    lab.sh("operator", "ip address add 2001:db8::7/128 dev lo");
    until("the default route works", || pings(&a, "2001:db8::7"));

    lab.fault("node1", "kill");
    a.sh("ip -6 neighbour flush dev eth0");
    until("the router is found again", || pings(&a, "2001:db8::7"));
    // A guest checks a neighbour that it knows by unicast, and here from a link-local address that it has drawn at random.
    let alias = a.sh("ip -6 route show default | cut -d' ' -f3");
    a.sh("ip -6 address flush dev eth0 scope link; ip address add fe80::1234/64 dev eth0");
    for neighbour in [&alias, "fd00:1::1"] {
        until("the router is known", || pings(&a, "fd00:1::1"));
        a.sh(&format!("echo 0 >/proc/sys/net/ipv6/neigh/eth0/mcast_solicit; ip neighbour change {neighbour} dev eth0 nud probe"));
        until("the router has answered the check", || {
            a.sh(&format!("ip neighbour show {neighbour}")).contains("REACHABLE")
        });
        a.sh("echo 3 >/proc/sys/net/ipv6/neigh/eth0/mcast_solicit");
    }
}

#[test]
fn a_guest_can_claim_no_neighbours_address_and_a_nic_without_ipv6_has_none() {
    let lab = up(&["--nodes", "1"]);
    let plain = ("network: front", "");
    let [a, b, c] =
        guests(&lab, DUAL_STACK, [plain, plain, ("network: front, ip_addresses: [10.0.0.9]", "")]);
    until("a reaches b", || pings(&a, "fd00:1::3"));
    lab.until_answers("operator", "fd00:1::3");

    let echoes = received(&b, "Icmp6InEchos");
    a.sh("ip address add fd00:1::77/64 dev eth0; ip address add fe80::77/64 dev eth0");
    assert!(!pings(&b, "fd00:1::77"), "it has answered for a forged address");
    a.sh(&format!("ip neighbour replace fd00:1::3 lladdr {} dev eth0", mac(2)));
    pings(&a, "-I fd00:1::77 fd00:1::3");
    pings(&a, "-I fe80::77%eth0 ff02::1%eth0");
    assert_eq!(received(&b, "Icmp6InEchos"), echoes);
    a.sh("ip address delete fd00:1::77/64 dev eth0; ip address delete fe80::77/64 dev eth0");

    let advertisement = |target: &str| {
        [&[136, 0, 0, 0, 0x20, 0, 0, 0][..], &target.parse::<std::net::Ipv6Addr>().unwrap().octets()].concat()
    };
    let counters = || {
        ["Icmp6InNeighborAdvertisements", "Icmp6InRouterAdvertisements", "Icmp6InRedirects"]
            .map(|own| received(&b, own))
    };
    // Nothing else is said on the link meanwhile.
    b.sh("ip -6 neighbour flush dev eth0");
    let [neighbours, routers, redirects] = counters();
    announce(&a, &advertisement("fd00:1::1"));
    announce(&a, &[134, 0, 0, 0, 64, 0, 0, 60, 0, 0, 0, 0, 0, 0, 0, 0]);
    announce(&a, &[&[137, 0, 0, 0][..], &[0; 36]].concat());
    announce(&a, &advertisement("fd00:1::2"));
    until("its own address is announced", || counters()[0] > neighbours);
    assert_eq!(counters(), [neighbours + 1, routers, redirects]);

    until("c has IPv4", || pings(&c, "10.0.0.1"));
    let echoes = received(&b, "Icmp6InEchos");
    pings(&c, "ff02::1%eth0");
    assert_eq!(received(&b, "Icmp6InEchos"), echoes);
    let own = received(&c, "Icmp6InEchos");
    assert!(pings(&a, "-L ff02::1%eth0"));
    assert_eq!(received(&c, "Icmp6InEchos"), own);
}

#[test]
fn an_ipv6_only_nat_network_leads_out_and_forwards_a_port_and_its_node_keeps_its_own_routes() {
    let lab = up(&[]);
    for (host, last) in [("operator", 3), ("node1", 11), ("node2", 12)] {
        lab.sh(host, &format!("ip address add 2001:db8::{last}/64 dev eth0 nodad"));
    }
    let operator = namespace_of(&lab, "operator");
    let has_default_route = || lab.sh("node1", "ip -6 route show default proto ra").contains("fe80");
    until("the node is advertised a default route", || {
        if operator.sh("ip -6 address show dev eth0 scope link -tentative").contains("fe80") {
            announce(&operator, &[134, 0, 0, 0, 64, 0, 0x0e, 0x10, 0, 0, 0, 0, 0, 0, 0, 0]);
        }
        has_default_route()
    });
    lab.sh("node1", "echo nameserver 2001:db8::3 >/run/resolv.conf");
    let nat = "{type: network/nat, name: nat, subnets: [{cidr: 'fd00:9::/64'}]}";
    let [a] = guests(
        &lab,
        nat,
        [("network: nat", "ports: [{host: 8080, guest: 80}], annotations: {nodeName: node1}")],
    );
    until("the guest reaches the outside", || pings(&a, "2001:db8::3"));
    assert!(has_default_route());
    assert_eq!(lab.sh("node1", "cat /proc/sys/net/ipv4/ip_forward"), "0");

    let connect = |from: &Namespace, to: &str| {
        from.enter(|| TcpStream::connect_timeout(&to.parse().unwrap(), Duration::from_secs(1)))
    };
    let outside = operator.enter(|| TcpListener::bind("[::]:9000")).unwrap();
    until("the guest connects", || connect(&a, "[2001:db8::3]:9000").is_ok());
    assert_eq!(outside.accept().unwrap().1.ip().to_string(), "2001:db8::11");
    let _server = a.enter(|| TcpListener::bind("[::]:80")).unwrap();
    until("the port is forwarded", || connect(&operator, "[2001:db8::11]:8080").is_ok());

    // A packet that has only crossed the bridge is no reason to let the same one out untranslated.
    let (far, near) = (
        operator.enter(|| UdpSocket::bind("[::]:9000")).unwrap(),
        a.enter(|| UdpSocket::bind("[::]:0")).unwrap(),
    );
    // The neighbour entry is added before the route. Otherwise a delayed ACK of the forwarded connection could take the
    // route, and the kernel would create that entry first.
    a.sh("ip neighbour add 2001:db8::3 lladdr 52:00:00:00:00:77 dev eth0; ip route add 2001:db8::3 dev eth0");
    near.send_to(b"?", "[2001:db8::3]:9000").unwrap();
    a.sh("ip route delete 2001:db8::3");
    near.connect("[2001:db8::3]:9000").and_then(|()| near.send(b"?")).unwrap();
    far.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    assert_eq!(far.recv_from(&mut [0]).unwrap().1.ip().to_string(), "2001:db8::11");

    let name_server = operator.enter(|| UdpSocket::bind("[::]:53")).unwrap();
    name_server.set_nonblocking(true).unwrap();
    let asker = a.enter(|| UdpSocket::bind("[::]:0")).unwrap();
    until("the gateway passes a query on", || {
        asker.send_to(b"?", "[fd00:9::1]:53").is_ok() && name_server.recv(&mut [0]).is_ok()
    });

    lab.sh("operator", "ip route add fd00:9::/64 via 2001:db8::11");
    assert!(!pings(&operator, "fd00:9::2"));
    assert!(!pings(&a, "2001:db8::11"));
    until("the other node is closed to it", || lab.holds("node1", "nft list ruleset | grep 2001:db8::12"));
    assert!(!pings(&a, "2001:db8::12"));

    lab.run(&["delete", "request", "site", "--wait"]).ok();
    until("forwarding is off again", || lab.sh("node1", "cat /proc/sys/net/ipv6/conf/all/forwarding") == "0");
}
