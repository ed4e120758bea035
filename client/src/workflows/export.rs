//! Copies a volume out of the cluster. Both ends sum what passes, and the copy counts only if the sums agree.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hostler_api::parcel::{self, Header, Sink, Verdict};
use hostler_api::wire::{Collection, Detail, ExportOptions, NewSnapshot, Phase};
use hostler_model::assigned::Verb;
use hostler_model::kinds::Kind;
use hostler_model::value::Name;

use super::snapshots;

use crate::error::cut_short;
use crate::{Client, Frontend};

/// How long the node has to take a snapshot, and to delete it.
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// The VM that is running on the volume.
async fn running_user(client: &Client, volume: &Name) -> Result<Option<Name>> {
    let Detail::Volume { vm: Some(vm), .. } =
        client.get(Collection::Resources(Kind::Volume), volume).await?.detail
    else {
        return Ok(None);
    };
    let is_running = matches!(
        client.get(Collection::Resources(Kind::Vm), &vm).await?.phase,
        Phase::Running | Phase::Paused
    );
    Ok(is_running.then_some(vm))
}

/// Returns the SHA-256 of the file. A running VM gets a snapshot for as long as it takes, unless one is named. It ends early
/// once `interrupted` does. After an error, what `sink` has been given is not a good copy.
pub async fn export(
    client: &Client,
    (volume, snapshot): (&Name, Option<&Name>),
    sink: Sink<'_>,
    interrupted: impl Future,
    frontend: &dyn Frontend,
) -> Result<String> {
    let copy = async |snapshot: Option<Name>| {
        tokio::select! {
            sum = receive(client, volume, ExportOptions { snapshot }, sink, frontend) => sum,
            _ = interrupted => Err(anyhow!("the export was interrupted")),
        }
    };
    let Some(vm) = running_user(client, volume).await?.filter(|_| snapshot.is_none()) else {
        return copy(snapshot.cloned()).await;
    };
    let options = NewSnapshot { name: None, description: format!("For an export of {volume:.200}.") };
    let name = client.create_snapshot(&vm, &options).await?.name;
    let done = |verb| snapshots::until_done(client, &vm, &name, verb, SNAPSHOT_TIMEOUT, frontend);
    let sum = async {
        done(Verb::Take).await?;
        copy(Some(name.clone())).await
    }
    .await;
    if let Err(error) = async {
        client.delete_snapshot(&vm, &name).await?;
        done(Verb::Delete).await
    }
    .await
    {
        frontend.say(&format!("warning: snapshot \"{name}\" of vm \"{vm}\" is left, so delete it: {error}"));
    }
    sum
}

async fn receive(
    client: &Client,
    volume: &Name,
    options: ExportOptions,
    sink: Sink<'_>,
    frontend: &dyn Frontend,
) -> Result<String> {
    let mut stream = client.export(volume, &options).await?;
    let receive = async {
        let Header { length } = parcel::hear(&mut stream).await?;
        let mut progress = frontend.follow_copy("exporting", length);
        let sum = parcel::copy(&mut stream, sink, length, |done| {
            progress(done);
            Ok(())
        })
        .await?;
        std::io::Result::Ok((sum, parcel::hear::<Verdict>(&mut stream).await?))
    };
    let (sum, verdict) = receive.await.map_err(cut_short).context("the export broke off")?;
    ensure!(
        verdict.map_err(|why| anyhow!(why))? == sum,
        "what arrived is not what the node sent; export it again"
    );
    Ok(sum)
}
