//! `adopt`.

use std::time::Duration;

use anyhow::Result;
use hostler_api::wire::NewAdoption;
use hostler_client::workflows::adoption;
use hostler_client::{connect, parse_duration};
use hostler_model::value::{Name, Reference};

use super::names::{NETWORK, NODE, NameArg, SHARE};
use crate::terminal::Terminal;
use crate::terminal::output::{self, Format, note};

#[derive(clap::Args)]
pub struct Args {
    /// The node that has the domain
    #[arg(reference_to = NODE)]
    node: Reference,
    /// The domain's name or UUID, as `virsh list --all` shows it
    domain: String,
    /// The VM's name; the default is the domain's
    #[arg(long)]
    name: Option<Name>,
    /// The network of every NIC; repeat it to give one for each. The default is a flat network on each NIC's bridge
    #[arg(long, name_of = NETWORK)]
    network: Vec<Name>,
    /// Put its disks on this share
    #[arg(long, name_of = SHARE)]
    share: Option<Name>,
    /// Only print the request, and what would change
    #[arg(long)]
    dry_run: bool,
    /// Call off its adoption, and leave the domain as it was
    #[arg(long, conflicts_with_all = ["dry_run", "name", "network", "share"])]
    cancel: bool,
    /// Return once the scheduler has accepted it
    #[arg(long)]
    no_wait: bool,
    /// How long to wait for the copies of its disks; the work goes on afterwards
    #[arg(long, default_value = "24h", value_parser = parse_duration)]
    timeout: Duration,
    #[arg(short, long, default_value = "yaml")]
    output: Format,
}

pub async fn run(args: &Args) -> Result<()> {
    let client = connect()?;
    let order = NewAdoption {
        node: args.node.clone(),
        domain: args.domain.clone(),
        name: args.name.clone(),
        networks: args.network.clone(),
        share: args.share.clone(),
        dry_run: args.dry_run,
        cancel: args.cancel,
    };
    let begun = client.adopt(&order).await?;
    begun.outcome.notes.iter().for_each(note);
    if !begun.request.is_null() {
        output::formatted(args.output, &begun.request)?;
    }
    if !(args.dry_run || args.no_wait) {
        note(adoption::until_done(&client, &order, &begun.outcome, args.timeout, &Terminal).await?);
    }
    Ok(())
}
