//! What a NAT network gives its guests, and what it must not take from its node.

use std::net::{TcpListener, UdpSocket};
use std::time::Duration;

use crate::console::Guest;
use crate::lab::{Lab, guest_vm, idle_vm, request};
use crate::support::{run, until};
use crate::up;

const NAT: &str = "{type: network/nat, name: nat, subnets: [{cidr: 10.9.0.0/24}]}";

fn site(address: &str, ports: &str) -> String {
    let vm = guest_vm("web", "node1", "", &format!("{{network: nat, ip_addresses: [{address}]}}"));
    request("site", &[NAT, &vm.replace("vcpus", &format!("ports: [{ports}], vcpus"))])
}

fn booted(lab: &Lab) -> Guest {
    lab.realize(&site("10.9.0.2", ""));
    let mut guest = Guest::of(lab, "web");
    guest.until_it_reaches("10.9.0.1");
    guest
}

/// Whether the guest resolves a name through its gateway, when this socket is the only name server.
fn resolves_through(guest: &mut Guest, server: &UdpSocket) -> bool {
    // Queries that nobody waits for any more.
    server.set_nonblocking(true).unwrap();
    while server.recv(&mut [0]).is_ok() {}
    server.set_nonblocking(false).unwrap();
    server.set_read_timeout(Some(Duration::from_secs(3))).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut query = [0; 512];
            let Ok((length, from)) = server.recv_from(&mut query) else { return };
            let mut answer = query[..length].to_vec();
            (answer[2], answer[3], answer[7]) = (0x81, 0x80, 1);
            answer.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 1, 0, 4, 192, 0, 2, 77]);
            server.send_to(&answer, from).unwrap();
        });
        guest.holds("nslookup -type=a -timeout=2 -retry=1 host.test 10.9.0.1 | grep 192.0.2.77")
    })
}

#[test]
fn a_guest_resolves_names_as_its_node_does_even_while_the_agent_is_down() {
    let lab = up(&["--nodes", "1"]);
    let mut guest = booted(&lab);
    until("the lease names the gateway", || lab.run(&["logs", "web"]).ok().contains("dns=10.9.0.1 "));
    let on_the_network = lab.in_network_of("operator", || UdpSocket::bind("198.18.0.3:53")).unwrap();
    assert!(resolves_through(&mut guest, &on_the_network));

    let on_loopback = lab.in_network_of("node1", || UdpSocket::bind("127.0.0.53:53")).unwrap();
    lab.sh("node1", "echo nameserver 127.0.0.53 >/run/resolv.conf");
    until("the server on loopback answers", || resolves_through(&mut guest, &on_loopback));
    lab.fault("node1", "kill");
    assert!(resolves_through(&mut guest, &on_loopback));

    lab.sh(
        "node1",
        "mkdir -p /run/systemd/resolve; echo nameserver 198.18.0.3 >/run/systemd/resolve/resolv.conf",
    );
    lab.fault("node1", "heal");
    until("the server behind systemd-resolved answers", || resolves_through(&mut guest, &on_the_network));
}

#[test]
fn a_guest_leaves_from_an_unprivileged_port_within_its_limit_and_reaches_what_an_admin_opens() {
    let lab = up(&["--nodes", "1"]);
    let mut guest = booted(&lab);
    let outside = lab.in_network_of("operator", || TcpListener::bind("198.18.0.3:9000")).unwrap();
    guest.sh("echo 600 >/proc/sys/net/ipv4/ip_unprivileged_port_start; echo 600 1000 >/proc/sys/net/ipv4/ip_local_port_range");
    guest.sh("nc 198.18.0.3 9000 -e true");
    assert!(outside.accept().unwrap().1.port() >= 1024);

    let _services =
        [9100, 9101].map(|port| lab.in_network_of("node1", || TcpListener::bind(("0.0.0.0", port))).unwrap());
    lab.set("scheduler", "nat_guests", "['198.18.0.11:9100']");
    until("the open port answers", || guest.holds("nc -w 2 198.18.0.11 9100 -e true"));
    assert!(!guest.holds("nc -w 2 198.18.0.11 9101 -e true"));

    lab.set("node1", "connections_per_guest", "10");
    until("the limit holds", || lab.holds("node1", "nft list ruleset | grep 'over 10 '"));
    guest.sh(
        "for port in $(seq 7000 7039); do timeout 2 tftp -g -l /tmp/x -r x 198.18.0.3 $port & done; wait",
    );
    assert_eq!(lab.sh("node1", "grep -c 'udp.* dport=70[0-3]. ' /proc/net/nf_conntrack"), "10");
}

