//! The routes that change requests, moves and nodes.

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::Path;
use axum::http::Uri;
use hostler_api::wire::{
    ApiError, ApplyOptions, Cancellation, Deletion, DrainRequest, ErrorCode, Migration, NodeEdit, Outcome,
    Plan, PlannedMove, RemovalOptions, TrashView, Undeletion,
};
use hostler_model::kinds::Kind;
use hostler_model::problem::list;
use hostler_model::request::RequestFile;

use super::{
    Refusal, Reply, State, Who, as_one, aside, checksums, read_body, read_json, read_query, read_word,
};
use crate::cluster::Command;
use crate::records::EventEntry;

/// Reading one up to this size usually takes less than handing it to another thread.
const SMALL_BODY: usize = 8 << 10;

async fn read_file(body: Body) -> Result<RequestFile, Refusal> {
    parse(read_body(body).await?).await
}

async fn parse(body: Bytes) -> Result<RequestFile, Refusal> {
    let parsed = if body.len() <= SMALL_BODY {
        RequestFile::parse(&body)
    } else {
        aside(move || RequestFile::parse(&body)).await?
    };
    Ok(parsed.map_err(|problems| ApiError::with_problems(ErrorCode::Invalid, problems))?)
}

fn located(mut error: ApiError, file: &RequestFile) -> ApiError {
    for problem in error.problems.iter_mut() {
        file.locate(problem);
    }
    error
}

pub(super) async fn apply(service: State, who: Who, uri: Uri, body: Body) -> Reply<Outcome> {
    let options = read_query::<ApplyOptions>(&uri)?;
    let file = checksums::pin(&service, &who, read_file(body).await?).await?;
    // The file comes back, so that the state thread spends no time on freeing it.
    let job = service.state_thread.run(move |core| {
        Ok((
            who.act(
                core,
                Command::Apply { requests: &file.requests, options: &options },
                EventEntry::of_changes,
            ),
            file,
        ))
    });
    let (outcome, file) = job.await?;
    Ok(Json(outcome.map_err(|error| located(error, &file))?))
}

pub(super) async fn edit(
    service: State,
    who: Who,
    kind: Kind,
    Path(name): Path<String>,
    body: Body,
) -> Reply<Outcome> {
    let (patch, name) = (read_json(body).await?, read_word(&name)?);
    let job = service.state_thread.run(move |core| {
        who.act(core, Command::Edit { kind, name: &name, patch: &patch }, EventEntry::of_changes)
    });
    Ok(Json(job.await?))
}

pub(super) async fn plan(service: State, who: Who, uri: Uri, body: Body) -> Reply<Plan> {
    let (file, options) = (checksums::pin(&service, &who, read_file(body).await?).await?, read_query(&uri)?);
    let job = service
        .state_thread
        .run(move |core| core.plan(&who, &file.requests, options).map_err(|error| located(error, &file)));
    Ok(Json(job.await?))
}

pub(super) async fn plan_edit(service: State, who: Who, body: Body) -> Reply<Plan> {
    let edit: hostler_api::wire::PlannedEdit = read_json(body).await?;
    Ok(Json(service.state_thread.run(move |core| core.plan_edit(&who, &edit)).await?))
}

pub(super) async fn plan_loss(service: State, who: Who, uri: Uri, body: Body) -> Reply<Plan> {
    let (body, options) = (read_body(body).await?, read_query(&uri)?);
    let file = if body.is_empty() { None } else { Some(parse(body).await?) };
    let job = service.state_thread.run(move |core| match &file {
        Some(file) => core.plan_loss(&who, &file.requests, &options).map_err(|error| located(error, file)),
        None => core.plan_loss(&who, &[], &options),
    });
    Ok(Json(job.await?))
}

fn of_moves(action: &str) -> impl FnOnce(&Outcome) -> Vec<EventEntry> {
    |outcome| {
        let object =
            |planned: &PlannedMove| (planned.project.clone(), format!("{}/{}", planned.kind, planned.name));
        EventEntry::by_project(action, outcome.moves.iter().map(object), "")
    }
}

