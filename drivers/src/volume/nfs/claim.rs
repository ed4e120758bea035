//! Claims order the owners of a shared volume: beside it is a folder, with an empty file named for each epoch.
//!
//! The highest wins, and is removed only by a higher one, or with the volume. A claim stops no QEMU; the lock does.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use hostler_model::assigned::{Epoch, Volume};
use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use crate::Fault;
use crate::volume::file::remove;

fn folder_of(volume: &Path) -> PathBuf {
    volume.with_extension("claims")
}

fn list(folder: &Path) -> io::Result<Vec<Epoch>> {
    let handle = match File::open(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        opened => opened?,
    };
    // NFS keeps a folder's listing in the page cache. Without that, it has to ask the server.
    let _ = posix_fadvise(&handle, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED);
    let names = fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    Ok(names.iter().filter_map(|name| name.to_str()?.parse().ok()).map(Epoch).collect())
}

pub(super) fn highest(volume: &Path) -> io::Result<Epoch> {
    Ok(list(&folder_of(volume))?.into_iter().max().unwrap_or_default())
}

pub(super) fn remove_all(volume: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder_of(volume)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

/// Syncs the folder that something was made in. Only one node is ever given an epoch, so a claim that exists already
/// is this node's own.
fn unless_there(made: io::Result<()>, parent: &Path) -> io::Result<()> {
    match made {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        made => made.and_then(|()| File::open(parent)?.sync_all()),
    }
}

/// Claims the volume for `epoch`, unless it has a higher claim. Returns its highest claim afterwards.
pub(super) fn make(volume: &Path, epoch: Epoch) -> io::Result<Epoch> {
    let folder = folder_of(volume);
    let mut claims = list(&folder)?;
    if claims.iter().all(|other| *other < epoch) {
        // A volume that has been erased gets no claim, since nobody would remove it.
        fs::metadata(volume)?;
        unless_there(fs::DirBuilder::new().mode(0o700).create(&folder), volume.parent().unwrap_or(volume))?;
        let file = OpenOptions::new().write(true).create_new(true).open(folder.join(epoch.to_string()));
        unless_there(file.map(drop), &folder)?;
        claims = list(&folder)?;
    }
    let highest = claims.iter().copied().max().unwrap_or_default();
    for beaten in claims.iter().filter(|other| **other < highest) {
        remove(&folder.join(beaten.to_string()))?;
    }
    Ok(highest)
}

pub fn outclaimed(volume: &Volume) -> Fault {
    Fault::passing(format!(
        "another node has claimed volume \"{}\" since; waiting for the scheduler",
        volume.name
    ))
}
