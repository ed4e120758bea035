//! Passes a page's call on to the scheduler. Nothing of the browser's goes with it but its path, its query and its body.

use axum::Extension;
use axum::body::Body;
use axum::extract::Request;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use hostler_api::wire::ErrorCode;
use hostler_model::limits;

use crate::refusal::Refusal;
use crate::session::Visitor;

pub async fn forward(Extension(visitor): Extension<Visitor>, request: Request) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let body = axum::body::to_bytes(body, limits::BYTES).await.map_err(|_| {
        Refusal::new(
            ErrorCode::TooLarge,
            format!("the body is cut short, or past the limit of {} MiB", limits::BYTES >> 20),
        )
    })?;
    let path = head.uri.path().strip_prefix("/v1/").unwrap_or_default();
    let answer =
        visitor.client.forward(head.method, path, head.uri.query().unwrap_or_default(), body.into()).await?;
    let kept = [header::CONTENT_TYPE, header::LINK]
        .map(|name| answer.headers().get(&name).map(|value| [(name, value.clone())]));
    let [media_type, link] = kept;
    let pieces = futures_util::stream::try_unfold(answer, async |mut answer| {
        answer.chunk().await.map(|piece| piece.map(|piece| (piece, answer)))
    });
    Ok((media_type, link, Body::from_stream(pieces)).into_response())
}
