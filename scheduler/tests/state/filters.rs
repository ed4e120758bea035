//! Each filter: which nodes it leaves, and the reason that it gives for the others.

use hostler_api::wire::Report;
use hostler_model::kinds::{HostPort, Protocol};
use hostler_model::node::Facts;
use hostler_model::value::{Arch, ByteSize};
use hostler_scheduler::Command;

use crate::harness::{HOST, Rig, affinity, apart, near, term, vm};

/// `feasible` are the numbers of the nodes that take a VM with `extra`. Each other gives a reason with `reason` in it.
#[track_caller]
fn check(rig: &mut Rig, extra: &str, feasible: &str, reason: &str) {
    let plan = rig.plan(&format!("spec: [{}]", vm("new", extra))).unwrap();
    let planned = &plan.vms[0];
    let numbers: String = planned.feasible.iter().map(|name| &name.as_str()[2..]).collect();
    assert_eq!(numbers, feasible, "{extra}: {plan:#?}");
    assert!(planned.rejected.values().all(|said| said.contains(reason)), "{extra}: {plan:#?}");
    assert_eq!(planned.feasible.len() + planned.rejected.len(), rig.cluster.nodes().count());
    assert_eq!(
        planned.node.as_ref().is_some_and(|node| planned.feasible.contains(node)),
        !feasible.is_empty(),
        "{extra}"
    );
    assert_eq!(plan.placed, !feasible.is_empty());
}

fn resident(rig: &mut Rig, name: &str, node: &str, extra: &str) {
    assert!(
        rig.apply_annotated(name, &format!("nodeName: {node}"), &[&vm(name, extra)])
            .unwrap()
            .waiting
            .is_empty()
    );
}

#[test]
fn a_node_that_is_not_ready_or_is_cordoned_takes_nothing_whatever_is_tolerated() {
    type Prepare = fn(&mut Rig);
    let cases: [(Prepare, &str); 3] = [
        (
            |rig| rig.report("hv1", &Report { problem: Some("no KVM".into()), ..rig.obedient_report("hv1") }),
            "not ready: no KVM",
        ),
        (|rig| drop(rig.execute(Command::Silent { node: rig.node("hv1").id })), "unreachable"),
        (|rig| rig.mark("hv1", "cordon"), "cordoned"),
    ];
    for (prepare, reason) in cases {
        let mut rig = Rig::new(2);
        prepare(&mut rig);
        check(&mut rig, "annotations: {tolerations: [{operator: Exists}]}", "2", reason);
        check(&mut rig, "annotations: {nodeName: hv1}", "", "");
    }
}

#[test]
fn a_name_or_an_id_leaves_one_node() {
    let mut rig = Rig::new(3);
    let id = rig.node("hv3").id;
    check(&mut rig, "annotations: {nodeName: hv2}", "2", "nodeName asks for hv2");
    check(&mut rig, &format!("annotations: {{host_id: {id}}}"), "3", "host_id asks for");
    check(&mut rig, &format!("annotations: {{host_id: {id}, nodeName: hv2}}"), "", "asks for");
}

#[test]
fn what_a_node_reports_decides() {
    type Edit = fn(&mut Facts);
    let on = |network: &str| format!("nics: [{{network: {network}}}]");
    let port = format!("{}, ports: [{{host: 22, guest: 22}}]", on("nat"));
    let cases: [(Edit, &str, &str, &str); 17] = [
        (|facts| facts.capacity.cpus = 0, "", "2", "not enough CPUs (needs 1; 0 is free)"),
        (|facts| facts.capacity.memory = ByteSize::gib(9), "memory: 9g", "1", "not enough memory"),
        (|facts| facts.unreserved_use.memory = ByteSize::mib(1), "memory: 8g", "2", "not enough memory"),
        (
            |facts| facts.capacity.disk = ByteSize::gib(5),
            "volumes: [{size: 3g}, {size: 3g}]",
            "2",
            "not enough disk",
        ),
        (|facts| facts.arch = Arch::Arm64, "", "2", "architecture is not amd64"),
        (|facts| facts.arch = Arch::Arm64, "arch: aarch64", "1", "architecture is not arm64"),
        (|facts| facts.uefi = true, "firmware: uefi", "1", "no UEFI firmware"),
        (
            |facts| facts.images.clear(),
            "volumes: [{size: 1g, image: a.qcow2}]",
            "2",
            "image a.qcow2 is not in",
        ),
        (|facts| facts.uplink = None, &on("vlan"), "2", "no `uplink`"),
        (|facts| facts.allowed_vlans = "11-99".parse().unwrap(), &on("vlan"), "2", "VLAN 10 is not among"),
        (|facts| facts.host_vlans = "10".parse().unwrap(), &on("vlan"), "2", "VLAN 10 is the host's own"),
        (
            |facts| facts.mtus.vlan = Some(1500),
            &on("vlan"),
            "2",
            "needs an MTU of 9000, and the link carries 1500",
        ),
        (|facts| facts.mtus.vxlan = Some(1449), &on("vxlan"), "2", "needs an MTU of 1450"),
        (|facts| facts.address = None, &on("vxlan"), "2", "no `address`"),
        (|facts| facts.bridges.clear(), &on("flat"), "2", "the host has no bridge br0"),
        (|facts| facts.mtus.flat = [("br0".into(), 1500)].into(), &on("flat"), "2", "needs an MTU of 4000"),
        (
            |facts| facts.host_ports = [HostPort { number: 22, protocol: Protocol::Tcp }].into(),
            &port,
            "2",
            "listens on port 22/tcp",
        ),
    ];
    for (edit, extra, feasible, reason) in cases {
        let mut rig = Rig::new(2);
        let networks = [
            "{type: network/vlan, name: vlan, mtu: 9000, parameters: {vlan_id: 10}}",
            "{type: network/vxlan, name: vxlan, parameters: {vni: 10}}",
            "{type: network/flat, name: flat, mtu: 4000, parameters: {bridge: br0}}",
            "{type: network/nat, name: nat, subnets: [{cidr: 10.1.0.0/24}]}",
        ];
        rig.apply("networks", &networks).unwrap();
        for node in ["hv1", "hv2"] {
            rig.set_facts(node, |facts| {
                facts.uplink = Some("eno1".into());
                facts.bridges = ["br0".into()].into();
                facts.mtus.vlan = Some(9000);
                facts.mtus.vxlan = Some(1450);
            });
        }
        rig.set_facts("hv1", edit);
        check(&mut rig, extra, feasible, reason);
    }
}

