//! What a project may use of the cluster.

use hostler_api::wire::ErrorCode::{Forbidden, Invalid, NotFound, Refused};
use hostler_api::wire::{ApiError, Outcome};
use hostler_model::capability::{Capabilities, Capability};
use hostler_scheduler::Command;

use crate::harness::{HOST, NETWORK, Rig, apart, assert_refused, near, operator_of, vm};

fn in_dev(rig: &mut Rig, resources: &[&str]) -> Result<Outcome, ApiError> {
    rig.within("dev", |rig| rig.apply("own", resources))
}

fn with_dev(nodes: usize, fields: &str) -> Rig {
    let mut rig = Rig::new(nodes);
    rig.add_share();
    rig.apply("net", &[NETWORK]).unwrap();
    rig.set_project("dev", fields);
    rig
}

#[test]
fn each_privilege_is_refused_until_an_admin_grants_it() {
    const NAT: &str = "{type: network/nat, name: nat, subnets: [{cidr: 10.9.0.0/24}]}";
    let nic = |fields: &str| format!("{{type: nic, name: a, network: net, {fields}}}");
    for (resources, before, grant, cause) in [
        (nic(""), "", "networks: [net]", "that project \"dev\" may use"),
        ("{type: volume/nfs, name: a, size: 1g}".to_owned(), "", "shares: [nas]", "may use no share"),
        (
            "{type: network/vlan, name: a, parameters: {vlan_id: 7}}".to_owned(),
            "vlans: 8-9",
            "vlans: 5-7",
            "use VLAN 7",
        ),
        (NAT.replace("10.9", "198.51"), "", "nat_subnets: [198.51.0.0/16]", "have a NAT network in"),
        (
            format!("{NAT}, {}", vm("a", "nics: [{network: nat}], ports: [{host: 8080, guest: 80}]")),
            "host_ports: [80]",
            "host_ports: [8000-8099]",
            "forward host port 8080",
        ),
        (vm("a", "devices: {gpu: 1}"), "", "devices: [gpu]", "the class gpu"),
        (
            vm("a", "annotations: {tolerations: [{key: db, operator: Exists}]}"),
            "",
            "tolerations: [db]",
            "the taint db",
        ),
        (
            vm("a", "annotations: {tolerations: [{operator: Exists}]}"),
            "tolerations: [db]",
            "tolerations: ['*']",
            "every taint",
        ),
        (
            nic("anti_spoofing: false"),
            "networks: [net]",
            "networks: [net], allow_spoofing: true",
            "anti_spoofing",
        ),
        (
            nic("hw_addr: '02:00:00:00:00:01'"),
            "networks: [net]",
            "networks: [net], allow_spoofing: true",
            "MAC address",
        ),
        (
            nic("hw_addr: '52:54:00:00:00:01'"),
            "networks: [net]",
            "networks: [net], allow_spoofing: true",
            "MAC address",
        ),
    ] {
        let mut rig = with_dev(1, before);
        let refusal = in_dev(&mut rig, &[&resources]).expect_err(&resources);
        assert!(refusal.detail.contains(cause), "{refusal:?}");
        rig.set_project("dev", grant);
        in_dev(&mut rig, &[&resources]).expect(&resources);
    }
}

#[test]
fn a_nic_does_not_bring_a_foreign_mac_address_from_its_own_network() {
    let mut rig = with_dev(1, "networks: [net]");
    let own = "{type: network/vxlan, name: own, parameters: {vni: 6}}";
    in_dev(&mut rig, &[own, "{type: nic, name: a, network: own, hw_addr: '02:00:00:00:00:01'}"]).unwrap();
    assert_refused(
        in_dev(&mut rig, &[own, "{type: nic, name: a, network: net}"]),
        Forbidden,
        "02:00:00:00:00:01",
    );
}

#[test]
fn no_id_can_be_chosen_that_gives_a_network_the_bridge_of_another() {
    let network = |end: &str, vni: u8| {
        format!("{{type: network/vxlan, id: 5d1e0000-0000-4000-{end}, parameters: {{vni: {vni}}}}}")
    };
    let mut rig = with_dev(1, "");
    rig.apply("victim", &[&network("cf36-08050fb468d4", 6)]).unwrap();
    assert_refused(in_dev(&mut rig, &[&network("525e-5e76c202b65b", 7)]), Invalid, "the same link");
}

