//! One term as the leader: its lease, and its reads and writes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use etcd_client::{Compare, CompareOp, DeleteOptions, Txn, TxnOp};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::follow::{Follower, Head, News, Position, fetch_head, fetch_pages, parse_head};
use super::link::Link;
use super::log::{self, Entry, Layout, PAGE};
use super::{CALL, Etcd};
use crate::store::{Batch, FORMAT, Snapshot, Store, StoreError};

const RETRY: Duration = Duration::from_millis(100);
/// etcd keeps its history for between once and twice this time.
const COMPACT_EVERY: Duration = Duration::from_secs(60);

pub struct Term {
    link: Arc<Link>,
    token: String,
    lease: i64,
    /// The lease is sure to last until then, by this host's monotonic clock.
    until: watch::Receiver<Instant>,
    /// The tasks that end with the term.
    tasks: JoinSet<()>,
    position: Position,
    layout: Layout,
    /// A write since the head last moved has had no answer, and may yet arrive.
    has_strays: bool,
    is_released: bool,
}

/// Never renews a lease that may have run out, so that a term that was once in doubt stays over.
async fn renew(link: Arc<Link>, lease: i64, length: Duration, until: watch::Sender<Instant>) {
    loop {
        let sent = Instant::now();
        let renewed = link
            .once(length / 4, |mut etcd| async move { etcd.lease_keep_alive(lease).await.map(drop) })
            .await;
        if Instant::now() >= *until.borrow() {
            return renewed
                .err()
                .into_iter()
                .for_each(|failure| tracing::warn!("cannot renew the lease: {}", failure.why));
        }
        if renewed.is_ok() {
            until.send_replace(sent + length);
        }
        sleep(if renewed.is_ok() { length / 8 } else { RETRY }).await;
    }
}

/// etcd keeps every old value until it is told otherwise, and would fill up.
async fn compact(link: Arc<Link>) {
    loop {
        let seen = link.get(&link.key("leader")).await;
        sleep(COMPACT_EVERY).await;
        if let Ok((_, revision)) = seen {
            // It fails if nothing has changed, or another has compacted further.
            drop(
                link.once(
                    CALL * 10,
                    |mut etcd| async move { Ok(etcd.compact(revision, None).await.is_ok()) },
                )
                .await,
            );
        }
    }
}

impl Term {
    pub(super) fn begin(etcd: &Etcd, token: String, lease: i64, until: Instant) -> Self {
        let (link, (renewed, until), mut tasks) = (etcd.link.clone(), watch::channel(until), JoinSet::new());
        tasks.spawn_on(renew(link.clone(), lease, etcd.lease, renewed), &link.tasks);
        if etcd.compacts {
            tasks.spawn_on(compact(link.clone()), &link.tasks);
        }
        Self {
            link,
            token,
            lease,
            until,
            tasks,
            position: Position::default(),
            layout: Layout::default(),
            has_strays: false,
            is_released: false,
        }
    }

    /// Takes the place of a load, for a scheduler that has followed the log to its end since this term began.
    pub fn go_on_from(&mut self, follower: Follower) {
        Follower { position: self.position, layout: self.layout } = follower;
    }

    /// Puts this in the place of whatever is stored, at once. A load has to follow before any commit.
    pub fn replace(&mut self, snapshot: &Snapshot) -> Result<(), StoreError> {
        let link = self.link.clone();
        let (bytes, modified) = link.wait(fetch_head(&link))?.0.unwrap_or_default();
        let head = match parse_head(&bytes) {
            Err(StoreError::Damaged(_)) => Head::default(),
            head => head?,
        };
        self.position = Position(head, modified);
        let entries: Vec<_> =
            snapshot.records.iter().map(|(key, value)| (key.as_str(), Some(value.as_str()))).collect();
        link.wait(self.append(&entries, snapshot.revision, head.next)).map(drop)
    }

