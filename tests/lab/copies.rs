//! `clone`, volumes that are copies of others, and the export of a running VM's disk.

use std::collections::BTreeSet;
use std::process::Command;

use crate::console::Guest;
use crate::lab::{Lab, request, roaming_vm, vlan};
use crate::support::{run, until};
use crate::up;
use crate::writer::Writer;

fn until_no_snapshot_is_left(lab: &Lab, volume: &str) {
    until("its snapshots are gone", || lab.get("volume", volume)["snapshots"].is_null());
}

#[test]
fn clones_of_a_running_vm_and_of_its_snapshot_have_its_data_and_their_own_identities() {
    let lab = up(&[]);
    lab.realize_on_node1(&request(
        "db",
        &[&vlan("front", 100, ""), &roaming_vm("db", 1, &["file", "nfs"], "")],
    ));
    let mut original = Guest::of(&lab, "db");
    let boot = original.boot_id();
    ["vdb", "vdc"].into_iter().for_each(|disk| original.write_disk(disk, "then"));
    lab.run(&["snapshot", "create", "db", "then"]).ok();
    ["vdb", "vdc"].into_iter().for_each(|disk| original.write_disk(disk, "now"));

    lab.run(&["clone", "db", "db"]).fails(1, "choose another name");
    lab.run(&["clone", "db", "new", "--count", "2"]).ok();
    lab.run(&["clone", "db", "old", "--snapshot", "then"]).ok();
    let names = ["db", "new-1", "new-2", "old"];
    let mut identities = BTreeSet::new();
    for (vm, text) in names.into_iter().zip(["now", "now", "now", "then"]) {
        let mut guest = Guest::of(&lab, vm);
        assert_eq!([guest.read_disk("vdb"), guest.read_disk("vdc")], [text; 2], "{vm}");
        identities.extend([
            guest.sh("cat /sys/class/net/eth0/address"),
            lab.get("vm", vm)["addresses"][0].to_string(),
        ]);
    }
    assert_eq!(identities.len(), 8);
    assert_eq!(names.map(|vm| lab.field("vm", vm, "node")).into_iter().collect::<BTreeSet<_>>().len(), 2);
    assert_eq!(Guest::of(&lab, "db").boot_id(), boot);
    lab.run(&["snapshot", "delete", "db", "then"]).ok();
    until_no_snapshot_is_left(&lab, "db-disk1");

    // A clone depends on nothing of its original, and is powered as that is.
    lab.run(&["stop", "old", "--wait"]).ok();
    lab.run(&["clone", "old", "cold"]).ok();
    assert_eq!(lab.field("vm", "cold", "phase"), "Stopped");
    until_no_snapshot_is_left(&lab, "old-disk1");
    lab.run(&["delete", "request", "old", "--yes", "--now", "--wait"]).ok();
    lab.run(&["start", "cold", "--wait"]).ok();
    assert_eq!(Guest::of(&lab, "cold").read_disk("vdb"), "then");
}

#[test]
fn a_golden_image_is_copied_to_every_node_also_across_a_restart_of_its_own() {
    let lab = up(&[]);
    lab.realize_on_node1(&request(
        "golden",
        &["{type: volume, name: golden, size: 64m, image: guest.qcow2}"],
    ));
    let copy = |node: &str, size: &str| {
        format!(
            "{{id: on-{node}, annotations: {{nodeName: {node}}}, spec: [{{type: volume, name: on-{node}, size: {size}, image: {{volume: golden}}}}]}}"
        )
    };
    lab.apply(&copy("node2", "1m"), &[]).fails(2, "does not fit in 1MiB");
    lab.fault("node1", "kill");
    lab.apply(&copy("node2", "1g"), &[]).ok();
    lab.run(&["delete", "volume", "golden", "--yes"]).fails(1, "is being copied to volume \"on-node2\"");
    lab.fault("node1", "heal");
    for node in ["node2", "node1"] {
        lab.realize(&copy(node, "1g"));
        let id = lab.field("volume", &format!("on-{node}"), "id");
        lab.sh(
            node,
            &format!("qemu-img compare $HOSTLER_STATE_DIR/volumes/{id}.*.qcow2 /run/lab/images/guest.qcow2"),
        );
    }
    until_no_snapshot_is_left(&lab, "golden");
    lab.run(&["delete", "volume", "golden", "--yes", "--now", "--wait"]).ok();
    assert!(lab.realize(&copy("node2", "1g")).contains("unchanged"));
    until("no node listens", || lab.sh("node1", "ss -Htl sport = 7444").is_empty());
}

#[test]
fn the_disk_of_a_writing_guest_is_exported() {
    let lab = up(&["--nodes", "1"]);
    lab.realize(&request("db", &[&vlan("front", 100, ""), &roaming_vm("db", 1, &["file"], "")]));
    let writer = Writer::start(&lab, "db", "vdb");
    let (file, raw) = (lab.path("db.qcow2"), lab.path("db.raw"));
    lab.run(&["volume", "export", "db-disk1", file.to_str().unwrap()]).ok();
    run(Command::new("qemu-img").args(["convert", "-f", "qcow2"]).arg(&file).arg(&raw), b"").ok();
    let text = String::from_utf8(std::fs::read(raw).unwrap()).unwrap().replace('\0', "");
    assert!(
        text.starts_with("1\n2\n")
            && text.lines().map(|line| line.parse::<usize>().unwrap()).eq(1..=text.lines().count())
    );
    assert!(writer.verify(&lab));
    until_no_snapshot_is_left(&lab, "db-disk1");
}
