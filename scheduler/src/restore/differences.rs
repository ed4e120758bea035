//! Says how the records differ from what they were.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;

use foldhash::HashMap;
use hostler_api::wire::Difference;
use hostler_model::fields::Secrets;
use hostler_model::kinds::Kind;
use hostler_model::problem::list;
use hostler_model::value::Id;

use crate::clock::Timestamp;
use crate::records::{EventEntry, Records, Resource};

/// The most differences that a restore's record lists.
const LISTED: usize = 10_000;

pub fn difference(object: impl Display, change: &str, detail: impl Display) -> Difference {
    Difference { object: object.to_string(), change: change.to_owned(), detail: detail.to_string() }
}

/// Adds differences to the restore's record, and to the events.
pub fn list_differences(records: &mut Records, differences: Vec<Difference>, now: Timestamp) {
    let Some(mut restore) = records.restore().cloned() else { return };
    let mut objects = BTreeMap::<_, Vec<_>>::new();
    differences
        .iter()
        .for_each(|one| objects.entry(one.change.as_str()).or_default().push(one.object.clone()));
    let entries =
        objects.into_iter().map(|(change, objects)| EventEntry::new(change, objects, "since the backup"));
    records.note(now, "restore", entries.collect());
    restore.differences.extend(differences);
    restore.unlisted += restore.differences.len().saturating_sub(LISTED);
    restore.differences.truncate(LISTED);
    records.put(restore);
}

/// The names of the fields that differ, without their values, since some are secrets.
fn changed_fields(old: &Resource, new: &Resource) -> Vec<String> {
    let fields = |resource: &Resource| resource.spec().write(Secrets::Shown);
    let (was, is) = if old.spec() == new.spec() { Default::default() } else { (fields(old), fields(new)) };
    let keys = is.keys().chain(was.keys().filter(|key| !is.contains_key(*key)));
    let of_spec = keys.filter(|key| was.get(*key) != is.get(*key)).cloned();
    let others = [
        ("name", old.name != new.name),
        ("request", old.owner != new.owner),
        ("labels", old.labels != new.labels),
        ("addresses", old.lease() != new.lease()),
        ("snapshots", old.snapshots() != new.snapshots()),
        ("deletion", old.deleting != new.deleting),
    ];
    of_spec
        .chain(others.into_iter().filter(|(_, differs)| *differs).map(|(field, _)| field.to_owned()))
        .collect()
}

/// Doubts come first, and VMs before their parts.
pub fn differences(
    records: &Records,
    before: &HashMap<Id, Arc<Resource>>,
    changed: &[Id],
    doubts: &BTreeMap<Id, String>,
) -> Vec<Difference> {
    let mut found = Vec::new();
    for (resource, why) in doubts.iter().filter_map(|(id, why)| Some((records.resource(*id)?, why))) {
        let outcome =
            if resource.kind() == Kind::Vm { "; it is kept down until `hostler start --force`" } else { "" };
        found.push((resource, "doubted", format!("{why}{outcome}")));
    }
    for id in changed {
        found.extend(compare(records, before.get(id).map(Arc::as_ref), records.resource(*id)));
    }
    found.sort_by_cached_key(|(resource, change, _)| {
        (*change != "doubted", Reverse(resource.kind()), resource.name.natural_order())
    });
    found
        .into_iter()
        .map(|(resource, change, detail)| difference(resource.full_path(), change, detail))
        .collect()
}

/// Each finding is a resource, a word for what has become of it, and the detail.
fn compare<'a>(
    records: &Records,
    old: Option<&'a Resource>,
    new: Option<&'a Resource>,
) -> Vec<(&'a Resource, &'static str, String)> {
    let place = |resource: &Resource| resource.node.map(|id| records.node_name(id));
    let mut found = Vec::new();
    let Some((old, new)) = old.zip(new).filter(|(old, new)| old.creation == new.creation) else {
        if let Some(old) = old {
            let place = place(old).map_or("there".to_owned(), |node| format!("on {node}"));
            found.push((old, "gone", format!("it is not {place} any more")));
        }
        if let Some(new) = new {
            let place = place(new).map(|node| format!(" on {node}")).unwrap_or_default();
            found.push((new, "found", format!("it is{place} in request \"{}\"", new.owner)));
        }
        return found;
    };
    if new.may_be_gone() {
        return vec![(
            old,
            "gone",
            "no node has it; it is kept only if its file is still on the share".to_owned(),
        )];
    }
    match (place(old), place(new).filter(|_| new.is_local())) {
        (Some(from), Some(to)) if from != to => found.push((new, "moved", format!("from {from} to {to}"))),
        (None, Some(to)) => found.push((new, "moved", format!("it was waiting, and is on {to}"))),
        _ => {}
    }
    let fields = changed_fields(old, new);
    if !fields.is_empty() {
        found.push((new, "changed", format!("in its {}", list(fields))));
    }
    found
}
