//! `export` prints a file that applies as no change.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use crate::host::ScriptedNode;
use crate::scheduler::Scheduler;
use crate::support::{Terminal, run};

const SITE: &str = "{id: site, spec: [{type: share, name: nas, path: /nas}, {type: repository, name: vault, path: /vault, password: hunter2},
    {type: network/vxlan, name: office, parameters: {vni: 1}, subnets: [{cidr: 10.0.0.0/16}]}]}";
const URL: &str = "https://127.0.0.1/a.qcow2?signature=hunter2";
/// Texts that YAML, or a parameter's syntax, would take for something else.
const TEXTS: &[&str] = &[
    "web",
    "no",
    "1.10",
    "007",
    "null",
    "1e3",
    "~",
    "a: b",
    "${{ params.x }}",
    "${{ y }}",
    "名 #前",
    "0x1F",
    "- a",
    "a-1",
];

/// `base`, with some of the fields. Each field has a list of values to choose from.
fn some_of(random: &mut StdRng, mut base: Value, fields: Value) -> Value {
    for (key, choices) in fields.as_object().unwrap() {
        if random.random_ratio(1, 3) {
            base[key] = choices.as_array().unwrap().choose(random).unwrap().clone();
        }
    }
    base
}

fn volume(random: &mut StdRng) -> Value {
    let image = json!(["debian.qcow2", {"url": URL, "sha256": "a".repeat(64)}]);
    some_of(
        random,
        json!({"size": "1g"}),
        json!({"size": ["1536MiB", "2GB"], "type": ["volume/nfs", "volume/file"], "image": image, "protect": [true], "labels": [{"a": "1"}]}),
    )
}

fn generated(random: &mut StdRng, number: u8) -> Value {
    let mut text = || *TEXTS.choose(random).unwrap();
    let (name, host) = (format!("{} {number}", text()), text());
    let term =
        json!([{"labelSelector": {"matchLabels": {"app": "x"}}, "topologyKey": "kubernetes.io/hostname"}]);
    let annotations = json!([{"nodeName": "hv1"}, {"tolerations": [{"key": "a", "operator": "Exists"}]}, {"affinity": {"vmAntiAffinity": {"required": term}}}]);
    let subnet = some_of(
        random,
        json!({"cidr": format!("10.{}.0.0/24", number + 1)}),
        json!({"dhcp": [true, false], "gateway": [format!("10.{}.0.254", number + 1)]}),
    );
    let networks = [
        json!({"type": "network/nat", "name": name, "subnets": [subnet]}),
        json!({"type": "network/vxlan", "name": name, "parameters": {"vni": 100 + number}, "subnets": [subnet], "mtu": 1400}),
        json!({"type": "network/vlan", "name": name, "parameters": {"vlan_id": 100 + number}}),
    ];
    let nic = |random: &mut StdRng| {
        some_of(
            random,
            json!({"network": "office"}),
            json!({"network": [name], "anti_spoofing": [false], "status": ["detached"]}),
        )
    };
    let fields = json!({
        "count": [1, 3, 11], "status": ["poweroff", "running"], "labels": [{"app": "no"}, {"v": "1.10", "n": "007"}], "annotations": annotations,
        "firmware": ["uefi", "bios"], "os": ["windows"], "max_vcpus": [8], "max_memory": ["8g"], "cpu_model": ["x86-64-v2"], "vnc_password": ["hunter2"],
        "cloud_init": [{"user_data": "hunter2"}, {"user": "ops", "ssh_keys": []}], "cdroms": [["a.iso"]],
        "volumes": [[volume(random)], [volume(random), some_of(random, json!({"size": "1g"}), json!({"name": [host]}))]],
        "nics": [[nic(random)], [nic(random), nic(random)]],
    });
    let mut loose = volume(random);
    (loose["name"], loose["type"]) = (json!(format!("loose {name}")), json!("volume"));
    let others = [
        loose,
        json!({"type": "backup_policy", "name": name, "repository": "vault", "schedule": "0 3 * * *", "keep": {"daily": 7}, "selector": {"app": "x"}}),
        json!({"type": "project", "name": format!("p{number}"), "quota": {"memory": "8g"}, "vlans": "5-9", "networks": ["office"]}),
        json!({"type": "node", "name": "hv1", "labels": {format!("l{number}"): "yes"}}),
        json!({"type": "vm", "id": format!("5d1e0000-0000-4000-8000-0000000000{number:02}"), "vcpus": 1, "memory": "1g"}),
    ];
    let mut spec = vec![
        networks.choose(random).unwrap().clone(),
        some_of(random, json!({"type": "vm", "name": name, "vcpus": 2, "memory": "4g"}), fields),
    ];
    spec.extend(others.into_iter().filter(|_| random.random_ratio(1, 3)));
    some_of(random, json!({"id": format!("r{number}"), "spec": spec}), json!({"annotations": annotations}))
}

