//! A guest's serial port: the console, and the log of all that it has written there.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use hostler_api::durable::{self, ignore_missing};
use hostler_api::wire::LogOptions;
use hostler_drivers::Fault;
use hostler_drivers::vm::SERIAL_LOG;
use hostler_model::value::{Creation, Id};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, oneshot};

use super::Line;
use crate::daemon::Services;
use crate::probe::blocking;

/// virtlogd begins a new file at 2 MiB. Where it does not keep the log, the agent does past this.
const LONGEST_LOG: u64 = 3 << 20;
/// How much of each of the two files is shown, or kept.
const KEPT: u64 = 2 << 20;
const POLL: Duration = Duration::from_millis(200);
/// Reads of the port that may wait for a slow client. More are dropped, since the guest would wait too.
const BACKLOG: usize = 1024;

/// Who has each VM's console. Dropping the sender ends that session.
#[derive(Default)]
pub struct Consoles(Mutex<BTreeMap<Id, oneshot::Sender<()>>>);

impl Consoles {
    fn take_over(&self, vm: Id) -> oneshot::Receiver<()> {
        let (own, ousted) = oneshot::channel();
        let mut sessions = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        sessions.retain(|_, session| !session.is_closed());
        sessions.insert(vm, own);
        ousted
    }
}

/// The latest caller gets it, so that an abandoned session keeps nobody out.
pub(super) async fn console(
    line: &Line,
    host: Arc<Services>,
    vm: Id,
    creation: Creation,
) -> Result<(), Fault> {
    let opener = host.clone();
    let port = blocking(move || opener.libvirt.open_serial(vm, creation)).await?;
    let halves = port.try_clone().and_then(|twin| {
        Ok((pipe::Receiver::from_file_unchecked(twin)?, pipe::Sender::from_file_unchecked(port)?))
    });
    let (mut from_guest, mut to_guest) = halves.map_err(Fault::passing)?;
    let (mut from_client, mut to_client) = tokio::io::split(line.open().await?);
    let (ousted, (backlog, mut waiting)) = (host.consoles.take_over(vm), mpsc::channel(BACKLOG));
    let read = async move {
        let mut buffer = [0; 4096];
        while let Ok(length @ 1..) = from_guest.read(&mut buffer).await {
            drop(backlog.try_send(buffer[..length].to_vec()));
        }
    };
    let send = async {
        while let Some(bytes) = waiting.recv().await {
            to_client.write_all(&bytes).await?;
            to_client.flush().await?;
        }
        io::Result::Ok(())
    };
    let why = tokio::select! {
        _ = async { tokio::join!(read, send) } => "the VM has stopped, or has moved",
        _ = tokio::io::copy(&mut from_client, &mut to_guest) => return Ok(()),
        _ = ousted => "someone else has opened this console",
    };
    let farewell = async {
        to_client
            .write_all(format!("\r\n[hostler: {why}]\r\n").as_bytes())
            .await
            .and(to_client.shutdown().await)
    };
    drop(tokio::time::timeout(Duration::from_secs(5), farewell).await);
    Ok(())
}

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
        let (mut file, mut kept) = (File::options().read(true).write(true).open(&log)?, Vec::new());
        read_from(&mut file, 0, &mut kept)?;
        file.set_len(0)?;
        durable::write_private(&older(&log), &kept).map_err(io::Error::other)?;
    }
    Ok(())
}

/// Reads a log through its rotations.
struct Reader {
    log: PathBuf,
    open: Option<(File, u64)>,
}

impl Reader {
    fn more(&mut self, bytes: &mut Vec<u8>) -> io::Result<()> {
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

pub(super) async fn logs(line: &Line, folder: PathBuf, options: LogOptions) -> Result<(), Fault> {
    let failed = |error| Fault::passing(format!("cannot read its log: {error}"));
    let (mut reader, mut bytes) = (Reader { log: folder.join(SERIAL_LOG), open: None }, Vec::new());
    let earlier = ignore_missing(File::open(older(&reader.log))).map_err(failed)?;
    earlier
        .map(|mut file| read_from(&mut file, 0, &mut bytes))
        .transpose()
        .and_then(|_| reader.more(&mut bytes))
        .map_err(failed)?;
    if let Some(lines) = options.tail {
        let kept: usize =
            bytes.split_inclusive(|byte| *byte == b'\n').rev().take(lines as usize).map(<[u8]>::len).sum();
        bytes.drain(..bytes.len() - kept);
    }
    let (mut from_client, mut to_client) = tokio::io::split(line.open().await?);
    let send = async {
        let mut has_existed = false;
        loop {
            to_client.write_all(&std::mem::take(&mut bytes)).await?;
            to_client.flush().await?;
            // The folder goes when the VM is deleted, or has moved.
            let exists = folder.exists();
            if !options.follow || (has_existed && !exists) {
                return to_client.shutdown().await;
            }
            has_existed |= exists;
            tokio::time::sleep(POLL).await;
            reader.more(&mut bytes)?;
        }
    };
    tokio::select! {
        _ = send => {}
        _ = from_client.read_u8() => {}
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_stays_bounded_and_is_followed_through_both_kinds_of_rotation() {
        let folder = tempfile::tempdir().unwrap();
        let mut reader = Reader { log: folder.path().join(SERIAL_LOG), open: None };
        let (log, mut read) = (reader.log.clone(), Vec::new());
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
