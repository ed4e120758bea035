//! Says how the records differ from what they were.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use foldhash::HashMap;
use hostler_api::wire::Difference;
use hostler_model::problem::list;
use hostler_model::resource::Kind;
use hostler_model::value::Id;
use serde_json::Value;

use crate::state::{Cluster, Resource};

pub fn difference(object: impl Display, change: &str, detail: impl Display) -> Difference {
    Difference { object: object.to_string(), change: change.to_owned(), detail: detail.to_string() }
}

/// Their names alone, since some values are secrets.
fn changed_fields(old: &Resource, new: &Resource) -> Vec<String> {
    let fields = |resource: &Resource| match serde_json::to_value(&resource.spec) {
        Ok(Value::Object(tagged)) => {
            tagged.into_iter().find_map(|(_, spec)| spec.as_object().cloned()).unwrap_or_default()
        }
        _ => serde_json::Map::new(),
    };
    let (was, is) = if old.spec == new.spec { Default::default() } else { (fields(old), fields(new)) };
    let of_spec = is
        .keys()
        .chain(was.keys().filter(|field| !is.contains_key(*field)))
        .filter(|field| was.get(*field) != is.get(*field));
    let others = [
        ("name", old.name != new.name),
        ("request", old.owner != new.owner),
        ("labels", old.labels != new.labels),
        ("addresses", old.lease != new.lease),
        ("snapshots", old.snapshots != new.snapshots),
        ("deletion", old.deleting != new.deleting),
    ];
    of_spec
        .cloned()
        .chain(others.into_iter().filter(|(_, differs)| *differs).map(|(field, _)| field.to_owned()))
        .collect()
}

impl Cluster {
    /// Doubts first, then VMs before their parts.
    pub(super) fn differences(
        &self,
        before: &HashMap<Id, Arc<Resource>>,
        changed: &[Id],
        doubts: &BTreeMap<Id, String>,
    ) -> Vec<Difference> {
        let place = |resource: &Resource| {
            resource.node.map(|id| self.node(id).map_or_else(|| id.into(), |node| node.name.clone()))
        };
        let on = |resource: &Resource| place(resource).map(|node| format!(" on {node}")).unwrap_or_default();
        let mut found = Vec::new();
        let mut tell = |resource: &Resource, change: &str, detail: String| {
            let order =
                (change != "doubted", std::cmp::Reverse(resource.kind()), resource.name.natural_order());
            found.push((
                order,
                difference(format_args!("{}/{}", resource.kind(), resource.name), change, detail),
            ));
        };
        for (resource, why) in doubts.iter().filter_map(|(id, why)| Some((self.resource(*id)?, why))) {
            let outcome = if resource.kind() == Kind::Vm {
                "; it is kept down until `hostler start --force`"
            } else {
                ""
            };
            tell(resource, "doubted", format!("{why}{outcome}"));
        }
        for id in changed {
            let (old, new) = (before.get(id), self.resource(*id));
            let same = old.zip(new).filter(|(old, new)| old.creation == new.creation);
            let Some((old, new)) = same else {
                old.into_iter().for_each(|old| {
                    tell(
                        old,
                        "gone",
                        format!(
                            "it is not{} any more",
                            place(old).map_or(" there".to_owned(), |node| format!(" on {node}"))
                        ),
                    )
                });
                new.into_iter().for_each(|new| {
                    tell(new, "found", format!("it is{} in request \"{}\"", on(new), new.owner))
                });
                continue;
            };
            if new.may_be_gone() {
                tell(
                    old,
                    "gone",
                    "no node has it; it is kept only if its file is still on the share".to_owned(),
                );
                continue;
            }
            match (place(old), place(new)) {
                (Some(from), Some(to)) if from != to && new.is_local() => {
                    tell(new, "moved", format!("from {from} to {to}"))
                }
                (None, Some(to)) if new.is_local() => {
                    tell(new, "moved", format!("it was waiting, and is on {to}"))
                }
                _ => {}
            }
            let fields = changed_fields(old, new);
            if !fields.is_empty() {
                tell(new, "changed", format!("in its {}", list(fields)));
            }
        }
        found.sort_by(|(a, _), (b, _)| a.cmp(b));
        found.into_iter().map(|(_, difference)| difference).collect()
    }
}
