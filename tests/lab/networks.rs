//! What guests can and cannot reach.

use hostler_drivers::network::{bridge_name, tap_name};

use crate::console::Guest;
use crate::lab::{Lab, guest_vm, idle_vm, request, vlan};
use crate::namespaces::mac;
use crate::support::until;
use crate::up;

fn tap(lab: &Lab, nic: &str) -> String {
    tap_name(lab.field("nic", nic, "id").parse().unwrap())
}

fn bridge(lab: &Lab, network: &str) -> String {
    bridge_name(lab.field("network", network, "id").parse().unwrap())
}

/// Whether any of the sender's pings arrives, which shows a forged frame even when its answer would not return.
fn arrives(sender: &mut Guest, ping: &str, receiver: &mut Guest) -> bool {
    let echoes = "awk '/^Icmp:/ { if (column) print $column; for (i = 1; i <= NF; i++) if ($i == \"InEchos\") column = i }' /proc/net/snmp";
    let before = receiver.sh(echoes);
    sender.holds(&format!("ping -c 2 -W 2 {ping}"));
    receiver.sh(echoes) != before
}

#[test]
fn guests_meet_on_one_vlan_across_nodes_but_not_across_two_nor_with_a_forged_source() {
    let lab = up(&[]);
    let nic = |network, last| format!("{{network: {network}, ip_addresses: [10.0.0.{last}]}}");
    let all = |a_nic: &str| {
        let vms = [
            guest_vm("a", "node1", "", a_nic),
            guest_vm("b", "node2", "", &nic("red", 2)),
            guest_vm("c", "node2", "", &nic("blue", 3)),
        ];
        request("all", &[&vlan("red", 100, ""), &vlan("blue", 200, ""), &vms.join(", ")])
    };
    lab.realize(&all(&nic("red", 1)));
    let [mut a, mut b, mut c] = ["a", "b", "c"].map(|vm| Guest::of(&lab, vm));
    for (guest, address) in [(&mut a, "10.0.0.1"), (&mut b, "10.0.0.2"), (&mut c, "10.0.0.3")] {
        guest.until_it_has(address);
        lab.until_answers("operator", address);
    }
    a.until_it_reaches("10.0.0.2");
    // With the others' addresses known, nothing depends on ARP getting through.
    let know = |last, vm: &str| {
        format!("arp -s 10.0.0.{last} {}", lab.field("nic", &format!("{vm}-nic0"), "hw_addr"))
    };
    a.sh(&format!("{}; {}", know(2, "b"), know(3, "c")));
    b.sh(&know(3, "c"));
    assert!(arrives(&mut a, "10.0.0.2", &mut b));
    assert!(!arrives(&mut a, "10.0.0.3", &mut c), "across VLANs and nodes");
    assert!(!arrives(&mut b, "10.0.0.3", &mut c), "across VLANs on one node");

    a.sh("ip address add 10.0.0.77/24 dev eth0");
    assert!(!arrives(&mut a, "-I 10.0.0.77 10.0.0.2", &mut b), "a forged address");
    assert!(!b.holds("arping -c 2 -w 2 -I eth0 10.0.0.77"), "a forged ARP answer");
    let set_mac = |mac: &str| format!("ip link set eth0 address {mac}; {}", know(2, "b"));
    a.sh(&set_mac("52:00:00:00:00:77"));
    assert!(!arrives(&mut a, "10.0.0.2", &mut b), "a forged MAC");
    a.sh(&set_mac(&lab.field("nic", "a-nic0", "hw_addr")));

    // The node itself is not on the guests' network.
    assert_eq!(lab.sh("node1", &format!("ip -oneline address show dev {}", bridge(&lab, "red"))), "");
    assert!(!a.holds("arping -c 2 -w 2 -I eth0 198.18.0.11"));

    lab.realize(&all(&nic("red", 1).replace('}', ", anti_spoofing: false}")));
    assert!(arrives(&mut a, "-I 10.0.0.77 10.0.0.2", &mut b), "it was the rule that stopped the forgery");
}

