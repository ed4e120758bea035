//! The lab: a throwaway cluster on one machine, made of the real daemons.
//!
//! ```text
//!  scheduler   operator   node1 … nodeN      each a PID 1 with its own network, mounts and host name
//!      └──────────┴─────────┴───────┘
//!                 switch                     a bridge in a namespace of its own, with no way out
//! ```
//!
//! Nothing is made in the machine's own network namespace, so when the hosts' first processes end, all is gone.

mod gateway;
mod host;
mod init;
mod layout;
mod schedulers;
pub mod switches;
mod up;
mod wait;
mod wire;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitStatus;

use anyhow::{Context, Result};
use hostler_client::block_on;
use hostler_client::error::bad_input;

pub use gateway::run as run_gateway;
pub use layout::{MOST_NODES, MOST_SCHEDULERS};
pub use up::{Options, up};

use layout::{Lab, Role};

#[derive(Clone, Copy)]
pub enum Fault {
    /// Kills the host's agent or scheduler, and keeps it down.
    Kill,
    /// Ends every process of the host at once, guests included.
    Crash,
    /// Stops the host's agent or scheduler with SIGSTOP.
    Freeze,
    /// Cuts the host's network.
    Isolate,
    /// Undoes all the others.
    Heal,
}

/// Runs as a host's first process.
pub fn run_host(dir: &Path, host: &str) -> Result<()> {
    init::run(&Lab::open(dir)?.host(host)?)
}

/// Returns whether there was a lab in the folder.
pub fn down(dir: &Path, keep_files: bool) -> Result<bool> {
    let Some(lab) = Lab::find(dir)? else { return Ok(false) };
    host::stop_all(&lab)?;
    if !keep_files {
        lab.erase()?;
    }
    Ok(true)
}

pub fn exec(dir: &Path, host: &str, command: &[OsString]) -> Result<ExitStatus> {
    Lab::open(dir)?.host(host)?.run(command, |command| command.status())
}

pub fn inflict(dir: &Path, host: &str, fault: Fault) -> Result<()> {
    let lab = Lab::open(dir)?;
    let host = &lab.host(host)?;
    if !matches!(host.role, Role::Node(_) | Role::Scheduler(_)) {
        return Err(bad_input("a fault takes a node or a scheduler"));
    }
    match fault {
        Fault::Kill => host.hold_daemon(),
        Fault::Freeze => host.freeze_daemon(),
        Fault::Crash => host.crash(),
        Fault::Isolate => host
            .init()
            .context("the host is down; heal it first")
            .and_then(|_| wire::set_plugged(host, false)),
        Fault::Heal => {
            if host.init().is_none() {
                host.boot()?;
            }
            wire::set_plugged(host, true)?;
            host.release_daemon()?;
            match host.role {
                // Whether it can serve is up to the others.
                Role::Scheduler(1..) => Ok(()),
                Role::Scheduler(0) => block_on(schedulers::until_serving(host.lab)).map(drop),
                _ => host.until_libvirt_listens(),
            }
        }
    }
}
