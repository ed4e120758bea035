//! Passes a file from a page to a node. Nothing is stored on the way.

use axum::Extension;
use axum::body::Body;
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode, header};
use futures_util::TryStreamExt;
use hostler_api::parcel::{self, Sink};
use hostler_api::wire::{ErrorCode, Scope};
use hostler_client::Stream;
use hostler_client::error::cut_short;
use hostler_model::value::Name;
use tokio_util::io::StreamReader;

use crate::guard::text;
use crate::refusal::Refusal;
use crate::session::Visitor;

async fn pass_on(headers: &HeaderMap, body: Body, to_node: Stream) -> Result<StatusCode, Refusal> {
    let length = text(headers, header::CONTENT_LENGTH).and_then(|length| length.parse().ok());
    let length = length.ok_or_else(|| Refusal::invalid("an upload needs a Content-Length"))?;
    let mut file = StreamReader::new(body.into_data_stream().map_err(std::io::Error::other));
    let fill = async |to_node: &mut tokio::io::WriteHalf<Stream>| {
        parcel::copy(&mut file, Sink::Plain(to_node), length, |_| Ok(())).await.map(Ok)
    };
    match parcel::deliver(to_node, length, fill).await.map_err(|error| cut_short(error).to_string()).flatten()
    {
        Ok(_) => Ok(StatusCode::NO_CONTENT),
        Err(why) => Err(Refusal::new(ErrorCode::Refused, format!("the upload has failed: {why}"))),
    }
}

/// The node takes the file only if it has the SHA-256 that the volume's `image` states.
pub async fn import(
    Extension(visitor): Extension<Visitor>,
    Path(volume): Path<Name>,
    Query(scope): Query<Scope>,
    headers: HeaderMap,
    body: Body,
) -> Result<StatusCode, Refusal> {
    pass_on(&headers, body, visitor.client.in_project(scope.project.as_ref()).import(&volume).await?).await
}

pub async fn iso(
    Extension(visitor): Extension<Visitor>,
    Path((node, file)): Path<(Name, String)>,
    headers: HeaderMap,
    body: Body,
) -> Result<StatusCode, Refusal> {
    pass_on(&headers, body, visitor.client.upload_iso(&node, &file).await?).await
}
