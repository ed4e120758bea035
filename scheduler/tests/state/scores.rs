//! Which of the feasible nodes is taken.

use hostler_model::placement::Strategy;
use hostler_model::value::ByteSize;
use hostler_scheduler::Command;

use crate::harness::{HOST, Rig, affinity, join_request, term, vm};

/// The number of the node of each VM that `extra` makes.
fn chosen(rig: &mut Rig, extra: &str) -> String {
    let plan = rig.plan(&format!("spec: [{}]", vm("new", extra))).unwrap();
    plan.vms.iter().map(|vm| &vm.node.as_ref().unwrap().as_str()[2..]).collect()
}

fn resident(rig: &mut Rig, name: &str, node: &str, extra: &str) {
    rig.apply_annotated(name, &format!("nodeName: {node}"), &[&vm(name, extra)]).unwrap();
}

fn prefer_nodes(wishes: &[(u8, &str)]) -> String {
    let stream = |(weight, key): &(u8, &str)| {
        format!("{{weight: {weight}, preference: {{matchExpressions: [{{key: {key}, operator: Exists}}]}}}}")
    };
    format!("nodeAffinity: {{preferred: [{}]}}", Vec::from_iter(wishes.iter().map(stream)).join(", "))
}

fn prefer_vms(kind: &str, weight: u8, app: &str, key: &str) -> String {
    format!("{kind}: {{preferred: [{{weight: {weight}, podAffinityTerm: {}}}]}}", term(app, key))
}

#[test]
fn spread_takes_the_emptiest_and_pack_the_fullest() {
    let mut rig = Rig::new(3);
    resident(&mut rig, "old", "hv2", "count: 5");
    assert_eq!(chosen(&mut rig, "count: 5"), "13131");
    rig.execute(Command::Configure(&hostler_scheduler::Config {
        placement: Strategy::Pack,
        ..Default::default()
    }))
    .unwrap();
    assert_eq!(chosen(&mut rig, "count: 5"), "22211");
}

#[test]
fn a_lone_vm_follows_every_change_of_room_since_the_last_one() {
    let mut rig = Rig::new(3);
    assert_eq!(chosen(&mut rig, ""), "1");
    resident(&mut rig, "a", "hv1", "");
    assert_eq!(chosen(&mut rig, ""), "2");
    rig.set_facts("hv3", |facts| facts.capacity.memory = ByteSize::gib(64));
    assert_eq!(chosen(&mut rig, ""), "3");
    rig.set_facts("hv3", |facts| facts.capacity.cpus = 0);
    assert_eq!(chosen(&mut rig, ""), "2");
    rig.delete(&["vm/a"]).unwrap();
    rig.settle();
    assert_eq!(chosen(&mut rig, ""), "1");
    resident(&mut rig, "b", "hv2", "");
    rig.execute(Command::Configure(&hostler_scheduler::Config {
        placement: Strategy::Pack,
        ..Default::default()
    }))
    .unwrap();
    assert_eq!(chosen(&mut rig, ""), "2");
}

#[test]
fn room_is_a_share_of_the_node_and_a_volume_counts_the_disk() {
    let mut rig = Rig::new(3);
    rig.set_facts("hv2", |facts| facts.capacity.memory = ByteSize::gib(64));
    rig.set_facts("hv3", |facts| facts.capacity.disk = ByteSize::gib(500));
    assert_eq!(chosen(&mut rig, ""), "2");
    rig.apply("v", &["{type: volume, name: v, size: 10g}"]).unwrap();
    assert_eq!(rig.node_of("volume/v"), Some("hv3"));
}

#[test]
fn a_tie_goes_to_the_first_name_in_whatever_order_the_nodes_joined() {
    for names in [["hv10", "hv9", "hv11"], ["hv11", "hv10", "hv9"]] {
        let mut rig = Rig::new(0);
        names.into_iter().for_each(|name| rig.add_node(&join_request(name)));
        assert_eq!(chosen(&mut rig, "count: 3"), "91011");
    }
}

#[test]
fn preferences_add_up_and_outweigh_room_but_never_filter() {
    let mut rig = Rig::marked(&["", "ssd= fast=", "gpu="]);
    resident(&mut rig, "old", "hv2", "count: 6");
    for (wishes, count, expected) in [
        (&[(1, "ssd")][..], 3, "221"),
        (&[(30, "ssd"), (50, "gpu")], 1, "3"),
        (&[(30, "ssd"), (30, "fast"), (50, "gpu")], 3, "223"),
        (&[(100, "nowhere")], 1, "1"),
    ] {
        assert_eq!(
            chosen(&mut rig, &format!("count: {count}, {}", affinity(&prefer_nodes(wishes)))),
            expected,
            "{wishes:?}"
        );
    }
}

#[test]
fn preferences_about_vms_count_each_neighbour_in_the_domain_and_work_both_ways() {
    let mut rig = Rig::marked(&["zone=a", "zone=a", "zone=b gpu=", "zone=b"]);
    resident(
        &mut rig,
        "one",
        "hv1",
        &format!("labels: {{app: db}}, {}", affinity(&prefer_vms("vmAntiAffinity", 5, "noisy", "zone"))),
    );
    resident(&mut rig, "two", "hv4", "count: 2, labels: {app: db}");
    resident(&mut rig, "fan", "hv4", &affinity(&prefer_vms("vmAffinity", 5, "star", HOST)));
    let own_kind =
        |kind| format!("count: 4, labels: {{app: web}}, {}", affinity(&prefer_vms(kind, 1, "web", "zone")));
    for (extra, expected) in [
        (String::new(), "2"),
        (affinity(&prefer_vms("vmAffinity", 1, "db", HOST)), "4"),
        (affinity(&prefer_vms("podAffinity", 1, "db", "zone")), "3"),
        (affinity(&prefer_vms("vmAntiAffinity", 1, "db", "zone")), "2"),
        (
            affinity(&format!(
                "{}, {}",
                prefer_vms("vmAntiAffinity", 10, "db", "zone"),
                prefer_nodes(&[(11, "gpu")])
            )),
            "3",
        ),
        ("labels: {app: noisy}".to_owned(), "3"),
        ("labels: {app: star}".to_owned(), "4"),
        (own_kind("vmAffinity"), "2121"),
        (own_kind("vmAntiAffinity"), "2313"),
    ] {
        assert_eq!(chosen(&mut rig, &extra), expected, "{extra}");
    }
}

#[test]
fn a_soft_taint_outweighs_all_else_unless_it_is_tolerated_and_never_filters() {
    let control_plane = "node-role.kubernetes.io/control-plane:PreferNoSchedule";
    let mut rig = Rig::marked(&[&format!("{control_plane} old:PreferNoSchedule ssd="), control_plane, ""]);
    resident(&mut rig, "old", "hv3", "count: 7");
    let tolerating = |key| format!("annotations: {{tolerations: [{{key: {key}, operator: Exists}}]}}");
    for (extra, expected) in [
        ("count: 10".to_owned(), "3222222221"),
        (affinity(&prefer_nodes(&[(100, "ssd")])), "3"),
        (tolerating("node-role.kubernetes.io/master"), "2"),
        (tolerating("''"), "1"),
    ] {
        assert_eq!(chosen(&mut rig, &extra), expected, "{extra}");
    }
}
