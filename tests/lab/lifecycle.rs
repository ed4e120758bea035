//! A VM from its request to its deletion.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Command;

use serde_json::json;

use crate::console::Guest;
use crate::lab::{guest_vm, idle_vm, request, vlan};
use crate::support::{files, holds_text, run, until};
use crate::up;

const LONG_FORM: &str = include_str!("../fixtures/long-form.yaml");

#[test]
fn the_long_form_runs_on_the_node_that_it_names_and_applying_it_again_changes_nothing() {
    let lab = up(&["--node-id", "node2=0b6f3c1e-52a4-4d0c-9a55-7e1d2f8c4b90"]);
    lab.realize(LONG_FORM);
    let vm = lab.get("vm", "wiki");
    assert_eq!(
        json!([vm["phase"], vm["node"], vm["addresses"]]),
        json!(["Running", "node2", ["192.168.0.1"]])
    );

    let mut guest = Guest::of(&lab, "wiki");
    guest.until_it_has("192.168.0.1");
    assert_eq!(guest.sh("nproc"), "2");
    assert_eq!(
        guest.sh("for disk in /sys/block/vd*; do echo $(($(cat $disk/size) >> 21)); done"),
        "10\n10\n100"
    );
    assert!(guest.sh("ip route").contains("default via 192.168.0.254"));
    lab.until_answers("operator", "192.168.0.1");

    let id = vm["id"].as_str().unwrap();
    let xml = lab.sh("node2", &format!("virsh dumpxml --security-info {id}"));
    let document = roxmltree::Document::parse(&xml).unwrap();
    let find = |name| document.descendants().find(|node| node.has_tag_name(name)).unwrap();
    let first =
        document.descendants().find(|node| node.attribute("order") == Some("1")).unwrap().parent().unwrap();
    assert!(xml[first.range()].contains(&lab.field("volume", "system", "id")));
    assert_eq!(
        (find("memory").text(), find("graphics").attribute("passwd")),
        (Some("4194304"), Some("s3<r\"t&"))
    );
    assert_eq!(
        lab.sh("node2", &format!("stat -c %U /proc/$(cat /run/libvirt/qemu/hostler-{id}.pid)")),
        "libvirt-qemu"
    );
    let is_volume = |file: &&std::path::PathBuf| file.extension().is_some_and(|suffix| suffix == "qcow2");
    assert_eq!(files(&lab.path("share")).iter().filter(is_volume).count(), 1);

    // VNC asks for a password, and nothing on the node listens to the network.
    let socket = lab.path(
        &find("graphics").attribute("socket").unwrap().replace("/var/lib/libvirt", "node2/libvirt/lib"),
    );
    let (_folder, socket) = hostler_api::short_socket_path(&socket).unwrap();
    let (mut vnc, mut greeting, mut offered) = (UnixStream::connect(socket).unwrap(), [0; 12], [0; 2]);
    vnc.read_exact(&mut greeting)
        .and_then(|()| vnc.write_all(&greeting))
        .and_then(|()| vnc.read_exact(&mut offered))
        .unwrap();
    assert_eq!((offered, lab.sh("node2", "ss -Hlt").as_str()), ([1, 2], ""));
    let logs: Vec<_> = files(&lab.path(""))
        .into_iter()
        .filter(|file| file.extension().is_some_and(|suffix| suffix == "log"))
        .collect();
    assert!(logs.len() > 5);
    assert!(logs.iter().all(|log| !holds_text(log, "s3<r") && !holds_text(log, "s3&lt;r")));

    let before = (guest.boot_id(), lab.vm_files(), lab.list("nics"));
    assert_eq!(lab.realize(LONG_FORM).matches(" unchanged\n").count(), 6);
    assert_eq!((guest.boot_id(), lab.vm_files(), lab.list("nics")), before);
}

#[test]
fn disks_mac_and_address_outlive_a_reboot_and_a_poweroff() {
    let lab = up(&["--nodes", "1", "--shutdown-timeout", "3m"]);
    let vm = guest_vm("web", "node1", "{size: 64m}", "{network: front}");
    let with = |status: &str| {
        request(
            "web",
            &[&vlan("front", 100, ""), &vm.replacen("vcpus", &format!("status: {status}, vcpus"), 1)],
        )
    };
    lab.realize(&with("running"));
    let mut guest = Guest::of(&lab, "web");
    guest.write_disk("vdb", "precious");
    let identity = |guest: &mut Guest| {
        guest.until_it_has("10.0.0.1");
        (guest.read_disk("vdb"), guest.sh("cat /sys/class/net/eth0/address /sys/block/vdb/serial"))
    };
    let (before, boot) = (identity(&mut guest), guest.boot_id());
    assert!(before.0 == "precious");
    assert!(before.1.starts_with(&lab.field("nic", "web-nic0", "hw_addr")));

    guest.type_line("reboot -f");
    guest.hear("built-in shell");
    assert_ne!(guest.boot_id(), boot);
    assert_eq!(identity(&mut guest), before);

    lab.realize(&with("poweroff"));
    assert_eq!(
        (lab.field("vm", "web", "phase").as_str(), lab.sh("node1", "virsh list --all --name").as_str()),
        ("Stopped", "")
    );
    assert!(
        lab.vm_files()
            .iter()
            .any(|file| file.ends_with("serial.log") && holds_text(file, "guest: powering off"))
    );
    lab.realize(&with("running"));
    assert_eq!(identity(&mut Guest::of(&lab, "web")), before);
}

