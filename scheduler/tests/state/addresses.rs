//! MAC and IP addresses.

use std::collections::BTreeSet;

use hostler_api::wire::ErrorCode;

use crate::harness::{NETWORK, Rig, assert_refused, vm};

fn nic(name: &str, extra: &str) -> String {
    format!("{{type: nic, name: {name}, network: net, {extra}}}")
}

fn address(rig: &Rig, nic: &str) -> String {
    rig.get(&format!("nic/{nic}")).addresses()[0].to_string()
}

#[test]
fn stated_addresses_and_the_gateway_are_never_picked_for_others() {
    let mut rig = Rig::new(0);
    let network = NETWORK
        .replace("/24", "/24, dhcp: {range: 10.0.0.1-10.0.0.4, gateway: 10.0.0.1, nameservers: [10.0.0.2]}");
    rig.apply("a", &[&network, &nic("a", ""), &nic("z", "ip_addresses: [10.0.0.3]")]).unwrap();
    assert_eq!(address(&rig, "a"), "10.0.0.4");
    assert_refused(rig.apply("b", &[&nic("b", "")]), ErrorCode::Refused, "no free address");
}

#[test]
fn what_is_taken_or_outside_is_refused() {
    let mut rig = Rig::new(0);
    rig.apply("a", &[NETWORK, &nic("a", "hw_addr: '52:54:00:00:00:01'")]).unwrap();
    for (extra, cause) in [
        ("ip_addresses: [10.0.0.1]", "taken by nic \"a\" of request \"a\""),
        ("ip_addresses: [10.0.1.1]", "outside"),
        ("hw_addr: '52:54:00:00:00:01'", "taken by nic \"a\""),
    ] {
        assert_refused(rig.apply("b", &[&nic("b", extra)]), ErrorCode::Invalid, cause);
    }
}

#[test]
fn two_nics_can_swap_addresses_in_one_update() {
    let mut rig = Rig::new(0);
    let both = |a: u8, b: u8| {
        [("a", a), ("b", b)].map(|(name, n)| nic(name, &format!("ip_addresses: [10.0.0.{n}]"))).join(",")
    };
    rig.apply("a", &[NETWORK, &both(1, 2)]).unwrap();
    rig.apply("a", &[NETWORK, &both(2, 1)]).unwrap();
    assert_eq!((address(&rig, "a"), address(&rig, "b")), ("10.0.0.2".into(), "10.0.0.1".into()));
}

#[test]
fn a_subnet_cannot_be_pulled_from_under_another_requests_nic() {
    let mut rig = Rig::new(0);
    rig.apply("a", &[NETWORK]).unwrap();
    rig.apply("b", &[&nic("b", "")]).unwrap();
    assert_refused(
        rig.apply("a", &[&NETWORK.replace("10.0.0.0", "10.0.1.0")]),
        ErrorCode::Invalid,
        "nic \"b\" has 10.0.0.1",
    );
}

#[test]
fn an_address_is_free_only_once_its_vm_is_gone() {
    let mut rig = Rig::new(1);
    rig.apply("net", &[NETWORK]).unwrap();
    rig.apply("a", &[&vm("a", "nics: [{network: net}]")]).unwrap();
    rig.delete(&["request/a"]).unwrap();
    rig.apply("b", &[&nic("b", "")]).unwrap();
    rig.settle();
    rig.apply("c", &[&nic("c", "")]).unwrap();
    assert_eq!((address(&rig, "b"), address(&rig, "c")), ("10.0.0.2".into(), "10.0.0.1".into()));
}

#[test]
fn a_waiting_request_already_has_distinct_addresses() {
    let mut rig = Rig::new(0);
    rig.apply("a", &[NETWORK, &vm("web", "count: 100, nics: [{network: net}]")]).unwrap();
    let leases: Vec<_> =
        (1..=100).map(|n| rig.get(&format!("nic/web-{n}-nic0")).lease().cloned().unwrap()).collect();
    assert_eq!(leases.iter().map(|lease| lease.mac).collect::<BTreeSet<_>>().len(), 100);
    assert!(
        leases.iter().zip(1..).all(|(lease, n)| lease.addresses[0] == std::net::IpAddr::from([10, 0, 0, n]))
    );
}

#[test]
fn a_network_that_gains_ipv6_has_an_address_for_each_nic_that_states_none() {
    let mut rig = Rig::new(1);
    rig.apply("net", &[NETWORK]).unwrap();
    rig.apply(
        "vms",
        &[
            &vm("free", "nics: [{network: net}]"),
            &vm("fixed", "nics: [{network: net, ip_addresses: [10.0.0.9]}]"),
        ],
    )
    .unwrap();
    rig.apply("net", &[&NETWORK.replace("/24}", "/24}, {cidr: 'fd00::/64', gateway: 'fd00::1'}")]).unwrap();
    let addresses = |nic| format!("{:?}", rig.get(nic).addresses());
    assert_eq!(
        [addresses("nic/free-nic0"), addresses("nic/fixed-nic0")],
        ["[10.0.0.1, fd00::2]", "[10.0.0.9]"]
    );
}
