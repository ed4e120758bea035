//! Which moves a rebalance makes, and that it comes to rest.

use std::collections::BTreeSet;

use hostler_api::wire::MoveStatus;
use hostler_model::kinds::Kind;
use hostler_scheduler::Command;
use hostler_scheduler::moves::{Measurements, RealUse, Rebalancing};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::harness::{HOST, Rig, affinity, apart, near, term, vm};

/// Returns each move as `VM>NODE`.
fn rebalance(rig: &mut Rig, measured: &Measurements, dry_run: bool) -> Vec<String> {
    let order =
        Rebalancing { measured, resting: &Default::default(), most_moves: 100, bandwidth: None, dry_run };
    let moves = rig.execute(Command::Rebalance(&order)).unwrap().moves;
    moves.iter().map(|planned| format!("{}>{}", planned.name, planned.to.as_ref().unwrap())).collect()
}

fn moved(rig: &mut Rig) -> BTreeSet<String> {
    rebalance(rig, &Measurements::default(), true)
        .iter()
        .map(|own| own.split('>').next().unwrap().to_owned())
        .collect()
}

fn finish_moves(rig: &mut Rig) {
    let nodes: Vec<_> = rig.cluster.nodes().map(|node| node.name.to_string()).collect();
    while rig.cluster.moves().next().is_some() {
        for status in [MoveStatus::Listening, MoveStatus::HandedOver, MoveStatus::Cleared] {
            nodes.iter().for_each(|node| rig.say(node, &status));
        }
    }
    rig.settle();
}

fn counts(rig: &Rig) -> Vec<usize> {
    let count = |number| {
        rig.cluster.on_node(rig.node(&format!("hv{number}")).id).filter(|own| own.vm().is_some()).count()
    };
    (1..=rig.cluster.node_count()).map(count).collect()
}

#[test]
fn a_lopsided_cluster_is_evened_out_with_the_fewest_moves_and_a_dry_run_shows_the_same() {
    let mut rig = Rig::new(3);
    rig.fill_hv1("a", "", &[&vm("v", "count: 6")]);
    let (revision, foreseen) = (rig.cluster.revision(), rebalance(&mut rig, &Measurements::default(), true));
    assert_eq!((foreseen.len(), rig.cluster.revision()), (4, revision));
    assert_eq!(rebalance(&mut rig, &Measurements::default(), false), foreseen);
    assert!(moved(&mut rig).is_empty(), "moves that are under way count as made");
    finish_moves(&mut rig);
    assert_eq!((counts(&rig), moved(&mut rig).len()), (vec![2, 2, 2], 0));
}

#[test]
fn one_large_vm_moves_in_place_of_several_small_ones_and_one_on_a_share_before_one_with_a_local_disk() {
    let mut rig = Rig::new(2);
    rig.fill_hv1("a", "", &[&vm("small", "count: 3"), "{type: vm, name: large, vcpus: 3, memory: 3g}"]);
    assert_eq!(moved(&mut rig), ["large".to_owned()].into());
    let mut rig = Rig::new(2);
    rig.add_share();
    rig.fill_hv1(
        "a",
        "",
        &[
            &vm("local", "count: 2, volumes: [{size: 1g}]"),
            &vm("shared", "volumes: [{type: volume/nfs, size: 1g}]"),
        ],
    );
    assert_eq!(moved(&mut rig), ["shared".to_owned()].into());
}

#[test]
fn real_use_counts_beside_what_is_reserved() {
    let mut rig = Rig::new(2);
    rig.fill_hv1("a", "", &[&vm("busy", "count: 2")]);
    rig.apply("b", &[&vm("idle", "count: 2")]).unwrap();
    rig.settle();
    assert_eq!((counts(&rig), moved(&mut rig).len()), (vec![2, 2], 0));
    // The hosts have two real CPUs each.
    let mut measured = Measurements::default();
    measured
        .hosts
        .extend(rig.cluster.nodes().map(|node| (node.id, RealUse { millicores: 2000.0, memory: 8e9 })));
    measured.vms.extend(
        ["vm/busy-1", "vm/busy-2"]
            .map(|path| (rig.get(path).id, RealUse { millicores: 1000.0, memory: 0.0 })),
    );
    let moves = rebalance(&mut rig, &measured, true);
    assert_eq!(moves.iter().filter(|own| own.starts_with("busy")).count(), 1, "{moves:?}");
}

