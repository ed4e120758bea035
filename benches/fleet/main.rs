//! The scheduler's process under a whole fleet: its memory, its CPU at rest, its delays, and its return after a
//! failure. `scripts/bench fleet` runs it, and `docs/benchmarks.md` has the method.

#[path = "../../tests/support/etcd.rs"]
mod etcd;
#[expect(dead_code, reason = "the placement's benchmark uses the rest")]
#[path = "../support/mod.rs"]
mod support;

use std::collections::{BTreeMap, BTreeSet};
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use hostler_api::wire::ApplyOptions;
use hostler_client::Client;
use hostler_model::node::{Capacity, Facts};
use hostler_model::value::ByteSize;
use serde_json::{Value, json};
use tokio::time::sleep;
use watchers::{Lister, Watchers};

use etcd::{Etcd, own_loopback};
use support::agents::{Agents, Habits, News};
use support::{Scheduler, allow_connections, submit};

mod watchers;

const VMS_PER_NODE: usize = 20;
const VMS_PER_REQUEST: usize = 10;
const VMS_PER_NETWORK: usize = 1000;
const AT_REST: Duration = Duration::from_secs(32);
const DELIVERIES: usize = 500;
const WATCHERS: usize = 100;
/// The default time after which a node is unreachable, and a little more.
const SILENCE: Duration = Duration::from_secs(45);
/// While a leader is frozen, each agent has connections to two, which one process can hold for only so many.
const MOST_FOR_A_FREEZE: usize = 2000;

/// The default lease, and a second.
const TAKEOVER_SECONDS: f64 = 5.0;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Store {
    Sqlite,
    Etcd,
}

#[derive(Parser)]
#[command(bin_name = "scripts/bench fleet")]
struct Args {
    #[arg(long, value_delimiter = ',', default_value = "500,5000", value_parser = clap::value_parser!(u16).range(50..))]
    nodes: Vec<u16>,
    #[arg(long, value_enum, value_delimiter = ',', default_value = "sqlite,etcd")]
    store: Vec<Store>,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

struct Fleet {
    /// The leader is the first.
    schedulers: Vec<Scheduler>,
    client: Client,
    agents: Agents,
    nodes: usize,
    is_missed: bool,
}

fn vm(number: usize, network: usize) -> Value {
    json!({
        "type": "vm/kvm", "name": format!("v{number}"), "labels": {"app": format!("g{}", number / VMS_PER_REQUEST)},
        "vcpus": 1, "memory": "2Gi", "volumes": [{"size": "10Gi"}], "nics": [{"network": format!("net{network}")}],
    })
}

fn network(number: usize) -> Value {
    let subnets = json!([{"cidr": format!("10.{}.{}.0/22", number / 64, number % 64 * 4), "dhcp": true}]);
    json!({"type": "network/vlan", "name": format!("net{number}"), "parameters": {"vlan_id": number + 2}, "subnets": subnets})
}

impl Fleet {
    async fn start(nodes: usize, etcd: Option<&Etcd>) -> Result<Self> {
        let addresses: Vec<_> =
            (0..1 + usize::from(etcd.is_some())).map(|_| format!("{}:7443", own_loopback())).collect();
        let store = etcd.map(Etcd::settings).transpose()?.unwrap_or_default();
        let start = |own| Scheduler::start(&format!("listen = {own:?}\nadvertise = {addresses:?}\n{store}"));
        let schedulers = addresses.iter().map(start).collect::<Result<Vec<_>>>()?;
        let client = Client::new(&schedulers[0].admin()?)?;
        let facts = Facts {
            capacity: Capacity { cpus: 32, memory: ByteSize::gib(128), disk: ByteSize::gib(1024) },
            machine: Some("pc-q35-7.2".to_owned()),
            uplink: Some("eno1".to_owned()),
            capabilities: hostler_model::capability::Capabilities::all(),
            ..Facts::default()
        };
        let agents = Agents::start(
            &client,
            nodes,
            Habits { facts, pulls: true, tells_usage: true, are_meek: false },
            |_| Default::default(),
        )
        .await?;
        Ok(Self { schedulers, client, agents, nodes, is_missed: false })
    }

    fn show(&mut self, what: &str, figure: f64, most: Option<f64>) {
        let verdict =
            most.map(|most| format!("   target {most:<5} {}", if figure <= most { "met" } else { "MISSED" }));
        self.is_missed |= most.is_some_and(|most| figure > most);
        println!("  {what:<52} {figure:>9.2}{}", verdict.unwrap_or_default());
    }

