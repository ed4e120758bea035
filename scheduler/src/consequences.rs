//! The events that follow from a batch, and that nobody has asked for in just those words.

use std::collections::BTreeMap;

use hostler_model::node::Condition;
use hostler_model::value::{Id, ProjectName};

use crate::records::{Cause, EventEntry, Key, Move, Node, Record, Records, Resource, Stage};

/// The moves that the uncommitted records settle, each with whether it has succeeded.
pub fn settled_moves(records: &Records) -> Vec<(&Move, bool)> {
    let was_open = |(key, old): (&Key, Option<&Record>)| match (key, old) {
        (Key::Move(id), Some(Record::Move(old))) if old.stage.is_open() => {
            records.migration(id).filter(|now| !now.stage.is_open())
        }
        _ => None,
    };
    if records.moves().next().is_none() {
        return Vec::new();
    }
    let mut settled: Vec<_> = records
        .before(0)
        .into_iter()
        .filter_map(was_open)
        .map(|migration| (&**migration, migration.stage != Stage::Discarding))
        .collect();
    settled.sort_by_key(|(migration, _)| migration.id);
    settled
}

/// What the uncommitted records tell of that nobody has asked for in just those words.
pub fn consequences(records: &Records) -> Vec<EventEntry> {
    let name = |node| records.node(node).map(|node| node.name.to_string()).unwrap_or_default();
    let title = |migration: &Move| records.resource(migration.subject).map(Resource::object);
    let of_cluster = |object: String| Some((ProjectName::default(), object));
    let mut found = BTreeMap::<(&str, String), Vec<_>>::new();
    let mut tell = |action, object: Option<(ProjectName, String)>, message: String| {
        found.entry((action, message)).or_default().extend(object)
    };
    let before: BTreeMap<_, _> = records
        .writes_since(0)
        .rev()
        .filter(|(key, old)| old.is_some() || matches!(key, Key::Move(_)))
        .filter(|(key, _)| !matches!(key, Key::Resource(_)))
        .collect();
    for (key, old) in before {
        if let (Some(Record::Node(old)), Some(Record::Node(node))) = (old, records.record(key)) {
            for object in newly_full(records, old, &node) {
                tell("nearly-full", of_cluster(object), "guests on it pause once it is full".to_owned());
            }
        }
        match (old, records.record(key)) {
            (Some(Record::Node(old)), Some(Record::Node(node))) if old.condition != node.condition => {
                let (action, why) = match &node.condition {
                    Condition::Ready => ("ready", ""),
                    Condition::NotReady(why) => ("not-ready", why.as_str()),
                    Condition::Unreachable => ("unreachable", ""),
                };
                tell(action, of_cluster(format!("node/{}", node.name)), why.to_owned());
            }
            (Some(Record::Request(old)), Some(Record::Request(request)))
                if old.waiting.is_some() && request.waiting.is_none() =>
            {
                tell(
                    "placed",
                    Some((request.id.project.clone(), format!("request/{}", request.id))),
                    String::new(),
                );
            }
            (None, Some(Record::Move(migration))) => tell(
                "moving",
                title(&migration),
                format!(
                    "from {} to {} ({})",
                    name(migration.from),
                    name(migration.to),
                    migration.cause.as_str()
                ),
            ),
            _ => {}
        }
    }
    for (migration, has_moved) in settled_moves(records) {
        let why = || {
            records
                .resource(migration.subject)
                .and_then(|subject| Some(subject.last_move_failure()?.why.clone()))
                .unwrap_or_default()
        };
        match migration.cause {
            _ if !has_moved => tell("stayed", title(migration), why()),
            Cause::Failover => tell("failed-over", title(migration), format!("to {}", name(migration.to))),
            _ => tell("moved", title(migration), format!("to {}", name(migration.to))),
        }
    }
    found
        .into_iter()
        .flat_map(|((action, message), objects)| EventEntry::by_project(action, objects, message))
        .collect()
}

/// The node itself if its disk has become nearly full, and each share that it is the first to find so.
fn newly_full(records: &Records, old: &Node, node: &Node) -> Vec<String> {
    let is_news = |share: &&Id| {
        records.nodes().all(|other| other.id == node.id || !other.facts.nearly_full_shares.contains(share))
    };
    let shares = node.facts.nearly_full_shares.difference(&old.facts.nearly_full_shares).filter(is_news);
    let own = (node.facts.is_disk_nearly_full && !old.facts.is_disk_nearly_full)
        .then(|| format!("node/{}", node.name));
    records.all(shares.copied()).map(Resource::path).chain(own).collect()
}