#[test]
fn no_rule_and_no_preference_is_given_up() {
    let preferring = affinity(&format!(
        "vmAffinity: {{preferred: [{{weight: 1, vmAffinityTerm: {}}}]}}",
        term("db", HOST)
    ));
    let db = vm("db", "labels: {app: db}");
    let cases: [(&str, &[&str], &[&str]); 6] = [
        ("", &[&vm("v", "count: 4, annotations: {nodeName: hv1}")], &[]),
        ("", &[&db, &vm("v", &format!("count: 3, {}", near("db", HOST)))], &[]),
        ("", &[&db, &vm("v", &format!("count: 3, {preferring}"))], &[]),
        ("gpu:PreferNoSchedule", &[&vm("v", "count: 4")], &[]),
        ("cordon", &[&vm("v", "count: 4")], &[]),
        ("", &[&vm("v", &format!("count: 3, {}", apart("other", HOST))), &vm("free", "")], &["free"]),
    ];
    for (mark, vms, expected) in cases {
        let mut rig = Rig::new(2);
        rig.apply_annotated(
            "other",
            "nodeName: hv2",
            &["{type: vm, name: other, vcpus: 1, memory: 32m, labels: {app: other}}"],
        )
        .unwrap();
        rig.fill_hv1("a", "", vms);
        [mark].iter().filter(|mark| !mark.is_empty()).for_each(|mark| rig.mark("hv2", mark));
        assert_eq!(Vec::from_iter(moved(&mut rig)), expected, "{vms:?}");
    }
    let mut rig = Rig::new(2);
    rig.fill_hv1("pair", "same_host: true", &[&vm("pair", "count: 2")]);
    rig.fill_hv1("fixed", "nodeName: hv1", &[&vm("fixed", "count: 3")]);
    assert_eq!(Vec::from_iter(moved(&mut rig)), ["pair-1", "pair-2"]);
}

#[test]
fn with_noisy_measurements_it_comes_to_rest_and_no_vm_goes_back() {
    let mut total = 0;
    for seed in 0..25 {
        let mut random = StdRng::seed_from_u64(seed);
        let mut rig = Rig::new(4);
        for number in 0..random.random_range(4..12) {
            let size = format!("memory: {}m", random.random_range(1..8) * 256);
            rig.apply(&format!("r{number}"), &[&vm(&format!("v{number}"), &size)]).unwrap();
            rig.mark(
                &format!("hv{}", random.random_range(2..=4)),
                ["cordon", "cordon", "uncordon"][random.random_range(0..3)],
            );
        }
        (1..=4).for_each(|number| rig.mark(&format!("hv{number}"), "uncordon"));
        rig.settle();
        let usual: Vec<_> =
            rig.cluster.of_kind(Kind::Vm).map(|vm| (vm.id, random.random_range(0.0..950.0f32))).collect();
        let place = |rig: &Rig| {
            Vec::from_iter(
                rig.cluster
                    .of_kind(Kind::Vm)
                    .map(|vm| (vm.name.clone(), rig.cluster.node_name(vm.node.unwrap()))),
            )
        };
        let mut visited: BTreeSet<_> = place(&rig).iter().map(|(vm, node)| format!("{vm}>{node}")).collect();
        for round in 0..12 {
            let noisy = |(vm, usual): &(_, f32)| {
                (*vm, RealUse { millicores: usual + random.random_range(0.0..50.0), memory: 0.0 })
            };
            let measured = Measurements { vms: usual.iter().map(noisy).collect(), ..Measurements::default() };
            for made in rebalance(&mut rig, &measured, false) {
                assert!(visited.insert(made.clone()), "seed {seed}: {made} again, in round {round}");
                total += 1;
            }
            finish_moves(&mut rig);
        }
    }
    assert!(total > 25, "{total}");
}
