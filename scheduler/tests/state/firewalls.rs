//! What nodes are told of firewalls and of encryption, and which nodes are given a VM that needs either.

use std::collections::BTreeSet;

use hostler_api::wire::{ErrorCode, Holdings};
use hostler_model::assigned::Carrier;
use hostler_model::capability::{Capabilities, Capability};
use hostler_model::value::OverlayKey;
use hostler_scheduler::{Command, backup};

use crate::harness::{NETWORK, Rig, assert_refused, join_request, vm};

const FIREWALL: &str = "{type: firewall, name: db, selector: {tier: db}, ingress: [{from: [{selector: {tier: web}}], ports: [5432]}]}";

fn tier(name: &str, tier: &str, node: &str, nic: &str) -> String {
    vm(name, &format!("labels: {{tier: {tier}}}, annotations: {{nodeName: {node}}}, nics: [{{{nic}}}]"))
}

fn members(rig: &Rig, node: &str) -> Vec<String> {
    let groups = rig.assignment(node).filtering.groups;
    groups
        .values()
        .flat_map(|by_network| by_network.values())
        .flat_map(|own| own.iter())
        .map(ToString::to_string)
        .collect()
}

fn woken(rig: &Rig) -> BTreeSet<&str> {
    rig.woken.iter().map(|id| rig.cluster.node(*id).unwrap().name.as_str()).collect()
}

/// The database is on hv1, and there is a VM on each other node.
fn site() -> Rig {
    let mut rig = Rig::new(3);
    let on_net = |name, label, node| tier(name, label, node, "network: net");
    rig.apply(
        "site",
        &[
            NETWORK,
            FIREWALL,
            &on_net("db", "db", "hv1"),
            &on_net("x2", "app", "hv2"),
            &on_net("x3", "app", "hv3"),
        ],
    )
    .unwrap();
    rig.settle();
    rig
}

#[test]
fn a_new_or_relabelled_vm_wakes_only_the_nodes_whose_sets_name_it() {
    let mut rig = site();
    for (label, nodes, addresses) in [
        ("app", vec!["hv2"], 0),
        ("web", vec!["hv1", "hv2"], 1),
        ("app", vec!["hv1", "hv2"], 0),
        ("ops", vec!["hv2"], 0),
    ] {
        rig.apply("new", &[&tier("new", label, "hv2", "network: net")]).unwrap();
        assert_eq!(woken(&rig), nodes.into_iter().collect(), "{label}");
        assert_eq!(members(&rig, "hv1").len(), addresses);
    }
    assert!(rig.assignment("hv2").filtering.is_empty());
}

#[test]
fn a_group_holds_only_the_addresses_that_no_other_guest_could_have() {
    let mut rig = site();
    let web = |name, nic: &str| tier(name, "web", "hv2", nic);
    rig.apply(
        "more",
        &[
            "{type: network/vxlan, name: twin, parameters: {vni: 6}, subnets: [{cidr: 10.0.0.0/24}, {cidr: 10.6.0.0/24}]}",
            "{type: network/nat, name: nat, subnets: [{cidr: 10.9.0.0/24}]}",
            &web("near", "network: net, ip_addresses: [10.0.0.10]"),
            &web("forger", "network: net, ip_addresses: [10.0.0.11], anti_spoofing: false"),
            &web("unplugged", "network: net, ip_addresses: [10.0.0.12], status: detached"),
            &web("routed", "network: twin, ip_addresses: [10.0.0.13, 10.6.0.13]"),
            &web("hidden", "network: nat"),
            "{type: network/nat, name: front, subnets: [{cidr: 10.8.0.0/24}]}",
            &tier("db-2", "db", "hv3", "network: front"),
        ],
    )
    .unwrap();
    assert_eq!(members(&rig, "hv1"), ["10.0.0.10", "10.6.0.13"]);
    assert_eq!(members(&rig, "hv3"), [""; 0]);
}

#[test]
fn a_project_cannot_have_so_many_rules_that_they_hold_up_the_others() {
    let mut rig = Rig::new(0);
    rig.set_project("dev", "");
    let peers =
        Vec::from_iter((0..1_000).map(|number| format!("{{selector: {{n: '{number}'}}}}"))).join(", ");
    let firewall = |name| {
        format!(
            "{{type: firewall, name: {name}, selector: {{}}, ingress: [{{from: [{peers}], ports: [1, 1/udp], icmp: true}}]}}"
        )
    };
    rig.within("dev", |rig| {
        rig.apply("a", &[&firewall("a")]).unwrap();
        assert_refused(rig.apply("b", &[&firewall("b")]), ErrorCode::Refused, "6000 pairs");
    });
}

