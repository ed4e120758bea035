//! Generates firewalls, labels and probes from a seed, and compares real packets with what `firewall check` says.
//!
//! ```text
//! red (VXLAN): a, b, c ─ router ─ green (flat): f, g, the node ─ nat: h, i        blue (VXLAN, red's subnets): d, e
//! ```
//!
//! `d` has the addresses of `a`, and `c` has no anti-spoofing.

use std::collections::BTreeMap;
use std::net::IpAddr;

use hostler_drivers::network::bridge_name;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use crate::namespaces::{Namespace, stand_in_vm};
use crate::probes::{Connection, Host, Probe, probe};
use crate::support::{Terminal, until};

/// Each with its network, and the last part of its addresses.
const VMS: [(&str, &str, u8); 9] = [
    ("a", "red", 2),
    ("b", "red", 3),
    ("c", "red", 4),
    ("d", "blue", 2),
    ("e", "blue", 5),
    ("f", "green", 2),
    ("g", "green", 3),
    ("h", "nat", 2),
    ("i", "nat", 3),
];
const LISTENED: [u16; 4] = [22, 53, 5432, 8050];
const PROBED: [&str; 7] = ["22", "5432", "8050", "53", "53/udp", "8050/udp", "icmp"];
const PROBES_IN_A_ROUND: usize = 24;

const SELECTORS: [&str; 7] = [
    "{}",
    "{tier: web}",
    "{tier: db}",
    "{tier: web, zone: one}",
    "{zone: two}",
    "{matchExpressions: [{key: tier, operator: NotIn, values: [web]}]}",
    "{matchExpressions: [{key: zone, operator: Exists}]}",
];
const SUBNETS: [&str; 8] = [
    "cidr: 10.1.0.0/24",
    "cidr: 10.1.0.2",
    "cidr: 10.0.0.0/8, except: [10.2.0.0/24, 10.1.0.3, 10.2.0.2]",
    "cidr: 0.0.0.0/0",
    "cidr: 10.9.0.0/30",
    "cidr: 'fd00:2::/64'",
    "cidr: '::/0', except: ['fd00:1::2', 'fd00:9::/64']",
    "cidr: 'fd00:1::254'",
];
const PORTS: [&str; 7] = ["22", "5432", "53", "53/udp", "8000-8099", "20-60", "8050-9000/udp"];

fn subnet_of(network: &str) -> u8 {
    match network {
        "red" | "blue" => 1,
        "green" => 2,
        _ => 9,
    }
}

fn addresses(network: &str, last: u8) -> [String; 2] {
    [format!("10.{}.0.{last}", subnet_of(network)), format!("fd00:{}::{last}", subnet_of(network))]
}

fn some(random: &mut StdRng, most: usize, mut make: impl FnMut(&mut StdRng) -> String) -> String {
    Vec::from_iter((0..random.random_range(0..=most)).map(|_| make(random))).join(", ")
}

fn any(random: &mut StdRng, items: &[&str]) -> String {
    (*items.choose(random).unwrap()).to_owned()
}

fn rules(random: &mut StdRng, peers: &str) -> String {
    let peer = |random: &mut StdRng| match random.random_bool(0.6) {
        true => format!("{{selector: {}}}", any(random, &SELECTORS)),
        false => format!("{{{}}}", any(random, &SUBNETS)),
    };
    some(random, 4, |random| {
        let icmp = if random.random_bool(0.3) { "icmp: true" } else { "" };
        format!(
            "{{{peers}: [{}], ports: [{}], {icmp}}}",
            some(random, 3, peer),
            some(random, 3, |random| any(random, &PORTS))
        )
    })
}

fn firewall(random: &mut StdRng, name: usize) -> String {
    let (ingress, egress) =
        (format!("ingress: [{}]", rules(random, "from")), format!("egress: [{}]", rules(random, "to")));
    let directions = any(random, &[&ingress, &ingress, &egress, &format!("{ingress}, {egress}")]);
    format!("{{type: firewall, name: w{name}, selector: {}, {directions}}}", any(random, &SELECTORS))
}

/// One connection, with what `firewall check` is asked about it.
#[derive(Clone, Debug)]
struct Case {
    sender: &'static str,
    receiver: &'static str,
    question: [String; 3],
    /// The addresses of the path in the answer.
    path: [IpAddr; 2],
    /// Where the sender really calls. It differs from the path for a forwarded port.
    target: (IpAddr, String),
}

struct Site<'a> {
    hostler: &'a Terminal,
    hosts: BTreeMap<&'static str, Host>,
    random: StdRng,
    firewalls: Vec<String>,
    labels: Vec<String>,
    probes: u32,
}

