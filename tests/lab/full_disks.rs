//! What happens when a disk has no room left.

use crate::console::Guest;
use crate::lab::{Lab, guest_vm, request};
use crate::support::until;
use crate::up;

/// A share of this size on node1, and a VM there with a second disk on it.
fn guest_on_small_share(lab: &Lab, size: &str) -> Guest {
    lab.sh("node1", &format!("mkdir /run/small; mount -t tmpfs -o size={size} small /run/small"));
    let vm = guest_vm("web", "node1", "{type: volume/nfs, share: small, size: 64m}", "");
    lab.realize(&request("web", &["{type: share, name: small, path: /run/small}", &vm]));
    Guest::of(lab, "web")
}

#[test]
fn a_full_disk_pauses_its_guest_until_there_is_room_and_loses_no_write() {
    let lab = up(&["--nodes", "1"]);
    let mut guest = guest_on_small_share(&lab, "2m");
    guest.sh("dd if=/dev/urandom of=/tmp/data bs=1M count=4");
    guest.type_line("dd if=/tmp/data of=/dev/vdb bs=1M conv=fsync; echo written $?");
    lab.until_phase("vm", "web", "Paused");
    lab.sh("node1", "mount -o remount,size=64m /run/small");
    guest.hear("written 0");
    let read = guest.sh("dd if=/dev/vdb bs=1M count=4 iflag=direct 2>/dev/null | md5sum");
    assert_eq!(read, guest.sh("md5sum </tmp/data"));
}

#[test]
fn on_a_full_disk_a_snapshot_can_be_deleted_and_taking_one_fails_for_good() {
    let lab = up(&["--nodes", "1"]);
    let mut guest = guest_on_small_share(&lab, "16m");
    guest.write_disk("vdb", "before");
    for name in ["first", "second"] {
        lab.run(&["snapshot", "create", "web", name]).ok();
    }
    let fill = "cat /dev/zero >>/run/small/filler || :";
    let snapshots = "qemu-img snapshot -U -l /run/small/*/*.qcow2 | grep -c hostler- || :";
    lab.sh("node1", fill);
    lab.run(&["snapshot", "delete", "web", "first"]).ok();
    assert_eq!(lab.sh("node1", snapshots), "1");

    lab.sh("node1", fill);
    guest.type_line("dd if=/dev/urandom of=/dev/vdb bs=1M count=8 conv=fsync; echo written $?");
    lab.until_phase("vm", "web", "Paused");
    lab.run(&["snapshot", "create", "web", "third", "--timeout", "2m"]).fails(1, "No space left");
    lab.sh("node1", "rm /run/small/filler");
    guest.hear("written 0");
    assert_eq!(lab.sh("node1", snapshots), "1");
}

#[test]
fn an_image_that_does_not_fit_is_refused_before_it_fills_the_disk() {
    let lab = up(&["--nodes", "1"]);
    lab.sh("node1", "mkdir /run/small; mount -t tmpfs -o size=4m small /run/small");
    let volume = "{type: volume/nfs, name: big, share: small, size: 64m, image: guest.qcow2}";
    lab.apply(&request("big", &["{type: share, name: small, path: /run/small}", volume]), &["--wait"])
        .fails(1, "has no room for it");
    lab.sh("node1", "mount -o remount,size=64m /run/small");
    lab.until_phase("volume", "big", "Ready");
}

#[test]
fn a_node_offers_only_the_disk_space_that_volumes_can_have() {
    let lab = up(&["--nodes", "1"]);
    lab.fault("node1", "kill");
    lab.sh(
        "node1",
        "sed -i '/^\\[capacity/,/^$/{/^disk/d}' $HOSTLER_SETTINGS_DIR/agent.toml; cd $HOSTLER_STATE_DIR
         mount -t tmpfs -o size=2600m,uid=libvirt-qemu small volumes",
    );
    lab.fault("node1", "heal");
    let offers = |size: &str| {
        until(&format!("it offers {size}"), || lab.get("node", "node1")["capacity"]["disk"] == size);
    };
    offers("2GiB");
    lab.sh("node1", "fallocate -l 600M $HOSTLER_STATE_DIR/volumes/not-a-volume");
    offers("1GiB");
}
