//! The arguments with which a command chooses VMs.

use anyhow::Result;
use hostler_api::wire::{Collection, View};
use hostler_client::Client;
use hostler_model::kinds::Kind;
use hostler_model::placement::Selector;
use hostler_model::value::Name;

use crate::terminal::output::note;

#[derive(clap::Args)]
pub struct VmChoice {
    /// Names or ids
    #[arg(value_name = "VM", required_unless_present = "selector")]
    names: Vec<Name>,
    /// Choose the VMs with these labels, such as `tier=web,zone in (a,b)`
    #[arg(short = 'l', long, conflicts_with = "names")]
    selector: Option<Selector>,
}

impl VmChoice {
    /// All are found before any is changed, so that a slip in one name changes none.
    pub async fn find(&self, client: &Client) -> Result<Vec<View>> {
        let kind = Collection::Resources(Kind::Vm);
        let mut vms = if self.selector.is_some() {
            client.select(kind, self.selector.as_ref()).await?
        } else {
            Vec::new()
        };
        for name in &self.names {
            let vm = client.get(kind, name).await?;
            vms.extend(vms.iter().all(|other| other.id != vm.id).then_some(vm));
        }
        if vms.is_empty() {
            note("No vms match.");
        }
        Ok(vms)
    }
}