#[test]
fn a_grant_that_is_taken_back_stops_nothing_and_allows_no_more() {
    let mut rig = with_dev(1, "networks: [net], shares: [nas], devices: [gpu], tolerations: [db]");
    rig.set_facts("hv1", |facts| facts.devices = [("gpu".to_owned(), 4)].into());
    let web = |more: &str| {
        vm(
            "web",
            &format!(
                "nics: [{{network: net}}], volumes: [{{type: volume/nfs, share: nas, size: 1g}}], {more}"
            ),
        )
    };
    let apply = |rig: &mut Rig, resources: &[&str]| {
        rig.within("dev", |rig| {
            rig.apply_annotated("own", "tolerations: [{key: db, operator: Exists}]", resources)
        })
    };
    apply(&mut rig, &[&web("devices: {gpu: 1}")]).unwrap();
    rig.settle();
    rig.set_project("dev", "");
    apply(&mut rig, &[&web("devices: {gpu: 1}, memory: 2g")]).unwrap();
    assert_refused(apply(&mut rig, &[&web("devices: {gpu: 2}")]), Forbidden, "the class gpu");
    assert_refused(apply(&mut rig, &[&web("devices: {gpu: 1}"), &vm("more", "")]), Forbidden, "the taint db");
    assert_refused(in_dev(&mut rig, &["{type: nic, name: more, network: net}"]), Invalid, "may use");
}

#[test]
fn a_project_keeps_to_its_nodes_and_is_told_of_no_other() {
    let mut rig = Rig::marked(&["pool=prod", "pool=dev", "pool=prod"]);
    rig.set_project("dev", "nodeSelector: {pool: dev}");
    in_dev(&mut rig, &[&vm("web", "count: 3")]).unwrap();
    rig.settle();
    assert_eq!([1, 2, 3].map(|number| rig.node_of(&format!("dev:vm/web-{number}"))), [Some("hv2"); 3]);
    assert_refused(
        rig.within("dev", |rig| rig.migrate("web-1", Some("hv1"))),
        NotFound,
        "no node \"hv1\" that project",
    );
    assert_eq!(
        rig.within("dev", |rig| rig.apply_annotated("pin", "nodeName: hv1", &[&vm("pin", "")]))
            .unwrap()
            .waiting
            .len(),
        1
    );
}

#[test]
fn affinity_looks_only_at_the_vms_of_its_own_project() {
    let mut rig = with_dev(1, "");
    rig.apply("own", &[&vm("web", &format!("labels: {{app: web}}, {}", apart("web", HOST)))]).unwrap();
    let outcome = rig.within("dev", |rig| rig.apply("near", &[&vm("near", &near("web", HOST))])).unwrap();
    assert_eq!(outcome.waiting.len(), 1);
    in_dev(&mut rig, &[&vm("web", &format!("labels: {{app: web}}, {}", apart("web", HOST)))]).unwrap();
    assert_eq!(["vm/web", "dev:vm/web", "dev:vm/near"].map(|path| rig.node_of(path)), [Some("hv1"); 3]);
}

#[test]
fn an_agent_that_knows_no_projects_is_given_nothing_of_one() {
    let mut rig = Rig::with_capabilities(1, Capabilities::all() - Capability::Projects.into());
    rig.set_project("dev", "");
    assert!(in_dev(&mut rig, &[&vm("web", "")]).unwrap().waiting[0].contains("projects"));
}

#[test]
fn a_project_is_deleted_only_when_nothing_is_left_of_it() {
    let mut rig = with_dev(1, "");
    let user = operator_of("dev");
    rig.execute(Command::CreateUser(&user)).unwrap();
    in_dev(&mut rig, &["{type: volume, name: data, size: 1g}"]).unwrap();
    rig.settle();
    assert_refused(rig.delete(&["project/dev"]), Refused, "request \"own\"");
    rig.within("dev", |rig| rig.delete(&["volume/data"])).unwrap();
    rig.settle();
    assert_refused(rig.delete(&["project/dev"]), Refused, "in the trash");
    rig.within("dev", |rig| rig.delete(&["trash/"])).unwrap();
    assert_refused(rig.delete(&["project/dev"]), Refused, "user \"of-dev\"");
    rig.execute(Command::RevokeUser(&user.name)).unwrap();
    rig.delete(&["project/dev"]).unwrap();
}
