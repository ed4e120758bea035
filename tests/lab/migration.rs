//! `migrate`: live and at rest, busy, cancelled, and interrupted.

use crate::console::Guest;
use crate::interruptions::{Stage, interrupt_migrations};
use crate::lab::{request, roaming_vm, vlan};
use crate::support::{files, holds_text, until};
use crate::up;

#[test]
#[ignore = "it is slow; `scripts/test --full long-lab` runs it"]
fn a_busy_guest_is_cancelled_and_then_converges_within_its_bandwidth() {
    let lab = up(&[]);
    lab.realize_on_node1(&request("db", &[&vlan("front", 100, ""), &roaming_vm("db", 1, &["file"], "")]));
    let mut guest = Guest::of(&lab, "db");
    let boot = guest.boot_id();
    // With an even size, an emulated guest's memory would now and then arrive damaged.
    let size = lab.sh("node1", "virsh qemu-monitor-command $(virsh list --name) query-memory-size-summary");
    let short = if lab.field("node", "node1", "virtualization") == "kvm" { 0 } else { 8 << 10 };
    assert!(size.contains(&format!("\"base-memory\":{}", (192 << 20) - short)), "{size}");
    let churn = "dd if=/busy of=/churn bs=1M; dd if=/busy of=/dev/vdb bs=1M oflag=direct";
    guest.sh(&format!(
        "dd if=/dev/urandom of=/busy bs=1M count=15; setsid sh -c 'while :; do {churn}; done' </dev/null >/dev/null 2>&1 &"
    ));

    lab.run(&["migrate", "db", "--to", "node1"]).ok();
    lab.run(&["migrate", "db", "--to", "node9"]).fails(1, "there is no node");
    lab.run(&["migrate", "db", "--bandwidth", "1MiB", "--timeout", "1s"]).fails(1, "the move goes on");
    until("the copy is under way", || lab.get("vm", "db")["transit"]["done"].as_u64() > Some(0));
    assert_eq!(lab.field("vm", "db", "phase"), "Migrating");
    // libvirt and QEMU listen on no port.
    assert_eq!(lab.sh("node2", "ss -Htln | awk '{ print $4 }'"), "198.18.0.12:7444");
    assert!(lab.run(&["migrate", "db", "--cancel"]).ok().contains("stays on node1"));
    lab.until_empty("node2");

    let received = || lab.sh("node2", "cat /sys/class/net/eth0/statistics/rx_bytes").parse::<f64>().unwrap();
    let (began, before) = (std::time::Instant::now(), received());
    assert!(lab.run(&["migrate", "db", "--bandwidth", "12MiB/s"]).ok().contains("moved to node2"));
    // A slow machine only makes this truer.
    assert!((received() - before) / began.elapsed().as_secs_f64() < 12.5 * 1024.0 * 1024.0);
    assert!(holds_text(&lab.path("node1/agent.log"), "outruns the copy of its disks"));
    assert_eq!(Guest::of(&lab, "db").boot_id(), boot);
    lab.until_empty("node1");
}

#[test]
fn a_stopped_vm_and_a_volume_move_whole_and_a_thin_disk_stays_thin() {
    let lab = up(&[]);
    let vm = |status| {
        format!(
            "{{type: vm, name: box, vcpus: 1, memory: 128m, firmware: uefi, status: {status}, volumes: [{{size: 20g}}, {{size: 1g, type: volume/nfs}}]}}"
        )
    };
    let spare = "{type: volume, name: spare, size: 1g, image: guest.qcow2}";
    lab.realize_on_node1(&request("box", &[&vm("running"), spare]));
    lab.run(&["migrate", "box-disk0", "--volume"]).fails(1, "goes where vm \"box\" goes");
    lab.run(&["migrate", "box"]).ok();
    let disk = files(&lab.path("node2/state/volumes"))
        .pop()
        .filter(|file| file.extension().is_some_and(|own| own == "qcow2"))
        .unwrap();
    assert!(std::fs::metadata(disk).unwrap().len() < 8 << 20, "the copy is not thin");

    lab.apply(&request("box", &[&vm("poweroff"), spare]), &[]).ok();
    lab.sh(
        "node2",
        "until virsh destroy $(virsh list --name) 2>/dev/null || ! virsh list --name | grep .; do :; done",
    );
    lab.until_phase("vm", "box", "Stopped");
    let sums = |node| {
        lab.sh(
            node,
            "cd /run/lab/host/state; md5sum volumes/*.qcow2 volumes/*/*.fd 2>/dev/null | cut -c -32 | sort",
        )
    };
    lab.run(&["migrate", "spare", "--volume", "--to", "node2"]).ok();
    lab.until_empty("node1");
    let before = sums("node2");
    assert_eq!(before.lines().count(), 3);
    assert!(lab.run(&["node", "drain", "node2"]).ok().contains("node/node2 drained"));
    lab.until_empty("node2");
    assert_eq!((sums("node1"), lab.field("vm", "box", "phase")), (before, "Stopped".to_owned()));
    lab.realize(&request("box", &[&vm("running"), spare]));
    lab.run(&["delete", "request", "box", "--yes", "--now", "--wait"]).ok();
    assert_eq!(lab.vm_files(), Vec::<std::path::PathBuf>::new());
}

#[test]
fn a_share_that_is_only_a_copy_fails_the_migration_and_loses_no_disk() {
    let lab = up(&[]);
    let vm = "{type: vm, name: db, vcpus: 1, memory: 32m, volumes: [{size: 64m, type: volume/nfs}]}";
    lab.realize_on_node1(&request("db", &[vm]));
    let (id, before) = (lab.field("vm", "db", "id"), files(&lab.path("share")).len());
    lab.sh("node2", "cp -a /run/lab/share /run/copy; mount --bind /run/copy /run/lab/share");
    lab.run(&["migrate", "db"]).fails(1, "is not the folder that the source sees");
    lab.until_empty("node2");
    assert_eq!((files(&lab.path("share")).len(), lab.launches("node1", &id)), (before, 1));
    assert!(!holds_text(&lab.path("node2/agent.log"), "erase"));

    // Nothing of the failed try stands in the way of the next.
    lab.sh("node2", "umount /run/lab/share");
    lab.run(&["migrate", "db"]).ok();
}

#[test]
#[ignore = "it is slow; `scripts/test --full long-lab` runs it"]
fn a_migration_survives_a_fault_at_each_stage() {
    interrupt_migrations(
        &up(&[]),
        [
            (Stage::Preparing, ("scheduler", "kill")),
            (Stage::Copying, ("source", "kill")),
            (Stage::Arrived, ("source", "kill")),
            (Stage::HandedOver, ("destination", "kill")),
            (Stage::Landed, ("source", "crash")),
        ],
    );
}

#[test]
fn a_copy_that_fills_its_destination_is_discarded() {
    let lab = up(&[]);
    lab.realize_on_node1(&request(
        "db",
        &["{type: vm, name: db, vcpus: 1, memory: 32m, volumes: [{size: 64m, image: guest.qcow2}]}"],
    ));
    lab.fault("node2", "kill");
    let state = "/run/lab/host/state";
    lab.sh("node2", &format!("cp -a {state} /run/kept; mount -t tmpfs -o size=4m,mode=755 small {state}; cp -a /run/kept/. {state}"));
    lab.fault("node2", "heal");
    lab.run(&["migrate", "db"]).fails(1, "called off");
    lab.until_empty("node2");
    lab.until_phase("node", "node2", "Ready");
    lab.until_phase("vm", "db", "Running");
    assert_eq!(lab.launches("node1", &lab.field("vm", "db", "id")), 1);
}