#[test]
fn a_volume_needs_its_node_or_its_share_and_its_image_only_until_it_is_made() {
    let mut rig = Rig::marked(&["rack=a", "rack=a", "rack=b"]);
    rig.apply("nas", &["{type: share, name: nas, path: /mnt, nodeSelector: {rack: a}}"]).unwrap();
    rig.settle();
    rig.apply_annotated("file", "nodeName: hv3", &["{type: volume, name: file, size: 1g}"]).unwrap();
    rig.apply("shared", &["{type: volume/nfs, name: shared, size: 1g, image: a.qcow2}"]).unwrap();
    rig.settle();
    ["hv1", "hv2"].into_iter().for_each(|node| rig.set_facts(node, |facts| facts.images.clear()));
    check(&mut rig, "volumes: [file]", "3", "volume \"file\" is on hv3");
    check(&mut rig, "volumes: [shared]", "12", "share \"nas\" is not usable");
    // It still has the share mounted, and is no longer meant to use it.
    rig.mark("hv1", "rack=b");
    check(&mut rig, "volumes: [shared]", "2", "share \"nas\" is not usable");
    rig.set_facts("hv2", |facts| facts.shares.clear());
    check(&mut rig, "volumes: [shared]", "", "share \"nas\" is not usable");
}

#[test]
fn host_ports_clash_by_number_and_protocol_and_nat_networks_by_subnet() {
    let mut rig = Rig::new(2);
    let nat = |name, cidr| format!("{{type: network/nat, name: {name}, subnets: [{{cidr: {cidr}}}]}}");
    rig.apply("n", &[&nat("a", "10.1.0.0/24"), &nat("b", "10.1.0.0/16"), &nat("c", "10.2.0.0/24")]).unwrap();
    let with = |network, port| format!("nics: [{{network: {network}}}], ports: [{{{port}, guest: 80}}]");
    resident(&mut rig, "old", "hv1", &format!("status: poweroff, {}", with("a", "host: 8080")));
    check(&mut rig, &with("c", "host: 8080"), "2", "host port 8080/tcp is taken");
    check(&mut rig, &with("a", "host: 8080, protocol: udp"), "12", "");
    check(&mut rig, &with("a", "host: 8081"), "12", "");
    check(&mut rig, "nics: [{network: b}]", "2", "NAT network \"a\" is there, and overlaps");
    check(&mut rig, "nics: [{network: b}, {network: a}]", "", "overlaps");
}

#[test]
fn selectors_and_node_affinity_follow_kubernetes() {
    let mut rig = Rig::marked(&["zone=a cores=08", "zone=b cores=16", "zone= cores=many", ""]);
    check(&mut rig, "annotations: {nodeSelector: {zone: a, cores: '08'}}", "1", "nodeSelector");
    check(&mut rig, "annotations: {nodeSelector: {zone: ''}}", "3", "nodeSelector zone= does not match");
    let condition =
        |key, operator, values| format!("{{key: {key}, operator: {operator}, values: [{values}]}}");
    let one = |key, operator, values| format!("{{matchExpressions: [{}]}}", condition(key, operator, values));
    for (terms, feasible) in [
        (one("zone", "In", "a, b"), "12"),
        (one("zone", "NotIn", "a"), "234"),
        (one("zone", "Exists", ""), "123"),
        (one("zone", "DoesNotExist", ""), "4"),
        (one("nowhere", "DoesNotExist", ""), "1234"),
        (one("cores", "Gt", "8"), "2"),
        (one("cores", "Lt", "16"), "1"),
        (format!("{}, {}", one("zone", "In", "a"), one("cores", "Gt", "8")), "12"),
        (
            format!(
                "{{matchExpressions: [{}, {}]}}",
                condition("zone", "Exists", ""),
                condition("cores", "Gt", "0")
            ),
            "12",
        ),
        (format!("{{matchFields: [{}]}}", condition("metadata.name", "NotIn", "hv2")), "134"),
        (one(HOST, "In", "hv4"), "4"),
        ("{}".to_owned(), ""),
    ] {
        check(
            &mut rig,
            &affinity(&format!("nodeAffinity: {{required: {{nodeSelectorTerms: [{terms}]}}}}")),
            feasible,
            "nodeAffinity",
        );
    }
}

