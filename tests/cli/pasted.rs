//! Requests as people paste them from other tools, and the inventory that other tools read.

use std::process::Command;

use serde_json::{Value, json};

use crate::host::ScriptedNode;
use crate::scheduler::Scheduler;
use crate::support::{BINARY, Ran, run};

const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8g me@desk";

fn validate(resource: &str) -> Ran {
    run(Command::new(BINARY).args(["validate", "-f", "-"]), format!("spec: [{resource}]").as_bytes())
}

fn with_cloud_init(cloud_init: Value) -> Ran {
    validate(&format!("{{type: vm, name: one, count: 2, vcpus: 1, memory: 1g, cloud_init: {cloud_init}}}"))
}

#[test]
fn placement_pasted_from_kubernetes_is_placed() {
    let request = "{annotations: {nodeSelector: {kubernetes.io/os: linux}, topologySpreadConstraints: []}, \
                   spec: [{type: vm, name: one, vcpus: 1, memory: 1g}]}";
    let nodes = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/nodes.yaml");
    run(Command::new(BINARY).args(["plan", "-f", "-", "--nodes", nodes]), request.as_bytes()).ok();
    let scheduler = Scheduler::start();
    ScriptedNode::joined(&scheduler, 1);
    scheduler.terminal.apply(request, &[]).ok();
    assert_eq!(scheduler.terminal.get("vm", "one")["node"], "hv1");
}

#[test]
fn user_data_that_cloud_init_would_ignore_gets_one_warning() {
    for (data, cause) in
        [("packages: [jq]\n", "no header"), ("# cloud-config\n", "no header"), ("H4sIAAAAAAAAA1NO", "base64")]
    {
        let warnings = with_cloud_init(json!({"user_data": data})).fails(0, cause);
        assert_eq!(warnings.matches("warning:").count(), 1, "{warnings}");
    }
    for data in
        ["#cloud-config\n", "\n#!/bin/sh\n", "## template: jinja\n", "Content-Type: x\nMIME-Version: 1.0\n"]
    {
        assert_eq!(with_cloud_init(json!({"user_data": data})).stderr, "", "{data}");
    }
}

#[test]
fn what_is_no_public_key_is_refused() {
    let with_key = |key: &str| with_cloud_init(json!({"ssh_authorized_keys": [key]}));
    for key in [
        "~/.ssh/work.pub",
        "C:\\Users\\me\\id.pub",
        "ssh-key.pub",
        "gh:someone",
        KEY.split_once(' ').unwrap().1,
    ] {
        with_key(key).fails(2, "--set-file");
    }
    with_key(&KEY[..40]).fails(0, "cannot be decoded");
    for key in [KEY, &format!("no-pty,command=\"echo a b\" {KEY}")] {
        assert_eq!(with_key(key).stderr, "");
    }
}

#[test]
fn every_spelling_of_nfs_3_is_refused() {
    for option in ["vers=3.0", "nfsvers=3.0", "vers=4.00", "proto=udp"] {
        validate(&format!("{{type: share, name: nas, url: 'nfs://nas/a', options: '{option}'}}"))
            .fails(2, "cannot fence");
    }
}

#[test]
fn a_field_that_is_far_too_long_is_refused() {
    let (long, sum) = ("x".repeat(300_000), "0".repeat(64));
    let vm = |extra: &str| format!("{{type: vm, name: a, vcpus: 1, memory: 1g, {extra}}}");
    let labels: String = (0..1001).map(|number| format!("l{number}: a, ")).collect();
    for resource in [
        format!("{{type: volume, name: a, size: 1g, image: {{url: 'http://a/{long}', sha256: '{sum}'}}}}"),
        format!("{{type: share, name: a, url: 'nfs://{long}/a'}}"),
        format!("{{type: share, name: a, url: 'nfs://a/a', options: 'sec={long}'}}"),
        vm(&format!("cloud_init: {{user: {long}}}")),
        vm(&format!("cloud_init: {{ssh_authorized_keys: '{KEY}{long}'}}")),
        vm(&format!("annotations: {{example.com/note: {long}}}")),
        vm(&format!("labels: {{{labels}}}")),
    ] {
        validate(&resource).fails(2, "past the limit");
    }
}

#[test]
fn the_inventory_reaches_a_nat_guest_through_its_forwarded_port() {
    let scheduler = Scheduler::start();
    ScriptedNode::joined(&scheduler, 1);
    let request = "spec:
      - {type: network/nat, name: hidden, subnets: [{cidr: 10.80.0.0/24}]}
      - {type: network/vxlan, name: open, parameters: {vni: 1}, subnets: [{cidr: 10.81.0.0/24}]}
      - {type: vm, name: behind, vcpus: 1, memory: 1g, nics: [{network: hidden}], ports: [{host: 2222, guest: 22}]}
      - {type: vm, name: both, vcpus: 1, memory: 1g, nics: [{network: hidden}, {network: open}]}";
    scheduler.terminal.apply(request, &[]).ok();
    let endpoint = |vm| {
        let host: Value =
            serde_json::from_str(&scheduler.terminal.run(&["inventory", "--host", vm]).ok()).unwrap();
        json!([host["ansible_host"], host["ansible_port"]])
    };
    assert_eq!(endpoint("behind"), json!(["203.0.113.1", 2222]));
    assert_eq!(endpoint("both"), json!(["10.81.0.1", null]));
}

#[test]
fn no_group_of_the_inventory_has_a_hosts_name() {
    let scheduler = Scheduler::start();
    let vms = ["cache", "label_cache", "request_r"]
        .map(|name| format!("{{type: vm, name: {name}, vcpus: 1, memory: 1g, labels: {{cache: ''}}}}"));
    scheduler.terminal.apply(&format!("{{id: r, spec: [{}]}}", vms.join(", ")), &[]).ok();
    let inventory: Value = serde_json::from_str(&scheduler.terminal.run(&["inventory"]).ok()).unwrap();
    assert_eq!(inventory["all"]["children"], json!(["label_label_cache", "label_request_r"]));
    assert_eq!(inventory["label_label_cache"]["hosts"], json!(["cache", "label_cache", "request_r"]));
}
