//! The lab's own promises.

use std::process::Command;

use serde_json::json;

use crate::lab::{idle_vm, request};
use crate::support::{files, run};
use crate::up;

#[test]
fn it_changes_nothing_outside_has_no_route_out_and_leaves_nothing_running() {
    let outside =
        || run(Command::new("sh").args(["-c", "ip -oneline link; ip route; nft list ruleset"]), b"").ok();
    let before = outside();
    let lab = up(&[]);
    for node in lab.list("nodes") {
        assert_eq!(
            json!([node["phase"], node["capacity"]]),
            json!(["Ready", {"cpus": 16, "memory": "16GiB", "disk": "1TiB"}])
        );
    }
    lab.realize(&request("web", &[&idle_vm("web", "node1", "")]));
    assert_eq!(outside(), before);
    for host in ["node1", "scheduler", "operator"] {
        assert_eq!(
            lab.sh(host, "hostname; ip route | cut -d' ' -f1; ip -6 route show default"),
            format!("{host}\n198.18.0.0/24")
        );
    }
    assert!(lab.sh("operator", "hostler get vms").contains("Running"));
    assert_eq!(lab.lab("exec", &["node1", "--", "sh", "-c", "exit 7"]).code, Some(7));
    lab.lab("exec", &["node3", "--", "true"]).fails(2, "node1, node2");
    lab.lab("up", &[]).fails(2, "already holds a lab");

    let namespaces = ["node1", "node2", "scheduler", "operator", "switch"]
        .map(|host| lab.sh(host, "readlink /proc/self/ns/pid"));
    // Held open, so that another test's lab cannot be given their numbers.
    let processes = || std::fs::read_dir("/proc").unwrap().flatten().map(|process| process.path());
    let is_inside = |process: &std::path::PathBuf| {
        std::fs::read_link(process.join("ns/pid"))
            .is_ok_and(|link| namespaces.iter().any(|own| link.as_os_str() == own.as_str()))
            && std::fs::read(process.join("cmdline")).is_ok_and(|words| !words.is_empty())
    };
    let held: Vec<_> = processes()
        .filter(is_inside)
        .filter_map(|process| std::fs::File::open(process.join("ns/pid")).ok())
        .collect();
    assert!(held.len() >= 12);
    lab.lab("down", &[]).ok();
    assert_eq!(
        (processes().filter(is_inside).count(), files(&lab.path(""))),
        (0, vec![lab.path("images/guest.qcow2")])
    );
}

#[test]
fn an_isolated_node_keeps_its_guests_and_its_share_and_returns_when_healed() {
    let lab = up(&["--nodes", "1"]);
    lab.realize(&request("web", &[&idle_vm("web", "node1", "")]));
    lab.fault("node1", "isolate");
    lab.until_phase("node", "node1", "Unreachable");
    assert!(lab.holds("node1", "touch /run/lab/share/x; virsh list | grep running"));
    assert!(!lab.holds("node1", "ping -c 1 -W 1 scheduler"));
    lab.fault("node1", "heal");
    lab.until_phase("vm", "web", "Running");
    assert_eq!(
        (lab.field("node", "node1", "phase").as_str(), lab.launches("node1", &lab.field("vm", "web", "id"))),
        ("Ready", 1)
    );
}

#[test]
fn a_node_that_can_neither_use_kvm_nor_emulate_is_not_ready_and_says_why() {
    let lab = up(&["--nodes", "1"]);
    lab.fault("node1", "kill");
    lab.sh(
        "node1",
        "sed -i 's/allow_emulation = true/allow_emulation = false/' $HOSTLER_SETTINGS_DIR/agent.toml",
    );
    lab.sh("node1", "grep -v ^flags /proc/cpuinfo >/run/cpuinfo; mount --bind /run/cpuinfo /proc/cpuinfo");
    lab.fault("node1", "heal");
    lab.until_phase("node", "node1", "NotReady");
    assert!(lab.field("node", "node1", "message").contains("KVM is not usable"));
}

#[test]
fn doctor_passes_a_sound_node_and_gives_each_failure_a_remedy() {
    let lab = up(&["--nodes", "1"]);
    let failures = || {
        let ran = lab.lab("exec", &["node1", "--", "hostler", "doctor", "-o", "json"]);
        let findings: Vec<serde_json::Value> = serde_json::from_str(&ran.stdout).unwrap();
        assert!(findings.iter().all(|finding| (finding["status"] == "ok") != finding["remedy"].is_string()));
        // The lab runs on kernels without 802.1Q too.
        let failed =
            findings.iter().filter(|finding| finding["status"] == "fail" && finding["check"] != "802.1Q");
        (ran.code, failed.map(|finding| finding["check"].as_str().unwrap().to_owned()).collect::<Vec<_>>())
    };
    assert_eq!(failures().1, [""; 0]);
    let said = lab.sh("node1", "hostler doctor || :");
    assert!(said.contains("new guests trust Microsoft Windows Production PCA 2011"), "{said}");
    lab.fault("scheduler", "kill");
    lab.sh("node1", "ip link set eth0 down; chown root /run/lab/share/hostler-*");
    assert_eq!(failures(), (Some(1), ["uplink", "share lab", "scheduler"].map(String::from).to_vec()));
}
