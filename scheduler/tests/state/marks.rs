//! Labels, taints and cordons: edited by hand, and stated in requests.

use hostler_api::wire::{ApplyOptions, ErrorCode, NodeEdit};
use hostler_model::placement::Selector;
use hostler_scheduler::Command;

use crate::harness::{Rig, actions, assert_refused, vm};

/// Without the labels that every node has.
fn marks(rig: &Rig, node: &str) -> String {
    let node = rig.node(node);
    let labels = node.labels.iter().filter(|(key, _)| !key.starts_with("kubernetes.io/"));
    let marks = labels
        .map(|(key, value)| format!("{key}={value}"))
        .chain(node.taints.iter().map(ToString::to_string));
    Vec::from_iter(marks.chain(node.unschedulable.then(|| "cordon".to_owned()))).join(" ")
}

#[test]
fn an_edit_of_several_nodes_changes_all_or_none_and_outlives_their_reports() {
    let mut rig = Rig::marked(&["", "disk=hdd"]);
    let labels = [("disk".to_owned(), "ssd".to_owned())].into();
    let mut edit = NodeEdit { selector: Some(Selector::default()), labels, ..NodeEdit::default() };
    assert_refused(
        rig.execute(Command::EditNodes(&edit)),
        ErrorCode::Refused,
        "\"hv2\" already has the label disk=hdd",
    );
    assert_eq!(marks(&rig, "hv1"), "");
    edit.overwrite = true;
    assert_eq!(actions(&rig.execute(Command::EditNodes(&edit)).unwrap()), "hv1 updated, hv2 updated");
    rig.mark("hv2", "cordon gpu:NoSchedule");
    rig.settle();
    assert_eq!(marks(&rig, "hv2"), "disk=ssd gpu:NoSchedule cordon");
}

#[test]
fn a_request_takes_back_only_what_it_alone_has_said() {
    let mut rig = Rig::marked(&["rack=a old:NoSchedule"]);
    let node = |body: &str| format!("{{type: node, name: hv1, {body}}}");
    let first =
        node("labels: {disk: ssd, tier: gold, zone: a}, taints: ['gpu=a:NoSchedule'], unschedulable: true");
    assert_eq!(actions(&rig.apply("a", &[&first]).unwrap()), "hv1 updated");
    assert_eq!(actions(&rig.apply("a", &[&first]).unwrap()), "hv1 unchanged");
    assert_eq!(marks(&rig, "hv1"), "disk=ssd rack=a tier=gold zone=a old:NoSchedule gpu=a:NoSchedule cordon");

    rig.apply("b", &[&node("labels: {disk: ssd}")]).unwrap();
    rig.mark("hv1", "tier=silver");
    rig.apply("a", &[&node("taints: [{key: gpu, value: b, effect: NoSchedule}]")]).unwrap();
    assert_eq!(marks(&rig, "hv1"), "disk=ssd rack=a tier=silver old:NoSchedule gpu=b:NoSchedule");
    rig.apply_with("{id: a, spec: []}", &ApplyOptions { prune: true, erase: None }).unwrap();
    rig.delete(&["request/b"]).unwrap();
    assert_eq!(marks(&rig, "hv1"), "rack=a tier=silver old:NoSchedule");
}

#[test]
fn a_requests_nodes_change_before_its_vms_are_placed_and_not_at_all_if_it_is_refused() {
    let mut rig = Rig::new(2);
    let (node, web) = (
        "{type: node, name: hv2, labels: {disk: ssd}}",
        vm("web", "annotations: {nodeSelector: {disk: ssd}}"),
    );
    for (bad, cause) in [
        ("{type: node, name: hv11}", "there is no node \"hv11\"; did you mean \"hv1\"?"),
        ("{type: node, name: hv1, capacity: {cpus: 1}}", "agent.toml"),
        ("{type: node, name: hv1, arch: arm64}", "is amd64"),
        ("{type: node, name: hv1, labels: {kubernetes.io/hostname: other}}", "cannot be changed"),
        (&format!("{{type: node, id: {}}}", rig.node("hv2").id), "stated twice"),
        (&vm("db", "volumes: [nothing]"), "there is no volume"),
    ] {
        assert_refused(rig.apply("a", &[node, &web, bad]), ErrorCode::Invalid, cause);
    }
    rig.apply("a", &[&web, node]).unwrap();
    assert_eq!(rig.node_of("vm/web"), Some("hv2"));
}
