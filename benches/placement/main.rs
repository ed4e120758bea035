//! How fast the scheduler's process places VMs, through its API. `scripts/bench placement` runs it, and
//! `docs/benchmarks.md` has the method.

mod agents;
mod workload;

use std::fs::{self, File};
use std::process::{Child, Command, ExitCode};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use hostler_api::wire::{ApplyOptions, Collection, NewToken};
use hostler_api::{Client, ClientConfig};
use hostler_model::resource::Kind;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::json;
use tokio::task::JoinSet;

use agents::Agents;
use workload::Workload;

const CONNECTIONS: usize = 8;

#[derive(Parser)]
#[command(bin_name = "scripts/bench placement")]
struct Args {
    #[arg(long, default_value_t = 5000)]
    nodes: usize,
    #[arg(long, default_value_t = 5000)]
    vms: usize,
    /// A selector, node affinity, a taint, and anti-affinity within each ten VMs
    #[arg(long)]
    constraints: bool,
    /// One VM in each request, instead of ten
    #[arg(long)]
    single: bool,
    /// The agents send heartbeats, and do not fetch their assignments
    #[arg(long)]
    no_pull: bool,
    /// What kube-scheduler has just reached; `--peer` measures it and sets this
    #[arg(long)]
    peer_rate: Option<f64>,
    #[arg(long)]
    json: bool,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

struct Scheduler {
    process: Child,
    folder: tempfile::TempDir,
}

impl Scheduler {
    /// With its default settings, but on loopback.
    fn start() -> Result<(Self, ClientConfig)> {
        let folder = tempfile::tempdir()?;
        fs::write(folder.path().join("scheduler.toml"), "listen = \"127.0.0.1:0\"")?;
        let mut command = Command::new(env!("CARGO_BIN_EXE_hostler"));
        command
            .arg("scheduler")
            .env("HOSTLER_SETTINGS_DIR", folder.path())
            .env("HOSTLER_STATE_DIR", folder.path());
        let process = command.stderr(File::create(folder.path().join("log"))?).spawn()?;
        let mut scheduler = Self { process, folder };
        for _ in 0..3000 {
            if let Some(admin) = ClientConfig::load(&scheduler.folder.path().join("scheduler/admin.toml"))? {
                return Ok((scheduler, admin));
            }
            if scheduler.process.try_wait()?.is_some() {
                break;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        bail!("the scheduler did not start: {}", fs::read_to_string(scheduler.folder.path().join("log"))?)
    }

    fn peak_mib(&self) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let kib = status.split_once("VmHWM:").and_then(|(_, rest)| rest.split_whitespace().next());
        Ok(kib.context("no VmHWM")?.parse::<u64>()? / 1024)
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        drop(self.process.kill().and_then(|()| self.process.wait()));
    }
}

/// From the first submission to the last acknowledged placement.
async fn submit(admin: &ClientConfig, requests: Vec<String>) -> Result<Duration> {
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

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let args = Args::parse();
    ensure!(args.nodes > 0 && args.vms > 0, "a rate needs a node and a VM");
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    ensure!(most > 2 * args.nodes as u64 + 200, "each node takes two open files, and the limit is {most}");

    let (workload, size) = (Workload { constraints: args.constraints }, if args.single { 1 } else { 10 });
    let requests =
        (0..args.vms).step_by(size).map(|first| workload.request(first..args.vms.min(first + size)));
    let requests = requests.collect::<Result<_>>()?;
    let (scheduler, admin) = Scheduler::start()?;
    let client = Client::new(&admin)?;
    let token = client.create_token(&NewToken { uses: None, ..NewToken::default() }).await?.token;
    let mut agents = Agents::start(token.expose().parse()?, workload, args.nodes, !args.no_pull).await?;

    let seconds = submit(&admin, requests).await?.as_secs_f64();
    let peak_mib = scheduler.peak_mib()?;
    let by_node = workload.check(&client.list(Collection::Resources(Kind::Vm)).await?, args.vms)?;
    if !args.no_pull {
        agents.until_they_hold(by_node).await?;
    }

    let rate = args.vms as f64 / seconds;
    let (ratio, target) =
        (args.peer_rate.map(|peer| rate / peer), if args.constraints { 75.0 } else { 30.0 });
    if args.json {
        let figures = json!({
            "nodes": args.nodes, "vms": args.vms, "constraints": args.constraints, "vms_per_request": size,
            "agents_pull": !args.no_pull, "seconds": seconds, "vms_per_s": rate.round(), "peak_rss_mib": peak_mib,
            "peer_pods_per_s": args.peer_rate, "ratio": ratio.map(f64::floor),
        });
        println!("{figures}");
    } else {
        println!(
            "{} VMs on {} nodes in {seconds:.2} s: {rate:.0} VMs/s, in {peak_mib} MiB",
            args.vms, args.nodes
        );
        ratio
            .into_iter()
            .for_each(|ratio| println!("{ratio:.0} times kube-scheduler's rate; the target is {target}"));
    }
    Ok(if ratio.is_some_and(|ratio| ratio < target) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
