//! The stored events, and which of them goes when there are too many. An event is stored in the same batch as what it
//! tells of.
//!
//! Status changes, what someone has changed, and what someone has erased each have room of their own. Within one of
//! those, whoever has filled the most loses their oldest event, so that nobody can push out the record of another.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hostler_api::wire::{Action, Change, Collection, Outcome};
use hostler_model::kinds::Kind;
use hostler_model::value::ProjectName;
use serde::{Deserialize, Serialize};

use crate::clock::Timestamp;

const MESSAGE_CHARS: usize = 500;

/// An event weighs as many as the objects that it names, and this much more.
const WEIGHT_OF_AN_EVENT: usize = 19;

/// That is 10,000 events of one object each.
const WEIGHT_KEPT: usize = 200_000;

const ERASING_ACTIONS: [&str; 8] =
    ["deleted", "erased", "restore", "delete-backup", "revert", "delete-snapshot", "removed", "forgotten"];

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
    /// The project of those objects that do not belong to the cluster.
    #[serde(default, skip_serializing_if = "ProjectName::is_default")]
    pub project: ProjectName,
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
            project: ProjectName::default(),
            message: message.to_string().chars().take(MESSAGE_CHARS).collect(),
        }
    }

    /// An entry for each project that has any of the objects.
    pub fn by_project(
        action: &str,
        objects: impl IntoIterator<Item = (ProjectName, String)>,
        message: impl std::fmt::Display,
    ) -> Vec<Self> {
        let mut grouped = BTreeMap::<_, Vec<_>>::new();
        for (project, object) in objects {
            grouped.entry(project).or_default().push(object);
        }
        grouped
            .into_iter()
            .map(|(project, objects)| Self { project, ..Self::new(action, objects, &message) })
            .collect()
    }

    /// The project of one of its objects. `None` if that belongs to the cluster.
    pub fn project_of(&self, object: &str) -> Option<&ProjectName> {
        let kind = object.split('/').next().unwrap_or_default();
        let is_of_project = kind == Collection::Requests.singular()
            || Kind::ALL.iter().any(|own| own.as_str() == kind && !own.is_of_cluster());
        is_of_project.then_some(&self.project)
    }

    /// What an apply or a deletion has changed, its VMs first.
    pub fn of_changes(outcome: &Outcome) -> Vec<Self> {
        let of = |action: Action| {
            let changes = outcome.changes.iter().filter(|change| change.action == action);
            let (vms, rest): (Vec<_>, Vec<_>) = changes.partition(|change| change.kind.singular() == "vm");
            Self::by_project(action.as_str(), vms.into_iter().chain(rest).map(Change::object), "")
        };
        let restated =
            outcome.restated.iter().map(|(project, id)| (project.clone(), format!("request/{id}")));
        let changed = [Action::Created, Action::Updated, Action::Deleted, Action::Undeleted].map(of);
        changed
            .into_iter()
            .flatten()
            .chain(Self::by_project("updated", restated, "its annotations"))
            .collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Status,
    Change,
    Erasure,
}

#[derive(Debug, Default, PartialEq)]
struct Share {
    weight: usize,
    numbers: BTreeSet<u64>,
}

#[derive(Debug, Default, PartialEq)]
pub struct EventLog {
    all: BTreeMap<u64, Arc<Event>>,
    /// How much each actor has filled. The status changes of a project count as one actor's.
    shares: BTreeMap<(Class, String), Share>,
}

impl Event {
    fn weight(&self) -> usize {
        WEIGHT_OF_AN_EVENT + self.entries.iter().map(|entry| entry.objects.len()).sum::<usize>()
    }

    fn share(&self) -> (Class, String) {
        let erases = self.entries.iter().any(|entry| ERASING_ACTIONS.contains(&entry.action.as_str()));
        match self.actor.as_str() {
            actor if actor == "scheduler" || actor.starts_with("node/") => {
                let project = self.entries.first().map(|entry| entry.project.to_string());
                (Class::Status, project.unwrap_or_default())
            }
            // Each join has a token of its own.
            actor if actor.starts_with("token/") => (Class::Change, "token/".to_owned()),
            actor => (if erases { Class::Erasure } else { Class::Change }, actor.to_owned()),
        }
    }
}

impl EventLog {
    pub fn get(&self, number: u64) -> Option<&Arc<Event>> {
        self.all.get(&number)
    }

    pub fn after(&self, number: u64) -> impl Iterator<Item = &Arc<Event>> {
        self.all.range(number.saturating_add(1)..).map(|(_, event)| event)
    }

    pub fn next_number(&self) -> u64 {
        self.all.last_key_value().map_or(1, |(last, _)| last + 1)
    }

    pub fn insert(&mut self, event: Arc<Event>) {
        let share = self.shares.entry(event.share()).or_default();
        share.weight += event.weight();
        share.numbers.insert(event.number);
        self.all.insert(event.number, event);
    }

    pub fn remove(&mut self, event: &Event) {
        self.all.remove(&event.number);
        let key = event.share();
        let Some(share) = self.shares.get_mut(&key) else { return };
        share.weight -= event.weight();
        share.numbers.remove(&event.number);
        if share.numbers.is_empty() {
            self.shares.remove(&key);
        }
    }

    /// The event to drop so that there is room for the newest, which itself always stays.
    pub fn surplus(&self) -> Option<u64> {
        let (newest, class) = self.all.last_key_value().map(|(number, event)| (number, event.share().0))?;
        let shares = self.shares.iter().filter(|((own, _), _)| *own == class).map(|(_, share)| share);
        if shares.clone().map(|share| share.weight).sum::<usize>() <= WEIGHT_KEPT {
            return None;
        }
        let oldest = shares.filter_map(|share| {
            Some((share.weight, share.numbers.first().filter(|first| *first != newest)?))
        });
        oldest.max_by_key(|(weight, _)| *weight).map(|(_, number)| *number)
    }
}
