//! The nftables rules of a wiring.
//!
//! | Table | Module | Job |
//! |---|---|---|
//! | `bridge` | [`frames`] | what a guest may put on its network |
//! | `ip` | [`nat`] | masquerading, forwarded ports and DNS |
//! | `inet`, `arp` | [`filter`] | what reaches the host, and what passes through it |
//!
//! Only numbers, addresses and link names go into a rule. No text of a user's does.

mod filter;
mod frames;
mod nat;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt::{Display, Write};

use hostler_model::assigned::{Carrier, Network};
use hostler_model::kinds::HostPort;

pub(super) use nat::forwards;

use super::Wiring;
use crate::digest::digest;

pub(super) const TABLE: &str = "hostler";
const TUNNEL_PORTS: [u16; 2] =
    [hostler_model::kinds::network::VXLAN_PORT, hostler_model::kinds::network::CARRIED_VLAN_PORT];

/// What the rules depend on beside the wiring.
#[derive(Debug, Default)]
pub(super) struct HostState {
    /// The ports that the host itself listens on. They are never forwarded.
    pub listening: BTreeSet<HostPort>,
    /// Hostler has turned forwarding on, so it answers for what is forwarded.
    pub owns_forwarding: bool,
    /// The host's own bridges, where their frames pass the IP hooks.
    pub filtered_bridges: Vec<u32>,
    /// Zero is no limit.
    pub connections_per_guest: u32,
}

struct Chain {
    name: String,
    /// Empty for a chain that is only jumped to.
    hook: &'static str,
    rules: Vec<String>,
}

impl Chain {
    fn new(name: &str, hook: &'static str, rules: Vec<String>) -> Self {
        Self { name: name.to_owned(), hook, rules }
    }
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

pub(super) fn tables(wiring: &Wiring, host: &HostState) -> [Table; 4] {
    [
        Table::new("bridge", frames::chains(wiring)),
        Table::new("ip", nat::chains(wiring, &host.listening)),
        Table::new("inet", filter::chains(wiring, host)),
        Table::new("arp", filter::arp_chains(wiring)),
    ]
}

/// `None` without items, since nftables has no empty set.
fn set<T: Display>(items: impl IntoIterator<Item = T>) -> Option<String> {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    (!items.is_empty()).then(|| format!("{{ {} }}", items.join(", ")))
}

fn links(names: impl IntoIterator<Item = String>) -> Option<String> {
    set(names.into_iter().map(|name| format!("\"{name}\"")))
}

fn tunnel_ports() -> String {
    set(TUNNEL_PORTS).unwrap_or_default()
}

fn nat_networks(wiring: &Wiring) -> impl Iterator<Item = &Network> + Clone {
    wiring.networks.iter().filter(|network| network.carrier == Carrier::Nat)
}
