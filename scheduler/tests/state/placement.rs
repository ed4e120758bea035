//! Where things go, and why they wait.

use hostler_api::wire::{JoinRequest, Report};
use hostler_model::value::ByteSize;
use hostler_scheduler::state::Command;

use crate::harness::{Rig, join_request, vm};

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
fn each_filter_gives_its_reason() {
    type Prepare = fn(&mut Rig);
    fn reporting(rig: &mut Rig, edit: fn(&mut Report)) {
        let mut report = rig.obedient_report("hv1");
        edit(&mut report);
        rig.report("hv1", &report);
    }
    const NAT: &str = "{type: network/nat, name: NAME, subnets: [{cidr: 10.1.0.0/24}]}";
    let cases: [(Prepare, &str, &str); 10] = [
        (|_| {}, "firmware: uefi", "no UEFI firmware"),
        (|_| {}, "count: 9, memory: 64m", "not enough CPUs"),
        (|_| {}, "volumes: [{size: 101g}]", "not enough disk"),
        (|_| {}, "arch: aarch64", "architecture is not arm64"),
        (|_| {}, "annotations: {nodeSelector: {disk: ssd}}", "nodeSelector disk=ssd"),
        (
            |rig| reporting(rig, |report| report.facts.unreserved_use.memory = ByteSize::gib(8)),
            "",
            "not enough memory",
        ),
        (|rig| reporting(rig, |report| report.problem = Some("no KVM".into())), "", "not ready: no KVM"),
        (|rig| drop(rig.execute(Command::Silent { node: rig.node("hv1").id })), "", "unreachable"),
        (
            |rig| drop(rig.apply("s", &["{type: share, name: nas, path: /mnt}"])),
            "volumes: [{type: volume/nfs, size: 1g}]",
            "share \"nas\" is not usable",
        ),
        (
            |rig| {
                drop(rig.apply(
                    "n",
                    &[
                        &NAT.replace("NAME", "a"),
                        &NAT.replace("NAME", "b"),
                        &vm("first", "nics: [{network: a}]"),
                    ],
                ))
            },
            "nics: [{network: b}]",
            "NAT network \"b\" would share a node and a subnet",
        ),
    ];
    for (prepare, extra, reason) in cases {
        let mut rig = Rig::new(1);
        prepare(&mut rig);
        let waiting = rig.apply("a", &[&vm("web", extra)]).unwrap().waiting.concat();
        assert!(waiting.contains(reason), "{reason}: {waiting}");
    }
}

#[test]
fn a_toleration_opens_a_tainted_node_and_a_soft_taint_only_ranks_it_last() {
    let mut rig = Rig::new(0);
    rig.add_node(&JoinRequest {
        taints: vec!["gpu=true:NoSchedule".parse().unwrap()],
        ..join_request("hv1")
    });
    rig.add_node(&JoinRequest {
        taints: vec!["old:PreferNoSchedule".parse().unwrap()],
        ..join_request("hv2")
    });
    rig.apply("plain", &[&vm("plain", "")]).unwrap();
    rig.apply_annotated("gpu", "tolerations: [{key: gpu, value: 'true'}]", &[&vm("gpu", "count: 3")])
        .unwrap();
    assert_eq!(
        ["vm/plain", "vm/gpu-1", "vm/gpu-3"].map(|path| rig.node_of(path)),
        [Some("hv2"), Some("hv1"), Some("hv1")]
    );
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
    (trunked.facts.uplink, trunked.facts.allowed_vlans) = (Some("eno1".into()), "100-199".parse().unwrap());
    rig.add_node(&trunked);
    let mut on_vlan = |id: u16| {
        let network = format!("{{type: network/vlan, name: n, parameters: {{vlan_id: {id}}}}}");
        rig.apply("a", &[&network, &vm("web", "nics: [{network: n}]")])
    };
    let waiting = on_vlan(200).unwrap().waiting.concat();
    assert!(waiting.contains("no `uplink`") && waiting.contains("VLAN 200 is not among"), "{waiting}");
    assert!(on_vlan(100).unwrap().waiting.is_empty());
    assert!(on_vlan(200).unwrap_err().detail.contains("on node hv2, VLAN 200"));
}
