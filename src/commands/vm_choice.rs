//! The arguments with which a command chooses VMs.

use anyhow::Result;
use hostler_api::wire::{Collection, View};
use hostler_client::Client;
use hostler_client::error::bad_input;
use hostler_model::kinds::Kind;
use hostler_model::placement::Selector;
use hostler_model::value::Name;

use super::names::{NameArg, VM};
use super::span::Span;
use super::targets;
use crate::terminal::output::note;

#[derive(clap::Args)]
pub struct VmChoice {
    /// Names or ids
    #[arg(value_name = "VM", required_unless_present = "selector", name_of = VM)]
    names: Vec<Name>,
    /// Choose the VMs with these labels, such as `tier=web,zone in (a,b)`
    #[arg(short = 'l', long, conflicts_with = "names")]
    selector: Option<Selector>,
    #[command(flatten)]
    span: Span,
}

impl VmChoice {
    /// Each VM, with a client for its project. All are found before any is changed, so that a slip in one name changes none.
    pub async fn find(&self) -> Result<Vec<(Client, View)>> {
        if self.span.all_projects && !self.names.is_empty() {
            return Err(bad_input(
                "with -A, a name could stand for VMs of several projects; use --project, or -l",
            ));
        }
        let client = self.span.connect()?;
        let vms =
            targets::fetch(&client, Collection::Resources(Kind::Vm), &self.names, self.selector.as_ref())
                .await?;
        if vms.is_empty() {
            note("No vms match.");
        }
        Ok(vms.into_iter().map(|vm| (client.in_project(vm.project.as_ref()), vm)).collect())
    }
}
