//! A guest's serial port: the console, and the log of all that it has written there.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use hostler_api::wire::LogOptions;
use hostler_drivers::Fault;
use hostler_model::value::{Creation, Id};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::sync::{mpsc, oneshot};

use super::Caller;
use crate::services::Services;
use crate::stored::serial_log::Reader;
use crate::threads::blocking;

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

/// The latest caller gets the console, so that an abandoned session keeps nobody out.
pub(super) async fn console(
    caller: &Caller,
    services: Arc<Services>,
    consoles: &Consoles,
    vm: Id,
    creation: Creation,
) -> Result<(), Fault> {
    let opener = services.clone();
    let port = blocking(move || opener.libvirt.open_serial(vm, creation)).await?;
    let halves = port.try_clone().and_then(|twin| {
        Ok((pipe::Receiver::from_file_unchecked(twin)?, pipe::Sender::from_file_unchecked(port)?))
    });
    let (mut from_guest, mut to_guest) = halves.map_err(Fault::passing)?;
    let (mut from_client, mut to_client) = tokio::io::split(caller.open().await?);
    let ousted = consoles.take_over(vm);
    let (backlog, mut waiting) = mpsc::channel(BACKLOG);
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

pub(super) async fn logs(caller: &Caller, folder: PathBuf, options: LogOptions) -> Result<(), Fault> {
    let failed = |error| Fault::passing(format!("cannot read its log: {error}"));
    let mut bytes = Vec::new();
    let mut reader = Reader::open(&folder, &mut bytes).map_err(failed)?;
    if let Some(lines) = options.tail {
        let kept: usize =
            bytes.split_inclusive(|byte| *byte == b'\n').rev().take(lines as usize).map(<[u8]>::len).sum();
        bytes.drain(..bytes.len() - kept);
    }
    let (mut from_client, mut to_client) = tokio::io::split(caller.open().await?);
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
