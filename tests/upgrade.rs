//! A cluster of an earlier release is upgraded host by host, under running guests. `scripts/test --full upgrade` runs this.
#![cfg(test)]

#[path = "support/console.rs"]
#[expect(dead_code, reason = "the guests here only write")]
mod console;
#[path = "support/lab.rs"]
#[expect(dead_code, reason = "the other lab tests use the rest")]
mod lab;
#[expect(dead_code, reason = "the other lab tests use the rest")]
mod support;
#[path = "support/writer.rs"]
mod writer;

use std::path::PathBuf;

use serde_json::Value;

use console::Guest;
use lab::{Lab, idle_vm, request, roaming_vm, vlan};
use support::{BINARY, Terminal, until};
use writer::Writer;

const NAT: &str = "{type: network/nat, name: nat, subnets: [{cidr: 10.9.0.0/24}]}";
const OLD_BACKUP: &str = "/run/lab/host/old.backup";
const KINDS: [&str; 5] = ["vms", "volumes", "nics", "networks", "shares"];

/// A cluster that the release has made, and what it has been given.
struct Site {
    /// Its own commands are the release's.
    lab: Lab,
    /// The same cluster, through this build's commands.
    new: Terminal,
    requests: Vec<String>,
    writers: [Writer; 2],
    operator_config: PathBuf,
}

impl Site {
    fn of_the_release() -> Self {
        let release = std::env::var_os("HOSTLER_TEST_RELEASE")
            .expect("the earlier release is not built; run this with scripts/test --full upgrade");
        let lab = Lab::up_with(release.as_ref(), &["--unreachable-after", "60s"]);
        let extras = "labels: {tier: db}, vnc_password: secret, cloud_init: {user: ann}";
        let forwarded = "nics: [{network: nat}], ports: [{host: 8022, guest: 22}]";
        let requests = vec![
            request("local", &[&vlan("front", 100, ""), &roaming_vm("local", 50, &["file"], extras)]),
            request("shared", &[&roaming_vm("shared", 51, &["nfs"], "")]),
            request("uefi", &[&roaming_vm("uefi", 52, &["nfs"], "firmware: uefi").replace("192m", "256m")]),
            request("behind", &[NAT, &idle_vm("behind", "node2", forwarded)]),
            request(
                "off",
                &[&idle_vm("off", "node2", "status: poweroff, volumes: [{size: 8m, protect: true}]")],
            ),
        ];
        for on_node1 in &requests[..3] {
            lab.realize_on_node1(on_node1);
        }
        for on_node2 in &requests[3..] {
            lab.realize(on_node2);
        }
        let writers = ["local", "shared"].map(|vm| Writer::start(&lab, vm, "vdb"));
        Guest::of(&lab, "local").sh("printf before | dd of=/dev/vdb bs=1M seek=8 conv=fsync");
        for vm in ["local", "shared", "off"] {
            lab.run(&["snapshot", "create", vm, "old"]).ok();
        }
        Guest::of(&lab, "local").sh("printf after! | dd of=/dev/vdb bs=1M seek=8 conv=fsync");
        let operator_config = lab.path("ann.toml");
        lab.run(&[
            "user",
            "create",
            "ann",
            "--role",
            "operator",
            "--file",
            operator_config.to_str().unwrap(),
        ])
        .ok();
        lab.run(&["node", "label", "node2", "rack=7"]).ok();
        lab.sh("scheduler", &format!("hostler backup {OLD_BACKUP}"));
        let new = Terminal { binary: BINARY.into(), config: lab.config.clone() };
        Self { lab, new, requests, writers, operator_config }
    }

    /// As the package does: it replaces the binary, and restarts the daemon.
    fn upgrade(&self, host: &str) {
        self.lab.sh(host, &format!("mount --bind '{BINARY}' /run/lab/bin/hostler"));
        self.lab.fault(host, "kill");
        self.lab.fault(host, "heal");
    }

    /// What an upgrade must leave as it is.
    fn inventory(&self) -> Vec<Value> {
        let fields = ["id", "name", "node", "addresses", "hw_addr", "labels", "request", "snapshots", "spec"];
        let views = KINDS.into_iter().flat_map(|kind| self.new.list(kind));
        views.map(|view| fields.iter().map(|field| view[field].clone()).collect()).collect()
    }

    /// Every node takes new work, whichever release it and the scheduler are of, and so has been heard from.
    fn check_new_work(&self) {
        for node in ["node1", "node2"] {
            let parts = "volumes: [{size: 8m}, {size: 8m, type: volume/nfs}], nics: [{network: front}]";
            self.lab.realize(&request("probe", &[&idle_vm("probe", node, parts)]));
            self.new.run(&["delete", "request", "probe", "--yes", "--wait"]).ok();
        }
    }

