//! `import`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use hostler_client::workflows::appliance::{Appliance, Choices};
use hostler_client::{connect, parse_duration};
use hostler_model::value::Name;

use super::names::{NETWORK, NameArg, SHARE};
use crate::terminal::Terminal;
use crate::terminal::output::{self, Format, note};

#[derive(clap::Args)]
pub struct Args {
    /// An OVA, as VMware and VirtualBox export it
    file: PathBuf,
    /// The new VM's name; the default is the one in the file
    #[arg(long)]
    name: Option<Name>,
    /// The network of every NIC; repeat it to give one for each. The default is the name in the file
    #[arg(long, name_of = NETWORK)]
    network: Vec<Name>,
    /// Put its disks on this share
    #[arg(long, name_of = SHARE)]
    share: Option<Name>,
    /// Do not start it
    #[arg(long)]
    stopped: bool,
    /// Only print the request
    #[arg(long)]
    dry_run: bool,
    /// How long the node has to make the VM, once it has the disks
    #[arg(long, default_value = "2h", value_parser = parse_duration)]
    timeout: Duration,
    #[arg(short, long, default_value = "yaml")]
    output: Format,
}

pub async fn run(args: &Args) -> Result<()> {
    let choices = Choices {
        name: args.name.as_ref(),
        networks: &args.network,
        share: args.share.as_ref(),
        is_stopped: args.stopped,
    };
    let client = (!args.dry_run).then(connect).transpose()?;
    let mut appliance = Appliance::open(&args.file, &choices, &Terminal).await?;
    output::formatted(args.output, &appliance.request)?;
    if let Some(client) = client {
        appliance.import(&client, args.timeout, &Terminal).await?;
        note(format_args!("vm/{} imported", appliance.name));
    }
    Ok(())
}
