//! The storage as `rustic_core` and the locks use it: paced, timed, and stopped by the job's first failure.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use hostler_api::durable::ignore_missing;
use rustic_core::{BytesList, ErrorKind, FileType, Id, ReadBackend, RusticError, RusticResult, WriteBackend};

use crate::error::{Error, Result};
use crate::monitor::Monitor;
use crate::storage::{Entry, Storage, is_loss};

pub struct Backend {
    pub storage: Box<dyn Storage>,
    pub monitor: Arc<Monitor>,
    /// What messages call the repository's place.
    pub place: String,
    /// The library skips a file that it cannot read, and saves the snapshot all the same. So while this is set, its
    /// snapshot is dropped, and the caller saves one only after its own checks.
    pub drops_snapshots: AtomicBool,
}

pub fn path_of(kind: FileType, id: &Id) -> String {
    let name = id.to_hex();
    let name = name.as_str();
    match kind {
        FileType::Config => "config".to_owned(),
        FileType::Pack => format!("data/{}/{name}", &name[..2]),
        FileType::Index | FileType::Key | FileType::Snapshot => format!("{}/{name}", kind.dirname()),
    }
}

fn for_library(error: Error) -> Box<RusticError> {
    RusticError::new(ErrorKind::Backend, error.to_string())
}

impl Backend {
    /// Any error fails the whole job.
    pub fn call<T>(&self, action: &str, call: impl FnOnce(&dyn Storage) -> io::Result<T>) -> Result<T> {
        self.monitor.check()?;
        self.monitor.timed(|| call(&*self.storage)).map_err(|error| {
            let remedy = match error.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "; the repository is full",
                io::ErrorKind::PermissionDenied => {
                    "; let the node's root user write there, or the user that it is squashed to"
                }
                _ => "",
            };
            self.monitor.fail(Error::Storage(format!("cannot {action} {}: {error}{remedy}", self.place)))
        })
    }

    pub fn entries(&self, folder: &str) -> Result<Vec<Entry>> {
        self.call("read", |storage| storage.list(folder))
    }

    /// `None` if the file is missing, or ends before the range does.
    pub fn read(&self, path: &str, range: Option<Range<u64>>) -> Result<Option<Bytes>> {
        let bytes = self.call("read", |storage| match storage.read(path, range) {
            Err(error) if is_loss(&error) => Ok(None),
            read => read.map(Some),
        })?;
        self.monitor.pace(bytes.as_ref().map_or(0, Bytes::len)).map(|()| bytes)
    }

    pub fn write(&self, path: &str, content: Vec<Bytes>) -> Result<()> {
        self.monitor.pace(content.iter().map(Bytes::len).sum())?;
        self.monitor.check_lease()?;
        self.call("write to", |storage| storage.write(path, content))
    }

    pub fn delete(&self, path: &str) -> Result<()> {
        self.monitor.check_lease()?;
        self.call("delete from", |storage| storage.remove(path))
    }

    fn read_for_library(&self, kind: FileType, id: &Id, range: Option<Range<u64>>) -> RusticResult<Bytes> {
        let path = path_of(kind, id);
        let lost = || Error::Damaged(format!("the file {path} is missing, or has been cut short"));
        self.read(&path, range).and_then(|bytes| bytes.ok_or_else(lost)).map_err(for_library)
    }
}

impl ReadBackend for Backend {
    fn location(&self) -> String {
        self.place.clone()
    }

    fn list_with_size(&self, kind: FileType) -> RusticResult<Vec<(Id, u32)>> {
        if kind == FileType::Config {
            let config = self
                .call("read", |storage| ignore_missing(storage.read("config", None)))
                .map_err(for_library)?;
            return Ok(Vec::from_iter(config.map(|config| (Id::default(), config.len() as u32))));
        }
        let entries = self.entries(kind.dirname()).map_err(for_library)?;
        Ok(entries
            .iter()
            .filter_map(|entry| Some((entry.name.parse().ok()?, entry.size.try_into().ok()?)))
            .collect())
    }

    fn read_full(&self, kind: FileType, id: &Id) -> RusticResult<Bytes> {
        self.read_for_library(kind, id, None)
    }

    fn read_partial(
        &self,
        kind: FileType,
        id: &Id,
        _: bool,
        offset: u32,
        length: u32,
    ) -> RusticResult<Bytes> {
        self.read_for_library(kind, id, Some(offset.into()..u64::from(offset) + u64::from(length)))
    }

    fn warmup_path(&self, kind: FileType, id: &Id) -> String {
        path_of(kind, id)
    }
}

impl WriteBackend for Backend {
    fn create(&self) -> RusticResult<()> {
        self.call("create", |storage| storage.create()).map_err(for_library)
    }

    fn write_bytes(&self, kind: FileType, id: &Id, _: bool, content: BytesList) -> RusticResult<()> {
        if kind == FileType::Snapshot && self.drops_snapshots.load(Ordering::SeqCst) {
            return Ok(());
        }
        self.write(&path_of(kind, id), content.into_vec()).map_err(for_library)
    }

    fn remove(&self, kind: FileType, id: &Id, _: bool) -> RusticResult<()> {
        self.delete(&path_of(kind, id)).map_err(for_library)
    }
}