    fn check_no_guest_restarted(&self) {
        for writer in &self.writers {
            assert!(writer.verify(&self.lab), "a guest has restarted");
        }
        assert_eq!(self.lab.launches("node2", &self.lab.field("vm", "behind", "id")), 1);
        assert_eq!(self.lab.launches("node2", &self.lab.field("vm", "off", "id")), 0);
    }

    /// The nodes may hold an assignment of either release.
    fn restore_old_backup(&self) {
        self.lab.fault("scheduler", "kill");
        self.lab.sh("scheduler", &format!("hostler restore {OLD_BACKUP}"));
        self.lab.fault("scheduler", "heal");
        self.new.run(&["restore", "--status"]).ok();
        self.new.run(&["user", "confirm", "ann"]).ok();
    }
}

fn upgrade_in_order(hosts: [&str; 3]) {
    let site = Site::of_the_release();
    let (lab, new) = (&site.lab, &site.new);
    let before = site.inventory();
    for host in hosts {
        site.upgrade(host);
        site.check_new_work();
        assert_eq!(site.inventory(), before, "after the upgrade of {host}");
        // Wherever the nodes differ, a guest moves from each release to the other.
        if host != "scheduler" {
            new.run(&["migrate", "shared", "--to", "node2"]).ok();
            new.run(&["migrate", "shared", "--to", "node1"]).ok();
        } else {
            let newer = request(
                "newer",
                &[&idle_vm("newer", "node2", "volumes: [{size: 8m}], nics: [{network: front}]")],
            );
            lab.realize(&newer);
            let with_newer = site.inventory();
            site.restore_old_backup();
            let without_specs = |views: &[Value]| -> Vec<Value> {
                views.iter().map(|view| view.as_array().unwrap()[..8].into()).collect()
            };
            until("the restore has found all", || {
                without_specs(&site.inventory()) == without_specs(&with_newer)
            });
            new.run(&["delete", "request", "newer", "--yes", "--wait"]).ok();
        }
        site.check_no_guest_restarted();
    }
    assert_eq!(site.inventory(), before);
    assert_eq!(new.get("node", "node2")["labels"]["rack"], "7");

    let operator = Terminal { binary: BINARY.into(), config: site.operator_config.clone() };
    for request in &site.requests {
        let said = operator.apply(request, &["--wait"]).ok();
        assert!(!said.contains("updated"), "{said}");
        assert!(!said.contains("created"), "{said}");
    }
    site.check_no_guest_restarted();

    operator.run(&["snapshot", "delete", "shared", "old"]).ok();
    operator.run(&["snapshot", "revert", "off", "old", "--yes"]).fails(1, "is protected");
    operator.run(&["snapshot", "revert", "local", "old", "--yes"]).ok();
    lab.until_phase("vm", "local", "Running");
    assert_eq!(
        Guest::of(lab, "local").sh("dd if=/dev/vdb bs=1M skip=8 count=1 status=none | head -c 6"),
        "before"
    );
    check_hardware_is_kept_until_asked(lab, new);
}

/// A UEFI guest keeps its variables when they move beside its volume, and its devices until it is upgraded.
fn check_hardware_is_kept_until_asked(lab: &Lab, new: &Terminal) {
    let devices = || Guest::of(lab, "uefi").sh("cat /sys/bus/pci/devices/*/device | xargs");
    let restart = || new.run(&["restart", "uefi", "--wait"]).ok();
    let before = devices();
    assert_eq!(new.get("vm", "uefi")["failover"]["possible"], false);
    // The firmware leaves the end of its file alone.
    lab.sh("node1", "printf kept | dd of=$(echo $HOSTLER_STATE_DIR/vms/*/uefi-variables.fd) bs=1 seek=262144 conv=notrunc");
    restart();
    assert_eq!(devices(), before);
    lab.sh("node1", "grep -aq kept /run/lab/share/*/*.firmware/uefi-variables.fd");
    until("it could fail over", || new.get("vm", "uefi")["failover"]["possible"] == true);

    new.run(&["upgrade", "vm", "uefi"]).ok();
    until("its hardware is pending", || {
        new.get("vm", "uefi")["pending"] == serde_json::json!(["cpu_model", "hardware"])
    });
    assert_eq!(devices(), before);
    restart();
    assert_ne!(devices(), before);
    lab.until_answers("operator", "10.0.0.52");
}

#[test]
fn with_the_scheduler_first_no_guest_restarts_and_all_that_was_stored_works() {
    upgrade_in_order(["scheduler", "node1", "node2"]);
}

#[test]
fn with_a_node_first_no_guest_restarts_and_all_that_was_stored_works() {
    upgrade_in_order(["node1", "scheduler", "node2"]);
}
