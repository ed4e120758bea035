//! Deletes backups, and frees the room of what no backup uses.
//!
//! Deleting a backup removes only its snapshot file, which is safe beside any other work. A prune needs the exclusive
//! lock. It writes new packs and a new index before it deletes anything, so it can be cut off at any point.

use std::collections::BTreeMap;
use std::time::Duration;

use hostler_model::kinds::Keep;
use hostler_model::schedule::Zone;
use hostler_model::value::{Id, Name, ProjectName};
use rustic_core::PruneOptions;

use crate::catalog::{Backup, tag, tag_of};
use crate::error::{Error, Result};
use crate::repository::Repository;
use crate::retention::kept;
use crate::verify::{Check, Depth};

/// A prune can wait for a quieter time, so it only sits out a lock that is about to go.
const PATIENCE: Duration = Duration::from_secs(3);

/// What the scheduler knows that keeps backups beyond a policy's `keep`.
#[derive(Clone, Copy, Default)]
pub struct Spared<'a> {
    /// The starts of the ids of backups that are being restored.
    pub pinned: &'a [String],
    /// The ids of backups that have failed verification. Later backups of their VMs may share the damage.
    pub damaged: &'a [String],
}

impl Repository {
    fn forget(&self, id: &str) -> Result<()> {
        self.backend.delete(&format!("snapshots/{id}"))
    }

    /// Deletes the backup with this whole id. It is no error if that has gone already.
    pub fn delete(&self, id: &str) -> Result<()> {
        let _lock = self.share()?;
        let catalog = self.catalog()?;
        let mut known = catalog.backups.iter().map(|backup| &backup.view.id).chain(&catalog.unreadable);
        if known.any(|known| known == id) { self.forget(id) } else { Ok(()) }
    }

    /// Deletes those backups of one policy of one cluster that `keep` lets go, and returns their ids.
    pub fn retain(
        &self,
        (cluster, project, policy): (Id, &ProjectName, &Name),
        keep: Keep,
        zone: Option<&Zone>,
        Spared { pinned, damaged }: Spared<'_>,
    ) -> Result<Vec<String>> {
        let reader = self.reader()?;
        let mut by_vm = BTreeMap::<_, Vec<_>>::new();
        for backup in reader.catalog.backups.iter().rev() {
            let its_project: ProjectName = tag_of(&backup.snapshot, tag::POLICY_PROJECT).unwrap_or_default();
            if (backup.view.cluster, &its_project, backup.view.policy.as_ref())
                == (cluster, project, Some(policy))
            {
                by_vm.entry((&backup.view.project, backup.view.vm_id)).or_default().push(backup);
            }
        }
        let mut deleted = Vec::new();
        for backups in by_vm.values() {
            let is_suspect = backups.iter().any(|backup| damaged.contains(&backup.view.id));
            let depth = if is_suspect { Depth::Data } else { Depth::Index };
            for backup in expired(Check::new(&reader, depth), backups, keep, zone)? {
                if !pinned.iter().any(|start| backup.view.id.starts_with(start)) {
                    self.forget(&backup.view.id)?;
                    deleted.push(backup.view.id.clone());
                }
            }
        }
        Ok(deleted)
    }

    pub fn prune(&self) -> Result<()> {
        let lock = self.exclude_others(PATIENCE)?;
        let monitor = self.monitor();
        monitor.begin("pruning", 0);
        self.backend.call("delete from", |storage| storage.remove_drafts(""))?;
        let mut options = PruneOptions::default();
        // The library's two steps, a day apart, only stand in for the lock that it does not take.
        options.instant_delete = true;
        options.fast_repack = true;
        let plan =
            monitor.explain("a backup", self.inner.prune_plan(&options)).map_err(|error| match error {
                Error::Damaged(why) => {
                    Error::Damaged(format!("{why}; find it with `hostler backup verify`, and delete it"))
                }
                other => other,
            })?;
        lock.check()?;
        monitor.explain("the repository", self.inner.prune(&options, plan))
    }
}

/// Of one VM's backups, newest first, those that may go. The newest in which `check` finds no damage never does.
fn expired<'a>(
    mut check: Check<'_>,
    backups: &[&'a Backup],
    keep: Keep,
    zone: Option<&Zone>,
) -> Result<Vec<&'a Backup>> {
    let times: Vec<_> = backups.iter().map(|backup| backup.time()).collect();
    let unknown_zone =
        || Error::Stopped("this node does not know the policy's time zone; install tzdata".to_owned());
    let mut kept = kept(&times, keep, zone).ok_or_else(unknown_zone)?;
    if kept.contains(&false) {
        for (backup, is_kept) in backups.iter().zip(&mut kept) {
            if check.damage_in(backup.snapshot.tree)?.is_none() {
                *is_kept = true;
                break;
            }
        }
    }
    Ok(backups.iter().zip(kept).filter(|(_, is_kept)| !is_kept).map(|(backup, _)| *backup).collect())
}
