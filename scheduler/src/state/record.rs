//! The stored records. Their serde form is the store's format: add fields with defaults, and remove none.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use hostler_api::tls::Fingerprint;
use hostler_api::wire::Phase;
use hostler_model::assigned::{Boot, Ownership};
use hostler_model::node::{Capacity, Facts};
use hostler_model::perimeter::Access;
use hostler_model::placement::{
    ARCH_LABEL, Annotations, HOSTNAME_LABEL, NODE_OS, NOT_READY_TAINT, OS_LABEL, Strategy, UNREACHABLE_TAINT,
};
use hostler_model::resource::{Backing, Kind, Network, Nic, Share, Spec, Vm, Volume};
use hostler_model::value::{Creation, Effect, Id, Labels, MacAddr, Name, Secret, Taint};
use serde::{Deserialize, Serialize};

use super::moves::{Drain, Halt, InFlightMove, LastMoveFailure, Move};
use super::{Event, Restore, Snapshots, User};
use crate::config::{MigrationLimits, VlanOverVxlan};

/// Seconds since 1970 by the scheduler's clock. No other host's clock is ever compared with it.
pub type Timestamp = u64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Cluster,
    Node(Id),
    Token(String),
    Request(Name),
    Resource(Id),
    Move(Id),
    User(Name),
    Event(u64),
    Restore,
    Departed(String),
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => f.write_str("cluster"),
            Self::Node(id) => write!(f, "node/{id}"),
            Self::Token(id) => write!(f, "token/{id}"),
            Self::Request(id) => write!(f, "request/{id}"),
            Self::Resource(id) => write!(f, "resource/{id}"),
            Self::Move(id) => write!(f, "move/{id}"),
            Self::User(name) => write!(f, "user/{name}"),
            Self::Event(number) => write!(f, "event/{number}"),
            Self::Restore => f.write_str("restore"),
            Self::Departed(key) => write!(f, "departed/{key}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Cluster(Arc<Settings>),
    Node(Arc<Node>),
    Token(Arc<Token>),
    Request(Arc<Request>),
    Resource(Arc<Resource>),
    Move(Arc<Move>),
    User(Arc<User>),
    Event(Arc<Event>),
    Restore(Arc<Restore>),
    Departed(Arc<Departed>),
}

impl Record {
    pub(super) fn resource(&self) -> Option<&Resource> {
        if let Self::Resource(resource) = self { Some(resource) } else { None }
    }

    pub fn key(&self) -> Key {
        match self {
            Self::Cluster(_) => Key::Cluster,
            Self::Node(node) => Key::Node(node.id),
            Self::Token(token) => Key::Token(token.id.clone()),
            Self::Request(request) => Key::Request(request.id.clone()),
            Self::Resource(resource) => Key::Resource(resource.id),
            Self::Move(migration) => Key::Move(migration.id),
            Self::User(user) => Key::User(user.name.clone()),
            Self::Event(event) => Key::Event(event.number),
            Self::Restore(_) => Key::Restore,
            Self::Departed(departed) => Key::Departed(departed.key.to_string()),
        }
    }
}

macro_rules! into_record {
    ($($type:ident => $variant:ident),+) => {
        $(impl From<$type> for Record {
            fn from(value: $type) -> Self {
                Self::$variant(Arc::new(value))
            }
        })+
    };
}
into_record!(
    Settings => Cluster, Node => Node, Token => Token, Request => Request, Resource => Resource, Move => Move,
    User => User, Event => Event, Restore => Restore, Departed => Departed
);

/// What holds for the whole cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub id: Id,
    pub ca_certificate: String,
    pub ca_key: Secret,
    #[serde(default)]
    pub vlan_over_vxlan: Option<VlanOverVxlan>,
    #[serde(default)]
    pub strategy: Strategy,
    #[serde(default)]
    pub migration: MigrationLimits,
    #[serde(default)]
    pub access: Access,
    /// The hosts of the schedulers and of etcd, by name or by address.
    #[serde(default)]
    pub control_plane: BTreeSet<String>,
    /// The addresses of the scheduler's host, if there is only one scheduler.
    #[serde(default)]
    pub sole_scheduler: BTreeSet<IpAddr>,
}

