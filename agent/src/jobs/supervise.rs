//! The agent's side of its workers: it starts them, follows them, ends them, and clears away what they leave.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hostler_api::wire::{JobProgress, JobResult};
use hostler_drivers::Fault;
use hostler_model::jobs::Job;
use hostler_model::value::Id;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::watch;

use super::workspace::Workspace;
use super::{Brief, Message};
use crate::notifier::Notifier;
use crate::plan::{Order, Worker};
use crate::services::Services;
use crate::threads::blocking;

/// A worker that is killed is started this many times in all. The next one also removes the lock that it has left.
const STARTS: u32 = 3;
/// How long a worker has to end by itself.
const GRACE: Duration = Duration::from_secs(20);
const CLEAR_AGAIN: Duration = Duration::from_secs(1);
/// Without these, glibc gives each block's buffers back to the kernel, in the worker and in its `qemu-nbd`. Faulting them in
/// again then takes a third of a restore's CPU time.
const ALLOCATOR: [(&str, &str); 2] =
    [("MALLOC_MMAP_THRESHOLD_", "2097152"), ("MALLOC_TRIM_THRESHOLD_", "8388608")];

struct Followed {
    /// It is `None` once the worker has been told to end.
    wanted: Option<watch::Sender<()>>,
    state: watch::Receiver<Worker>,
}

pub struct Workers {
    services: Arc<Services>,
    node: Id,
    /// It is told of each change, and whether a worker has ended.
    changed: Notifier<bool>,
    followed: BTreeMap<Id, Followed>,
}

impl Workers {
    /// It begins by clearing away what an earlier run of the agent has left.
    pub fn new(services: Arc<Services>, node: Id, changed: Notifier<bool>) -> Self {
        let mut workers = Self { services, node, changed, followed: BTreeMap::new() };
        for workspace in Workspace::left_in(&workers.services.setup.folders) {
            let (state, followed) =
                watch::channel(running(Vec::from_iter(workspace.vm), JobProgress::default()));
            workers.followed.insert(workspace.job, Followed { wanted: None, state: followed });
            let (services, changed) = (workers.services.clone(), workers.changed.clone());
            tokio::spawn(async move {
                clear(&workspace, &services).await;
                state.send_replace(Worker::Ended { result: Err(cancelled()), at: Instant::now() });
                changed.send(true);
            });
        }
        workers
    }

    /// How a worker has ended that was told to end is of no interest, so it is forgotten.
    pub fn states(&mut self) -> BTreeMap<Id, Worker> {
        self.followed.retain(|_, followed| {
            followed.wanted.is_some() || matches!(*followed.state.borrow(), Worker::Running { .. })
        });
        self.followed.iter().map(|(job, followed)| (*job, followed.state.borrow().clone())).collect()
    }

    /// Starts the workers that have an order, and ends those that are not listed.
    pub fn keep(&mut self, wanted: BTreeMap<Id, Option<Order>>) {
        for (job, followed) in &mut self.followed {
            followed.wanted.take_if(|_| !wanted.contains_key(job));
        }
        for order in wanted.into_values().flatten() {
            let (wanted, is_wanted) = watch::channel(());
            let (state, followed) = watch::channel(running(order.holds(), JobProgress::default()));
            self.followed.insert(order.job.id, Followed { wanted: Some(wanted), state: followed });
            tokio::spawn(follow(
                brief(order, self.node, &self.services),
                self.services.clone(),
                is_wanted,
                state,
                self.changed.clone(),
            ));
        }
    }
}

fn running(holds: Vec<Id>, progress: JobProgress) -> Worker {
    Worker::Running { holds, progress }
}

fn cancelled() -> Fault {
    Fault::passing("it was cancelled")
}

fn brief(order: Order, node: Id, services: &Services) -> Brief {
    Brief {
        order,
        node,
        state_folder: services.setup.folders.root().to_owned(),
        qemu_user: services.config.qemu_user.clone(),
        libvirt_uri: services.config.libvirt_uri.clone(),
    }
}

