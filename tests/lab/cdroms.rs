//! Installing from an ISO, and CD-ROMs that change and move.

use crate::console::Guest;
use crate::images::Server;
use crate::lab::{idle_vm, request};
use crate::support::until;
use crate::{HASTY, is_settled_on, up_with_installer};

/// Reads the label of the ISO in a drive.
fn label_in(drive: &str) -> String {
    format!("dd if=/dev/{drive} bs=8 skip=4101 count=2 2>/dev/null | grep -a INSTALLER")
}

fn installs_and_then_boots_from_its_disk(firmware: &str) {
    let lab = up_with_installer(&["--nodes", "1"]);
    let with = |cdroms: &str| {
        let fields = format!("firmware: {firmware}, volumes: [{{size: 1g}}], cdroms: [{cdroms}]");
        request("new", &[&format!("{{type: vm, name: new, vcpus: 1, memory: 384m, {fields}}}")])
    };
    lab.realize(&with("install.iso"));
    let mut guest = Guest::of(&lab, "new");
    assert!(guest.sh("cat /proc/cmdline").contains(" installed"));
    assert_eq!(lab.run(&["logs", "new"]).ok().matches("guest: installed").count(), 1);
    assert_eq!(guest.holds("test -d /sys/firmware/efi"), firmware == "uefi");
    guest.sh(&label_in("sr0"));

    // A mounted disc locks its drive.
    guest.sh("mkdir /cdrom; mount -t iso9660 -o ro /dev/sr0 /cdrom");
    lab.realize(&with(""));
    guest.sh("umount /cdrom");
    until("the drive is empty", || !guest.holds(&label_in("sr0")));
    lab.realize(&with("install.iso, install.iso"));
    until("both drives are full", || guest.holds(&label_in("sr0")) && guest.holds(&label_in("sr1")));
    assert_eq!(lab.launches("node1", &lab.field("vm", "new", "id")), 1);
}

#[test]
fn an_iso_is_uploaded_never_replaced_and_deleted_only_when_no_vm_has_it() {
    let (lab, folder) = (up_with_installer(&["--nodes", "1"]), tempfile::tempdir().unwrap());
    let upload = |content: &[u8], name: &str| {
        let file = folder.path().join("own.iso");
        std::fs::write(&file, content).unwrap();
        lab.run(&["iso", "upload", file.to_str().unwrap(), "--name", name])
    };
    let iso = |last: &[u8]| [&[0; 0x8001][..], b"CD001", &[0; 2 << 20], last].concat();
    upload(b"a disk", "own.iso").fails(2, "is no ISO");
    upload(&iso(b"a"), "../own.iso").fails(2, "--name");
    let said = upload(&iso(b"a"), "own.iso").ok();
    assert_eq!(upload(&iso(b"a"), "own.iso").ok(), said);
    upload(&iso(b"b"), "own.iso").fails(1, "another file of this name");
    assert!(said.contains(&lab.sh("node1", "sha256sum $HOSTLER_STATE_DIR/images/own.iso")[..64]), "{said}");

    lab.realize(&request("new", &["{type: vm, name: new, vcpus: 1, memory: 64m, cdroms: [own.iso]}"]));
    assert!(lab.run(&["iso", "list"]).ok().contains("own.iso"));
    lab.run(&["iso", "delete", "own.iso"]).fails(1, "is in a drive of vm \"new\"");
    lab.run(&["iso", "delete", "system.raw"]).fails(2, "ends in .iso");
    lab.run(&["delete", "vm/new", "--wait"]).ok();
    lab.run(&["iso", "delete", "own.iso"]).ok();
    lab.sh(
        "node1",
        "test ! -e $HOSTLER_STATE_DIR/images/own.iso && test -z \"$(ls $HOSTLER_STATE_DIR/images/.uploads)\"",
    );
}

#[test]
fn a_blank_disk_is_installed_from_an_iso_under_a_bios() {
    installs_and_then_boots_from_its_disk("bios");
}

#[test]
#[ignore = "it is slow; `scripts/test --full long-lab` runs it"]
fn a_blank_disk_is_installed_from_an_iso_under_uefi() {
    installs_and_then_boots_from_its_disk("uefi");
}

#[test]
#[ignore = "it is slow; `scripts/test --full long-lab` runs it"]
fn a_cdrom_by_url_follows_its_vm_through_a_migration_and_a_failover() {
    let lab = up_with_installer(&[]);
    let server = Server::of(&lab, "install.iso");
    let fields = format!(
        "volumes: [{{size: 64m, type: volume/nfs, image: system.raw}}], cdroms: [{}]",
        server.image("/cloud.img")
    );
    lab.realize_on_node1(&request(
        "db",
        &[&format!("{{type: vm, name: db, vcpus: 1, memory: 256m, {fields}, {HASTY}}}")],
    ));
    let boot = Guest::of(&lab, "db").boot_id();
    lab.run(&["migrate", "db"]).ok();
    let mut guest = Guest::of(&lab, "db");
    assert_eq!(guest.boot_id(), boot);
    guest.sh(&label_in("sr0"));

    lab.until_empty("node1");
    lab.sh("node1", "rm $HOSTLER_STATE_DIR/cache/*");
    lab.fault("node2", "crash");
    until("it has failed over", || is_settled_on(&lab, "db", "node1"));
    let mut guest = Guest::of(&lab, "db");
    until("the drive is full", || guest.holds(&label_in("sr0")));

    // A failover does not wait for a download that fails.
    lab.fault("node2", "heal");
    lab.until_empty("node2");
    lab.sh("node2", "rm $HOSTLER_STATE_DIR/cache/*");
    drop(server);
    lab.fault("node1", "crash");
    until("it runs without", || {
        lab.get("vm", "db")["node"] == "node2" && lab.field("vm", "db", "phase") == "Running"
    });
    assert!(!Guest::of(&lab, "db").holds(&label_in("sr0")));
}

#[test]
fn an_iso_and_a_disk_are_each_pointed_to_their_own_field() {
    let lab = up_with_installer(&["--nodes", "1"]);
    let apply = |name, fields| lab.apply(&request(name, &[&idle_vm(name, "node1", fields)]), &["--wait"]);
    apply("a", "volumes: [{size: 1g, image: install.iso}]").fails(1, "list it under the VM's `cdroms`");
    apply("b", "cdroms: [system.raw]").fails(1, "is no ISO");

    lab.realize(&request("c", &[&idle_vm("c", "node1", "")]));
    lab.apply(&request("c", &[&idle_vm("c", "node1", "cdroms: [system.raw]")]), &[]).ok();
    until("it says what is wrong", || lab.field("vm", "c", "message").contains("is no ISO"));
    lab.realize(&request("c", &[&idle_vm("c", "node1", "cdroms: [install.iso, install.iso, install.iso]")]));
    assert!(lab.field("vm", "c", "message").contains("too few CD-ROM drives"));
    assert_eq!(lab.get("vm", "c")["pending"], serde_json::json!(["cdroms"]));
}
