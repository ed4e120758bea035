//! A backup's file: lines of JSON. The first is a [`Header`], the last has the SHA-256 of all before it, and each
//! between is a record.

use ring::digest::{Context, SHA256, digest};
use serde::{Deserialize, Serialize};

use crate::clock::Timestamp;
use crate::cluster::Cluster;
use crate::records::{Record, Records};
use crate::store::FORMAT;

/// How every backup begins.
pub const MAGIC: &[u8] = b"{\"hostler_backup\":";
const RECORDS_PER_CHUNK: usize = 256;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Header {
    /// The format of the records, as in a store.
    hostler_backup: u32,
    pub revision: u64,
    pub taken_at: Timestamp,
}

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("it is not a backup of Hostler's; `hostler backup FILE` makes one")]
    Foreign,
    #[error(
        "it has format {0}, and this release reads up to {FORMAT}; restore it with the newer release that wrote it"
    )]
    TooNew(u64),
    #[error("it is damaged: {0}")]
    Damaged(String),
}

fn trailer(sum: &[u8]) -> Vec<u8> {
    format!("{{\"sha256\":\"{}\"}}\n", hex::encode(sum)).into_bytes()
}

fn lines<T: Serialize>(values: &[T]) -> serde_json::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    for value in values {
        serde_json::to_writer(&mut bytes, value)?;
        bytes.push(b'\n');
    }
    Ok(bytes)
}

/// The file, a piece at a time. It shares the records with the cluster, and does not hold that up.
pub fn write(
    cluster: &Cluster,
    taken_at: Timestamp,
) -> impl Iterator<Item = serde_json::Result<Vec<u8>>> + use<> {
    let header = Header { hostler_backup: FORMAT, revision: cluster.revision(), taken_at };
    let mut records = cluster.to_vec().into_iter();
    let mut sum = Some(Context::new(&SHA256));
    let chunk = move || {
        Some(records.by_ref().take(RECORDS_PER_CHUNK).collect::<Vec<_>>()).filter(|chunk| !chunk.is_empty())
    };
    let mut pieces =
        std::iter::once(lines(&[header])).chain(std::iter::from_fn(chunk).map(|chunk| lines(&chunk)));
    std::iter::from_fn(move || match pieces.next() {
        Some(piece) => Some(piece.inspect(|piece| sum.iter_mut().for_each(|sum| sum.update(piece)))),
        None => sum.take().map(|sum| Ok(trailer(sum.finish().as_ref()))),
    })
}

pub fn read(file: &[u8]) -> Result<(Header, Cluster), BackupError> {
    let damaged = |why: &str| BackupError::Damaged(why.to_owned());
    let first = file.split(|byte| *byte == b'\n').next().filter(|first| first.starts_with(MAGIC));
    let header: serde_json::Value =
        serde_json::from_slice(first.ok_or(BackupError::Foreign)?).unwrap_or_default();
    if let Some(format) = header["hostler_backup"].as_u64().filter(|format| *format > FORMAT.into()) {
        return Err(BackupError::TooNew(format));
    }
    let (body, end) = file.split_at(file.len().saturating_sub(trailer(&[0; 32]).len()));
    if end != trailer(digest(&SHA256, body).as_ref()) {
        return Err(damaged("it is cut short or has been changed, since its checksum does not match"));
    }
    let header: Header =
        serde_json::from_value(header).map_err(|_| damaged("its first line cannot be read"))?;
    // serde's message could quote a password.
    let decode = |(index, line)| {
        serde_json::from_slice(line)
            .map_err(|_| BackupError::Damaged(format!("line {} cannot be read", index + 1)))
    };
    let records = body.split_inclusive(|byte| *byte == b'\n').enumerate().skip(1).map(decode);
    let cluster = Records::from_records(records.collect::<Result<Vec<Record>, _>>()?, header.revision);
    Ok((header, cluster.ok_or_else(|| damaged("it has no cluster record"))?.into()))
}
