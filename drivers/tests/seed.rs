//! The cloud-init disk, as tools other than its writer read it.
#![cfg(test)]

use std::process::Command;

use hostler_drivers::vm::{SEED_FILE, Seed};
use hostler_drivers::volume::Account;
use hostler_model::assigned::{Network, Vm};
use hostler_model::value::Id;
use serde_json::{Value, json};

/// Writes the seed of a VM with a NIC for each list of addresses, and runs a command in its folder.
fn seed(name: &str, cloud_init: Value, nics: &[&[&str]]) -> impl Fn(&str) -> String + use<> {
    let (id, mac) = (Id::from_random(1), "52:54:00:12:34:56");
    let nics: Value = nics.iter().map(|addresses| json!({"id": id, "network": id, "slot": 0, "mac": mac, "addresses": addresses, "anti_spoofing": true})).collect();
    let vm = json!({"id": id, "creation": "1", "name": name, "goal": "run", "generation": 0, "vcpus": 1, "memory": "1GiB", "machine": "q35",
        "cpu_model": "", "firmware": "bios", "disks": [], "nics": nics, "cloud_init": cloud_init});
    let dhcp = json!({"range": {"first": "10.0.0.1", "last": "10.0.0.9"}});
    let network = json!({"id": id, "name": "a", "carrier": "nat", "mtu": 1450, "subnets": [
        {"cidr": "10.0.0.0/24", "gateway": "10.0.0.254", "dhcp": dhcp}, {"cidr": "10.1.0.0/16", "gateway": "10.1.0.254", "nameservers": ["10.1.0.53"]},
        {"cidr": "10.2.0.0/24", "gateway": "192.0.2.1", "dhcp": {"range": {"first": "10.2.0.1", "last": "10.2.0.9"}}, "nameservers": ["10.1.0.53"], "search": ["corp.example"]}]});
    let (vm, network): (Vm, Network) =
        (serde_json::from_value(vm).unwrap(), serde_json::from_value(network).unwrap());
    let (folder, owner) =
        (tempfile::tempdir().unwrap(), Account { uid: nix::unistd::getuid(), gid: nix::unistd::getgid() });
    Seed::of(&vm, |_| Some(&network)).unwrap().write(folder.path(), owner).unwrap();
    move |script| {
        let output = Command::new("sh")
            .args(["-ec", script])
            .env("SEED", SEED_FILE)
            .current_dir(&folder)
            .output()
            .unwrap();
        assert!(output.status.success(), "{script}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }
}

fn file(seed: &impl Fn(&str) -> String, name: &str) -> Value {
    serde_json::from_str(seed(&format!("mtype -i $SEED ::{name}")).trim_start_matches("#cloud-config"))
        .unwrap()
}

#[test]
fn user_data_of_any_size_is_passed_through_intact_beside_the_user_and_the_keys() {
    for data in ["#!/bin/sh\r\necho 'a: b' 名\u{85}".to_owned(), "x".repeat(4 << 20)] {
        let seed = seed(
            "Web 1",
            json!({"user": "no", "ssh_authorized_keys": ["ssh-ed25519 A a: #b"], "user_data": data}),
            &[],
        );
        assert_eq!(
            seed(
                "/usr/sbin/blkid -p -o value -s LABEL $SEED; /usr/sbin/fsck.vfat -n $SEED >&2; stat -c %a $SEED"
            ),
            "CIDATA\n600\n"
        );
        assert!(seed("mtype -i $SEED ::user-data") == data);
        assert_eq!(
            file(&seed, "meta-data"),
            json!({"instance-id": Id::from_random(1), "local-hostname": "web-1", "public-keys": ["ssh-ed25519 A a: #b"]})
        );
        assert_eq!(file(&seed, "vendor-data")["user"]["name"], "no");
    }
}

#[test]
fn an_all_digit_mac_is_quoted_and_only_the_first_gateway_is_a_route() {
    let subnets = |nics| {
        let config = file(&seed("a", json!({}), nics), "network-config");
        let nics = config["config"].as_array().unwrap().iter();
        nics.inspect(|nic| {
            assert_eq!(json!([nic["mac_address"], nic["mtu"]]), json!(["52:54:00:12:34:56", 1450]))
        })
        .map(|nic| nic["subnets"].clone())
        .collect::<Value>()
    };
    let dhcp = json!({"type": "dhcp4"});
    // The subnet is a NAT network's, and names no name server.
    let fixed = |address| json!({"type": "static", "address": address, "dns_nameservers": ["10.0.0.254"]});
    assert_eq!(
        subnets(&[&["10.0.0.1", "10.0.0.2"], &["10.0.0.3"], &[]]),
        json!([[dhcp, fixed("10.0.0.2/24")], [fixed("10.0.0.3/24")], [dhcp]])
    );
    assert_eq!(
        subnets(&[&["10.1.0.1"]]),
        json!([[{"type": "static", "address": "10.1.0.1/16", "gateway": "10.1.0.254", "dns_nameservers": ["10.1.0.53"]}]])
    );
}

#[test]
fn a_search_list_and_a_gateway_outside_the_subnet_are_set_without_dhcp() {
    let config = file(&seed("a", json!({}), &[&["10.2.0.1"]]), "network-config");
    let routes = json!([{"network": "192.0.2.1/32", "gateway": "0.0.0.0"}, {"network": "0.0.0.0/0", "gateway": "192.0.2.1"}]);
    assert_eq!(
        config["config"][0]["subnets"],
        json!([{"type": "static", "address": "10.2.0.1/24", "routes": routes, "dns_nameservers": ["10.1.0.53"], "dns_search": ["corp.example"]}])
    );
}

#[test]
fn any_name_gives_a_hostname() {
    for (name, hostname) in
        [("db.Example.org", "db.example.org"), ("ウェブ-1", "vm-00000000"), ("_a__b_", "a-b")]
    {
        assert_eq!(file(&seed(name, json!({}), &[]), "meta-data")["local-hostname"], hostname);
    }
}
