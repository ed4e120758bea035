//! Clients that watch every VM, and one that keeps listing them all.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use hostler_api::ClientConfig;
use hostler_api::wire::WatchOptions;
use hostler_client::Client;
use hostler_client::workflows::Feed;
use hostler_model::kinds::Kind;
use serde_json::{Map, json};
use tokio::sync::mpsc;

use crate::support::Scheduler;

const CHANGES: usize = 300;
const BETWEEN_CHANGES: Duration = Duration::from_millis(50);
const LABEL: &str = "seen";

pub struct Watchers {
    count: usize,
    /// The value of a changed VM's label, and when a watcher had it. Each watcher begins with an empty one.
    heard: mpsc::UnboundedReceiver<Result<(String, Instant)>>,
}

impl Watchers {
    /// Each has a connection of its own. They run on one thread until this is dropped.
    pub async fn start(config: &ClientConfig, count: usize) -> Result<Self> {
        let (sender, heard) = mpsc::unbounded_channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        for _ in 0..count {
            let options =
                WatchOptions { kinds: Some("vms".to_owned()), changes_only: true, ..WatchOptions::default() };
            let (mut feed, sender) = (Feed::new(&Client::new(config)?, options), sender.clone());
            runtime.spawn(async move {
                drop(sender.send(
                    feed.next(|_| {}).await.map(|_| (String::new(), Instant::now())).map_err(Into::into),
                ));
                while let Ok(changes) = feed.next(|_| {}).await {
                    for value in changes.iter().filter_map(|change| change.now.labels.get(LABEL)) {
                        drop(sender.send(Ok((value.clone(), Instant::now()))));
                    }
                }
            });
        }
        std::thread::spawn(move || runtime.block_on(sender.closed()));
        let mut watchers = Self { count, heard };
        watchers.until_all_hear("").await?;
        Ok(watchers)
    }

    async fn until_all_hear(&mut self, value: &str) -> Result<Vec<Instant>> {
        let mut times = Vec::new();
        while times.len() < self.count {
            let heard = tokio::time::timeout(Duration::from_secs(60), self.heard.recv()).await?;
            let (heard, at) = heard.context("the watchers have ended")??;
            times.extend((heard == value).then_some(at));
        }
        Ok(times)
    }

    /// Labels one VM after another. Returns the time from the start of each call until each watcher had the change.
    pub async fn time_changes(&mut self, client: &Client, vms: usize, round: &str) -> Result<Vec<Duration>> {
        let mut delays = Vec::new();
        for number in 0..CHANGES {
            let (vm, value) = (format!("v{}", number * vms / CHANGES).parse()?, format!("{round}-{number}"));
            let began = Instant::now();
            client
                .edit(Kind::Vm, &vm, &Map::from_iter([("labels".to_owned(), json!({LABEL: value}))]))
                .await?;
            delays.extend(self.until_all_hear(&value).await?.into_iter().map(|at| at - began));
            tokio::time::sleep(BETWEEN_CHANGES).await;
        }
        Ok(delays)
    }
}

pub struct Lister {
    is_stopped: Arc<AtomicBool>,
    thread: JoinHandle<Result<Duration>>,
}

impl Lister {
    /// The client takes only the time that the scheduler leaves, as if it had a machine of its own.
    pub fn start(scheduler: &Scheduler) -> Self {
        let (is_stopped, config) = (Arc::new(AtomicBool::new(false)), scheduler.admin_file());
        let stop = is_stopped.clone();
        let thread = std::thread::spawn(move || {
            loop {
                let began = Instant::now();
                let mut get = Command::new("nice");
                get.args(["-n", "19", env!("CARGO_BIN_EXE_hostler"), "get", "vms"])
                    .env("HOSTLER_CONFIG", &config);
                let mut get = get.stdout(Stdio::piped()).spawn()?;
                let rows = get.stdout.take().map_or(0, |table| BufReader::new(table).lines().count());
                ensure!(get.wait()?.success() && rows > 1, "`get vms` has failed");
                if stop.load(Ordering::Relaxed) {
                    return Ok(began.elapsed());
                }
            }
        });
        Self { is_stopped, thread }
    }

    /// Returns how long the last list took.
    pub fn stop(self) -> Result<Duration> {
        self.is_stopped.store(true, Ordering::Relaxed);
        self.thread.join().map_err(|_| anyhow!("the lister has panicked"))?
    }
}
