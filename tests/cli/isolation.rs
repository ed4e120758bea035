//! Nothing that a confined user does changes or reveals another project.
//!
//! The user makes the same seeded calls in two clusters. In one of them other projects have resources, under the very
//! names that the user tries. Every answer must be the same in both, and what the others have must stay as it is.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use hostler_api::ClientConfig;
use hostler_api::wire::{Collection, View, WatchOptions};
use hostler_client::Client;
use hostler_client::workflows::Feed;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use regex::Regex;
use serde_json::{Value, json};

use crate::api::exchange;
use crate::host::ScriptedNode;
use crate::scheduler::Scheduler;

const SITE: &str = "{id: site, spec: [
    {type: node, name: hv1, labels: {pool: shared}},
    {type: share, name: nas, path: /nas},
    {type: network/vxlan, name: office, parameters: {vni: 1}, subnets: [{cidr: 10.1.0.0/24}]},
    {type: project, name: own, quota: {vms: 8}, networks: [office], shares: [nas], nodeSelector: {pool: shared}}]}";

/// What each of the other projects has. `N` is its number. The user never writes the word `private`.
const THEIRS: &str = "[{id: web, annotations: {nodeName: hv1}, spec: [
    {type: network/vxlan, id: 5d1e0000-0000-4000-8000-0000000000N1, name: lan, parameters: {vni: 10N}, subnets: [{cidr: 10.2.0.0/24}]},
    {type: volume, id: 5d1e0000-0000-4000-8000-0000000000N2, name: data, size: 1g},
    {type: volume/nfs, name: gone, size: 1g},
    {type: nic, id: 5d1e0000-0000-4000-8000-0000000000N3, name: port, network: lan},
    {type: vm, id: 5d1e0000-0000-4000-8000-0000000000N4, name: web, vcpus: 1, memory: 1g, labels: {app: web, private: x},
     volumes: [data], nics: [port, {network: office}],
     annotations: {affinity: {vmAntiAffinity: {required: [{labelSelector: {matchLabels: {app: db}}, topologyKey: kubernetes.io/hostname}]}}}}]},
  {id: private, spec: [{type: vm, name: webb-private, vcpus: 1, memory: 1g, labels: {app: web}}, {type: volume, name: dataa, size: 1g}]},
  {id: db, spec: [{type: vm, name: db, vcpus: 200, memory: 1g, labels: {app: db}}]}]";

struct World {
    scheduler: Scheduler,
    nodes: Vec<ScriptedNode>,
    user: ClientConfig,
}

impl World {
    fn new(has_others: bool) -> Self {
        let scheduler = Scheduler::with_settings("unreachable_after_seconds = 3600");
        let nodes =
            (1..=1 + u8::from(has_others)).map(|number| ScriptedNode::joined(&scheduler, number)).collect();
        scheduler.terminal.apply(SITE, &[]).ok();
        let user = ClientConfig::load(&scheduler.user_of("own", "operator").config).unwrap().unwrap();
        let mut world = Self { scheduler, nodes, user };
        world.settle();
        if has_others {
            let project = "{id: private-project, spec: [{type: project, name: private, networks: [office], shares: [nas]}]}";
            world.scheduler.terminal.apply(project, &[]).ok();
            for (number, project) in [("1", "default"), ("2", "private")] {
                let theirs = THEIRS.replace("0N", &format!("0{number}"));
                world.scheduler.terminal.apply(&theirs, &["--project", project]).ok();
                for words in ["snapshot create web kept --no-wait", "delete volume gone --yes"] {
                    world.settle();
                    world.scheduler.terminal.line(&format!("{words} --project {project}")).ok();
                }
            }
            world.settle();
        }
        world
    }

    fn settle(&mut self) {
        for _ in 0..3 {
            self.nodes.iter_mut().for_each(ScriptedNode::obey);
        }
    }

