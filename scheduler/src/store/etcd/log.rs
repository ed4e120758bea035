//! The records as a log, since a transaction of etcd holds too few keys for a large request.
//!
//! An entry is the length of a key and that of its value, as big-endian `u32`s, and then both. The highest length marks
//! a deletion. A batch is a segment: its entries, cut into numbered pages. The last entry of a key counts. Once most of
//! the log is dead, each batch carries the live entries of the oldest segments forward, and those are deleted.

use std::collections::VecDeque;
use std::ops::Range;

use foldhash::HashMap;

use crate::store::{KeyDigest, StoreError, digest};

/// A third of what etcd takes in a request by default.
pub const PAGE: usize = 512 << 10;
const DELETED: u32 = u32::MAX;
/// What etcd spends on a page, roughly. It makes many small ones worth merging.
const PAGE_OVERHEAD: usize = 256;
/// A log this small is not worth cleaning.
const SLACK: usize = 1 << 20;

pub type Entry<'a> = (&'a str, Option<&'a str>);

pub fn encode(entries: &[Entry<'_>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for (key, value) in entries {
        bytes.extend((key.len() as u32).to_be_bytes());
        bytes.extend(value.map_or(DELETED, |value| value.len() as u32).to_be_bytes());
        bytes.extend_from_slice(key.as_bytes());
        bytes.extend_from_slice(value.unwrap_or_default().as_bytes());
    }
    bytes
}

/// The whole entries at the start of `bytes`, and how many bytes those are.
pub fn decode(bytes: &[u8]) -> Result<(Vec<Entry<'_>>, usize), StoreError> {
    fn split(bytes: &[u8]) -> Option<(&[u8], Option<&[u8]>)> {
        let (key_length, rest) = bytes.split_first_chunk()?;
        let (value_length, rest) = rest.split_first_chunk()?;
        let (key, rest) = rest.split_at_checked(u32::from_be_bytes(*key_length) as usize)?;
        match u32::from_be_bytes(*value_length) {
            DELETED => Some((key, None)),
            length => Some((key, Some(rest.get(..length as usize)?))),
        }
    }
    let text =
        |bytes| str::from_utf8(bytes).map_err(|_| StoreError::Damaged("a page is not text".to_owned()));
    let mut entries = Vec::new();
    let mut used = 0;
    while let Some((key, value)) = split(&bytes[used..]) {
        let entry = (text(key)?, value.map(text).transpose()?);
        used += size(&entry);
        entries.push(entry);
    }
    Ok((entries, used))
}

fn size((key, value): &Entry<'_>) -> usize {
    8 + key.len() + value.map_or(0, str::len)
}

/// Which entries are live.
#[derive(Default)]
pub struct Layout {
    /// Each segment's pages and their cost in bytes, oldest first. A segment ends where an entry does.
    segments: VecDeque<(Range<u64>, usize)>,
    /// For each key, the first page of its entry's segment, and the entry's size.
    live: HashMap<KeyDigest, (u64, usize)>,
    live_bytes: usize,
    all_bytes: usize,
}

impl Layout {
    /// Notes entries of the segment that begins at `page`.
    pub fn note(&mut self, page: u64, entries: &[Entry<'_>]) {
        for entry in entries {
            let old = match entry {
                (key, Some(_)) => self.live.insert(digest(key), (page, size(entry))),
                (key, None) => self.live.remove(&digest(key)),
            };
            self.live_bytes += entry.1.map_or(0, |_| size(entry));
            self.live_bytes -= old.map_or(0, |(_, size)| size);
        }
    }

    pub fn close(&mut self, pages: Range<u64>, bytes: usize) {
        let cost = bytes + PAGE_OVERHEAD;
        self.all_bytes += cost;
        self.segments.push_back((pages, cost));
    }

    /// The page that the log should begin at after this batch, if it is time to clean.
    pub fn cleaning(&self, batch: &[Entry<'_>]) -> Option<u64> {
        let mut cleaned = 0;
        let wanted = PAGE + 2 * batch.iter().map(size).sum::<usize>();
        let oldest = self.segments.iter().take_while(|(_, cost)| {
            cleaned += cost;
            cleaned - cost < wanted
        });
        (self.all_bytes > 2 * self.live_bytes + SLACK).then(|| oldest.last().map(|(pages, _)| pages.end))?
    }

    /// Whether a key's live entry is before `page`.
    pub fn lives_before(&self, key: &str, page: u64) -> bool {
        self.live.get(&digest(key)).is_some_and(|(own, _)| *own < page)
    }

    pub fn drop_before(&mut self, page: u64) {
        while let Some((_, cost)) = self.segments.pop_front_if(|(pages, _)| pages.end <= page) {
            self.all_bytes -= cost;
        }
    }
}