#[test]
fn a_destination_has_the_rules_before_the_guest() {
    let mut rig = Rig::new(2);
    rig.fill_hv1("site", "", &[NETWORK, FIREWALL, &vm("db", "labels: {tier: db}, nics: [{network: net}]")]);
    rig.migrate("db", Some("hv2")).unwrap();
    assert_eq!(rig.assignment("hv2").filtering, rig.assignment("hv1").filtering);
    assert!(!rig.assignment("hv2").filtering.is_empty());
}

#[test]
fn a_node_that_cannot_enforce_is_given_no_guarded_vm_and_starts_none() {
    let mut rig = Rig::with_capabilities(2, Capabilities::all() - Capability::Firewalls.into());
    let db = |name, status: &str| vm(name, &format!("labels: {{tier: db}}, status: {status}"));
    rig.fill_hv1("old", "", &[&db("old", "poweroff")]);
    rig.apply("rules", &[FIREWALL]).unwrap();
    assert_refused(
        rig.apply("old", &[&db("old", "running")]),
        ErrorCode::Refused,
        "node hv1 cannot enforce it",
    );
    assert_refused(rig.migrate("old", Some("hv2")), ErrorCode::Refused, "lacks the capability `firewalls`");
    assert!(
        rig.apply("new", &[&db("new", "running")]).unwrap().waiting[0]
            .contains("lacks the capability `firewalls`")
    );
    rig.delete(&["firewall/db"]).unwrap();
    assert!(rig.node_of("vm/new").is_some());
}

#[test]
fn a_restore_recovers_a_firewall_that_is_newer_than_the_backup() {
    let mut rig = Rig::new(1);
    let file: Vec<u8> = backup::write(&rig.cluster, 0).flat_map(Result::unwrap).collect();
    rig.apply("site", &[NETWORK, FIREWALL, &tier("db", "db", "hv1", "network: net")]).unwrap();
    rig.settle();
    let before = rig.assignment("hv1");
    let heard = [(before.node, Holdings { assignment: Some(before.clone()), ..Holdings::default() })].into();
    rig.restore(&file);
    rig.execute(Command::Settle(&heard)).unwrap();
    assert_eq!(rig.assignment("hv1").filtering, before.filtering);
}

#[test]
fn with_encryption_a_node_that_has_no_key_has_no_peers_and_is_given_no_more_vms() {
    let mut rig = site();
    rig.set_facts("hv1", |facts| facts.overlay_key = Some(OverlayKey([1; 32])));
    rig.set_facts("hv2", |facts| facts.overlay_key = Some(OverlayKey([2; 32])));
    rig.set_facts("hv3", |facts| facts.capabilities = Capabilities::all() - Capability::Encryption.into());
    let config = hostler_scheduler::Config { encrypt_overlays: true, ..Default::default() };
    rig.execute(Command::Configure(&config)).unwrap();

    let network = rig.assignment("hv1").networks.remove(0);
    let peers = [(rig.node("hv2").facts.address.unwrap(), OverlayKey([2; 32]))].into();
    assert_eq!(
        (network.carrier, network.mtu),
        (Carrier::Encrypted { vni: 5, port: 4789, peers }, Some(1370))
    );
    assert!(
        matches!(&rig.assignment("hv3").networks[0].carrier, Carrier::Vxlan { peers, .. } if peers.is_empty())
    );
    let outcome = rig.apply("new", &[&tier("new", "app", "hv3", "network: net")]).unwrap();
    assert!(outcome.waiting[0].contains("lacks the capability `encryption`"), "{outcome:?}");
}

#[test]
fn a_cluster_that_began_over_ipv6_leaves_room_for_its_longer_header() {
    let mut rig = Rig::new(0);
    let mut first = join_request("hv1");
    first.facts.address = "2001:db8::1".parse().ok();
    rig.add_node(&first);
    rig.add_node(&join_request("hv2"));
    rig.apply("site", &[NETWORK, &tier("db", "db", "hv2", "network: net")]).unwrap();
    assert_eq!(rig.assignment("hv2").networks[0].mtu, Some(1430));
}
