//! `start`, `stop` and `restart`.

use std::time::Duration;

use anyhow::Result;
use hostler_api::wire::{Action, Collection, Outcome, PowerChange, Switch};
use hostler_client::workflows::changes;
use hostler_client::{parse_duration, paths};
use hostler_model::kinds::Kind;
use hostler_model::placement::Selector;
use hostler_model::value::Name;

use crate::terminal::Terminal;
use crate::terminal::output::{self, Format, note};

#[derive(clap::Args)]
pub struct Args {
    /// Names or ids
    #[arg(value_name = "VM", required_unless_present = "selector")]
    names: Vec<Name>,
    /// Choose the VMs with these labels, such as `tier=web,zone in (a,b)`
    #[arg(short = 'l', long, conflicts_with = "names")]
    selector: Option<Selector>,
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
    let (client, kind) = (paths::client()?, Collection::Resources(Kind::Vm));
    // All are found first, so that a slip in one name changes none.
    let mut vms =
        if args.selector.is_some() { client.select(kind, args.selector.as_ref()).await? } else { Vec::new() };
    for name in &args.names {
        let vm = client.get(kind, name).await?;
        vms.extend(vms.iter().all(|other| other.id != vm.id).then_some(vm));
    }
    if vms.is_empty() {
        note("No vms match.");
    }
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
