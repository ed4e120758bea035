//! A table that is changed piece by piece, since its sets are large and change often.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use hostler_model::filtering::Members;
use hostler_model::value::Family;
use nftables::schema::{self, FlushObject, NfCmd, NfListObject, SetType, SetTypeValue};
use nftables::types::NfFamily;

use crate::network::rules::rule::Value;
use crate::network::rules::{Chain, fresh_table};

pub(super) const NAME: &str = "hostler-firewall";

pub(super) fn set_name(group: &str, family: Family) -> String {
    format!("{group}_{family}")
}

#[derive(Clone, Debug, PartialEq)]
pub struct FirewallTable {
    family: NfFamily,
    pub(super) chains: BTreeMap<String, Arc<Chain>>,
    /// Each has a set for each family.
    pub(super) groups: BTreeMap<String, Members>,
    pub(super) counters: BTreeSet<String>,
}

impl FirewallTable {
    pub(super) fn new(family: NfFamily) -> Self {
        Self { family, chains: BTreeMap::new(), groups: BTreeMap::new(), counters: BTreeSet::new() }
    }

    pub(super) fn add(&mut self, chains: impl IntoIterator<Item = Chain>) {
        self.chains.extend(chains.into_iter().map(|chain| (chain.name.clone(), chain.into())));
    }

    /// The commands that replace the table whatever it holds, or remove it when it has no chain.
    pub fn replacement(&self) -> Vec<NfCmd<'static>> {
        let mut commands = fresh_table(self.family, NAME, !self.chains.is_empty());
        commands.extend(self.edits_of(&Self::new(self.family)));
        commands
    }

    pub fn changes_since(&self, old: &Self) -> Vec<NfCmd<'static>> {
        if self.chains.is_empty() == old.chains.is_empty() { self.edits_of(old) } else { self.replacement() }
    }

    /// What is new is made before any rule names it, and what is gone is deleted once no rule does.
    fn edits_of(&self, old: &Self) -> Vec<NfCmd<'static>> {
        let mut commands = Vec::new();
        commands.extend(self.counters.difference(&old.counters).map(|name| NfCmd::Add(self.counter(name))));
        for (name, members) in &self.groups {
            let none = Members::default();
            let earlier = old.groups.get(name).unwrap_or_else(|| {
                commands.extend(self.sets(name).map(NfCmd::Add));
                &none
            });
            commands.extend(self.elements(name, earlier.difference(members)).map(NfCmd::Delete));
            commands.extend(self.elements(name, members.difference(earlier)).map(NfCmd::Add));
        }

        let created = self.chains.values().filter(|chain| !old.chains.contains_key(&chain.name));
        commands.extend(created.map(|chain| chain.creation(self.family, NAME)));
        let outdated = old.chains.iter().filter(|(name, chain)| self.chains.get(*name) != Some(chain));
        commands.extend(outdated.map(|(name, _)| NfCmd::Flush(FlushObject::Chain(self.chain(name)))));
        let edited = self.chains.iter().filter(|(name, chain)| old.chains.get(*name) != Some(chain));
        commands.extend(edited.flat_map(|(_, chain)| chain.filling(self.family, NAME, None)));

        let chains = old
            .chains
            .keys()
            .filter(|name| !self.chains.contains_key(*name))
            .map(|name| NfListObject::Chain(self.chain(name)));
        let sets = old
            .groups
            .keys()
            .filter(|name| !self.groups.contains_key(*name))
            .flat_map(|name| self.sets(name));
        let counters = old.counters.difference(&self.counters).map(|name| self.counter(name));
        commands.extend(chains.chain(sets).chain(counters).map(NfCmd::Delete));
        commands
    }

    fn chain(&self, name: &str) -> schema::Chain<'static> {
        schema::Chain {
            family: self.family,
            table: NAME.into(),
            name: name.to_owned().into(),
            ..Default::default()
        }
    }

    fn counter(&self, name: &str) -> NfListObject<'static> {
        NfListObject::Counter(schema::Counter {
            family: self.family,
            table: NAME.into(),
            name: name.to_owned().into(),
            ..Default::default()
        })
    }

    /// They hold single addresses and no intervals, so that `nft` adds one without reading the others.
    fn sets(&self, group: &str) -> [NfListObject<'static>; 2] {
        [(Family::V4, SetType::Ipv4Addr), (Family::V6, SetType::Ipv6Addr)].map(|(family, of)| {
            NfListObject::Set(Box::new(schema::Set {
                family: self.family,
                table: NAME.into(),
                name: set_name(group, family).into(),
                set_type: SetTypeValue::Single(of),
                ..Default::default()
            }))
        })
    }

    fn elements<'a>(
        &self,
        group: &str,
        addresses: impl Iterator<Item = &'a IpAddr>,
    ) -> impl Iterator<Item = NfListObject<'static>> {
        let (v4, v6): (Vec<&IpAddr>, Vec<_>) = addresses.partition(|address| address.is_ipv4());
        Family::ALL.into_iter().zip([v4, v6]).filter(|(_, addresses)| !addresses.is_empty()).map(
            move |(family, addresses)| {
                let elem = addresses.into_iter().map(Value::expression).collect();
                NfListObject::Element(schema::Element {
                    family: self.family,
                    table: NAME.into(),
                    name: set_name(group, family).into(),
                    elem,
                })
            },
        )
    }
}
