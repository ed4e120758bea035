//! Where things go, and why they wait.

use hostler_api::wire::{JoinRequest, PlannedVm};
use hostler_scheduler::Command;

use crate::harness::{Rig, apart, join_request, near, vm};

#[test]
fn vms_spread_unless_same_host_binds_them() {
    let mut rig = Rig::new(2);
    rig.apply("a", &[&vm("a", "count: 2")]).unwrap();
    assert_eq!((rig.node_of("vm/a-1"), rig.node_of("vm/a-2")), (Some("hv1"), Some("hv2")));
    rig.apply_annotated(
        "b",
        "same_host: true",
        &[&vm("b", "count: 2"), "{type: volume, name: loose, size: 1g}"],
    )
    .unwrap();
    rig.apply_annotated(
        "b",
        "same_host: true",
        &[&vm("b", "count: 3"), "{type: volume, name: loose, size: 1g}"],
    )
    .unwrap();
    assert!(
        ["vm/b-1", "vm/b-2", "vm/b-3", "volume/loose"].iter().all(|path| rig.node_of(path) == Some("hv1"))
    );
}

#[test]
fn a_named_node_is_used_and_still_goes_through_every_filter() {
    let mut rig = Rig::new(3);
    let id = rig.node("hv3").id;
    rig.apply_annotated("a", "nodeName: hv2", &[&vm("a", "")]).unwrap();
    rig.apply_annotated("b", &format!("host_id: {id}"), &[&vm("b", "")]).unwrap();
    rig.apply_annotated("c", "nodeName: hv2", &[&vm("c", "memory: 8g")]).unwrap();
    assert_eq!(["vm/a", "vm/b", "vm/c"].map(|path| rig.node_of(path)), [Some("hv2"), Some("hv3"), None]);
}

#[test]
fn a_vm_goes_where_its_volume_already_is() {
    let mut rig = Rig::new(2);
    rig.apply_annotated("one", "nodeName: hv1", &["{type: volume, name: one, size: 1g}"]).unwrap();
    rig.apply_annotated(
        "two",
        "nodeName: hv2",
        &["{type: volume, name: two, size: 1g}", &vm("busy", "memory: 6g")],
    )
    .unwrap();
    let torn = rig.apply("a", &[&vm("a", "volumes: [one, two]")]).unwrap();
    assert!(torn.waiting[0].contains("volume \"two\" is on hv2"), "{torn:?}");
    rig.apply("a", &[&vm("a", "volumes: [two]")]).unwrap();
    assert_eq!(rig.node_of("vm/a"), Some("hv2"));
}

#[test]
fn a_request_waits_whole_and_says_why() {
    let mut rig = Rig::new(2);
    rig.add_node(&JoinRequest {
        taints: vec!["gpu=true:NoSchedule".parse().unwrap()],
        ..join_request("hv3")
    });
    rig.apply("fill", &[&vm("x", "memory: 7g"), &vm("y", "memory: 5.5g")]).unwrap();
    let outcome =
        rig.apply("shop", &[&vm("web", "memory: 4g"), &vm("small", "volumes: [{size: 1g}]")]).unwrap();
    let expected = "request \"shop\" is waiting: 0 of 3 nodes fit vm \"web\"
  2 nodes  not enough memory (needs 4 GiB; most free is 2.5 GiB, on hv2)
  1 node   taint gpu=true:NoSchedule is not tolerated";
    assert_eq!(outcome.waiting, [expected]);
    assert_eq!((rig.node_of("vm/small"), rig.node_of("volume/small-disk0")), (None, None));
}

#[test]
fn waiting_requests_are_placed_oldest_first_as_room_appears() {
    let mut rig = Rig::new(1);
    for name in ["running", "older", "newer"] {
        rig.apply(name, &[&vm(name, "memory: 8g")]).unwrap();
    }
    rig.delete(&["vm/running"]).unwrap();
    assert_eq!(rig.node_of("vm/older"), None, "the room is taken until the node says that the VM is gone");
    rig.settle();
    assert_eq!((rig.node_of("vm/older"), rig.node_of("vm/newer")), (Some("hv1"), None));
    rig.add_node(&join_request("hv2"));
    assert_eq!(rig.node_of("vm/newer"), Some("hv2"));
}