pub(super) async fn migrate(service: State, who: Who, body: Body) -> Reply<Outcome> {
    let migration: Migration = read_json(body).await?;
    Ok(Json(
        service
            .state_thread
            .run(move |core| who.act(core, Command::Migrate(&migration), of_moves("migrate")))
            .await?,
    ))
}

pub(super) async fn cancel(service: State, who: Who, body: Body) -> Reply<Outcome> {
    let cancellation: Cancellation = read_json(body).await?;
    Ok(Json(
        service
            .state_thread
            .run(move |core| who.act(core, Command::Cancel(&cancellation), of_moves("cancel")))
            .await?,
    ))
}

pub(super) async fn drain(service: State, who: Who, body: Body) -> Reply<Outcome> {
    let drain: DrainRequest = read_json(body).await?;
    let tell = |outcome: &Outcome| {
        vec![EventEntry::new("drain", outcome.changes.iter().map(|node| format!("node/{}", node.name)), "")]
    };
    Ok(Json(service.state_thread.run(move |core| who.act(core, Command::Drain(&drain), tell)).await?))
}

pub(super) async fn rebalance(service: State, who: Who, body: Body) -> Reply<Outcome> {
    let request = read_json(body).await?;
    Ok(Json(service.state_thread.run(move |core| core.rebalance(&who, &request)).await?))
}

pub(super) async fn edit_nodes(service: State, who: Who, body: Body) -> Reply<Outcome> {
    let edit: NodeEdit = read_json(body).await?;
    let set = edit
        .labels
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .chain(edit.taints.iter().map(ToString::to_string));
    let removed = edit
        .remove_labels
        .iter()
        .chain(edit.remove_taints.iter().map(|taint| &taint.key))
        .map(|key| format!("{key}-"));
    let action = edit
        .unschedulable
        .map_or("updated", |is_cordoned| if is_cordoned { "cordoned" } else { "uncordoned" });
    let tell = as_one(action, list(set.chain(removed)));
    Ok(Json(service.state_thread.run(move |core| who.act(core, Command::EditNodes(&edit), tell)).await?))
}

pub(super) async fn delete(service: State, who: Who, body: Body) -> Reply<Outcome> {
    let mut deletion: Deletion = read_json(body).await?;
    let mut seen = std::collections::HashSet::new();
    deletion.targets.retain(|target| seen.insert(target.clone()));
    Ok(Json(
        service
            .state_thread
            .run(move |core| who.act(core, Command::Delete(&deletion), EventEntry::of_changes))
            .await?,
    ))
}

pub(super) async fn trash(service: State, who: Who) -> Reply<Vec<TrashView>> {
    Ok(Json(service.view(&who, |viewer| Ok(viewer.trash())).await?))
}

pub(super) async fn undelete(service: State, who: Who, body: Body) -> Reply<Outcome> {
    let order: Undeletion = read_json(body).await?;
    let job = service
        .state_thread
        .run(move |core| who.act(core, Command::Undelete(&order), EventEntry::of_changes));
    Ok(Json(job.await?))
}

pub(super) async fn rehost(service: State, who: Who, Path(name): Path<String>) -> Reply<Outcome> {
    let node = read_word(&name)?;
    Ok(Json(service.state_thread.run(move |core| core.rehost(&node, &who)).await?))
}

pub(super) async fn remove_node(
    service: State,
    who: Who,
    Path(name): Path<String>,
    uri: Uri,
) -> Reply<Outcome> {
    let (RemovalOptions { force }, node) = (read_query(&uri)?, read_word(&name)?);
    let job = service.state_thread.run(move |core| {
        let object = core.cluster.find_node(&node).map(|node| format!("node/{}", node.name));
        let outcome = core.remove_node(&who, &node, force)?;
        core.note(
            &who.name,
            [vec![EventEntry::new("removed", object, "")], as_one("forgotten", "")(&outcome)].concat(),
        );
        Ok(outcome)
    });
    Ok(Json(job.await?))
}
