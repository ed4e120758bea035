//! How fast the scheduler's process places VMs, through its API. `scripts/bench placement` runs it, and
//! `docs/benchmarks.md` has the method.

mod queue;
#[expect(dead_code, reason = "the fleet's benchmark uses the rest")]
#[path = "../support/mod.rs"]
mod support;
mod workload;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use hostler_api::wire::Collection;
use hostler_client::Client;
use hostler_model::kinds::Kind;
use serde_json::json;

use support::agents::{Agents, Habits};
use support::{Scheduler, allow_connections, submit};
use workload::Workload;

#[derive(Parser)]
#[command(bin_name = "scripts/bench placement")]
struct Args {
    #[arg(long, default_value_t = 5000)]
    nodes: usize,
    /// The default makes a run last several seconds: 25,000 with --single, and else 75,000
    #[arg(long)]
    vms: Option<usize>,
    /// How many runs the median is of. Each has a cluster of its own
    #[arg(long, default_value_t = 5)]
    runs: usize,
    /// A selector, node affinity, a taint, and anti-affinity within each ten VMs
    #[arg(long)]
    constraints: bool,
    /// One VM in each request, instead of ten
    #[arg(long)]
    single: bool,
    /// The agents send heartbeats, and do not fetch their assignments
    #[arg(long)]
    no_pull: bool,
    /// How many requests wait at the search bound, in a second measurement on a cluster of its own; 0 leaves that out
    #[arg(long, default_value_t = 400)]
    waiting: usize,
    /// What kube-scheduler has just reached; `--peer` measures it and sets this
    #[arg(long)]
    peer_rate: Option<f64>,
    #[arg(long)]
    json: bool,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

/// Returns the seconds that placing took, and the scheduler's peak memory in MiB.
async fn run(args: &Args, vms: usize, size: usize) -> Result<(f64, u64)> {
    let workload = Workload { constraints: args.constraints };
    let requests = (0..vms).step_by(size).map(|first| workload.request(first..vms.min(first + size)));
    let requests = requests.collect::<Result<_>>()?;
    let scheduler = Scheduler::start("listen = \"127.0.0.1:0\"")?;
    let (admin, marks) = (scheduler.admin()?, move |node| (Workload::labels(node), workload.taints(node)));
    let client = Client::new(&admin)?;
    let habits =
        Habits { facts: Workload::facts(), pulls: !args.no_pull, tells_usage: false, are_meek: true };
    let mut agents = Agents::start(&client, args.nodes, habits, marks).await?;

    let seconds = submit(&admin, requests).await?.as_secs_f64();
    let peak_mib = scheduler.peak_mib()?;
    let by_node = workload.check(&client.list(Collection::Resources(Kind::Vm)).await?, vms)?;
    if !args.no_pull {
        agents.until_they_hold(by_node).await?;
    }

    Ok((seconds, peak_mib))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let args = Args::parse();
    let (usual_vms, size, targets) =
        if args.single { (25_000, 1, [40.0, 120.0]) } else { (75_000, 10, [100.0, 300.0]) };
    let vms = args.vms.unwrap_or(usual_vms);
    ensure!(args.nodes > 0 && vms > 0 && args.runs > 0, "a rate needs a node, a VM and a run");
    allow_connections(args.nodes)?;
    let mut runs = Vec::new();
    for _ in 0..args.runs {
        runs.push(run(&args, vms, size).await?);
    }
    runs.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (seconds, peak_mib) = runs[runs.len() / 2];
    let [slowest, fastest] =
        [runs[runs.len() - 1].0, runs[0].0].map(|seconds| (vms as f64 / seconds).round());
    let queue = if args.waiting > 0 { Some(queue::measure(args.waiting).await?) } else { None };

    let rate = vms as f64 / seconds;
    let (ratio, target) = (args.peer_rate.map(|peer| rate / peer), targets[usize::from(args.constraints)]);
    if args.json {
        let figures = json!({
            "nodes": args.nodes, "vms": vms, "runs": args.runs, "vms_per_s_range": [slowest, fastest], "constraints": args.constraints, "vms_per_request": size,
            "agents_pull": !args.no_pull, "seconds": seconds, "vms_per_s": rate.round(), "peak_rss_mib": peak_mib,
            "peer_pods_per_s": args.peer_rate, "ratio": ratio.map(f64::floor),
            "waiting": args.waiting, "waiting_p99_ms": queue.as_ref().map(|queue| queue.p99_ms),
        });
        println!("{figures}");
    } else {
        println!(
            "{vms} VMs on {} nodes in {seconds:.2} s: {rate:.0} VMs/s, the median of {} runs from {slowest} to {fastest}, in {peak_mib} MiB",
            args.nodes, args.runs
        );
        ratio
            .into_iter()
            .for_each(|ratio| println!("{ratio:.0} times kube-scheduler's rate; the target is {target}"));
        if let Some(queue::Figures { p99_ms, idle_change_ms }) = &queue {
            println!(
                "with {} requests waiting at the bound: 99% of calls in {p99_ms:.1} ms (the target is {}); \
                 a change that cannot help costs {idle_change_ms:.1} ms of CPU",
                args.waiting,
                queue::TARGET_MS
            );
        }
    }
    let is_missed = ratio.is_some_and(|ratio| ratio < target)
        || queue.is_some_and(|queue| queue.p99_ms > queue::TARGET_MS);
    Ok(if is_missed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
