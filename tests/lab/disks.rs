//! What is done to the disks of a VM that exists: plugging, snapshots, export and import.

use serde_json::json;

use crate::console::Guest;
use crate::lab::{request, vlan};
use crate::support::{files, run, until};
use crate::up;

fn site(memory: &str, volumes: &str, nics: &str) -> String {
    let vm = format!(
        "{{type: vm, name: db, vcpus: 1, memory: {memory}, volumes: [{{name: os, size: 64m, image: guest.qcow2}}, {volumes}], nics: [{nics}]}}"
    );
    request("site", &[&vlan("front", 100, ""), &vm])
}

const OWN: &str = "{name: own, size: 64m}";
const SHARED: &str = "{name: shared, type: volume/nfs, size: 64m}";

#[test]
fn a_running_guest_sees_its_new_devices_at_once_and_its_new_memory_after_a_restart() {
    let lab = up(&[]);
    lab.realize_on_node1(&site("192m", OWN, ""));
    let mut guest = Guest::of(&lab, "db");
    let (boot, memory) = (guest.boot_id(), guest.sh("grep MemTotal /proc/meminfo"));
    let sees = |guest: &mut Guest, sizes: &str| {
        until(&format!("the guest has disks of {sizes}"), || {
            guest.sh("echo $(for disk in /sys/block/vd*; do echo $(($(cat $disk/size) >> 11)); done)")
                == sizes
        })
    };
    let grown = site("256m", &format!("{}, {SHARED}", OWN.replace("64m", "96m")), "{network: front}");
    let plan = run(&mut lab.command(&["plan", "-f", "-"]), grown.as_bytes()).ok();
    assert!(plan.contains("memory: 192MiB -> 256MiB   (at its next restart)"), "{plan}");
    assert!(plan.contains("size: 64MiB -> 96MiB   (at once)"), "{plan}");
    lab.realize(&grown);
    sees(&mut guest, "64 96 64");
    guest.until_it_has("10.0.0.1");
    guest.write_disk("vdc", "plugged");
    assert_eq!(
        (&lab.get("vm", "db")["pending"], &lab.get("node", "node1")["reserved"]["memory"]),
        (&json!(["memory"]), &json!("256MiB"))
    );
    assert!(lab.run(&["get", "vms"]).ok().contains("PENDING"));

    let shrunk = site("256m", SHARED, "");
    assert!(
        run(&mut lab.command(&["plan", "--prune", "-f", "-"]), shrunk.as_bytes())
            .ok()
            .contains("ERASE    volume/db-own")
    );
    lab.apply(&shrunk, &["--prune", "--yes", "--wait"]).ok();
    lab.run(&["trash", "empty", "db-own", "--yes"]).ok();
    sees(&mut guest, "64 64");
    assert_eq!(
        (guest.sh("ls /sys/class/net").as_str(), files(&lab.path("node1/state/volumes")).len()),
        ("lo", 1)
    );
    lab.run(&["migrate", "db"]).ok();
    let mut guest = Guest::of(&lab, "db");
    assert_eq!((guest.boot_id(), &guest.sh("grep MemTotal /proc/meminfo")), (boot, &memory));

    lab.run(&["restart", "db", "--wait"]).ok();
    let mut guest = Guest::of(&lab, "db");
    assert_ne!(guest.sh("grep MemTotal /proc/meminfo"), memory);
    assert_eq!((guest.read_disk("vdb").as_str(), &lab.get("vm", "db")["pending"]), ("plugged", &json!([])));
}

#[test]
fn a_revert_brings_back_one_instant_of_all_disks_and_no_move_loses_a_snapshot() {
    let lab = up(&[]);
    lab.realize_on_node1(&site("192m", &format!("{OWN}, {SHARED}"), ""));
    let mut guest = Guest::of(&lab, "db");
    let write = "for disk in vdb vdc; do echo $n | dd of=/dev/$disk bs=64 conv=sync,fsync status=none; done";
    guest.sh(&format!(
        "setsid sh -c 'n=0; while n=$((n + 1)); do {write}; done' </dev/null >/dev/null 2>&1 &"
    ));
    let numbers =
        |guest: &mut Guest| ["vdb", "vdc"].map(|disk| guest.read_disk(disk).parse::<u32>().unwrap_or(0));
    until("it writes", || numbers(&mut guest)[1] > 2);
    let before = numbers(&mut guest)[1];
    lab.run(&["snapshot", "create", "db", "busy"]).ok();
    let after = numbers(&mut guest)[0];
    until("it writes on", || numbers(&mut guest)[1] > after + 2);
    lab.run(&["snapshot", "create", "db", "spare"]).ok();
    lab.run(&["snapshot", "delete", "db", "spare"]).ok();
    lab.realize(&site("192m", &format!("{}, {SHARED}", OWN.replace("64m", "96m")), ""));

    lab.run(&["node", "drain", "node1"]).fails(1, "would lose its snapshots (busy)");
    lab.run(&["stop", "db", "--force", "--wait"]).ok();
    lab.run(&["snapshot", "create", "db", "stopped"]).ok();
    lab.run(&["node", "drain", "node1"]).ok();
    lab.run(&["start", "db", "--wait"]).ok();
    lab.run(&["snapshot", "revert", "db", "busy"]).fails(2, "add --yes");
    lab.run(&["snapshot", "revert", "db", "busy", "--yes"]).ok();
    let mut guest = Guest::of(&lab, "db");
    let [first, second] = numbers(&mut guest);
    assert!((before..=after).contains(&second), "{before} {first} {second} {after}");
    assert!((second..=second + 1).contains(&first), "{before} {first} {second} {after}");
    until("the disk has its size again", || guest.sh("cat /sys/block/vdb/size") == (96 << 11).to_string());

    lab.run(&["snapshot", "revert", "db", "stopped", "--yes"]).ok();
    assert!(numbers(&mut Guest::of(&lab, "db"))[1] > after + 1);
    lab.run(&["stop", "db", "--force", "--wait"]).ok();
    let is_described = || lab.run(&["describe", "volume", "db-own"]).ok().contains(",stopped");
    assert!(is_described());
    lab.run(&["snapshot", "delete", "db", "stopped"]).ok();
    assert!(!is_described());
    assert_eq!(lab.run(&["snapshot", "list", "db"]).ok().lines().count(), 2);
    let check = "for file in /run/lab/host/state/volumes/* /run/lab/share/*/*.qcow2; do qemu-img check -q $file; qemu-img snapshot -l $file | grep -c hostler-; done";
    assert_eq!(lab.sh("node2", check), "1\n1\n1");
}

