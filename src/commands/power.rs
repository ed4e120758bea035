//! `start`, `stop` and `restart`.

use std::time::Duration;

use anyhow::Result;
use hostler_api::wire::{Action, Outcome, PowerChange, Switch};
use hostler_client::workflows::changes;
use hostler_client::{parse_duration, paths};

use super::vm_choice::VmChoice;

use crate::terminal::Terminal;
use crate::terminal::output::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    vms: VmChoice,
    /// Cut the guest's power, in place of pressing its button; with `start`, boot a VM that a restore has doubted
    #[arg(long)]
    force: bool,
    /// Return only when the nodes have carried it out
    #[arg(long)]
    wait: bool,
    /// How long --wait waits; the work goes on afterwards
    #[arg(long, default_value = "5m", value_parser = parse_duration)]
    timeout: Duration,
    #[arg(short, long, ignore_case = true)]
    output: Option<Format>,
}

pub async fn run(action: Switch, args: &Args) -> Result<()> {
    let client = paths::client()?;
    let vms = args.vms.find(&client).await?;
    let mut outcome = Outcome::default();
    let mut printed = Ok(());
    for vm in vms {
        for change in client.power(&vm.id.parse()?, PowerChange { action, force: args.force }).await?.changes
        {
            let doing = match action {
                _ if change.action == Action::Unchanged => "unchanged",
                Switch::Start => "starting",
                Switch::Stop => "stopping",
                Switch::Restart => "restarting",
            };
            // A closed pipe must not leave the rest undone.
            printed = printed.and_then(|()| {
                args.output
                    .map_or_else(|| output::line(format_args!("vm/{} {doing}", change.name)), |_| Ok(()))
            });
            outcome.changes.push(change);
        }
    }
    if args.wait {
        changes::until_done(&client, &outcome.changes, args.timeout, &Terminal).await?;
    }
    args.output.map_or(printed, |format| output::formatted(format, &outcome))
}