    /// The peaks after each stage say what the memory goes to.
    fn show_peak(&mut self, stage: &str) -> Result<()> {
        self.show(&format!("peak memory {stage}, in MiB"), self.schedulers[0].peak_mib()? as f64, None);
        Ok(())
    }

    /// The scheduler that has last begun to lead.
    fn leader(&self) -> Result<usize> {
        let mut latest = None;
        for (index, scheduler) in self.schedulers.iter().enumerate() {
            let since = scheduler
                .log()?
                .lines()
                .rfind(|line| line.contains("this scheduler leads"))
                .map(str::to_owned);
            latest = latest.max(since.map(|line| (line, index)));
        }
        Ok(latest.context("none has led")?.1)
    }

    async fn apply(&self, spec: Value) -> Result<Vec<String>> {
        let outcome = self.client.apply(&json!({"spec": spec}).to_string(), &ApplyOptions::default()).await?;
        ensure!(outcome.waiting.is_empty(), "{}", outcome.waiting.concat());
        Ok(outcome.changes.iter().filter_map(|change| Some(change.id?.to_string())).collect())
    }

    async fn fill(&mut self) -> Result<()> {
        let vms = self.nodes * VMS_PER_NODE;
        self.apply((0..=vms.div_ceil(VMS_PER_NETWORK)).map(network).collect()).await?;
        let request = |first: usize| json!({"spec": Value::from_iter((first..first + VMS_PER_REQUEST).map(|number| vm(number, 1 + number / VMS_PER_NETWORK)))});
        let requests = (0..vms).step_by(VMS_PER_REQUEST).map(|first| request(first).to_string()).collect();
        let began = Instant::now();
        let took = submit(&self.schedulers[0].admin()?, requests).await?;
        self.show("VMs placed in a second", vms as f64 / took.as_secs_f64(), None);
        let (mut held, mut all) = (BTreeMap::new(), 0);
        while all < vms {
            if let News::Holds(node, own, _) = self.agents.next().await? {
                all = all + own.len() - held.insert(node, own.len()).unwrap_or(0);
            }
        }
        self.show(
            "the same, until every agent has its VMs",
            vms as f64 / began.elapsed().as_secs_f64(),
            None,
        );
        Ok(())
    }

    async fn rest(&mut self) -> Result<()> {
        // Until the last reports are in.
        sleep(AT_REST / 4).await;
        let before = self.schedulers[0].cpu_seconds()?;
        sleep(AT_REST).await;
        let used = self.schedulers[0].cpu_seconds()? - before;
        self.show("CPU at rest, in cores", used / AT_REST.as_secs_f64(), Some(0.25));
        Ok(())
    }

    async fn deliver(&mut self) -> Result<()> {
        let mut delays = Vec::new();
        for number in 0..DELIVERIES {
            let began = Instant::now();
            let ids = self.apply(json!([vm(self.nodes * VMS_PER_NODE + number, 0)])).await?;
            delays.push(loop {
                if let News::Holds(_, vms, at) = self.agents.next().await?
                    && vms.iter().any(|vm| ids.contains(vm))
                {
                    break at - began;
                }
            });
            // Spreads them over two rounds of heartbeats.
            sleep(Duration::from_millis(25)).await;
        }
        delays.sort();
        let percentile = |share: usize| delays[DELIVERIES * share / 100].as_secs_f64() * 1000.0;
        self.show("from an apply to its agent, median in ms", percentile(50), None);
        self.show("the 99th percentile, in ms", percentile(99), Some(100.0));
        Ok(())
    }

