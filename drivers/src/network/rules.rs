//! The nftables rules of a wiring: anti-spoofing, keeping guests off the host, and NAT with its forwarded ports.
//!
//! Only numbers, addresses and link names made from ids go into a rule. No text of a user's does.

use std::collections::BTreeSet;
use std::fmt::Write;

use hostler_model::assigned::{Carrier, Network};
use hostler_model::resource::{HostPort, PortForward};

use super::names::{bridge_name, carrier_name, tap_name};
use super::{Port, Wiring};
use crate::digest::digest;

pub(super) const TABLE: &str = "hostler";

struct Chain {
    name: String,
    /// Empty for a chain that is only jumped to.
    hook: &'static str,
    rules: Vec<String>,
}

/// Hostler's one table in a family.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Table {
    pub family: &'static str,
    /// Replaces the table in one transaction, or removes it when it has no rule.
    pub script: String,
    /// Each rule carries this comment, so that counting them tells whether the table is whole and current.
    pub comment: String,
    pub rules: usize,
}

impl Table {
    fn new(family: &'static str, mut chains: Vec<Chain>) -> Self {
        chains.retain(|chain| !chain.rules.is_empty());
        let all: Vec<_> = chains.iter().flat_map(|chain| &chain.rules).map(String::as_str).collect();
        let comment = format!("comment \"{:016x}\"", digest(all.join("\n").as_bytes()));
        // Adding it first makes the deletion work whether or not it exists.
        let mut script = format!("add table {family} {TABLE}\ndelete table {family} {TABLE}\n");
        if !chains.is_empty() {
            let _ = writeln!(script, "table {family} {TABLE} {{");
            for Chain { name, hook, rules } in &chains {
                let lines = rules.iter().map(|rule| format!("    {rule} {comment}\n")).collect::<String>();
                let hook = if hook.is_empty() {
                    String::new()
                } else {
                    format!("    type {hook}; policy accept;\n")
                };
                let _ = write!(script, "  chain {name} {{\n{hook}{lines}  }}\n");
            }
            script += "}\n";
        }
        Self { family, script, comment, rules: all.len() }
    }
}

/// `hosts_own` are never forwarded.
pub(super) fn tables(wiring: &Wiring, hosts_own: &BTreeSet<HostPort>) -> [Table; 2] {
    [Table::new("bridge", bridge_chains(wiring)), Table::new("ip", nat_chains(wiring, hosts_own))]
}

fn set<T: std::fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    format!("{{ {} }}", items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", "))
}

fn bridge_chains(wiring: &Wiring) -> Vec<Chain> {
    let guarded = wiring.ports.iter().map(|port| Chain {
        name: tap_name(port.nic.id),
        hook: "",
        rules: port_rules(port, wiring),
    });
    let mut chains: Vec<_> = guarded.filter(|chain| !chain.rules.is_empty()).collect();
    let jumps = set(chains.iter().map(|chain| format!("\"{0}\" : jump {0}", chain.name)));
    let rules = Vec::from_iter((!chains.is_empty()).then(|| format!("iifname vmap {jumps}")));
    chains.push(Chain {
        name: "from_guests".to_owned(),
        hook: "filter hook prerouting priority -300",
        rules,
    });

    // A host answers for its addresses on any link, even one that has none of them.
    let mut sealed = Vec::new();
    for network in &wiring.networks {
        if matches!(network.carrier, Carrier::Vlan { .. } | Carrier::Vxlan { .. })
            && !wiring.host_addresses.contains_key(&network.id)
        {
            let ports = wiring.ports.iter().filter(|port| port.nic.network == network.id);
            sealed.extend(ports.map(|port| tap_name(port.nic.id)).chain([carrier_name(network.id)]));
        }
    }
    let names = set(sealed.iter().map(|name| format!("\"{name}\"")));
    let rules = Vec::from_iter((!sealed.is_empty()).then(|| format!("iifname {names} drop")));
    chains.push(Chain { name: "to_host".to_owned(), hook: "filter hook input priority -300", rules });
    chains
}

