//! Starts and stops the scheduler and the etcd of a lab's node, from inside that node, as `systemctl` would.
//!
//! A daemon runs while its switch, a file, exists. The host's first process does the rest.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hostler_api::durable::ignore_missing;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::layout::inside;

const PATIENCE: Duration = Duration::from_secs(30);

/// Its name within the host's folder.
pub(crate) fn switch(daemon: &str) -> String {
    format!("{daemon}.on")
}

/// The file that holds the daemon's process id while it runs. It is gone after a crash.
pub(crate) fn pid_file(daemon: &str) -> PathBuf {
    Path::new("/run/lab").join(format!("{daemon}.pid"))
}

fn prod() -> Result<()> {
    kill(Pid::from_raw(1), Signal::SIGUSR1).context("cannot signal the host's first process")
}

pub fn turn_on(daemon: &str) -> Result<()> {
    fs::write(Path::new(inside::HOST).join(switch(daemon)), "")
        .with_context(|| format!("cannot start {daemon}"))?;
    prod()
}

/// Returns once the daemon has ended.
pub fn turn_off(daemon: &str) -> Result<()> {
    ignore_missing(fs::remove_file(Path::new(inside::HOST).join(switch(daemon))))
        .with_context(|| format!("cannot stop {daemon}"))?;
    prod()?;
    let deadline = Instant::now() + PATIENCE;
    while pid_file(daemon).exists() {
        ensure!(Instant::now() < deadline, "{daemon} did not stop in {PATIENCE:?}");
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
