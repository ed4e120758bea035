//! `plan --nodes`.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{BINARY, Ran, run};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn plan(nodes: &str, request: &str, flags: &[&str]) -> Ran {
    let file = tempfile::Builder::new().suffix("nodes.yaml").tempfile().unwrap();
    std::fs::write(&file, nodes).unwrap();
    let mut command = Command::new(BINARY);
    command
        .args(["plan", "-f", "-", "--nodes"])
        .arg(file.path())
        .args(flags)
        .env("HOSTLER_CONFIG", "/nonexistent");
    run(&mut command, request.as_bytes())
}

fn read(path: &str) -> String {
    std::fs::read_to_string(std::path::Path::new(ROOT).join(path)).unwrap()
}

#[test]
fn the_feasible_nodes_are_those_that_kube_scheduler_found() {
    agree_with(&read(
        &std::env::var("HOSTLER_TEST_CASES").unwrap_or("tests/fixtures/kube-feasibility.jsonl".into()),
    ));
}

#[test]
fn spread_constraints_leave_the_nodes_that_kube_scheduler_found() {
    agree_with(&read("tests/fixtures/kube-spread.jsonl"));
}

fn agree_with(cases: &str) {
    assert!(cases.lines().count() >= 200);
    for line in cases.lines() {
        let case: Value = serde_json::from_str(line).unwrap();
        let mut present = case["nodes"].as_array().unwrap().clone();
        present.iter_mut().for_each(|node| node["type"] = "node".into());
        let residents = case["residents"].as_array().into_iter().flatten().enumerate().map(|(number, own)| {
            let annotations = json!({"nodeName": own["node"], "tolerations": [{"operator": "Exists"}]});
            json!({"type": "vm", "name": format!("r{number}"), "vcpus": 1, "memory": "1GiB", "labels": own["labels"], "annotations": annotations})
        });
        present.extend(residents);
        let vm = json!({"type": "vm/kvm", "name": "probe", "vcpus": 1, "memory": "1GiB", "labels": case["labels"]});
        let request = json!({"annotations": case["placement"], "spec": [vm]});
        let ran = plan(&json!({"spec": present}).to_string(), &request.to_string(), &["-o", "json"]);

        let (answer, feasible): (Value, _) =
            (serde_json::from_str(&ran.stdout).expect(line), case["feasible"].as_array().unwrap());
        let vm = &answer["vms"][0];
        assert_eq!(vm["feasible"], case["feasible"], "{line}");
        assert_eq!(
            feasible.len() + vm["rejected"].as_object().unwrap().len(),
            case["nodes"].as_array().unwrap().len()
        );
        assert_eq!(answer["placed"], !feasible.is_empty(), "{line}");
        assert_eq!(
            (feasible.contains(&vm["node"]), ran.code),
            (!feasible.is_empty(), Some(feasible.is_empty().into())),
            "{line}"
        );
    }
}

#[test]
fn a_plan_lists_each_resource_and_says_why_it_would_wait() {
    let (nodes, request) = (read("examples/nodes.yaml"), read("examples/placement.yaml"));
    let expected = "\
ACTION   RESOURCE          NODE
create   network/private
create   volume/db-disk0
create   nic/web-1-nic0
create   nic/web-2-nic0
create   vm/db             hv3
create   vm/web-1          hv2
create   vm/web-2          hv1
";
    assert_eq!(plan(&nodes, &request, &[]).ok(), expected);
    let expected = "\
error: request \"shop\" would wait: 0 of 3 nodes fit vm \"web-3\", beside the rest of the request
  2 nodes  vmAntiAffinity: a VM with app=web is on the node
  1 node   taint dedicated=db:NoSchedule is not tolerated
";
    let three = request.replace("count: 2", "count: 3").replace("ports: [{host: 8080, guest: 80}]", "");
    plan(&nodes, &three, &[]).fails(1, expected);
}

#[test]
fn imagined_nodes_have_whatever_they_are_not_said_to_lack() {
    let nodes = "spec: [{type: node, name: a}, {type: node, name: b, id: 0b6f3c1e-52a4-4d0c-9a55-7e1d2f8c4b90},
        {type: node, name: c, arch: arm64}, {type: node, name: d, unschedulable: true}, {type: node, name: e, capacity: {cpus: 0}}]";
    let vms = |request: &str, flags: &[&str]| {
        serde_json::from_str::<Value>(&plan(nodes, request, &[flags, &["-o", "json"]].concat()).ok()).unwrap()
            ["vms"]
            .take()
    };
    assert_eq!(vms(&read("tests/fixtures/long-form.yaml"), &[])[0]["node"], "b");
    let pair = "spec: [{type: network/flat, name: lan, parameters: {bridge: br0}},
        {type: vm, name: v, count: 2, vcpus: 64, memory: 1t, firmware: uefi, volumes: [{size: 9t, image: x}], nics: [{network: lan}]}]";
    assert_eq!(vms(pair, &[])[0]["feasible"], json!(["a", "b"]));
    assert_eq!(
        (&vms(pair, &[])[1]["node"], &vms(pair, &["--placement", "pack"])[1]["node"]),
        (&json!("b"), &json!("a"))
    );
}

#[test]
fn a_fault_is_shown_in_the_file_that_has_it() {
    let (node, vm) =
        ("spec: [{type: node, name: a}]", "spec:\n- {type: vm, name: v, vcpus: 1, memory: 1g, volumes: [x]}");
    plan(node, vm, &[]).fails(2, "<stdin>:2:55");
    plan(node, &node.replace("name: a", "name: typo"), &[]).fails(2, "there is no node \"typo\"");
    plan(&format!("{node}\n---\n{vm}"), node, &[]).fails(2, "nodes.yaml:4:55");
    plan(&node.replace('}', ", taints: [x]}"), vm, &[]).fails(2, "nodes.yaml:1:39");
    plan(vm, vm, &[]).fails(2, "lists no node");
}

#[test]
fn the_loss_of_each_node_is_planned_without_a_cluster() {
    let nodes = "spec: [{type: node, name: a, capacity: {memory: 8g}}, {type: node, name: b, capacity: {memory: 4g}}]";
    let vm = |name, memory| {
        format!(
            "{{type: vm, name: {name}, vcpus: 1, memory: {memory}, volumes: [{{type: volume/nfs, size: 1g}}]}}"
        )
    };
    let request = format!("spec: [{}, {}]", vm("big", "6g"), vm("small", "1g"));
    assert!(plan(nodes, &request, &["--lose", "b"]).ok().contains("restarts on a"));
    let ran = plan(nodes, &request, &["--lose-any", "-o", "json"]);
    let answer: Value = serde_json::from_str(&ran.stdout).unwrap();
    let outcome = |vm: &Value| json!([vm["lost"], vm["name"], vm["node"]]);
    assert_eq!(
        Vec::from_iter(answer["vms"].as_array().unwrap().iter().map(outcome)),
        [json!(["a", "big", null]), json!(["b", "small", "a"])]
    );
    assert!(answer["vms"][0]["reason"].as_str().unwrap().contains("not enough memory"));
    ran.fails(1, "vm \"big\" would not restart");
    plan(nodes, &request, &["--lose", "c"]).fails(1, "there is no node \"c\"");
}
