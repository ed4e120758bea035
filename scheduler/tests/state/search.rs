//! Requests that fit only in an arrangement that the first try misses, and the bound on looking for one.

use hostler_api::wire::{Plan, PowerChange, Switch};
use hostler_model::placement::Strategy;
use hostler_model::request::RequestFile;
use hostler_model::value::ByteSize;
use hostler_scheduler::{Command, plan_offline};

use crate::harness::{HOST, Rig, apart, near, request_id, term, vm};

/// Each node is its memory in MiB and its labels.
fn plan(nodes: impl IntoIterator<Item = (usize, &'static str)>, vms: &[String]) -> Plan {
    let node = |(number, (memory, labels))| {
        format!("{{type: node, name: n{number}, labels: {{{labels}}}, capacity: {{memory: {memory}m}}}}")
    };
    let read = |items: &[String]| {
        RequestFile::parse(format!("spec: [{}]", items.join(",")).as_bytes()).unwrap().requests
    };
    plan_offline(
        &read(&Vec::from_iter(nodes.into_iter().enumerate().map(node))),
        &read(vms),
        Strategy::Spread,
        true,
        None,
    )
    .unwrap()
}

fn sized(sizes: impl IntoIterator<Item = usize>, extra: &str) -> Vec<String> {
    sizes
        .into_iter()
        .enumerate()
        .map(|(number, size)| vm(&format!("v{number}"), &format!("memory: {size}m, {extra}")))
        .collect()
}

#[track_caller]
fn nodes_of(plan: &Plan) -> Vec<&str> {
    assert!(plan.placed, "{}", plan.outcome.waiting.concat());
    plan.vms.iter().map(|vm| vm.node.as_ref().unwrap().as_str()).collect()
}

#[track_caller]
fn assert_proven_not_to_fit(plan: &Plan, reason: &str) {
    let why = plan.outcome.waiting.concat();
    assert!(why.contains(reason), "{why}");
    assert!(!why.contains("bound"), "{why}");
    assert!(!plan.placed);
    assert!(plan.vms.iter().all(|vm| vm.node.is_none()));
}

#[test]
fn a_packing_with_no_room_to_spare_is_found() {
    nodes_of(&plan([(600, ""); 2], &sized([300, 300, 200, 200, 200], "")));
    let triples =
        [[26, 33, 41], [27, 29, 44], [28, 35, 37], [30, 31, 39], [26, 26, 48], [32, 34, 34], [27, 28, 45]];
    nodes_of(&plan([(100, ""); 7], &sized(triples.concat(), "")));
}

#[test]
fn a_request_that_is_too_large_to_search_is_packed() {
    let vms = [vm("a", "count: 1000, memory: 300m"), vm("b", "count: 1500, memory: 200m")];
    nodes_of(&plan(vec![(600, ""); 1000], &vms));
}

#[test]
fn a_vm_is_placed_where_those_that_need_it_can_follow() {
    let nodes = (0..500).map(|number| (4096, if number == 499 { "disk: ssd" } else { "" }));
    let web = near("db", HOST).replace("affinity:", "nodeSelector: {disk: ssd}, affinity:");
    assert_eq!(nodes_of(&plan(nodes, &[vm("a", &web), vm("db", "labels: {app: db}")])), ["n499"; 2]);
}

#[test]
fn vms_that_want_each_other_are_placed_together() {
    let wanting = |app, other, count| {
        vm(app, &format!("count: {count}, labels: {{app: {app}}}, {}", near(other, HOST)))
    };
    assert_eq!(
        nodes_of(&plan(vec![(4096, ""); 500], &[wanting("a", "b", 3), wanting("b", "a", 1)])),
        ["n0"; 4]
    );
    assert_proven_not_to_fit(
        &plan([(1024, ""); 3], &[wanting("a", "b", 1), wanting("b", "a", 1)]),
        "beside the rest",
    );
}

#[test]
fn a_group_begins_in_a_domain_that_holds_all_of_it() {
    let nodes = [(500, "zone: a"); 3].into_iter().chain([(200, "zone: b"); 30]);
    let plan = plan(nodes, &sized(120..135, &format!("labels: {{app: web}}, {}", near("web", "zone"))));
    assert!(nodes_of(&plan).iter().all(|node| !["n0", "n1", "n2"].contains(node)));
}

#[test]
fn what_plainly_cannot_fit_is_never_put_down_to_the_bound() {
    let unequal = |count: usize| (0..count).map(|number| (1000 + number, ""));
    let wary = format!("labels: {{app: web}}, {}", apart("web", HOST));
    assert_proven_not_to_fit(&plan(unequal(30), &sized(100..131, &wary)), "30 nodes  vmAntiAffinity");
    assert_proven_not_to_fit(&plan(unequal(30), &sized(600..631, "")), "not enough memory");
    assert_proven_not_to_fit(
        &plan(unequal(500), &[vm("a", "count: 1001, memory: 500m")]),
        "not enough memory",
    );
}

#[test]
fn the_bound_is_stated_when_it_is_hit() {
    // The sums are equal, but even sizes cannot fill an odd node.
    let sizes: Vec<_> = (0..30).map(|number| 100 + 2 * number).collect();
    let total: usize = sizes.iter().sum();
    let nodes = [761, 767, 775, 781].into_iter().chain([total - 3084]).map(|memory| (memory, ""));
    let why = plan(nodes, &sized(sizes, "")).outcome.waiting.concat();
    assert!(why.contains("not enough memory"), "{why}");
    assert!(why.contains("hit its bound of 5000000 checks"), "{why}");
}

#[test]
fn each_vm_of_a_pair_goes_where_the_other_can_follow_on_a_cluster_of_any_size() {
    let rule = |kind, app| format!("{kind}: {{required: [{}]}}", term(app, HOST));
    for (nodes, pairs) in [(100, 3), (2000, 40)] {
        let rules = format!("{}, {}", rule("vmAffinity", "cache"), rule("vmAntiAffinity", "web"));
        let web = format!(
            "count: {pairs}, labels: {{app: web}}, annotations: {{nodeSelector: {{disk: ssd}}, affinity: {{{rules}}}}}"
        );
        let cache = format!("count: {pairs}, labels: {{app: cache}}, {}", apart("cache", HOST));
        let nodes = (0..nodes).map(|number| (4096 + number, if number < pairs { "disk: ssd" } else { "" }));
        nodes_of(&plan(nodes, &[vm("web", &web), vm("cache", &cache)]));
    }
}

#[test]
fn ties_that_grow_with_the_square_of_a_request_are_bounded() {
    let others = "{labelSelector: {}, mismatchLabelKeys: [n], topologyKey: zone}";
    let rules = format!("annotations: {{affinity: {{vmAntiAffinity: {{required: [{others}]}}}}}}");
    let vms = Vec::from_iter((0..800).map(|n| vm(&format!("v{n}"), &format!("labels: {{n: {n}}}, {rules}"))));
    assert!(plan([(1 << 20, "")], &vms).outcome.waiting[0].contains("more than 1000000 ways"));
}

/// These sizes fill ten nodes of 1,000 MiB exactly, in an arrangement that takes many slices to find.
#[test]
fn a_waiting_request_is_searched_in_slices_and_only_after_a_change_that_could_help() {
    let mut rig = Rig::new(11);
    for number in 1..=10 {
        rig.set_facts(&format!("hv{number}"), |facts| {
            facts.capacity.memory = ByteSize::mib(if number == 1 { 999 } else { 1000 })
        });
    }
    rig.apply("web", &[&vm("web", "memory: 8g")]).unwrap();
    let triples = (0..10)
        .map(|node| (260 + node * 37 % 71, 300 + node * 53 % 67))
        .flat_map(|(a, b)| [a, b, 1000 - a - b]);
    rig.apply("tight", &Vec::from_iter(sized(triples, "").iter().map(String::as_str))).unwrap();
    let is_waiting = |rig: &Rig| rig.cluster.request(&request_id("tight")).unwrap().waiting.is_some();
    assert!(is_waiting(&rig));

    let vm = "web".parse().unwrap();
    rig.execute(Command::Power { vm: &vm, change: PowerChange { action: Switch::Stop, force: false } })
        .unwrap();
    rig.mark("hv2", "rack=7");
    assert_eq!(rig.slices, 0);
    rig.set_facts("hv1", |facts| facts.capacity.memory = ByteSize::mib(1000));
    assert!(!is_waiting(&rig));
    assert!(rig.slices > 1, "{}", rig.slices);
}
