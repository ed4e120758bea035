//! The record of a deleted volume whose file is kept for a while. It reserves nothing, and its name and id are free.

use std::sync::Arc;

use hostler_model::kinds::Location;
use hostler_model::value::{Creation, Id, ProjectName};
use serde::{Deserialize, Serialize};

use super::{Records, Resource};
use crate::clock::Timestamp;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trashed {
    /// The volume as it would come back.
    pub volume: Resource,
    /// The node that has the file, or that is to erase it from a share.
    pub node: Id,
    pub deleted_at: Timestamp,
    /// It orders the volumes that were deleted within one second.
    pub revision: u64,
    /// Its node has been told to erase it, so it can never come back.
    pub is_erasing: bool,
}

impl Trashed {
    pub fn location(&self) -> Location {
        self.volume.volume().map(|volume| volume.location).unwrap_or_default()
    }
}

impl Records {
    pub fn trash(&self) -> impl Iterator<Item = &Trashed> {
        self.trash.values().map(Arc::as_ref)
    }

    pub fn trash_in<'a>(&'a self, project: &ProjectName) -> impl Iterator<Item = &'a Trashed> {
        self.trash().filter(move |trashed| trashed.volume.project() == project)
    }

    pub fn trashed(&self, creation: Creation) -> Option<&Trashed> {
        self.trash.get(&creation).map(Arc::as_ref)
    }

    pub fn trash_of(&self, node: Id) -> impl Iterator<Item = &Trashed> {
        self.index.trash.get(&node).filter_map(|creation| self.trashed(creation))
    }

    pub fn expiry_of(&self, trashed: &Trashed) -> Timestamp {
        trashed.deleted_at + u64::from(self.settings.trash_seconds)
    }

    /// Whether another resource uses this one or, if it is a share, the trash has a file on it.
    pub fn is_used(&self, id: Id) -> bool {
        self.users_of(id).next().is_some() || self.index.trash.get(&id).next().is_some()
    }
}
