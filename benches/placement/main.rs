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

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let args = Args::parse();
    ensure!(args.nodes > 0 && args.vms > 0, "a rate needs a node and a VM");
    allow_connections(args.nodes)?;

    let (workload, size) = (Workload { constraints: args.constraints }, if args.single { 1 } else { 10 });
    let requests =
        (0..args.vms).step_by(size).map(|first| workload.request(first..args.vms.min(first + size)));
    let requests = requests.collect::<Result<_>>()?;
    let scheduler = Scheduler::start("listen = \"127.0.0.1:0\"")?;
    let (admin, marks) = (scheduler.admin()?, move |node| (Workload::labels(node), workload.taints(node)));
    let client = Client::new(&admin)?;
    let habits =
        Habits { facts: Workload::facts(), pulls: !args.no_pull, tells_usage: false, are_meek: true };
    let mut agents = Agents::start(&client, args.nodes, habits, marks).await?;

    let seconds = submit(&admin, requests).await?.as_secs_f64();
    let peak_mib = scheduler.peak_mib()?;
    let by_node = workload.check(&client.list(Collection::Resources(Kind::Vm)).await?, args.vms)?;
    if !args.no_pull {
        agents.until_they_hold(by_node).await?;
    }

    drop((agents, scheduler));
    let queue = if args.waiting > 0 { Some(queue::measure(args.waiting).await?) } else { None };

    let rate = args.vms as f64 / seconds;
    let (ratio, target) =
        (args.peer_rate.map(|peer| rate / peer), if args.constraints { 75.0 } else { 30.0 });
    if args.json {
        let figures = json!({
            "nodes": args.nodes, "vms": args.vms, "constraints": args.constraints, "vms_per_request": size,
            "agents_pull": !args.no_pull, "seconds": seconds, "vms_per_s": rate.round(), "peak_rss_mib": peak_mib,
            "peer_pods_per_s": args.peer_rate, "ratio": ratio.map(f64::floor),
            "waiting": args.waiting, "waiting_p99_ms": queue.as_ref().map(|queue| queue.p99_ms),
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
