//! Passes a file from a page to the node of the volume that waits for it. Nothing is stored on the way.

use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode, header};
use futures_util::TryStreamExt;
use hostler_api::parcel::{self, Header, Sink, Verdict};
use hostler_api::wire::{ErrorCode, Scope};
use hostler_client::error::cut_short;
use hostler_model::value::Name;
use tokio_util::io::StreamReader;

use crate::State;
use crate::refusal::Refusal;

/// The node takes the file only if it has the SHA-256 that the volume's `image` states.
pub async fn import(
    console: State,
    Path(volume): Path<Name>,
    Query(scope): Query<Scope>,
    headers: HeaderMap,
    body: Body,
) -> Result<StatusCode, Refusal> {
    let length = headers.get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    let length = length.ok_or_else(|| Refusal::invalid("an upload needs a Content-Length"))?;
    let stream = console.client.in_project(scope.project.as_ref()).import(&volume).await?;
    let (mut from_node, mut to_node) = tokio::io::split(stream);
    let mut file = StreamReader::new(body.into_data_stream().map_err(std::io::Error::other));
    let send = async {
        parcel::say(&mut to_node, &Header { length }).await?;
        let sum = parcel::copy(&mut file, Sink::Plain(&mut to_node), length, |_| Ok(())).await?;
        parcel::say(&mut to_node, &Verdict::Ok(sum)).await?;
        std::future::pending().await
    };
    // The node's verdict may come early, as when its disk is full.
    let verdict = tokio::select! {
        biased;
        verdict = parcel::hear::<Verdict>(&mut from_node) => verdict,
        broken = send => broken,
    };
    match verdict.map_err(|error| cut_short(error).to_string()).flatten() {
        Ok(_) => Ok(StatusCode::NO_CONTENT),
        Err(why) => Err(Refusal::new(
            ErrorCode::Refused,
            format!("the upload broke off: {why}; try again, or delete the volume"),
        )),
    }
}
