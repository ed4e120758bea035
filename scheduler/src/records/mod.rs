//! The cluster's records, the indexes over them, and the journal of what has changed since the last commit.
//!
//! [`Records`] holds no policy. Its fields are private to this folder, and the rest of the scheduler changes it only
//! through [`Records::put`], [`Records::edit`] and [`Records::remove`]. So every change is in the journal, which can
//! undo it, and no index can fall behind.
//!
//! Every reference between records is to one that exists: a resource is removed only when nothing uses it.

mod control_plane;
mod events;
mod firewalls;
mod format;
mod index;
mod job;
mod journal;
mod migration;
mod neighbours;
mod node;
mod projects;
mod queries;
mod record;
mod request;
mod resource;
mod resources;
mod restore;
mod sets;
mod stored;
mod trash;
mod user;

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use hostler_model::value::{Creation, Id, Name};
use hostler_placement::Fleet;

pub use control_plane::{ControlPlane, Health, Member, MemberStage, keep_a_leader};
pub use events::{Event, EventEntry};
pub use firewalls::group_id;
pub(crate) use format::StoredResource;
pub use job::{Job, JobEnd, JobWork, Machine, NewDisk, Replacement};
pub use journal::Checkpoint;
pub use migration::{Cause, InFlightMove, Move, Stage};
pub use node::{Departed, Drain, Node, StatedMarks};
pub use projects::Charge;
pub use record::{Key, Record, Settings, Token};
pub use request::{Request, RequestId};
pub use resource::Resource;
pub use resources::Resources;
pub use restore::{INCARNATION, Restore};
pub use trash::Trashed;
pub use user::{ApiToken, Ticket, User};

use events::EventLog;
use firewalls::KnownGroups;
use index::{Holder, Index};