impl Settings {
    pub fn new(id: Id, ca_certificate: String, ca_key: Secret) -> Self {
        let (strategy, migration, access, control_plane, sole_scheduler) = Default::default();
        Self {
            id,
            ca_certificate,
            ca_key,
            vlan_over_vxlan: None,
            strategy,
            migration,
            access,
            control_plane,
            sole_scheduler,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub id: Id,
    pub name: Name,
    /// Only a certificate for this public key speaks for the node.
    pub key: Fingerprint,
    pub created_at: Timestamp,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub facts: Facts,
    pub condition: Condition,
    /// It is cordoned.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unschedulable: bool,
    /// What each request last said of it, so that what one stops saying can be taken back.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub stated: BTreeMap<Name, StatedMarks>,
    /// It lasts until the node is uncordoned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain: Option<Drain>,
    /// From a restore until it has said what it holds: the revision up to which the records know that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub known_to: Option<u64>,
    /// The one host that may speak for it, once its agent has said which that is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<Id>,
}

/// A node that was removed. After a restore, this tells it from one that joined later than the backup.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Departed {
    pub id: Id,
    pub key: Fingerprint,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StatedMarks {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
}

impl Node {
    /// One that has not been heard yet, with the labels that every node has.
    pub(super) fn new(id: Id, name: Name, key: Fingerprint, facts: Facts, created_at: Timestamp) -> Self {
        let labels = [
            (HOSTNAME_LABEL, name.to_string()),
            (ARCH_LABEL, facts.arch.to_string()),
            (OS_LABEL, NODE_OS.to_owned()),
        ];
        Self {
            id,
            name,
            key,
            created_at,
            labels: labels.into_iter().map(|(key, value)| (key.to_owned(), value)).collect(),
            taints: Vec::new(),
            facts,
            condition: Condition::NotReady("its agent has not reported yet".to_owned()),
            unschedulable: false,
            stated: BTreeMap::new(),
            drain: None,
            known_to: None,
            host: None,
        }
    }

    /// The taint that its condition gives it. Nobody can edit that, so it is not among `taints`.
    pub fn automatic_taint(&self) -> Option<Taint> {
        match self.condition {
            Condition::Ready => None,
            Condition::NotReady(_) => Some(Taint::no_execute(NOT_READY_TAINT)),
            Condition::Unreachable => Some(Taint::no_execute(UNREACHABLE_TAINT)),
        }
    }

    /// An operator's taints that evict.
    pub fn evicting_taints(&self) -> impl Iterator<Item = &Taint> {
        self.taints.iter().filter(|taint| taint.effect == Effect::NoExecute)
    }

    pub fn phase(&self) -> Phase {
        match self.condition {
            Condition::Ready => Phase::Ready,
            Condition::NotReady(_) => Phase::NotReady,
            Condition::Unreachable => Phase::Unreachable,
        }
    }

    pub fn is_awaited(&self) -> bool {
        self.known_to.is_some()
    }

    pub fn is_silent(&self) -> bool {
        self.condition == Condition::Unreachable
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Condition {
    Ready,
    NotReady(String),
    Unreachable,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Token {
    pub id: String,
    pub secret_hash: Fingerprint,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub uses_left: Option<u32>,
    pub description: String,
}

impl Token {
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|expiry| expiry <= now)
    }
}

/// It exists for as long as it owns a resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub id: Name,
    pub annotations: Annotations,
    pub created_at: Timestamp,
    /// At least the revision that created it. Waiting requests are retried in this order.
    pub arrival: u64,
    /// Why it is not placed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resource {
    pub id: Id,
    pub creation: Creation,
    pub name: Name,
    pub labels: Labels,
    pub owner: Name,
    pub created_at: Timestamp,
    /// The revision of the last change that a node has to act on.
    pub changed: u64,
    pub spec: Spec<Id>,
    /// Where a VM, its NICs or a file volume is placed. For a share or a volume on one, the node that makes
    /// and removes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node: Option<Id>,
    /// The record stays until its node confirms that nothing is left.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deleting: bool,
    /// A node has made this volume, or this share's folder.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub made: bool,
    /// Its node has found that this volume cannot be made as it is stated, so that there is no disk to protect.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unmakeable: bool,
    /// A VM's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hardware: Option<Box<Hardware>>,
    /// A NIC's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease: Option<Lease>,
    /// A VM's. Of a file volume, `since` tells its copy from others.
    #[serde(rename = "tenure", default, skip_serializing_if = "is_first")]
    pub ownership: Ownership,
    /// While it is on its way, it counts on both nodes.
    #[serde(rename = "bound", default, skip_serializing_if = "Option::is_none")]
    pub in_flight: Option<InFlightMove>,
    #[serde(rename = "setback", default, skip_serializing_if = "Option::is_none")]
    pub last_move_failure: Option<Box<LastMoveFailure>>,
    /// A VM that is kept shut down, whatever its `status`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub halt: Option<Halt>,
    /// A volume's. They are in its file, and go wherever that does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshots: Option<Box<Snapshots>>,
    /// By a restore. Such a VM is kept down, and such a volume is forgotten if its file is missing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_doubted: bool,
}

fn is_first(ownership: &Ownership) -> bool {
    ownership.epoch.is_zero()
}

/// What makes a VM boot the same anywhere.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hardware {
    /// Taken from the first node that the VM is placed on.
    pub machine: Option<String>,
    /// The PCIe port of each volume and NIC.
    pub slots: BTreeMap<Id, u8>,
    /// Rises with each change that only a restart can apply.
    pub generation: u64,
    /// The generation at which each such field last changed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub changes: BTreeMap<String, u64>,
    #[serde(default, skip_serializing_if = "Boot::is_first")]
    pub boot: Boot,
    /// After a change of its volumes, those that its domain is sure to have open, until its node says that it has all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub locked: Option<Vec<Id>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub mac: MacAddr,
    pub addresses: Vec<Ipv4Addr>,
}

impl Resource {
    /// One that is not placed, and has been allocated nothing.
    pub(super) fn new(
        id: Id,
        creation: Creation,
        name: Name,
        owner: Name,
        spec: Spec<Id>,
        created_at: Timestamp,
    ) -> Self {
        Self {
            id,
            creation,
            name,
            labels: Labels::new(),
            owner,
            created_at,
            changed: 0,
            hardware: super::edit::new_hardware(&spec).map(Box::new),
            spec,
            node: None,
            deleting: false,
            made: false,
            unmakeable: false,
            lease: None,
            ownership: Ownership::default(),
            in_flight: None,
            last_move_failure: None,
            halt: None,
            snapshots: None,
            is_doubted: false,
        }
    }

