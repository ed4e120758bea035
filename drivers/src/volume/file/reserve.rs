//! The room that a pool has left, and the room that is set aside so that a snapshot can be deleted on a full disk.
//!
//! Deleting a snapshot writes a new table before it frees anything. So each volume with snapshots has a file beside it
//! that only takes up space, and is removed just before.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use hostler_model::assigned::Volume;
use hostler_model::value::ByteSize;

use super::{Folder, failed, remove};
use crate::Fault;

const RESERVE: usize = 2 << 20;
/// What QEMU needs at the least to write a table of snapshots, or a guest's next clusters.
const PROBE: usize = 1 << 20;
/// Hostler's own copies stop this far from a full disk, or at a twentieth of it, since a full disk pauses guests.
const KEEP_FREE: u64 = 1 << 30;

/// A file system is nearly full with less than this much free, unless that is over a tenth of it.
const NEARLY_FULL: u64 = 20 << 30;

pub(super) fn path_of(volume: &Path) -> PathBuf {
    volume.with_file_name(format!(".{}.reserve", volume.file_stem().unwrap_or_default().display()))
}

/// What may still be written to the file system of a folder.
pub fn room(folder: &Path) -> io::Result<ByteSize> {
    Ok(room_on(&nix::sys::statvfs::statvfs(folder)?))
}

/// What may still be written to an open file.
pub fn room_for(file: &fs::File) -> io::Result<ByteSize> {
    Ok(room_on(&nix::sys::statvfs::fstatvfs(file)?))
}

fn room_on(disk: &nix::sys::statvfs::Statvfs) -> ByteSize {
    let bytes = |blocks: u64| blocks.saturating_mul(disk.fragment_size());
    ByteSize(bytes(disk.blocks_available()).saturating_sub(KEEP_FREE.min(bytes(disk.blocks()) / 20)))
}

pub(super) fn space(folder: &Path) -> io::Result<hostler_model::node::Space> {
    let disk = nix::sys::statvfs::statvfs(folder)?;
    let bytes = |blocks: u64| blocks.saturating_mul(disk.fragment_size());
    let used_bytes = bytes(disk.blocks().saturating_sub(disk.blocks_free()));
    Ok(hostler_model::node::Space { used_bytes, free_bytes: bytes(disk.blocks_available()) })
}

pub(super) fn is_nearly_full(folder: &Path) -> bool {
    nix::sys::statvfs::statvfs(folder).is_ok_and(|disk| {
        let bytes = |blocks: u64| blocks.saturating_mul(disk.fragment_size());
        bytes(disk.blocks_available()) < NEARLY_FULL.min(bytes(disk.blocks()) / 10)
    })
}

/// Writes bytes that no file system can compress, and leaves no file if they do not fit.
fn fill(path: &Path, count: usize) -> io::Result<()> {
    let mut bytes = vec![0; count];
    io::Read::read_exact(&mut fs::File::open("/dev/urandom")?, &mut bytes)?;
    let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    file.write_all(&bytes).and_then(|()| file.sync_all()).inspect_err(|_| drop(remove(path)))
}

/// Only a write shows whether a quota is reached.
fn probe(volume: &Path) -> io::Result<()> {
    let path = volume.with_extension(format!("{}.part", uuid::Uuid::new_v4().simple()));
    fill(&path, PROBE).and_then(|()| remove(&path))
}

/// Whether the volume's file system is full, or the acting account has reached its quota there.
pub fn is_out_of_room(volume: &Path) -> bool {
    probe(volume)
        .is_err_and(|error| matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
}

impl Folder {
    pub fn make_reserve(&self, volume: &Volume) -> Result<(), Fault> {
        let path = self.path_of(volume);
        // A volume that has been erased gets no reserve, since nobody would remove it.
        let make = || fs::metadata(&path).and_then(|_| fill(&path_of(&path), RESERVE));
        let is_there = self.account.act(|| path_of(&path).exists());
        if is_there {
            Ok(())
        } else {
            self.account.act(make).map_err(failed("set room aside in", &self.path))
        }
    }

    pub fn release_reserve(&self, volume: &Volume) -> Result<(), Fault> {
        let path = path_of(&self.path_of(volume));
        self.account.act(|| remove(&path)).map_err(failed("remove", &path))
    }

    pub fn check_room_for_table(&self, volume: &Volume) -> Result<(), Fault> {
        self.account.act(|| probe(&self.path_of(volume))).map_err(failed("write in", &self.path))
    }
}