#[derive(Debug, PartialEq)]
pub struct Records {
    /// Rises by one with each command that changes a record.
    revision: u64,
    stored_revision: u64,
    settings: Arc<Settings>,
    nodes: BTreeMap<Id, Arc<Node>>,
    tokens: BTreeMap<String, Arc<Token>>,
    requests: HashMap<RequestId, Arc<Request>>,
    resources: Resources,
    moves: BTreeMap<Id, Arc<Move>>,
    users: BTreeMap<Name, Arc<User>>,
    events: EventLog,
    restore: Option<Arc<Restore>>,
    control_plane: Option<Arc<ControlPlane>>,
    /// The nodes that have been removed, by the fingerprints of their keys.
    departed: BTreeMap<String, Arc<Departed>>,
    trash: BTreeMap<Creation, Arc<Trashed>>,
    jobs: BTreeMap<Id, Arc<Job>>,
    node_names: HashMap<Name, Id>,
    /// Waiting requests, oldest first.
    queue: BTreeSet<(u64, RequestId)>,
    index: Index,
    fleet: LazyFleet,
    groups: KnownGroups,
    /// Each write since the last commit, with what it replaced.
    journal: Vec<(Key, Option<Record>)>,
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

impl Records {
    /// The records of a new cluster, whose first batch stores its settings.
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
            resources: Resources::default(),
            moves: BTreeMap::new(),
            users: BTreeMap::new(),
            events: EventLog::default(),
            restore: None,
            control_plane: None,
            departed: BTreeMap::new(),
            trash: BTreeMap::new(),
            jobs: BTreeMap::new(),
            node_names: HashMap::default(),
            queue: BTreeSet::new(),
            index: Index::default(),
            fleet: LazyFleet::default(),
            groups: KnownGroups::default(),
            journal: Vec::new(),
        }
    }

    pub fn record(&self, key: &Key) -> Option<Record> {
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
            Key::ControlPlane => self.control_plane.clone().map(Record::ControlPlane),
            Key::Departed(key) => self.departed.get(key).cloned().map(Record::Departed),
            Key::Trash(creation) => self.trash.get(creation).cloned().map(Record::Trash),
            Key::Job(id) => self.jobs.get(id).cloned().map(Record::Job),
        }
    }

    /// The one place where records, and so the indexes, change. Returns what was there.
    fn swap(&mut self, key: &Key, new: Option<Record>) -> Option<Record> {
        let old = self.record(key);
        let [was, is] = [&old, &new].map(|record| record.as_ref().and_then(Record::resource));
        self.index.replace(was, is);
        if was.or(is).is_some() {
            self.groups.0.get_mut().clear();
        }
        if let Some(old) = &old {
            self.take_out(old);
        }
        if let Some(new) = new.clone() {
            self.insert(new);
        }
        self.update_fleet(key, was.into_iter().chain(is).flat_map(Resource::nodes));
        old
    }

    fn take_out(&mut self, record: &Record) {
        match record {
            Record::Cluster(_) => {}
            Record::Node(node) => {
                self.nodes.remove(&node.id);
                self.node_names.remove(&node.name);
                self.index.update_statements(node, false);
            }
            Record::Token(token) => {
                self.tokens.remove(&token.id);
            }
            Record::Request(request) => {
                self.requests.remove(&request.id);
                self.queue.remove(&(request.arrival, request.id.clone()));
                self.index.update_terms(&Holder::Request(request.id.clone()), &request.annotations, false);
            }
            Record::Resource(resource) => self.resources.remove(resource),
            Record::Move(migration) => {
                self.moves.remove(&migration.id);
                self.index.update_move(migration, false);
            }
            Record::User(user) => {
                self.users.remove(&user.name);
            }
            Record::Event(event) => self.events.remove(event),
            Record::Restore(_) => self.restore = None,
            Record::ControlPlane(_) => self.control_plane = None,
            Record::Departed(departed) => {
                self.departed.remove(&departed.key.to_string());
            }
            Record::Trash(trashed) => {
                self.trash.remove(&trashed.volume.creation);
                self.index.update_trash(trashed, false);
            }
            Record::Job(job) => {
                self.jobs.remove(&job.id);
                self.index.update_job(job, false);
            }
        }
    }

    fn insert(&mut self, record: Record) {
        match record {
            Record::Cluster(settings) => self.settings = settings,
            Record::Node(node) => {
                self.node_names.insert(node.name.clone(), node.id);
                self.index.update_statements(&node, true);
                self.nodes.insert(node.id, node);
            }
            Record::Token(token) => {
                self.tokens.insert(token.id.clone(), token);
            }
            Record::Request(request) => {
                if request.waiting.is_some() {
                    self.queue.insert((request.arrival, request.id.clone()));
                }
                self.index.update_terms(&Holder::Request(request.id.clone()), &request.annotations, true);
                self.requests.insert(request.id.clone(), request);
            }
            Record::Resource(resource) => self.resources.insert(resource),
            Record::Move(migration) => {
                self.index.update_move(&migration, true);
                self.moves.insert(migration.id, migration);
            }
            Record::User(user) => {
                self.users.insert(user.name.clone(), user);
            }
            Record::Event(event) => self.events.insert(event),
            Record::Restore(restore) => self.restore = Some(restore),
            Record::ControlPlane(plane) => self.control_plane = Some(plane),
            Record::Departed(departed) => {
                self.departed.insert(departed.key.to_string(), departed);
            }
            Record::Trash(trashed) => {
                self.index.update_trash(&trashed, true);
                self.trash.insert(trashed.volume.creation, trashed);
            }
            Record::Job(job) => {
                self.index.update_job(&job, true);
                self.jobs.insert(job.id, job);
            }
        }
    }

    /// Keeps placement's view of the nodes current, or drops it if it has to be built again. `reserving` are the nodes
    /// whose reservations may have changed.
    fn update_fleet(&mut self, key: &Key, reserving: impl Iterator<Item = Id>) {
        let Some(fleet) = self.fleet.0.get_mut() else { return };
        for node in reserving.filter_map(|id| self.nodes.get(&id)) {
            fleet.set_free(node.id, self.index.free(node));
        }
        if let Key::Node(id) = key {
            let node = self.nodes.get(id);
            if !node.is_some_and(|node| fleet.replace(node.for_placement(), self.index.free(node))) {
                self.fleet.0.take();
            }
        }
    }

    pub fn fleet(&self) -> &Fleet {
        let with_free = |node: &Node| (node.for_placement(), self.index.free(node));
        self.fleet.0.get_or_init(|| Fleet::new(self.nodes().map(with_free).collect()))
    }
}
