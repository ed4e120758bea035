//! Where the cluster's records are kept: keys and values, changed in revision-checked batches.

#[cfg(feature = "etcd")]
mod etcd;
mod sqlite;

#[cfg(feature = "etcd")]
pub use etcd::{Etcd, Term};
pub use sqlite::Sqlite;

/// The format of the stored records. A store with a higher one is refused and left untouched.
///
/// Format 2 only adds kinds of record and of resource, so every record of format 1 is one of format 2.
pub const FORMAT: u32 = 2;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    pub revision: u64,
    pub records: Vec<(String, String)>,
}

/// Takes the store from the revision `base` to `revision`, whole or not at all.
#[derive(Debug, PartialEq, Eq)]
pub struct Batch {
    pub base: u64,
    pub revision: u64,
    /// Each key at most once. `None` deletes.
    pub writes: Vec<(String, Option<String>)>,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "the store has format {0}, and this release reads up to {FORMAT}; run the newer release that wrote it"
    )]
    TooNew(u32),
    #[error(
        "the store is damaged, or is not Hostler's ({0}); it was left untouched, and `hostler restore` replaces it"
    )]
    Damaged(String),
    #[error("the store is at revision {found}, not {expected}: something else has written to it")]
    Conflict { expected: u64, found: u64 },
    #[error("the store failed: {0}")]
    Io(String),
    /// Nothing was written.
    #[error("this scheduler does not lead any more")]
    Deposed,
    #[error("the store has not confirmed the change, which may or may not have been made ({0})")]
    Unsure(String),
}

pub trait Store: Send {
    /// It must be called before the first commit.
    fn load(&mut self) -> Result<Snapshot, StoreError>;

    /// Returns once the batch would survive a power cut.
    fn commit(&mut self, batch: &Batch) -> Result<(), StoreError>;

    /// Fails once another scheduler may have begun to write, so that what was loaded may be out of date.
    fn check(&self) -> Result<(), StoreError> {
        Ok(())
    }
}
