//! Finds the faults that a file's first faults hide.
//!
//! The reader stops at the first fault of each resource. So that fault is taken out of a copy of the file, or a value is
//! put in its place, and the copy is read again. The copy is only ever searched for faults.

use std::collections::BTreeSet;

use crate::document::{Entry, Node, Value};
use crate::problem::{KeyFault, Position, Problem};

/// The least that each required number can be, so that no other field seems too small beside it.
const STAND_INS: [(&str, &str); 5] =
    [("vcpus", "1"), ("memory", "128MiB"), ("size", "1MiB"), ("vlan_id", "1"), ("vni", "1")];

/// The keys that no check between resources looks at.
const PLAIN: [&str; 12] = [
    "vcpus",
    "memory",
    "size",
    "arch",
    "os",
    "firmware",
    "cpu_model",
    "image",
    "labels",
    "cloud_init",
    "protect",
    "mtu",
];

#[derive(Default)]
pub(super) struct Mender {
    /// The maps that have lost a key. That they lack one is no fault of the user's.
    emptied: BTreeSet<Position>,
    /// A reference, a name or an address may have been lost, so the resources cannot be checked against each other.
    pub has_lost_relations: bool,
    has_changed: bool,
}

impl Mender {
    pub fn is_own_doing(&self, problem: &Problem) -> bool {
        problem.at.is_some_and(|at| self.emptied.contains(&at))
            && !matches!(problem.key, Some(KeyFault::Unknown(_)))
    }

    /// `None` if none of the problems can be mended.
    pub fn mend(&mut self, documents: &[Node], problems: &[Problem]) -> Option<Vec<Node>> {
        self.has_changed = false;
        let mended = documents.iter().map(|node| self.node(node, problems)).collect();
        self.has_changed.then_some(mended)
    }

    fn node(&mut self, node: &Node, problems: &[Problem]) -> Node {
        let value = match &node.value {
            Value::List(items) => Value::List(items.iter().map(|item| self.node(item, problems)).collect()),
            Value::Map(entries) => {
                let mut kept: Vec<_> = entries
                    .iter()
                    .filter_map(|entry| self.entry(node.at, entry, entries, problems))
                    .collect();
                let missing = problems.iter().filter_map(|problem| match problem.key {
                    Some(KeyFault::Missing(key)) if problem.at == Some(node.at) => Some(key),
                    _ => None,
                });
                for (key, value) in missing.filter_map(|key| Some((key, stand_in(key, node.at)?))) {
                    self.has_changed = true;
                    kept.push(Entry { key: key.into(), at: node.at, value, merged: false });
                }
                Value::Map(kept.into())
            }
            Value::Text(_) | Value::Null(_) => return node.clone(),
        };
        Node { value, ..node.clone() }
    }

    fn entry(&mut self, map: Position, entry: &Entry, all: &[Entry], problems: &[Problem]) -> Option<Entry> {
        let of_key = problems.iter().find_map(|problem| match problem.key {
            Some(KeyFault::Unknown(meant)) if problem.at == Some(entry.at) => Some(meant),
            _ => None,
        });
        let has_bad_value = matches!(entry.value.value, Value::Text(_))
            && problems.iter().any(|problem| problem.at == Some(entry.value.at));
        if of_key.is_none() && !has_bad_value {
            return Some(Entry { value: self.node(&entry.value, problems), ..entry.clone() });
        }
        self.has_changed = true;
        if let Some(meant) = of_key.flatten().filter(|meant| all.iter().all(|other| *other.key != **meant)) {
            return Some(Entry { key: meant.into(), ..entry.clone() });
        }
        self.has_lost_relations |= !PLAIN.contains(&&*entry.key);
        let value = stand_in(&entry.key, entry.value.at).filter(|_| of_key.is_none());
        self.emptied.extend(value.is_none().then_some(map));
        Some(Entry { value: value?, ..entry.clone() })
    }
}

fn stand_in(key: &str, at: Position) -> Option<Node> {
    let (_, text) = STAND_INS.iter().find(|(own, _)| *own == key)?;
    Some(Node { at, value: Value::Text((*text).into()), is_bare: true })
}