#[test]
fn a_guest_on_a_flat_network_answers_on_the_hosts_own_bridge_which_stays_as_it_was() {
    let lab = up(&["--nodes", "1"]);
    // A name that would be syntax in a rule or in XML.
    lab.sh("node1", "ip link add 'b\"r;<0' address 02:00:00:00:07:07 mtu 4000 up type bridge; ip address add 10.7.0.1/24 dev 'b\"r;<0'");
    let state = || {
        lab.sh("node1", "cd '/sys/class/net/b\"r;<0'; cat ifindex address mtu ifalias flags; ip -4 -oneline address | grep 10.7.0.1")
    };
    let before = state();
    let network = "{type: network/flat, name: lan, parameters: {bridge: 'b\"r;<0'}, subnets: [{cidr: 10.7.0.0/24, dhcp: {gateway: 10.7.0.1}}]}";
    lab.realize(&request("web", &[network, &guest_vm("web", "node1", "", "{network: lan}")]));
    lab.until_answers("node1", "10.7.0.2");
    assert_eq!(state(), before);
    lab.run(&["delete", "request", "web", "--yes", "--now", "--wait"]).ok();
    assert_eq!(state(), before);
}

#[test]
fn vxlan_carries_one_mtu_everywhere_and_nat_leads_out_but_not_in() {
    let lab = up(&[]);
    let overlay = "{type: network/vxlan, name: overlay, parameters: {vni: 100}, mtu: 9000, subnets: [{cidr: 10.8.0.0/24, dhcp: true}]}";
    let nat = "{type: network/nat, name: nat, subnets: [{cidr: 10.9.0.0/24}]}";
    let nics = "{network: overlay}, {network: nat}";
    lab.realize(&request(
        "all",
        &[overlay, nat, &guest_vm("a", "node1", "", nics), &guest_vm("b", "node2", "", nics)],
    ));
    let [mut a, mut b] = ["a", "b"].map(|vm| Guest::of(&lab, vm));
    ["10.8.0.1", "10.9.0.2"].into_iter().for_each(|address| a.until_it_has(address));
    b.until_it_has("10.8.0.2");

    let (bridge, tap) = (bridge(&lab, "overlay"), tap(&lab, "a-nic0"));
    assert_eq!(
        lab.sh("node1", &format!("cd /sys/class/net; cat {bridge}/mtu {tap}/mtu hsc*/mtu")),
        "9000\n9000\n9000"
    );
    assert_eq!(a.sh("cat /sys/class/net/eth0/mtu /sys/class/net/eth1/mtu"), "9000\n1500");
    until("DHCP has told the MTU", || {
        lab.holds("node1", "grep 'lease 10.8.0.1/24 .* mtu=9000' /run/lab/host/state/vms/*/serial.log")
    });
    a.until_it_reaches("-s 8972 10.8.0.2");
    assert_eq!(
        a.sh("awk '/^Ip:/ { last = $20 } END { print last }' /proc/net/snmp"),
        "0",
        "fragments were made"
    );

    lab.until_answers("node1", "10.9.0.2");
    // The operator has no route to the guest, so its answer can only come back through the node's address.
    a.until_it_reaches("198.18.0.3");
    lab.sh("operator", "ip route add 10.9.0.0/24 via 198.18.0.11");
    assert!(!lab.holds("operator", "ping -c 2 -W 2 10.9.0.2"));

    let clash = "{type: network/nat, name: clash, subnets: [{cidr: 198.18.0.0/16}]}";
    lab.apply(&request("clash", &[clash, &idle_vm("c", "node1", "nics: [{network: clash}]")]), &["--wait"])
        .fails(1, "overlaps 198.18.0.11/24");
}

