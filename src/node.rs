//! `node remove`.

use anyhow::Result;
use hostler_api::wire::RemovalOptions;
use hostler_model::value::Name;

use crate::output::{self, note};
use crate::paths;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take a node out of the cluster, and revoke its certificate
    Remove {
        /// Its name or id
        node: Name,
        /// Also forget its VMs and file volumes, for a host that is gone for good
        #[arg(long)]
        force: bool,
    },
}

pub async fn run(command: &Command) -> Result<()> {
    let Command::Remove { node, force } = command;
    let outcome = paths::client()?.remove_node(node, RemovalOptions { force: *force }).await?;
    if !outcome.changes.is_empty() {
        note("Nothing on that host was stopped or erased. If it still runs, shut it down.");
    }
    for change in &outcome.changes {
        output::line(format_args!("{}/{} forgotten", change.kind, change.name))?;
    }
    output::line(format_args!("node/{node} removed"))
}
