//! A repository in a folder, which may be on NFS.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use hostler_api::durable::ignore_missing;
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use super::{Entry, Storage};

/// Files are written here first. restic does not look into it.
const DRAFTS: &str = "tmp";

pub struct Folder {
    root: PathBuf,
    /// The start of the names of this process's drafts.
    writer: String,
}

/// Never makes a parent, so that nothing is written below a mount point whose file system has gone.
fn make_folder(path: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        made => made.and_then(|()| File::open(path.parent().unwrap_or(path))?.sync_all()),
    }
}

/// How often a listing begins again because a file has gone while it was made.
const LISTINGS: usize = 100;

/// Such a file may be a lock that its holder has replaced, so a listing that only left it out would miss that holder.
fn list_into(folder: &Path, entries: &mut Vec<Entry>) -> io::Result<()> {
    let Some(handle) = ignore_missing(File::open(folder))? else { return Ok(()) };
    let start = entries.len();
    'listing: for _ in 0..LISTINGS {
        entries.truncate(start);
        // NFS keeps a folder's listing in the page cache. Without that, it has to ask the server.
        let _ = posix_fadvise(&handle, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let Some(found) = ignore_missing(entry.metadata())? else { continue 'listing };
            if found.is_dir() {
                list_into(&entry.path(), entries)?;
            } else if let Ok(name) = entry.file_name().into_string() {
                entries.push(Entry { name, size: found.len(), modified: found.modified()? });
            }
        }
        return Ok(());
    }
    Err(io::Error::other("its files keep changing while they are listed"))
}

impl Folder {
    pub fn new(root: PathBuf, writer: String) -> Self {
        Self { root, writer }
    }

    /// A repository that has been unmounted meanwhile must not look like one that has lost a file.
    fn unless_gone<T>(&self, path: &str, result: io::Result<T>) -> io::Result<T> {
        if path != "config" && result.is_err() && !self.root.join("keys").exists() {
            return Err(io::Error::other("the repository is not there any more"));
        }
        result
    }

    fn write_new(&self, path: &Path, content: Vec<Bytes>) -> io::Result<()> {
        let folder = path.parent().unwrap_or(&self.root);
        let drafts = self.root.join(DRAFTS);
        for needed in [drafts.as_path(), folder] {
            if !needed.exists() && self.root.join("keys").exists() {
                make_folder(needed)?;
            }
        }
        let mut draft = tempfile::Builder::new().prefix(&self.writer).tempfile_in(drafts)?;
        content.iter().try_for_each(|piece| draft.as_file_mut().write_all(piece))?;
        draft.as_file().sync_all()?;
        // It will not be read soon, and the page cache is better left to the guests' disks.
        let _ = posix_fadvise(draft.as_file(), 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
        draft.persist(path)?;
        File::open(folder)?.sync_all()
    }
}

impl Storage for Folder {
    fn create(&self) -> io::Result<()> {
        make_folder(&self.root)?;
        let folders = ["data", "index", "keys", "locks", "snapshots", DRAFTS];
        folders.iter().try_for_each(|name| make_folder(&self.root.join(name)))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        list_into(&self.root.join(folder), &mut entries).map(|()| entries)
    }

    fn read(&self, path: &str, range: Option<Range<u64>>) -> io::Result<Bytes> {
        let read = || {
            let Some(range) = range else { return fs::read(self.root.join(path)) };
            let mut bytes = vec![0; (range.end - range.start) as usize];
            File::open(self.root.join(path))?.read_exact_at(&mut bytes, range.start).map(|()| bytes)
        };
        self.unless_gone(path, read()).map(Bytes::from)
    }

    fn write(&self, path: &str, content: Vec<Bytes>) -> io::Result<()> {
        self.unless_gone(path, self.write_new(&self.root.join(path), content))
    }

    fn remove(&self, path: &str) -> io::Result<()> {
        let path = self.root.join(path);
        // A prune counts on an index being gone before the packs that it names.
        let sync = |()| File::open(path.parent().unwrap_or(&self.root))?.sync_all();
        ignore_missing(fs::remove_file(&path))?.map_or(Ok(()), sync)
    }

    fn remove_drafts(&self, writer: &str) -> io::Result<()> {
        let mut drafts = self.list(DRAFTS)?.into_iter().filter(|draft| draft.name.starts_with(writer));
        drafts.try_for_each(|draft| self.remove(&format!("{DRAFTS}/{}", draft.name)))
    }
}
