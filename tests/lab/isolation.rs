//! What a guest on each type of network can reach.

use std::net::{TcpListener, UdpSocket};

use crate::console::Guest;
use crate::lab::{Lab, guest_vm, request};
use crate::support::until;
use crate::up;

/// In a TFTP request for the file `..VNI`, these are the bytes where VXLAN has its network's number.
const VNI: u32 = u32::from_be_bytes(*b"\0VNI");

/// The prober's NICs, in order: the type, its address, and a neighbour that shows that the NIC works.
const NICS: [(&str, &str, &str); 4] = [
    ("nat", "10.1.0.2", "10.1.0.1"),
    ("vlan", "10.2.0.2", "10.2.0.3"),
    ("vxlan", "10.3.0.2", "10.3.0.3"),
    ("flat", "198.18.0.100", "198.18.0.3"),
];

/// Each target, and the types of network from which it is reached. A flat guest shares the nodes' own wire.
const TARGETS: [(&str, &str, &str); 10] = [
    ("its node", "198.18.0.11 9000", "flat"),
    ("its node, at the NAT gateway", "10.1.0.1 9000", "flat"),
    ("another node", "198.18.0.12 9000", "flat"),
    ("another node's second address", "198.18.0.112 9000", "flat"),
    ("the scheduler", "198.18.0.2 7443", "flat"),
    ("a share's NFS port", "198.18.0.50 2049", "flat"),
    ("another NAT network", "10.4.0.2 80", ""),
    ("another VLAN", "10.5.0.2 80", ""),
    ("a port that another node forwards", "198.18.0.12 8080", "nat flat"),
    ("the outside", "198.18.0.3 9000", "nat flat"),
];

fn site() -> String {
    let subnet = |number: u8| format!("subnets: [{{cidr: 10.{number}.0.0/24, dhcp: true}}]");
    let nic = |network: &str, address: &str| format!("{{network: {network}, ip_addresses: [{address}]}}");
    let prober = [
        nic("nat", "10.1.0.2"),
        nic("vlan", "10.2.0.2"),
        nic("vxlan", "10.3.0.2"),
        "{network: flat}".to_owned(),
    ];
    let neighbour = [nic("nat", "10.1.0.3"), nic("vlan", "10.2.0.3"), nic("vxlan", "10.3.0.3")];
    request(
        "site",
        &[
            &format!("{{type: network/nat, name: nat, {}}}", subnet(1)),
            &format!("{{type: network/vlan, name: vlan, parameters: {{vlan_id: 2}}, {}}}", subnet(2)),
            &format!("{{type: network/vxlan, name: vxlan, parameters: {{vni: {VNI}}}, {}}}", subnet(3)),
            "{type: network/flat, name: flat, parameters: {bridge: br0}}",
            &format!("{{type: network/nat, name: other-nat, {}}}", subnet(4)),
            &format!("{{type: network/vlan, name: other-vlan, parameters: {{vlan_id: 5}}, {}}}", subnet(5)),
            &guest_vm("prober", "node1", "", &prober.join(", ")),
            &guest_vm("neighbour", "node2", "", &neighbour.join(", "))
                .replace("vcpus", "ports: [{host: 8080, guest: 80}], vcpus"),
            &guest_vm(
                "stranger",
                "node1",
                "",
                &[nic("other-nat", "10.4.0.2"), nic("other-vlan", "10.5.0.2")].join(", "),
            ),
        ],
    )
}

/// Counts, on both nodes, what has passed Hostler's rules.
fn watch(lab: &Lab) {
    let rules = format!(
        "table inet seen {{
           chain input {{ type filter hook input priority 10; udp dport 4789 udp length < 40 @th,96,24 {VNI} counter; udp dport 9001 counter; }}
         }}
         table bridge seen {{
           chain out {{ type filter hook postrouting priority 10; ether daddr 01:80:c2:00:00:00 counter; udp dport 546 counter; }}
         }}"
    );
    for node in ["node1", "node2"] {
        lab.sh(node, &format!("echo '{rules}' | nft -f -"));
    }
}

/// The rules of [`watch`] that have counted anything.
fn seen(lab: &Lab) -> String {
    let counted = "(nft list table inet seen; nft list table bridge seen) | grep 'packets [1-9]' || :";
    lab.sh("node1", counted) + &lab.sh("node2", counted)
}

