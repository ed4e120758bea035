//! The command line. Each group's arguments are beside its code.

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::ArgValueCompleter;
use hostler_client::ContextName;
use hostler_model::value::ProjectName;

use crate::commands::names::{NameArg, PROJECT, without_kind};
use crate::commands::{
    adopt, apply, backup, clone, completion, console, context, describe, edit, events, exec, export, get,
    import, inventory, label, moves, node, plan, power, run, snapshot, ssh, token, top, trash, upgrade, user,
    validate, version, volume, wait,
};

/// Runs virtual machines on a fleet of Linux hypervisors.
#[derive(Parser)]
#[command(
    name = "hostler",
    version,
    after_help = "HOSTLER_CONFIG or a context names the client's configuration. On the scheduler's host, root needs none.\n\
                  Exit status: 0 for success, 1 for a failed operation, 2 for bad input."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// The project that the command is about. The default is HOSTLER_PROJECT, or else that of the configuration
    #[arg(long, global = true, alias = "namespace", help_heading = "Global options", completed_by = PROJECT)]
    #[arg(value_parser = |text: &str| without_kind(PROJECT, text).parse::<ProjectName>())]
    pub project: Option<ProjectName>,
    /// The context to use, in place of the current one
    #[arg(long, global = true, help_heading = "Global options", add = ArgValueCompleter::new(completion::contexts))]
    pub context: Option<ContextName>,
    /// Print tables without their headings
    #[arg(long, global = true, help_heading = "Global options")]
    pub no_headers: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Create or update what a request file lists
    Apply(apply::ApplyArgs),
    /// Show what applying a request file, or losing a node, would do
    Plan(plan::Args),
    /// Show how request files differ from the cluster, and exit with 1 if they do
    Diff(plan::DiffArgs),
    /// Delete what a request file lists, or resources by name
    Delete(apply::DeleteArgs),
    /// Bring a deleted volume back from the trash
    #[command(subcommand)]
    Undelete(trash::Undelete),
    /// List or erase the deleted volumes that are still kept
    #[command(subcommand)]
    Trash(trash::Command),
    /// List vms, volumes, nics, networks, nodes, requests, projects, snapshots, images, events, users and more, or `all`
    Get(get::Args),
    /// Show resources, nodes or requests in full
    Describe(describe::Args),
    /// Show the CPU, memory, disk and network that vms or nodes really use
    Top(top::Args),
    /// Wait until resources are in a phase, have settled, or are gone
    Wait(wait::Args),
    /// Change a resource in your editor
    Edit(edit::Args),
    /// Set or remove the labels of resources or nodes
    Label(label::Args),
    /// Print a request as a file that applies as no change
    Export(export::Args),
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
    /// Make the CPUs of VMs stand still; the guests keep their memory
    Pause(power::ChangeArgs),
    /// Let paused VMs go on
    Resume(power::ChangeArgs),
    /// Move VMs to the newest virtual hardware
    #[command(subcommand)]
    Upgrade(upgrade::Command),
    /// Run a command in a VM through its guest agent, and exit as that does
    Exec(exec::Args),
    /// Log in to a VM with ssh, through its node if it is on a NAT network
    Ssh(ssh::SshArgs),
    /// Reach a TCP port of a VM on a NAT network, through its node
    Tunnel(ssh::TunnelArgs),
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
    /// Upload, list and delete the ISOs that VMs install from
    #[command(subcommand, alias = "isos")]
    Iso(crate::commands::iso::Command),
    /// Ask whether a connection would pass the firewalls
    #[command(subcommand, alias = "firewalls")]
    Firewall(crate::commands::firewall::Command),
    /// Make new VMs with copies of a VM's disks, and identities of their own
    Clone(clone::Args),
    /// Make a VM, with its disks, from an OVA
    Import(import::Args),
    /// Take over a libvirt domain of a node, without restarting it
    Adopt(adopt::Args),
    /// Serve the web console on this machine, and print a link that signs in as you
    Web(crate::commands::web::Args),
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
    /// Move the fewest VMs that even out the nodes' reserved and real load
    Rebalance(moves::RebalanceArgs),
    /// Run a runbook: requests, HTTP calls, programs and files, each with the results of those before
    Run(run::Args),
    /// Print the VMs as an inventory for Ansible
    Inventory(inventory::Args),
    /// Manage nodes
    #[command(subcommand)]
    Node(node::Command),
    /// Cordon a node, and move its VMs and file volumes to others
    Drain(moves::DrainArgs),
    /// Keep new work off nodes; what is there stays
    Cordon(node::CordonArgs),
    /// Let nodes take new work again, and end their drains
    Uncordon(node::CordonArgs),
    /// Set the taints of nodes with KEY[=VALUE]:EFFECT, and remove them with KEY:EFFECT- or KEY-
    Taint(node::MarkArgs),
    /// Keep the configurations of several clusters, and choose one
    #[command(subcommand, alias = "contexts")]
    Context(context::Command),
    /// Show the releases of this client and of the scheduler, and who you are there
    Version(version::Args),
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
    /// Run etcd as a member, on a promoted node
    EtcdMember,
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

pub fn is_command(word: &str) -> bool {
    Command::has_subcommand(word)
}

pub fn man_pages(folder: &Path) -> anyhow::Result<()> {
    clap_mangen::generate_to(Cli::command(), folder)
        .with_context(|| format!("cannot write in {}", folder.display()))
}
