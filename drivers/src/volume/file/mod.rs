//! The file driver: each volume is a thin, self-contained qcow2 file in one folder.
//!
//! A stored volume is always opened as qcow2, so nothing that a guest writes is ever read as a header.

mod bitmaps;
mod copy;
mod create;
mod from_image;
mod inspect;
mod lock;
mod qemu_img;
mod reserve;
mod serve;
mod snapshot;

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use hostler_model::assigned::Volume;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::{AccessFlags, faccessat};

pub use copy::Snapshot;
pub use inspect::{check_whole, cut_short, has_boot_signature, inspect_local, inspect_shared};
pub use lock::{is_being_written, is_locked};
pub use qemu_img::output_of;
pub use reserve::{is_out_of_room, room, room_for};
pub use serve::{Served, Server};

use super::mounts::Mount;
use super::{Account, DiskSource, Stored, Survey};
use crate::Fault;

/// Others may pass through, as libvirt's helpers must, and can neither list nor read.
const FOLDER_MODE: u32 = 0o711;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Folder {
    pub path: PathBuf,
    pub account: Account,
}

/// For `map_err`. It adds the remedy where the kind of error tells one.
pub fn failed(action: &'static str, path: &Path) -> impl Fn(io::Error) -> Fault + use<> {
    let path = path.to_owned();
    move |error| {
        let message = format!("cannot {action} {}: {error}", path.display());
        match error.kind() {
            ErrorKind::PermissionDenied => {
                Fault::lasting(format!("{message}; let QEMU's user reach and write that folder"))
            }
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                Fault::lasting(format!("{message}; free some space"))
            }
            ErrorKind::ReadOnlyFilesystem | ErrorKind::NotADirectory => Fault::lasting(message),
            _ => Fault::passing(message),
        }
    }
}

impl Folder {
    pub fn new(path: PathBuf, account: Account) -> Self {
        Self { path, account }
    }

    pub fn path_of(&self, volume: &Volume) -> PathBuf {
        self.path.join(format!("{}.qcow2", stem(volume)))
    }

    pub fn firmware_folder(&self, volume: &Volume) -> PathBuf {
        self.path.join(format!("{}.firmware", stem(volume)))
    }

    /// Makes the folder, but never its parent. Root does it where the account may not.
    pub fn make(&self) -> io::Result<()> {
        let Account { uid, gid } = self.account;
        let make = || match fs::DirBuilder::new().mode(FOLDER_MODE).create(&self.path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            made => made,
        };
        // A squashed root may get to make the folder, and then cannot give it away.
        let make_as_root = |_| {
            make()?;
            std::os::unix::fs::chown(&self.path, Some(uid.as_raw()), Some(gid.as_raw()))
                .inspect_err(|_| drop(fs::remove_dir(&self.path)))
        };
        self.account.act(make).or_else(make_as_root)?;
        self.account.act(|| self.sync())
    }

