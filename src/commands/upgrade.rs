//! `upgrade vm`.

use anyhow::Result;
use hostler_api::wire::{Action, Outcome};

use super::vm_choice::VmChoice;
use crate::terminal::output::{self, Format, note};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Give VMs the machine type, the devices and the default CPU that a new VM gets. Each has them from its next start
    #[command(alias = "vms")]
    Vm {
        #[command(flatten)]
        vms: VmChoice,
        #[arg(short, long)]
        output: Option<Format>,
    },
}

pub async fn run(Command::Vm { vms, output: format }: &Command) -> Result<()> {
    let mut all = Outcome::default();
    for (client, vm) in vms.find().await? {
        let outcome = client.upgrade(&vm.id.parse()?).await?;
        for text in &outcome.notes {
            note(format_args!("note: {text}"));
        }
        all.changes.extend(outcome.changes);
        all.notes.extend(outcome.notes);
    }
    if let Some(format) = format {
        return output::formatted(*format, &all);
    }
    all.changes.iter().try_for_each(|change| {
        let done = if change.action == Action::Unchanged { "unchanged" } else { "upgraded" };
        output::line(format_args!("vm/{} {done}", change.name))
    })
}
