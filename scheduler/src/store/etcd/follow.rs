//! Reading the log: all of it, or what has been added since the last read.

use std::ops::Range;

use etcd_client::GetOptions;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::CALL;
use super::link::{Failure, Link};
use super::log::{self, Layout};
use crate::store::{FORMAT, Snapshot, StoreError};

const PAGES_PER_READ: u64 = 256;

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Head {
    pub format: u32,
    pub revision: u64,
    pub first: u64,
    pub next: u64,
}

/// The head, with etcd's own revision of its key. That is 0 while there is none.
#[derive(Clone, Copy, Default)]
pub(super) struct Position(pub Head, pub i64);

fn damaged(what: impl std::fmt::Display) -> StoreError {
    StoreError::Damaged(what.to_string())
}

/// The head's bytes and its key's revision, and etcd's revision.
pub(super) async fn fetch_head(link: &Link) -> Result<(Option<(Vec<u8>, i64)>, i64), Failure> {
    let key = &link.key("head");
    let found = link.any(CALL * 2, |mut etcd| async move { etcd.get(key.as_str(), None).await }).await?;
    let head = found.kvs().first().map(|pair| (pair.value().to_vec(), pair.mod_revision()));
    Ok((head, found.header().map_or(0, |header| header.revision())))
}

pub(super) fn parse_head(bytes: &[u8]) -> Result<Head, StoreError> {
    let head: serde_json::Value = serde_json::from_slice(bytes).unwrap_or_default();
    match head["format"].as_u64().filter(|format| *format > FORMAT.into()) {
        Some(format) => Err(StoreError::TooNew(format.try_into().unwrap_or(u32::MAX))),
        None => serde_json::from_value(head).map_err(|_| damaged("its head cannot be read")),
    }
}

/// Gives each page to `take`, in order. `at` is a revision of etcd, or 0 for the latest.
pub(super) async fn fetch_pages(
    link: &Link,
    pages: Range<u64>,
    at: i64,
    mut take: impl FnMut(u64, &[u8]) -> Result<(), StoreError>,
) -> Result<(), StoreError> {
    for first in pages.clone().step_by(PAGES_PER_READ as usize) {
        let end = pages.end.min(first.saturating_add(PAGES_PER_READ));
        let fetch = |etcd: etcd_client::Client| async move {
            let options = GetOptions::new().with_range(link.page_key(end)).with_revision(at);
            etcd.kv_client()
                .max_decoding_message_size(usize::MAX)
                .get(link.page_key(first), Some(options))
                .await
        };
        let found = link.any(CALL * 30, fetch).await?;
        let mut found = found.kvs().iter();
        for number in first..end {
            let page = found.next().filter(|page| page.key() == link.page_key(number).as_bytes());
            take(number, page.ok_or_else(|| damaged(format_args!("page {number} is missing")))?.value())?;
        }
    }
    Ok(())
}

pub enum News {
    Nothing,
    /// The writes of whole batches. Each key comes once, and `None` deletes.
    Changes {
        revision: u64,
        writes: Vec<(String, Option<String>)>,
    },
    /// Whatever was read before is void.
    All(Snapshot),
}

/// How far the log has been read.
#[derive(Default)]
pub struct Follower {
    pub(super) position: Position,
    pub(super) layout: Layout,
}

impl Follower {
    /// After a failure, the next read gives all.
    pub(super) async fn read(&mut self, link: &Link) -> Result<News, StoreError> {
        let (Some((bytes, modified)), at) = fetch_head(link).await? else {
            *self = Self::default();
            return Ok(News::All(Snapshot::default()));
        };
        let (head, Position(known, known_at)) = (parse_head(&bytes)?, self.position);
        if modified == known_at {
            return Ok(News::Nothing);
        }
        // The pages that have gone unread may have held deletions. A restore, too, makes the log begin anew.
        let goes_on = (known.first..known.next).contains(&head.first)
            && head.next >= known.next
            && head.revision > known.revision;
        let Self { layout, .. } = std::mem::take(self);
        let (mut layout, from) = if goes_on { (layout, known.next) } else { (Layout::default(), head.first) };
        let writes = read_segments(link, from..head.next, at, &mut layout).await?.into_iter();
        layout.drop_before(head.first);
        *self = Self { position: Position(head, modified), layout };
        let revision = head.revision;
        Ok(match goes_on {
            true => News::Changes { revision, writes: writes.collect() },
            false => News::All(Snapshot {
                revision,
                records: writes.filter_map(|(key, value)| Some((key, value?))).collect(),
            }),
        })
    }
}

/// The last entry of each key in these pages.
async fn read_segments(
    link: &Link,
    pages: Range<u64>,
    at: i64,
    layout: &mut Layout,
) -> Result<HashMap<String, Option<String>>, StoreError> {
    let mut writes = HashMap::default();
    let mut rest = Vec::new();
    let mut segment = pages.start;
    let mut length = 0;
    let take = |number: u64, page: &[u8]| {
        rest.extend_from_slice(page);
        length += page.len();
        let (entries, used) = log::decode(&rest)?;
        layout.note(segment, &entries);
        writes.extend(entries.into_iter().map(|(key, value)| (key.to_owned(), value.map(str::to_owned))));
        rest.drain(..used);
        if rest.is_empty() {
            layout.close(segment..number + 1, std::mem::take(&mut length));
            segment = number + 1;
        }
        Ok(())
    };
    fetch_pages(link, pages, at, take).await?;
    if rest.is_empty() { Ok(writes) } else { Err(damaged("its last record is cut short")) }
}