/// It goes on until it has worked, since a backup job that is left in libvirt would fill the node's disk.
async fn clear(workspace: &Workspace, services: &Arc<Services>) {
    loop {
        let (workspace, services) = (workspace.clone(), services.clone());
        match blocking(move || workspace.clear(&services.libvirt)).await {
            Ok(()) => return,
            Err(fault) => tracing::debug!("{fault}"),
        }
        tokio::time::sleep(CLEAR_AGAIN).await;
    }
}

async fn follow(
    brief: Brief,
    services: Arc<Services>,
    is_wanted: watch::Receiver<()>,
    state: watch::Sender<Worker>,
    changed: Notifier<bool>,
) {
    let (job, holds) = (brief.order.job.id, brief.order.holds());
    let workspace = Workspace::of(&services.setup.folders, &brief.order.job);
    let tell = |progress| {
        state.send_replace(running(holds.clone(), progress));
        changed.send(false);
    };
    let mut starts = 0;
    let result = loop {
        starts += 1;
        let ended = run(&brief, is_wanted.clone(), &tell).await;
        clear(&workspace, &services).await;
        match ended {
            Ok(result) => break result,
            Err(_) if is_wanted.has_changed().is_err() => break Err(cancelled()),
            Err(death) if starts >= STARTS => break Err(death),
            Err(death) => tracing::warn!(%job, "{death}; starting it again"),
        }
    };
    match &result {
        Ok(_) => tracing::info!(%job, "done: a job in repository \"{}\"", brief.order.job.repository.name),
        Err(fault) => {
            tracing::warn!(%job, "failed: a job in repository \"{}\": {fault}", brief.order.job.repository.name)
        }
    }
    state.send_replace(Worker::Ended { result: result.map(Box::new), at: Instant::now() });
    changed.send(true);
}

/// Runs one worker to its end. The outer error is for a worker that has not said how its job has ended.
async fn run(
    brief: &Brief,
    mut is_wanted: watch::Receiver<()>,
    tell: impl Fn(JobProgress),
) -> Result<Result<JobResult, Fault>, Fault> {
    let fault = |error: std::io::Error| Fault::passing(format!("cannot run its worker: {error}"));
    // This is the very program that is running, even after an upgrade has replaced its file.
    let mut command = tokio::process::Command::new("/proc/self/exe");
    command
        .arg0("hostler")
        .arg("agent-worker")
        .env_remove("NOTIFY_SOCKET")
        .envs(ALLOCATOR)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = command.kill_on_drop(true).spawn().map_err(fault)?;
    let (Some(mut input), Some(output)) = (child.stdin.take(), child.stdout.take()) else {
        return Err(cancelled());
    };
    let line = serde_json::to_string(brief).map_err(Fault::passing)? + "\n";
    input.write_all(line.as_bytes()).await.map_err(fault)?;

    let listen = async {
        let mut lines = BufReader::new(output).lines();
        let mut ended = None;
        while let Ok(Some(line)) = lines.next_line().await {
            match serde_json::from_str(&line) {
                Ok(Message::Progress(progress)) => tell(progress),
                Ok(Message::Ended(result)) => ended = Some(*result),
                Err(_) => {}
            }
        }
        ended
    };
    let give_up = async {
        drop(is_wanted.changed().await);
        drop(input);
        tokio::time::sleep(GRACE).await;
    };
    let ended = tokio::select! {
        ended = listen => ended,
        () = give_up => None,
    };
    drop(child.start_kill());
    let status = child.wait().await.map_err(fault)?;
    ended.ok_or_else(|| Fault::passing(format!("its worker has ended with {status}")))
}

/// Does a job that only reads. Dropping the future lets the worker end, and give back its lock.
pub async fn query(job: Job, node: Id, services: &Services) -> Result<JobResult, Fault> {
    let (_wanted, is_wanted) = watch::channel(());
    let brief = brief(Order::of(job), node, services);
    tokio::spawn(async move { run(&brief, is_wanted, drop).await? }).await.map_err(Fault::passing)?
}
