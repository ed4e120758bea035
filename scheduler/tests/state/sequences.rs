//! What holds after any sequence of commands. Few names are used, so that requests keep colliding.

use std::collections::{BTreeMap, HashSet};

use hostler_api::wire::{ApplyOptions, Erasure};
use hostler_model::assigned::Assignment;
use hostler_model::kinds::Kind;
use hostler_model::node::Capacity;
use hostler_model::value::Id;
use hostler_scheduler::Command;
use hostler_scheduler::records::Resource;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::harness::{NETWORK, Rig, assignment_of, join_request};

const NODES: &[&str] = &["hv1", "hv2", "hv3"];
const TIERS: &[&str] = &["", "tier: web", "tier: db"];
const KINDS: [Kind; 6] = [Kind::Firewall, Kind::Share, Kind::Network, Kind::Volume, Kind::Nic, Kind::Vm];

#[derive(Clone, Debug)]
enum Event {
    Apply {
        file: String,
        prune: bool,
    },
    Delete(String),
    Obey(&'static str),
    Silent(&'static str),
    /// Removes it by force, and joins it again.
    Reinstall(&'static str),
}

fn resource() -> impl Strategy<Value = String> {
    // Stating the id lets a request take a resource over.
    let identity = |kind: u8| {
        (0..3u8, any::<bool>()).prop_map(move |(n, by_id)| {
            let id = if by_id || n == 0 {
                format!("id: 5d1e0000-0000-4000-8000-0000000000{kind}{n},")
            } else {
                String::new()
            };
            format!("{id} name: r{n}")
        })
    };
    let volumes = select(&["", "r0", "r1", "r0, r2", "{size: 30g}", "{type: volume/nfs, size: 1g}"][..]);
    let nics = select(&["", "r0", "r1", "{network: net}"][..]);
    prop_oneof![
        3 => (identity(1), 1..7, volumes, nics, select(TIERS)).prop_map(|(who, memory, volumes, nics, labels)| {
            format!("{{type: vm, {who}, labels: {{{labels}}}, vcpus: 2, memory: {memory}g, volumes: [{volumes}], nics: [{nics}]}}")
        }),
        2 => (identity(2), select(&["file", "nfs"][..]), 1..9).prop_map(|(who, kind, size)| format!("{{type: volume/{kind}, {who}, size: {size}0g}}")),
        2 => (identity(3), select(&["", "10.0.0.1", "10.0.0.2"][..])).prop_map(|(who, ip)| format!("{{type: nic, {who}, network: net, ip_addresses: [{ip}]}}")),
        1 => (identity(1), select(&["vm"][..])).prop_map(|(who, kind)| format!("{{type: {kind}, {who}, status: deleted}}")),
        1 => Just(NETWORK.to_owned()),
        2 => (identity(4), select(TIERS), select(TIERS)).prop_map(|(who, own, peers)| {
            format!("{{type: firewall, {who}, selector: {{{own}}}, ingress: [{{from: [{{selector: {{{peers}}}}}]}}]}}")
        }),
    ]
}

fn event() -> impl Strategy<Value = Event> {
    let annotations = select(&["", "", "same_host: true", "nodeName: hv2"][..]);
    let target = (select(&["request/q", "vm/r", "volume/r", "nic/r", "firewall/r"][..]), 0..3);
    prop_oneof![
        6 => (0..3, annotations, prop::collection::vec(resource(), 1..4), any::<bool>()).prop_map(|(id, annotations, spec, prune)| {
            Event::Apply { file: format!("{{id: q{id}, annotations: {{{annotations}}}, spec: [{}]}}", spec.join(", ")), prune }
        }),
        2 => target.prop_map(|(stem, n)| Event::Delete(format!("{stem}{n}"))),
        3 => select(NODES).prop_map(Event::Obey),
        1 => select(NODES).prop_map(Event::Silent),
        1 => select(NODES).prop_map(Event::Reinstall),
    ]
}

fn resources(rig: &Rig) -> Vec<&Resource> {
    KINDS.iter().flat_map(|kind| rig.cluster.of_kind(*kind)).collect()
}

fn assignments(rig: &Rig) -> BTreeMap<Id, Assignment> {
    rig.cluster
        .nodes()
        .map(|node| (node.id, Assignment { revision: 0, ..assignment_of(&rig.cluster, node) }))
        .collect()
}

fn check_woken(rig: &Rig, before: &BTreeMap<Id, Assignment>) {
    for (node, assignment) in assignments(rig) {
        assert!(before[&node] == assignment || rig.woken.contains(&node), "a node slept through a change");
    }
}

fn check_invariants(rig: &Rig) {
    let (cluster, all) = (&rig.cluster, resources(rig));
    for node in cluster.nodes() {
        let used = all
            .iter()
            .filter(|resource| resource.node == Some(node.id))
            .fold(Capacity::default(), |sum, resource| sum + resource.needs());
        assert_eq!(used - node.facts.capacity, Capacity::default(), "{} is overcommitted", node.name);
    }
    let mut addresses = HashSet::new();
    for resource in &all {
        let request = cluster.request(&resource.owner).expect("every resource has its request");
        assert!(
            resource.addresses().iter().all(|address| addresses.insert(*address)),
            "{resource} shares an address"
        );
        for target in resource.spec().targets() {
            let target = cluster.resource(target).expect("no reference dangles");
            assert!(
                !target.deleting || resource.deleting,
                "{resource} uses {target}, which is being deleted"
            );
            if resource.kind() == Kind::Vm {
                assert_eq!(cluster.users_of(target.id).count(), 1, "{target} is on two VMs");
                assert!(
                    resource.node.is_none() || target.node == resource.node,
                    "{target} is not with {resource}"
                );
            }
        }
        if resource.is_local() && !resource.deleting {
            assert_eq!(
                resource.node.is_none(),
                request.waiting.is_some(),
                "request {} is placed in part",
                request.id
            );
        }
    }
    assert!(cluster.requests().all(|request| cluster.owned_by(&request.id).next().is_some()));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_sequence_breaks_an_invariant_and_all_can_be_deleted(events in prop::collection::vec(event(), 1..30)) {
        let mut rig = Rig::new(NODES.len());
        rig.add_share();
        rig.apply("net", &[NETWORK]).unwrap();
        for event in events {
            let before = assignments(&rig);
            let homes: Vec<_> = resources(&rig).iter().filter(|resource| resource.is_local()).map(|resource| (resource.creation, resource.node)).collect();
            rig.woken.clear();
            match &event {
                Event::Apply { file, prune } => drop(rig.apply_with(file, &ApplyOptions { prune: *prune, erase: Some(Erasure::ANY.into()) })),
                Event::Delete(target) => drop(rig.delete(&[target])),
                Event::Obey(node) => rig.obey(node),
                Event::Reinstall(node) => {
                    rig.remove_node(node, true).unwrap();
                    check_invariants(&rig);
                    check_woken(&rig, &before);
                    rig.add_node(&join_request(node));
                    continue;
                }
                Event::Silent(node) => drop(rig.execute(Command::Silent { node: rig.node(node).id })),
            }
            check_invariants(&rig);
            check_woken(&rig, &before);
            for resource in resources(&rig) {
                let has_moved = homes.iter().any(|(creation, node)| *creation == resource.creation && node.is_some() && *node != resource.node);
                prop_assert!(!has_moved, "{resource} left its node");
            }
        }

        // A volume that is being moved cannot be deleted.
        if resources(&rig).iter().any(|resource| resource.disk_move().is_some()) {
            rig.settle();
        }
        let requests: Vec<_> = rig.cluster.requests().map(|request| format!("request/{}", request.id)).collect();
        rig.delete(&requests.iter().map(String::as_str).collect::<Vec<_>>()).unwrap();
        rig.settle();
        // A deleted share waits for this timer, which erases its trash.
        rig.execute(Command::ExpireTrash).unwrap();
        rig.settle();
        prop_assert_eq!(resources(&rig), Vec::<&Resource>::new());
    }
}
