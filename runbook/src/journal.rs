//! What the `once` steps of a runbook have done. It holds their replies, so only its owner can read it.
//!
//! A step is marked as begun before it acts. A mark that is still there later means that nobody knows whether it
//! took effect, and only the operator can say that it should run again.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use hostler_api::durable;
use serde::{Deserialize, Serialize};

use super::reply::Reply;

/// A journal with a higher format is refused and left untouched.
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Entry {
    /// The step's method, host and path, or its program.
    pub target: String,
    /// `None` while it has only begun.
    pub reply: Option<Reply>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    #[serde(default)]
    steps: BTreeMap<String, Entry>,
}

pub struct Journal {
    pub path: PathBuf,
    stored: Stored,
    _lock: File,
}

impl Journal {
    pub fn beside(runbook: &Path) -> PathBuf {
        runbook.with_file_name(format!(".{}.journal", runbook.file_name().unwrap_or_default().display()))
    }

    /// Makes this run its only user.
    pub fn open(path: PathBuf) -> Result<Self> {
        let lock = path.with_added_extension("lock");
        let lock = durable::private_file(&lock, true).with_context(|| {
            format!("cannot create {}; choose another place with --journal", lock.display())
        })?;
        if lock.try_lock().is_err() {
            bail!("another run is using {}; wait for it to end", path.display());
        }
        let stored = match durable::read(&path)?.map(|text| serde_json::from_str::<Stored>(&text)) {
            None => Stored { format: FORMAT, steps: BTreeMap::new() },
            Some(Ok(stored)) if stored.format <= FORMAT => stored,
            Some(_) => bail!(
                "{} is damaged, or from a newer release; put it back, or remove it to run every `once` step again",
                path.display()
            ),
        };
        Ok(Self { path, stored, _lock: lock })
    }

    pub fn get(&self, step: &str) -> Option<&Entry> {
        self.stored.steps.get(step)
    }

    pub fn set(&mut self, step: &str, entry: Option<Entry>) -> Result<()> {
        match entry {
            Some(entry) => self.stored.steps.insert(step.to_owned(), entry),
            None => self.stored.steps.remove(step),
        };
        Ok(durable::write_private(&self.path, &serde_json::to_vec_pretty(&self.stored)?)?)
    }
}