#[test]
fn a_vm_on_a_silent_node_can_still_be_updated() {
    let mut rig = Rig::new(1);
    rig.apply("a", &[&vm("web", "")]).unwrap();
    rig.execute(Command::Silent { node: rig.node("hv1").id }).unwrap();
    assert!(
        rig.apply("a", &[&vm("web", "status: poweroff, volumes: [{size: 1g}]")]).unwrap().waiting.is_empty()
    );
    assert_eq!(rig.node_of("volume/web-disk0"), Some("hv1"));
}

#[test]
fn a_vlan_needs_an_uplink_and_a_node_that_allows_it_also_when_its_id_changes() {
    let mut rig = Rig::new(1);
    let mut trunked = join_request("hv2");
    trunked.facts.uplink = Some("eno1".into());
    trunked.facts.allowed_vlans = "100-199".parse().unwrap();
    rig.add_node(&trunked);
    let mut on_vlan = |id: u16| {
        let network = format!("{{type: network/vlan, name: n, parameters: {{vlan_id: {id}}}}}");
        rig.apply("a", &[&network, &vm("web", "nics: [{network: n}]")])
    };
    let waiting = on_vlan(200).unwrap().waiting.concat();
    assert!(waiting.contains("no `uplink`"), "{waiting}");
    assert!(waiting.contains("VLAN 200 is not among"), "{waiting}");
    assert!(on_vlan(100).unwrap().waiting.is_empty());
    assert!(on_vlan(200).unwrap_err().detail.contains("on node hv2, VLAN 200"));
}

#[test]
fn each_relevant_change_lets_a_waiting_request_in() {
    type Change = fn(&mut Rig);
    let (near_db, labelled) = (near("db", "zone"), "labels: {app: web}");
    let wary = format!("labels: {{app: db}}, {}", apart("web", "zone"));
    let cases: [(&str, &str, &str, Change); 8] = [
        ("", "", "annotations: {nodeSelector: {disk: ssd}}", |rig| rig.mark("hv1", "disk=ssd")),
        ("cordon", "", "", |rig| rig.mark("hv1", "uncordon")),
        ("", "", "volumes: [{size: 1g, image: b}]", |rig| {
            rig.set_facts("hv1", |facts| facts.images.extend(["b".into()]))
        }),
        ("zone=a", "", &near_db, |rig| drop(rig.apply("db", &[&vm("db", "labels: {app: db}")]))),
        ("zone=a", "", &near_db, |rig| drop(rig.apply("old", &[&vm("old", "labels: {app: db}")]))),
        ("zone=a", &wary, labelled, |rig| drop(rig.apply("old", &[&vm("old", "")]))),
        ("zone=a", &wary, labelled, |rig| rig.mark("hv1", "zone-")),
        ("", "memory: 8g", "", |rig| drop(rig.apply("old", &[&vm("old", "")]))),
    ];
    for (marks, resident, extra, change) in cases {
        let mut rig = Rig::new(1);
        rig.apply("old", &[&vm("old", resident)]).unwrap();
        rig.mark("hv1", marks);
        assert_eq!(rig.apply("web", &[&vm("web", extra)]).unwrap().waiting.len(), 1, "{extra}");
        change(&mut rig);
        assert_eq!(rig.node_of("vm/web"), Some("hv1"), "{marks}; {resident}; {extra}");
    }
}

#[test]
fn a_placed_vm_is_judged_again_only_when_its_rules_change_and_is_not_its_own_neighbour() {
    let mut rig = Rig::marked(&["zone=a", "zone=b"]);
    let web = |count, extra: &str| vm("web", &format!("count: {count}, labels: {{app: web}}, {extra}"));
    rig.apply("a", &[&web(2, "")]).unwrap();
    rig.apply("a", &[&web(2, &apart("web", "zone"))]).unwrap();
    assert!(rig.apply("a", &[&web(3, &apart("web", "zone"))]).unwrap_err().detail.contains("vmAntiAffinity"));

    rig.mark("hv2", "zone=a cordon gpu:NoExecute");
    rig.apply("a", &[&web(2, &format!("status: poweroff, {}", apart("web", "zone")))]).unwrap();
    assert!(rig.apply("a", &[&web(2, "")]).unwrap_err().detail.contains("taint gpu:NoExecute"));
}