#[test]
fn an_exported_disk_is_imported_and_boots_and_nothing_half_sent_counts() {
    let lab = up(&[]);
    lab.realize_on_node1(&site("192m", "", ""));
    let mark = "printf precious | dd of=/dev/vda bs=1M seek=63 conv=fsync";
    Guest::of(&lab, "db").sh(mark);
    let path = lab.path("os.qcow2");
    let file = path.to_str().unwrap();
    lab.run(&["stop", "db", "--force", "--wait"]).ok();
    let sum = lab.run(&["volume", "export", "db-os", file]).ok();
    run(std::process::Command::new("sha256sum").arg("-c"), sum.as_bytes()).ok();
    lab.run(&["volume", "export", "db-os", file]).fails(2, "exists");

    // A client that stalls keeps no VM from starting, and is told that its copy is void.
    let mut stalled = lab
        .command(&["volume", "export", "db-os", "-"])
        .stdout(std::process::Stdio::piped())
        .stderr(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    std::io::Read::read_exact(stalled.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    lab.run(&["start", "db", "--wait"]).ok();
    let ended = stalled.wait_with_output().unwrap();
    assert!(String::from_utf8_lossy(&ended.stderr).contains("was used meanwhile"));
    assert!(!ended.status.success());
    lab.run(&["stop", "db", "--force"]).ok();

    lab.run(&["volume", "import", "db-os", file]).fails(1, "never overwrites");
    lab.run(&["volume", "import", "copy", file, "--sha256", "00"]).fails(2, "not the one given");
    lab.sh(
        "operator",
        "cd /run/lab/host; qemu-img create -q -f qcow2 -u -b /etc/hostname -F raw linked.qcow2 1M",
    );
    lab.run(&["volume", "import", "copy", lab.path("operator/linked.qcow2").to_str().unwrap()])
        .fails(2, "backing file");
    assert!(lab.run(&["volume", "import", "copy", file, "--node", "node2"]).ok().contains(&sum[..64]));
    lab.run(&["volume", "import", "on-share", file, "--share", "lab", "--size", "1g"]).ok();
    lab.realize("spec: [{type: vm, name: twin, vcpus: 1, memory: 192m, volumes: [copy, on-share]}]");
    assert_eq!(lab.field("vm", "twin", "node"), "node2");
    let read = "for disk in vda vdb; do dd if=/dev/$disk bs=1M skip=63 count=1 status=none | head -c 8; done";
    assert_eq!(Guest::of(&lab, "twin").sh(read), "preciousprecious");
    until("no upload is left", || {
        ["node1", "node2"].iter().all(|node| files(&lab.path(&format!("{node}/state/cache"))).is_empty())
    });
}

#[test]
fn a_stored_volume_that_was_cut_short_is_failed_and_its_vm_does_not_start() {
    let lab = up(&["--nodes", "1"]);
    lab.realize(&site("192m", "", ""));
    lab.run(&["stop", "db", "--force", "--wait"]).ok();
    lab.sh("node1", "truncate -s -70000 $HOSTLER_STATE_DIR/volumes/*.qcow2");
    lab.run(&["start", "db", "--wait"]).fails(1, "cut short");
    lab.until_phase("volume", "db-os", "Failed");
    assert!(lab.domains("node1").is_empty());
    lab.run(&["delete", "request", "site", "--yes", "--now", "--wait"]).ok();
}

#[test]
fn a_blank_first_disk_falls_through_and_a_disk_past_the_last_port_waits_for_a_restart() {
    let lab = up(&["--nodes", "1"]);
    let with_more = |count: usize| {
        let more: String = (0..count).map(|number| format!("{{name: d{number}, size: 1m}}, ")).collect();
        site("192m", &more, "").replace("volumes: [", "volumes: [{name: blank, size: 1m}, ")
    };
    lab.realize(&with_more(0));
    assert_eq!(Guest::of(&lab, "db").sh("cat /sys/block/vda/size"), "2048");
    lab.apply(&with_more(7), &[]).ok();
    until("it asks for a restart", || lab.field("vm", "db", "message").contains("a restart is needed"));
    lab.run(&["restart", "db", "--wait"]).ok();
    assert_eq!(Guest::of(&lab, "db").sh("ls /sys/block | grep -c vd"), "9");
}

#[test]
fn a_volume_on_a_share_is_exported_while_the_node_that_last_used_it_is_dead() {
    let lab = up(&[]);
    lab.realize_on_node1("spec: [{type: volume/nfs, name: data, size: 1m}]");
    lab.fault("node1", "crash");
    lab.until_phase("node", "node1", "Unreachable");
    let file = lab.path("data.qcow2");
    lab.run(&["volume", "export", "data", file.to_str().unwrap()]).ok();
    assert_eq!(std::fs::read(file).unwrap()[..3], *b"QFI");
}
