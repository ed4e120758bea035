//! The hardware of Windows, and what the firmware and the TPM remember wherever their VM goes.

use crate::backups::Vault;
use crate::console::Guest;
use crate::lab::{Lab, request, vlan};
use crate::support::until;
use crate::{HASTY, is_settled_on, up_with_installer};

const VARIABLES: &str = "/sys/firmware/efi/efivars";
const VENDOR: &str = "6c1f2a9e-0b7d-4c55-9d0e-3a5e8f41b7c2";

// The parts of TPM 2.0's commands for one index of 8 bytes in its non-volatile memory, in hex.
const OWNER: &str = "40000001";
const INDEX: &str = "01500000";
const EMPTY_PASSWORD: &str = "00000009400000090000000000";

/// Sends a command to the guest's TPM, and returns in hex what follows the header of a successful answer.
fn tpm(guest: &mut Guest, code: &str, body: &str) -> String {
    let command = format!("8002{:08x}{code}{body}", 10 + body.len() / 2);
    let answer = guest.sh(&format!(
        "echo {command} | xxd -r -p >/tmp/command; exec 3<>/dev/tpmrm0; dd if=/tmp/command bs=4096 status=none >&3; \
         dd bs=4096 count=1 status=none <&3 | xxd -p | tr -d '\\n'"
    ));
    assert_eq!(&answer[12..20], "00000000", "the TPM has refused {command}");
    answer[20..].to_owned()
}

pub fn make_room_in_tpm(guest: &mut Guest) {
    tpm(guest, "0000012a", &format!("{OWNER}{EMPTY_PASSWORD}0000000e{INDEX}000b0002000200000008"));
}

/// Puts the number in the TPM, and adds a UEFI variable that is named for it.
pub fn remember(guest: &mut Guest, number: u64) {
    tpm(guest, "00000137", &format!("{OWNER}{INDEX}{EMPTY_PASSWORD}0008{number:016x}0000"));
    guest.sh(&format!("printf '\\007\\000\\000\\000x' >{VARIABLES}/Note{number}-{VENDOR}"));
}

/// The number in the TPM, and those of the UEFI variables.
fn remembered(guest: &mut Guest) -> (u64, String) {
    let answer = tpm(guest, "0000014e", &format!("{OWNER}{INDEX}{EMPTY_PASSWORD}00080000"));
    // The file system lists the variables only when it is mounted.
    let variables = guest.sh(&format!(
        "umount {VARIABLES}; mount -t efivarfs efivarfs {VARIABLES}; ls {VARIABLES} | sed -n 's/^Note\\([0-9]*\\)-.*/\\1/p' | xargs"
    ));
    (u64::from_str_radix(&answer[12..28], 16).unwrap(), variables)
}

#[track_caller]
pub fn assert_remembers(lab: &Lab, vm: &str, number: u64, variables: &str) -> Guest {
    let mut guest = Guest::of(lab, vm);
    assert_eq!(remembered(&mut guest), (number, variables.to_owned()));
    guest
}

fn until_no_emulator(lab: &Lab, node: &str) {
    until(&format!("{node} has no TPM emulator"), || !lab.holds(node, "grep -sx swtpm /proc/[0-9]*/comm"));
}

