//! Guests under a change of leader, an etcd without quorum, a restore, and a scheduler with a full disk.

use serde_json::Value;

use crate::lab::{Lab, idle_vm, request, roaming_vm, vlan};
use crate::support::{holds_text, until, until_some};
use crate::up;
use crate::writer::Writer;

const SCHEDULERS: [&str; 3] = ["scheduler1", "scheduler2", "scheduler3"];

fn leader(lab: &Lab) -> &'static str {
    let leads =
        |name: &&str| lab.holds("operator", &format!("curl -skf --max-time 2 https://{name}:7443/v1/leader"));
    until_some("a scheduler leads", || SCHEDULERS.into_iter().find(leads))
}

#[test]
#[ignore = "it is slow; `scripts/test --full long-lab` runs it"]
fn guests_run_on_and_applies_work_through_every_loss_of_a_leader() {
    let lab = up(&["--nodes", "1", "--schedulers", "3", "--store", "etcd", "--unreachable-after", "20s"]);
    lab.realize(&request("db", &[&vlan("front", 100, ""), &roaming_vm("db", 50, &["nfs"], "")]));
    let writer = Writer::start(&lab, "db", "vdb");
    let faults = ["kill", "freeze", "crash", "isolate"];
    for fault in faults {
        let old = leader(&lab);
        lab.fault(old, fault);
        lab.realize(&request(fault, &[&idle_vm(fault, "node1", "")]));
        assert_ne!(leader(&lab), old);
        lab.fault(old, "heal");
        until("its etcd is back", || {
            lab.holds("operator", &format!("curl -sf --max-time 2 http://{old}:2379/health | grep true"))
        });
    }

    SCHEDULERS[..2].iter().for_each(|name| lab.fault(name, "crash"));
    lab.apply(&request("late", &[&idle_vm("late", "node1", "")]), &[]).fails(1, "while etcd has no quorum");
    writer.until_it_goes_on();
    SCHEDULERS[..2].iter().for_each(|name| lab.fault(name, "heal"));
    leader(&lab);
    for name in faults.into_iter().chain(["db"]) {
        lab.until_phase("vm", name, "Running");
        assert_eq!(lab.launches("node1", &lab.field("vm", name, "id")), 1, "{name}");
    }
    assert!(writer.verify(&lab));
    assert!(!lab.run(&["events"]).ok().contains("unreachable"));
}

#[test]
fn an_old_backup_is_restored_under_running_guests_and_the_differences_are_listed() {
    let lab = up(&[]);
    let front = vlan("front", 100, "");
    let with_parts = "volumes: [{size: 8m}, {size: 8m, type: volume/nfs}], nics: [{network: front}]";
    lab.realize_on_node1(&request("moved", &[&front, &roaming_vm("moved", 50, &["file"], "")]));
    lab.realize(&request("deleted", &[&idle_vm("deleted", "node1", with_parts)]));
    let moved = Writer::start(&lab, "moved", "vdb");
    lab.sh("scheduler", "hostler backup /run/lab/host/old.backup");

    lab.run(&["delete", "request", "deleted", "--yes", "--now", "--wait"]).ok();
    let newer = request("created", &[&roaming_vm("created", 1, &["nfs"], "labels: {tier: web}")]);
    lab.realize(&newer);
    let created = Writer::start(&lab, "created", "vdb");
    lab.run(&["snapshot", "create", "created", "first"]).ok();
    lab.run(&["migrate", "moved", "--to", "node2"]).ok();
    until("node1 has cleared up", || lab.holds("node1", "! ls /run/lab/host/state/agent/moves | grep ."));
    let summary = |kind| -> Vec<_> {
        let of = |one: &Value| {
            ["id", "name", "node", "addresses", "labels", "request"].map(|field| one[field].clone())
        };
        lab.list(kind).iter().map(of).collect()
    };
    let (before, files) = (["vms", "volumes", "nics"].map(summary), lab.vm_files());

    lab.fault("scheduler", "kill");
    lab.sh("scheduler", "hostler restore /run/lab/host/old.backup");
    lab.fault("scheduler", "heal");
    let listed = lab.run(&["restore", "--status"]).ok();
    let rows: Vec<_> =
        listed.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for row in [
        "vm/created found",
        "vm/moved moved from node1 to node2",
        "vm/deleted gone",
        "volume/deleted-disk1 gone",
    ] {
        assert!(rows.iter().any(|listed| listed.starts_with(row)), "{row} is not in\n{listed}");
    }
    until("the records are as before", || ["vms", "volumes", "nics"].map(summary) == before);
    assert!(lab.run(&["snapshot", "list", "created"]).ok().contains("first"));
    lab.realize(&newer);
    lab.apply("spec: [{type: nic, name: next, network: front}]", &[]).ok();
    assert_eq!(lab.get("nic", "next")["addresses"][0], "10.0.0.2");
    assert!(
        files
            .iter()
            .filter(|file| file.extension().is_some_and(|end| end == "qcow2"))
            .all(|file| file.exists())
    );
    // The restored cluster can move what it has found.
    lab.run(&["migrate", "created"]).ok();
    assert!(moved.verify(&lab));
    assert!(created.verify(&lab));
}

#[test]
fn a_node_that_joined_after_the_backup_keeps_its_vm() {
    let lab = up(&[]);
    lab.fault("node2", "kill");
    lab.run(&["node", "remove", "node2"]).ok();
    lab.sh("scheduler", "hostler backup /run/lab/host/old.backup");
    lab.sh("node2", &format!("hostler join {}", lab.run(&["token", "create"]).ok().trim()));
    lab.fault("node2", "heal");
    lab.realize(&request("db", &[&idle_vm("db", "node2", "volumes: [{size: 8m}]")]));
    let id = lab.field("vm", "db", "id");

    lab.fault("scheduler", "kill");
    lab.sh("scheduler", "hostler restore /run/lab/host/old.backup");
    lab.fault("scheduler", "heal");
    until("it is found", || lab.run(&["restore", "--status"]).ok().contains("vm/db"));
    lab.until_phase("vm", "db", "Running");
    assert_eq!(
        (lab.get("node", "node2")["unschedulable"].as_bool(), lab.launches("node2", &id)),
        (Some(true), 1)
    );
}

#[test]
fn a_scheduler_with_a_full_disk_fails_the_request_and_loses_none_that_it_acknowledged() {
    let lab = up(&["--nodes", "0"]);
    let state = "/run/lab/host/state/scheduler";
    lab.fault("scheduler", "kill");
    lab.sh(
        "scheduler",
        &format!(
            "cp -a {state} /run/was && mount -t tmpfs -o size=1m none {state} && cp -a /run/was/. {state}"
        ),
    );
    lab.fault("scheduler", "heal");
    let apply = |number: usize| {
        lab.apply(&format!("spec: [{{type: vm, name: v{number}, count: 10, vcpus: 1, memory: 1g}}]"), &[])
    };
    let (acknowledged, refused) =
        (0..500).map(|number| (number, apply(number))).find(|(_, ran)| ran.code != Some(0)).unwrap();
    refused.fails(1, "nothing was changed, because the store failed");
    assert!(acknowledged > 0);
    assert!(holds_text(&lab.path("scheduler/scheduler.log"), "disk is full"));
    lab.run(&["backup", lab.path("full.backup").to_str().unwrap()]).ok();
    for fault in ["kill", "heal"] {
        lab.fault("scheduler", fault);
    }
    assert_eq!(lab.list("vms").len(), acknowledged * 10);
    lab.sh("scheduler", &format!("mount -o remount,size=16m {state}"));
    apply(acknowledged).ok();
}