    /// Writes a segment, and makes the log begin at the page `first`. Returns its size.
    async fn append(
        &mut self,
        entries: &[Entry<'_>],
        revision: u64,
        first: u64,
    ) -> Result<usize, StoreError> {
        let bytes = log::encode(entries);
        let (link, old) = (self.link.clone(), self.position.0);
        let put = |(page, number): (&[u8], u64)| TxnOp::put(link.page_key(number), page, None);
        let remove = |pages: Range<u64>| {
            TxnOp::delete(
                link.page_key(pages.start),
                Some(DeleteOptions::new().with_range(link.page_key(pages.end))),
            )
        };
        let head = Head { format: FORMAT, revision, first, next: old.next + bytes.chunks(PAGE).len() as u64 };
        let mut pages = bytes.chunks(PAGE).zip(old.next..head.next).collect::<Vec<_>>();
        let last = pages.pop();
        for page in pages {
            // Whatever has become of this page, it does not count.
            self.transact(vec![put(page)], None).await.map_err(|error| match error {
                StoreError::Unsure(_) => StoreError::Deposed,
                error => error,
            })?;
        }
        let value = serde_json::to_vec(&head).map_err(|error| StoreError::Io(error.to_string()))?;
        let mut writes = vec![TxnOp::put(link.key("head"), value, None), remove(head.next..u64::MAX)];
        writes.extend(last.map(put).into_iter().chain((first > old.first).then(|| remove(0..first))));

        self.position = Position(head, self.transact(writes, Some(head)).await?);
        self.has_strays = false;
        Ok(bytes.len())
    }

    /// Tries until the outcome is known or the term is over. Returns etcd's revision of the write.
    ///
    /// After a try without an answer, only a move of the head shows that it has arrived, and it may arrive at any
    /// time. So nothing else is ever written in this term unless this is known to have been.
    async fn transact(&mut self, writes: Vec<TxnOp>, moves_to: Option<Head>) -> Result<i64, StoreError> {
        let Position(old, modified) = self.position;
        let conditions = [
            Compare::value(self.link.key("leader"), CompareOp::Equal, self.token.as_str()),
            Compare::mod_revision(self.link.key("head"), CompareOp::Equal, modified),
        ];
        let txn = Txn::new().when(conditions).and_then(writes);
        let mut unanswered = None;
        loop {
            if self.lease().check().is_err() {
                return Err(unanswered.map_or(StoreError::Deposed, StoreError::Unsure));
            }
            let txn = txn.clone();
            let refusal = match self.link.once(CALL * 2, |mut etcd| async move { etcd.txn(txn).await }).await
            {
                Ok(answer) if answer.succeeded() => {
                    return Ok(answer.header().map_or(0, |header| header.revision()));
                }
                Ok(_) => None,
                // An etcd that has just become full refuses a write that it has made.
                Err(failure) if failure.is_refusal => Some(failure.why),
                Err(failure) => {
                    unanswered = Some(failure.why);
                    self.has_strays = true;
                    sleep(RETRY).await;
                    continue;
                }
            };
            let found = fetch_head(&self.link).await.map_err(|failure| StoreError::Unsure(failure.why))?.0;
            let (head, at) = found.map_or((None, 0), |(bytes, at)| (parse_head(&bytes).ok(), at));
            // While the token is there, nobody else can have moved the head.
            let leads = self
                .link
                .get(&self.link.key("leader"))
                .await
                .map(|(token, _)| token.as_deref() == Some(self.token.as_bytes()));
            return match (leads.map_err(|failure| StoreError::Unsure(failure.why))?, unanswered, refusal) {
                (true, ..) if at != modified && moves_to.is_some() && head == moves_to => Ok(at),
                (_, Some(why), _) | (false, _, Some(why)) => Err(StoreError::Unsure(why)),
                (true, None, Some(_)) if self.has_strays => Err(StoreError::Deposed),
                (true, None, Some(why)) => Err(StoreError::Io(why)),
                (true, None, None) => Err(StoreError::Conflict {
                    expected: old.revision,
                    found: head.unwrap_or_default().revision,
                }),
                (false, None, None) => Err(StoreError::Deposed),
            };
        }
    }
}

impl Store for Term {
    fn load(&mut self) -> Result<Snapshot, StoreError> {
        let mut follower = Follower::default();
        let news = self.link.wait(follower.read(&self.link))?;
        self.go_on_from(follower);
        Ok(if let News::All(snapshot) = news { snapshot } else { Snapshot::default() })
    }

    fn commit(&mut self, batch: &Batch) -> Result<(), StoreError> {
        let (link, old) = (self.link.clone(), self.position.0);
        if batch.base != old.revision {
            return Err(StoreError::Conflict { expected: batch.base, found: old.revision });
        }
        let written: Vec<Entry<'_>> =
            batch.writes.iter().map(|(key, value)| (key.as_str(), value.as_deref())).collect();
        let first = self.layout.cleaning(&written).unwrap_or(old.first);
        let mut oldest = Vec::new();
        link.wait(fetch_pages(&link, old.first..first, 0, |_, page| {
            oldest.extend_from_slice(page);
            Ok(())
        }))?;
        let mut carried: BTreeMap<_, _> = log::decode(&oldest)?.0.into_iter().collect();
        carried.retain(|key, _| self.layout.lives_before(key, first));
        // The batch's own entries come last, and so count.
        let entries: Vec<_> = carried.into_iter().chain(written).collect();
        let size = link.wait(self.append(&entries, batch.revision, first))?;

        self.layout.note(old.next, &entries);
        self.layout.close(old.next..self.position.0.next, size);
        self.layout.drop_before(first);
        Ok(())
    }

    fn lease(&self) -> crate::store::Lease {
        crate::store::Lease(Some(self.until.clone()))
    }

    /// Spares the next leader the wait for the lease.
    fn release(&mut self) {
        if !std::mem::replace(&mut self.is_released, true) {
            self.tasks.abort_all();
            let lease = self.lease;
            drop(
                self.link
                    .wait(self.link.once(CALL, |mut etcd| async move { etcd.lease_revoke(lease).await })),
            );
        }
    }
}

impl Drop for Term {
    fn drop(&mut self) {
        self.release();
    }
}
