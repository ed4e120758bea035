//! The routes of backups, and of the restore that the cluster has come from.

use axum::Json;
use axum::body::Body;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use hostler_api::wire::{ApiError, ErrorCode, RestoreView};

use super::{Refusal, Reply, State, Who};
use crate::clock::now;
use crate::records::EventEntry;
use crate::runtime::Core;
use crate::view::rfc3339;

pub(super) const MEDIA_TYPE: &str = "application/x-ndjson";

pub(super) async fn backup(service: State, who: Who) -> Result<Response, Refusal> {
    let pieces = service.state_thread.run(|core| Ok(crate::backup::write(&core.cluster, now()))).await?;
    // The event is recorded by a job of its own, since a store that is full must not prevent a backup.
    let record = service.state_thread.run(move |core| {
        core.note(&who.name, vec![EventEntry::new("backed-up", ["cluster".to_owned()], "")]);
        Ok(())
    });
    drop(record.await);
    Ok(([(header::CONTENT_TYPE, MEDIA_TYPE)], Body::from_stream(futures_util::stream::iter(pieces)))
        .into_response())
}

fn view(core: &Core) -> Result<RestoreView, ApiError> {
    let restore = core
        .cluster
        .restore()
        .ok_or_else(|| ApiError::new(ErrorCode::NotFound, "this cluster has never been restored"))?;
    Ok(RestoreView {
        backup_taken_at: rfc3339(restore.taken_at),
        restored_at: rfc3339(restore.restored_at),
        settled: !core.cluster.is_restoring(),
        awaited: core.unheard(),
        differences: restore.differences.clone(),
        unlisted: restore.unlisted,
    })
}

pub(super) async fn status(service: State) -> Reply<RestoreView> {
    Ok(Json(service.state_thread.run(|core| view(core)).await?))
}

pub(super) async fn proceed(service: State, who: Who) -> Reply<RestoreView> {
    let job = service.state_thread.run(move |core| {
        if core.cluster.is_restoring() {
            let unheard = core.unheard().into_iter().map(|name| format!("node/{name}"));
            core.note(&who.name, vec![EventEntry::new("skipped", unheard, "the restore goes on without it")]);
            core.settle()?;
        }
        view(core)
    });
    Ok(Json(job.await?))
}
