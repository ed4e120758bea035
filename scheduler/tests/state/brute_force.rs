//! Placement against a second, naive statement of the rules, which tries every node and every order.

use std::collections::BTreeMap;

use hostler_model::value::ByteSize;
use hostler_scheduler::records::Node;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::harness::{HOST, Rig, request_id, term};

const NODES: [&str; 4] = ["hv1", "hv2", "hv3", "hv4"];
const REQUESTS: usize = 5;

/// An app, and a topology key.
type Term = (&'static str, &'static str);

#[derive(Clone, Debug)]
struct Vm {
    cpus: u64,
    gib: u64,
    disk: u64,
    app: &'static str,
    needs_ssd: bool,
    tolerates: bool,
    has_port: bool,
    near: Option<Term>,
    apart: Option<Term>,
}

#[derive(Clone, Debug)]
enum Event {
    /// Adds VMs to a request, which is made if need be.
    Grow(usize, Vec<Vm>),
    Delete(usize),
    Obey(&'static str),
    Mark(&'static str, &'static str),
}

fn is_same_host(request: usize) -> bool {
    request == 0
}

fn vm() -> impl Strategy<Value = Vm> {
    let app = || select(&["a", "b", "c"][..]);
    let term = |chance| prop::option::weighted(chance, (app(), select(&["zone", HOST][..])));
    let flags = [0.2, 0.5, 0.15].map(prop::bool::weighted);
    (1..4u64, 1..5u64, select(&[0, 0, 40][..]), app(), flags, term(0.3), term(0.25)).prop_map(
        |(cpus, gib, disk, app, [needs_ssd, tolerates, has_port], near, apart)| Vm {
            cpus,
            gib,
            disk,
            app,
            needs_ssd,
            tolerates,
            has_port,
            near,
            apart,
        },
    )
}

fn event() -> impl Strategy<Value = Event> {
    let marks = ["zone=a", "zone=b", "zone-", "disk=ssd", "disk-", "gpu:NoSchedule", "cordon", "uncordon"];
    // Equal VMs take other paths than unequal ones.
    let vms = prop::collection::vec((vm(), 1..3usize), 1..4)
        .prop_map(|kinds| kinds.into_iter().flat_map(|(vm, count)| vec![vm; count]).take(4).collect());
    prop_oneof![
        5 => (0..REQUESTS, vms).prop_map(|(request, vms)| Event::Grow(request, vms)),
        2 => (0..REQUESTS).prop_map(Event::Delete),
        3 => select(&NODES[..]).prop_map(Event::Obey),
        2 => (select(&NODES[..]), select(marks.to_vec())).prop_map(|(node, mark)| Event::Mark(node, mark)),
    ]
}

fn text(name: &str, vm: &Vm) -> String {
    let when = |is_so: bool, text: &str| if is_so { format!("{text},") } else { String::new() };
    let required = |kind, rule: Option<Term>| {
        rule.map(|(app, key)| format!("{kind}: {{required: [{}]}},", term(app, key))).unwrap_or_default()
    };
    format!(
        "{{type: vm, name: {name}, vcpus: {}, memory: {}g, labels: {{app: {}}}, {} {} annotations: {{{} {} affinity: {{{} {}}}}}}}",
        vm.cpus,
        vm.gib,
        vm.app,
        when(vm.disk > 0, &format!("volumes: [{{size: {}g}}]", vm.disk)),
        when(vm.has_port, "nics: [{network: nat}], ports: [{host: 80, guest: 80}]"),
        when(vm.needs_ssd, "nodeSelector: {disk: ssd}"),
        when(vm.tolerates, "tolerations: [{key: gpu, operator: Exists}]"),
        required("vmAffinity", vm.near),
        required("vmAntiAffinity", vm.apart),
    )
}

type Seat<'a> = (&'a Vm, &'a Node);

fn together(key: &str, a: &Node, b: &Node) -> bool {
    a.labels.get(key).is_some_and(|value| b.labels.get(key) == Some(value))
}

fn has_company((vm, node): Seat<'_>, others: &[Seat<'_>]) -> bool {
    vm.near
        .is_none_or(|(app, key)| others.iter().any(|(other, at)| other.app == app && together(key, node, at)))
}