impl Site<'_> {
    fn request(&self, round: u16) -> String {
        let network = |kind: &str, name: &str, more: &str| {
            let subnets = addresses(name, 0);
            format!(
                "{{type: network/{kind}, name: {name}, subnets: [{{cidr: {}/24}}, {{cidr: '{}/64'}}], {more}}}",
                subnets[0], subnets[1]
            )
        };
        let mut spec = vec![
            network("vxlan", "red", "parameters: {vni: 1}"),
            network("vxlan", "blue", "parameters: {vni: 2}"),
            network("flat", "green", "parameters: {bridge: lan}"),
            network("nat", "nat", ""),
            // This one tells when the node has all of a round's rules.
            format!(
                "{{type: firewall, name: sentinel, selector: {{is: sentinel}}, ingress: [{{ports: [{round}]}}]}}"
            ),
            stand_in_vm("sentinel", 99, "network: blue, ip_addresses: [10.1.0.99]", "labels: {is: sentinel}"),
        ];
        for (((name, network, last), labels), number) in VMS.iter().zip(&self.labels).zip(1..) {
            let nic = format!(
                "network: {network}, ip_addresses: {:?}, anti_spoofing: {}",
                addresses(network, *last),
                *name != "c"
            );
            let ports = if *name == "h" {
                "ports: [{host: 2222, guest: 22}, {host: 5353, guest: 53, protocol: udp}]"
            } else {
                ""
            };
            spec.push(stand_in_vm(name, number, &nic, &format!("labels: {{{labels}}}, {ports}")));
        }
        spec.extend(self.firewalls.iter().filter(|own| !own.is_empty()).cloned());
        format!("{{id: site, spec: [{}]}}", spec.join(", "))
    }

    fn apply(&self, round: u16) {
        self.hostler.apply(&self.request(round), &["--prune"]).ok();
        until("the node has the rules", || self.hostler.get("firewall", "sentinel")["settled"] == true);
    }

    fn build(&mut self, node: Namespace) {
        node.sh("echo 0 0 >/proc/sys/net/ipv4/ping_group_range");
        let own = addresses("green", 253);
        node.sh(&format!("ip link add lan up type bridge; ip address add {}/24 dev lan; ip address add {}/64 dev lan nodad", own[0], own[1]));
        until("the scheduler knows the bridge", || self.hostler.list("nodes")[0]["bridges"][0] == "lan");
        let guests = Vec::from_iter((1..=VMS.len()).map(|number| node.guest(number as u8)));
        self.apply(1);

        let router = node.neighbour("to-green", "green");
        node.join("to-red", &router, "red");
        let red = bridge_name(self.hostler.get("network", "red")["id"].as_str().unwrap().parse().unwrap());
        node.sh(&format!("ip link set to-green master lan up; ip link set to-red master {red} up"));
        router.sh("echo 1 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv6/conf/all/forwarding");
        for link in ["red", "green"] {
            let [v4, v6] = addresses(link, 254);
            router.sh(&format!(
                "ip link set {link} up; ip address add {v4}/24 dev {link}; ip address add {v6}/64 dev {link}"
            ));
        }
        for (((name, network, _), guest), number) in VMS.into_iter().zip(guests).zip(1..) {
            guest.sh("echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_ra");
            node.wire(self.hostler, name, number, &guest);
            for gateway in addresses(network, if network == "nat" { 1 } else { 254 }) {
                guest.sh(&format!("ip route add default via {gateway}"));
            }
            self.hosts.insert(name, Host::new(guest, &LISTENED));
        }
        self.hosts.insert("router", Host::new(router, &LISTENED));
        self.hosts.insert("node", Host::new(node, &[]));
    }

    /// Some rounds change only labels, and so only sets.
    fn change(&mut self) {
        let random = &mut self.random;
        for labels in &mut self.labels {
            if labels.is_empty() || random.random_bool(0.3) {
                *labels = format!(
                    "tier: {}, {}",
                    any(random, &["web", "db", "app"]),
                    any(random, &["zone: one", "zone: two", ""])
                );
            }
        }
        for _ in 0..random.random_range(0..=2) {
            let name = random.random_range(0..self.firewalls.len());
            self.firewalls[name] =
                if random.random_bool(0.8) { firewall(random, name) } else { String::new() };
        }
    }

    fn ask(&self, question: &[String; 3]) -> Vec<([IpAddr; 2], bool)> {
        let ran =
            self.hostler.run(&["firewall", "check", &question[0], &question[1], &question[2], "-o", "json"]);
        let answer: Value = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
        assert_eq!(ran.code, Some((answer["passes"] != true).into()), "{ran:?}");
        let path = |path: &Value| {
            (["from", "to"].map(|end| path[end].as_str().unwrap().parse().unwrap()), path["passes"] == true)
        };
        let paths: Vec<_> = answer["paths"].as_array().unwrap().iter().map(path).collect();
        assert!(!paths.is_empty(), "{ran:?}");
        paths
    }

    /// Returns a case for each path of a question, with whether it should pass.
    fn draw(&mut self) -> Vec<(Case, bool)> {
        let random = &mut self.random;
        let (vm, network, _) = *VMS.choose(random).unwrap();
        let is_routed = |network: &str| ["red", "green"].contains(&network);
        let peers: Vec<_> = VMS
            .iter()
            .filter(|(name, own, _)| {
                *name != vm && (*own == network || (is_routed(own) && is_routed(network)))
            })
            .collect();
        let (peer, mut port, family) =
            (peers.choose(random).unwrap().0, any(random, &PROBED), random.random_range(0..2));
        let at = |network, last| addresses(network, last)[family].clone();
        let mut forwarded = None;
        let (sender, receiver, from, to) = match (random.random_range(0..6), network) {
            (0, "red" | "green") => ("router", vm, at(network, 254), vm.to_owned()),
            (1, "red" | "green") => (vm, "router", vm.to_owned(), at(network, 254)),
            (2, "green") => ("node", vm, at(network, 253), vm.to_owned()),
            (0, "nat") => ("node", vm, at(network, 1), vm.to_owned()),
            (1 | 2, "nat") => {
                let (host_port, guest_port) =
                    *[("2222", "22"), ("5353/udp", "53/udp")].choose(random).unwrap();
                forwarded = Some((at("green", 253).parse().unwrap(), host_port.to_owned()));
                port = guest_port.to_owned();
                ("router", "h", at("green", 254), "h".to_owned())
            }
            _ => (vm, peer, vm.to_owned(), peer.to_owned()),
        };
        let question = [from, to, port.clone()];
        let case = |(path, passes): ([IpAddr; 2], bool)| {
            let target = forwarded.clone().unwrap_or((path[1], port.clone()));
            (Case { sender, receiver, question: question.clone(), path, target }, passes)
        };
        self.ask(&question).into_iter().map(case).collect()
    }

    fn launch(&mut self, case: &Case) -> Probe {
        self.probes += 1;
        probe(&self.hosts[case.sender].namespace, case.target.0, &case.target.1, self.probes)
    }

    /// Tries every probe until those that should pass have.
    fn await_answers(&mut self, probes: &[(Case, bool, Probe)], round: u16) {
        let mut missing = String::new();
        let waiting = std::panic::AssertUnwindSafe(|| {
            until("the allowed probes are answered", || {
                self.hosts.values_mut().for_each(Host::serve);
                let silent = probes.iter().filter(|(_, passes, probe)| !probe.is_answered() && *passes);
                missing = silent.map(|(case, ..)| format!("{case:?}\n")).collect();
                missing.is_empty()
            })
        });
        assert!(
            std::panic::catch_unwind(waiting).is_ok(),
            "no answer to {missing} under {}",
            self.request(round)
        );
    }
}

