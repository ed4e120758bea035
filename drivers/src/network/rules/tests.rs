//! Snapshots of the rules for each type of network. The lab tests show what they do to real packets.

use hostler_model::assigned::{Carrier, Network, Nic};
use hostler_model::kinds::{AddressRange, Dhcp, HostPort, PortForward, Protocol, Subnet};
use hostler_model::value::{Family, Id, MacAddr, OverlayKey};

use serde_json::Value;

use super::{HostState, Table, tables};
use crate::network::{Port, Resolver, Surroundings, Wiring};

/// One guest at 10.1.0.2, on a node at 192.0.2.11.
fn wiring(carrier: Carrier) -> Wiring {
    let cidr = "10.1.0.0/24".parse().unwrap();
    let dhcp = Some(Dhcp { range: AddressRange::hosts_of(cidr) });
    let subnet = Subnet { gateway: Some([10, 1, 0, 1].into()), dhcp, ..Subnet::bare(cidr) };
    let network = Network {
        id: Id::from_random(1),
        name: "net".parse().unwrap(),
        carrier,
        mtu: None,
        subnets: vec![subnet],
    };
    let nic = Nic {
        id: Id::from_random(2),
        network: network.id,
        slot: 0,
        mac: MacAddr([0x52, 0, 0, 0, 0, 1]),
        addresses: vec![[10, 1, 0, 2].into()],
        anti_spoofing: true,
        bandwidth: None,
    };
    let surroundings = Surroundings {
        cluster: [2, 11, 12].map(|host| [192, 0, 2, host].into()).into(),
        nfs_servers: ["192.0.2.50:2049".parse().unwrap()].into(),
        forwards: [([192, 0, 2, 12].into(), HostPort { number: 443, protocol: Protocol::Tcp })].into(),
        resolver: Resolver { servers: vec![[192, 0, 2, 53].into()], search: vec![] },
        ..Surroundings::default()
    };
    Wiring {
        address: Some([192, 0, 2, 11].into()),
        networks: vec![network],
        ports: vec![Port {
            nic,
            vm: Id::from_random(3),
            vm_name: "web".parse().unwrap(),
            forwards: vec![],
            is_multiqueue: false,
        }],
        surroundings,
        ..Wiring::default()
    }
}

/// Spells a part of a rule much as `nft` would.
fn spelt(part: &Value) -> String {
    let joined = |parts: &Value, between| {
        parts.as_array().unwrap().iter().map(spelt).collect::<Vec<_>>().join(between)
    };
    let field = |(key, value): (&String, &Value)| match key.as_str() {
        "match" => format!("{} {} {}", spelt(&value["left"]), spelt(&value["op"]), spelt(&value["right"])),
        "set" => format!("{{ {} }}", joined(value, ", ")),
        "concat" => joined(value, " . "),
        "range" => joined(value, "-"),
        "prefix" => format!("{}/{}", spelt(&value["addr"]), value["len"]),
        "payload" | "protocol" | "field" | "key" | "target" => spelt(value),
        _ => format!("{key} {}", spelt(value)).trim_end().to_owned(),
    };
    match part {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(_) => joined(part, " "),
        Value::Object(fields) => fields.iter().map(field).collect::<Vec<_>>().join(" "),
        number => number.to_string(),
    }
}

/// Each chain, and under it its rules. The comments are left out, since they change with any rule.
fn script(wiring: &Wiring, host: &HostState) -> String {
    let transaction =
        serde_json::to_value(Vec::from_iter(tables(wiring, host).iter().flat_map(Table::replacement)))
            .unwrap();
    let added =
        |kind| transaction.as_array().unwrap().iter().filter_map(move |command| command["add"].get(kind));
    let mut lines = Vec::new();
    for chain in added("chain") {
        let heading = ["family", "name", "type", "hook", "prio", "policy"].map(|key| spelt(&chain[key]));
        lines.push(heading.join(" ").trim_end().to_owned());
        let own =
            added("rule").filter(|rule| rule["family"] == chain["family"] && rule["chain"] == chain["name"]);
        lines.extend(own.map(|rule| format!("    {}", spelt(&rule["expr"]))));
    }
    lines.join("\n")
}

