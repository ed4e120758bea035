//! 802.1Q on a real kernel, and a second host.

use serde_json::json;

use crate::host::BootedHost;
use crate::site::{Cpu, FILES, Site, on_vlan};

/// The link that a VLAN's carrier is on, if there is one.
fn tagged_on(host: &BootedHost, vlan: u16) -> String {
    host.sh(&format!("awk -F '[ |]+' '/^hsc/ && $2 == {vlan} {{ print $3 }}' /proc/net/vlan/config"))
}

#[test]
fn a_guests_frames_leave_a_bridged_bond_tagged_and_the_hosts_own_vlans_stay_its_own() {
    let site = Site::boot(Cpu::Plain);
    let (hv1, outside) = (&site.hv1, &site.hv2);
    // The host is managed in VLAN 10, through a bridge over a bond.
    hv1.sh("ip link add bond0 type bond mode active-backup; ip link set eth1 master bond0; ip link set eth2 master bond0
        ip link add br0 up type bridge; ip link set bond0 master br0 up
        ip link add br0.10 link br0 up type vlan id 10; ip address add 10.10.0.1/24 dev br0.10");
    outside.sh("for vlan in 10 100 200; do
            ip link add eth0.$vlan link eth0 up type vlan id $vlan; ip address add 10.$vlan.0.254/24 dev eth0.$vlan
        done");
    let own_links = "ip -oneline link | grep -E 'eth|bond0|br0' | grep -v ' hs' | sed 's/PROMISC,//'; ip -4 -oneline address";
    outside.until("ping -c 1 10.10.0.1");
    let before = hv1.sh(own_links);
    hv1.sh(&format!(
        "apt-get install -y {FILES}/hostler.deb; cp {FILES}/guest.qcow2 /var/lib/hostler/images"
    ));
    hv1.sh("hostler init --allow-emulation --uplink br0 --allowed-vlans 10-299");

    hv1.realize(
        "{id: web, spec: [{type: network/vlan, name: front, parameters: {vlan_id: 100}, subnets: [{cidr: 10.100.0.0/24, dhcp: true}]},
          {type: vm, name: web, vcpus: 1, memory: 192m, volumes: [{size: 64m, image: guest.qcow2}],
           nics: [{network: front, hw_addr: '52:54:00:00:00:07'}]}]}",
    );
    assert_eq!(tagged_on(hv1, 100), "bond0");
    for (vlan, cause) in [(10, "VLAN 10 is the host's own"), (300, "VLAN 300 is not among `allowed_vlans`")] {
        let said = hv1.apply(&on_vlan("refused", vlan, "hv1"), "").stderr;
        assert!(said.contains(cause), "{said}");
        hv1.sh("hostler delete request refused --wait");
    }

    hv1.until_guest_says(&hv1.id("vm", "web"), "guest: lease 10.100.0.1/", 1);
    outside.until("ping -c 1 10.100.0.1");
    let frames = [site.frames(hv1, "eth1"), site.frames(hv1, "eth2")].concat();
    let guests: Vec<_> = frames.iter().filter(|frame| frame[6..12] == [0x52, 0x54, 0, 0, 0, 7]).collect();
    assert!(!guests.is_empty(), "{guests:02x?}");
    assert!(guests.iter().all(|frame| frame[12..16] == [0x81, 0, 0, 100]), "{guests:02x?}");

    // A VLAN that the host takes up later is given back to it.
    hv1.realize(&on_vlan("late", 200, "hv1"));
    hv1.sh("ip link add br0.200 link br0 up type vlan id 200; ip address add 10.200.0.1/24 dev br0.200");
    outside.until("ping -c 1 10.200.0.1");
    hv1.until("hostler get network late | grep -F 'used by br0.200'");
    hv1.sh("hostler delete request late --wait; ip link delete br0.200");

    // A bridge that filters has its VLANs without any link for them.
    hv1.sh("bridge vlan add dev br0 vid 10 self; bridge vlan add dev br0 vid 20-22 self; bridge vlan add dev bond0 vid 2-4094
        ip link set br0 type bridge vlan_filtering 1; ip address add 10.1.0.1/24 dev br0");
    hv1.until("hostler get node hv1 -o json | grep -F '\"host_vlans\": \"1,10,20-22\"'");
    outside.until("ping -c 1 10.100.0.1");
    hv1.sh("ip address delete 10.1.0.1/24 dev br0; hostler delete request web --yes --now --wait");
    assert_eq!(tagged_on(hv1, 100), "");
    assert_eq!(hv1.sh(own_links), before);
    outside.until("ping -c 1 10.10.0.1");
}

#[test]
fn a_second_host_joins_with_the_bare_binary_and_takes_the_package_later() {
    let site = Site::with_cluster(Cpu::Plain, "--dedicated");
    let (hv1, hv2) = (&site.hv1, &site.hv2);
    assert_eq!(hv1.get("node", "hv1")["taints"][0]["effect"], "NoSchedule");
    hv2.write("/root/token", &hv1.sh("hostler token create"));
    hv2.sh(&format!("cp {FILES}/hostler /root; ip link add eth1.30 link eth1 type vlan id 30"));
    let join = "/root/hostler join --token-file /root/token --allow-emulation --uplink eth1 --label disk=ssd --taint gpu=true:NoSchedule";
    assert!(hv2.sh(join).ends_with("node/hv2 is Ready"));
    let node = hv1.get("node", "hv2");
    assert_eq!((&node["phase"], &node["labels"]["disk"]), (&json!("Ready"), &json!("ssd")));
    assert_eq!(node["taints"], json!([{"key": "gpu", "value": "true", "effect": "NoSchedule"}]));
    let agent = "p=$(systemctl show --value -p MainPID hostler-agent); readlink /proc/$p/exe; systemctl is-enabled hostler-agent; echo $p";
    let before = hv2.sh(agent);
    assert!(before.starts_with("/usr/local/bin/hostler\nenabled"), "{before}");
    hv2.sh(join);
    assert_eq!(hv2.sh(agent), before, "a repeat changes nothing");
    hv2.run("hostler init").fails(1, "belongs to another cluster");

    let said = hv2.run("hostler doctor");
    assert!(said.code == Some(1), "{said:#?}");
    assert!(said.stdout.contains("ip link set eth1 up"), "{said:#?}");
    hv2.sh("ip link set eth1 up");
    hv1.realize(&on_vlan("next-door", 31, "hv2"));
    assert_eq!(tagged_on(hv2, 31), "eth1");
    let said = hv1.apply(&on_vlan("refused", 30, "hv2"), "").stderr;
    assert!(said.contains("VLAN 30 is the host's own"), "{said}");

    let vm = hv1.id("vm", "next-door");
    let qemu = hv2.qemu_of(&vm);
    hv2.sh(&format!("apt-get install -y -o Dpkg::Options::=--force-confold {FILES}/hostler.deb"));
    assert!(hv2.sh(agent).starts_with("/usr/bin/hostler\nenabled"));
    assert_eq!(hv2.qemu_of(&vm), qemu);
    hv1.sh("hostler delete request next-door refused --wait");
    hv2.sh("ip link show eth1.30");

    // A host that was removed joins again under its name, with its old agent still running.
    hv1.sh("hostler node remove hv2");
    hv2.run(join).fails(1, "already been used");
    hv2.write("/root/token", &hv1.sh("hostler token create"));
    assert!(hv2.sh(join).ends_with("node/hv2 is Ready"));
}
