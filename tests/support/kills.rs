//! Kills a daemon in the middle of an apply, and checks that the work completes all the same.

use std::process::Stdio;

use crate::lab::{Lab, guest_vm, idle_vm, request, vlan};
use crate::support::{files, holds_text, until};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Victim {
    Agent,
    Libvirtd,
    Scheduler,
}

/// How far the apply has come when the daemon is killed.
#[derive(Clone, Copy, Debug)]
pub enum Moment {
    Acknowledged,
    FirstFile,
    FirstLaunch,
    FirstRunning,
}

pub const VICTIMS: [Victim; 3] = [Victim::Agent, Victim::Libvirtd, Victim::Scheduler];
pub const MOMENTS: [Moment; 4] =
    [Moment::Acknowledged, Moment::FirstFile, Moment::FirstLaunch, Moment::FirstRunning];

/// SIGKILLs it, and returns when its successor has been started.
pub fn kill(lab: &Lab, victim: Victim) {
    let target = match victim {
        Victim::Agent => "node1",
        Victim::Scheduler => "scheduler",
        Victim::Libvirtd => {
            let old = lab.sh("node1", "pid=$(cat /run/libvirtd.pid); kill -KILL $pid; echo $pid");
            return until("libvirtd is back", || {
                lab.holds("node1", &format!("test $(cat /run/libvirtd.pid) != {old}"))
            });
        }
    };
    lab.fault(target, "kill");
    lab.fault(target, "heal");
}

/// A booted guest on node1, at 10.0.0.1 on the network `front`. Returns its id.
pub fn start_resident(lab: &Lab) -> String {
    lab.realize(&request(
        "resident",
        &[&vlan("front", 100, ""), &guest_vm("resident", "node1", "", "{network: front}")],
    ));
    lab.until_answers("operator", "10.0.0.1");
    lab.field("vm", "resident", "id")
}

pub fn interrupt_an_apply(lab: &Lab, resident: &str, victim: Victim, moment: Moment) {
    let before = lab.vm_files();
    let parts = "count: 3, volumes: [{size: 64m}, {size: 1g, type: volume/nfs}], nics: [{network: front}, {network: back}]";
    let spare = "{type: volume, name: spare, size: 64m, image: guest.qcow2}";
    let work = request("work", &[&vlan("back", 200, ""), spare, &idle_vm("new", "node1", parts)]);
    let (file, said) = (lab.path("work.yaml"), lab.path("work.out"));
    std::fs::write(&file, &work).unwrap();
    let mut apply = lab.command(&["apply", "--wait", "--timeout", "3m", "-f"]);
    let output = std::fs::File::create(&said).unwrap();
    let mut apply = apply
        .arg(&file)
        .stdin(Stdio::null())
        .stdout(output.try_clone().unwrap())
        .stderr(output)
        .spawn()
        .unwrap();
    let count = |folder| files(&lab.path(folder)).iter().filter(|file| !before.contains(file)).count();
    until(&format!("the apply is at {moment:?}"), || match moment {
        Moment::Acknowledged => holds_text(&said, "vm/new-3 created"),
        Moment::FirstFile => count("node1/state/volumes") > 0,
        Moment::FirstLaunch => count("node1/libvirt/log/qemu") > 0,
        Moment::FirstRunning => {
            lab.list("vms").iter().any(|vm| vm["id"] != resident && vm["phase"] == "Running")
        }
    });
    kill(lab, victim);

    let context = format!("{victim:?} killed at {moment:?}");
    assert!(apply.wait().unwrap().success(), "{context}: {}", std::fs::read_to_string(&said).unwrap());
    assert_eq!(lab.realize(&work).matches("unchanged").count(), 17, "{context}");
    assert_eq!(lab.sh("node1", "virsh list --state-running --name").lines().count(), 4, "{context}");
    for vm in lab.list("vms") {
        let launches = lab.launches("node1", vm["id"].as_str().unwrap());
        // A new libvirtd ends a QEMU whose launch the old one had not finished, before its guest has run.
        let may_relaunch = victim == Victim::Libvirtd && vm["id"] != resident;
        assert!(launches == 1 || may_relaunch, "{context}: {} was launched {launches} times", vm["name"]);
    }
    lab.run(&["delete", "request", "work", "--yes", "--now", "--wait"]).ok();
    assert_eq!(lab.vm_files(), before, "{context}");
    assert_eq!(lab.sh("node1", "ip -brief link | grep -c ^hs"), "3", "{context}");
}

/// Sends a signal to the agent of node1.
pub fn signal_agent(lab: &Lab, signal: &str) {
    lab.sh("node1", &format!("kill -{signal} $(cat /run/lab/host/daemon.pid)"));
}

/// Lets the frozen agent of node1 run a moment at a time, until `stage` prints at least `wanted`. Returns whether it has printed
/// just that. `$status` is what libvirt has stored of its domains, and `is_handed_over` succeeds once the ledger has a
/// handover. A file with an extension is only a draft of an entry, which a crash takes back.
pub fn step_agent(lab: &Lab, stage: &str, wanted: u8) -> bool {
    let steps = format!(
        "is_handed_over() {{ grep -qrs --exclude='*.*' handed_over /run/lab/host/state/agent/moves; }}; \
         stage() {{ status=$(cat /run/libvirt/qemu/*.xml 2>/dev/null || :); {stage}; }}; agent=$(cat /run/lab/host/daemon.pid); \
         for step in $(seq 20000); do test $(stage) -lt {wanted} || break; kill -CONT $agent; sleep 0.001; kill -STOP $agent; sleep 0.01; done; stage"
    );
    lab.sh("node1", &steps) == wanted.to_string()
}
