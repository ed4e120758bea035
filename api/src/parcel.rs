//! A file on a stream: a line of JSON with its length, its bytes, and a line with the sender's verdict.
//!
//! A verdict is `{"Ok": SHA-256 in hex}` or `{"Err": why}`. Without a good one that matches, the bytes count for nothing.

use std::io::{self, SeekFrom};

use ring::digest::{Context, SHA256};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::fs::File;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncSeekExt, AsyncWrite, AsyncWriteExt};

const CHUNK: usize = 1 << 20;
const LONGEST_LINE: usize = 64 << 10;

pub type Verdict = Result<String, String>;

#[derive(Serialize, Deserialize)]
pub struct Header {
    pub length: u64,
}

/// Where bytes go. In a file, zeros take no room.
pub enum Sink<'a> {
    Sparse(&'a mut File),
    Plain(&'a mut (dyn AsyncWrite + Unpin + Send)),
}

pub async fn say(stream: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    stream.write_all(format!("{}\n", serde_json::to_string(message)?).as_bytes()).await?;
    stream.flush().await
}

/// Reads one line of JSON, and nothing past it.
pub async fn hear<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let mut line = Vec::new();
    while line.len() < LONGEST_LINE && line.last() != Some(&b'\n') {
        line.push(stream.read_u8().await?);
    }
    Ok(serde_json::from_slice(&line)?)
}

/// Sends a parcel to a node, and returns the node's verdict. `fill` writes the `length` bytes, and says whether they count.
pub async fn deliver<S: AsyncRead + AsyncWrite>(
    stream: S,
    length: u64,
    fill: impl AsyncFnOnce(&mut tokio::io::WriteHalf<S>) -> io::Result<Verdict>,
) -> io::Result<Verdict> {
    let (mut from_node, mut to_node) = tokio::io::split(stream);
    let send = async {
        say(&mut to_node, &Header { length }).await?;
        let verdict = fill(&mut to_node).await?;
        say(&mut to_node, &verdict).await?;
        std::future::pending().await
    };
    // The node's verdict may come early, as when its disk is full.
    tokio::select! {
        biased;
        verdict = hear(&mut from_node) => verdict,
        broken = send => broken,
    }
}

/// Copies exactly `length` bytes, and returns their SHA-256. `go_on` hears how many are done, and may end the copy.
pub async fn copy(
    from: &mut (impl AsyncRead + Unpin),
    mut to: Sink<'_>,
    length: u64,
    mut go_on: impl FnMut(u64) -> io::Result<()>,
) -> io::Result<String> {
    let mut sum = Context::new(&SHA256);
    let mut buffer = vec![0; CHUNK];
    let mut done = 0;
    while done < length {
        let chunk = &mut buffer[..(length - done).min(CHUNK as u64) as usize];
        from.read_exact(chunk).await?;
        sum.update(chunk);
        done += chunk.len() as u64;
        match &mut to {
            Sink::Sparse(file) if chunk.iter().all(|byte| *byte == 0) => {
                file.flush().await?;
                file.seek(SeekFrom::Start(done)).await?;
            }
            Sink::Sparse(file) => file.write_all(chunk).await?,
            Sink::Plain(stream) => stream.write_all(chunk).await?,
        }
        go_on(done)?;
    }
    match to {
        Sink::Sparse(file) => {
            file.flush().await?;
            file.set_len(length).await?;
            file.sync_all().await?;
        }
        Sink::Plain(stream) => stream.flush().await?,
    }
    Ok(hex::encode(sum.finish()))
}
