//! Volumes, and the pools that hold them.
//!
//! A [`Pool`] is one place where volumes live, and a [`DiskSource`] tells QEMU where one of them is. Nothing outside
//! the drivers looks into either type, so a new kind of storage is a new variant of each.
//!
//! | Driver | Keeps volumes as |
//! |---|---|
//! | `file` | qcow2 files in a folder of the node |
//! | `nfs` | the same files on a share, with claims that order their owners |
//!
//! Every driver keeps two promises. A volume appears under its name only when it is complete and synced. A volume that
//! exists is never overwritten. Any call can hang with its storage, so callers run them where they can stop waiting.

mod account;
mod file;
mod image;
mod mounts;
mod nfs;
mod source;
mod survey;

use std::fmt;
use std::fs::File;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use hostler_model::assigned::{Epoch, Share, Verb, Volume};
use hostler_model::value::ByteSize;

pub use account::Account;
pub use file::{Served, Server, Snapshot, cut_short, room};
pub(crate) use file::{failed, remove};
pub use image::{ImageFolders, is_iso, run_unpacker};
pub use mounts::{check_mounted, nfs_servers};
pub use nfs::{MOUNT_PROGRAM, mount_points, mount_privately, outclaimed, unmount};
pub use source::DiskSource;
pub use survey::{Stored, Survey};

use crate::firmware::{FirmwareState, Home};
use crate::{Bitmap, Fault, Nbd};

/// What the snapshot with this tag is called inside its volumes.
pub fn snapshot_name(tag: u64) -> String {
    format!("hostler-{tag}")
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool(Driver);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Driver {
    File(file::Folder),
    Nfs(nfs::SharedFolder),
}

/// Identifies the storage that a pool stands for. A share that is given another URL gets another key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PoolKey(PathBuf);

impl fmt::Display for PoolKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(f)
    }
}

impl Pool {
    pub fn local(folder: PathBuf, account: Account) -> Self {
        Self(Driver::File(file::Folder::new(folder, account)))
    }

    pub fn on_share(share: &Share, account: Account) -> Self {
        Self(Driver::Nfs(nfs::SharedFolder::new(share, account)))
    }

    /// Both drivers keep files in a folder, so most work is the same for them.
    fn folder(&self) -> &file::Folder {
        match &self.0 {
            Driver::File(folder) => folder,
            Driver::Nfs(share) => &share.folder,
        }
    }

    pub fn key(&self) -> PoolKey {
        PoolKey(self.folder().path.clone())
    }

    pub fn source_of(&self, volume: &Volume) -> DiskSource {
        DiskSource::File(self.folder().path_of(volume))
    }

    /// The UEFI variables and the TPM state that are kept beside a volume, if any are.
    pub fn firmware_state(&self, volume: &Volume) -> FirmwareState {
        let home = match &self.0 {
            Driver::File(_) => Home::LocalVolume,
            Driver::Nfs(_) => Home::SharedVolume,
        };
        FirmwareState { folder: self.folder().firmware_folder(volume), home, account: self.folder().account }
    }

    pub fn holds(&self, source: &DiskSource) -> bool {
        match source {
            DiskSource::File(path) => path.starts_with(&self.folder().path),
        }
    }

    /// Where this node mounts the pool's share, if it is for Hostler to mount.
    pub fn mount_point(&self) -> Option<&Path> {
        match &self.0 {
            Driver::File(_) => None,
            Driver::Nfs(share) => share.mount_point(),
        }
    }

    pub fn mount(&self) -> Result<(), Fault> {
        match &self.0 {
            Driver::File(_) => Ok(()),
            Driver::Nfs(share) => share.mount(),
        }
    }

    /// Makes the pool's folder, but never its parent.
    pub fn make_folder(&self) -> Result<(), Fault> {
        match &self.0 {
            Driver::File(folder) => folder.make().map_err(file::failed("create", &folder.path)),
            Driver::Nfs(share) => share.make(),
        }
    }

    /// Removes the pool's folder if it is empty. Whatever else is in it is not Hostler's to erase.
    pub fn remove_folder(&self) -> Result<(), Fault> {
        self.folder().remove()
    }

    /// Looks at the pool, and at each of these disks in it.
    pub fn survey(&self, disks: &[DiskSource]) -> Result<Survey, Fault> {
        match &self.0 {
            Driver::File(folder) => folder.survey(disks, file::inspect_local, |_| Ok(())),
            Driver::Nfs(share) => share.survey(disks),
        }
    }

    /// Makes a volume, empty or as a full copy of its image. A volume that exists is left as it is.
    pub fn create(&self, volume: &Volume, images: &ImageFolders) -> Result<(), Fault> {
        self.folder().create(volume, images)
    }

    /// Makes a volume with what `fill` writes, which is about `data` bytes. A volume that exists is left as it is.
    /// `workspace` is a folder of the node that QEMU's user may write in.
    pub fn create_by(
        &self,
        volume: &Volume,
        data: ByteSize,
        workspace: &Path,
        fill: impl FnOnce(&Nbd) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.folder().create_by(volume, data, workspace, fill)
    }

