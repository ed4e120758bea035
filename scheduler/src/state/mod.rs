//! The cluster as a pure state machine.
//!
//! ```text
//! Command ─▶ Cluster::execute ─▶ records, with a journal of what they were
//!                 │ refused: the journal undoes it         │
//!                 ▼                                        ▼
//!             ApiError                     batch ─▶ store ─▶ committed (whom to wake), or roll_back
//! ```
//!
//! Every reference between records is to one that exists: a resource is removed only when nothing uses it.

mod addresses;
mod apply;
mod assignment;
mod command;
mod delete;
mod diff;
mod disk_edit;
mod edit;
mod event_log;
mod events;
mod hosts;
mod index;
mod join;
mod leave;
mod marks;
mod moves;
mod neighbours;
mod observe;
mod perimeter;
mod plan;
mod power;
mod queue;
mod record;
mod relevance;
mod restore;
mod schedule;
mod snapshots;
mod stored;
mod users;
mod wake;

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use hostler_api::wire::{ApiError, ErrorCode};
use hostler_model::assigned::Goal;
use hostler_model::node::Capacity;
use hostler_model::resource::Kind;
use hostler_model::value::{Id, Name, Reference};

pub use command::{Command, Context};
pub(crate) use diff::fields;
pub use events::{Event, EventEntry};
pub use join::Credential;
pub use moves::{Cause, Drain, Halt, InFlightMove, LastMoveFailure, Move, Stage};
pub use plan::{OfflineError, plan_offline};
pub use record::{
    Condition, Departed, Hardware, Key, Lease, Node, Record, Request, Resource, Settings, StatedMarks,
    Timestamp, Token,
};
pub use restore::Restore;
pub use snapshots::{Snapshot as VolumeSnapshot, Snapshots};
pub use users::User;

use crate::placement::Fleet;
use event_log::EventLog;
use index::{Holder, Index};
use plan::DryRun;
use queue::Backlog;

#[derive(Debug, PartialEq)]
pub struct Cluster {
    /// Rises by one with each command that changes a record.
    revision: u64,
    stored_revision: u64,
    settings: Arc<Settings>,
    nodes: BTreeMap<Id, Arc<Node>>,
    tokens: BTreeMap<String, Arc<Token>>,
    requests: HashMap<Name, Arc<Request>>,
    resources: HashMap<Id, Arc<Resource>>,
    moves: BTreeMap<Id, Arc<Move>>,
    users: BTreeMap<Name, Arc<User>>,
    events: EventLog,
    restore: Option<Arc<Restore>>,
    /// By their keys.
    departed: BTreeMap<String, Arc<Departed>>,
    node_names: HashMap<Name, Id>,
    /// Waiting requests, oldest first.
    queue: BTreeSet<(u64, Name)>,
    backlog: Backlog,
    index: Index,
    fleet: LazyFleet,
    rehearsal: Option<DryRun>,
    /// Each write since the last commit, with what it replaced.
    journal: Vec<(Key, Option<Record>)>,
}

struct Checkpoint {
    /// The length of the journal.
    mark: usize,
    revision: u64,
    backlog: Backlog,
}

/// It follows from the records, so whether it has been built makes no difference between two clusters.
#[derive(Default)]
struct LazyFleet(OnceCell<Fleet>);

impl PartialEq for LazyFleet {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl std::fmt::Debug for LazyFleet {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Fleet")
    }
}

impl Cluster {
    /// A new cluster, whose first batch stores its settings.
    pub fn new(settings: Settings) -> Self {
        Self { revision: 1, journal: vec![(Key::Cluster, None)], ..Self::empty(Arc::new(settings), 0) }
    }

    fn empty(settings: Arc<Settings>, revision: u64) -> Self {
        Self {
            revision,
            stored_revision: revision,
            settings,
            nodes: BTreeMap::new(),
            tokens: BTreeMap::new(),
            requests: HashMap::default(),
            resources: HashMap::default(),
            moves: BTreeMap::new(),
            users: BTreeMap::new(),
            events: EventLog::default(),
            restore: None,
            departed: BTreeMap::new(),
            node_names: HashMap::default(),
            queue: BTreeSet::new(),
            backlog: Backlog::default(),
            index: Index::default(),
            fleet: LazyFleet::default(),
            rehearsal: None,
            journal: Vec::new(),
        }
    }

    /// Notes that the batch is stored, and returns the nodes whose assignment it changed.
    pub fn committed(&mut self) -> BTreeSet<Id> {
        let affected = self.affected_nodes();
        self.backlog.begin_batch();
        self.journal.clear();
        self.stored_revision = self.revision;
        affected
    }

    /// Returns to the last commit.
    pub fn roll_back(&mut self) {
        self.undo_to(0);
        self.revision = self.stored_revision;
        self.backlog.begin_batch();
        self.retry_all();
    }

    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn stored_revision(&self) -> u64 {
        self.stored_revision
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values().map(Arc::as_ref)
    }

