//! What someone changes by hand is repaired, and what is not Hostler's is left alone.

use hostler_drivers::network::tap_name;

use crate::console::Guest;
use crate::lab::{idle_vm, request, vlan};
use crate::support::until;
use crate::{kills, up};

#[test]
fn a_link_a_rule_or_a_domain_removed_by_hand_is_repaired() {
    let lab = up(&["--nodes", "1"]);
    let id = kills::start_resident(&lab);
    let mut guest = Guest::of(&lab, "resident");
    let boot = guest.boot_id();
    let rules = lab.sh("node1", "nft list ruleset");
    for damage in [
        "ip link delete $(basename hsb*)",
        "ip link delete $(basename hsc*)",
        "ip link set $(basename hst*) nomaster down",
        "ip link delete $(basename hst*)",
        "nft flush ruleset",
        "nft flush chain bridge hostler $(basename hst*)",
    ] {
        lab.sh("node1", &format!("cd /sys/class/net; {damage}"));
        lab.until_answers("operator", "10.0.0.1");
        until("the rules are back", || lab.sh("node1", "nft list ruleset") == rules);
        assert_eq!(guest.boot_id(), boot, "{damage}");
    }
    lab.sh("node1", &format!("virsh destroy {id}"));
    lab.until_answers("operator", "10.0.0.1");
    assert_eq!(lab.launches("node1", &id), 2);
}

#[test]
fn what_is_foreign_is_never_touched_and_deleting_everything_leaves_nothing_else() {
    let lab = up(&[]);
    let foreign = "<domain type=\"qemu\"><name>hostler-lookalike</name><uuid>f0000000-0000-4000-8000-000000000001</uuid>\
                   <memory unit=\"MiB\">64</memory><vcpu>3</vcpu><os><type>hvm</type></os></domain>";
    lab.sh("node1", &format!("echo '{foreign}' | virsh create /dev/stdin"));
    lab.sh("node1", "ip link add hsb000000000000 type bridge; ip tuntap add hst000000000000 mode tap; nft add table bridge theirs");
    std::fs::write(lab.path("share/theirs.qcow2"), "theirs").unwrap();
    let state = || {
        let on = |node| {
            lab.sh(node, "virsh list --all; ip -oneline link; ip -4 -oneline address; nft list ruleset")
        };
        (on("node1"), on("node2"), lab.vm_files())
    };
    let before = state();
    until("the foreign domain counts", || lab.get("node", "node1")["unreserved_use"]["cpus"] == 3);
    let too_big = lab
        .apply("{annotations: {nodeName: node1}, spec: [{type: vm, name: big, vcpus: 14, memory: 1g}]}", &[]);
    assert!(too_big.stderr.contains("not enough CPUs (needs 14; most free is 13"), "{too_big:?}");
    let twin = idle_vm("twin", "node1", "id: f0000000-0000-4000-8000-000000000001");
    lab.apply(&request("twin", &[&twin]), &["--wait"]).fails(1, "a domain that is not this VM has its id");

    let others = "{type: network/vxlan, name: overlay, parameters: {vni: 7}}, {type: network/nat, name: nat, subnets: [{cidr: 10.9.0.0/24}]}";
    lab.realize(&request("networks", &[&vlan("front", 100, ""), others]));
    let parts = "volumes: [{size: 1g}, {size: 1g, type: volume/nfs}], nics: [{network: front}, {network: overlay}, {network: nat}]";
    let vms = [("a", "node1"), ("b", "node1"), ("c", "node1"), ("d", "node2")];
    vms.iter().for_each(|(name, node)| _ = lab.realize(&request(name, &[&idle_vm(name, node, parts)])));
    assert_ne!(state(), before);

    // They race to be the last on each shared bridge.
    std::thread::scope(|scope| {
        for name in ["a", "b", "c", "d", "twin", "big"] {
            scope.spawn(|| lab.run(&["delete", "request", name, "--yes", "--now", "--wait"]).ok());
        }
    });
    lab.run(&["delete", "request", "networks", "lab", "--wait"]).ok();
    assert_eq!(state(), before);
    assert_eq!(std::fs::read_dir(lab.path("share")).unwrap().count(), 1);
}

#[test]
fn leftover_links_are_swept_and_a_leftover_tap_blocks_no_start() {
    let lab = up(&["--nodes", "1"]);
    let nic = "5d1e0000-0000-4000-8000-0000000000aa";
    lab.fault("node1", "kill");
    for tap in [tap_name(nic.parse().unwrap()).as_str(), "hst0123456789ab"] {
        lab.sh(
            "node1",
            &format!("ip tuntap add {tap} mode tap; ip link set {tap} alias hostler:tap mtu 700"),
        );
    }
    lab.sh(
        "node1",
        "ip link add hsb0123456789ab type bridge; ip link set hsb0123456789ab alias hostler:bridge",
    );
    // As a crash between making a link and marking it would leave one.
    lab.sh("node1", "ip link add hsbba9876543210 group 0x4853544c type bridge");
    let web = request(
        "web",
        &[
            &vlan("front", 100, ""),
            &idle_vm("web", "node1", &format!("nics: [{{id: {nic}, network: front}}]")),
        ],
    );
    lab.apply(&web, &[]).ok();
    lab.fault("node1", "heal");
    lab.realize(&web);
    assert_eq!(lab.sh("node1", "ip -brief link | grep -c ^hs"), "3");
}
