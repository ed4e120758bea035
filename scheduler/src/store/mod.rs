//! Where the cluster's records are kept: keys and values, changed in revision-checked batches.

#[cfg(feature = "etcd")]
mod etcd;
mod sqlite;

#[cfg(feature = "etcd")]
pub use etcd::{Etcd, Follower, MemberAdmin, News, Term};
pub use sqlite::Sqlite;

/// The format of the stored records. A store with a higher one is refused and left untouched.
///
/// Formats 2 and 3 only add kinds of record, kinds of resource, and fields with defaults. So every record of an earlier
/// format is one of format 3.
pub const FORMAT: u32 = 3;

/// The first half of a key's SHA-256, which takes a fifth of the memory that the key would.
type KeyDigest = [u8; 16];

fn digest(key: &str) -> KeyDigest {
    let whole = ring::digest::digest(&ring::digest::SHA256, key.as_bytes());
    std::array::from_fn(|index| whole.as_ref()[index])
}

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

    fn lease(&self) -> Lease {
        Lease(None)
    }

    /// Lets another scheduler take over at once. Nothing may be committed afterwards.
    fn release(&mut self) {}
}

/// For how long the store is sure to be this scheduler's alone. `None` is for as long as it is open.
#[derive(Clone)]
pub struct Lease(Option<tokio::sync::watch::Receiver<std::time::Instant>>);

impl Lease {
    /// Fails once another scheduler may have begun to write, so that what was loaded may be out of date.
    pub fn check(&self) -> Result<(), StoreError> {
        let has_ended = self.0.as_ref().is_some_and(|until| std::time::Instant::now() >= *until.borrow());
        if has_ended { Err(StoreError::Deposed) } else { Ok(()) }
    }
}
