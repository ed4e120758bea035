//! `lab`.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use hostler_client::{block_on, parse_duration, paths};
use hostler_lab::{Fault, MOST_NODES, MOST_SCHEDULERS, Options};
use hostler_model::value::{ByteSize, Id};

use crate::terminal::Terminal;
use crate::terminal::output::{self, note};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a scheduler and nodes, and write DIR/client.toml
    Up(UpArgs),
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
        fault: FaultName,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum FaultName {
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
#[derive(clap::Args)]
pub struct UpArgs {
    /// Where the lab keeps its files, disks included
    #[arg(long)]
    dir: PathBuf,
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u8).range(0..=i64::from(MOST_NODES)))]
    nodes: u8,
    /// The default is one. More need `--store etcd` or `--schedulers-on-nodes`
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..=i64::from(MOST_SCHEDULERS)))]
    schedulers: Option<u8>,
    /// Run the scheduler on node1, and promote the first three nodes, or as many as --schedulers says
    #[arg(long, conflicts_with = "store")]
    schedulers_on_nodes: bool,
    /// With etcd, each scheduler's host runs a member
    #[arg(long, value_enum, default_value = "sqlite", ignore_case = true)]
    store: Store,
    /// A folder of images for every node
    #[arg(long, value_name = "DIR")]
    images: Option<PathBuf>,
    /// A node's id; may be repeated
    #[arg(long = "node-id", value_name = "NODE=UUID", value_delimiter = ',', value_parser = node_id)]
    node_ids: Vec<(String, Id)>,
    /// The CPUs that each node reports
    #[arg(long, default_value_t = 16)]
    cpus: u32,
    /// The memory that each node reports
    #[arg(long, default_value = "16GiB")]
    memory: ByteSize,
    /// The disk space that each node reports
    #[arg(long, default_value = "1TiB")]
    disk: ByteSize,
    /// How long a node may be silent
    #[arg(long, default_value = "8s", value_parser = parse_duration)]
    unreachable_after: Duration,
    /// How long a guest has to answer the power button
    #[arg(long, default_value = "15s", value_parser = parse_duration)]
    shutdown_timeout: Duration,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Store {
    Sqlite,
    Etcd,
}

fn node_id(text: &str) -> Result<(String, Id), String> {
    let (name, id) = text.split_once('=').ok_or("write it as node1=UUID")?;
    Ok((name.trim().to_ascii_lowercase(), id.parse().map_err(|invalid| format!("{invalid}"))?))
}

pub fn run(command: Command) -> Result<ExitCode> {
    ensure!(
        nix::unistd::geteuid().is_root(),
        "the lab makes namespaces, which needs root; run this with sudo"
    );
    match command {
        Command::Up(args) => up(args)?,
        Command::Down { dir, keep_files } => {
            if !hostler_lab::down(&dir, keep_files)? {
                note(format_args!("There is no lab in {}.", dir.display()));
            }
        }
        Command::Exec { dir, host, command } => {
            let status = hostler_lab::exec(&dir, &host, &command)?;
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            let code = code.context("the command ended without a status")?;
            return Ok(ExitCode::from(u8::try_from(code).unwrap_or(u8::MAX)));
        }
        Command::Fault { dir, target, fault } => {
            let fault = match fault {
                FaultName::Kill => Fault::Kill,
                FaultName::Crash => Fault::Crash,
                FaultName::Freeze => Fault::Freeze,
                FaultName::Isolate => Fault::Isolate,
                FaultName::Heal => Fault::Heal,
            };
            hostler_lab::inflict(&dir, &target, fault)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn up(args: UpArgs) -> Result<()> {
    let UpArgs {
        dir,
        nodes,
        schedulers,
        schedulers_on_nodes,
        store,
        images,
        node_ids,
        cpus,
        memory,
        disk,
        unreachable_after,
        shutdown_timeout,
    } = args;
    let has_etcd = store == Store::Etcd;
    ensure!(
        !(has_etcd || schedulers_on_nodes) || cfg!(feature = "etcd"),
        "this build has no etcd store; install the .deb, or build with `--features etcd`"
    );
    let options = Options {
        dir,
        nodes,
        schedulers: schedulers.unwrap_or(if schedulers_on_nodes { 3 } else { 1 }),
        schedulers_on_nodes,
        has_etcd,
        images,
        node_ids,
        cpus,
        memory,
        disk,
        unreachable_after,
        shutdown_timeout,
    };
    let path = hostler_lab::up(&options, &Terminal)?.display().to_string();
    note(format_args!(
        "The lab is ready, with {nodes} node{}. To use it:",
        if nodes == 1 { "" } else { "s" }
    ));
    let is_plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    let quoted = if is_plain { path } else { format!("'{}'", path.replace('\'', r"'\''")) };
    output::line(format_args!("export {}={quoted}", paths::CLIENT_VARIABLE))
}

/// Runs the operator's daemon.
pub fn run_gateway() -> Result<()> {
    super::daemon::prepare();
    block_on(hostler_lab::run_gateway())
}
