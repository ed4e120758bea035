//! The command line. Each group's arguments are beside its code.

use std::time::Duration;

use clap::{Parser, Subcommand};

use crate::{apply, input, look, node, token};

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
    /// Delete what a request file lists, or resources by name
    Delete(apply::DeleteArgs),
    /// List vms, volumes, nics, networks, shares, nodes or requests
    Get(look::GetArgs),
    /// Show one resource, node or request in full
    Describe(look::DescribeArgs),
    /// Check a request file, without a cluster
    Validate(input::ValidateArgs),
    /// Print the JSON Schema of a request
    Schema,
    /// Manage nodes
    #[command(subcommand)]
    Node(node::Command),
    /// Manage the tokens that let hosts join
    #[command(subcommand)]
    Token(token::Command),
    /// Make this host a node of a cluster
    #[cfg(feature = "agent")]
    Join(crate::join::Args),
    /// Run the scheduler; an empty state folder becomes a new cluster
    Scheduler,
    /// Run this node's agent
    #[cfg(feature = "agent")]
    Agent,
    /// Run a throwaway cluster on this machine
    #[cfg(feature = "agent")]
    #[command(subcommand)]
    Lab(crate::lab::Command),
}

/// Reads `90s`, `5m` or `1h30m`. The bound keeps every deadline within what a clock can hold.
pub fn duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);
    match humantime::parse_duration(&text.to_ascii_lowercase()) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err("the limit is 100 years".to_owned()),
        Err(_) => Err("write a duration with a unit, such as 90s, 5m or 24h".to_owned()),
    }
}