/// Kubernetes' filters for one VM, but for an affinity to another app, which waits until all of the request is placed.
fn passes((vm, node): Seat<'_>, others: &[Seat<'_>]) -> bool {
    let here = || others.iter().filter(|(_, at)| at.id == node.id).map(|(other, _)| *other);
    let sum = |of: fn(&Vm) -> u64| here().chain([vm]).map(of).sum::<u64>();
    let repels =
        |a: &Vm, b: &Vm, at| a.apart.is_some_and(|(app, key)| b.app == app && together(key, node, at));
    let capacity = node.facts.capacity;
    !node.unschedulable
        && (vm.tolerates || node.taints.is_empty())
        && (!vm.needs_ssd || node.labels.contains_key("disk"))
        && sum(|vm| vm.cpus) <= capacity.cpus
        && ByteSize::gib(sum(|vm| vm.gib)) <= capacity.memory
        && ByteSize::gib(sum(|vm| vm.disk)) <= capacity.disk
        && sum(|vm| vm.has_port.into()) <= 1
        && !others.iter().any(|(other, at)| repels(vm, other, at) || repels(other, vm, at))
        && vm.near.filter(|(app, _)| *app == vm.app).is_none_or(|(app, key)| {
            let is_first = !others.iter().any(|(other, at)| other.app == app && at.labels.contains_key(key));
            node.labels.contains_key(key) && (is_first || has_company((vm, node), others))
        })
}

/// Whether each VM can take one of its nodes, in some order. Those from `first_new` on in `seated` are of the request.
fn fits<'a>(left: &[(&'a Vm, Vec<&'a Node>)], seated: &mut Vec<Seat<'a>>, first_new: usize) -> bool {
    if left.is_empty() {
        return seated[first_new..].iter().all(|seat| has_company(*seat, seated));
    }
    (0..left.len()).any(|turn| {
        let mut rest = left.to_vec();
        let (vm, nodes) = rest.remove(turn);
        nodes.into_iter().any(|node| {
            passes((vm, node), seated) && {
                seated.push((vm, node));
                let is_found = fits(&rest, seated, first_new);
                seated.pop();
                is_found
            }
        })
    })
}

/// What the test knows of every VM that it has asked for: its request, and its rules.
type Known = BTreeMap<String, (usize, Vm)>;

fn node_of<'a>(rig: &'a Rig, name: &str) -> Option<&'a Node> {
    rig.cluster.node(rig.find(&format!("vm/{name}"))?.node?)
}

fn seats<'a>(rig: &'a Rig, known: &'a Known, is_wanted: impl Fn(&str, usize) -> bool) -> Vec<Seat<'a>> {
    let wanted = known.iter().filter(|(name, (request, _))| is_wanted(name, *request));
    wanted.filter_map(|(name, (_, vm))| Some((vm, node_of(rig, name)?))).collect()
}

fn could_place<'a>(rig: &'a Rig, known: &'a Known, request: usize, vms: &[&'a Vm]) -> bool {
    let mut seated = seats(rig, known, |_, _| true);
    let first_new = seated.len();
    let mut on = |nodes: Vec<&'a Node>| {
        fits(&Vec::from_iter(vms.iter().map(|vm| (*vm, nodes.clone()))), &mut seated, first_new)
    };
    if !is_same_host(request) {
        return on(rig.cluster.nodes().collect());
    }
    let is_staying = |name: &str| rig.find(&format!("vm/{name}")).is_some_and(|vm| !vm.deleting);
    let own = seats(rig, known, |name, owner| owner == request && is_staying(name));
    rig.cluster.nodes().filter(|node| own.iter().all(|(_, at)| at.id == node.id)).any(|node| on(vec![node]))
}

/// Whether the requests that have just been placed can have been so one after another, each within the rules.
fn are_lawful<'a>(requests: &[Vec<Seat<'a>>], seated: &[Seat<'a>]) -> bool {
    requests.is_empty()
        || (0..requests.len()).any(|turn| {
            let mut rest = requests.to_vec();
            let own = rest.remove(turn);
            let fixed: Vec<_> = own.iter().map(|(vm, node)| (*vm, vec![*node])).collect();
            fits(&fixed, &mut seated.to_vec(), seated.len()) && are_lawful(&rest, &[seated, &own].concat())
        })
}