#[test]
fn a_host_without_guests_has_no_table() {
    assert_eq!(script(&Wiring::default(), &HostState::default()), "");
}

#[test]
fn vlan() {
    insta::assert_snapshot!(script(&wiring(Carrier::Vlan { id: 100 }), &HostState::default()));
}

#[test]
fn vxlan_without_anti_spoofing() {
    let mut wiring = wiring(Carrier::Vxlan { vni: 7, port: 4789, peers: vec![[192, 0, 2, 12].into()] });
    wiring.ports[0].nic.anti_spoofing = false;
    insta::assert_snapshot!(script(&wiring, &HostState::default()));
}

#[test]
fn flat_without_addresses() {
    let mut wiring = wiring(Carrier::Flat { bridge: "br0".into() });
    wiring.ports[0].nic.addresses.clear();
    insta::assert_snapshot!(script(&wiring, &HostState::default()));
}

fn with_ipv6(mut wiring: Wiring) -> Wiring {
    let cidr = "fd00:1::/64".parse().unwrap();
    let dhcp = Some(Dhcp { range: AddressRange::hosts_of(cidr) });
    wiring.networks[0].subnets.push(Subnet { gateway: "fd00:1::1".parse().ok(), dhcp, ..Subnet::bare(cidr) });
    wiring.ports[0].nic.addresses.push("fd00:1::2".parse().unwrap());
    wiring.surroundings.cluster.insert("2001:db8::12".parse().unwrap());
    wiring
}

#[test]
fn dual_stack_inside_wireguard() {
    let peers = [([192, 0, 2, 12].into(), OverlayKey([2; 32]))].into();
    let host = HostState { overlay_key: Some(OverlayKey([1; 32])), ..HostState::default() };
    insta::assert_snapshot!(script(
        &with_ipv6(wiring(Carrier::Encrypted { vni: 7, port: 4789, peers })),
        &host
    ));
}

#[test]
fn dual_stack_nat_with_a_forward() {
    let mut wiring = with_ipv6(wiring(Carrier::Nat));
    wiring.ports[0].forwards = vec![PortForward { host: 8080, guest: 80, protocol: Protocol::Tcp }];
    insta::assert_snapshot!(script(
        &wiring,
        &HostState { owns_forwarding: Family::ALL.into(), ..HostState::default() }
    ));
}

#[test]
fn nat_with_defaults() {
    let host = HostState {
        owns_forwarding: [Family::V4].into(),
        connections_per_guest: 32_768,
        ..HostState::default()
    };
    insta::assert_snapshot!(script(&wiring(Carrier::Nat), &host));
}

#[test]
fn nat_with_forwards_openings_and_a_resolver_on_loopback() {
    let mut wiring = wiring(Carrier::Nat);
    wiring.ports[0].forwards =
        [22, 8080].map(|host| PortForward { host, guest: 80, protocol: Protocol::Tcp }).into();
    wiring.surroundings.resolver.servers = vec![[127, 0, 0, 1].into()];
    wiring.surroundings.openings =
        ["192.0.2.2:9100", "192.0.2.48/28"].map(|text| text.to_owned().try_into().unwrap()).into();
    let host = HostState {
        listening: [HostPort { number: 22, protocol: Protocol::Tcp }].into(),
        ..HostState::default()
    };
    insta::assert_snapshot!(script(&wiring, &host));
}

#[test]
fn a_limit_on_bandwidth_holds_in_both_directions_and_before_any_rule_accepts() {
    let mut wiring = wiring(Carrier::Vlan { id: 100 });
    wiring.ports[0].nic.bandwidth = Some(hostler_model::value::ByteSize::mib(1));
    let rules = serde_json::to_string(&tables(&wiring, &HostState::default())[0].replacement()).unwrap();
    assert_eq!(rules.matches(r#""rate":1048576"#).count(), 2, "{rules}");
    assert!(rules.find(r#""limit""#) < rules.find(r#""accept":"#), "{rules}");
}
