//! The worker process. One thread does the job, and may hang with its storage. The main thread watches over it, so that a
//! backup is ended, and the guest left in peace, whatever the repository does.

use std::io::{self, BufRead, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use hostler_api::wire::{JobProgress, JobResult};
use hostler_backup::{Error, Monitor, Origin, Repository, Spared};
use hostler_client::Client;
use hostler_drivers::Fault;
use hostler_drivers::vm::Libvirt;
use hostler_drivers::volume::{self, Account, Pool};
use hostler_model::assigned::Volume;
use hostler_model::jobs::{Stamp, Work};
use hostler_model::kinds::{Place, ShareSource};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::Pid;

use super::workspace::Workspace;
use super::{Brief, Message, back_up, fault_of, restore};
use crate::Folders;

const WATCH: Duration = Duration::from_millis(50);
const REPORT: Duration = Duration::from_secs(1);
/// A call to the repository that takes longer than this fails the job.
const STORAGE_DEADLINE: Duration = Duration::from_secs(120);
/// How long a job that has been stopped has to give back its lock and remove its drafts.
const UNWIND: Duration = Duration::from_secs(5);
/// The library starts several threads, each with its buffers, for every CPU that it may use.
const CPUS: usize = 4;

/// What a job works with.
pub(super) struct Context {
    pub brief: Brief,
    pub folders: Folders,
    pub account: Account,
    pub libvirt: Libvirt,
    pub workspace: Workspace,
    pub monitor: Arc<Monitor>,
    began: Instant,
}

impl Context {
    pub fn pool_of(&self, volume: &Volume) -> Result<Pool, Fault> {
        let Some(id) = volume.location.share() else {
            return Ok(Pool::local(self.folders.volumes(), self.account));
        };
        let share = self.brief.order.shares.iter().find(|share| share.id == id);
        share
            .map(|share| Pool::on_share(share, self.account))
            .ok_or_else(|| Fault::passing("its share is not assigned to this node"))
    }

    /// For a backup whose instant is now.
    pub fn origin<'a>(&self, stamp: &'a Stamp) -> Origin<'a> {
        Origin { job: self.brief.order.job.id, stamp, delay_seconds: self.began.elapsed().as_secs() }
    }
}

/// A parent that has gone is noticed by the end of the input.
fn say(message: &Message) {
    drop(serde_json::to_string(message).map(|line| writeln!(io::stdout(), "{line}")));
}

/// The whole life of a worker.
pub fn work() -> io::Result<()> {
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line)?;
    // serde's message could quote a password.
    let brief = serde_json::from_str(&line).map_err(|_| io::Error::other("only the agent runs this"))?;
    say(&Message::Ended(Box::new(supervise(brief))));
    // libvirt's destructors are not safe beside other threads, and one of those may hang.
    drop(io::stdout().flush());
    nix::sys::signal::raise(Signal::SIGKILL).map_err(io::Error::from)
}

/// Leaves most of the host to its guests. Nothing depends on any of this working.
fn give_way() {
    // The agent is spared when memory runs out, and its worker must not be.
    drop(std::fs::write("/proc/self/oom_score_adj", "500"));
    let Ok(allowed) = sched_getaffinity(Pid::this()) else { return };
    let allowed: Vec<_> = (0..CpuSet::count()).filter(|cpu| allowed.is_set(*cpu) == Ok(true)).collect();
    let mut chosen = CpuSet::new();
    let first = std::process::id() as usize * CPUS % allowed.len().max(1);
    for cpu in allowed.iter().cycle().skip(first).take(CPUS) {
        let _ = chosen.set(*cpu);
    }
    let _ = sched_setaffinity(Pid::this(), &chosen);
}

/// Where this process sees the repository, if that is not on S3.
fn reach(place: &Place) -> Result<PathBuf, Fault> {
    match place {
        Place::Folder(ShareSource::Path(path)) => Ok(path.into()),
        Place::Folder(ShareSource::Nfs { server, export, options }) => {
            volume::mount_privately(server, export, options)
        }
        Place::S3(_) => Ok(PathBuf::new()),
    }
}

fn stop_when_told(monitor: &Arc<Monitor>) -> Result<(), Fault> {
    let cancelled = || Error::Stopped("it was cancelled".to_owned());
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGHUP]);
    signals.thread_block().map_err(Fault::passing)?;
    let (by_signal, by_agent) = (monitor.clone(), monitor.clone());
    std::thread::spawn(move || signals.wait().map(|_| by_signal.fail(cancelled())));
    std::thread::spawn(move || {
        drop(io::copy(&mut io::stdin(), &mut io::sink()));
        by_agent.fail(cancelled())
    });
    Ok(())
}

