//! Fetches images by URL into the node's cache, where a file is named for its checksum.
//!
//! A file gets that name only when it is whole, verified and synced. One task serves every volume that waits for
//! an image, and ends, leaving nothing, as soon as none does.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use hostler_drivers::Fault;
use hostler_model::kinds::{Checksum, Download};
use hostler_model::value::ByteSize;
use reqwest::{Response, Url};
use ring::digest;
use tokio::io::AsyncWriteExt;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinHandle;

use super::download_policy::{Policy, own_addresses};
use crate::notifier::Notifier;
use crate::plan::DownloadState;
use crate::stored::image_cache::{check_room, new_draft, tidy, unwritable};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
const PROGRESS_EVERY: Duration = Duration::from_millis(500);
/// How often a file that has been fetched is looked for. That also keeps a CD-ROM from being removed as unused.
const LOOK_AGAIN: Duration = Duration::from_secs(5);
const UPLOAD_POLL: Duration = Duration::from_millis(250);
/// After this many failures in a row a download has failed for good, though it is still tried.
const TRIES: u32 = 3;
const REDIRECTS: usize = 10;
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
        let mut failures = 0;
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
            let result = if is_cached { Ok(()) } else { self.fetch(&path).await };
            drop(held);
            failures = if result.is_ok() { 0 } else { failures + 1 };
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

    /// Follows redirects itself, so that each one is checked as the first URL is.
    async fn request(&self) -> Result<Response, Fault> {
        let mut url = Url::parse(&self.download.url).map_err(Fault::lasting)?;
        for _ in 0..=REDIRECTS {
            let policy = self.policy.borrow().clone();
            let response = request_one(&url, &policy).await?;
            let location = response
                .headers()
                .get(reqwest::header::LOCATION)
                .filter(|_| response.status().is_redirection());
            let Some(location) = location else { return Ok(response) };
            let next = url.join(&String::from_utf8_lossy(location.as_bytes()));
            url = next.map_err(|_| Fault::lasting("the server redirects to what is no URL"))?;
        }
        Err(Fault::lasting(format!("the server redirects more than {REDIRECTS} times")))
    }

    async fn fetch(&self, path: &Path) -> Result<(), Fault> {
        let mut response = self.request().await?;
        let status = response.status();
        if !status.is_success() {
            let lasting = status.is_client_error() && !matches!(status.as_u16(), 408 | 429);
            return Err(Fault::lasting_if(lasting, format!("the server answered {status}")));
        }
        let length = response.content_length().map(ByteSize);
        let (mut file, draft) = new_draft(&self.cache, length.unwrap_or_default(), 0o644)?;

        let (algorithm, expected) = match &self.download.checksum {
            Checksum::Sha256(digest) => (&digest::SHA256, digest),
            Checksum::Sha512(digest) => (&digest::SHA512, digest),
        };
        let mut sum = digest::Context::new(algorithm);
        let mut received = 0;
        let mut told = Instant::now();
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            sum.update(&chunk);
            file.write_all(&chunk).await.map_err(unwritable)?;
            received += chunk.len() as u64;
            if told.elapsed() >= PROGRESS_EVERY {
                told = Instant::now();
                check_room(&self.cache, ByteSize(0))?;
                self.tell(DownloadState::InProgress { received: ByteSize(received), length });
            }
        }
        let found = hex::encode(sum.finish());
        if found != *expected {
            return Err(Fault::lasting(format!(
                "its checksum is {found}, not {expected}; check both the URL and the checksum"
            )));
        }
        file.flush().await.map_err(unwritable)?;
        file.sync_all().await.map_err(unwritable)?;
        draft.persist(path).map_err(|failed| unwritable(failed.error))
    }
}

/// Connects only to the very addresses that were checked. Unlike cluster traffic, it trusts the host's own authorities
/// and honours its proxy variables.
async fn request_one(url: &Url, policy: &Policy) -> Result<Response, Fault> {
    let host = url.host_str().unwrap_or_default();
    let port = url.port_or_known_default().unwrap_or_default();
    policy
        .access
        .check_source(url.as_str())
        .map_err(|why| Fault::lasting(format!("it leads to {host}, where the URL {why}")))?;
    // A name that only a proxy can resolve gets no address here, and so no direct connection.
    let resolved = tokio::net::lookup_host((host.trim_matches(['[', ']']), port)).await.map(Vec::from_iter);
    let (targets, own): (&[SocketAddr], _) = (resolved.as_deref().unwrap_or_default(), own_addresses()?);
    targets.iter().try_for_each(|target| policy.check(*target, &own))?;
    hostler_api::tls::install_default_provider();
    let client = reqwest::Client::builder()
        .resolve_to_addrs(host, targets)
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(STALL_TIMEOUT)
        .user_agent(concat!("hostler/", env!("CARGO_PKG_VERSION")));
    let sent = client.build().map_err(broken)?.get(url.clone()).send().await;
    sent.map_err(|error| resolved.err().map_or_else(|| broken(error), Fault::passing))
}

fn broken(error: reqwest::Error) -> Fault {
    Fault::passing(hostler_api::root_cause(&error))
}