#[test]
#[ignore = "it is slow; `scripts/test --full long-lab` runs it"]
fn windows_hardware_remembers_through_a_migration_a_failover_a_revert_and_a_restore() {
    let lab = up_with_installer(&[]);
    let vault = Vault::new(&lab);
    let fields = "os: windows, volumes: [{size: 64m, type: volume/nfs, image: system.raw}], nics: [{network: front}], cloud_init: {}";
    let vm = format!("{{type: vm, name: win, vcpus: 1, memory: 384m, {fields}, {HASTY}}}");
    lab.realize_on_node1(&request("win", &[&vlan("front", 100, ""), &vm]));
    let mut guest = Guest::of(&lab, "win");
    assert_eq!(guest.sh(&format!("tail -c 1 {VARIABLES}/SecureBoot-* | xxd -p")), "01");
    assert_eq!(guest.sh("cat /sys/class/tpm/tpm0/tpm_version_major"), "2");
    assert_eq!(guest.sh("basename $(readlink /sys/class/net/eth0/device/driver)"), "e1000e");
    guest.sh("test -b /dev/sda && test ! -e /dev/vda && grep -l CIDATA /dev/sd[ab]");
    guest.until_it_has("10.0.0.1");
    make_room_in_tpm(&mut guest);
    remember(&mut guest, 1);
    lab.run(&["snapshot", "create", "win", "first"]).ok();

    remember(&mut guest, 2);
    let boot = guest.boot_id();
    lab.run(&["migrate", "win"]).ok();
    let mut guest = assert_remembers(&lab, "win", 2, "1 2");
    assert_eq!(guest.boot_id(), boot);
    until_no_emulator(&lab, "node1");
    vault.back_up("win");

    remember(&mut guest, 3);
    lab.fault("node2", "crash");
    until("it has failed over", || is_settled_on(&lab, "win", "node1"));
    assert_remembers(&lab, "win", 3, "1 2 3");
    lab.fault("node2", "heal");

    lab.run(&["snapshot", "revert", "win", "first", "--yes"]).ok();
    assert_remembers(&lab, "win", 1, "1");

    lab.run(&["backup", "restore", "win", "--yes"]).ok();
    assert_remembers(&lab, "win", 2, "1 2");

    lab.run(&["delete", "request", "win", "--yes", "--now", "--wait"]).ok();
    lab.run(&["trash", "empty", "--yes"]).ok();
    until_no_emulator(&lab, "node1");
    let left: Vec<_> =
        lab.vm_files().into_iter().filter(|file| file.to_string_lossy().contains(".firmware/")).collect();
    assert!(left.is_empty(), "{left:?}");
}

#[test]
#[ignore = "it is slow; `scripts/test --full long-lab` runs it"]
fn a_local_tpm_outlives_the_agent_and_moves_with_its_volume_live_and_with_its_snapshots() {
    let lab = up_with_installer(&[]);
    let vm =
        "{type: vm, name: db, vcpus: 1, memory: 384m, tpm: true, volumes: [{size: 64m, image: system.raw}]}";
    lab.realize_on_node1(&request("db", &[vm]));
    let mut guest = Guest::of(&lab, "db");
    make_room_in_tpm(&mut guest);
    lab.fault("node1", "kill");
    lab.fault("node1", "heal");
    remember(&mut guest, 1);
    lab.run(&["migrate", "db"]).ok();
    let mut guest = assert_remembers(&lab, "db", 1, "1");
    lab.until_empty("node1");
    remember(&mut guest, 2);
    lab.run(&["snapshot", "create", "db", "second"]).ok();
    remember(&mut guest, 3);

    lab.run(&["stop", "db", "--wait"]).ok();
    lab.run(&["migrate", "db"]).ok();
    lab.until_empty("node2");
    lab.run(&["snapshot", "revert", "db", "second", "--yes"]).ok();
    lab.run(&["start", "db", "--wait"]).ok();
    assert_remembers(&lab, "db", 2, "1 2");
}

#[test]
#[ignore = "it is slow; `scripts/test --full long-lab` runs it"]
fn the_state_outlasts_the_volume_that_it_was_beside_and_a_restore_that_lacks_it() {
    let lab = up_with_installer(&["--nodes", "1"]);
    let vault = Vault::new(&lab);
    let with = |fields: &str| {
        let disk = |name| format!("{{type: volume, name: {name}, size: 64m, image: system.raw}}");
        request(
            "db",
            &[&disk("a"), &disk("b"), &format!("{{type: vm, name: db, vcpus: 1, memory: 384m, {fields}}}")],
        )
    };
    lab.realize(&with("firmware: uefi, volumes: [a]"));
    Guest::of(&lab, "db").sh(&format!("printf '\\007\\000\\000\\000x' >{VARIABLES}/Note1-{VENDOR}"));
    lab.realize(&with("firmware: uefi, volumes: [b], status: poweroff"));
    lab.realize(&with("tpm: true, volumes: [b], status: poweroff"));
    vault.back_up("db");
    lab.run(&["start", "db", "--wait"]).ok();
    let mut guest = Guest::of(&lab, "db");
    make_room_in_tpm(&mut guest);
    remember(&mut guest, 2);

    lab.run(&["stop", "db", "--wait"]).ok();
    lab.run(&["backup", "restore", "db", "--yes"]).ok();
    lab.run(&["trash", "empty", "--yes"]).ok();
    lab.run(&["start", "db", "--wait"]).ok();
    assert_remembers(&lab, "db", 2, "1 2");
}