    pub fn node(&self, id: Id) -> Option<&Node> {
        self.nodes.get(&id).map(Arc::as_ref)
    }

    pub fn find_node(&self, reference: &Reference) -> Option<&Node> {
        match reference {
            Reference::Id(id) => self.node(*id),
            Reference::Name(name) => self.node(*self.node_names.get(name)?),
        }
    }

    pub fn tokens(&self) -> impl Iterator<Item = &Token> {
        self.tokens.values().map(Arc::as_ref)
    }

    pub fn token(&self, id: &str) -> Option<&Token> {
        self.tokens.get(id).map(Arc::as_ref)
    }

    pub fn requests(&self) -> impl Iterator<Item = &Request> {
        self.requests.values().map(Arc::as_ref)
    }

    pub fn request(&self, id: &Name) -> Option<&Request> {
        self.requests.get(id).map(Arc::as_ref)
    }

    pub fn resource(&self, id: Id) -> Option<&Resource> {
        self.resources.get(&id).map(Arc::as_ref)
    }

    pub fn find(&self, kind: Kind, reference: &Reference) -> Option<&Resource> {
        let id = match reference {
            Reference::Id(id) => id,
            Reference::Name(name) => self.index.names.get(&(kind, name.clone()))?,
        };
        self.resource(*id).filter(|resource| resource.kind() == kind)
    }

    pub fn need(&self, kind: Kind, name: &Reference) -> Result<&Resource, ApiError> {
        let missing = || {
            ApiError::new(
                ErrorCode::NotFound,
                format!("there is no {kind} \"{name}\"; see `hostler get {kind}s`"),
            )
        };
        self.find(kind, name).ok_or_else(missing)
    }

    fn all(&self, ids: impl IntoIterator<Item = Id>) -> impl Iterator<Item = &Resource> {
        ids.into_iter().filter_map(|id| self.resource(id))
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Resource> {
        self.all(self.index.of_kind.get(&kind))
    }

    pub fn owned_by(&self, request: &Name) -> impl Iterator<Item = &Resource> + use<'_> {
        self.all(self.index.owned.get(request))
    }

    pub fn users_of(&self, id: Id) -> impl Iterator<Item = &Resource> {
        self.all(self.index.users.get(&id))
    }

    pub fn on_node(&self, node: Id) -> impl Iterator<Item = &Resource> {
        self.all(self.index.on_node.get(&node))
    }

    pub fn nodes_on_network(&self, network: Id) -> impl Iterator<Item = &Node> {
        self.index.nodes_on_network.get(&network).filter_map(|id| self.node(id))
    }

    pub fn reserved(&self, node: Id) -> Capacity {
        self.index.reserved.get(&node).copied().unwrap_or_default()
    }

    /// What is reserved on the node, with what its QEMUs and other tools' guests take.
    pub fn used(&self, node: &Node) -> Capacity {
        self.index.used(node)
    }

    pub(crate) fn fleet(&self) -> &Fleet {
        self.fleet
            .0
            .get_or_init(|| Fleet::new(self.nodes.values().cloned().collect(), |node| self.index.free(node)))
    }

    fn record(&self, key: &Key) -> Option<Record> {
        match key {
            Key::Cluster => Some(Record::Cluster(self.settings.clone())),
            Key::Node(id) => self.nodes.get(id).cloned().map(Record::Node),
            Key::Token(id) => self.tokens.get(id).cloned().map(Record::Token),
            Key::Request(id) => self.requests.get(id).cloned().map(Record::Request),
            Key::Resource(id) => self.resources.get(id).cloned().map(Record::Resource),
            Key::Move(id) => self.moves.get(id).cloned().map(Record::Move),
            Key::User(name) => self.users.get(name).cloned().map(Record::User),
            Key::Event(number) => self.events.get(*number).cloned().map(Record::Event),
            Key::Restore => self.restore.clone().map(Record::Restore),
            Key::Departed(key) => self.departed.get(key).cloned().map(Record::Departed),
        }
    }

    /// Writes a record, unless it is already so.
    fn put(&mut self, record: impl Into<Record>) {
        let record = record.into();
        self.write(record.key(), Some(record));
    }

    /// Edits a resource, and marks it changed if its node has to act on the edit.
    fn edit(&mut self, id: Id, edit: impl FnOnce(&mut Resource)) {
        let Some(old) = self.resource(id) else { return };
        let mut new = old.clone();
        edit(&mut new);
        // A disk that comes to a VM may have been claimed by any earlier epoch.
        let has_other_disks = new.vm().zip(old.vm()).is_some_and(|(is, was)| is.volumes != was.volumes);
        if has_other_disks || (new.vm().is_some() && old.node.is_none() && new.node.is_some()) {
            new.ownership.epoch = self.next_epochs().0;
        }
        if old.goal() != Some(Goal::Run)
            && new.goal() == Some(Goal::Run)
            && let Some(hardware) = &mut new.hardware
        {
            hardware.boot.starts += 1;
        }
        // A node keeps the labels for a restore.
        if (&new.name, &new.labels, &new.spec, new.node, new.deleting, &new.hardware, &new.lease)
            != (&old.name, &old.labels, &old.spec, old.node, old.deleting, &old.hardware, &old.lease)
            || (new.ownership, new.in_flight, new.halt, &new.snapshots, new.is_doubted)
                != (old.ownership, old.in_flight, old.halt, &old.snapshots, old.is_doubted)
        {
            new.changed = self.revision + 1;
        }
        self.put(new);
    }

