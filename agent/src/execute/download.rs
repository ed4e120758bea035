//! Fetches images by URL into the node's cache, where a file is named for its checksum.
//!
//! A file gets that name only when it is whole, verified and synced. One task serves every volume that waits for
//! an image, and ends, leaving nothing, as soon as none does.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use hostler_drivers::Fault;
use hostler_model::kinds::{Checksum, Download};
use hostler_model::value::ByteSize;
use reqwest::header::{ACCEPT_RANGES, CONTENT_RANGE};
use ring::digest;
use tempfile::TempPath;
use tokio::io::AsyncWriteExt;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinHandle;

use crate::notifier::Notifier;
use crate::plan::DownloadState;
use crate::stored::image_cache::{check_room, new_draft, tidy, unwritable};
use crate::web::{Policy, broken, get};

const PROGRESS_EVERY: Duration = Duration::from_millis(500);
/// How often a file that has been fetched is looked for. That also keeps a CD-ROM from being removed as unused.
const LOOK_AGAIN: Duration = Duration::from_secs(5);
const UPLOAD_POLL: Duration = Duration::from_millis(250);
/// After this many failures in a row a download has failed for good, though it is still tried.
const TRIES: u32 = 3;
const LONGEST_DELAY: Duration = Duration::from_secs(600);
/// A failed try waits at least this many times as long as it took, so that a large image is not fetched in a loop.
const SLOW_FACTOR: u32 = 20;

struct Task {
    state: watch::Receiver<DownloadState>,
    /// Shared by the tasks of one checksum, which may have different URLs.
    turn: Arc<Mutex<()>>,
    handle: JoinHandle<()>,
}

impl Drop for Task {
    fn drop(&mut self) {
        self.handle.abort();
    }
}

pub struct Downloads {
    cache: PathBuf,
    tasks: BTreeMap<Download, Task>,
    policy: watch::Sender<Policy>,
    /// It is told whenever the state of a download changes.
    changed: Notifier<()>,
}

impl Downloads {
    pub fn new(cache: PathBuf, changed: Notifier<()>) -> Self {
        tidy(&cache, true);
        Self { cache, tasks: BTreeMap::new(), policy: watch::Sender::default(), changed }
    }

    /// The policy holds from each download's next request.
    pub fn obey(&self, policy: Policy) {
        self.policy.send_replace(policy);
    }

    pub fn states(&self) -> BTreeMap<Download, DownloadState> {
        self.tasks.iter().map(|(download, task)| (download.clone(), task.state.borrow().clone())).collect()
    }

    pub fn keep(&mut self, wanted: &BTreeSet<Download>) {
        for (download, _) in self.tasks.extract_if(.., |download, _| !wanted.contains(download)) {
            // An upload is a whole disk that no other volume will use, so it is not kept.
            if download.is_upload() && wanted.iter().all(|other| other.checksum != download.checksum) {
                drop(fs::remove_file(self.cache.join(download.checksum.file_name())));
            }
        }
        for download in wanted {
            if self.tasks.contains_key(download) {
                continue;
            }
            let twin = self.tasks.iter().find(|(other, _)| other.checksum == download.checksum);
            let turn = twin.map(|(_, task)| task.turn.clone()).unwrap_or_default();
            let (sender, state) =
                watch::channel(DownloadState::InProgress { received: ByteSize(0), length: None });
            let fetcher = Fetcher {
                download: download.clone(),
                cache: self.cache.clone(),
                state: sender,
                policy: self.policy.subscribe(),
                changed: self.changed.clone(),
            };
            self.tasks.insert(
                download.clone(),
                Task { state, handle: tokio::spawn(fetcher.run(turn.clone())), turn },
            );
        }
    }
}

struct Fetcher {
    download: Download,
    cache: PathBuf,
    state: watch::Sender<DownloadState>,
    policy: watch::Receiver<Policy>,
    changed: Notifier<()>,
}

impl Fetcher {
    fn tell(&self, state: DownloadState) {
        if self.state.send_replace(state) != *self.state.borrow() {
            self.changed.send(());
        }
    }

