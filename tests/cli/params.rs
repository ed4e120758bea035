//! `--set` and `--set-file`, and `inventory`.

use serde_json::{Value, json};

use crate::scheduler::Scheduler;
use crate::support::run;

const REQUEST: &str = "\
params: {count: 1, key: {}, password: {secret: true, default: null}}
id: the shop
spec:
  - {type: network/vlan, name: front, parameters: {vlan_id: 1}, subnets: [{cidr: 10.1.0.0/24}]}
  - {type: network/vlan, name: ops, parameters: {vlan_id: 2}, subnets: [{cidr: 10.2.0.0/24}]}
  - type: vm
    name: web
    count: ${{ params.count }}
    labels: {example.com/tier: web-1, all: ''}
    vcpus: 1
    memory: 1g
    vnc_password: ${{ params.password }}
    nics: [{network: front}, {network: ops}]
    cloud_init: {user: admin, ssh_authorized_keys: ['${{ params.key }}']}
  - {type: vm, name: db, vcpus: 1, memory: 1g, nics: [{network: ops, status: detached}, {network: front, ip_addresses: [10.1.0.99]}]}
";

#[test]
fn parameters_come_from_flags_and_files_and_a_deletion_needs_only_those_that_name() {
    let scheduler = Scheduler::start();
    let with = |words: &[&str]| run(scheduler.terminal.command(words).args(["-f", "-"]), REQUEST.as_bytes());
    let keys = scheduler.folder.path().join("keys");
    std::fs::write(&keys, "# mine\r\nssh-ed25519 A\r\nssh-ed25519 B\r\n").unwrap();
    let key = format!("key={}", keys.display());
    assert!(with(&["apply"]).fails(2, "--set key=VALUE").contains("<stdin>:1:20"));
    with(&["apply", "--set-file", &key, "--set", "cuont=2"]).fails(2, "did you mean `count`");
    assert!(!with(&["apply", "--set", "hunter2"]).fails(2, "has no `=`").contains("hunter2"));
    let shown = with(&["validate", "--set-file", &key, "--set", "password=hunter2", "-o", "json"]).ok();
    assert!(shown.contains("\"vnc_password\": \"***\""), "{shown}");
    assert!(!shown.contains("hunter2"), "{shown}");
    with(&["apply", "--set-file", &key, "--set", "count=2"]).ok();
    assert_eq!(
        scheduler.terminal.get("vm", "web-2")["spec"]["cloud_init"]["ssh_authorized_keys"],
        json!(["ssh-ed25519 A", "ssh-ed25519 B"])
    );
    with(&["delete", "--set", "count=2"]).ok();
    assert_eq!(scheduler.terminal.list("vms"), Vec::<Value>::new());
}

#[test]
fn the_inventory_groups_by_label_and_request_and_follows_the_management_network() {
    let scheduler = Scheduler::start();
    scheduler.terminal.apply(REQUEST, &["--set", "key=ssh-ed25519 A"]).ok();
    let inventory = |flags: &[&str]| {
        serde_json::from_str::<Value>(&scheduler.terminal.run(&[&["inventory"], flags].concat()).ok())
            .unwrap()
    };
    let listed = inventory(&["--list"]);
    assert_eq!(
        listed["all"],
        json!({"hosts": ["db", "web-1"], "children": ["example_com_tier_web_1", "label_all", "request_the_shop"]})
    );
    assert_eq!(listed["example_com_tier_web_1"]["hosts"], json!(["web-1"]));
    let hosts = &listed["_meta"]["hostvars"];
    assert_eq!(
        [&hosts["db"]["ansible_host"], &hosts["web-1"]["ansible_host"], &hosts["web-1"]["ansible_user"]],
        ["10.1.0.99", "10.1.0.1", "admin"]
    );
    assert_eq!((&inventory(&["--host", "db"]), inventory(&["--host", "none"])), (&hosts["db"], json!({})));
    let managed = inventory(&["--list", "--network", "ops"]);
    assert_eq!(managed["all"]["hosts"], json!(["web-1"]));
    assert_eq!(
        managed["_meta"]["hostvars"]["web-1"]["ansible_host"],
        scheduler.terminal.get("vm", "web-1")["addresses"][1]
    );
    scheduler.terminal.run(&["inventory", "--network", "none"]).fails(1, "none");
}
