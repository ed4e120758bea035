//! `volume move`, and a drain of a VM whose local disks have snapshots.

use crate::console::Guest;
use crate::disk_moves::{STAGES, interrupt_disk_moves};
use crate::kills::Victim;
use crate::lab::{request, roaming_vm, vlan};
use crate::up;
use crate::writer::Writer;

#[test]
fn a_guest_writes_on_while_its_disks_move_by_command_and_by_request() {
    let lab = up(&[]);
    let db = |kind: &str| {
        let vm = roaming_vm("db", 1, &["file"], "").replace("type: volume/file", kind);
        let other = "{type: share, name: other, path: /run/lab/share/other}";
        request("db", &[&vlan("front", 100, ""), other, &vm])
    };
    let share = lab.list("shares")[0]["name"].as_str().unwrap().to_owned();
    lab.sh("node1", "mkdir -m 777 /run/lab/share/other");
    lab.realize_on_node1(&db("protect: false"));
    let writer = Writer::start(&lab, "db", "vdb");
    let opened = || lab.sh("node1", "virsh --quiet domblklist $(virsh list --name) | grep vdb");

    lab.run(&["volume", "move", "db-disk1", "--share", &share]).ok();
    lab.run(&["volume", "move", "db-disk1", "--share", "other"]).ok();
    assert!(opened().contains("/run/lab/share/other/"));
    assert!(lab.realize(&db("protect: false")).contains("volume/db-disk1 unchanged"));
    lab.realize(&db("type: volume/file"));
    assert!(opened().contains("/state/volumes/"));
    lab.realize(&db("type: volume/nfs, share: other"));
    assert!(writer.verify(&lab));

    // Nothing of it is on the node's own disk now, and it has claimed its new files.
    lab.run(&["migrate", "db"]).ok();
    lab.until_empty("node1");
    lab.run(&["volume", "move", "db-disk1", "--local"]).ok();
    lab.run(&["migrate", "db"]).ok();
    assert!(writer.verify(&lab));
    lab.run(&["delete", "vm", "db", "--yes", "--now", "--wait"]).ok();
}

#[test]
fn a_disk_move_survives_the_death_of_its_agent_at_each_stage() {
    interrupt_disk_moves(&up(&["--nodes", "1"]), STAGES.map(|stage| (stage, Some(Victim::Agent))));
}

#[test]
fn snapshots_go_with_a_disk_at_rest_and_with_a_drain_that_restarts_its_vm() {
    let lab = up(&[]);
    let share = lab.list("shares")[0]["name"].as_str().unwrap().to_owned();
    lab.realize_on_node1(&request("db", &[&vlan("front", 100, ""), &roaming_vm("db", 1, &["file"], "")]));
    Guest::of(&lab, "db").write_disk("vdb", "before");
    lab.run(&["snapshot", "create", "db", "patch"]).ok();
    Guest::of(&lab, "db").write_disk("vdb", "after");
    lab.run(&["volume", "move", "db-disk1", "--share", &share]).fails(1, "would lose its snapshots (patch)");
    lab.run(&["node", "drain", "node1"]).fails(1, "--allow-restart");
    lab.run(&["node", "drain", "node1", "--allow-restart"]).ok();
    lab.until_empty("node1");
    lab.until_phase("vm", "db", "Running");
    assert_eq!(Guest::of(&lab, "db").read_disk("vdb"), "after");

    lab.run(&["stop", "db", "--wait"]).ok();
    lab.run(&["volume", "move", "db-disk1", "--share", &share]).ok();
    lab.run(&["snapshot", "revert", "db", "patch", "--yes"]).ok();
    lab.run(&["start", "db", "--wait"]).ok();
    assert_eq!(Guest::of(&lab, "db").read_disk("vdb"), "before");
}
