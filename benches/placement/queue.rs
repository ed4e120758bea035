//! How soon the scheduler answers while a queue of requests waits, each at the bound of its search.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hostler_api::wire::{ApplyOptions, Collection, NodeEdit, PowerChange, Switch};
use hostler_client::Client;
use hostler_model::kinds::Kind;
use hostler_model::value::Name;
use serde_json::{Value, json};

use crate::support::Scheduler;
use crate::support::agents::{Agents, Habits};
use crate::workload::Workload;

pub const TARGET_MS: f64 = 100.0;
const NODES: usize = 30;
/// Of a node's 128. Each leaves an odd number free, and the search cannot take one kind of node for another.
const TAKEN_GIB: [usize; 5] = [107, 105, 103, 101, 99];
/// Counts and sizes in GiB. Their sum is less than what is free, and more than even sizes can use of it.
const SIZES: [(usize, usize); 5] = [(8, 4), (12, 6), (20, 8), (23, 12), (12, 16)];
const ROUNDS: usize = 200;
const PAUSE: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(600);

pub struct Figures {
    pub p99_ms: f64,
    /// The scheduler's CPU time for a stop, a start and a label, none of which can help a waiting request.
    pub idle_change_ms: f64,
}

fn waiting_request(number: usize) -> String {
    let vms = SIZES.map(|(count, gib)| {
        json!({"type": "vm", "name": format!("r{number}-{gib}g"), "count": count, "vcpus": 1, "memory": format!("{gib}Gi")})
    });
    json!({"id": format!("r{number}"), "spec": vms}).to_string()
}

/// A stop, a start and a label. Each call's time goes into `times`.
async fn change_nothing_of_note(client: &Client, round: usize, times: &mut Vec<Duration>) -> Result<()> {
    let vm: Name = "resident0".parse()?;
    for action in [Switch::Stop, Switch::Start] {
        timed(times, client.power(&vm, PowerChange { action, force: false })).await?;
    }
    let labels = [("round".to_owned(), round.to_string())].into();
    timed(
        times,
        client.edit_nodes(&NodeEdit {
            nodes: vec!["n0".parse()?],
            labels,
            overwrite: true,
            ..NodeEdit::default()
        }),
    )
    .await
}

async fn timed<T>(
    times: &mut Vec<Duration>,
    call: impl Future<Output = Result<T, hostler_client::ClientError>>,
) -> Result<()> {
    let began = Instant::now();
    call.await?;
    times.push(began.elapsed());
    tokio::time::sleep(PAUSE).await;
    Ok(())
}

pub async fn measure(waiting: usize) -> Result<Figures> {
    let scheduler = Scheduler::start("listen = \"127.0.0.1:0\"")?;
    let client = Client::new(&scheduler.admin()?)?;
    let habits = Habits { facts: Workload::facts(), pulls: true, tells_usage: false, are_meek: false };
    let _agents = Agents::start(&client, NODES, habits, |_| Default::default()).await?;
    let resident = |node: usize| {
        let memory = format!("{}Gi", TAKEN_GIB[node % TAKEN_GIB.len()]);
        let annotations = json!({"nodeName": format!("n{node}")});
        json!({"type": "vm", "name": format!("resident{node}"), "vcpus": 1, "memory": memory, "annotations": annotations})
    };
    client
        .apply(
            &json!({"spec": Value::from_iter((0..NODES).map(resident))}).to_string(),
            &ApplyOptions::default(),
        )
        .await?;
    for number in 0..waiting {
        let why = client.apply(&waiting_request(number), &ApplyOptions::default()).await?.waiting.concat();
        ensure!(why.contains("hit its bound"), "a request does not wait at the bound: {why}");
    }

    let (began, mut before) = (Instant::now(), -1.0);
    while scheduler.cpu_seconds()? - before > 0.1 {
        ensure!(began.elapsed() < PATIENCE, "the scheduler does not come to rest");
        before = scheduler.cpu_seconds()?;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    let (before, mut times) = (scheduler.cpu_seconds()?, Vec::new());
    for round in 0..ROUNDS / 4 {
        change_nothing_of_note(&client, round, &mut times).await?;
    }
    let idle_change_ms = (scheduler.cpu_seconds()? - before) * 1000.0 / times.len() as f64;

    // Each uncordon could help, so from here on every request is being searched for again.
    times.clear();
    for round in 0..ROUNDS {
        change_nothing_of_note(&client, round, &mut times).await?;
        timed(&mut times, client.get(Collection::Resources(Kind::Vm), &"resident1".parse()?)).await?;
        for is_cordoned in [true, false].into_iter().filter(|_| round % 20 == 0) {
            let edit = NodeEdit {
                nodes: vec!["n1".parse()?],
                unschedulable: Some(is_cordoned),
                ..NodeEdit::default()
            };
            timed(&mut times, client.edit_nodes(&edit)).await?;
        }
    }
    ensure!(!scheduler.log()?.contains("unreachable"), "a node was marked unreachable");
    times.sort();
    Ok(Figures { p99_ms: times[times.len() * 99 / 100].as_secs_f64() * 1000.0, idle_change_ms })
}
