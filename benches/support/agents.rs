//! Simulated agents. Each joins with its own key, sends heartbeats, holds a long poll, and reports all that it is sent
//! as done. After a failure it backs off as a real one does.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hostler_api::wire::{
    Heartbeat, HostUsage, JoinRequest, NewToken, Rates, Report, State, Status, StorageUsage, Usage, VmUsage,
};
use hostler_api::{ClientConfig, JoinToken, tls};
use hostler_client::{Client, ClientError, Polled};
use hostler_model::assigned::Assignment;
use hostler_model::node::{Facts, Space};
use hostler_model::value::{Id, Labels, Taint};
use tokio::sync::{Notify, Semaphore, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

/// A real agent's times, under the scheduler's default settings.
const HEARTBEAT: Duration = Duration::from_secs(8);
const USAGE_EVERY: Duration = Duration::from_secs(15);
const FIRST_RETRY: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(600);
const JOINING_AT_ONCE: usize = 32;

#[derive(Clone)]
pub struct Habits {
    pub facts: Facts,
    pub pulls: bool,
    pub tells_usage: bool,
    /// They take only the time that the scheduler leaves, as if they had machines of their own.
    pub are_meek: bool,
}

pub enum News {
    AllReady,
    /// A node's number, the ids of the VMs in its assignment, and when that came.
    Holds(usize, Vec<String>, Instant),
    /// The scheduler has answered a heartbeat, and has the node's report.
    Heard {
        node: usize,
        took: Duration,
        at: Instant,
    },
    Failed(anyhow::Error),
}

pub struct Agents {
    news: mpsc::UnboundedReceiver<News>,
}

impl Agents {
    /// Returns once all are `Ready`. They run until this is dropped.
    pub async fn start(
        admin: &Client,
        nodes: usize,
        habits: Habits,
        marks: impl Fn(usize) -> (Labels, Vec<Taint>) + Send + 'static,
    ) -> Result<Self> {
        let token = admin
            .create_token(&NewToken { uses: None, ..NewToken::default() })
            .await?
            .token
            .expose()
            .parse()?;
        let (sender, news) = mpsc::unbounded_channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let run = async move {
            tokio::select! {
                Err(error) = run_all(token, nodes, habits, marks, &sender) => drop(sender.send(News::Failed(error))),
                () = sender.closed() => {}
            }
        };
        std::thread::spawn(move || runtime.block_on(run));
        let mut agents = Self { news };
        while !matches!(agents.next().await?, News::AllReady) {}
        Ok(agents)
    }

    pub async fn next(&mut self) -> Result<News> {
        match tokio::time::timeout(PATIENCE, self.news.recv()).await? {
            Some(News::Failed(error)) => Err(error.context("a simulated agent failed")),
            news => news.ok_or_else(|| anyhow::anyhow!("the simulated agents have ended")),
        }
    }

    /// How long each heartbeat has taken since the news were last read or forgotten.
    pub fn heartbeats(&mut self) -> Vec<Duration> {
        let news = std::iter::from_fn(|| self.news.try_recv().ok());
        news.filter_map(|news| if let News::Heard { took, .. } = news { Some(took) } else { None }).collect()
    }

    pub fn forget_news(&mut self) {
        while self.news.try_recv().is_ok() {}
    }

    /// Returns once each of these nodes has been sent just these VMs.
    pub async fn until_they_hold(&mut self, mut expected: BTreeMap<usize, Vec<String>>) -> Result<()> {
        while !expected.is_empty() {
            if let News::Holds(node, vms, _) = self.next().await?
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
    nodes: usize,
    habits: Habits,
    marks: impl Fn(usize) -> (Labels, Vec<Taint>),
    news: &mpsc::UnboundedSender<News>,
) -> Result<()> {
    let (token, turns) = (Arc::new(token), Arc::new(Semaphore::new(JOINING_AT_ONCE)));
    let mut agents = JoinSet::new();
    for number in 0..nodes {
        let (turn, token, news) = (turns.clone().acquire_owned().await?, token.clone(), news.clone());
        let (habits, marks) = (habits.clone(), marks(number));
        agents.spawn(async move {
            let agent = Agent::join(&token, number, habits, marks, news).await?;
            let first = if agent.habits.pulls { agent.assignment(0, Duration::ZERO).await? } else { None };
            tokio::select! {
                ended = agent.report(turn) => ended,
                ended = agent.pull(first.as_ref().map_or(0, |first| first.revision)), if first.is_some() => ended,
            }
        });
    }
    drop(turns.acquire_many(JOINING_AT_ONCE as u32).await?);
    if let Some(ended) = agents.try_join_next() {
        return ended?;
    }
    let thread = nix::unistd::gettid().to_string();
    ensure!(
        !habits.are_meek
            || Command::new("renice")
                .args(["-n", "19", "-p", &thread])
                .stdout(Stdio::null())
                .status()?
                .success(),
        "renice failed"
    );
    drop(news.send(News::AllReady));
    agents.join_next().await.transpose()?.unwrap_or(Ok(()))
}

struct Agent {
    number: usize,
    id: Id,
    client: Client,
    habits: Habits,
    reports: watch::Sender<Report>,
    /// The long poll has found the scheduler again.
    reconnected: Notify,
    news: mpsc::UnboundedSender<News>,
}

async fn back_off(error: ClientError, delay: &mut Option<Duration>) -> Result<()> {
    ensure!(error.is_passing(), error);
    let delay = *delay.insert(delay.map_or(FIRST_RETRY, |delay| (delay * 2).min(HEARTBEAT / 2)));
    sleep(delay.mul_f64(rand::random_range(0.5..1.0))).await;
    Ok(())
}

fn statuses(Assignment { vms, volumes, networks, .. }: &Assignment) -> BTreeMap<Id, Status> {
    let vms_own = vms.iter().map(|vm| (vm.id, State::Running, Some(vm.creation)));
    let volumes = volumes.iter().map(|volume| (volume.id, State::Ready, Some(volume.creation)));
    let wires =
        vms.iter().flat_map(|vm| &vm.nics).map(|nic| nic.id).chain(networks.iter().map(|network| network.id));
    let all = vms_own.chain(volumes).chain(wires.map(|id| (id, State::Ready, None)));
    all.map(|(id, state, creation)| (id, Status::new(state, String::new(), creation))).collect()
}

impl Agent {
    async fn join(
        token: &JoinToken,
        number: usize,
        habits: Habits,
        (labels, taints): (Labels, Vec<Taint>),
        news: mpsc::UnboundedSender<News>,
    ) -> Result<Self> {
        let (key, facts) = (tls::generate_key()?, habits.facts.clone());
        let reports = watch::Sender::new(Report { facts: facts.clone(), ..Report::default() });
        let (name, signing_request) = (format!("n{number}").parse()?, tls::signing_request(&key)?);
        let reply =
            Client::join(token, &JoinRequest { name, id: None, signing_request, labels, taints, facts })
                .await?;
        let config = ClientConfig {
            servers: token.servers.clone(),
            ca: reply.ca,
            certificate: reply.certificate,
            key,
        };
        let client = Client::new(&config)?.impatient();
        Ok(Self { number, id: reply.id, client, habits, reports, reconnected: Notify::new(), news })
    }

    fn usage(&self) -> Usage {
        let used = VmUsage {
            cpu_ms: 86_400_000,
            resident: 1 << 31,
            read: 1 << 36,
            written: 1 << 36,
            received: 1 << 34,
            sent: 1 << 34,
        };
        let report = self.reports.borrow();
        let running = report.statuses.iter().filter(|(_, status)| status.state == State::Running);
        let rates = Rates { millicores: 500, ..Rates::default() };
        let space = Space { used_bytes: 1 << 38, free_bytes: 1 << 39 };
        // A volume grows a little between two measurements.
        let volumes = report
            .statuses
            .iter()
            .filter(|(_, status)| status.state == State::Ready && status.creation.is_some());
        let volumes = volumes.map(|(volume, _)| (*volume, rand::random_range(1 << 30..1 << 31))).collect();
        Usage {
            dropped: Vec::new(),
            failures: 0,
            vms: running.clone().map(|(vm, _)| (*vm, used)).collect(),
            vm_rates: running.map(|(vm, _)| (*vm, rates)).collect(),
            host: Some(HostUsage { rates: Some(rates), ..HostUsage::default() }),
            storage: StorageUsage { disk: Some(space), shares: Vec::new(), volumes },
        }
    }

    /// Gives up its `turn` once the first report is in.
    async fn report<T>(&self, turn: T) -> Result<()> {
        let (mut beat, mut turn, mut reports) =
            (Heartbeat::new(self.id, 0, None), Some(turn), self.reports.subscribe());
        let (mut is_due, mut delay, mut measured) = (true, None, Instant::now());
        loop {
            beat.sequence += u64::from(is_due);
            beat.report = is_due.then(|| reports.borrow_and_update().clone());
            beat.usage = (self.habits.tells_usage && measured.elapsed() >= USAGE_EVERY).then(|| self.usage());
            measured = beat.usage.as_ref().map_or(measured, |_| Instant::now());
            let began = Instant::now();
            match self.client.heartbeat(self.id, &beat, HEARTBEAT * 2).await {
                Ok(reply) if !reply.resend => {
                    drop(self.news.send(News::Heard {
                        node: self.number,
                        took: began.elapsed(),
                        at: Instant::now(),
                    }));
                    drop((turn.take(), delay.take()));
                    is_due = tokio::select! {
                        _ = reports.changed() => true,
                        () = self.reconnected.notified() => false,
                        () = sleep(Duration::from_millis(reply.interval_ms)) => false,
                    };
                }
                Ok(_) => is_due = true,
                Err(error) => {
                    is_due = true;
                    back_off(error, &mut delay).await?;
                }
            }
        }
    }

    async fn assignment(&self, after: u64, wait: Duration) -> Result<Option<Box<Assignment>>, ClientError> {
        Ok(match self.client.poll(self.id, after, 0, wait).await? {
            Polled::Assigned(assignment) => Some(assignment),
            Polled::Called(_) | Polled::Nothing => None,
        })
    }

    async fn pull(&self, mut after: u64) -> Result<()> {
        let mut delay = None;
        loop {
            let wait = if delay.is_some() { Duration::ZERO } else { HEARTBEAT * 4 };
            let assignment = match self.assignment(after, wait).await {
                Ok(assignment) => assignment,
                Err(error) => {
                    back_off(error, &mut delay).await?;
                    continue;
                }
            };
            if delay.take().is_some() {
                self.reconnected.notify_one();
            }
            let Some(assignment) = assignment else { continue };
            after = assignment.revision;
            let vms = assignment.vms.iter().map(|vm| vm.id.to_string()).collect();
            drop(self.news.send(News::Holds(self.number, vms, Instant::now())));
            self.reports
                .send_modify(|report| (report.revision, report.statuses) = (after, statuses(&assignment)));
        }
    }
}
