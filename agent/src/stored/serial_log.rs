//! The log of all that a guest has written to its serial port. It is at most two files in the VM's folder.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use hostler_api::durable::{self, ignore_missing};
use hostler_drivers::vm::SERIAL_LOG;

/// virtlogd begins a new file at 2 MiB. Where virtlogd does not keep the log, the agent begins one past this size.
const LONGEST_LOG: u64 = 3 << 20;
/// How much of each of the two files is shown, or kept.
const KEPT: u64 = 2 << 20;

fn older(log: &Path) -> PathBuf {
    log.with_added_extension("0")
}

/// What a file holds past `offset`, though no more than its last part. Returns where it now ends.
fn read_from(file: &mut File, offset: u64, bytes: &mut Vec<u8>) -> io::Result<u64> {
    let start = offset.max(file.metadata()?.len().saturating_sub(KEPT));
    file.seek(SeekFrom::Start(start))?;
    Ok(start + file.take(KEPT).read_to_end(bytes)? as u64)
}

/// Keeps a VM's log bounded on a host whose QEMU writes it directly, which it does by appending.
pub fn bound_log(folder: &Path) -> io::Result<()> {
    let log = folder.join(SERIAL_LOG);
    if ignore_missing(fs::metadata(&log))?.is_some_and(|found| found.len() > LONGEST_LOG) {
        let mut file = File::options().read(true).write(true).open(&log)?;
        let mut kept = Vec::new();
        read_from(&mut file, 0, &mut kept)?;
        file.set_len(0)?;
        durable::write_private(&older(&log), &kept).map_err(io::Error::other)?;
    }
    Ok(())
}

/// Reads a log through its rotations.
pub struct Reader {
    log: PathBuf,
    open: Option<(File, u64)>,
}

impl Reader {
    /// Begins with all that the VM in this folder has written so far, which it adds to `bytes`.
    pub fn open(folder: &Path, bytes: &mut Vec<u8>) -> io::Result<Self> {
        let mut reader = Self { log: folder.join(SERIAL_LOG), open: None };
        if let Some(mut earlier) = ignore_missing(File::open(older(&reader.log)))? {
            read_from(&mut earlier, 0, bytes)?;
        }
        reader.more(bytes)?;
        Ok(reader)
    }

    /// Adds what has been written since the last call.
    pub fn more(&mut self, bytes: &mut Vec<u8>) -> io::Result<()> {
        if let Some((file, offset)) = &mut self.open {
            *offset = read_from(file, *offset, bytes)?;
            let now = ignore_missing(fs::metadata(&self.log))?;
            if now.is_some_and(|now| {
                now.len() >= *offset && file.metadata().is_ok_and(|own| own.ino() == now.ino())
            }) {
                return Ok(());
            }
        }
        let opened = ignore_missing(File::open(&self.log))?;
        self.open =
            opened.map(|mut file| read_from(&mut file, 0, bytes).map(|end| (file, end))).transpose()?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_stays_bounded_and_is_followed_through_both_kinds_of_rotation() {
        let folder = tempfile::tempdir().unwrap();
        let mut reader = Reader { log: folder.path().join(SERIAL_LOG), open: None };
        let log = reader.log.clone();
        let mut read = Vec::new();
        let mut write = |text: &[u8]| {
            io::Write::write_all(&mut File::options().append(true).create(true).open(&log).unwrap(), text)
                .unwrap();
            read.clear();
            reader.more(&mut read).unwrap();
            read.clone()
        };
        assert_eq!((write(b"one"), write(b"two")), (b"one".to_vec(), b"two".to_vec()));
        fs::rename(&log, older(&log)).unwrap();
        assert_eq!(write(b"three"), b"three");
        write(&vec![b'x'; 5 << 20]);
        bound_log(folder.path()).unwrap();
        assert_eq!([&log, &older(&log)].map(|file| fs::metadata(file).unwrap().len()), [0, KEPT]);
        assert_eq!(write(b"four"), b"four");
    }
}