    pub fn kind(&self) -> Kind {
        self.spec.r#type().kind()
    }

    pub fn vm(&self) -> Option<&Vm<Id>> {
        if let Spec::Vm(vm) = &self.spec { Some(vm) } else { None }
    }

    pub fn volume(&self) -> Option<&Volume<Id>> {
        if let Spec::Volume(volume) = &self.spec { Some(volume) } else { None }
    }

    pub fn nic(&self) -> Option<&Nic<Id>> {
        if let Spec::Nic(nic) = &self.spec { Some(nic) } else { None }
    }

    pub fn network(&self) -> Option<&Network> {
        if let Spec::Network(network) = &self.spec { Some(network) } else { None }
    }

    pub fn share(&self) -> Option<&Share> {
        if let Spec::Share(share) = &self.spec { Some(share) } else { None }
    }

    pub fn addresses(&self) -> &[Ipv4Addr] {
        self.lease.as_ref().map_or(&[], |lease| &lease.addresses)
    }

    /// Its node, and the one that it is bound for.
    pub fn nodes(&self) -> impl Iterator<Item = Id> + use<> {
        self.node.into_iter().chain(self.in_flight.map(|in_flight| in_flight.to))
    }

    /// Whether it is a VM or a file volume, which take room on one node.
    pub fn is_local(&self) -> bool {
        self.vm().is_some() || self.volume().is_some_and(|volume| volume.backing == Backing::File)
    }

    /// What it reserves on its node. A stopped VM keeps its place, so that it can always start again.
    pub fn needs(&self) -> Capacity {
        match &self.spec {
            Spec::Vm(vm) => Capacity { cpus: vm.vcpus.into(), memory: vm.memory, ..Capacity::default() },
            Spec::Volume(volume) if self.is_local() => Capacity { disk: volume.size, ..Capacity::default() },
            _ => Capacity::default(),
        }
    }
}

/// Prints as `vm "web"`.
impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} \"{}\"", self.kind(), self.name)
    }
}
