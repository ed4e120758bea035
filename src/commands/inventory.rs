//! `inventory`.

use anyhow::Result;
use hostler_api::wire::Collection;
use hostler_client::workflows::inventory::Inventory;
use hostler_model::kinds::Kind;
use hostler_model::placement::Selector;
use hostler_model::value::Name;

use super::names::{NETWORK, NameArg, VM};
use super::span::Span;
use crate::terminal::output;

#[derive(clap::Args)]
pub struct Args {
    /// Print every group and host; this is the default
    #[arg(long)]
    list: bool,
    /// Print one host's variables
    #[arg(long, value_name = "VM", conflicts_with = "list", name_of = VM)]
    host: Option<Name>,
    /// Reach each VM by its address on this network, and leave out those that are not on it
    #[arg(long, alias = "management-network", env = "HOSTLER_INVENTORY_NETWORK", name_of = NETWORK)]
    network: Option<Name>,
    /// Only the VMs with these labels, such as `tier=web,zone in (a,b)`
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    #[command(flatten)]
    span: Span,
}

pub async fn run(args: &Args) -> Result<()> {
    let client = args.span.connect()?;
    let vms = client.select(Collection::Resources(Kind::Vm), args.selector.as_ref()).await?;
    let inventory = Inventory::of(&client, &vms, args.network.as_ref()).await?;
    match &args.host {
        Some(host) => output::json(&inventory.variables_of(host)),
        None => output::json(&inventory.listed()),
    }
}