#[test]
fn a_guest_that_ignores_the_button_is_stopped_at_the_deadline_and_its_volume_outlives_it() {
    let lab = up(&["--nodes", "1", "--shutdown-timeout", "2s"]);
    let with = |status| {
        request("deaf", &[&idle_vm("deaf", "node1", &format!("status: {status}, volumes: [{{size: 1g}}]"))])
    };
    lab.realize(&with("running"));
    lab.realize(&with("poweroff"));
    let log = std::fs::read_to_string(lab.path("node1/agent.log")).unwrap();
    assert!(log.find("power button").unwrap() < log.find("by force").unwrap());

    lab.realize(&with("running"));
    let deleted = lab.run(&["delete", "vm", "deaf", "--wait"]);
    assert!(deleted.stderr.contains("kept volume \"deaf-disk0\""), "{deleted:?}");
    lab.run(&["delete", "volume", "deaf-disk0"]).fails(2, "--yes");
    assert_eq!((lab.list("vms").len(), lab.vm_files().len()), (0, 1));
}

#[test]
fn a_volume_grows_under_its_guest_whatever_the_guest_wrote_on_it() {
    let lab = up(&["--nodes", "1"]);
    let with = |size: &str| request("web", &[&guest_vm("web", "node1", &format!("{{size: {size}}}"), "")]);
    lab.realize(&with("64m"));
    let mut guest = Guest::of(&lab, "web");
    guest.write_disk("vdb", r"'QFI\373\0\0\0\3\0\0\0\0\0\0\0\100backing'");
    let written = guest.sh("head -c 64 /dev/vdb | md5sum");
    lab.realize(&with("128m"));
    until("the guest sees the new size", || guest.sh("cat /sys/block/vdb/size") == "262144");
    assert_eq!(guest.sh("head -c 64 /dev/vdb | md5sum"), written);
}

#[test]
fn a_failure_for_good_ends_the_wait_with_its_cause_and_holds_up_nothing_else() {
    let lab = up(&["--nodes", "1"]);
    let mut hostile = Command::new("qemu-img");
    hostile.args([
        "create",
        "-f",
        "qcow2",
        "-o",
        "data_file=host-file,data_file_raw=on",
        "hostile.img",
        "1M",
    ]);
    run(hostile.current_dir(lab.path("images")), b"").ok();
    let flat = "{type: network/flat, name: lan, parameters: {bridge: br7}}";
    for (name, extra, other, cause) in [
        ("a", "volumes: [{size: 1g, image: late.qcow2}]", "", "image late.qcow2 is not in"),
        ("d", "nics: [{network: lan}]", flat, "no bridge br7"),
    ] {
        lab.apply(&request(name, &[&idle_vm(name, "node1", extra), other]), &[]).fails(0, cause);
    }
    for (name, extra, cause) in [
        ("b", "volumes: [{size: 1g, image: hostile.img}]", "refers to an external data file"),
        ("c", "volumes: [{size: 1m, image: guest.qcow2}]", "does not fit"),
    ] {
        // Had it waited for the timeout, it would say so instead.
        let said = lab
            .apply(&request(name, &[&idle_vm(name, "node1", extra)]), &["--wait", "--timeout", "1h"])
            .fails(1, " failed: ");
        assert!(said.lines().last().unwrap().contains(cause), "{said}");
        lab.until_phase("vm", name, "Failed");
        assert!(lab.field("vm", name, "message").contains(cause));
    }
    lab.apply(&request("e", &[&idle_vm("e", "node1", "cpu_model: Z80")]), &[])
        .fails(2, "no node can run the CPU model Z80");
    lab.realize(&request("sound", &[&idle_vm("sound", "node1", "volumes: [{size: 1g}]")]));

    // Mending the spec is heeded at once, and mending the host in time.
    lab.realize(&request(
        "c",
        &[&idle_vm("c", "node1", "status: poweroff, volumes: [{size: 64m, image: guest.qcow2}]")],
    ));
    let corrected = |image: &str| {
        request(
            "b",
            &[&idle_vm("b", "node1", &format!("volumes: [{{size: 1g, image: {image}}}], status: poweroff"))],
        )
    };
    lab.apply(&corrected("gest.qcow2"), &["--wait"]).fails(1, "did you mean guest.qcow2?");
    lab.realize(&corrected("guest.qcow2"));
    lab.apply(&corrected("late.qcow2"), &[]).fails(0, "keeps its disk as it is");
    std::fs::write(lab.path("images/late.qcow2"), [1; 512]).unwrap();
    lab.sh("node1", "ip link add br7 up type bridge");
    lab.until_phase("vm", "a", "Running");
    lab.until_phase("vm", "d", "Running");
}