    /// Each watcher hears of every VM's change. Meanwhile `get vms` runs again and again, as a process of its own.
    async fn watch(&mut self) -> Result<()> {
        let mut watchers = Watchers::start(&self.schedulers[0].admin()?, WATCHERS).await?;
        self.agents.forget_news();
        let quiet = watchers.time_changes(&self.client, self.nodes * VMS_PER_NODE, "quiet").await?;
        let beats_alone = self.agents.heartbeats();
        let lister = Lister::start(&self.schedulers[0]);
        let busy = watchers.time_changes(&self.client, self.nodes * VMS_PER_NODE, "busy").await?;
        let (listing, beats_beside) = (lister.stop()?, self.agents.heartbeats());

        let mut show = |what: &str, mut delays: Vec<Duration>, most| {
            delays.sort();
            self.show(what, delays[delays.len() * 99 / 100].as_secs_f64() * 1000.0, most);
        };
        show("from a change to 100 watchers, 99th percentile in ms", quiet, Some(100.0));
        show("the same beside `get vms`", busy, Some(100.0));
        show("a heartbeat's answer, 99th percentile in ms", beats_alone, None);
        show("the same beside `get vms`", beats_beside, Some(100.0));
        self.show("a full `get vms`, in s", listing.as_secs_f64(), None);
        Ok(())
    }

    /// Times the return after `fault`, which has just been done.
    async fn recover(&mut self, fault: &str, began: Instant, target: f64) -> Result<()> {
        self.agents.forget_news();
        let probe = json!([{"type": "nic", "name": fault.replace(' ', "-"), "network": "net0"}]);
        while let Err(error) = self.apply(probe.clone()).await {
            ensure!(began.elapsed() < SILENCE * 4, error);
            sleep(Duration::from_millis(20)).await;
        }
        let served = Instant::now();
        self.show(
            &format!("after {fault}, until an apply works, in s"),
            (served - began).as_secs_f64(),
            Some(target),
        );
        let mut back = BTreeSet::new();
        while back.len() < self.nodes {
            ensure!(served.elapsed() < SILENCE * 4, "only {} agents have reported again", back.len());
            // After a planned stop, an agent may reach the new leader without ever seeing an error.
            if let News::Heard { node, at, .. } = self.agents.next().await?
                && at > served
            {
                back.insert(node);
            }
        }
        self.show("until every agent has reported again, in s", began.elapsed().as_secs_f64(), None);
        sleep(SILENCE.saturating_sub(served.elapsed())).await;
        Ok(())
    }

    async fn fail(&mut self) -> Result<()> {
        let (mut peak, began) = (self.schedulers[0].peak_mib()?, Instant::now());
        let is_alone = self.schedulers.len() == 1;
        self.schedulers[0].restart()?;
        let (fault, target) =
            if is_alone { ("a restart", 10.0) } else { ("killing the leader", TAKEOVER_SECONDS) };
        self.recover(fault, began, target).await?;
        if !is_alone {
            let (leader, began) = (self.leader()?, Instant::now());
            peak = peak.max(self.schedulers[leader].peak_mib()?);
            self.schedulers[leader].stop()?;
            self.recover("stopping the leader", began, 1.0).await?;
            self.schedulers[leader].restart()?;
        }
        if !is_alone && self.nodes <= MOST_FOR_A_FREEZE {
            sleep(AT_REST / 4).await;
            let (leader, began) = (self.schedulers[self.leader()?].process.id().to_string(), Instant::now());
            ensure!(Command::new("kill").args(["-STOP", &leader]).status()?.success(), "kill failed");
            self.recover("freezing the leader", began, 10.0).await?;
        }
        let mut marked = 0;
        for scheduler in &self.schedulers {
            peak = peak.max(scheduler.peak_mib()?);
            marked += scheduler.log()?.matches("node is unreachable").count();
        }
        self.show("nodes marked unreachable", marked as f64, Some(0.0));
        self.show("peak resident memory, in MiB", peak as f64, Some(450.0));
        Ok(())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<ExitCode> {
    let (args, mut is_missed) = (Args::parse(), false);
    for store in args.store {
        for nodes in args.nodes.iter().map(|nodes| usize::from(*nodes)) {
            allow_connections(nodes)?;
            let etcd = (store == Store::Etcd).then(|| Etcd::start(&[])).transpose()?;
            println!(
                "{nodes} agents and {} VMs, on {}",
                nodes * VMS_PER_NODE,
                if etcd.is_some() { "etcd" } else { "SQLite" }
            );
            let mut fleet = Fleet::start(nodes, etcd.as_ref()).await?;
            fleet.show_peak("with the agents alone")?;
            fleet.fill().await?;
            fleet.rest().await?;
            fleet.deliver().await?;
            fleet.show_peak("with their VMs")?;
            fleet.watch().await?;
            fleet.show_peak("with watchers and lists")?;
            fleet.fail().await?;
            is_missed |= fleet.is_missed;
        }
    }
    Ok(if is_missed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
