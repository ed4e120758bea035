//! Simulated agents. Each joins with its own key, sends heartbeats, holds a long poll, and reports its VMs as running.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use hostler_api::wire::{Heartbeat, JoinRequest, Report, State, Status};
use hostler_api::{Client, ClientConfig, JoinToken, tls};
use hostler_model::value::Id;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio::task::JoinSet;

use crate::workload::Workload;

const TIMEOUT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_secs(32);
const JOINING_AT_ONCE: usize = 32;

pub enum News {
    AllReady,
    /// A node's number, and the ids of the VMs in its assignment.
    Holds(usize, Vec<String>),
    Failed(anyhow::Error),
}

pub struct Agents {
    news: mpsc::UnboundedReceiver<News>,
}

impl Agents {
    /// Returns once all are `Ready`. They run until the process ends.
    pub async fn start(token: JoinToken, workload: Workload, nodes: usize, pulls: bool) -> Result<Self> {
        let (sender, news) = mpsc::unbounded_channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        std::thread::spawn(move || {
            if let Err(error) = runtime.block_on(run_all(token, workload, nodes, pulls, &sender)) {
                drop(sender.send(News::Failed(error)));
            }
        });
        let mut agents = Self { news };
        while !matches!(agents.next().await?, News::AllReady) {}
        Ok(agents)
    }

    async fn next(&mut self) -> Result<News> {
        match tokio::time::timeout(TIMEOUT * 10, self.news.recv()).await? {
            Some(News::Failed(error)) => Err(error.context("a simulated agent failed")),
            news => news.ok_or_else(|| anyhow::anyhow!("the simulated agents have ended")),
        }
    }

    /// Returns once each of these nodes has been sent just these VMs.
    pub async fn until_they_hold(&mut self, mut expected: BTreeMap<usize, Vec<String>>) -> Result<()> {
        while !expected.is_empty() {
            if let News::Holds(node, vms) = self.next().await?
                && expected.get(&node) == Some(&vms)
            {
                expected.remove(&node);
            }
        }
        Ok(())
    }
}

async fn run_all(
    token: JoinToken,
    workload: Workload,
    nodes: usize,
    pulls: bool,
    news: &mpsc::UnboundedSender<News>,
) -> Result<()> {
    let (token, turns) = (Arc::new(token), Arc::new(Semaphore::new(JOINING_AT_ONCE)));
    let mut agents = JoinSet::new();
    for number in 0..nodes {
        let (turn, token, news) = (turns.clone().acquire_owned().await?, token.clone(), news.clone());
        agents.spawn(async move {
            let agent = Agent::join(&token, workload, number).await?;
            let reports = watch::Sender::new(Report { facts: Workload::facts(), ..Report::default() });
            let first =
                if pulls { agent.client.assignment(agent.id, 0, Duration::ZERO).await? } else { None };
            let pull = async {
                match first {
                    Some(first) => agent.pull(first.revision, &reports, &news).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                ended = agent.report(reports.subscribe(), turn) => ended,
                ended = pull => ended,
            }
        });
    }
    drop(turns.acquire_many(JOINING_AT_ONCE as u32).await?);
    if let Some(ended) = agents.try_join_next() {
        return ended?;
    }
    // Real agents have machines of their own, so these take only the time that the scheduler leaves.
    let thread = nix::unistd::gettid().to_string();
    ensure!(
        Command::new("renice").args(["-n", "19", "-p", &thread]).stdout(Stdio::null()).status()?.success(),
        "renice failed"
    );
    drop(news.send(News::AllReady));
    agents.join_next().await.transpose()?.unwrap_or(Ok(()))
}

struct Agent {
    number: usize,
    id: Id,
    client: Client,
}

impl Agent {
    async fn join(token: &JoinToken, workload: Workload, number: usize) -> Result<Self> {
        let key = tls::generate_key()?;
        let request = JoinRequest {
            name: format!("n{number}").parse()?,
            id: None,
            signing_request: tls::signing_request(&key)?,
            labels: Workload::labels(number),
            taints: workload.taints(number),
            facts: Workload::facts(),
        };
        let reply = Client::join(token, &request).await?;
        let config = ClientConfig {
            servers: token.servers.clone(),
            ca: reply.ca,
            certificate: reply.certificate,
            key,
        };
        Ok(Self { number, id: reply.id, client: Client::new(&config)? })
    }

    /// Gives up its `turn` once the first report is in.
    async fn report<T>(&self, mut reports: watch::Receiver<Report>, turn: T) -> Result<()> {
        let (mut beat, mut turn, mut is_due) = (Heartbeat::new(self.id, 0, None), Some(turn), true);
        loop {
            beat.sequence += u64::from(is_due);
            beat.report = is_due.then(|| reports.borrow_and_update().clone());
            let reply = self.client.heartbeat(self.id, &beat, TIMEOUT).await?;
            turn.take();
            is_due = reply.resend
                || tokio::time::timeout(Duration::from_millis(reply.interval_ms), reports.changed())
                    .await
                    .is_ok();
        }
    }

    async fn pull(
        &self,
        mut after: u64,
        reports: &watch::Sender<Report>,
        news: &mpsc::UnboundedSender<News>,
    ) -> Result<()> {
        loop {
            let Some(assignment) = self.client.assignment(self.id, after, POLL).await? else { continue };
            after = assignment.revision;
            let running = |creation| Status::new(State::Running, String::new(), Some(creation));
            let statuses: BTreeMap<_, _> =
                assignment.vms.iter().map(|vm| (vm.id, running(vm.creation))).collect();
            drop(news.send(News::Holds(self.number, statuses.keys().map(Id::to_string).collect())));
            reports.send_modify(|report| (report.revision, report.statuses) = (after, statuses));
        }
    }
}
