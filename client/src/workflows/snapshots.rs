//! Follows the work on a snapshot until its node has done it.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use hostler_api::wire::{Collection, Phase, SnapshotView};
use hostler_model::assigned::Verb;
use hostler_model::kinds::Kind;
use hostler_model::value::Name;

use super::Watch;
use crate::mask::one_line;
use crate::{Client, Frontend};

pub fn past_tense(verb: Verb) -> &'static str {
    match verb {
        Verb::Take => "created",
        Verb::Revert => "reverted",
        Verb::Delete => "deleted",
    }
}

/// A revert restarts a running VM, so it is done only when the VM is as it should be again.
pub async fn until_done(
    client: &Client,
    vm: &Name,
    name: &Name,
    verb: Verb,
    timeout: Duration,
    frontend: &dyn Frontend,
) -> Result<()> {
    let id = client.get(Collection::Resources(Kind::Vm), vm).await?.id.parse()?;
    let restarts = verb == Verb::Revert;
    let mut watch = Watch::new(client, vec![id], Some(timeout));
    let mut said = String::new();
    loop {
        let views = watch.next(|text| frontend.say(text)).await?;
        let views = views.with_context(|| format!("timed out, and the work goes on: {said}"))?;
        let view = views.get(&id).context("the VM was deleted meanwhile")?;
        let snapshot = client.snapshots(vm).await?.into_iter().find(|snapshot| snapshot.name == *name);
        match snapshot {
            _ if restarts && view.current && view.phase == Phase::Failed => {
                bail!("vm \"{vm}\" has failed: {}", view.message)
            }
            _ if restarts && !view.settled => {}
            Some(SnapshotView { phase: Phase::Creating | Phase::Deleting, .. }) => {}
            Some(SnapshotView { message, .. }) if !message.is_empty() => {
                bail!("snapshot \"{name}\" was not {}: {message}", past_tense(verb))
            }
            _ => return Ok(()),
        }
        if said != view.message && !view.message.is_empty() {
            said.clone_from(&view.message);
            frontend.say(&format!("vm/{}: {}", view.name, one_line(&said)));
        }
    }
}
