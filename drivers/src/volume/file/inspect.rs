//! Reads a volume's own file, without QEMU.
//!
//! Files are read past the page cache where they can be. On NFS, a cached read first waits for QEMU's own I/O, and if
//! the server is gone no signal ends that wait, so that the agent could be neither stopped nor restarted.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use hostler_model::disk::Source;
use hostler_model::disk::qcow2::Header;
use hostler_model::value::ByteSize;
use nix::libc::O_DIRECT;

use super::lock::has_lock;
use super::{failed, reserve};
use crate::Fault;
use crate::volume::Stored;

const BLOCK: usize = 4096;

struct Opened {
    file: File,
    direct_io: bool,
    header: Option<Header>,
}

/// Reads whole blocks into aligned memory, as direct I/O needs. Returns fewer bytes where the file ends.
fn read_at(file: &File, offset: u64, count: usize) -> io::Result<Vec<u8>> {
    let lead = offset as usize % BLOCK;
    let span = (lead + count).next_multiple_of(BLOCK);
    let mut buffer = vec![0; span + BLOCK];
    let start = buffer.as_ptr().addr().wrapping_neg() % BLOCK;
    let read = file.read_at(&mut buffer[start..start + span], offset - lead as u64)?;
    Ok(buffer[start + lead..start + read.clamp(lead, lead + count)].to_vec())
}

impl Opened {
    /// A local file is read through the cache if `may_cache`, since every look reads it again.
    fn new(path: &Path, may_cache: bool) -> io::Result<Self> {
        let (file, direct_io) = match OpenOptions::new().read(true).custom_flags(O_DIRECT).open(path) {
            Ok(_) if may_cache => (File::open(path)?, true),
            Err(error) if error.kind() == ErrorKind::InvalidInput => (File::open(path)?, false),
            opened => (opened?, true),
        };
        Ok(Self { header: Header::read(&read_at(&file, 0, BLOCK)?), file, direct_io })
    }

    fn ask(&self, question: fn(&Header, &Source<'_>) -> io::Result<bool>) -> io::Result<bool> {
        let read_exact_at = |buffer: &mut [u8], offset| {
            io::Read::read_exact(&mut read_at(&self.file, offset, buffer.len())?.as_slice(), buffer)
        };
        let source = Source { length: self.file.metadata()?.len(), read_exact_at: &read_exact_at };
        self.header.as_ref().map_or(Ok(false), |header| question(header, &source))
    }

    /// The tables of a file that a QEMU has open are ahead of its length or behind it, and prove nothing.
    fn is_cut_short(&self, path: &Path) -> io::Result<bool> {
        let stamp = |file: &File| file.metadata().map(|file| (file.len(), file.mtime(), file.mtime_nsec()));
        if has_lock(&self.file) || self.ask(Header::is_whole).unwrap_or(false) {
            return Ok(false);
        }
        // It may have been written meanwhile. Opening it again makes NFS ask the server for its length.
        let again = Self::new(path, false)?;
        let before = stamp(&again.file)?;
        let is_whole = again.ask(Header::is_whole)?;
        Ok(!is_whole && !has_lock(&again.file) && stamp(&File::open(path)?)? == before)
    }
}

pub fn cut_short(disk: impl std::fmt::Display) -> Fault {
    Fault::lasting(format!(
        "{disk} is damaged: it has been cut short, and part of the disk is missing; restore it from a backup"
    ))
}

pub fn inspect_local(path: &Path) -> Result<Option<Stored>, Fault> {
    inspect(path, false)
}

/// Also asks for the file's lock, and trusts no cache.
pub fn inspect_shared(path: &Path) -> Result<Option<Stored>, Fault> {
    inspect(path, true)
}

/// `None` if the file does not exist.
fn inspect(path: &Path, is_shared: bool) -> Result<Option<Stored>, Fault> {
    let opened = match Opened::new(path, !is_shared) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened.map_err(failed("read", path))?,
    };
    let header = opened.header.ok_or_else(|| {
        Fault::lasting(format!("{} is no longer a qcow2 file; restore it from a backup", path.display()))
    })?;
    let is_cut_short = match opened.is_cut_short(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        checked => checked.map_err(failed("read", path))?,
    };
    Ok(Some(Stored {
        size: header.size,
        allocated: ByteSize(opened.file.metadata().map_err(failed("read", path))?.blocks() * 512),
        direct_io: opened.direct_io,
        claim: Default::default(),
        is_locked: is_shared && has_lock(&opened.file),
        is_cut_short,
        lacks_reserve: header.snapshots > 0 && !reserve::path_of(path).exists(),
    }))
}

pub fn check_whole(path: &Path) -> Result<(), Fault> {
    let is_cut_short = Opened::new(path, false).and_then(|opened| opened.is_cut_short(path));
    if is_cut_short.map_err(failed("read", path))? {
        return Err(cut_short(path.display()));
    }
    Ok(())
}

pub fn has_boot_signature(path: &Path) -> bool {
    Opened::new(path, false).and_then(|opened| opened.ask(Header::has_boot_signature)).unwrap_or(false)
}