    /// Goes on after success too, in case the file is removed before its volume is made.
    async fn run(self, turn: Arc<Mutex<()>>) {
        let path = self.cache.join(self.download.checksum.file_name());
        let (mut failures, mut partial, mut furthest) = (0, None, 0);
        loop {
            let held = turn.lock().await;
            let began = Instant::now();
            let is_cached =
                fs::File::open(&path).and_then(|file| file.set_modified(SystemTime::now())).is_ok();
            if self.download.is_upload() {
                drop(held);
                self.tell(if is_cached {
                    DownloadState::Cached
                } else {
                    DownloadState::InProgress { received: ByteSize(0), length: None }
                });
                tokio::time::sleep(UPLOAD_POLL).await;
                continue;
            }
            let result = if is_cached { Ok(()) } else { self.fetch(&path, &mut partial).await };
            drop(held);
            // A try that has got further than any before is no failure in a row.
            let received = partial.as_ref().map_or(0, |own| own.received);
            failures = if result.is_ok() || received > furthest { 0 } else { failures + 1 };
            furthest = furthest.max(received);
            let mut delay = Duration::from_secs(1 << failures.min(4));
            match result {
                Ok(()) => {
                    delay = LOOK_AGAIN;
                    self.tell(DownloadState::Cached);
                }
                Err(fault) => {
                    let lasting = fault.is_lasting() || failures >= TRIES;
                    if lasting {
                        delay = delay.max(began.elapsed() * SLOW_FACTOR).min(LONGEST_DELAY);
                    }
                    let message = format!("cannot download {}: {fault}", self.download);
                    if failures <= TRIES {
                        tracing::warn!("{message}");
                    }
                    self.tell(DownloadState::Failed(Fault::lasting_if(lasting, message)));
                }
            }
            tokio::time::sleep(delay).await;
        }
    }

    /// Goes on from `partial`, and leaves there what it has if the connection breaks.
    async fn fetch(&self, path: &Path, partial: &mut Option<Partial>) -> Result<(), Fault> {
        let from = partial.as_ref().map_or(0, |own| own.received);
        let response = get(&self.download.url, from, &self.download, || self.policy.borrow().clone()).await;
        let mut response = response.inspect_err(|fault| drop(partial.take_if(|_| fault.is_lasting())))?;
        let range = response.headers().get(CONTENT_RANGE).and_then(|range| range.to_str().ok());
        let goes_on = range.is_some_and(|range| range.starts_with(&format!("bytes {from}-")));
        let rest = response.content_length();
        let can_resume = goes_on || response.headers().get(ACCEPT_RANGES).is_some_and(|unit| unit == "bytes");
        let mut own = match partial.take().filter(|_| goes_on) {
            Some(own) => own,
            None => Partial::new(&self.cache, ByteSize(rest.unwrap_or_default()), &self.download.checksum)?,
        };
        let length = rest.map(|rest| ByteSize(rest.saturating_add(own.received)));
        let mut told = Instant::now();
        loop {
            match response.chunk().await {
                Ok(Some(chunk)) => own.append(&chunk).await?,
                Ok(None) => return own.finish(&self.download.checksum, path).await,
                Err(error) => {
                    *partial = can_resume.then_some(own);
                    return Err(broken(error));
                }
            }
            if told.elapsed() >= PROGRESS_EVERY {
                told = Instant::now();
                check_room(&self.cache, ByteSize(0))?;
                self.tell(DownloadState::InProgress { received: ByteSize(own.received), length });
            }
        }
    }
}

/// The start of an image. Its checksum shows in the end whether the rest was of the same file.
struct Partial {
    file: tokio::fs::File,
    draft: TempPath,
    sum: digest::Context,
    received: u64,
}

impl Partial {
    fn new(cache: &Path, length: ByteSize, checksum: &Checksum) -> Result<Self, Fault> {
        let (file, draft) = new_draft(cache, length, 0o644)?;
        let algorithm = match checksum {
            Checksum::Sha256(_) => &digest::SHA256,
            Checksum::Sha512(_) => &digest::SHA512,
        };
        Ok(Self { file, draft, sum: digest::Context::new(algorithm), received: 0 })
    }

    async fn append(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.sum.update(bytes);
        self.received += bytes.len() as u64;
        self.file.write_all(bytes).await.map_err(unwritable)
    }

    async fn finish(mut self, checksum: &Checksum, path: &Path) -> Result<(), Fault> {
        let (found, expected) = (hex::encode(self.sum.finish()), checksum.digest());
        if found != expected {
            return Err(Fault::lasting(format!(
                "its checksum is {found}, not {expected}; check both the URL and the checksum"
            )));
        }
        self.file.flush().await.map_err(unwritable)?;
        self.file.sync_all().await.map_err(unwritable)?;
        self.draft.persist(path).map_err(|failed| unwritable(failed.error))
    }
}