    /// The answer, without what is random, what is a time, and what is counted across the cluster.
    fn answer(&self, route: &str, body: &str) -> (u16, Vec<String>) {
        static UNSTEADY: LazyLock<Regex> = LazyLock::new(|| {
            let parts = [
                r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
                r"([0-9a-f]{2}:){5}[0-9a-f]{2}",
                r"\d{4}-?\d\d-?\d\d[T-]\d\d:?\d\d:?\d\dZ?",
                r"10\.1\.0\.\d+",
                r#""(number|version)":\d+"#,
                r#""consent":"\w+""#,
                r"_timestamp_seconds\{.*",
            ];
            Regex::new(&parts.join("|")).unwrap()
        });
        let (status, _, text) = exchange(&self.scheduler, Some(&self.user), route, body).unwrap();
        // A VM goes on showing the name that its own user has asked for.
        let told =
            text.replace(r#""nodeName":"hv2""#, "").replace("asks for hv2, and there is no such node", "");
        assert!(
            !told.contains("private") && !told.contains("hv2")
                || body.contains("hv2")
                || route.contains("hv2"),
            "{route} {body}: {text}"
        );
        // Some lists are in the order of random ids.
        let mut pieces: Vec<_> = UNSTEADY
            .replace_all(&text, "*")
            .split([',', '\n', '[', ']', '{', '}', ' ', '"'])
            .map(str::to_owned)
            .collect();
        pieces.sort();
        (status, pieces)
    }

    /// All that belongs to the other projects. A granted network shows how many NICs it has.
    fn theirs(&self) -> Vec<Value> {
        let admin = self.scheduler.admin();
        let lists = ["vms", "volumes", "nics", "networks", "requests", "trash", "snapshots", "events"]
            .into_iter()
            .flat_map(|list| {
                let (_, _, text) = exchange(
                    &self.scheduler,
                    Some(&admin),
                    &format!("GET /v1/{list}?all_projects=true&limit=5000"),
                    "",
                )
                .unwrap();
                serde_json::from_str::<Vec<Value>>(&text).unwrap()
            });
        lists
            .filter(|item| {
                item["project"].is_string() && item["project"] != "own" && item["name"] != "office"
            })
            .collect()
    }
}

/// Names that the others have, names near theirs, and their ids.
fn name(random: &mut StdRng, kind: &str) -> String {
    let (names, number): (&[&str], _) = match kind {
        "network" => (&["lan", "lan", "office", "office", "lam"], 1),
        "volume" => (&["data", "data", "gone", "dataa", "dat", "web-disk0"], 2),
        "nic" => (&["port", "porr", "web-nic1"], 3),
        "vm" => (&["web", "web", "web", "db", "wev"], 4),
        "node" => (&["hv1", "hv2", "hv3"], 0),
        _ => (&["web", "db", "site", "own", "nas", "default"], 0),
    };
    match random.random_ratio(1, 6) {
        true => format!("5d1e0000-0000-4000-8000-0000000000{}{number}", random.random_range(1..=2)),
        false => (*names.choose(random).unwrap()).to_owned(),
    }
}

fn request(random: &mut StdRng) -> String {
    let term = |app: &str| json!([{"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": "kubernetes.io/hostname"}]);
    let annotations = [
        json!({}),
        json!({}),
        json!({}),
        json!({"affinity": {"vmAffinity": {"required": term("web")}}}),
        json!({"affinity": {"vmAntiAffinity": {"required": term("web")}}}),
        json!({"nodeName": name(random, "node")}),
    ];
    let own = *["web", "db"].choose(random).unwrap();
    let volumes = [json!({"size": "1g"}), json!({"size": "1g"}), json!(name(random, "volume"))];
    let nics = [
        json!({"network": "office"}),
        json!({"network": name(random, "network")}),
        json!(name(random, "nic")),
    ];
    let vm = json!({
        "type": "vm", "name": own, "vcpus": 1, "memory": "1g", "labels": {"app": own},
        "volumes": [volumes.choose(random)], "nics": [nics.choose(random)], "annotations": annotations.choose(random),
    });
    let specs = [
        vm.clone(),
        vm.clone(),
        vm,
        json!({"type": "network/vxlan", "name": "lan", "parameters": {"vni": 7}, "subnets": [{"cidr": "10.2.0.0/24"}]}),
        json!({"type": "volume/nfs", "name": *["data", "gone"].choose(random).unwrap(), "size": "1g"}),
        json!({"type": "volume", "name": "dat", "size": "1g", "image": {"volume": name(random, "volume")}}),
        json!({"type": "volume", "name": "dat", "size": "1g", "renamed_from": "dataa"}),
        json!({"type": "vm", "name": *["db", "wev"].choose(random).unwrap(), "status": "deleted"}),
        json!({"type": "vm", "name": "wev", "vcpus": 1, "memory": "1g", "dependencies": [name(random, "volume")]}),
        json!({"type": "node", "name": name(random, "node"), "unschedulable": true}),
        json!({"type": "project", "name": "own"}),
    ];
    json!({"id": own, "spec": [specs.choose(random)]}).to_string()
}

fn any_call(random: &mut StdRng) -> (String, String) {
    let collection = *Vec::from_iter(Collection::all()).choose(random).unwrap();
    let kind = *["vm", "volume", "nic", "network"].choose(random).unwrap();
    let [one, vm, volume, node, listed, id] =
        [kind, "vm", "volume", "node", collection.singular(), ""].map(|kind| name(random, kind));
    let (plural, none) = (collection.plural(), Value::Null);
    let prune = random.random_ratio(1, 4);
    let deletion = |target: Value| json!({"targets": [target], "erase": "yes"});
    let calls = [
        (format!("GET /v1/{plural}?all_projects=true"), none.clone()),
        (format!("GET /v1/{plural}/{listed}"), none.clone()),
        (format!("GET /v1/{kind}s/{one}"), none.clone()),
        ("GET /v1/vms?all_projects=true&selector=app%3Dweb".to_owned(), none.clone()),
        (
            format!(
                "GET /v1/{}?all_projects=true",
                ["trash", "snapshots", "usage/vms", "jobs", "metrics", "backups"].choose(random).unwrap()
            ),
            none.clone(),
        ),
        (format!("GET /v1/events?all_projects=true&object={kind}"), none.clone()),
        (format!("GET /v1/requests/{id}/file"), none.clone()),
        (
            format!(
                "GET /v1/vms/{vm}/{}",
                ["snapshots", "console", "logs", "vnc", "tunnel"].choose(random).unwrap()
            ),
            none.clone(),
        ),
        (format!("GET /v1/volumes/{volume}/export"), none.clone()),
        (
            "POST /v1/progress".to_owned(),
            json!({"ids": Vec::from_iter((11..25).map(|end| format!("5d1e0000-0000-4000-8000-0000000000{end}")))}),
        ),
        (format!("PATCH /v1/{kind}s/{one}"), json!({"labels": {"seen": "yes"}})),
        (
            format!("POST /v1/vms/{vm}/power"),
            json!({"action": *["start", "stop", "restart", "pause"].choose(random).unwrap()}),
        ),
        (format!("POST /v1/vms/{vm}/upgrade"), none.clone()),
        (
            "POST /v1/edit-plans".to_owned(),
            json!({"kind": kind, "name": one, "patch": {"labels": {"seen": "no"}}}),
        ),
        (format!("POST /v1/vms/{vm}/clone"), json!({"name": "wev"})),
        (format!("POST /v1/vms/{vm}/snapshots"), json!({"name": "kept"})),
        (format!("POST /v1/vms/{vm}/snapshots/kept/revert?erase=yes"), none.clone()),
        (format!("DELETE /v1/vms/{vm}/snapshots/kept"), none),
        (format!("POST /v1/volumes/{volume}/move"), json!({"share": "nas"})),
        ("POST /v1/migrations".to_owned(), json!({"kind": "vm", "name": vm, "to": node})),
        ("POST /v1/cancellations".to_owned(), json!({"kind": "vm", "name": vm})),
        ("POST /v1/undeletions".to_owned(), json!({"volume": volume})),
        ("POST /v1/deletions".to_owned(), deletion(json!({"resource": {"kind": kind, "name": one}}))),
        ("POST /v1/deletions".to_owned(), deletion(json!({"request": {"id": id}}))),
        ("POST /v1/deletions".to_owned(), deletion(json!({"trash": {"name": prune.then_some(&volume)}}))),
        (
            "POST /v1/deletions".to_owned(),
            deletion(json!({"listed": {"request": id, "resources": [[kind, one]]}})),
        ),
    ];
    match random.random_range(0..10) {
        0..=2 => (format!("POST /v1/requests?erase=yes&prune={prune}"), request(random)),
        3 => ("POST /v1/plans".to_owned(), request(random)),
        _ => calls
            .choose(random)
            .map(|(route, body)| {
                (route.clone(), if body.is_null() { String::new() } else { body.to_string() })
            })
            .unwrap(),
    }
}

/// What differs between two sorted lists.
fn difference(ours: &[String], theirs: &[String]) -> BTreeMap<String, i32> {
    let mut counts = BTreeMap::new();
    for (piece, count) in ours.iter().map(|own| (own, 1)).chain(theirs.iter().map(|own| (own, -1))) {
        *counts.entry(piece.clone()).or_default() += count;
    }
    counts.retain(|_, count| *count != 0);
    counts
}

#[test]
fn nothing_that_a_confined_user_does_changes_or_reveals_another_project() {
    let (mut crowded, mut alone) = (World::new(true), World::new(false));
    let (theirs, mut random) = (crowded.theirs(), StdRng::seed_from_u64(1));
    let mut changes = 0;
    for _ in 0..700 {
        let (route, body) = any_call(&mut random);
        let [seen, expected] = [&crowded, &alone].map(|world| world.answer(&route, &body));
        assert_eq!(
            (seen.0, difference(&seen.1, &expected.1)),
            (expected.0, BTreeMap::new()),
            "{route} {body}"
        );
        if seen.0 == 200 && !route.starts_with("GET") {
            changes += 1;
            [&mut crowded, &mut alone].into_iter().for_each(World::settle);
        }
    }
    assert!(changes > 100 && theirs.len() > 40, "{changes} changes beside {} things", theirs.len());

    // An id is unique in the whole cluster, so one that is taken is refused. It must not take the resource over.
    let taken =
        "{id: web, spec: [{type: vm, id: 5d1e0000-0000-4000-8000-000000000024, vcpus: 2, memory: 1g}]}";
    assert_ne!(crowded.answer("POST /v1/requests", taken).0, 200);
    assert_eq!(crowded.theirs(), theirs);
}

#[test]
fn a_watch_comes_to_show_just_what_the_lists_do() {
    let (mut world, mut random) = (World::new(true), StdRng::seed_from_u64(2));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let clients =
        [Client::new(&world.user).unwrap(), Client::new(&world.scheduler.admin()).unwrap().in_all_projects()];
    let mut feeds = clients.each_ref().map(|client| Feed::new(client, WatchOptions::default()));
    let sorted = |mut views: Vec<View>| {
        views.sort_by_key(|view| (view.project.clone(), view.kind().to_owned(), view.id.clone()));
        views
    };
    for _ in 0..250 {
        let (route, body) = any_call(&mut random);
        if world.answer(&route, &body).0 != 200 || route.starts_with("GET") {
            continue;
        }
        world.nodes.iter_mut().filter(|_| random.random_ratio(2, 3)).for_each(ScriptedNode::obey);
        for (client, feed) in clients.iter().zip(&mut feeds) {
            runtime.block_on(async {
                loop {
                    let mut listed = Vec::new();
                    for collection in Collection::all() {
                        listed.extend(client.list(collection).await.unwrap());
                    }
                    let (listed, watched) = (sorted(listed), sorted(feed.views().cloned().collect()));
                    if listed == watched {
                        return;
                    }
                    let news = tokio::time::timeout(Duration::from_secs(30), feed.next(|_| {})).await;
                    let [missed, stale] = [(&listed, &watched), (&watched, &listed)].map(|(some, others)| {
                        Vec::from_iter(some.iter().filter(|view| !others.contains(view)))
                    });
                    assert!(
                        matches!(news, Ok(Ok(_))),
                        "after {route} {body}, it lacks {missed:#?} and has {stale:#?}"
                    );
                }
            });
        }
    }
}