#[test]
fn a_guest_reaches_only_what_its_type_of_network_is_for() {
    let lab = up(&[]);
    lab.sh(
        "node1",
        "ip link add br0 mtu 9100 address $(cat /sys/class/net/eth0/address) type bridge; ip link set eth0 master br0
         ip address flush eth0; ip address add 198.18.0.11/24 dev br0; ip link set br0 up",
    );
    lab.sh("node2", "ip address add 198.18.0.112/24 dev eth0");
    lab.sh("operator", "ip address add 198.18.0.50/24 dev eth0");
    let _listeners = [("node1", 9000), ("node2", 9000), ("operator", 9000), ("operator", 2049)]
        .map(|(host, port)| lab.in_network_of(host, || TcpListener::bind(("0.0.0.0", port))).unwrap());
    lab.apply(
        "spec: [{type: share, name: nas, url: 'nfs://198.18.0.50/vms', node_selector: {mounts: nas}}]",
        &[],
    )
    .ok();
    lab.realize(&site());
    until("node1 knows node2's second address", || {
        lab.holds("node1", "nft list ruleset | grep 198.18.0.112")
    });
    lab.until_answers("node1", "10.4.0.2");
    lab.until_answers("operator", "10.5.0.2");
    watch(&lab);
    let mut guest = Guest::of(&lab, "prober");
    guest.until_it_has("10.3.0.2");

    let mut wrong = Vec::new();
    for (number, (kind, address, neighbour)) in NICS.into_iter().enumerate() {
        // The guest takes everything for a neighbour, but for where it has a router. On the flat network, that is its node.
        let router = match kind {
            "nat" => "via 10.1.0.1",
            "flat" => "via 198.18.0.11",
            _ => "",
        };
        guest.sh(&format!(
            "for n in 0 1 2 3; do ip address flush eth$n; done; ip address add {address}/24 dev eth{number}; ip route add default {router} dev eth{number}"
        ));
        guest.until_it_reaches(neighbour);
        let tries = TARGETS
            .iter()
            .enumerate()
            .map(|(row, (_, target, _))| format!("nc -w 4 {target} -e true && echo ={row}= & "));
        let reached = guest.sh(&format!("{} wait", String::from_iter(tries)));
        for (row, (what, _, reached_from)) in TARGETS.iter().enumerate() {
            if reached.contains(&format!("={row}=")) != reached_from.split(' ').any(|from| from == kind) {
                wrong.push(format!("{kind} to {what}"));
            }
        }

        // To the tunnel ports as any packet goes, and then in frames that a bridge keeps for the host or its switch.
        let send = |target: &str| format!("timeout 1 tftp -g -l /tmp/x -r ..VNI {target} & ");
        guest.sh(&format!(
            "{}{}{} wait",
            send("198.18.0.11 4789"),
            send("198.18.0.12 4789"),
            send(&format!("ff02::1%eth{number} 546"))
        ));
        for group in ["0e", "00"] {
            guest.sh(&format!(
                "ip route add 198.18.0.11 dev eth{number}; arp -i eth{number} -s 198.18.0.11 01:80:c2:00:00:{group}; {}{} wait; ip route delete 198.18.0.11",
                send("198.18.0.11 9001"),
                send("198.18.0.11 4789")
            ));
        }
        wrong.extend(seen(&lab).lines().map(|rule| format!("{kind} got past the rules: {}", rule.trim())));
    }
    assert_eq!(wrong, [""; 0]);

    // A host that is no peer gets nothing into a tunnel, and a peer does.
    let send_from = |host: &str, source: &str| {
        let socket = lab.in_network_of(host, || UdpSocket::bind((source, 0))).unwrap();
        socket.send_to(b"\x08\0\0\0VNI\0", "198.18.0.12:4789").unwrap();
    };
    send_from("operator", "198.18.0.50");
    lab.until_answers("operator", "198.18.0.12");
    assert_eq!(seen(&lab), "");
    send_from("node1", "198.18.0.11");
    until("a peer's packet arrives", || seen(&lab).contains("packets 1 "));
}
