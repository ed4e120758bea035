//! Follows an adoption to its end, and clears away the VM of one that has failed.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use hostler_api::wire::{Collection, Deletion, Detail, Erasure, NewAdoption, Outcome, Target};
use hostler_model::kinds::Kind;

use super::changes;
use crate::{Client, Frontend};

/// Returns what to tell the user.
pub async fn until_done(
    client: &Client,
    order: &NewAdoption,
    begun: &Outcome,
    timeout: Duration,
    frontend: &dyn Frontend,
) -> Result<String> {
    let vms = Collection::Resources(Kind::Vm);
    let vm =
        begun.changes.iter().find(|change| change.kind == vms).context("the scheduler has named no VM")?;
    let Err(error) = changes::until_done(client, std::slice::from_ref(vm), timeout, frontend).await else {
        if order.cancel {
            bail!("it was too late to call it off: vm \"{}\" has been adopted", vm.name);
        }
        return Ok(format!("vm/{} adopted", vm.name));
    };
    let Ok(view) = client.get(vms, &vm.name).await else { return Err(error) };
    let (Detail::Vm { adoption_failure: Some(why), .. }, Some(id)) = (view.detail, view.request) else {
        return Err(error);
    };
    let deletion =
        Deletion { targets: vec![Target::Request { id }], erase: Some(Erasure::ANY.to_owned()), now: true };
    changes::until_done(client, &client.delete(&deletion).await?.changes, timeout, frontend).await?;
    let said = format!("the domain was not adopted, and is as it was: {why}");
    if order.cancel { Ok(said) } else { bail!(said) }
}
