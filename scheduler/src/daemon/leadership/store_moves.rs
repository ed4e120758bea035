//! Moves the records between SQLite and the members' etcd, while the state thread takes no job.
//!
//! Each move copies the records, and then takes effect with one rename in the scheduler's folder. Until that, the old
//! store is the cluster's, and no other scheduler runs that could serve the copy.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, Instant};

use hostler_api::durable::{FileError, ignore_missing};
use hostler_api::membership::{ETCD_CLIENT_PORT, etcd_url};

use super::Leadership;
use crate::cluster::Command;
use crate::control_plane::{Progress, Step, next_step};
use crate::daemon::SchedulerError;
use crate::daemon::restore::write_sqlite;
use crate::records::EventEntry;
use crate::runtime::Core;
use crate::store::{Etcd, Snapshot, Sqlite, StoreError};

const RETRY: Duration = Duration::from_secs(15);

fn rename(from: &Path, to: &Path) -> Result<(), FileError> {
    let synced = |()| File::open(hostler_api::durable::folder_of(to))?.sync_all();
    fs::rename(from, to).and_then(synced).map_err(FileError::of("write", to))
}

/// The records as they are to be in the new store. `None` if the last batch has called the move off.
fn moved(
    mut core: Core,
    step: Step<'_>,
    progress: &Progress,
    store: &str,
) -> Result<Option<Snapshot>, SchedulerError> {
    let Some(plane) = core.cluster.control_plane().filter(|plane| next_step(plane) == Some(step)) else {
        return Ok(None);
    };
    let objects: Vec<_> = plane.members.iter().map(|member| format!("node/{}", member.name)).collect();
    core.execute(Command::MemberProgress(progress))?;
    core.note("scheduler", vec![EventEntry::new("store-moved", objects, format_args!("to {store}"))]);
    Ok(Some(core.cluster.snapshot()?))
}

impl Leadership {
    pub(super) fn move_to_etcd(&mut self, core: Core, store: Sqlite) {
        let copy_and_rename = || {
            let Some(snapshot) = moved(core, Step::MoveToEtcd, &Progress::MovedToEtcd, "etcd")? else {
                return Ok(());
            };
            let membership = self
                .files
                .membership()?
                .ok_or_else(|| SchedulerError::NoMembership(self.files.membership_file()))?;
            let etcd = Etcd::of_member(&membership, etcd_url(membership.address, ETCD_CLIENT_PORT))?;
            let taken = || StoreError::Io("the lease of an earlier try has yet to run out".to_owned());
            etcd.campaign()?.ok_or_else(taken)?.replace(&snapshot)?;
            store.into_one_file()?;
            rename(&self.files.sqlite(), &self.files.retired_sqlite())?;
            tracing::info!("the store has moved to etcd");
            Ok(())
        };
        let moved = copy_and_rename();
        self.note_move(moved);
    }

    pub(super) fn move_to_sqlite(&mut self, core: Core) {
        let copy_and_rename = || {
            let Some(snapshot) = moved(core, Step::MoveToSqlite, &Progress::MovedToSqlite, "SQLite")? else {
                return Ok(());
            };
            let (draft, retired) =
                (self.files.sqlite().with_added_extension("new"), self.files.retired_sqlite());
            write_sqlite(&draft, snapshot)?;
            rename(&draft, &self.files.sqlite())?;
            tracing::info!("the store has moved to SQLite");
            ignore_missing(fs::remove_file(&retired)).map_err(FileError::of("remove", &retired))?;
            Ok(())
        };
        let moved = copy_and_rename();
        self.note_move(moved);
    }

    fn note_move(&mut self, moved: Result<(), SchedulerError>) {
        if let Err(error) = moved {
            tracing::error!("the move of the store has failed, and is tried again in {RETRY:?}: {error}");
            self.may_move_store_at = Instant::now() + RETRY;
        }
    }
}