fn check(rig: &Rig, known: &Known, placed_before: &[String]) {
    let is_new = |name: &str| !placed_before.iter().any(|old| old == name);
    let new = (0..REQUESTS).map(|request| seats(rig, known, |name, owner| owner == request && is_new(name)));
    let new: Vec<_> = new.filter(|seats| !seats.is_empty()).collect();
    assert!(are_lawful(&new, &seats(rig, known, |name, _| !is_new(name))), "a rule was broken: {new:#?}");

    for request in 0..REQUESTS {
        let is_staying = |name: &str| rig.find(&format!("vm/{name}")).is_some_and(|vm| !vm.deleting);
        let own: Vec<_> =
            known.iter().filter(|(name, (owner, _))| *owner == request && is_staying(name)).collect();
        let placed: Vec<_> = own.iter().filter_map(|(name, _)| node_of(rig, name)).collect();
        assert!(placed.is_empty() || placed.len() == own.len(), "q{request} is placed in part");
        assert!(!is_same_host(request) || placed.iter().all(|node| node.id == placed[0].id));
        if placed.len() < own.len() {
            let vms: Vec<_> = own.iter().map(|(_, (_, vm))| vm).collect();
            assert!(!could_place(rig, known, request, &vms), "q{request} waits, and could be placed");
        }
    }
}

fn grow(rig: &mut Rig, known: &mut Known, request: usize, mut vms: Vec<Vm>) {
    if is_same_host(request) {
        // On one node, every topology key means the same.
        vms.iter_mut().flat_map(|vm| &mut vm.near).for_each(|(_, key)| *key = "zone");
    }
    let own = rig
        .cluster
        .owned_by(&request_id(&format!("q{request}")))
        .filter(|own| own.vm().is_some() && !own.deleting);
    let mut listed: Vec<_> =
        own.map(|own| (own.name.to_string(), known[own.name.as_str()].1.clone())).collect();
    if listed.len() + vms.len() > 5 {
        return;
    }
    let is_update = listed.iter().any(|(name, _)| node_of(rig, name).is_some());
    let would_fit = could_place(rig, known, request, &Vec::from_iter(&vms));
    let new: Vec<_> = (known.len()..).zip(vms).map(|(number, vm)| (format!("v{number}"), vm)).collect();
    listed.extend(new.clone());

    let spec = Vec::from_iter(listed.iter().map(|(name, vm)| text(name, vm))).join(", ");
    let file =
        format!("{{id: q{request}, annotations: {{same_host: {}}}, spec: [{spec}]}}", is_same_host(request));
    let plan = rig.plan(&file).unwrap();
    let outcome = rig.apply_with(&file, &Default::default());
    assert_eq!(outcome.is_ok(), would_fit || !is_update, "{outcome:?}");
    assert_eq!(plan.placed, outcome.as_ref().is_ok_and(|outcome| outcome.waiting.is_empty()));
    if outcome.is_ok() {
        known.extend(new.into_iter().map(|(name, vm)| (name, (request, vm))));
        for planned in plan.vms {
            assert_eq!(planned.node.as_ref(), node_of(rig, planned.name.as_str()).map(|node| &node.name));
            assert!(planned.node.is_none_or(|node| planned.feasible.contains(&node)));
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_request_is_placed_whole_and_within_the_rules_whenever_brute_force_can_place_it(
        sizes in prop::array::uniform4((2..9u64, 3..9u64)),
        events in prop::collection::vec(event(), 1..16),
    ) {
        let mut rig = Rig::marked(&["zone=a disk=ssd", "zone=a", "zone=b disk=ssd", "zone=b"]);
        rig.apply("nat", &["{type: network/nat, name: nat, subnets: [{cidr: 10.1.0.0/24}]}"]).unwrap();
        for (node, (cpus, gib)) in NODES.into_iter().zip(sizes) {
            rig.set_facts(node, |facts| (facts.capacity.cpus, facts.capacity.memory) = (cpus, ByteSize::gib(gib)));
        }
        let mut known = Known::new();
        for event in events {
            let placed: Vec<_> = known.keys().filter(|name| node_of(&rig, name).is_some()).cloned().collect();
            match event {
                Event::Grow(request, vms) => grow(&mut rig, &mut known, request, vms),
                Event::Delete(request) => drop(rig.delete(&[&format!("request/q{request}")])),
                Event::Obey(node) => rig.obey(node),
                Event::Mark(node, mark) => rig.mark(node, mark),
            }
            check(&rig, &known, &placed);
        }
    }
}
