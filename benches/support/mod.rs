//! What the benchmarks of the scheduler's process have in common.

pub mod agents;

use std::fs::{self, File};
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hostler_api::ClientConfig;
use hostler_api::wire::ApplyOptions;
use hostler_client::Client;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::task::JoinSet;

const CONNECTIONS: usize = 8;

pub fn allow_connections(nodes: usize) -> Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    ensure!(most > 2 * nodes as u64 + 200, "each node takes two open files, and the limit is {most}");
    Ok(())
}

pub struct Scheduler {
    pub process: Child,
    folder: tempfile::TempDir,
}

fn spawn(folder: &std::path::Path) -> Result<Child> {
    let log = File::options().create(true).append(true).open(folder.join("log"))?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_hostler"));
    Ok(command
        .arg("scheduler")
        .env("HOSTLER_SETTINGS_DIR", folder)
        .env("HOSTLER_STATE_DIR", folder)
        .stderr(log)
        .spawn()?)
}

impl Scheduler {
    /// Returns once it listens.
    pub fn start(settings: &str) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("scheduler.toml"), settings)?;
        let mut scheduler = Self { process: spawn(folder.path())?, folder };
        for _ in 0..3000 {
            if scheduler.admin().is_ok() {
                return Ok(scheduler);
            }
            if scheduler.process.try_wait()?.is_some() {
                break;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        bail!("the scheduler did not start: {}", scheduler.log()?)
    }

    pub fn admin_file(&self) -> std::path::PathBuf {
        self.folder.path().join("scheduler/admin.toml")
    }

    pub fn admin(&self) -> Result<ClientConfig> {
        ClientConfig::load(&self.admin_file())?.context("there is no admin.toml")
    }

    pub fn log(&self) -> Result<String> {
        Ok(fs::read_to_string(self.folder.path().join("log"))?)
    }

    /// Kills it, and starts it again at once.
    pub fn restart(&mut self) -> Result<()> {
        self.process.kill().and_then(|()| self.process.wait())?;
        self.process = spawn(self.folder.path())?;
        Ok(())
    }

    /// Tells it to stop, as systemd would. It does not wait for that.
    pub fn stop(&self) -> Result<()> {
        Ok(nix::sys::signal::kill(
            nix::unistd::Pid::from_raw(self.process.id().cast_signed()),
            nix::sys::signal::SIGTERM,
        )?)
    }

    pub fn peak_mib(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let kib = status.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next());
        Ok(kib.context("no VmHWM")?.parse::<u64>()? / 1024)
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        /// What Linux always counts in, for programs.
        const TICKS_PER_SECOND: f64 = 100.0;
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.process.id()))?;
        let times = stat.rsplit_once(") ").context("no name")?.1.split(' ').skip(11).take(2);
        Ok(times.map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        drop(self.process.kill().and_then(|()| self.process.wait()));
    }
}

/// From the first submission to the last acknowledged placement.
pub async fn submit(admin: &ClientConfig, requests: Vec<String>) -> Result<Duration> {
    let mut clients = Vec::new();
    for _ in 0..CONNECTIONS {
        let client = Client::new(admin)?;
        client.tokens().await?;
        clients.push(client);
    }
    let (requests, next) = (Arc::new(requests), Arc::new(AtomicUsize::new(0)));
    let mut connections = JoinSet::new();
    let start = Instant::now();
    for client in clients {
        let (requests, next) = (requests.clone(), next.clone());
        connections.spawn(async move {
            while let Some(request) = requests.get(next.fetch_add(1, Ordering::Relaxed)) {
                let outcome = client.apply(request, &ApplyOptions::default()).await?;
                ensure!(outcome.waiting.is_empty(), "{}", outcome.waiting.concat());
            }
            Ok(())
        });
    }
    connections.join_all().await.into_iter().collect::<Result<()>>()?;
    Ok(start.elapsed())
}
