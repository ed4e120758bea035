//! The real `qemu-guest-agent`: commands, addresses, and freezes that always thaw.

use serde_json::{Value, json};

use crate::backups::Vault;
use crate::console::Guest;
use crate::lab::{Lab, idle_vm, request};
use crate::support::{run, until};
use crate::up_with_installer;

/// Boots `db`, on a network that Hostler allocates no addresses on, and waits for its guest's agent.
fn boot(lab: &Lab) -> Guest {
    let network = "{type: network/vlan, name: office, parameters: {vlan_id: 7}}";
    let parts = "volumes: [{size: 64m, image: system.raw}, {size: 32m}], nics: [{network: office}]";
    lab.realize(&request(
        "db",
        &[network, &format!("{{type: vm, name: db, vcpus: 1, memory: 256m, {parts}}}")],
    ));
    let guest = Guest::of(lab, "db");
    until("its agent is connected", || lab.get("vm", "db")["guest_agent"] == true);
    guest
}

fn snapshot_is_quiesced(lab: &Lab, name: &str) -> bool {
    lab.run(&["snapshot", "create", "db", name]).ok();
    let all: Vec<Value> =
        serde_json::from_str(&lab.run(&["snapshot", "list", "db", "-o", "json"]).ok()).unwrap();
    all.last().unwrap()["quiesced"] == true
}

#[test]
fn a_guests_agent_runs_commands_and_tells_its_addresses() {
    let lab = up_with_installer(&["--nodes", "1"]);
    let mut guest = boot(&lab);
    guest.sh("ip address add 192.168.7.5/24 dev eth0; ip address add 10.66.0.1/32 dev lo");
    until("its address is known", || lab.get("vm", "db")["guest_addresses"] == json!(["192.168.7.5"]));
    assert!(lab.run(&["get", "vms"]).ok().contains("192.168.7.5"));
    let inventory: Value = serde_json::from_str(&lab.run(&["inventory", "--list"]).ok()).unwrap();
    assert_eq!(inventory["_meta"]["hostvars"]["db"]["ansible_host"], "192.168.7.5");

    let exec = |words: &[&str]| lab.run(&[&["exec", "db"], words].concat());
    let ran = exec(&["--", "sh", "-c", "echo \"$1\"; echo wrong >&2; exit 7", "-", "a b; $(c) sesame"]);
    assert_eq!((ran.code, &*ran.stdout, &*ran.stderr), (Some(7), "a b; $(c) sesame\n", "wrong\n"));
    assert_eq!(
        run(&mut lab.command(&["exec", "db", "-i", "--", "tr", "a-z", "A-Z"]), b"piped").ok(),
        "PIPED"
    );
    exec(&["--", "no-such-program"]).fails(1, "No such file");
    exec(&["--timeout", "1s", "--", "sleep", "60"]).fails(1, "runs on as process");
    let flood = exec(&["--", "head", "-c", "1500000", "/dev/zero"]);
    assert_eq!(flood.stdout.len(), 1 << 20);
    flood.fails(1, "past the limit of 1 MiB");
    let events = lab.run(&["events"]).ok();
    assert!(events.contains("exec"), "{events}");
    assert!(!events.contains("sesame"), "{events}");

    lab.realize(&request("idle", &[&idle_vm("idle", "node1", "")]));
    lab.run(&["exec", "idle", "--", "true"]).fails(1, "install and start qemu-guest-agent");

    // It keeps its port open, and answers nothing.
    guest.sh("killall -STOP qemu-ga");
    assert!(!snapshot_is_quiesced(&lab, "silent"));
    exec(&["--", "true"]).fails(1, "does not answer");
    lab.run(&["stop", "db", "--wait"]).ok();
    assert_eq!(lab.get("vm", "db")["guest_addresses"], json!([]));
}

/// Begins a freeze with the command, and returns once the guest is in it. It goes on when `/tmp/go` exists.
fn begin_freeze(lab: &Lab, guest: &mut Guest, command: &[&str]) {
    guest.sh("rm -f /tmp/go /tmp/calls");
    lab.run(&[command, &["--no-wait"]].concat()).ok();
    until("the guest is freezing", || guest.holds("grep freeze /tmp/calls"));
}

fn until_thawed(guest: &mut Guest) {
    guest.sh("touch /tmp/go");
    until("the guest is thawed", || guest.holds("grep thaw /tmp/calls"));
    guest.sh("date >/data/alive; sync");
}

#[test]
fn snapshots_and_backups_are_quiesced_and_no_death_leaves_the_guest_frozen() {
    let lab = up_with_installer(&["--nodes", "1"]);
    let vault = Vault::new(&lab);
    let mut guest = boot(&lab);
    guest.sh(
        "mke2fs /dev/vdb >/dev/null; mkdir /data; mount -t ext4 /dev/vdb /data; echo cached-only >/data/new",
    );
    assert_eq!(vault.back_up("db")["quiesced"], true);
    // Nothing but the freeze has written the guest's cache out.
    vault.restic("restic dump latest /disks/db-disk1 | grep -aq cached-only", &lab.path(""));
    assert!(snapshot_is_quiesced(&lab, "plain"));

    guest.sh("echo 'echo $1 >>/tmp/calls; until test -e /tmp/go; do sleep 0.1; done' >>/tmp/hook");
    for command in [&["backup", "create", "db"][..], &["snapshot", "create", "db", "cut"]] {
        begin_freeze(&lab, &mut guest, command);
        lab.fault("node1", "kill");
        until_thawed(&mut guest);
        lab.fault("node1", "heal");
        until("the work is done", || vault.open_jobs().is_empty() && lab.get("vm", "db")["settled"] == true);
    }

    begin_freeze(&lab, &mut guest, &["snapshot", "create", "db", "orphaned"]);
    lab.sh("node1", "kill -KILL $(grep -lsa 'guest-[f]reezer' /proc/[0-9]*/cmdline | cut -d/ -f3)");
    until_thawed(&mut guest);
    until("the work is done", || lab.get("vm", "db")["settled"] == true);
    assert!(lab.run(&["snapshot", "list", "db"]).ok().lines().last().unwrap().contains(" no "));
}
