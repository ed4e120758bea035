//! The backups in a repository. All that a list shows is in each snapshot's tags, which `restic copy` keeps too.

use std::str::FromStr;

use hostler_api::wire::BackupView;
use hostler_model::jobs::Choice;
use rayon::prelude::*;
use rustic_core::repofile::{SnapshotFile, SnapshotId};

use crate::error::{Error, Result};
use crate::repository::Repository;

/// Every backup of Hostler's has this tag. Other snapshots are never listed or deleted.
pub const OURS: &str = "hostler";
/// A backup of the scheduler's own state has this tag.
pub const OF_CLUSTER: &str = "cluster-state";

/// The keys of the tags that are written as `KEY=VALUE`.
pub mod tag {
    pub const VM_ID: &str = "vm-id";
    pub const CLUSTER: &str = "cluster";
    pub const POLICY: &str = "policy";
    /// These two are left out for the project `default`.
    pub const PROJECT: &str = "project";
    pub const POLICY_PROJECT: &str = "policy-project";
    pub const JOB: &str = "job";
    pub const NUMBER: &str = "number";
    /// The dirty bitmap that has recorded the writes since this backup.
    pub const BITMAP: &str = "bitmap";
    pub const SIZE: &str = "size";
    pub const READ: &str = "read";
    pub const STORED: &str = "stored";
    pub const QUIESCED: &str = "quiesced";
}

/// A damaged backup's id, and the cause.
pub type Damage = (String, String);

#[derive(Clone)]
pub struct Backup {
    pub snapshot: SnapshotFile,
    pub view: BackupView,
}

pub fn tag_of<T: FromStr>(snapshot: &SnapshotFile, key: &str) -> Option<T> {
    snapshot.tags.iter().find_map(|tag| tag.strip_prefix(key)?.strip_prefix('=')?.parse().ok())
}

impl Backup {
    /// Seconds since 1970.
    pub fn time(&self) -> u64 {
        self.snapshot.time.timestamp().as_second().try_into().unwrap_or_default()
    }

    pub fn is_chosen(&self, choice: &Choice) -> bool {
        let is_of_vm =
            self.view.vm == choice.vm || (choice.vm_id.is_some() && self.view.vm_id == choice.vm_id);
        choice.project.as_ref().is_none_or(|project| *project == self.view.project)
            && (choice.vm.is_none() || is_of_vm)
            && choice.backup.as_ref().is_none_or(|id| self.view.id.starts_with(id))
    }
}

#[derive(Default)]
pub struct Catalog {
    /// Oldest first.
    pub backups: Vec<Backup>,
    /// The ids of the snapshots whose own files are damaged.
    pub unreadable: Vec<String>,
}

impl Catalog {
    /// Nothing tells whose an unreadable backup is, so it counts for every VM of the project `default`.
    pub fn unreadable_of(&self, choice: &Choice) -> Vec<Damage> {
        if choice.project.as_ref().is_some_and(|project| !project.is_default()) {
            return Vec::new();
        }
        let chosen = self
            .unreadable
            .iter()
            .filter(|id| choice.backup.as_ref().is_none_or(|start| id.starts_with(start)));
        chosen.map(|id| (id.clone(), "its snapshot file cannot be read".to_owned())).collect()
    }

    /// The one backup whose id begins with `start`.
    pub fn find(&self, start: &str) -> Result<&Backup> {
        match Vec::from_iter(self.backups.iter().filter(|backup| backup.view.id.starts_with(start)))
            .as_slice()
        {
            [only] => Ok(only),
            [] if self.unreadable.iter().any(|id| id.starts_with(start)) => {
                Err(Error::Damaged(format!("backup {start:.8} is damaged: its snapshot file cannot be read")))
            }
            [] => Err(Error::NotFound(format!("there is no backup {start:.8}; see `hostler backup list`"))),
            _ => Err(Error::NotFound(format!(
                "the ids of several backups begin with {start}; give more digits"
            ))),
        }
    }
}

impl Repository {
    pub(crate) fn as_backup(&self, snapshot: SnapshotFile) -> Option<Backup> {
        let is_of_vm = !snapshot.tags.contains(OF_CLUSTER);
        let view = BackupView {
            id: snapshot.id.to_hex().to_string(),
            vm: if is_of_vm { Some(snapshot.hostname.parse().ok()?) } else { None },
            vm_id: tag_of(&snapshot, tag::VM_ID),
            project: tag_of(&snapshot, tag::PROJECT).unwrap_or_default(),
            cluster: tag_of(&snapshot, tag::CLUSTER)?,
            repository: self.name.clone(),
            policy: tag_of(&snapshot, tag::POLICY),
            created_at: snapshot.time.timestamp().strftime("%Y-%m-%dT%H:%M:%SZ").to_string(),
            size_bytes: tag_of(&snapshot, tag::SIZE)?,
            read_bytes: tag_of(&snapshot, tag::READ)?,
            stored_bytes: tag_of(&snapshot, tag::STORED)?,
            quiesced: tag_of(&snapshot, tag::QUIESCED).unwrap_or_default(),
            damaged: false,
        };
        snapshot.tags.contains(OURS).then_some(Backup { snapshot, view })
    }

    fn snapshot_ids(&self) -> Result<Vec<SnapshotId>> {
        Ok(self.monitor().explain("the repository", self.inner.list())?.collect())
    }

    pub(crate) fn catalog(&self) -> Result<Catalog> {
        let read = |id: SnapshotId| {
            self.inner.get_file::<SnapshotFile>(&id).map(|file| SnapshotFile { id, ..file }).map_err(|_| id)
        };
        let files: Vec<_> = self.snapshot_ids()?.into_par_iter().map(read).collect();
        self.monitor().check()?;
        let mut catalog = Catalog::default();
        for file in files {
            match file {
                Ok(snapshot) => catalog.backups.extend(self.as_backup(snapshot)),
                // Another job may have deleted it meanwhile.
                Err(id) if !self.snapshot_ids()?.contains(&id) => {}
                Err(id) => catalog.unreadable.push(id.to_hex().to_string()),
            }
        }
        catalog.backups.sort_by_cached_key(|backup| {
            (backup.time(), tag_of::<u64>(&backup.snapshot, tag::NUMBER), backup.snapshot.id)
        });
        Ok(catalog)
    }

    /// The chosen backups, oldest first, and those whose snapshot files are damaged, with the cause. It takes no lock.
    pub fn list(&self, choice: &Choice) -> Result<(Vec<BackupView>, Vec<Damage>)> {
        let catalog = self.catalog()?;
        let chosen = catalog.backups.iter().filter(|backup| backup.is_chosen(choice));
        Ok((chosen.map(|backup| backup.view.clone()).collect(), catalog.unreadable_of(choice)))
    }
}
