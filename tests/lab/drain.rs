//! `node drain`, and eviction from a node that is alive.

use std::process::Stdio;

use crate::lab::{idle_vm, request, roaming_vm, vlan};
use crate::support::until;
use crate::up;
use crate::writer::Writer;

fn free_vm(name: &str, extra: &str) -> String {
    format!(
        "{{type: vm, name: {name}, vcpus: 1, memory: 32m, volumes: [{{size: 64m, image: guest.qcow2}}], status: running, {extra}}}"
    )
}

#[test]
fn a_drain_moves_guests_with_their_boot_their_data_and_their_connections() {
    let lab = up(&[]);
    let (local, shared) =
        (roaming_vm("local", 1, &["file", "nfs"], ""), roaming_vm("shared", 2, &["nfs"], ""));
    lab.realize_on_node1(&request("site", &[&vlan("front", 100, ""), &local, &shared]));
    let writers = [Writer::start(&lab, "local", "vdb vdc"), Writer::start(&lab, "shared", "vdb")];
    let plan = lab.run(&["node", "drain", "node1", "--dry-run"]).ok();
    assert!(plan.contains("vm/local"), "{plan}");
    assert!(plan.contains("node2"), "{plan}");
    assert_eq!(lab.get("node", "node1")["unschedulable"], false);

    assert!(lab.run(&["node", "drain", "node1"]).ok().contains("node/node1 drained"));
    assert_eq!(lab.domains("node1"), Vec::<String>::new());
    assert!(writers.iter().all(|writer| writer.verify(&lab)), "a guest has rebooted");
    let events = lab.run(&["events", "vm"]).ok();
    assert!(events.contains("moved"), "{events}");
    assert!(!events.contains("stopped"), "{events}");
    lab.until_empty("node1");
}

#[test]
fn a_drain_names_its_blockers_first_outlasts_its_terminal_and_ends_with_uncordon() {
    let lab = up(&["--shutdown-timeout", "1s"]);
    lab.realize_on_node1(&request("a", &[&free_vm("free", ""), &idle_vm("pinned", "node1", "")]));
    let is_on = |vm, node| lab.field("vm", vm, "node") == node && lab.get("vm", vm)["settled"] == true;
    let said = lab.run(&["node", "drain", "node1"]).fails(1, "vm \"pinned\" cannot move");
    assert!(said.contains("nodeName asks for node1"), "{said}");
    assert!(is_on("free", "node1"), "{said}");
    assert_eq!(lab.get("node", "node1")["unschedulable"], true);

    let slow = ["node", "drain", "node1", "--stop-unmovable", "--bandwidth", "100KiB"];
    lab.run(&[&slow[..], &["--timeout", "2s"]].concat()).fails(1, "time");
    until("the move is called off", || is_on("free", "node1"));
    let waiting = lab.command(&slow).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    lab.until_phase("vm", "free", "Migrating");
    lab.until_phase("vm", "pinned", "Stopped");
    lab.run(&["node", "uncordon", "node1"]).ok();
    let ended = waiting.wait_with_output().unwrap();
    assert!(ended.status.code() == Some(1), "{ended:?}");
    assert!(String::from_utf8_lossy(&ended.stderr).contains("was cancelled"), "{ended:?}");
    until("both run where they did", || is_on("free", "node1") && is_on("pinned", "node1"));
    lab.until_empty("node2");

    lab.run(&["node", "drain", "node1", "--stop-unmovable", "--no-wait"]).ok();
    lab.fault("scheduler", "kill");
    lab.fault("scheduler", "heal");
    until("the drain is done", || lab.field("node", "node1", "message") == "drained");
    assert!(is_on("free", "node2"));
    assert!(lab.domains("node1").is_empty());
}

#[test]
fn no_execute_migrates_what_it_can_and_shuts_down_what_has_nowhere_to_go() {
    let lab = up(&["--shutdown-timeout", "1s"]);
    let patient = free_vm("patient", "annotations: {tolerations: [{key: repair, operator: Exists}]}");
    let pinned = idle_vm("pinned", "node1", "volumes: [{size: 64m}]");
    lab.realize_on_node1(&request("a", &[&free_vm("free", ""), &patient, &pinned]));
    lab.run(&["node", "taint", "node1", "repair:NoExecute"]).ok();
    until("one has moved", || {
        lab.field("vm", "free", "node") == "node2" && lab.get("vm", "free")["settled"] == true
    });
    lab.until_phase("vm", "pinned", "Pending");
    assert!(lab.field("vm", "pinned", "message").contains("has evicted it"));
    assert_eq!(
        [lab.field("volume", "pinned-disk0", "phase"), lab.field("vm", "patient", "node")],
        ["Ready", "node1"]
    );
    let log = std::fs::read_to_string(
        lab.path(&format!("node2/libvirt/log/qemu/hostler-{}.log", lab.field("vm", "free", "id"))),
    );
    assert!(log.unwrap().contains("-incoming"), "it was not migrated live");

    lab.run(&["node", "taint", "node1", "repair-"]).ok();
    lab.until_phase("vm", "pinned", "Running");
}
