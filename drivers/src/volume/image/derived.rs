//! The files that are made from an image once, and are kept in the cache for its later volumes.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use hostler_model::kinds::Image;
use hostler_model::value::digest;

use crate::Fault;
use crate::volume::{Account, failed};

#[derive(Clone, Debug)]
pub struct Derived {
    cache: PathBuf,
    /// It differs for every other content. `None` for an upload, which no other volume will use.
    key: Option<String>,
    account: Account,
}

impl Derived {
    pub(super) fn of(image: &Image, file: &File, cache: &Path, account: Account) -> Self {
        let key = match image {
            Image::Url(download) => Some(download.checksum.file_name()).filter(|_| !download.is_upload()),
            _ => file.metadata().ok().map(|own| {
                let version = (own.dev(), own.ino(), own.len(), own.ctime(), own.ctime_nsec());
                format!("{:016x}", digest(format!("{image} {version:?}").as_bytes()))
            }),
        };
        Self { cache: cache.to_owned(), key, account }
    }

    pub fn is_kept(&self) -> bool {
        self.key.is_some()
    }

    /// An empty file in the cache that only QEMU's user can read. It is removed when it is dropped.
    pub fn draft(&self) -> Result<tempfile::NamedTempFile, Fault> {
        let make = || {
            fs::create_dir_all(&self.cache)?;
            let draft = tempfile::Builder::new().prefix("draft").suffix(".part").tempfile_in(&self.cache)?;
            fchown(&draft, Some(self.account.uid.as_raw()), Some(self.account.gid.as_raw())).map(|()| draft)
        };
        make().map_err(failed("create a file in", &self.cache))
    }

    /// Opens the file of this `form`. If there is none, `fill` makes it, while other volumes of the image wait.
    pub fn open(
        &self,
        form: &str,
        fill: impl FnOnce(&File, &Path) -> Result<(), Fault>,
    ) -> Result<File, Fault> {
        let draft = self.draft()?;
        let Some(key) = &self.key else {
            return fill(draft.as_file(), draft.path()).map(|()| draft.into_file());
        };
        let path = self.cache.join(format!("{form}-{key}"));
        let unwritable = failed("write", &path);
        let turn = File::create(path.with_extension("lock")).map_err(&unwritable)?;
        turn.lock().map_err(&unwritable)?;
        let opened = File::open(&path).or_else(|_| {
            fill(draft.as_file(), draft.path())?;
            draft.as_file().sync_all().map_err(&unwritable)?;
            draft.persist(&path).map_err(|failed| unwritable(failed.error))
        });
        drop(fs::remove_file(path.with_extension("lock")));
        // The cache drops what has not been used for a long time.
        opened.inspect(|file| drop(file.set_modified(SystemTime::now())))
    }
}
