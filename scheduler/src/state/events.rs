//! The record of what has happened. An event is stored in the same batch as what it tells of.

use std::collections::BTreeMap;

use hostler_api::wire::{Action, Outcome};
use serde::{Deserialize, Serialize};

use super::{Cause, Cluster, Condition, Key, Move, Record, Stage, Timestamp};

const MESSAGE_CHARS: usize = 500;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub number: u64,
    pub at: Timestamp,
    pub actor: String,
    #[serde(rename = "happenings")]
    pub entries: Vec<EventEntry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventEntry {
    pub action: String,
    /// Each as `kind/name`.
    pub objects: Vec<String>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

impl EventEntry {
    pub fn new(
        action: &str,
        objects: impl IntoIterator<Item = String>,
        message: impl std::fmt::Display,
    ) -> Self {
        Self {
            action: action.to_owned(),
            objects: objects.into_iter().collect(),
            message: message.to_string().chars().take(MESSAGE_CHARS).collect(),
        }
    }

    /// What an apply or a deletion has changed, its VMs first.
    pub fn of_changes(outcome: &Outcome) -> Vec<Self> {
        let of = |action: Action| {
            let changes = outcome.changes.iter().filter(|change| change.action == action);
            let (vms, rest): (Vec<_>, Vec<_>) = changes.partition(|change| change.kind.singular() == "vm");
            Self::new(
                action.as_str(),
                vms.into_iter().chain(rest).map(|change| format!("{}/{}", change.kind, change.name)),
                "",
            )
        };
        let restated = Self::new(
            "updated",
            outcome.restated.iter().map(|id| format!("request/{id}")),
            "its annotations",
        );
        [Action::Created, Action::Updated, Action::Deleted].map(of).into_iter().chain([restated]).collect()
    }
}

impl Cause {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Operator => "operator",
            Self::Drain => "drain",
            Self::Eviction => "eviction",
            Self::Reunion => "same_host",
            Self::Failover => "failover",
        }
    }
}

impl Cluster {
    pub fn events_after(&self, number: u64) -> impl Iterator<Item = &Event> {
        self.events.after(number).map(AsRef::as_ref)
    }

    /// Leaves out what has no object. Returns the event, if there is one.
    pub fn note(&mut self, at: Timestamp, actor: &str, mut entries: Vec<EventEntry>) -> Option<&Event> {
        entries.retain(|entry| !entry.objects.is_empty());
        if entries.is_empty() {
            return None;
        }
        let number = self.events.next_number();
        self.put(Event { number, at, actor: actor.to_owned(), entries });
        while let Some(oldest) = self.events.surplus() {
            self.write(Key::Event(oldest), None);
        }
        // Every batch has a revision of its own.
        self.revision = self.revision.max(self.stored_revision + 1);
        self.events.get(number).map(AsRef::as_ref)
    }

    /// The moves that the uncommitted records settle, each with whether it has succeeded.
    pub fn settled_moves(&self) -> Vec<(&Move, bool)> {
        let was_open = |(key, old): (&Key, Option<&Record>)| match (key, old) {
            (Key::Move(id), Some(Record::Move(old))) if old.stage.is_open() => {
                self.moves.get(id).filter(|now| !now.stage.is_open())
            }
            _ => None,
        };
        if self.moves.is_empty() {
            return Vec::new();
        }
        let mut settled: Vec<_> = self
            .before(0)
            .into_iter()
            .filter_map(was_open)
            .map(|migration| (&**migration, migration.stage != Stage::Discarding))
            .collect();
        settled.sort_by_key(|(migration, _)| migration.id);
        settled
    }

    /// What the uncommitted records tell of that nobody has asked for in just those words.
    pub fn consequences(&self) -> Vec<EventEntry> {
        let name = |node| self.node(node).map(|node| node.name.to_string()).unwrap_or_default();
        let title = |migration: &Move| {
            self.resource(migration.subject).map(|subject| format!("{}/{}", subject.kind(), subject.name))
        };
        let mut found = BTreeMap::<(&str, String), Vec<String>>::new();
        let mut tell = |action, object: Option<String>, message: String| {
            found.entry((action, message)).or_default().extend(object)
        };
        let before: BTreeMap<_, _> = self
            .journal
            .iter()
            .rev()
            .filter(|(key, old)| old.is_some() || matches!(key, Key::Move(_)))
            .filter(|(key, _)| !matches!(key, Key::Resource(_)))
            .map(|(key, old)| (key, old))
            .collect();
        for (key, old) in before {
            match (old, self.record(key)) {
                (Some(Record::Node(old)), Some(Record::Node(node))) if old.condition != node.condition => {
                    let (action, why) = match &node.condition {
                        Condition::Ready => ("ready", ""),
                        Condition::NotReady(why) => ("not-ready", why.as_str()),
                        Condition::Unreachable => ("unreachable", ""),
                    };
                    tell(action, Some(format!("node/{}", node.name)), why.to_owned());
                }
                (Some(Record::Request(old)), Some(Record::Request(request)))
                    if old.waiting.is_some() && request.waiting.is_none() =>
                {
                    tell("placed", Some(format!("request/{}", request.id)), String::new());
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
        for (migration, has_moved) in self.settled_moves() {
            let why = || {
                self.resource(migration.subject)
                    .and_then(|subject| Some(subject.last_move_failure.as_ref()?.why.clone()))
                    .unwrap_or_default()
            };
            match migration.cause {
                _ if !has_moved => tell("stayed", title(migration), why()),
                Cause::Failover => {
                    tell("failed-over", title(migration), format!("to {}", name(migration.to)))
                }
                _ => tell("moved", title(migration), format!("to {}", name(migration.to))),
            }
        }
        found
            .into_iter()
            .map(|((action, message), objects)| EventEntry::new(action, objects, message))
            .collect()
    }
}