    /// Makes a volume as a copy of a snapshot that has at most `data` bytes. `complete` adds whatever else belongs to the volume,
    /// just before that appears. A volume that exists is left as it is.
    pub fn create_copy(
        &self,
        volume: &Volume,
        from: &Snapshot<'_>,
        data: ByteSize,
        complete: impl FnOnce() -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        self.folder().create_copy(volume, from, data, complete)
    }

    /// Fills a blank volume with all that a volume of another pool has, which no QEMU may have open. `go_on` hears the bytes that
    /// are done and the total.
    pub fn replace_with(
        &self,
        volume: &Volume,
        (pool, original): (&Self, &Volume),
        go_on: &mut dyn FnMut(u64, u64) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        pool.source_of(original).check_whole(pool.folder().account)?;
        self.folder().replace_with(volume, pool.open(original, false)?, go_on)?;
        self.firmware_state(volume).copy_all(&pool.firmware_state(original))
    }

    /// The room that a volume takes up.
    pub fn allocated(&self, volume: &Volume) -> Result<ByteSize, Fault> {
        self.folder().allocated(volume)
    }

    /// Serves a snapshot over NBD to the socket that it returns, even while a QEMU has the volume open.
    pub fn serve_snapshot(
        &self,
        volume: &Volume,
        name: &str,
        workspace: &Path,
    ) -> Result<(UnixStream, Server), Fault> {
        self.folder().serve_snapshot(volume, name, workspace)
    }

    /// Writes a snapshot to an empty file of QEMU's user, as a qcow2 of its own.
    pub fn extract(&self, volume: &Volume, name: &str, output: &Path) -> Result<(), Fault> {
        self.folder().extract(&Snapshot::Of(self, volume, name), output)
    }

    /// How much may still be written to the pool.
    pub fn room(&self) -> Result<ByteSize, Fault> {
        let folder = self.folder();
        folder.account.act(|| room(&folder.path)).map_err(file::failed("open", &folder.path))
    }

    /// Serves a volume that no QEMU has open for reading, with one of its dirty bitmaps. No VM can start on it meanwhile.
    pub fn serve(&self, volume: &Volume, bitmap: Option<&str>, workspace: &Path) -> Result<Served, Fault> {
        self.folder().serve(volume, bitmap, workspace)
    }

    /// Hostler's dirty bitmaps in a volume that no QEMU has open.
    pub fn bitmaps(&self, volume: &Volume) -> Result<Vec<Bitmap>, Fault> {
        self.folder().bitmaps(volume)
    }

    pub fn add_bitmap(&self, volume: &Volume, name: &str) -> Result<(), Fault> {
        self.folder().add_bitmap(volume, name)
    }

    pub fn remove_bitmaps(&self, volume: &Volume, is_meant: impl Fn(&Bitmap) -> bool) -> Result<(), Fault> {
        self.folder().remove_bitmaps(volume, is_meant)
    }

    /// Grows a volume that no QEMU has open.
    pub fn grow(&self, volume: &Volume) -> Result<(), Fault> {
        self.folder().grow(volume)
    }

    /// Fails while a QEMU has the volume open.
    pub fn erase(&self, volume: &Volume) -> Result<(), Fault> {
        match &self.0 {
            Driver::File(folder) => folder.erase(volume, |_| Ok(())),
            Driver::Nfs(share) => share.erase(volume),
        }
    }

    /// Opens a volume that no QEMU has open, to send it or to fill it. It is never created here.
    pub fn open(&self, volume: &Volume, write: bool) -> Result<File, Fault> {
        self.folder().open(volume, write)
    }

    /// Claims a shared volume for an epoch, and fails if a later epoch has claimed it. To check a claim, make it again.
    pub fn claim(&self, volume: &Volume, epoch: Epoch) -> Result<(), Fault> {
        match &self.0 {
            // No other node can reach a local volume.
            Driver::File(_) => Ok(()),
            Driver::Nfs(share) => share.claim(volume, epoch),
        }
    }

    /// Whether the volume holds the snapshot. This works while a QEMU has it open.
    pub fn has_snapshot(&self, volume: &Volume, name: &str) -> Result<bool, Fault> {
        self.folder().has_snapshot(volume, name)
    }

    /// Takes, reverts to or deletes a snapshot of a volume that no QEMU has open.
    pub fn snapshot(&self, volume: &Volume, verb: Verb, name: &str) -> Result<(), Fault> {
        self.folder().snapshot(volume, verb, name)
    }

    /// Sets room aside, so that the volume's snapshots can be deleted when the pool is full.
    pub fn make_reserve(&self, volume: &Volume) -> Result<(), Fault> {
        self.folder().make_reserve(volume)
    }

    pub fn release_reserve(&self, volume: &Volume) -> Result<(), Fault> {
        self.folder().release_reserve(volume)
    }

    /// Fails unless QEMU could write a new table of the volume's snapshots now.
    pub fn check_room_for_table(&self, volume: &Volume) -> Result<(), Fault> {
        self.folder().check_room_for_table(volume)
    }
}