    fn write(&mut self, key: Key, record: Option<Record>) {
        if self.record(&key) != record {
            let old = self.swap(&key, record);
            self.journal.push((key, old));
        }
    }

    /// Where to go back to if what follows is refused, or only rehearsed.
    fn checkpoint(&self) -> Checkpoint {
        Checkpoint { mark: self.journal.len(), revision: self.revision, backlog: self.backlog.clone() }
    }

    fn go_back_to(&mut self, checkpoint: Checkpoint) {
        self.undo_to(checkpoint.mark);
        self.revision = checkpoint.revision;
        self.backlog = checkpoint.backlog;
    }

    fn undo_to(&mut self, mark: usize) {
        for (key, old) in self.journal.split_off(mark).into_iter().rev() {
            self.swap(&key, old);
        }
    }

    /// What each record written since `mark` was before.
    fn before(&self, mark: usize) -> HashMap<&Key, Option<&Record>> {
        self.journal.iter().skip(mark).rev().map(|(key, old)| (key, old.as_ref())).collect()
    }

    /// The one place where records, and so the look-ups, change.
    fn swap(&mut self, key: &Key, new: Option<Record>) -> Option<Record> {
        let old = self.record(key);
        if self.backlog.bookmark.is_some() && self.disturbs_search(old.as_ref(), new.as_ref()) {
            self.backlog.drop_bookmark();
        }
        let [was, is] = [&old, &new].map(|record| record.as_ref().and_then(Record::resource));
        self.index.replace(was, is);
        if let Some(fleet) = self.fleet.0.get_mut() {
            for node in was.into_iter().chain(is).flat_map(Resource::nodes) {
                fleet.set_free(node, |node| self.index.free(node));
            }
            let is_kept = match &new {
                Some(Record::Node(node)) => fleet.replace(node, self.index.free(node)),
                _ => !matches!(key, Key::Node(_)),
            };
            if !is_kept {
                self.fleet.0.take();
            }
        }
        match &old {
            Some(Record::Node(node)) => {
                self.nodes.remove(&node.id);
                self.node_names.remove(&node.name);
            }
            Some(Record::Token(token)) => drop(self.tokens.remove(&token.id)),
            Some(Record::Request(request)) => {
                self.requests.remove(&request.id);
                self.queue.remove(&(request.arrival, request.id.clone()));
                self.index.update_terms(&Holder::Request(request.id.clone()), &request.annotations, false);
            }
            Some(Record::Resource(resource)) => drop(self.resources.remove(&resource.id)),
            Some(Record::Move(migration)) => {
                self.moves.remove(&migration.id);
                self.index.update_move(migration, false);
            }
            Some(Record::User(user)) => drop(self.users.remove(&user.name)),
            Some(Record::Event(event)) => self.events.remove(event),
            Some(Record::Restore(_)) => self.restore = None,
            Some(Record::Departed(departed)) => drop(self.departed.remove(&departed.key.to_string())),
            Some(Record::Cluster(_)) | None => {}
        }
        match new {
            Some(Record::Cluster(settings)) => self.settings = settings,
            Some(Record::Restore(restore)) => self.restore = Some(restore),
            Some(Record::Departed(departed)) => {
                drop(self.departed.insert(departed.key.to_string(), departed))
            }
            Some(Record::User(user)) => drop(self.users.insert(user.name.clone(), user)),
            Some(Record::Event(event)) => self.events.insert(event),
            Some(Record::Node(node)) => {
                self.node_names.insert(node.name.clone(), node.id);
                self.nodes.insert(node.id, node);
            }
            Some(Record::Token(token)) => drop(self.tokens.insert(token.id.clone(), token)),
            Some(Record::Request(request)) => {
                if request.waiting.is_some() {
                    self.queue.insert((request.arrival, request.id.clone()));
                }
                self.index.update_terms(&Holder::Request(request.id.clone()), &request.annotations, true);
                self.requests.insert(request.id.clone(), request);
            }
            Some(Record::Resource(resource)) => drop(self.resources.insert(resource.id, resource)),
            Some(Record::Move(migration)) => {
                self.index.update_move(&migration, true);
                self.moves.insert(migration.id, migration);
            }
            None => {}
        }
        old
    }
}
