//! Gathers rules into chains, and chains into the commands that replace a table.

use hostler_model::value::digest;
use nftables::schema::{self, NfCmd, NfListObject};
use nftables::stmt::Statement;
use nftables::types::{NfChainPolicy, NfChainType, NfFamily, NfHook};

use super::rule::Rule;

pub const TABLE: &str = "hostler";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chain {
    pub name: String,
    /// The chain's type, hook and priority. `None` for a chain that is only jumped to.
    hook: Option<(NfChainType, NfHook, i32)>,
    rules: Vec<Vec<Statement<'static>>>,
}

impl Chain {
    /// A chain that is only jumped to.
    pub fn new(name: impl Into<String>, rules: impl IntoIterator<Item = Rule>) -> Self {
        Self {
            name: name.into(),
            hook: None,
            rules: rules.into_iter().filter_map(Rule::into_statements).collect(),
        }
    }

    pub fn filter(name: &str, hook: NfHook, priority: i32, rules: impl IntoIterator<Item = Rule>) -> Self {
        Self { hook: Some((NfChainType::Filter, hook, priority)), ..Self::new(name, rules) }
    }

    pub fn nat(name: &str, hook: NfHook, priority: i32, rules: impl IntoIterator<Item = Rule>) -> Self {
        Self { hook: Some((NfChainType::NAT, hook, priority)), ..Self::new(name, rules) }
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// The command that makes it, empty.
    pub fn creation(&self, family: NfFamily, table: &'static str) -> NfCmd<'static> {
        let hook = self.hook;
        NfCmd::Add(NfListObject::Chain(schema::Chain {
            family,
            table: table.into(),
            name: self.name.clone().into(),
            _type: hook.map(|(kind, _, _)| kind),
            hook: hook.map(|(_, hook, _)| hook),
            prio: hook.map(|(_, _, priority)| priority),
            policy: hook.map(|_| NfChainPolicy::Accept),
            ..schema::Chain::default()
        }))
    }

    /// The commands that add its rules.
    pub fn filling(
        &self,
        family: NfFamily,
        table: &'static str,
        comment: Option<&str>,
    ) -> Vec<NfCmd<'static>> {
        let add = |statements: &Vec<Statement<'static>>| {
            NfCmd::Add(NfListObject::Rule(schema::Rule {
                family,
                table: table.into(),
                chain: self.name.clone().into(),
                expr: statements.clone().into(),
                comment: comment.map(|comment| comment.to_owned().into()),
                ..schema::Rule::default()
            }))
        };
        self.rules.iter().map(add).collect()
    }
}

/// The commands that remove a table whether or not it exists, and then make it again if it `is_needed`.
pub fn fresh_table(family: NfFamily, name: &'static str, is_needed: bool) -> Vec<NfCmd<'static>> {
    let table = NfListObject::Table(schema::Table { family, name: name.into(), handle: None });
    let mut commands = vec![NfCmd::Add(table.clone()), NfCmd::Delete(table.clone())];
    commands.extend(is_needed.then_some(NfCmd::Add(table)));
    commands
}

/// A table that is always replaced whole. Hostler has one in each family.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    pub family: NfFamily,
    chains: Vec<Chain>,
    /// Each rule carries this comment, so that counting them tells whether the table is whole and current.
    pub comment: String,
    pub rules: usize,
}

impl Table {
    pub fn new(family: NfFamily, mut chains: Vec<Chain>) -> Self {
        chains.retain(|chain| !chain.is_empty());
        let all: Vec<_> = chains.iter().flat_map(|chain| &chain.rules).collect();
        let comment = format!("{:016x}", digest(&serde_json::to_vec(&all).unwrap_or_default()));
        Self { family, rules: all.len(), chains, comment }
    }

    /// The commands that replace the table, or remove it when it has no rule.
    pub fn replacement(&self) -> Vec<NfCmd<'static>> {
        let mut commands = fresh_table(self.family, TABLE, !self.chains.is_empty());
        // Every chain comes before any rule, since a rule may jump to it.
        commands.extend(self.chains.iter().map(|chain| chain.creation(self.family, TABLE)));
        commands.extend(
            self.chains.iter().flat_map(|chain| chain.filling(self.family, TABLE, Some(&self.comment))),
        );
        commands
    }
}
