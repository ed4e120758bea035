//! Follows an adoption to its end, and clears away the VM of one that has failed.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use hostler_api::wire::{Collection, Deletion, Detail, NewAdoption, Outcome, Target};
use hostler_model::kinds::Kind;
use serde_json::Value;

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
    let Detail::Vm { adoption_failure: Some(why), .. } = view.detail else { return Err(error) };
    // The scheduler has deleted its volumes already.
    let nics = view.spec.get("nics").and_then(Value::as_array).into_iter().flatten();
    let nics = nics.filter_map(|nic| Some((Kind::Nic, nic.as_str()?.parse().ok()?)));
    let targets =
        nics.chain([(Kind::Vm, vm.name.clone().into())]).map(|(kind, name)| Target::Resource { kind, name });
    let deletion = Deletion { targets: targets.collect(), erase: None, now: false };
    changes::until_done(client, &client.delete(&deletion).await?.changes, timeout, frontend).await?;
    let said = format!("the domain was not adopted, and is as it was: {why}");
    if order.cancel { Ok(said) } else { bail!(said) }
}
