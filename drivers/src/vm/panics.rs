//! Counts the panics of each guest. The counts are kept under `/run`, so that they outlast the domain and the agent.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use hostler_model::value::Id;
use serde::{Deserialize, Serialize};

use super::Mark;

const NOTES: &str = "/run/hostler/panics";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Panics {
    pub count: u32,
    /// The mark of the domain that has panicked last.
    pub last: Mark,
}

fn path_of(vm: Id) -> PathBuf {
    Path::new(NOTES).join(vm.to_string())
}

fn read(path: &Path) -> Option<Panics> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

pub fn panics() -> BTreeMap<Id, Panics> {
    let entries = fs::read_dir(NOTES).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, read(&entry.path())?)))
        .collect()
}

pub(super) fn count(vm: Id, last: Mark) {
    let count = read(&path_of(vm)).map_or(1, |before| before.count.saturating_add(1));
    let write = || {
        fs::create_dir_all(NOTES)?;
        fs::write(path_of(vm), serde_json::to_vec(&Panics { count, last })?)
    };
    if let Err(error) = write() {
        tracing::warn!("cannot write {}: {error}", path_of(vm).display());
    }
}

pub(super) fn forget(vm: Id) {
    drop(fs::remove_file(path_of(vm)));
}
