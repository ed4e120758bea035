//! What this node has promised in each move. Each promise is a small file, which is synced before anything acts on it.
//!
//! ```text
//! source:       Begun ─▶ HandedOver | Aborted
//! destination:  Begun ─▶ Received | Refused
//! adoption:     Begun ─▶ Copied ─▶ HandedOver, or Aborted from either
//! ```
//!
//! `Begun` sets room aside for the outcome, so that a full disk cannot keep a move open. The first outcome stands.
//! An entry goes when a stored assignment no longer lists its move.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use hostler_api::durable::{self, FileError};
use hostler_drivers::Fault;
use hostler_model::value::Id;
use serde::{Deserialize, Serialize};

const SPARE: &str = "spare";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// A source sends once only. A destination has made its blank disks, and never makes them again.
    Begun,
    /// The copies of an adopted domain's disks are complete, and its guest is paused.
    Copied,
    HandedOver,
    Aborted(String),
    Received,
    Refused,
    /// The file is damaged. It could have held any entry, so this end does nothing more in the move.
    #[serde(skip)]
    Unreadable,
}

impl Entry {
    pub fn may_follow(&self, earlier: Option<&Self>) -> bool {
        match (earlier, self) {
            (None, Self::HandedOver) | (Some(_), Self::Begun) => false,
            (None | Some(Self::Begun), _) | (Some(Self::Copied), Self::HandedOver | Self::Aborted(_)) => true,
            (Some(earlier), _) => earlier == self,
        }
    }
}

pub struct Ledger {
    folder: PathBuf,
    /// Held while a file is written, which readers must not wait for.
    writing: Mutex<()>,
    entries: Mutex<BTreeMap<Id, Entry>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Writes over a file that has its room already, and then gives it the name `path`.
fn fill(spare: &Path, bytes: &[u8], path: &Path) -> std::io::Result<()> {
    let mut file = File::options().write(true).open(spare)?;
    file.write_all(bytes)?;
    file.set_len(bytes.len() as u64)?;
    file.sync_all()?;
    std::fs::rename(spare, path)?;
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

impl Ledger {
    pub fn open(folder: PathBuf) -> Result<Self, FileError> {
        durable::private_folder(&folder)?;
        let mut entries = BTreeMap::new();
        for file in std::fs::read_dir(&folder).map_err(FileError::of("list", &folder))? {
            let path = file.map_err(FileError::of("list", &folder))?.path();
            match path.file_name().and_then(|name| name.to_str()?.parse().ok()) {
                Some(id) => {
                    let entry =
                        std::fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
                    entries.insert(id, entry.unwrap_or(Entry::Unreadable));
                }
                None if path.extension().is_some_and(|suffix| suffix == SPARE)
                    && path.with_extension("").exists() => {}
                // A draft that a crash has left.
                None => drop(std::fs::remove_file(path)),
            }
        }
        Ok(Self { folder, writing: Mutex::new(()), entries: Mutex::new(entries) })
    }

    pub fn entries(&self) -> BTreeMap<Id, Entry> {
        lock(&self.entries).clone()
    }

    pub fn record(&self, migration: Id, entry: &Entry) -> Result<(), Fault> {
        let _writing = lock(&self.writing);
        if !entry.may_follow(lock(&self.entries).get(&migration)) {
            return Err(Fault::passing("the move has been settled otherwise"));
        }
        let bytes = serde_json::to_vec(entry).map_err(Fault::passing)?;
        let path = self.folder.join(migration.to_string());
        let spare = path.with_extension(SPARE);
        let written = match entry {
            Entry::Begun => durable::write_private(&spare, &[b' '; 4096])
                .and_then(|()| durable::write_private(&path, &bytes)),
            Entry::Copied => durable::write_private(&path, &bytes),
            _ if spare.exists() => fill(&spare, &bytes, &path).map_err(FileError::of("write", &path)),
            _ => durable::write_private(&path, &bytes),
        };
        written.map_err(Fault::passing)?;
        lock(&self.entries).insert(migration, entry.clone());
        Ok(())
    }

    pub fn remove(&self, migration: Id) -> Result<(), Fault> {
        let _writing = lock(&self.writing);
        let path = self.folder.join(migration.to_string());
        for file in [path.with_extension(SPARE), path] {
            durable::ignore_missing(std::fs::remove_file(&file))
                .map_err(FileError::of("remove", &file))
                .map_err(Fault::passing)?;
        }
        lock(&self.entries).remove(&migration);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_words_keep_their_meaning() {
        let words = r#"["begun", "handed_over", {"aborted": "why"}, "received", "refused"]"#;
        let meant = [
            Entry::Begun,
            Entry::HandedOver,
            Entry::Aborted("why".to_owned()),
            Entry::Received,
            Entry::Refused,
        ];
        assert_eq!(serde_json::from_str::<[Entry; 5]>(words).unwrap(), meant);
    }

    #[test]
    fn the_first_outcome_stands_through_a_restart_and_a_damaged_one_allows_no_other() {
        let (folder, migration) = (tempfile::tempdir().unwrap(), Id::from_random(1));
        let open = || Ledger::open(folder.path().to_owned()).unwrap();
        assert!(open().record(migration, &Entry::HandedOver).is_err());
        open().record(migration, &Entry::Begun).unwrap();
        assert!(open().record(migration, &Entry::Begun).is_err());
        open().record(migration, &Entry::HandedOver).unwrap();
        assert!(open().record(migration, &Entry::Aborted(String::new())).is_err());
        assert_eq!(open().entries(), [(migration, Entry::HandedOver)].into());
        assert_eq!(
            std::fs::read_to_string(folder.path().join(migration.to_string())).unwrap(),
            "\"handed_over\""
        );
        std::fs::write(folder.path().join(migration.to_string()), "\"hand").unwrap();
        assert!(open().record(migration, &Entry::Aborted(String::new())).is_err());
    }
}
