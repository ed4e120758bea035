//! The folder of downloaded and uploaded images. A file gets its checksum as its name only when it is whole and synced.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use hostler_drivers::Fault;
use hostler_model::value::ByteSize;
use tempfile::TempPath;

const UNUSED_FOR: Duration = Duration::from_secs(14 * 24 * 60 * 60);

/// Removes the images that no volume has been made from for a long time. With `drafts_too`, it also removes the drafts
/// that a crash has left.
pub fn tidy(cache: &Path, drafts_too: bool) {
    for entry in fs::read_dir(cache).into_iter().flatten().flatten() {
        let age = entry
            .metadata()
            .and_then(|metadata| metadata.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        if age.is_some_and(|age| age > UNUSED_FOR) || (drafts_too && entry.path().extension().is_some()) {
            drop(fs::remove_file(entry.path()));
        }
    }
}

/// Begins a file, if there is room for `length`. The file is removed when its path is dropped, as when its task is aborted.
pub fn new_draft(cache: &Path, length: ByteSize, mode: u32) -> Result<(tokio::fs::File, TempPath), Fault> {
    fs::create_dir_all(cache).map_err(unwritable)?;
    tidy(cache, false);
    check_room(cache, length)?;
    let mut builder = tempfile::Builder::new();
    let draft =
        builder.prefix("draft").suffix(".part").permissions(Permissions::from_mode(mode)).tempfile_in(cache);
    let (file, path) = draft.map_err(unwritable)?.into_parts();
    Ok((file.into(), path))
}

pub fn check_room(cache: &Path, needed: ByteSize) -> Result<(), Fault> {
    if hostler_drivers::volume::room(cache).map_err(unwritable)? <= needed {
        return Err(unwritable(ErrorKind::StorageFull.into()));
    }
    Ok(())
}

pub fn unwritable(error: io::Error) -> Fault {
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            Fault::lasting("the node's disk has no room for it; free some space")
        }
        _ => Fault::passing(format!("cannot store the image: {error}")),
    }
}