fn port_rules(port: &Port, wiring: &Wiring) -> Vec<String> {
    let (mac, addresses) = (port.nic.mac, &port.nic.addresses);
    let mut rules = Vec::new();
    if wiring.lease(port).is_some() {
        // The agent has seen the request by now, and no other server should.
        rules.push(format!("ether saddr {mac} ether type ip udp sport 68 udp dport 67 drop"));
    }
    if !port.nic.anti_spoofing {
        return rules;
    }
    rules.extend([
        format!("ether saddr != {mac} drop"),
        "ether type { 8021q, 8021ad } drop".to_owned(),
        format!("arp saddr ether != {mac} drop"),
        "ether type ip udp sport 67 drop".to_owned(),
    ]);
    if addresses.is_empty() {
        // Its addresses come from elsewhere, so all that is known is what no guest should do.
        rules.push("icmpv6 type { nd-router-advert, nd-redirect } drop".to_owned());
        return rules;
    }
    let own = set(addresses);
    rules.extend([
        format!("ip saddr {own} accept"),
        format!("arp saddr ip {own} accept"),
        // Probing for a duplicate address, asking another DHCP server, and QEMU's RARP after a migration.
        "arp saddr ip 0.0.0.0 accept".to_owned(),
        "ip saddr 0.0.0.0 udp sport 68 udp dport 67 accept".to_owned(),
        "ether type 0x8035 accept".to_owned(),
        "drop".to_owned(),
    ]);
    rules
}

/// The rules that forward ports, and those that let the answer to a guest's own neighbour pass the host again.
fn forwards(wiring: &Wiring, hosts_own: &BTreeSet<HostPort>) -> (Vec<String>, Vec<String>) {
    let (mut inbound, mut hairpins) = (Vec::new(), Vec::new());
    for port in wiring.ports.iter().filter(|port| !port.forwards.is_empty()) {
        let Some(address) = port.nic.addresses.first() else { continue };
        for PortForward { host, guest, protocol } in
            port.forwards.iter().filter(|port| !hosts_own.contains(&port.on_host()))
        {
            inbound.push(format!("ip daddr != 127.0.0.0/8 {protocol} dport {host} fib daddr type local dnat to {address}:{guest}"));
        }
        let subnets = wiring
            .networks
            .iter()
            .filter(|network| network.id == port.nic.network)
            .flat_map(|network| &network.subnets);
        hairpins.extend(
            subnets.map(|subnet| {
                format!("ip saddr {} ip daddr {address} ct status dnat masquerade", subnet.cidr)
            }),
        );
    }
    (inbound, hairpins)
}

fn nat_chains(wiring: &Wiring, hosts_own: &BTreeSet<HostPort>) -> Vec<Chain> {
    let bridges: Vec<_> = wiring
        .networks
        .iter()
        .filter(|network| is_nat(network))
        .map(|network| bridge_name(network.id))
        .collect();
    let each = |rule: &dyn Fn(&str) -> String| bridges.iter().map(|bridge| rule(bridge)).collect::<Vec<_>>();
    // A guest that reached a VXLAN port, here or on another node, could put frames on any network.
    let tunnels = set([Carrier::VXLAN_PORT, Carrier::CARRIED_VLAN_PORT]);
    let no_tunnels = each(&|bridge| format!("iifname \"{bridge}\" udp dport {tunnels} drop"));
    let forward = [
        each(&|bridge| format!("iifname \"{bridge}\" oifname \"{bridge}\" accept")),
        no_tunnels.clone(),
        each(&|bridge| format!("oifname \"{bridge}\" ct status dnat accept")),
        each(&|bridge| format!("oifname \"{bridge}\" ct state != {{ established, related }} drop")),
    ];
    let masquerade = each(&|bridge| format!("iifname \"{bridge}\" oifname != \"{bridge}\" masquerade"));
    let (inbound, hairpins) = forwards(wiring, hosts_own);
    vec![
        Chain {
            name: "inbound".to_owned(),
            hook: "nat hook prerouting priority -100",
            rules: inbound.clone(),
        },
        Chain { name: "from_host".to_owned(), hook: "nat hook output priority -100", rules: inbound },
        Chain { name: "to_host".to_owned(), hook: "filter hook input priority 0", rules: no_tunnels },
        Chain {
            name: "through_host".to_owned(),
            hook: "filter hook forward priority 0",
            rules: forward.concat(),
        },
        Chain {
            name: "outbound".to_owned(),
            hook: "nat hook postrouting priority 100",
            rules: [masquerade, hairpins].concat(),
        },
    ]
}

pub(super) fn is_nat(network: &Network) -> bool {
    network.carrier == Carrier::Nat
}
