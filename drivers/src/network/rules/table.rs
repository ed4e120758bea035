//! Gathers rules into chains, and chains into the commands that replace a table.

use hostler_model::value::digest;
use nftables::schema::{self, NfCmd, NfListObject, NfObject, Nftables};
use nftables::stmt::Statement;
use nftables::types::{NfChainPolicy, NfChainType, NfFamily, NfHook};

use super::rule::Rule;

pub const TABLE: &str = "hostler";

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
}

/// Hostler's one table in a family.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    pub family: NfFamily,
    /// They replace the table, or remove it when it has no rule.
    commands: Vec<NfCmd<'static>>,
    /// Each rule carries this comment, so that counting them tells whether the table is whole and current.
    pub comment: String,
    pub rules: usize,
}

impl Table {
    pub fn new(family: NfFamily, mut chains: Vec<Chain>) -> Self {
        chains.retain(|chain| !chain.is_empty());
        let all: Vec<_> = chains.iter().flat_map(|chain| &chain.rules).collect();
        let comment = format!("{:016x}", digest(&serde_json::to_vec(&all).unwrap_or_default()));
        let rules = all.len();

        let table = NfListObject::Table(schema::Table { family, name: TABLE.into(), handle: None });
        // Adding it first makes the deletion work whether or not it exists.
        let mut commands = vec![NfCmd::Add(table.clone()), NfCmd::Delete(table.clone())];
        if !chains.is_empty() {
            commands.push(NfCmd::Add(table));
        }
        // Every chain comes before any rule, since a rule may jump to it.
        for Chain { name, hook, rules: _ } in &chains {
            commands.push(NfCmd::Add(NfListObject::Chain(schema::Chain {
                family,
                table: TABLE.into(),
                name: name.clone().into(),
                _type: hook.map(|(kind, _, _)| kind),
                hook: hook.map(|(_, hook, _)| hook),
                prio: hook.map(|(_, _, priority)| priority),
                policy: hook.map(|_| NfChainPolicy::Accept),
                ..schema::Chain::default()
            })));
        }
        for Chain { name, hook: _, rules } in chains {
            commands.extend(rules.into_iter().map(|statements| {
                NfCmd::Add(NfListObject::Rule(schema::Rule {
                    family,
                    table: TABLE.into(),
                    chain: name.clone().into(),
                    expr: statements.into(),
                    comment: Some(comment.clone().into()),
                    ..schema::Rule::default()
                }))
            }));
        }
        Self { family, commands, comment, rules }
    }
}

/// What `nft` is given in order to replace all these tables at once.
pub fn transaction(tables: &[Table]) -> Nftables<'static> {
    let commands = tables.iter().flat_map(|table| &table.commands);
    Nftables { objects: commands.cloned().map(NfObject::CmdObject).collect() }
}
