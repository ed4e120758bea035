//! The routes of operators.

use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::Path;
use axum::http::Uri;
use hostler_api::JoinToken;
use hostler_api::wire::{
    Action, ApiError, ApplyOptions, Cancellation, Collection, Deletion, DrainRequest, ErrorCode, IssuedToken,
    ListOptions, Migration, NewToken, NodeEdit, Outcome, Plan, Progress, ProgressQuery, RemovalOptions,
    TokenView, View,
};
use hostler_model::request::RequestFile;
use hostler_model::value::{Id, Name};

use super::{Refusal, Reply, State, read_body, read_json, read_query};
use crate::owner::now;
use crate::state::{Command, Credential};
use crate::view;

const PROGRESS_WAIT: Duration = Duration::from_secs(20);

/// Reading one up to this size usually takes less than handing it to another thread.
const SMALL_BODY: usize = 8 << 10;

fn log(outcome: &Outcome) {
    for action in [Action::Created, Action::Updated, Action::Deleted] {
        let changes = outcome.changes.iter().filter(|change| change.action == action);
        let names =
            hostler_model::problem::list(changes.map(|change| format!("{}/{}", change.kind, change.name)));
        if !names.is_empty() {
            tracing::info!("{} {names}", action.as_str());
        }
    }
}

async fn read_file(body: Body) -> Result<RequestFile, Refusal> {
    parse(read_body(body).await?).await
}

async fn parse(body: Bytes) -> Result<RequestFile, Refusal> {
    let parsed = if body.len() <= SMALL_BODY {
        RequestFile::parse(&body)
    } else {
        let parsed = tokio::task::spawn_blocking(move || RequestFile::parse(&body)).await;
        parsed.map_err(|_| Refusal::new(ErrorCode::Other, "the request could not be read"))?
    };
    Ok(parsed.map_err(|problems| ApiError::with_problems(ErrorCode::Invalid, problems))?)
}

fn located(mut error: ApiError, file: &RequestFile) -> ApiError {
    error.problems.iter_mut().for_each(|problem| file.locate(problem));
    error
}

pub(super) async fn apply(service: State, uri: Uri, body: Body) -> Reply<Outcome> {
    let (file, options) = (read_file(body).await?, read_query::<ApplyOptions>(&uri)?);
    // The file comes back, so that the owner spends no time on freeing it.
    let job = service.owner.run(move |core| {
        Ok((core.execute(Command::Apply { requests: &file.requests, options: &options }), file))
    });
    let (outcome, file) = job.await?;
    Ok(Json(outcome.inspect(log).map_err(|error| located(error, &file))?))
}

pub(super) async fn plan(service: State, uri: Uri, body: Body) -> Reply<Plan> {
    let (file, options) = (read_file(body).await?, read_query(&uri)?);
    let job = service
        .owner
        .run(move |core| core.plan(&file.requests, options).map_err(|error| located(error, &file)));
    Ok(Json(job.await?))
}

pub(super) async fn plan_loss(service: State, uri: Uri, body: Body) -> Reply<Plan> {
    let (body, options) = (read_body(body).await?, read_query(&uri)?);
    let file = if body.is_empty() { None } else { Some(parse(body).await?) };
    let job = service.owner.run(move |core| match &file {
        Some(file) => core.plan_loss(&file.requests, &options).map_err(|error| located(error, file)),
        None => core.plan_loss(&[], &options),
    });
    Ok(Json(job.await?))
}

pub(super) async fn migrate(service: State, body: Body) -> Reply<Outcome> {
    let migration: Migration = read_json(body).await?;
    Ok(Json(service.owner.run(move |core| core.execute(Command::Migrate(&migration))).await?))
}

pub(super) async fn cancel(service: State, body: Body) -> Reply<Outcome> {
    let cancellation: Cancellation = read_json(body).await?;
    Ok(Json(service.owner.run(move |core| core.execute(Command::Cancel(&cancellation))).await?))
}

pub(super) async fn drain(service: State, body: Body) -> Reply<Outcome> {
    let drain: DrainRequest = read_json(body).await?;
    Ok(Json(service.owner.run(move |core| core.execute(Command::Drain(&drain))).await?))
}

