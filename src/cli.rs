//! The command line. Each group's arguments are beside its code.

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::{CommandFactory, Parser, Subcommand};

use crate::commands::{
    adopt, apply, backup, clone, console, events, exec, import, inventory, look, moves, node, plan, power,
    run, snapshot, token, trash, upgrade, user, validate, volume,
};
use crate::terminal::output;

/// Runs virtual machines on a fleet of Linux hypervisors.
#[derive(Parser)]
#[command(
    name = "hostler",
    version,
    after_help = "HOSTLER_CONFIG names the client's configuration. On the scheduler's host, root needs none.\n\
                  Exit status: 0 for success, 1 for a failed operation, 2 for bad input."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Create or update what a request file lists
    Apply(apply::ApplyArgs),
    /// Show what applying a request file, or losing a node, would do
    Plan(plan::Args),
    /// Delete what a request file lists, or resources by name
    Delete(apply::DeleteArgs),
    /// Bring a deleted volume back from the trash
    #[command(subcommand)]
    Undelete(trash::Undelete),
    /// List or erase the deleted volumes that are still kept
    #[command(subcommand)]
    Trash(trash::Command),
    /// List vms, volumes, nics, networks, shares, repositories, backup_policies, nodes or requests
    Get(look::GetArgs),
    /// Show one resource, node or request in full
    Describe(look::DescribeArgs),
    /// Check a request file, without a cluster
    Validate(validate::Args),
    /// Print the JSON Schema of a request
    Schema,
    /// Start VMs
    Start(power::Args),
    /// Shut VMs down
    Stop(power::Args),
    /// Shut VMs down and start them again, which applies their pending changes
    Restart(power::Args),
    /// Move VMs to the newest virtual hardware
    #[command(subcommand)]
    Upgrade(upgrade::Command),
    /// Run a command in a VM through its guest agent, and exit as that does
    Exec(exec::Args),
    /// Type at a VM's serial port; Ctrl-] leaves
    Console(console::ConsoleArgs),
    /// Print what a VM has written to its serial port
    Logs(console::LogArgs),
    /// Offer a VM's screen on a loopback port, for any VNC viewer
    Vnc(console::VncArgs),
    /// Manage the snapshots of a VM's volumes
    #[command(subcommand, alias = "snapshots")]
    Snapshot(snapshot::Command),
    /// Bring a disk into the cluster, or copy one out
    #[command(subcommand, alias = "volumes")]
    Volume(volume::Command),
    /// Make new VMs with copies of a VM's disks, and identities of their own
    Clone(clone::Args),
    /// Make a VM, with its disks, from an OVA
    Import(import::Args),
    /// Take over a libvirt domain of a node, without restarting it
    Adopt(adopt::Args),
    /// Show what has happened, and who did it
    Events(events::Args),
    /// Print the metrics, as Prometheus gets them
    Metrics,
    /// Print the OpenAPI document of the REST API
    Openapi,
    /// Manage the credentials of people and scripts
    #[command(subcommand, alias = "users")]
    User(user::Command),
    /// Move a VM to another node, live if it is running
    Migrate(moves::MigrateArgs),
    /// Run a runbook: requests, HTTP calls, programs and files, each with the results of those before
    Run(run::Args),
    /// Print the VMs as an inventory for Ansible
    Inventory(inventory::Args),
    /// Manage nodes
    #[command(subcommand)]
    Node(node::Command),
    /// Manage the tokens that let hosts join
    #[command(subcommand)]
    Token(token::Command),
    /// Start a cluster, with this host as its scheduler and first node
    #[cfg(feature = "agent")]
    Init(crate::setup::InitArgs),
    /// Make this host a node of a cluster
    #[cfg(feature = "agent")]
    Join(crate::setup::JoinArgs),
    /// Check this host, and say how to mend what is wrong
    #[cfg(feature = "agent")]
    Doctor(crate::commands::doctor::Args),
    /// Back up and restore VMs or, given a file, save all that the scheduler knows
    Backup(backup::BackupArgs),
    /// Put the scheduler's backup into this host's store while no scheduler runs, and list what has changed since
    Restore(backup::RestoreArgs),
    /// Run the scheduler; an empty state folder becomes a new cluster
    Scheduler,
    /// Run this node's agent
    #[cfg(feature = "agent")]
    Agent,
    /// Run a throwaway cluster on this machine
    #[cfg(feature = "agent")]
    #[command(subcommand)]
    Lab(crate::commands::lab::Command),
    /// Print a shell's completions
    Completion {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

/// The commands that only the package, the agent and the lab run. They have their own parser, so that no suggestion or
/// completion names one.
#[derive(Parser)]
#[command(name = "hostler")]
pub enum InternalCommand {
    /// Write the man pages
    ManPages { folder: PathBuf },
    /// Shut down this node's guests, if the host is going down
    #[cfg(feature = "agent")]
    HostShutdown,
    /// Do one job in a backup repository, for the agent
    #[cfg(feature = "agent")]
    AgentWorker,
    /// Freeze a guest's file systems until the input closes, for the agent
    #[cfg(feature = "agent")]
    GuestFreezer {
        libvirt_uri: String,
        vm: hostler_model::value::Id,
        creation: hostler_model::value::Creation,
    },
    /// Unpack the image on standard input to standard output, for the agent
    #[cfg(feature = "agent")]
    ImageUnpacker { most_bytes: u64 },
    /// Be the first process of a lab's host
    #[cfg(feature = "agent")]
    LabInit {
        #[arg(long)]
        dir: PathBuf,
        host: String,
    },
    /// Keep a lab's operator on the guests' VLANs
    #[cfg(feature = "agent")]
    LabGateway,
}

impl InternalCommand {
    /// Parses the command line if its first word is exactly one of these commands.
    pub fn parse_if_named() -> Option<Self> {
        let first = std::env::args_os().nth(1)?;
        Self::has_subcommand(first.to_str()?).then(Self::parse)
    }
}

pub fn completion(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "hostler", &mut script);
    output::line(String::from_utf8_lossy(&script).trim_end())
}

pub fn man_pages(folder: &Path) -> anyhow::Result<()> {
    clap_mangen::generate_to(Cli::command(), folder)
        .with_context(|| format!("cannot write in {}", folder.display()))
}
