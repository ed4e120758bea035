//! What two agents say to each other, and how bytes pass between them.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use hostler_drivers::firmware::{Part, StateFile};
use hostler_drivers::vm::SEED_FILE;
use hostler_drivers::volume::DiskSource;
use hostler_model::value::{ByteSize, Id};
use nix::sys::socket::{setsockopt, sockopt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::Instant;

pub const CHUNK: usize = 256 << 10;
/// A peer that acknowledges nothing for this long is taken for gone.
pub const PEER_TIMEOUT: Duration = Duration::from_secs(15);
const LONGEST_MESSAGE: u32 = 4 << 20;

#[derive(Serialize, Deserialize)]
pub struct Hello {
    #[serde(rename = "way")]
    pub migration: Id,
    pub purpose: Purpose,
    /// It is given only to a destination that has said how many it takes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stripe: Option<super::stripes::Stripe>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// Answered with a [`DestinationPaths`].
    Greeting,
    /// The destination starts an emulator for the guest's TPM, and then answers.
    Tpm,
    Libvirt,
    Memory,
    Disks,
    /// A file's bytes follow. It is answered when they are synced.
    File {
        cargo: FileKind,
        length: u64,
    },
    /// A list of the NIC's connections follows. It is answered when the destination tracks them.
    Connections {
        nic: Id,
    },
    Handover,
    /// These two ask for a snapshot of the volume whose id stands for the move's. The second is answered, and NBD follows.
    Outline {
        tag: u64,
    },
    Snapshot {
        tag: u64,
    },
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    Volume(Id),
    /// The UEFI variables in the VM's folder. A running guest brings them along, but the destination could crash before it has written them.
    Variables,
    /// The cloud-init seed. A running guest keeps the one that it was started with, whatever its spec says by now.
    Seed,
    /// A file of the firmware state beside a local volume or, without one, in the VM's folder.
    Firmware {
        volume: Option<Id>,
        file: StateFile,
    },
}

impl FileKind {
    /// Its name in the VM's folder. `None` for what is in a pool.
    pub fn file_name(self) -> Option<&'static str> {
        match self {
            Self::Volume(_) | Self::Firmware { volume: Some(_), .. } => None,
            Self::Variables => Some(Part::Variables.name()),
            Self::Firmware { volume: None, file } => Some(file.part.name()),
            Self::Seed => Some(SEED_FILE),
        }
    }
}

/// The error is the destination's reason.
pub type Answer<T> = Result<T, String>;

/// Where the destination has things.
#[derive(Default, Serialize, Deserialize)]
pub struct DestinationPaths {
    /// Each volume's source, and whether it takes direct I/O.
    pub disks: BTreeMap<Id, (DiskSource, bool)>,
    pub folder: PathBuf,
    /// The folder of the firmware state beside each volume.
    #[serde(default)]
    pub firmware: BTreeMap<Id, PathBuf>,
    /// Each CD-ROM's file and its length, by its file name.
    #[serde(default)]
    pub cdroms: BTreeMap<String, (PathBuf, u64)>,
    /// Over how many connections it takes each of QEMU's streams. An older agent takes one, without chunks.
    #[serde(default)]
    pub stripes: u8,
}

/// Without these, a cut cable would hold a move for as long as TCP keeps trying.
pub fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    setsockopt(stream, sockopt::KeepAlive, &true)?;
    setsockopt(stream, sockopt::TcpKeepIdle, &3)?;
    setsockopt(stream, sockopt::TcpKeepInterval, &3)?;
    Ok(setsockopt(stream, sockopt::TcpUserTimeout, &(PEER_TIMEOUT.as_millis() as u32))?)
}

pub async fn in_time<T>(limit: Duration, work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}

/// Writes JSON after its length. Agents of different releases migrate to each other, so this framing cannot change.
pub async fn say(stream: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    let body = serde_json::to_vec(message)?;
    stream.write_all(&[&(body.len() as u32).to_be_bytes()[..], &body].concat()).await?;
    stream.flush().await
}

pub async fn hear<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let length = Some(stream.read_u32().await?).filter(|length| *length <= LONGEST_MESSAGE);
    let mut body = vec![0; length.ok_or(io::ErrorKind::InvalidData)? as usize];
    stream.read_exact(&mut body).await?;
    Ok(serde_json::from_slice(&body)?)
}

/// Shares one bandwidth among all the streams of a move.
pub struct Throttle {
    per_second: Option<ByteSize>,
    free_at: Mutex<Instant>,
}

impl Throttle {
    pub fn new(per_second: Option<ByteSize>) -> Self {
        Self { per_second: per_second.filter(|limit| limit.0 > 0), free_at: Mutex::new(Instant::now()) }
    }

    /// At most a tenth of a second's worth, so that no stream starves another.
    pub fn chunk(&self) -> usize {
        self.per_second.map_or(CHUNK, |limit| (limit.0 / 10).clamp(1, CHUNK as u64) as usize)
    }

    pub async fn pass(&self, bytes: usize) {
        /// What timers oversleep is made up for, up to this.
        const SLACK: Duration = Duration::from_millis(20);
        let Some(limit) = self.per_second else { return };
        let until = {
            let mut free_at = self.free_at.lock().unwrap_or_else(PoisonError::into_inner);
            *free_at = (*free_at + SLACK).max(Instant::now()) - SLACK
                + Duration::from_secs_f64(bytes as f64 / limit.0 as f64);
            *free_at
        };
        tokio::time::sleep_until(until).await;
    }
}

pub async fn copy_throttled(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    throttle: &Throttle,
) -> io::Result<()> {
    let mut buffer = vec![0; throttle.chunk()];
    loop {
        let length = from.read(&mut buffer).await?;
        if length == 0 {
            return to.shutdown().await;
        }
        throttle.pass(length).await;
        to.write_all(&buffer[..length]).await?;
        to.flush().await?;
    }
}

/// Joins a socket of this host to the peer, until both have ended or either fails. Only what leaves is throttled.
pub async fn relay(
    local: UnixStream,
    peer: impl AsyncRead + AsyncWrite,
    throttle: &Throttle,
) -> io::Result<()> {
    let ((from_local, to_local), (from_peer, to_peer)) = (local.into_split(), tokio::io::split(peer));
    let free = Throttle::new(None);
    tokio::try_join!(
        copy_throttled(from_local, to_peer, throttle),
        copy_throttled(from_peer, to_local, &free)
    )
    .map(drop)
}