pub(super) async fn edit_nodes(service: State, body: Body) -> Reply<Outcome> {
    let edit: NodeEdit = read_json(body).await?;
    Ok(Json(service.owner.run(move |core| core.execute(Command::EditNodes(&edit))).await.inspect(log)?))
}

pub(super) async fn delete(service: State, body: Body) -> Reply<Outcome> {
    let deletion: Deletion = read_json(body).await?;
    Ok(Json(service.owner.run(move |core| core.execute(Command::Delete(&deletion))).await.inspect(log)?))
}

pub(super) async fn list(service: State, collection: Collection, uri: Uri) -> Reply<Vec<View>> {
    let ListOptions { selector } = read_query(&uri)?;
    let selector = selector
        .map(|text| text.parse())
        .transpose()
        .map_err(|invalid| Refusal::new(ErrorCode::Invalid, invalid))?;
    Ok(Json(
        service
            .owner
            .run(move |core| Ok(core.viewer().list(collection, &selector.unwrap_or_default())))
            .await?,
    ))
}

pub(super) async fn get(service: State, collection: Collection, Path(name): Path<String>) -> Reply<View> {
    let name: Name = name.parse().map_err(|invalid| Refusal::new(ErrorCode::Invalid, invalid))?;
    let job = service.owner.run(move |core| {
        core.viewer().get(collection, &name).ok_or_else(|| {
            let (kind, plural) = (collection.singular(), collection.plural());
            ApiError::new(
                ErrorCode::NotFound,
                format!("there is no {kind} \"{name}\"; see `hostler get {plural}`"),
            )
        })
    });
    Ok(Json(job.await?))
}

pub(super) async fn remove_node(service: State, Path(name): Path<String>, uri: Uri) -> Reply<Outcome> {
    let RemovalOptions { force } = read_query(&uri)?;
    let node = name.parse().map_err(|invalid| Refusal::new(ErrorCode::Invalid, invalid))?;
    let outcome = service.owner.run(move |core| core.remove_node(&node, force)).await.inspect(log)?;
    tracing::info!(node = name, "node removed");
    Ok(Json(outcome))
}

pub(super) async fn progress(service: State, body: Body) -> Reply<Progress> {
    let query: ProgressQuery = read_json(body).await?;
    if let Some(seen) = query.seen {
        let mut version = service.owner.run(|core| Ok(core.watch_version())).await?;
        let changed = async { version.wait_for(|version| *version != seen).await.is_ok() };
        let _unchanged = tokio::time::timeout(PROGRESS_WAIT, changed).await;
    }
    let job = service.owner.run(move |core| {
        let (viewer, version) = (core.viewer(), *core.watch_version().borrow());
        let view = |id: &Id| {
            let resource = core.cluster.resource(*id).map(|resource| viewer.resource(resource));
            resource.or_else(|| core.cluster.node(*id).map(|node| viewer.node(node)))
        };
        Ok(Progress { version, resources: query.ids.iter().filter_map(view).collect() })
    });
    Ok(Json(job.await?))
}

pub(super) async fn tokens(service: State) -> Reply<Vec<TokenView>> {
    let job = service.owner.run(|core| {
        let mut tokens: Vec<_> = core.cluster.tokens().collect();
        tokens.sort_by_key(|token| token.created_at);
        Ok(tokens.into_iter().map(|token| view::token(token, now())).collect())
    });
    Ok(Json(job.await?))
}

pub(super) async fn create_token(service: State, body: Body) -> Reply<IssuedToken> {
    let options: NewToken = read_json(body).await?;
    let (credential, secret) = Credential::generate(&mut rand::rng());
    let job = service.owner.run(move |core| {
        core.execute(Command::CreateToken { credential: &credential, options: &options })?;
        Ok(view::token(core.cluster.recognize(&credential)?, now()))
    });
    let view = job.await?;
    tracing::info!(id = view.id, "token created");
    let token = JoinToken {
        ca: service.authority.fingerprint,
        id: view.id.clone(),
        secret,
        servers: service.advertise.clone(),
    };
    Ok(Json(IssuedToken { token: token.encode(), view }))
}

pub(super) async fn revoke_token(service: State, Path(id): Path<String>) -> Reply<Outcome> {
    let revoked = id.clone();
    let outcome = service.owner.run(move |core| core.execute(Command::RevokeToken { id: &revoked })).await?;
    tracing::info!(id, "token revoked");
    Ok(Json(outcome))
}