#[test]
fn a_volume_that_has_gone_missing_is_failed_and_never_made_again() {
    let lab = up(&["--nodes", "1"]);
    let web = request("web", &[&idle_vm("web", "node1", "volumes: [{size: 1g}]")]);
    lab.realize(&web);
    let (file, aside) = (files(&lab.path("node1/state/volumes")).remove(0), lab.path("aside"));
    lab.fault("node1", "crash");
    std::fs::rename(&file, &aside).unwrap();
    std::fs::remove_file(lab.path("node1/state/agent/assignment.json")).unwrap();
    lab.fault("node1", "heal");
    lab.until_phase("volume", "web-disk0", "Failed");
    lab.apply(&web, &["--wait"]).fails(1, "is missing, and will not be made again");
    assert!(!file.exists());
    std::fs::rename(&aside, &file).unwrap();
    lab.until_phase("vm", "web", "Running");
}

#[test]
fn every_state_is_deletable() {
    let lab = up(&["--nodes", "2"]);
    let disk = "volumes: [{size: 1g}, {size: 1g, type: volume/nfs}]";
    let states = [
        ("Pending", "node9", disk),
        ("Failed", "node1", "volumes: [{size: 1m, image: guest.qcow2}]"),
        ("Stopped", "node1", &format!("status: poweroff, {disk}")),
        ("Paused", "node1", disk),
        ("Running", "node1", disk),
        ("Unknown", "node2", disk),
    ];
    for (phase, node, extra) in states {
        lab.apply(&request(phase, &[&idle_vm(phase, node, extra)]), &[]).ok();
    }
    lab.until_phase("vm", "Paused", "Running");
    lab.until_phase("vm", "Unknown", "Running");
    lab.sh("node1", &format!("virsh suspend {}", lab.field("vm", "Paused", "id")));
    lab.fault("node2", "isolate");
    states.iter().for_each(|(phase, ..)| lab.until_phase("vm", phase, phase));

    lab.apply(&request("Starting", &[&idle_vm("Starting", "node1", disk)]), &[]).ok();
    lab.run(&[
        "delete", "request", "Starting", "Pending", "Failed", "Stopped", "Paused", "Running", "--yes",
        "--now", "--wait",
    ])
    .ok();
    lab.run(&["delete", "request", "Unknown", "--yes", "--now"]).ok();
    assert_eq!(lab.field("vm", "Unknown", "phase"), "Deleting");
    lab.fault("node2", "heal");
    until("the last is gone", || lab.list("requests").len() == 1);
    assert!(lab.vm_files().is_empty());
}

#[test]
fn on_a_terminal_it_shows_progress_and_asks_before_erasing() {
    let lab = up(&["--nodes", "1"]);
    std::fs::write(
        lab.path("web.yaml"),
        request("web", &[&idle_vm("web", "node1", "volumes: [{size: 1g}]")]),
    )
    .unwrap();
    let on_terminal = |arguments: &str, typed: &[u8]| {
        let mut script = Command::new("script");
        script.args(["--quiet", "--return", "--command", &format!("\"$HOSTLER\" {arguments}"), "/dev/null"]);
        run(
            script
                .env("HOSTLER", &lab.binary)
                .env("HOSTLER_CONFIG", &lab.config)
                .env("TERM", "xterm")
                .current_dir(lab.path("")),
            typed,
        )
    };
    let screen = on_terminal("apply -f web.yaml --wait", b"").ok();
    assert!(screen.contains("of 2 done"), "{screen}");
    assert!(screen.contains("✓ volume/web-disk0  Ready"), "{screen}");
    assert!(screen.contains("✓ vm/web            Running"), "{screen}");

    let declined = on_terminal("delete -f web.yaml --wait", b"n\n");
    assert!(declined.code == Some(1), "{declined:?}");
    assert!(declined.stdout.contains("volume \"web-disk0\" (1 GiB)"), "{declined:?}");
    assert_eq!(lab.field("vm", "web", "phase"), "Running");
    on_terminal("delete -f web.yaml --wait", b"y\n").ok();
    assert_eq!(lab.vm_files().len(), 1, "the disk is in the trash");
    on_terminal("trash empty", b"y\n").ok();
    assert!(lab.vm_files().is_empty());
}