#[test]
fn ports_can_be_swapped_but_not_taken_from_a_neighbour() {
    let mut rig = Rig::new(1);
    let mut with = |a: u16, b: u16| {
        let on =
            |name, port| vm(name, &format!("nics: [{{network: nat}}], ports: [{{host: {port}, guest: 80}}]"));
        rig.apply(
            "a",
            &["{type: network/nat, name: nat, subnets: [{cidr: 10.1.0.0/24}]}", &on("a", a), &on("b", b)],
        )
    };
    assert!(with(80, 81).unwrap().waiting.is_empty());
    with(81, 80).unwrap();
    assert!(with(80, 80).unwrap_err().detail.contains("host port 80/tcp is taken"));
    assert_eq!(rig.assignment("hv1").vms.iter().map(|vm| vm.ports[0].host).sum::<u16>(), 161);
}

#[test]
fn a_plan_says_what_would_change_and_be_erased_and_that_an_update_would_not_fit() {
    let mut rig = Rig::new(2);
    rig.apply("a", &[&vm("web", ""), "{type: volume, name: old, size: 1g}"]).unwrap();
    let spec =
        [&*vm("web", ""), &vm("db", "memory: 8g"), "{type: volume, name: old, status: deleted}"].join(", ");
    let plan = rig.plan(&format!("{{id: a, spec: [{spec}]}}")).unwrap();
    assert_eq!(crate::harness::actions(&plan.outcome), "old deleted, db created, web unchanged");
    assert_eq!((plan.placed, plan.erases.concat().as_str()), (true, "volume \"old\" (1 GiB)"));
    let PlannedVm { node, feasible, rejected, .. } = &plan.vms[0];
    assert_eq!((node.as_ref().unwrap().as_str(), feasible.len()), ("hv2", 1));
    assert_eq!(Vec::from_iter(rejected.values()), ["not enough memory (needs 8 GiB; 7 GiB is free)"]);

    let plan = rig.plan(&format!("{{id: a, spec: [{}]}}", vm("web", "memory: 9g"))).unwrap();
    assert!(!plan.placed);
    assert!(plan.outcome.waiting[0].contains("would be refused: not enough memory on node hv1"));
}

#[test]
fn no_request_passes_an_older_one_that_could_have_the_room_even_within_a_file() {
    let mut rig = Rig::marked(&["cordon"]);
    let request = |id: &str| format!("{{id: {id}, spec: [{}]}}", vm(id, "memory: 8g"));
    rig.apply_with(&format!("[{}, {}]", request("z"), request("y")), &Default::default()).unwrap();
    let opening = "{spec: [{type: node, name: hv1, unschedulable: false}]}";
    rig.apply_with(&format!("[{opening}, {}]", request("x")), &Default::default()).unwrap();
    assert_eq!(["vm/z", "vm/y", "vm/x"].map(|path| rig.node_of(path)), [Some("hv1"), None, None]);
}

#[test]
fn a_placed_volume_is_judged_again_when_its_rules_change_and_nothing_is_for_another_tools_annotation() {
    let mut rig = Rig::new(2);
    let (volume, web) = ("{type: volume, name: data, size: 1g}", |rev| {
        vm("web", &format!("annotations: {{a.com/rev: {rev}}}"))
    });
    rig.apply_annotated("data", "nodeName: hv2", &[volume]).unwrap();
    assert!(
        rig.apply_annotated("data", "nodeName: hv1", &[volume]).unwrap_err().detail.contains("is on hv2")
    );

    rig.apply_annotated("web", "same_host: true, a.com/rev: 1", &[&web(1)]).unwrap();
    let by_id =
        volume.replace("1g", "2g").replace("name:", &format!("id: {}, name:", rig.get("volume/data").id));
    assert!(
        rig.apply_annotated("web", "same_host: true", &[&web(1), &by_id])
            .unwrap_err()
            .detail
            .contains("same_host")
    );
    rig.mark("hv1", "gpu:NoSchedule");
    rig.apply_annotated("web", "same_host: true, a.com/rev: 2", &[&web(2)]).unwrap();
}

#[test]
fn a_vm_that_lacks_only_an_image_is_placed_once_another_node_has_made_its_shared_volume() {
    let mut rig = Rig::new(2);
    rig.add_share();
    rig.set_facts("hv2", |facts| facts.images.clear());
    rig.apply("data", &["{type: volume/nfs, name: data, size: 1g, image: a.qcow2}"]).unwrap();
    assert_eq!(
        rig.apply_annotated("web", "nodeName: hv2", &[&vm("web", "volumes: [data]")]).unwrap().waiting.len(),
        1
    );
    rig.obey("hv1");
    assert_eq!(rig.node_of("vm/web"), Some("hv2"));
}
