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
mod up;
mod wire;

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;

use crate::failure::bad_input;
use crate::output;
use host::LabHost;
use layout::{Lab, Role};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a scheduler and nodes, and write DIR/client.toml
    Up(up::Args),
    /// Stop everything, and erase the lab's files
    Down {
        #[arg(long)]
        dir: PathBuf,
        /// Leave the logs and disks in DIR
        #[arg(long)]
        keep_files: bool,
    },
    /// Run a command on a node, on `scheduler`, or on `operator`, which reaches the guests' VLANs
    Exec {
        #[arg(long)]
        dir: PathBuf,
        host: String,
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<OsString>,
    },
    /// Break a node or the scheduler, or mend it
    Fault {
        #[arg(long)]
        dir: PathBuf,
        /// A node's name, or `scheduler`; where there are several, `scheduler1` and so on
        target: String,
        #[arg(ignore_case = true)]
        fault: Fault,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Fault {
    /// SIGKILL the agent or the scheduler, and keep it down
    Kill,
    /// End every process of the host at once, guests included
    Crash,
    /// SIGSTOP the agent or the scheduler
    Freeze,
    /// Cut its network; the share and `lab exec` still work
    Isolate,
    /// Undo all of these
    Heal,
}

/// Runs as a host's first process.
pub fn run_host(dir: &std::path::Path, host: &str) -> Result<()> {
    init::run(&Lab::open(dir)?.host(host)?)
}

/// Runs the operator's daemon.
pub fn run_gateway() -> Result<()> {
    crate::block_on(gateway::run())
}
pub fn run(command: Command) -> Result<ExitCode> {
    ensure!(
        nix::unistd::geteuid().is_root(),
        "the lab makes namespaces, which needs root; run this with sudo"
    );
    match command {
        Command::Up(args) => up::run(&args)?,
        Command::Down { dir, keep_files } => match Lab::find(&dir)? {
            Some(lab) => down(&lab, keep_files)?,
            None => output::note(format_args!("There is no lab in {}.", dir.display())),
        },
        Command::Exec { dir, host, command } => return exec(&Lab::open(&dir)?.host(&host)?, &command),
        Command::Fault { dir, target, fault } => inflict(&Lab::open(&dir)?.host(&target)?, fault)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Goes on past a failure, and erases nothing unless every host has stopped.
fn down(lab: &Lab, keep_files: bool) -> Result<()> {
    let failures: Vec<_> = lab
        .hosts()
        .iter()
        .rev()
        .filter_map(|host| host.crash().err())
        .map(|error| format!("{error:#}"))
        .collect();
    if !failures.is_empty() {
        bail!("{}", failures.join("\n"));
    }
    if keep_files { Ok(()) } else { lab.erase() }
}

fn exec(host: &LabHost<'_>, command: &[OsString]) -> Result<ExitCode> {
    let status = host.run(command, |command| command.status())?;
    let code = status
        .code()
        .or(status.signal().map(|signal| 128 + signal))
        .context("the command ended without a status")?;
    Ok(ExitCode::from(u8::try_from(code).unwrap_or(u8::MAX)))
}

fn inflict(host: &LabHost<'_>, fault: Fault) -> Result<()> {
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
                Role::Scheduler(0) => crate::block_on(schedulers::until_serving(host.lab)).map(drop),
                _ => host.until_libvirt_listens(),
            }
        }
    }
}