#[test]
fn a_new_vm_gets_a_deleted_ones_address_and_the_bridge_keeps_its_mac() {
    let lab = up(&["--nodes", "1"]);
    let name = format!("'ネット <&\"; flush ruleset #{}'", "x".repeat(200));
    lab.realize(&request(
        "net",
        &[&vlan(&name, 100, ""), &idle_vm("anchor", "node1", &format!("nics: [{{network: {name}}}]"))],
    ));
    let mac = || lab.sh("node1", "cat /sys/class/net/hsb*/address");
    let before = mac();
    for vm in ["old", "'new </title>'"] {
        lab.realize(&request(
            "web",
            &[&guest_vm(vm, "node1", "", &format!("{{network: {name}, ip_addresses: [10.0.0.9]}}"))],
        ));
        Guest::of(&lab, vm.trim_matches('\'')).until_it_has("10.0.0.9");
        assert_eq!(mac(), before);
        lab.run(&["delete", "request", "web", "--yes", "--now", "--wait"]).ok();
    }
    assert_eq!(mac(), before);
}

#[test]
fn a_nic_is_detached_and_attached_under_a_running_guest() {
    let lab = up(&["--nodes", "1"]);
    let with = |nic: &str| {
        request(
            "web",
            &[&vlan("front", 100, ""), &guest_vm("web", "node1", "", &format!("{{network: front, {nic}}}"))],
        )
    };
    lab.realize(&with(""));
    let mut guest = Guest::of(&lab, "web");
    let boot = guest.boot_id();
    lab.realize(&with("status: detached"));
    until("the guest has no NIC", || guest.sh("ls /sys/class/net") == "lo");
    lab.realize(&with("ip_addresses: [10.0.0.5]"));
    lab.until_answers("operator", "10.0.0.5");
    assert_eq!(guest.boot_id(), boot);
}

#[test]
fn the_network_learns_where_a_silent_guests_nic_has_started_or_been_plugged_in() {
    let lab = up(&[]);
    let with_nics = |count| {
        let nics =
            Vec::from_iter((1..=count).map(|nic| format!("{{network: front, hw_addr: '{}'}}", mac(nic))));
        let vm = format!("{{type: vm, name: web, vcpus: 1, memory: 32m, nics: [{}]}}", nics.join(", "));
        request("web", &[&vlan("front", 100, ""), &vm])
    };
    let leads_to_node2 =
        |nic| lab.holds("operator", &format!("bridge fdb | grep '^{} .* dst 198.18.0.12 '", mac(nic)));
    lab.realize_on_node1(&with_nics(1));
    until("the operator is on the network", || lab.holds("operator", "ip route show 10.0.0.0/24 | grep ."));

    lab.run(&["stop", "web", "--force", "--wait"]).ok();
    lab.run(&["migrate", "web", "--to", "node2"]).ok();
    lab.run(&["start", "web", "--wait"]).ok();
    until("the start is announced", || leads_to_node2(1));
    lab.realize(&with_nics(2));
    until("the new NIC is announced", || leads_to_node2(2));
}

#[test]
fn the_hosts_only_interface_is_never_bridged() {
    let lab = up(&["--nodes", "1"]);
    let state = || lab.sh("node1", "ip -oneline link show eth0; ip -4 -oneline address show eth0");
    let before = state();
    let network = "{type: network/flat, name: lan, parameters: {bridge: eth0}}";
    let vm = crate::lab::idle_vm("web", "node1", "nics: [{network: lan}]");
    lab.apply(&request("web", &[network, &vm]), &[]).fails(0, "the host has no bridge eth0");
    lab.run(&["delete", "request", "web", "--wait"]).ok();

    // Nor when a card takes the name of a bridge that the scheduler has counted on.
    lab.sh("node1", "ip link add lan0 up type bridge");
    let (network, stopped) = (network.replace("eth0", "lan0"), vm.replace("nics", "status: poweroff, nics"));
    lab.realize(&request("web", &[&network, &stopped]));
    lab.sh(
        "node1",
        "ip link delete lan0; ip link add lan0 up type veth; ip address add 10.7.0.1/24 dev lan0",
    );
    lab.run(&["start", "web", "--wait"]).fails(1, "could cut the host off");
    assert!(!lab.sh("node1", "ip -oneline link show lan0").contains("master"));
    lab.run(&["delete", "request", "web", "--wait"]).ok();
    assert_eq!(state(), before);
}
