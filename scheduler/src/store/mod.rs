//! Where the cluster's records are kept: keys and values, changed in revision-checked batches.

mod sqlite;

pub use sqlite::Sqlite;

/// The format of the stored records. A store with a higher one is refused and left untouched.
pub const FORMAT: u32 = 1;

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
    #[error("the store is damaged, or is not Hostler's ({0}); it was left untouched")]
    Damaged(String),
    #[error("the store is at revision {found}, not {expected}: something else has written to it")]
    Conflict { expected: u64, found: u64 },
    #[error("the store failed: {0}")]
    Io(String),
}

pub trait Store: Send {
    /// Comes before the first commit.
    fn load(&mut self) -> Result<Snapshot, StoreError>;

    /// Returns once the batch would survive a power cut.
    fn commit(&mut self, batch: &Batch) -> Result<(), StoreError>;
}
