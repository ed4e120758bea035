//! The routes that only look.

use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::Path;
use axum::http::{Uri, header};
use axum::response::{IntoResponse, Response};
use hostler_api::wire::{
    Collection, ErrorCode, EventOptions, EventView, ListOptions, Progress, ProgressQuery, View,
};
use hostler_model::value::Name;

use super::{Refusal, Reply, State, Who, cut, page, page_size, read_json, read_query, read_word};
use crate::authorize::Object;
use crate::records::{Event, EventEntry};
use crate::view::{Metrics, rfc3339};

const PROGRESS_WAIT: Duration = Duration::from_secs(20);
/// Several of the largest requests.
const MOST_IDS: usize = 50_000;
/// A page of events ends with the number that takes it past this many rows.
const MOST_EVENT_ROWS: usize = 20_000;
const READY_WITHIN: Duration = Duration::from_secs(5);

pub(super) async fn list(
    service: State,
    who: Who,
    collection: Collection,
    uri: Uri,
) -> Result<Response, Refusal> {
    let ListOptions { selector, limit, after } = read_query(&uri)?;
    let selector = selector.as_deref().map(read_word).transpose()?.unwrap_or_default();
    let size = page_size(limit);
    let after: Option<Name> = after.as_deref().map(read_word).transpose()?;
    let views = service
        .state_thread
        .run(move |core| Ok(core.viewer(&who).list(collection, &selector, after.as_ref(), size + 1)))
        .await?;
    Ok(cut(&uri, views, size, |view| view.name.to_string()))
}

pub(super) async fn get(
    service: State,
    who: Who,
    collection: Collection,
    Path(name): Path<String>,
) -> Reply<View> {
    let name: Name = read_word(&name)?;
    Ok(Json(service.state_thread.run(move |core| core.viewer(&who).get(collection, &name)).await?))
}

pub(super) async fn progress(service: State, who: Who, body: Body) -> Reply<Progress> {
    let mut query: ProgressQuery = read_json(body).await?;
    if query.ids.len() > MOST_IDS {
        return Err(Refusal::new(ErrorCode::TooLarge, format!("this is past the limit of {MOST_IDS} ids")));
    }
    let mut listed = std::collections::HashSet::new();
    query.ids.retain(|id| listed.insert(*id));
    if let Some(seen) = query.seen {
        let mut version = service.state_thread.run(|core| Ok(core.watch_version())).await?;
        let changed = async { version.wait_for(|version| *version != seen).await.is_ok() };
        let _unchanged = tokio::time::timeout(PROGRESS_WAIT, changed).await;
    }
    let job = service.state_thread.run(move |core| {
        let (viewer, version) = (core.viewer(&who), *core.watch_version().borrow());
        let resources = query.ids.iter().filter_map(|id| viewer.by_id(*id)).collect();
        Ok(Progress { version, resources, jobs: query.ids.iter().filter_map(|id| viewer.job(*id)).collect() })
    });
    Ok(Json(job.await?))
}

pub(super) async fn events(service: State, who: Who, uri: Uri) -> Result<Response, Refusal> {
    let EventOptions { object, after, limit } = read_query(&uri)?;
    let job = service.state_thread.run(move |core| {
        let is_meant = |own: &&String| {
            object.as_deref().is_none_or(|object| *own == object || own.split('/').next() == Some(object))
        };
        let rows = |event: &Event| {
            let rows = event.entries.iter().flat_map(|EventEntry { action, objects, message }| {
                objects.iter().filter(is_meant).map(|object| EventView {
                    number: event.number,
                    time: rfc3339(event.at),
                    actor: event.actor.clone(),
                    action: action.clone(),
                    object: object.clone(),
                    message: message.clone(),
                })
            });
            Some(rows.collect::<Vec<_>>()).filter(|rows| !rows.is_empty())
        };
        let viewer = core.viewer(&who);
        let visible = core.cluster.events_after(after).filter(|event| viewer.may_see(Object::Event(event)));
        let mut matching = visible.filter_map(rows);
        let mut rows = Vec::new();
        for of_one_number in matching.by_ref().take(page_size(limit)) {
            rows.extend(of_one_number);
            if rows.len() >= MOST_EVENT_ROWS {
                break;
            }
        }
        let next = rows.last().filter(|_| matching.next().is_some()).map(|last| last.number.to_string());
        Ok((rows, next))
    });
    let (rows, next) = job.await?;
    Ok(page(&uri, rows, next))
}

pub(super) async fn openapi() -> Json<serde_json::Value> {
    Json(super::openapi())
}

pub(super) async fn metrics(service: State, who: Who, uri: Uri) -> Result<Response, Refusal> {
    let mut metrics =
        match service.state_thread.run(move |core| Ok(core.viewer(&who).metrics(&core.tallies))).await {
            // Prometheus scrapes each scheduler, and one that stands by is well.
            Err(error) if error.code == ErrorCode::NotLeader && uri.path() == "/metrics" => {
                return Ok(
                    ([(header::CONTENT_TYPE, Metrics::MEDIA_TYPE)], Metrics::STANDING_BY).into_response()
                );
            }
            metrics => metrics?,
        };
    metrics.certificates.extend(service.authority.expiries().map(|(kind, end)| (kind, kind.to_owned(), end)));
    let text = tokio::task::spawn_blocking(move || metrics.into_text()).await.ok().and_then(Result::ok);
    let text = text.ok_or_else(|| Refusal::new(ErrorCode::Other, "the metrics could not be written"))?;
    Ok(([(header::CONTENT_TYPE, Metrics::MEDIA_TYPE)], text).into_response())
}

pub(super) async fn health() -> &'static str {
    "ok\n"
}

pub(super) async fn leader(service: State) -> Result<&'static str, Refusal> {
    Ok(service.state_thread.leads().map(|()| "ok\n")?)
}

/// It says no more than yes or no, since anyone may ask.
pub(super) async fn readiness(service: State) -> Result<&'static str, Refusal> {
    match tokio::time::timeout(
        READY_WITHIN,
        service.state_thread.run(|core| Ok(!core.has_last_commit_failed)),
    )
    .await
    {
        Ok(Ok(true)) => Ok("ok\n"),
        Ok(Err(error)) if error.code == ErrorCode::NotLeader => Err(error.into()),
        _ => {
            Err(Refusal::new(ErrorCode::Unavailable, "the store is failing or slow; see the scheduler's log"))
        }
    }
}
