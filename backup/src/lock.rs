//! restic's lock files. Any number of shared locks may exist at once, or else one exclusive lock, which a prune needs.
//!
//! A job writes its own file first, and then looks for others. It replaces its file twice a minute. A file that has not
//! been replaced for long is abandoned. Its age is taken from the storage's clock alone, by comparing it with the job's
//! own new file, so no two hosts' clocks are compared. A job that could not replace its file stops well before that.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use hostler_model::value::Id;
use rustic_core::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::backend::Backend;
use crate::error::{Error, Result};
use crate::monitor::locked;
use crate::seal::Seal;

const REFRESH: Duration = Duration::from_secs(30);
/// This is restic's own limit.
const ABANDONED_AFTER: Duration = Duration::from_secs(30 * 60);
/// An exclusive lock holds up every backup, so Hostler's own are given up sooner.
const OWN_EXCLUSIVE_ABANDONED_AFTER: Duration = Duration::from_secs(3 * 60);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Shared,
    Exclusive,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct LockFile {
    /// Only restic reads it.
    time: String,
    exclusive: bool,
    hostname: String,
    username: String,
    pid: u32,
    /// It is missing from the locks of other programs.
    hostler: Option<Holder>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Holder {
    node: Id,
    /// It tells the process from a later one with the same `pid`.
    process: Option<String>,
}

/// The boot and the start time of a process that runs.
fn identity_of(pid: u32) -> Option<String> {
    let status = procfs::process::Process::new(pid.try_into().ok()?).ok()?.stat().ok()?;
    let boot = procfs::sys::kernel::random::boot_id().ok()?;
    (status.state != 'Z').then(|| format!("{} {}", boot.trim(), status.starttime))
}

/// The start of the names of a process's unfinished files.
pub fn writer_name(node: Id, pid: u32) -> String {
    format!("{node}.{pid}.")
}

impl LockFile {
    fn abandoned_after(&self) -> Duration {
        if self.exclusive && self.hostler.is_some() { OWN_EXCLUSIVE_ABANDONED_AFTER } else { ABANDONED_AFTER }
    }

    fn is_of_an_ended_process(&self, node: Id) -> bool {
        let own = self.hostler.as_ref().filter(|holder| holder.node == node && holder.process.is_some());
        own.is_some_and(|holder| holder.process != identity_of(self.pid))
    }
}

/// One job's lock file, under whichever name it has now.
struct Held {
    backend: Arc<Backend>,
    seal: Arc<Seal>,
    content: LockFile,
    path: Mutex<Option<String>>,
}

impl Held {
    /// Writes a new file, and removes the one before. Returns the new one's name.
    fn write(&self) -> Result<String> {
        let mut path = locked(&self.path);
        let began = Instant::now();
        let (name, file) =
            self.seal.close(&LockFile { time: Timestamp::now().to_string(), ..self.content.clone() })?;
        let new = format!("locks/{name}");
        self.backend.call("write to", |storage| storage.write(&new, vec![file]))?;
        if let Some(old) = path.replace(new) {
            let was_there = self.exists(&old);
            self.backend.call("delete from", |storage| storage.remove(&old))?;
            was_there?;
        }
        self.backend.monitor.set_lease_end(Some(began + self.content.abandoned_after() * 2 / 3));
        Ok(name)
    }

    fn exists(&self, path: &str) -> Result<()> {
        let locks = self.backend.entries("locks")?;
        if locks.iter().any(|lock| path.ends_with(&lock.name)) {
            return Ok(());
        }
        Err(self
            .backend
            .monitor
            .fail(Error::Storage("its lock on the repository has been removed".to_owned())))
    }

    /// It works even when the job has failed.
    fn remove(&self) {
        if let Some(path) = locked(&self.path).take() {
            drop(self.backend.monitor.timed(|| self.backend.storage.remove(&path)));
        }
        self.backend.monitor.set_lease_end(None);
    }

    /// Removes the locks that are abandoned, and says who holds one that stands in the way.
    fn obstacle(&self, own_name: &str, node: Id) -> Result<Option<String>> {
        'listing: loop {
            let locks = self.backend.entries("locks")?;
            let own = locks.iter().find(|lock| lock.name == own_name);
            let unseen = || {
                Error::Storage(format!("{} does not list a file that was just written", self.backend.place))
            };
            let now = own.ok_or_else(unseen)?.modified;
            for lock in locks.iter().filter(|lock| lock.name != own_name && lock.name.len() == own_name.len())
            {
                let path = format!("locks/{}", lock.name);
                // Its holder has replaced it, by a file that the listing may lack.
                let Some(file) = self.backend.read(&path, None)? else { continue 'listing };
                let unreadable = LockFile { exclusive: !file.is_empty(), ..LockFile::default() };
                let other = self.seal.open(file).unwrap_or(unreadable);
                if other.is_of_an_ended_process(node) {
                    self.backend.call("delete from", |storage| {
                        storage.remove_drafts(&writer_name(node, other.pid))
                    })?;
                    self.backend.delete(&path)?;
                } else if now.duration_since(lock.modified).is_ok_and(|age| age > other.abandoned_after()) {
                    self.backend.delete(&path)?;
                } else if other.exclusive || self.content.exclusive {
                    return Ok(Some(format!(
                        "{:?} on {:?} (process {})",
                        other.username, other.hostname, other.pid
                    )));
                }
            }
            return Ok(None);
        }
    }
}

/// Dropping it gives the lock back.
pub struct Lock {
    held: Arc<Held>,
    refresher: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Lock {
    /// Waits up to `patience` for the locks of others.
    pub fn take(
        backend: Arc<Backend>,
        seal: Arc<Seal>,
        node: Id,
        mode: Mode,
        patience: Duration,
    ) -> Result<Self> {
        let pid = std::process::id();
        let content = LockFile {
            time: String::new(),
            exclusive: mode == Mode::Exclusive,
            hostname: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned(),
            username: "hostler".to_owned(),
            pid,
            hostler: Some(Holder { node, process: identity_of(pid) }),
        };
        let monitor = backend.monitor.clone();
        let mut lock =
            Self { held: Arc::new(Held { backend, seal, content, path: Mutex::default() }), refresher: None };
        let began = Instant::now();
        while let Some(holder) = lock.held.obstacle(&lock.held.write()?, node)? {
            lock.held.remove();
            if began.elapsed() >= patience {
                return Err(Error::Locked(holder));
            }
            monitor.begin(format!("waiting for the lock of {holder}"), 0);
            // The pauses differ, so that two who keep seeing each other's files do not go on for ever.
            let pause = (began.elapsed() / 4).clamp(Duration::from_millis(200), REFRESH);
            monitor.sleep_until(Instant::now() + pause.mul_f64(0.5 + rand::random::<f64>()))?;
        }
        let ((stop, stopped), held) = (mpsc::channel(), lock.held.clone());
        let refresh = move || {
            while stopped.recv_timeout(REFRESH) == Err(RecvTimeoutError::Timeout) && held.write().is_ok() {}
        };
        lock.refresher = Some((stop, std::thread::spawn(refresh)));
        Ok(lock)
    }

    /// Fails if someone has removed the lock, as `restic unlock --remove-all` does.
    pub fn check(&self) -> Result<()> {
        self.held.exists(locked(&self.held.path).as_deref().unwrap_or_default())
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.refresher.take() {
            drop(stop);
            drop(thread.join());
        }
        self.held.remove();
    }
}
