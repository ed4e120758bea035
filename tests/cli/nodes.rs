//! `node label`, `taint` and `cordon`, and `-l`.

use serde_json::json;

use crate::host::NodeFolder;
use crate::scheduler::Scheduler;
use crate::support::Ran;

fn cluster() -> Scheduler {
    let scheduler = Scheduler::start();
    ["hv1", "hv2"].into_iter().for_each(|name| drop(NodeFolder::joined(&scheduler, name)));
    scheduler
}

fn hostler(scheduler: &Scheduler, line: &str) -> Ran {
    scheduler.terminal.run(&line.split(' ').collect::<Vec<_>>())
}

fn names(scheduler: &Scheduler, kind: &str, selector: &str) -> String {
    let listed = scheduler.terminal.run(&["get", kind, "-l", selector, "-o", "json"]).ok();
    let listed: Vec<serde_json::Value> = serde_json::from_str(&listed).unwrap();
    Vec::from_iter(listed.iter().map(|view| view["name"].as_str().unwrap())).join(" ")
}

#[test]
fn labels_are_set_and_removed_as_with_kubectl() {
    let mut scheduler = cluster();
    assert_eq!(hostler(&scheduler, "node label hv1 disk=ssd zone=a").ok(), "node/hv1 labeled\n");
    hostler(&scheduler, "node label --all zone=b").fails(1, "--overwrite");
    assert_eq!(
        hostler(&scheduler, "node label hv1 hv2 zone=a").ok(),
        "node/hv1 unchanged\nnode/hv2 labeled\n"
    );
    hostler(&scheduler, "node label -l !disk zone=b --overwrite").ok();
    scheduler.restart();
    for (selector, expected) in
        [("zone=a", "hv1"), ("zone in (a, b),disk!=ssd", "hv2"), ("zone", "hv1 hv2"), ("x", "")]
    {
        assert_eq!(names(&scheduler, "nodes", selector), expected, "{selector}");
    }
    assert_eq!(hostler(&scheduler, "node label hv1 disk-").ok(), "node/hv1 unlabeled\n");
    hostler(&scheduler, "node label hv1 disk-").fails(0, "there is no label disk on hv1");
    for (line, code, cause) in [
        ("node label hv1", 2, "is not a label"),
        ("node label hv1 disk", 2, "write `key=value`"),
        ("node label a=b", 2, "no node is chosen"),
        ("node label hv1 a=b --all", 2, "leave it out"),
        ("node label hv1 a=b a=c", 2, "given twice"),
        ("node label hv1 a=b a-", 2, "both set and removed"),
        ("node label hv1 a=b-", 2, "not a label value"),
        ("node label hv1 kubernetes.io/hostname-", 2, "cannot be changed"),
        ("node label hv1 hv9 a=b", 1, "there is no node \"hv9\""),
        ("node label -l none a=b", 1, "no node matches"),
        ("get nodes -l a=b,", 2, "not a label key"),
    ] {
        hostler(&scheduler, line).fails(code, cause);
    }
    assert_eq!(names(&scheduler, "nodes", "a"), "");
}

#[test]
fn a_taint_is_known_by_its_key_and_effect() {
    let scheduler = cluster();
    let taints = || scheduler.terminal.get("node", "hv1")["taints"].clone();
    hostler(&scheduler, "node taint hv1 gpu=a:NoSchedule gpu:NoExecute old:PreferNoSchedule").ok();
    hostler(&scheduler, "node taint hv1 gpu=b:NoSchedule").fails(1, "already has the taint gpu=a:NoSchedule");
    hostler(&scheduler, "node taint hv1 gpu=b:NoSchedule gpu:NoExecute- old- --overwrite").ok();
    // No agent runs here.
    let automatic = json!({"key": "hostler.io/not-ready", "value": "", "effect": "NoExecute"});
    assert_eq!(taints(), json!([{"key": "gpu", "value": "b", "effect": "NoSchedule"}, automatic]));
    hostler(&scheduler, "node taint hv1 gpu:NoExecute-").fails(1, "there is no taint gpu:NoExecute");
    hostler(&scheduler, "node taint hv1 gpu=b").fails(2, "is not a taint");
    hostler(&scheduler, "node taint hv1 gpu:Never").fails(2, "unknown effect");
    assert_eq!(
        hostler(&scheduler, "node taint --all gpu=b:NoSchedule-").ok(),
        "node/hv1 untainted\nnode/hv2 unchanged\n"
    );
    assert_eq!(taints(), json!([automatic]));
}

#[test]
fn a_cordon_is_set_by_hand_or_by_a_request_and_deleting_that_takes_it_back() {
    let scheduler = cluster();
    let is_cordoned = |node| scheduler.terminal.get("node", node)["unschedulable"] == true;
    assert_eq!(hostler(&scheduler, "node cordon hv1").ok(), "node/hv1 cordoned\n");
    assert!(is_cordoned("hv1"));
    assert!(hostler(&scheduler, "get node hv1").ok().contains(",Cordoned"));
    hostler(&scheduler, "node uncordon --all").ok();

    let request = "spec:\n- {type: node, name: hv2, unschedulable: true, labels: {a: b}}";
    assert_eq!(scheduler.terminal.apply(request, &["--wait"]).ok(), "node/hv2 updated\n");
    assert!(is_cordoned("hv2"));
    assert!(!is_cordoned("hv1"));
    scheduler.terminal.apply(&request.replace("hv2", "hv7"), &[]).fails(2, "<stdin>:2:22");
    crate::support::run(&mut scheduler.terminal.command(&["delete", "-f", "-"]), request.as_bytes()).ok();
    assert!(!is_cordoned("hv2"));
    assert!(names(&scheduler, "nodes", "a").is_empty());
}

#[test]
fn a_selector_chooses_what_is_listed_and_deleted() {
    let scheduler = Scheduler::start();
    let vm =
        |name, tier| format!("{{type: vm, name: {name}, labels: {{tier: {tier}}}, vcpus: 1, memory: 1g}}");
    scheduler
        .terminal
        .apply(&format!("spec: [{}, {}, {}]", vm("a", "web"), vm("b", "db"), vm("c", "web")), &[])
        .ok();
    assert_eq!(names(&scheduler, "vms", "tier=web"), "a c");
    scheduler.terminal.run(&["delete", "vms", "-l", ""]).fails(2, "the selector is empty");
    hostler(&scheduler, "delete vms -l tier=none").fails(0, "No vms match");
    assert_eq!(hostler(&scheduler, "delete vms -l tier=web").ok(), "vm/a deleted\nvm/c deleted\n");
    assert_eq!(names(&scheduler, "vms", "tier"), "b");
}
