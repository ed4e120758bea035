//! Copies a volume out of the cluster. Both ends sum what passes, and the copy counts only if the sums agree.

use anyhow::{Context, Result, anyhow, ensure};
use hostler_api::parcel::{self, Header, Sink, Verdict};
use hostler_model::value::Name;

use crate::error::cut_short;
use crate::{Client, Frontend};

/// Returns the SHA-256 of the volume's file. After an error, what `sink` has been given is not a good copy.
pub async fn export(
    client: &Client,
    volume: &Name,
    sink: Sink<'_>,
    frontend: &dyn Frontend,
) -> Result<String> {
    let mut stream = client.export(volume).await?;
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
