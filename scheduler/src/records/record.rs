//! The keys and the values of the store, and the records that need no file of their own.
//!
//! The serde form of a record is the store's format. Add fields with defaults, and remove or rename none.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use hostler_api::tls::Fingerprint;
use hostler_model::perimeter::Access;
use hostler_model::placement::Strategy;
use hostler_model::value::{Creation, Id, Name, Secret};
use serde::{Deserialize, Serialize};

use super::{
    ControlPlane, Departed, Event, Job, Move, Node, Request, RequestId, Resource, Restore, Trashed, User,
};
use crate::clock::Timestamp;
use crate::config::{BackupLimits, Config, MigrationLimits, VlanOverVxlan, default_trash_seconds};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Cluster,
    Node(Id),
    Token(String),
    Request(RequestId),
    Resource(Id),
    Move(Id),
    User(Name),
    Event(u64),
    Restore,
    ControlPlane,
    Departed(String),
    Trash(Creation),
    Job(Id),
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => f.write_str("cluster"),
            Self::Node(id) => write!(f, "node/{id}"),
            Self::Token(id) => write!(f, "token/{id}"),
            Self::Request(id) if id.project.is_default() => write!(f, "request/{id}"),
            Self::Request(id) => write!(f, "project/{}/request/{id}", id.project),
            Self::Resource(id) => write!(f, "resource/{id}"),
            Self::Move(id) => write!(f, "move/{id}"),
            Self::User(name) => write!(f, "user/{name}"),
            Self::Event(number) => write!(f, "event/{number}"),
            Self::Restore => f.write_str("restore"),
            Self::ControlPlane => f.write_str("control-plane"),
            Self::Departed(key) => write!(f, "departed/{key}"),
            Self::Trash(creation) => write!(f, "trash/{creation}"),
            Self::Job(id) => write!(f, "job/{id}"),
        }
    }
}

impl Key {
    /// Reads a key as the store has it.
    pub fn parse(text: &str) -> Option<Self> {
        fn part<T: serde::de::DeserializeOwned>(text: &str) -> Option<T> {
            serde_json::from_value(text.into()).ok()
        }
        let (kind, rest) = text.split_once('/').unwrap_or((text, ""));
        Some(match kind {
            "cluster" => Self::Cluster,
            "node" => Self::Node(part(rest)?),
            "token" => Self::Token(rest.to_owned()),
            "request" => Self::Request(RequestId { project: Default::default(), name: part(rest)? }),
            "project" => {
                let (project, name) = rest.split_once("/request/")?;
                Self::Request(RequestId { project: part(project)?, name: part(name)? })
            }
            "resource" => Self::Resource(part(rest)?),
            "move" => Self::Move(part(rest)?),
            "user" => Self::User(part(rest)?),
            "event" => Self::Event(rest.parse().ok()?),
            "restore" => Self::Restore,
            "control-plane" => Self::ControlPlane,
            "departed" => Self::Departed(rest.to_owned()),
            "trash" => Self::Trash(rest.parse().ok()?),
            "job" => Self::Job(part(rest)?),
            _ => return None,
        })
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
    ControlPlane(Arc<ControlPlane>),
    Departed(Arc<Departed>),
    Trash(Arc<Trashed>),
    Job(Arc<Job>),
}

impl Record {
    pub fn resource(&self) -> Option<&Resource> {
        if let Self::Resource(resource) = self { Some(resource) } else { None }
    }

    pub fn node(&self) -> Option<&Node> {
        if let Self::Node(node) = self { Some(node) } else { None }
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
            Self::ControlPlane(_) => Key::ControlPlane,
            Self::Departed(departed) => Key::Departed(departed.key.to_string()),
            Self::Trash(trashed) => Key::Trash(trashed.volume.creation),
            Self::Job(job) => Key::Job(job.id),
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
    User => User, Event => Event, Restore => Restore, ControlPlane => ControlPlane, Departed => Departed, Trashed => Trash, Job => Job
);

/// What holds for the whole cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub id: Id,
    pub ca_certificate: String,
    pub ca_key: Secret,
    #[serde(default)]
    pub vlan_over_vxlan: Option<VlanOverVxlan>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub encrypt_overlays: bool,
    /// The first node to join had an IPv6 address. The overlays' default MTU follows this, and so stays as nodes come and go.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_over_ipv6: bool,
    #[serde(default)]
    pub strategy: Strategy,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default_cpu_model: Option<String>,
    #[serde(default)]
    pub migration: MigrationLimits,
    #[serde(default)]
    pub backups: BackupLimits,
    #[serde(default = "default_trash_seconds")]
    pub trash_seconds: u32,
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
    /// These settings, updated from `scheduler.toml`.
    pub fn configured(&self, config: &Config) -> Self {
        Self {
            id: self.id,
            ca_certificate: self.ca_certificate.clone(),
            ca_key: self.ca_key.clone(),
            vlan_over_vxlan: config.vlan_over_vxlan.clone(),
            encrypt_overlays: config.encrypt_overlays,
            is_over_ipv6: self.is_over_ipv6,
            strategy: config.placement,
            default_cpu_model: config.default_cpu_model.clone(),
            migration: config.migration,
            backups: config.backups,
            trash_seconds: config.trash_seconds,
            access: config.access.clone(),
            control_plane: config.control_plane(),
            sole_scheduler: config.sole_scheduler(),
        }
    }

    pub fn new(id: Id, ca_certificate: String, ca_key: Secret) -> Self {
        Self {
            id,
            ca_certificate,
            ca_key,
            vlan_over_vxlan: None,
            encrypt_overlays: false,
            is_over_ipv6: false,
            strategy: Strategy::default(),
            default_cpu_model: None,
            migration: MigrationLimits::default(),
            backups: BackupLimits::default(),
            trash_seconds: default_trash_seconds(),
            access: Access::default(),
            control_plane: BTreeSet::new(),
            sole_scheduler: BTreeSet::new(),
        }
    }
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
