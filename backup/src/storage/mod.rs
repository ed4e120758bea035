//! Where a repository's files are. Paths are relative to the repository, with `/` between their parts.

mod folder;
mod s3;

use std::io;
use std::ops::Range;
use std::time::SystemTime;

use bytes::Bytes;

pub use folder::Folder;
pub use s3::S3;

pub struct Entry {
    /// The last part of its path.
    pub name: String,
    pub size: u64,
    /// By the storage's own clock.
    pub modified: SystemTime,
}

/// A file that is missing or too short gives an error of the kind `NotFound` or `UnexpectedEof`.
pub trait Storage: Send + Sync {
    /// Makes what an empty repository needs before its first file is written.
    fn create(&self) -> io::Result<()>;

    /// Every file below a folder, which need not exist. It is never answered from a cache.
    fn list(&self, folder: &str) -> io::Result<Vec<Entry>>;

    fn read(&self, path: &str, range: Option<Range<u64>>) -> io::Result<Bytes>;

    /// The file appears whole or not at all, and would survive a power cut when this returns.
    fn write(&self, path: &str, content: Vec<Bytes>) -> io::Result<()>;

    /// It is no error if the file does not exist.
    fn remove(&self, path: &str) -> io::Result<()>;

    /// Removes the unfinished files of the writers whose names begin with `writer`.
    fn remove_drafts(&self, writer: &str) -> io::Result<()>;
}

/// Whether the error is about what is stored, and not about the way to it.
pub fn is_loss(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof)
}