    /// Removes the folder if it is empty.
    pub fn remove(&self) -> Result<(), Fault> {
        let remove = || match fs::remove_dir(&self.path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::DirectoryNotEmpty) => {
                Ok(())
            }
            removed => removed,
        };
        self.account.act(remove).or_else(|_| remove()).map_err(failed("remove", &self.path))
    }

    fn sync(&self) -> io::Result<()> {
        File::open(&self.path)?.sync_all()
    }

    /// `inspect` reads one disk's file, and `check_mount` may refuse the mount that the folder is on.
    pub fn survey(
        &self,
        disks: &[DiskSource],
        inspect: fn(&Path) -> Result<Option<Stored>, Fault>,
        check_mount: fn(&Mount) -> Result<(), Fault>,
    ) -> Result<Survey, Fault> {
        self.account.act(|| {
            let disks =
                disks.iter().map(|disk @ DiskSource::File(path)| (disk.clone(), inspect(path))).collect();
            // The folder is looked for last, so that a share unmounted meanwhile does not make its volumes look absent.
            // No cache answers this call, so it also shows whether a server is there.
            let room = match room(&self.path) {
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                asked => Some(asked.map_err(failed("open", &self.path))?),
            };
            let parent = self.path.parent().unwrap_or(&self.path);
            let missing = |error| {
                Fault::lasting(format!("cannot use {}: {error}; mount it on this node", parent.display()))
            };
            let mount = Mount::holding(&parent.canonicalize().map_err(missing)?)?;
            mount.as_ref().map_or(Ok(()), check_mount)?;
            let Some(room) = room else {
                return Ok(Survey::NoFolder {
                    is_on_a_mount: mount.is_some_and(|mount| mount.point != Path::new("/")),
                });
            };
            self.check_writable()?;
            Ok(Survey::Found {
                disks,
                has_locks: mount.is_some_and(|mount| mount.has_locks()),
                room,
                is_nearly_full: reserve::is_nearly_full(&self.path),
                space: reserve::space(&self.path).unwrap_or_default(),
            })
        })
    }

    /// QEMU's user need not have the same id on every node.
    fn check_writable(&self) -> Result<(), Fault> {
        let asked =
            faccessat(AT_FDCWD, &self.path, AccessFlags::W_OK | AccessFlags::X_OK, AtFlags::AT_EACCESS);
        asked.map_err(|error| match fs::metadata(&self.path).map(|folder| folder.uid()) {
            Ok(owner) if owner != self.account.uid.as_raw() => Fault::lasting(format!(
                "{} belongs to uid {owner}, and QEMU's user here has uid {}; make the two the same",
                self.path.display(),
                self.account.uid
            )),
            _ => failed("write in", &self.path)(error.into()),
        })
    }

    pub fn grow(&self, volume: &Volume) -> Result<(), Fault> {
        // QEMU refuses to resize a file with an inconsistent bitmap.
        self.remove_bitmaps(volume, |bitmap| !bitmap.is_sound)?;
        let path = self.path_of(volume);
        let mut resize = self.qemu_img(["resize", "-f", "qcow2"]);
        resize.arg(&path).arg(volume.size.0.to_string());
        self.run_on(&path, &mut resize).map(drop)
    }

    /// `remove_more` removes whatever else belongs to the file at the path that it is given.
    pub fn erase(&self, volume: &Volume, remove_more: fn(&Path) -> io::Result<()>) -> Result<(), Fault> {
        let path = self.path_of(volume);
        // A draft that outlived its try has either no volume beside it, or is a second name of the volume's file.
        if !self.account.act(|| fs::metadata(&path)).is_ok_and(|file| file.nlink() == 1) {
            self.remove_drafts(volume)?;
        }
        if self.account.act(|| is_locked(&path)) {
            return Err(Fault::locked("a VM still has it open; it is erased when that VM stops"));
        }
        let erase = || {
            remove(&path)?;
            remove(&reserve::path_of(&path))?;
            remove_more(&path)?;
            match fs::remove_dir_all(self.firmware_folder(volume)) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => removed?,
            }
            self.sync()
        };
        self.account.act(erase).map_err(failed("erase", &path))
    }

    pub fn open(&self, volume: &Volume, write: bool) -> Result<File, Fault> {
        let path = self.path_of(volume);
        self.account.act(|| {
            let file =
                OpenOptions::new().read(true).write(write).open(&path).map_err(failed("open", &path))?;
            if lock::has_lock(&file) {
                return Err(Fault::locked(format!("something has {} open", path.display())));
            }
            Ok(file)
        })
    }
}

/// The name of a volume's file, without its extension.
fn stem(volume: &Volume) -> String {
    let copy = if volume.copy.is_zero() { String::new() } else { format!("-{}", volume.copy) };
    format!("{}.{}{copy}", volume.filed_as.unwrap_or(volume.id), volume.creation)
}

/// Removes a file that may not exist.
pub fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
        .or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
