//! The routes that only look.

use std::time::Duration;

use axum::body::Body;
use axum::extract::Path;
use axum::http::{Uri, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use hostler_api::wire::{
    CallerView, Collection, ErrorCode, EventOptions, FirewallAnswer, FirewallQuestion, Progress,
    ProgressQuery, View,
};
use hostler_model::value::Name;

use super::lists::VIEWS_PER_JOB;
use super::{Refusal, Reply, State, Who, aside, page, page_size, read_json, read_query, read_word};
use crate::authorize::Rights;
use crate::view::Metrics;

const PROGRESS_WAIT: Duration = Duration::from_secs(20);
/// Several of the largest requests.
const MOST_IDS: usize = 50_000;
/// A page of events ends with the number that takes it past this many rows.
const MOST_EVENT_ROWS: usize = 20_000;
const READY_WITHIN: Duration = Duration::from_secs(5);

pub(super) async fn whoami(Extension(caller): Who) -> Reply<CallerView> {
    let (Rights::Role(role) | Rights::Confined(role)) = caller.rights else {
        return Err(Refusal::new(ErrorCode::Forbidden, "a node's certificate cannot do this"));
    };
    let project = caller.is_confined().then(|| caller.project.clone());
    Ok(Json(CallerView { name: caller.name, role, project, version: env!("CARGO_PKG_VERSION").to_owned() }))
}

pub(super) async fn check_firewalls(service: State, who: Who, uri: Uri) -> Reply<FirewallAnswer> {
    let question: FirewallQuestion = read_query(&uri)?;
    Ok(Json(service.view(&who, move |viewer| viewer.check_firewalls(&question)).await?))
}

pub(super) async fn export(service: State, who: Who, Path(name): Path<String>) -> Reply<serde_json::Value> {
    let name: Name = read_word(&name)?;
    let request = service.view(&who, move |viewer| viewer.stated_request(&name)).await?;
    Ok(Json(aside(move || hostler_model::request::export(&request)).await?))
}

pub(super) async fn get(
    service: State,
    who: Who,
    collection: Collection,
    Path(name): Path<String>,
) -> Reply<View> {
    let name: Name = read_word(&name)?;
    Ok(Json(service.view(&who, move |viewer| viewer.get(collection, &name)).await?))
}

pub(super) async fn progress(service: State, who: Who, body: Body) -> Reply<Progress> {
    let mut query: ProgressQuery = read_json(body).await?;
    if query.ids.len() > MOST_IDS {
        return Err(Refusal::new(ErrorCode::TooLarge, format!("this is past the limit of {MOST_IDS} ids")));
    }
    let mut listed = std::collections::HashSet::new();
    query.ids.retain(|id| listed.insert(*id));
    if let Some(seen) = query.seen {
        let mut version = service.state_thread.read(|replica| Ok(replica.watch_version())).await?;
        let changed = async { version.wait_for(|version| *version != seen).await.is_ok() };
        let _unchanged = tokio::time::timeout(PROGRESS_WAIT, changed).await;
    }
    // The version is read first, so that a change while the views are built is not missed.
    let version = service.state_thread.read(|replica| Ok(*replica.watch_version().borrow())).await?;
    let mut progress = Progress { version, resources: Vec::new(), jobs: Vec::new() };
    for ids in query.ids.chunks(VIEWS_PER_JOB).map(<[_]>::to_vec) {
        let job = service.view(&who, move |viewer| {
            progress.resources.extend(ids.iter().filter_map(|id| viewer.by_id(*id)));
            progress.jobs.extend(ids.iter().filter_map(|id| viewer.job(*id)));
            Ok(progress)
        });
        progress = job.await?;
    }
    Ok(Json(progress))
}

pub(super) async fn events(service: State, who: Who, uri: Uri) -> Result<Response, Refusal> {
    let EventOptions { object, after, limit } = read_query(&uri)?;
    let job = service.view(&who, move |viewer| {
        let rows = viewer.records.events_after(after).map(|event| viewer.rows_of(event, object.as_deref()));
        let mut matching = rows.filter(|rows| !rows.is_empty());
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
    let caller = who.clone();
    let begun =
        service.state_thread.read(move |replica| Ok(replica.viewer(&caller).begin_metrics(&replica.tallies)));
    let (mut metrics, resources) = match begun.await {
        // Prometheus scrapes each scheduler, and one that stands by is well.
        Err(error) if error.code == ErrorCode::NotLeader && uri.path() == "/metrics" => {
            return Ok(([(header::CONTENT_TYPE, Metrics::MEDIA_TYPE)], Metrics::STANDING_BY).into_response());
        }
        metrics => metrics?,
    };
    for ids in resources.chunks(VIEWS_PER_JOB).map(<[_]>::to_vec) {
        let job = service.view(&who, move |viewer| {
            viewer.add_metrics(&mut metrics, &ids);
            Ok(metrics)
        });
        metrics = job.await?;
    }
    metrics.add_certificates(service.authority.expiries());
    let text = aside(move || metrics.into_text()).await?;
    let text = text.map_err(|_| Refusal::new(ErrorCode::Other, "the metrics could not be written"))?;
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