/// `node` is the namespace of the cluster's only node. Returns how many probes have passed and have been dropped, and how
/// many open connections have survived a change and have been ended by one.
pub fn compare(hostler: &Terminal, node: Namespace, seed: u64, rounds: u16) -> [usize; 4] {
    let random = StdRng::seed_from_u64(seed);
    let (firewalls, labels) = (vec![String::new(); 3], vec![String::new(); VMS.len()]);
    let mut site = Site { hostler, hosts: BTreeMap::new(), random, firewalls, labels, probes: 0 };
    site.build(node);

    let mut counts = [0; 4];
    let mut open: Vec<(Case, Connection)> = Vec::new();
    for round in 1..=rounds {
        // The first round has no firewall, so that the second finds connections that nothing has tracked.
        if round > 1 {
            site.change();
            site.apply(round);
        }
        let still_allowed = |case: &Case| site.ask(&case.question).contains(&(case.path, true));
        let mut kept: Vec<_> =
            open.drain(..).map(|(case, connection)| (still_allowed(&case), case, connection)).collect();
        kept.iter_mut().for_each(|(_, _, connection)| connection.speak(site.random.random()));

        let cases: Vec<_> = (0..PROBES_IN_A_ROUND).flat_map(|_| site.draw()).collect();
        let probes: Vec<_> = cases
            .into_iter()
            .map(|(case, passes)| (site.launch(&case), case, passes))
            .map(|(probe, case, passes)| (case, passes, probe))
            .collect();
        site.await_answers(&probes, round);
        for (_, case, connection) in kept.iter_mut().filter(|(passes, ..)| *passes) {
            until(&format!("{case:?} goes on under {}", site.request(round)), || connection.heard() == 2);
        }
        // Whatever else could pass has done so once a second wave has.
        let again: Vec<_> = probes
            .iter()
            .filter(|(_, passes, _)| *passes)
            .map(|(case, ..)| (case.clone(), true, site.launch(case)))
            .collect();
        site.await_answers(&again, round);

        for (passes, case, mut connection) in kept {
            assert!(
                passes || connection.heard() == 0,
                "{case:?} was not ended under {}",
                site.request(round)
            );
            counts[if passes { 2 } else { 3 }] += 1;
            open.extend((passes && site.random.random_bool(0.5)).then_some((case, connection)));
        }
        for (case, passes, probe) in probes {
            assert_eq!(
                probe.has_arrived_at(&site.hosts[case.receiver]),
                passes,
                "{case:?} under {}",
                site.request(round)
            );
            counts[usize::from(!passes)] += 1;
            open.extend(
                probe
                    .into_connection(site.hosts.get_mut(case.receiver).unwrap())
                    .map(|connection| (case, connection)),
            );
        }
    }
    eprintln!("seed {seed}: {counts:?} passed, dropped, survived and ended");
    counts
}
