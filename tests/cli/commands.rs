//! What commands print, and how they exit.

use std::process::Command;

use serde_json::{Value, json};

use crate::scheduler::Scheduler;
use crate::support::{BINARY, files, holds_text, run};

const LONG_FORM: &str = include_str!("../fixtures/long-form.yaml");
const NETWORK: &str =
    "spec: [{type: network/vxlan, name: net, parameters: {vni: 1}, subnets: [{cidr: 10.0.0.0/24}]}]";

#[test]
fn every_example_is_valid() {
    let folder = std::path::Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/examples"));
    let requests: Vec<_> = files(folder).into_iter().filter(|file| file.parent() == Some(folder)).collect();
    assert!(!requests.is_empty());
    for example in requests {
        let secrets: &[&str] =
            if example.ends_with("backups.yaml") { &["--set", "password=sesame"] } else { &[] };
        run(
            Command::new(BINARY).args(["validate", "--self-contained", "-f"]).arg(example).args(secrets),
            b"",
        )
        .ok();
    }
    let (nowhere, mut check) = (tempfile::tempdir().unwrap(), Command::new(BINARY));
    check
        .args(["run", "--check", "--set", "token=a-token"])
        .arg(folder.join("three-tier/runbook.yaml"))
        .env_clear();
    run(check.env("HOSTLER_STATE_DIR", nowhere.path()), b"").ok();
}

#[test]
fn bad_input_exits_2_with_its_file_line_column_and_remedy() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("web.yaml"), "spec:\n  - type: vm/kvm\n    name: web\n    vcpu: 2\n")
        .unwrap();
    for command in ["validate", "apply", "delete"] {
        let ran = run(Command::new(BINARY).args([command, "-f", "web.yaml"]).current_dir(folder.path()), b"");
        assert_eq!(
            ran.fails(2, ""),
            "error: this vm/kvm has no `memory`; add it\n --> web.yaml:2:5\n\n\
             error: unknown field `vcpu`; did you mean `vcpus`?\n --> web.yaml:4:5\n"
        );
    }
    run(Command::new(BINARY).args(["validate", "-f", "/dev/zero"]), b"").fails(2, "4 MiB");
    run(Command::new(BINARY).args(["validate", "-f", "no-such-file"]), b"")
        .fails(2, "cannot read no-such-file");
    run(Command::new(BINARY).args(["get", "vn"]), b"").fails(2, "unknown kind");
}

#[test]
fn validate_warns_of_what_the_cluster_must_have() {
    let request = b"spec: [{type: nic, name: a, network: elsewhere}]";
    let ran = run(Command::new(BINARY).args(["validate", "-f", "-"]), request);
    assert!(ran.code == Some(0), "{ran:?}");
    assert!(ran.stderr.contains("network \"elsewhere\" is not in this file"), "{ran:?}");
    run(Command::new(BINARY).args(["validate", "--self-contained", "-f", "-"]), request)
        .fails(2, "<stdin>:1:38");
}

#[test]
fn the_schema_is_json_and_names_every_type() {
    let schema: Value = serde_json::from_str(&run(Command::new(BINARY).arg("schema"), b"").ok()).unwrap();
    let types = schema["properties"]["spec"]["items"]["anyOf"]
        .as_array()
        .unwrap()
        .iter()
        .map(|resource| resource["title"].as_str().unwrap());
    assert_eq!(types.collect::<Vec<_>>(), [hostler_model::kinds::Type::WORDS, &["node"]].concat());
}

#[test]
fn what_the_cluster_refuses_is_located_in_the_users_file_and_changes_nothing() {
    let scheduler = Scheduler::start();
    let terminal = &scheduler.terminal;
    terminal.apply(&format!("{NETWORK}\n---\nspec: [{{type: nic, name: first, network: net}}]"), &[]).ok();
    let request = "spec:\n  - {type: volume, name: extra, size: 1g}\n  - type: vm\n    name: web\n    vcpus: 1\n    memory: 1g\n    nics:\n      - NIC\n";
    for (nic, cause, position) in [
        ("{network: net, ip_addresses: [10.0.0.1]}", "taken by nic \"first\"", "8:39"),
        ("{network: net, ip_addresses: [10.0.1.1]}", "outside", "8:39"),
        ("{network: nett}", "did you mean \"net\"?", "8:19"),
        ("absent", "there is no nic", "8:9"),
    ] {
        let message = terminal.apply(&request.replace("NIC", nic), &[]).fails(2, cause);
        assert!(message.ends_with(&format!(" --> <stdin>:{position}\n")), "{message}");
    }
    assert_eq!((terminal.list("volumes").len(), terminal.list("vm").len()), (0, 0));
}

#[test]
fn a_waiting_request_says_why_and_can_be_deleted() {
    let scheduler = Scheduler::start();
    let terminal = &scheduler.terminal;
    let request = "spec: [{type: vm, name: web, labels: {tier: web}, vcpus: 1, memory: 1G}]";
    terminal
        .apply(request, &["--wait", "--timeout", "1s"])
        .fails(1, "vm/web: Pending: the cluster has no node");
    let vm = terminal.get("vms", "web");
    let fields = ["name", "type", "labels", "phase", "node", "addresses", "memory"]
        .map(|key| vm.get(key).unwrap().clone());
    assert_eq!(json!(fields), json!(["web", "vm/kvm", {"tier": "web"}, "Pending", null, [], "1GiB"]));
    assert_eq!(terminal.get("vm", &vm["id"].as_str().unwrap().to_uppercase()), vm);
    assert!(terminal.run(&["get", "vms", "--show-labels"]).ok().contains("tier=web"));

    assert_eq!(
        run(&mut terminal.command(&["delete", "-f", "-", "--wait"]), request.as_bytes()).ok(),
        "vm/web deleted\n"
    );
    assert_eq!(
        run(&mut terminal.command(&["delete", "-f", "-"]), request.as_bytes()).ok(),
        "vm/web absent\n"
    );
    terminal.run(&["get", "vm", "web"]).fails(1, "there is no vm \"web\"");
}

#[test]
fn any_name_finds_its_way_through_the_api() {
    let scheduler = Scheduler::start();
    for name in ["a/b?c#d%2f", "../../tokens", "名前 と <空白>", "no", "$(true)"] {
        scheduler
            .terminal
            .apply(&json!({"spec": [{"type": "volume", "name": name, "size": "1g"}]}).to_string(), &[])
            .ok();
        assert_eq!(scheduler.terminal.get("volume", name)["name"], name);
        scheduler.terminal.run(&["delete", "volume", name]).ok();
    }
}

#[test]
fn a_password_is_in_no_output_and_no_log() {
    let scheduler = Scheduler::start();
    let terminal = &scheduler.terminal;
    terminal.apply("spec: [{type: share, name: nas, path: /mnt/nas}]", &[]).ok();
    let mut said = format!("{:?}", terminal.apply(&LONG_FORM.replace("s3<r\"t&", "hunter2"), &[]));
    for arguments in [
        &["get", "vms", "-o", "json"][..],
        &["get", "vms", "-o", "yaml"],
        &["get", "vms", "-o", "wide"],
        &["describe", "vm", "wiki"],
        &["describe", "request", "7"],
    ] {
        said += &terminal.run(arguments).ok();
    }
    assert!(said.contains("wiki created"), "{said}");
    assert!(!said.contains("hunter2"), "{said}");
    assert!(!holds_text(&scheduler.folder.path().join("log"), "hunter2"));
}
