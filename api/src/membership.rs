//! What a promoted node keeps on disk, and where. Its agent writes the file, and its etcd and its scheduler read it.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use hostler_model::value::{Id, Secret};
use serde::{Deserialize, Serialize};

use crate::durable::{self, FileError};

/// These are not etcd's usual ports, on which the distribution's own service may listen.
pub const ETCD_CLIENT_PORT: u16 = 7448;
pub const ETCD_PEER_PORT: u16 = 7449;

pub fn etcd_url(address: IpAddr, port: u16) -> String {
    format!("https://{}", SocketAddr::new(address, port))
}

/// All that a node needs to run a member of etcd and a scheduler.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    /// It tells one promotion of a node from the next.
    pub tenure: Id,
    pub node: Id,
    pub address: IpAddr,
    /// Each member signs its own certificates, so that etcd starts however long all hosts have been off.
    pub ca_certificate: String,
    pub ca_key: Secret,
    /// Its etcd may begin a new cluster. That holds only until it has first answered.
    pub is_founding: bool,
    /// The store is in etcd, and this node's scheduler is to run.
    pub serves: bool,
    pub runs_console: bool,
    /// The text of `scheduler.toml`, which all schedulers share.
    pub settings: String,
    /// Each member of etcd, by its node.
    pub members: BTreeMap<Id, IpAddr>,
}

/// The files of the control plane within a host's state folder.
#[derive(Clone)]
pub struct ControlPlaneFiles {
    pub scheduler_folder: PathBuf,
}

impl ControlPlaneFiles {
    pub fn beside(scheduler_folder: &Path) -> Self {
        Self { scheduler_folder: scheduler_folder.to_owned() }
    }

    pub fn membership_file(&self) -> PathBuf {
        self.scheduler_folder.with_file_name("member.toml")
    }

    pub fn etcd_folder(&self) -> PathBuf {
        self.scheduler_folder.with_file_name("etcd")
    }

    pub fn sqlite(&self) -> PathBuf {
        self.scheduler_folder.join("store.db")
    }

    /// Renaming the SQLite store to this is the one step that hands the cluster to etcd.
    pub fn retired_sqlite(&self) -> PathBuf {
        self.scheduler_folder.join("store-before-etcd.db")
    }

    /// It holds the fingerprint of the settings that the scheduler last started with.
    pub fn settings_in_use(&self) -> PathBuf {
        self.scheduler_folder.join("settings.sha256")
    }

    pub fn membership(&self) -> Result<Option<Membership>, FileError> {
        durable::read_toml(&self.membership_file())
    }

    /// Whether this host's scheduler has its store in the members' etcd.
    pub fn is_store_in_etcd(&self, membership: &Membership) -> bool {
        !self.sqlite().exists() && (membership.serves || self.retired_sqlite().exists())
    }
}
