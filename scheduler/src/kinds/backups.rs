//! What the scheduler knows of repositories, of policies, and of each VM's backups. The backups themselves are listed
//! only in their repository.

use std::collections::BTreeSet;

use hostler_model::kinds::{BackupPolicy, Repository};
use hostler_model::value::Id;
use serde::{Deserialize, Serialize};

use crate::clock::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RepositoryState {
    /// restic's own id of it. Once there is one, no repository is initialised at this place again.
    pub restic_id: Option<String>,
    /// A node has opened it as it is stated now.
    pub is_open: bool,
    /// Why it could not be opened, how often in a row, and when that is tried again.
    pub failure: Option<String>,
    pub failures: u32,
    pub retry_at: Timestamp,
    /// The node that has last worked in it.
    pub last_node: Option<Id>,
    /// When to free the room of data that no backup uses.
    pub prune_at: Option<Timestamp>,
    /// Why its last verification, retention or prune has failed.
    pub trouble: Option<String>,
    pub verified_at: Option<Timestamp>,
    pub damaged: BTreeSet<String>,
}

impl RepositoryState {
    pub(super) fn follow_edit(&mut self, old: &Repository, new: &Repository) {
        if !old.place.is_same(&new.place) {
            *self = Self::default();
        } else if old != new {
            *self = Self { is_open: false, failure: None, failures: 0, retry_at: 0, ..self.clone() };
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PolicyState {
    pub last_run: Option<Timestamp>,
    /// These two are `None` until the scheduler has next looked at the policy.
    pub next_run: Option<Timestamp>,
    pub next_verification: Option<Timestamp>,
    /// It has made a backup since `keep` was last applied.
    pub is_retention_due: bool,
}

impl PolicyState {
    pub(super) fn follow_edit(&mut self, old: &BackupPolicy, new: &BackupPolicy) {
        self.next_run.take_if(|_| (&old.schedule, &old.timezone) != (&new.schedule, &new.timezone));
        self.next_verification.take_if(|_| (&old.verify, &old.timezone) != (&new.verify, &new.timezone));
    }
}

/// How a VM's backups to one repository stand.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BackupState {
    pub last: Option<LastBackup>,
    /// Why the last try has failed.
    pub failure: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastBackup {
    pub id: String,
    pub created_at: Timestamp,
}
