//! `start`, `stop`, `restart`, `pause` and `resume`.

use std::time::Duration;

use anyhow::Result;
use hostler_api::wire::{Action, Outcome, PowerChange, Switch};
use hostler_client::parse_duration;
use hostler_client::workflows::changes;

use super::vm_choice::VmChoice;

use crate::terminal::Terminal;
use crate::terminal::output::{self, Format};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    change: ChangeArgs,
    /// Cut the guest's power, in place of pressing its button; with `start`, boot a VM that a restore has doubted
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub struct ChangeArgs {
    #[command(flatten)]
    vms: VmChoice,
    /// Return only when the nodes have carried it out
    #[arg(long)]
    wait: bool,
    /// How long --wait waits; the work goes on afterwards
    #[arg(long, default_value = "5m", value_parser = parse_duration)]
    timeout: Duration,
    #[arg(short, long)]
    output: Option<Format>,
}

pub async fn run(action: Switch, args: &Args) -> Result<()> {
    switch(PowerChange { action, force: args.force }, &args.change).await
}

pub async fn pause_or_resume(action: Switch, args: &ChangeArgs) -> Result<()> {
    switch(PowerChange { action, force: false }, args).await
}

async fn switch(order: PowerChange, args: &ChangeArgs) -> Result<()> {
    let vms = args.vms.find().await?;
    let mut outcome = Outcome::default();
    let mut printed = Ok(());
    for (client, vm) in &vms {
        for change in client.power(&vm.id.parse()?, order).await?.changes {
            let doing = match order.action {
                _ if change.action == Action::Unchanged => "unchanged",
                Switch::Start => "starting",
                Switch::Stop => "stopping",
                Switch::Restart => "restarting",
                Switch::Pause => "pausing",
                Switch::Resume => "resuming",
            };
            // A closed pipe must not leave the rest undone.
            printed = printed.and_then(|()| {
                args.output
                    .map_or_else(|| output::line(format_args!("vm/{} {doing}", change.name)), |_| Ok(()))
            });
            outcome.changes.push(change);
        }
    }
    if let Some((client, _)) = vms.first().filter(|_| args.wait) {
        changes::until_done(client, &outcome.changes, args.timeout, &Terminal).await?;
    }
    args.output.map_or(printed, |format| output::formatted(format, &outcome))
}