fn supervise(brief: Brief) -> Result<JobResult, Fault> {
    let began = Instant::now();
    give_way();
    let job = &brief.order.job;
    let of_repository = |fault: Fault| fault.of(format_args!("repository \"{}\"", job.repository.name));
    let folder = reach(&job.repository.spec.place).map_err(of_repository)?;
    let monitor = Arc::new(Monitor::new(job.bandwidth));
    stop_when_told(&monitor)?;
    let folders = Folders(brief.state_folder.clone());
    let context = Arc::new(Context {
        account: Account::named(&brief.qemu_user)?,
        libvirt: Libvirt::without_events(&brief.libvirt_uri),
        workspace: Workspace::of(&folders, job),
        folders,
        monitor,
        began,
        brief,
    });
    let ((sender, ended), shared) = (mpsc::channel(), context.clone());
    std::thread::spawn(move || drop(sender.send(do_job(&shared, folder))));

    let mut told = (JobProgress::default(), began);
    let stopped = loop {
        match ended.recv_timeout(WATCH) {
            Ok(result) => return result,
            Err(RecvTimeoutError::Disconnected) => {
                break Fault::passing("internal error: its thread has panicked");
            }
            Err(RecvTimeoutError::Timeout) => {}
        }
        if let Err(fault) = watch_over(&context) {
            break fault;
        }
        let progress = context.monitor.progress();
        if progress != told.0 && told.1.elapsed() >= REPORT {
            say(&Message::Progress(progress.clone()));
            told = (progress, Instant::now());
        }
    };
    drop(
        context
            .workspace
            .vm
            .filter(|_| context.workspace.path.exists())
            .map(|vm| context.libvirt.end_backup(vm)),
    );
    ended.recv_timeout(UNWIND).ok().filter(Result::is_ok).unwrap_or(Err(stopped))
}

/// Fails, and stops the job, if that must not go on.
fn watch_over(Context { monitor, workspace, brief, .. }: &Context) -> Result<(), Fault> {
    if monitor.longest_wait() > STORAGE_DEADLINE {
        let place = &brief.order.job.repository.spec.place;
        monitor
            .fail(Error::Storage(format!("{place} has not answered for {} s", STORAGE_DEADLINE.as_secs())));
    }
    if let Some(Err(fault)) = brief.order.mark.map(|_| workspace.check_room()) {
        monitor.fail(Error::Stopped(fault.message));
    }
    monitor.check().map_err(fault_of)
}

fn do_job(context: &Context, folder: PathBuf) -> Result<JobResult, Fault> {
    let job = &context.brief.order.job;
    let of_repository = |error| fault_of(error).of(format_args!("repository \"{}\"", job.repository.name));
    let may_init = job.work == Work::Open;
    if may_init && matches!(job.repository.spec.place, Place::Folder(ShareSource::Path(_))) {
        volume::check_mounted(&folder)?;
    }
    let repository =
        Repository::open(&job.repository, folder, may_init, context.brief.node, context.monitor.clone())
            .map_err(of_repository)?;
    let mut result = JobResult { restic_id: repository.restic_id(), ..JobResult::default() };
    let prune = || repository.prune().err().map(|error| error.to_string());
    match &job.work {
        Work::Open => {}
        Work::BackUp(backup) => result.backups.push(back_up::back_up(context, &repository, backup)?),
        Work::BackUpCluster { stamp } => {
            let writer = repository.writer().map_err(fault_of)?;
            let backup = match writer.made_by(job.id) {
                Some(backup) => backup,
                None => writer
                    .write_cluster(&context.origin(stamp), fetch_cluster_backup(context)?)
                    .map_err(fault_of)?,
            };
            result.backups.push(backup);
        }
        Work::Restore { backup, project, disks } => {
            restore::restore(context, &repository, (project, backup), disks)?;
            result.made = disks.iter().map(|(_, volume)| volume.creation).collect();
        }
        Work::Verify { choice } => {
            (result.verified, result.damaged) = repository.verify(choice).map_err(fault_of)?
        }
        Work::Delete { backup } => {
            repository.delete(backup).map_err(fault_of)?;
            result.deleted.push(backup.clone());
            result.prune_failure = prune();
        }
        Work::Retain { cluster, project, policy, keep, timezone, pinned, damaged } => {
            let spared = Spared { pinned, damaged };
            result.deleted = repository
                .retain((*cluster, project, policy), *keep, timezone.as_ref(), spared)
                .map_err(fault_of)?;
            result.prune_failure = (!result.deleted.is_empty()).then(prune).flatten();
        }
        Work::Prune => repository.prune().map_err(of_repository)?,
        Work::List { choice } => {
            (result.backups, result.damaged) = repository.list(choice).map_err(fault_of)?
        }
        Work::Describe { backup } => {
            let (view, manifest) =
                repository.reader().and_then(|reader| reader.describe(backup)).map_err(fault_of)?;
            result.backups.push(view);
            result.manifest = Some(manifest);
        }
        Work::Unknown => return Err(Fault::lasting("its agent is too old for this")),
    }
    Ok(result)
}

fn fetch_cluster_backup(context: &Context) -> Result<Vec<u8>, Fault> {
    let (credentials, node) = crate::stored::credentials(&context.folders)
        .map_err(Fault::passing)?
        .ok_or_else(|| Fault::passing("this host is no node"))?;
    let fetch =
        async { Ok(Client::new(&credentials)?.sealed_backup(node, context.brief.order.job.id).await?) };
    hostler_client::block_on(fetch).map_err(Fault::passing)
}