#[test]
fn every_hard_taint_needs_a_toleration_and_one_of_master_counts_for_the_control_plane() {
    let control_plane = "node-role.kubernetes.io/control-plane:NoSchedule";
    let mut rig = Rig::marked(&[
        "gpu=a:NoSchedule",
        "gpu=a:NoSchedule gpu:NoExecute",
        "gpu:PreferNoSchedule",
        control_plane,
    ]);
    for (tolerations, feasible) in [
        ("", "3"),
        ("{key: gpu, value: a}", "13"),
        ("{key: gpu}", "3"),
        ("{key: gpu, operator: Exists, effect: NoSchedule}", "13"),
        ("{key: gpu, operator: Exist}", "123"),
        ("{key: gpu, value: a}, {key: gpu, effect: NoExecute, tolerationSeconds: 0}", "123"),
        ("{operator: Exists}", "1234"),
        ("{key: node-role.kubernetes.io/control-plane, effect: NoSchedule}", "34"),
        ("{key: node-role.kubernetes.io/master, effect: NoSchedule}", "34"),
    ] {
        check(
            &mut rig,
            &format!("annotations: {{tolerations: [{tolerations}]}}"),
            feasible,
            "is not tolerated",
        );
    }
}

#[test]
fn affinity_between_vms_follows_kubernetes() {
    let mut rig = Rig::marked(&["zone=a", "zone=a", "zone=b", ""]);
    resident(&mut rig, "db", "hv1", &format!("labels: {{app: db, rev: '1'}}, {}", apart("batch", "zone")));
    resident(&mut rig, "cache", "hv3", "labels: {tier: fast}");
    resident(&mut rig, "stray", "hv4", "labels: {app: stray}");
    let labelled = |app, rules: String| format!("labels: {{app: {app}, rev: '2'}}, {rules}");
    let required = |kind, terms: &str| affinity(&format!("{kind}: {{required: [{terms}]}}"));
    let fast = "{labelSelector: {matchExpressions: [{key: tier, operator: Exists}]}, topologyKey: zone}";
    let by_rev = |field| term("db", "zone").replace("topologyKey", &format!("{field}: [rev], topologyKey"));
    for (extra, feasible, reason) in [
        (near("db", HOST), "1", "vmAffinity: no VM with app=db is on the node"),
        (near("db", "zone"), "12", "vmAffinity"),
        (near("db", "rack"), "", "vmAffinity needs the node label rack"),
        (near("nobody", "zone"), "", "vmAffinity"),
        (apart("db", HOST), "234", "vmAntiAffinity: a VM with app=db is on the node"),
        (apart("db", "zone"), "34", "is in the same zone"),
        (apart("stray", "zone"), "1234", ""),
        (
            "labels: {app: batch}".to_owned(),
            "34",
            "the vmAntiAffinity of a VM in the same zone keeps out any VM with app=batch",
        ),
        // The first of a group, and a later one.
        (labelled("web", near("web", "zone")), "123", "needs the node label zone"),
        (labelled("db", near("db", "zone")), "12", "vmAffinity"),
        (required("podAffinity", fast), "3", "vmAffinity"),
        (required("vmAffinity", &format!("{}, {}", term("db", "zone"), term("db", HOST))), "1", "vmAffinity"),
        // No one VM matches both terms.
        (required("vmAffinity", &format!("{}, {fast}", term("db", "zone"))), "", "vmAffinity"),
        (required("podAntiAffinity", &format!("{}, {fast}", term("db", "zone"))), "4", "vmAntiAffinity"),
        (
            required("vmAntiAffinity", "{labelSelector: {}, topologyKey: zone}"),
            "4",
            "a VM is in the same zone",
        ),
        (required("vmAntiAffinity", "{topologyKey: zone}"), "1234", ""),
        (required("vmAffinity", "{topologyKey: zone}"), "", "without `labelSelector`"),
        (labelled("x", required("vmAntiAffinity", &by_rev("matchLabelKeys"))), "1234", ""),
        (labelled("x", required("vmAntiAffinity", &by_rev("mismatchLabelKeys"))), "34", "app=db,rev!=2"),
    ] {
        check(&mut rig, &extra, feasible, reason);
    }
}
