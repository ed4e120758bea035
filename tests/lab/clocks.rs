//! Hosts whose clocks are years off.

use crate::lab::{Lab, request};
use crate::support::until;
use crate::up;

/// Runs a host's daemon by hand, with a clock that is off by what `/run/offset` says at any moment.
fn run_skewed(lab: &Lab, host: &str, daemon: &str, offset: &str) {
    lab.fault(host, "kill");
    // faketime names files there by its process id, which every lab has anew, and leaves them when it is killed.
    lab.sh(host, &format!("mount -t tmpfs none /dev/shm; echo {offset} >/run/offset"));
    let skewed = "FAKETIME_TIMESTAMP_FILE=/run/offset FAKETIME_CACHE_DURATION=1 faketime --exclude-monotonic -f +0 env -u FAKETIME";
    lab.sh(host, &format!("{skewed} hostler {daemon} >/run/lab/host/skewed.log 2>&1 &"));
}

fn year(lab: &Lab, log: &str) -> i32 {
    std::fs::read_to_string(lab.path(log)).unwrap()[..4].parse().unwrap()
}

#[test]
fn a_node_whose_clock_is_far_off_stays_ready_and_takes_a_vm() {
    let lab = up(&["--nodes", "3"]);
    lab.realize_on_node1(&request("db", &["{type: vm, name: db, vcpus: 1, memory: 32m}"]));
    for (node, offset) in [("node2", "-20y"), ("node3", "+2y")] {
        lab.fault(node, "kill");
        lab.until_phase("node", node, "Unreachable");
        run_skewed(&lab, node, "agent", offset);
        lab.until_phase("node", node, "Ready");
    }
    for node in ["node2", "node3", "node1"] {
        lab.run(&["migrate", "db", "--to", node]).ok();
    }
    assert!(year(&lab, "node1/agent.log") - year(&lab, "node2/skewed.log") >= 19);
    let said = lab.sh("node3", "faketime --exclude-monotonic -f +2y hostler doctor");
    assert!(
        said.lines().any(|line| line.starts_with("warn") && line.contains("ahead of the scheduler's")),
        "{said}"
    );
}

#[test]
fn a_scheduler_that_starts_years_behind_serves_before_and_after_its_clock_is_mended() {
    let lab = up(&["--nodes", "1"]);
    run_skewed(&lab, "scheduler", "scheduler", "-2y");
    until("it answers", || lab.run(&["get", "nodes"]).code == Some(0));
    assert!(year(&lab, "node1/agent.log") > year(&lab, "scheduler/skewed.log"));
    lab.realize("spec: [{type: vm, name: before, vcpus: 1, memory: 32m}]");
    assert!(lab.sh("node1", "hostler doctor").contains("ahead of the scheduler's"));

    lab.sh("scheduler", "echo +0 >/run/offset");
    until("the clocks agree", || {
        lab.sh("node1", "hostler doctor || :").contains("it agrees with the scheduler's")
    });
    lab.realize("spec: [{type: vm, name: after, vcpus: 1, memory: 32m}]");
    let is_valid =
        "openssl s_client -connect scheduler:7443 </dev/null 2>/dev/null | openssl x509 -checkend 0";
    until("its certificate is valid for other tools too", || lab.holds("operator", is_valid));
}