#[test]
fn a_nat_network_does_not_make_its_node_a_router() {
    let lab = up(&["--nodes", "1"]);
    // The scheduler's host has a second network behind node1, and the operator a route to it.
    let pid = std::fs::read_to_string(lab.path("scheduler/init.pid")).unwrap();
    let scheduler = std::fs::File::open(format!("/proc/{}/ns/net", pid.split(' ').next().unwrap())).unwrap();
    let link = format!(
        "ip link add storage type veth peer storage netns /proc/{}/fd/{}",
        std::process::id(),
        std::os::fd::AsRawFd::as_raw_fd(&scheduler)
    );
    lab.in_network_of("node1", || run(std::process::Command::new("sh").args(["-c", &link]), b"").ok());
    lab.sh("node1", "ip address add 10.7.0.1/24 dev storage; ip link set storage up");
    lab.sh("scheduler", "ip address add 10.7.0.2/24 dev storage; ip link set storage up");
    lab.sh("operator", "ip route add 10.7.0.0/24 via 198.18.0.11");

    lab.realize(&request("site", &[NAT, &idle_vm("web", "node1", "nics: [{network: nat}]")]));
    assert_eq!(lab.sh("node1", "cat /proc/sys/net/ipv4/ip_forward"), "1");
    assert!(!lab.holds("operator", "ping -c 2 -W 1 10.7.0.2"));
    lab.set("node1", "host_is_router", "true");
    lab.until_answers("operator", "10.7.0.2");
    lab.set("node1", "host_is_router", "false");
    lab.run(&["delete", "request", "site", "--yes", "--now", "--wait"]).ok();
    until("forwarding is off again", || {
        lab.sh("node1", "cat /proc/sys/net/ipv4/ip_forward; nft list ruleset") == "0"
    });
}

#[test]
fn a_subnet_gives_way_to_a_shares_server_that_is_known_by_name() {
    let lab = up(&["--nodes", "1"]);
    lab.sh("node1", "echo 10.9.0.50 nas >>/run/hosts");
    lab.realize(&request("site", &[NAT, &idle_vm("web", "node1", "nics: [{network: nat}]")]));
    lab.apply("spec: [{type: share, name: nas, url: 'nfs://nas/vms', node_selector: {mounts: nas}}]", &[])
        .ok();
    until("the network is refused", || {
        lab.field("nic", "web-nic0", "message")
            .contains("10.9.0.50, where this node reaches the server of a share")
    });
    assert_eq!(lab.sh("node1", "ip route show 10.9.0.0/24"), "");
}

#[test]
fn a_udp_sender_that_keeps_its_socket_follows_a_forward_that_is_made_and_changed() {
    let lab = up(&["--nodes", "1"]);
    let mut guest = booted(&lab);
    let sender = lab.in_network_of("operator", || UdpSocket::bind("198.18.0.3:0")).unwrap();
    let until_it_arrives = |guest: &mut Guest| {
        let count = "awk '/^Udp:/ { refused = $3 } END { print refused }' /proc/net/snmp";
        let before = guest.sh(count);
        until("a datagram arrives", || {
            sender.send_to(b"hello", "198.18.0.11:5140").unwrap();
            guest.sh(count) != before
        });
    };
    sender.send_to(b"too early", "198.18.0.11:5140").unwrap();
    for address in ["10.9.0.2", "10.9.0.3"] {
        lab.realize(&site(address, "{host: 5140, guest: 514, protocol: udp}"));
        guest.until_it_has(address);
        until_it_arrives(&mut guest);
    }
}

#[test]
fn doctor_finds_a_firewall_that_breaks_nat_and_needs_no_8021q_over_vxlan() {
    let lab = up(&["--nodes", "1"]);
    lab.realize(&request("site", &[NAT, &idle_vm("web", "node1", "nics: [{network: nat}]")]));
    let verdict = |check: &str| {
        let findings: Vec<serde_json::Value> =
            serde_json::from_str(&lab.sh("node1", "hostler doctor -o json || :")).unwrap();
        findings.iter().find(|finding| finding["check"] == check).unwrap()["status"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    assert_eq!([verdict("802.1Q"), verdict("firewall")], ["ok", "ok"]);
    for (chain, expected) in [
        ("policy drop; ct state established accept", "fail"),
        ("policy accept; ct state established accept; reject", "fail"),
        ("policy drop; iifname \"hsb*\" accept; oifname \"hsb*\" accept", "ok"),
    ] {
        let table = format!(
            "table ip filter {{ chain FORWARD {{ type filter hook forward priority 0; {chain}; }}; }}"
        );
        lab.sh("node1", &format!("nft add table ip filter; nft delete table ip filter; nft '{table}'"));
        assert_eq!(verdict("firewall"), expected, "{chain}");
    }
}
