//! Carries one of QEMU's streams over several connections, so that several cores encrypt it.
//!
//! The sender deals the stream out in chunks, to each connection in turn, and the receiver gathers them in the same order.
//! A chunk follows its length, and a length of zero is the end. What QEMU answers goes back on the first connection.
//! QEMU sees one socket, as it does without this. Its own channels are not used, since up to version 7.2 it tells them
//! apart by the order in which they connect.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Mutex;

use hostler_api::lock;
use hostler_model::value::Id;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::wire::{CHUNK, Throttle, copy_throttled};

pub const MOST_STRIPES: u8 = 4;
/// The chunks that may wait for each connection.
const QUEUED: usize = 2;
const LENGTH_BYTES: usize = size_of::<u32>();

/// One of the connections of a stream.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stripe {
    /// It tells the streams of a move apart.
    pub stream: Id,
    pub index: u8,
    pub count: u8,
}

/// The connections of streams that have not come whole yet, by their move and their stream.
pub struct Gathering<S>(Mutex<HashMap<(Id, Id), BTreeMap<u8, S>>>);

impl<S> Default for Gathering<S> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<S> Gathering<S> {
    /// Returns all connections of the stream, in their order, when this is the last to come.
    pub fn add(&self, migration: Id, stripe: Stripe, connection: S) -> Option<Vec<S>> {
        let (mut all, key) = (lock(&self.0), (migration, stripe.stream));
        let own = all.entry(key).or_default();
        own.insert(stripe.index, connection);
        let is_whole = own.len() >= stripe.count.min(MOST_STRIPES).into();
        is_whole.then(|| all.remove(&key))?.map(|own| own.into_values().collect())
    }

    pub fn keep_only(&self, is_expected: impl Fn(Id) -> bool) {
        lock(&self.0).retain(|(migration, _), _| is_expected(*migration));
    }
}

/// Ends with the first failure, or when all have ended.
async fn all_of(mut tasks: JoinSet<io::Result<()>>) -> io::Result<()> {
    while let Some(ended) = tasks.join_next().await {
        ended??;
    }
    Ok(())
}

/// The source's end. It ends when both directions have, or either fails.
pub async fn deal<S: AsyncRead + AsyncWrite + Send + 'static>(
    local: UnixStream,
    peers: Vec<S>,
    throttle: &Throttle,
) -> io::Result<()> {
    let ((mut from_local, to_local), mut tasks) = (local.into_split(), JoinSet::new());
    let mut to_local = Some(to_local);
    let mut queues = Vec::new();
    for (from_peer, mut to_peer) in peers.into_iter().map(tokio::io::split) {
        let (queue, mut chunks) = mpsc::channel::<Vec<u8>>(QUEUED);
        queues.push(queue);
        tasks.spawn(async move {
            while let Some(chunk) = chunks.recv().await {
                to_peer.write_all(&chunk).await?;
                to_peer.flush().await?;
            }
            to_peer.shutdown().await
        });
        // The others are read to their end too, since closing one with something unread would reset it.
        match to_local.take() {
            Some(to_local) => {
                tasks.spawn(async move { copy_throttled(from_peer, to_local, &Throttle::new(None)).await })
            }
            None => tasks.spawn(async move {
                copy_throttled(from_peer, tokio::io::sink(), &Throttle::new(None)).await
            }),
        };
    }
    let read = async move {
        for queue in queues.iter().cycle() {
            let mut chunk = Vec::with_capacity(LENGTH_BYTES + throttle.chunk());
            chunk.extend([0; LENGTH_BYTES]);
            let length = from_local.read_buf(&mut chunk).await?;
            chunk[..LENGTH_BYTES].copy_from_slice(&(length as u32).to_be_bytes());
            throttle.pass(length).await;
            // A connection that has failed says why itself.
            if queue.send(chunk).await.is_err() || length == 0 {
                break;
            }
        }
        Ok(())
    };
    tokio::try_join!(read, all_of(tasks)).map(drop)
}

/// The destination's end.
pub async fn gather<S: AsyncRead + AsyncWrite + Send + 'static>(
    local: UnixStream,
    peers: Vec<S>,
) -> io::Result<()> {
    let ((from_local, mut to_local), mut tasks) = (local.into_split(), JoinSet::new());
    let mut from_local = Some(from_local);
    let mut queues = Vec::new();
    for (mut from_peer, mut to_peer) in peers.into_iter().map(tokio::io::split) {
        let (queue, chunks) = mpsc::channel(QUEUED);
        queues.push(chunks);
        tasks.spawn(async move {
            let mut length = [0; LENGTH_BYTES];
            while from_peer.read(&mut length[..1]).await? == 1 {
                from_peer.read_exact(&mut length[1..]).await?;
                let length = Some(u32::from_be_bytes(length) as usize).filter(|length| *length <= CHUNK);
                let mut chunk = vec![0; length.ok_or(io::ErrorKind::InvalidData)?];
                from_peer.read_exact(&mut chunk).await?;
                queue.send(chunk).await.map_err(|_| io::ErrorKind::InvalidData)?;
            }
            Ok(())
        });
        match from_local.take() {
            Some(from_local) => {
                tasks.spawn(async move { copy_throttled(from_local, to_peer, &Throttle::new(None)).await })
            }
            None => tasks.spawn(async move { to_peer.shutdown().await }),
        };
    }
    let write = async move {
        for turn in (0..queues.len()).cycle() {
            let chunk = queues[turn].recv().await.ok_or(io::ErrorKind::UnexpectedEof)?;
            if chunk.is_empty() {
                break;
            }
            to_local.write_all(&chunk).await?;
        }
        to_local.shutdown().await
    };
    tokio::try_join!(write, all_of(tasks)).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each QEMU's socket, and the two ends of the relay between them.
    fn relay(stripes: usize) -> (UnixStream, UnixStream, [tokio::task::JoinHandle<io::Result<()>>; 2]) {
        let ((source, near), (far, destination)) = (UnixStream::pair().unwrap(), UnixStream::pair().unwrap());
        // Each has another window, so that they do not keep in step.
        let (dealt, gathered) = (0..stripes).map(|number| tokio::io::duplex(1000 << (3 * number))).unzip();
        let dealer = tokio::spawn(async move { deal(near, dealt, &Throttle::new(None)).await });
        (source, destination, [dealer, tokio::spawn(gather(far, gathered))])
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn the_stream_arrives_in_order_and_its_answer_comes_back() {
        let sent: Vec<u8> = (0..1u32 << 20).flat_map(u32::to_le_bytes).collect();
        for stripes in 1..=MOST_STRIPES.into() {
            let (mut source, mut destination, ends) = relay(stripes);
            let (mut received, mut answer) = (Vec::new(), Vec::new());
            let send = async {
                source.write_all(&sent).await?;
                source.shutdown().await?;
                source.read_to_end(&mut answer).await
            };
            let receive = async {
                destination.read_to_end(&mut received).await?;
                destination.write_all(b"done").await?;
                destination.shutdown().await
            };
            tokio::try_join!(send, receive).unwrap();
            assert!(received == sent && answer == b"done", "with {stripes}");
            for end in ends {
                end.await.unwrap().unwrap();
            }
        }
    }

    #[tokio::test]
    async fn a_sender_that_goes_away_is_no_clean_end() {
        let (mut source, mut destination, [dealer, gatherer]) = relay(3);
        source.write_all(b"half").await.unwrap();
        destination.read_exact(&mut [0; 4]).await.unwrap();
        dealer.abort();
        assert_eq!(gatherer.await.unwrap().unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    }
}