/// The exported file, and the flags that give it its secrets.
fn exported(terminal: &Terminal, request: &str) -> (String, Vec<String>) {
    let file = terminal.run(&["export", request]).ok();
    assert!(!file.contains("hunter2"), "{file}");
    let json: Value = serde_json::from_str(&terminal.run(&["export", request, "-o", "json"]).ok()).unwrap();
    let params = json["params"].as_object().into_iter().flatten();
    (
        file,
        params
            .map(|(name, _)| format!("--set={name}={}", if name.contains("url") { URL } else { "hunter2" }))
            .collect(),
    )
}

#[test]
fn what_is_exported_plans_as_no_change_and_makes_the_same_in_another_cluster() {
    let [(source, mut node), (other, _)] = [(); 2].map(|()| {
        let scheduler = Scheduler::with_settings("unreachable_after_seconds = 3600");
        let node = ScriptedNode::joined(&scheduler, 1);
        scheduler.terminal.apply(SITE, &[]).ok();
        (scheduler, node)
    });
    node.facts.images = ["debian.qcow2", "a.iso"].map(str::to_owned).into();
    let (mut random, mut ids) = (StdRng::seed_from_u64(1), vec!["site".to_owned()]);
    for number in 0..60 {
        // The API takes all text as it stands.
        let request = generated(&mut random, number).to_string();
        let (status, _, answer) =
            crate::api::exchange(&source, Some(&source.admin()), "POST /v1/requests", &request).unwrap();
        assert!(matches!(status, 200 | 422), "{answer}");
        ids.extend((status == 200).then(|| format!("r{number}")));
        node.obey();
    }
    assert!(ids.len() > 35, "only {} were valid", ids.len());
    for id in &ids {
        let (file, flags) = exported(&source.terminal, id);
        let with = |terminal: &Terminal, words: &[&str]| {
            run(terminal.command(words).args(["-f", "-"]).args(&flags), file.as_bytes())
        };
        let planned = with(&source.terminal, &["plan", "--prune", "-o", "json"]);
        let plan: Value =
            serde_json::from_str(&planned.stdout).unwrap_or_else(|_| panic!("{file}\n{planned:?}"));
        let is_kept =
            plan["changes"].as_array().unwrap().iter().all(|change| change["action"] == "unchanged");
        assert!(
            is_kept && plan["diff"] == json!([]) && plan["new_annotations"].is_null(),
            "{file}\n{plan:#}"
        );
        with(&other.terminal, &["apply"]).ok();
    }
    let stated =
        |scheduler: &Scheduler| {
            let views = scheduler.terminal.list("vm,volume,nic,network,backup_policy,project");
            Vec::from_iter(views.iter().map(|view| {
                json!([view["type"], view["name"], view["labels"], view["request"], view["spec"]])
            }))
        };
    for (ours, theirs) in stated(&source).iter().zip(stated(&other)) {
        assert_eq!(*ours, theirs);
    }
}

#[test]
fn an_export_is_as_short_as_what_a_person_writes() {
    let scheduler = Scheduler::start();
    let written = "id: shop
params:
  web_vnc_password:
    secret: true
    description: \"`vnc_password` of web\"
spec:
- type: vm
  name: web
  count: 3
  vcpus: 2
  memory: 4GiB
  vnc_password: ${{ params.web_vnc_password }}
  volumes:
  - size: 20GiB
";
    scheduler.terminal.apply(written, &["--set", "web_vnc_password=hunter2"]).ok();
    assert_eq!(scheduler.terminal.line("export request/shop").ok(), written);
}
