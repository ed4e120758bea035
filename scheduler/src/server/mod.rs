//! The HTTP API. Every request passes [`authorize`] first, and no handler touches the cluster but by a job.

mod connection;
mod node;
mod operator;

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Query, Request};
use axum::http::{StatusCode, Uri, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, patch, post};
use axum::{Json, Router};
use hostler_api::Address;
use hostler_api::tls::{Identity, Subject};
use hostler_api::wire::{ApiError, Collection, ErrorCode};
use hostler_model::limits;
use serde::de::DeserializeOwned;

pub use connection::{serve_tcp, serve_unix};

use crate::authority::Authority;
use crate::owner::{Owner, now};

const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// The longest that a long poll is held.
const LONGEST_WAIT: Duration = Duration::from_secs(50);

pub struct Service {
    pub owner: Owner,
    pub authority: Arc<Authority>,
    pub advertise: Vec<Address>,
}

type State = axum::extract::State<Arc<Service>>;

/// Who is on the other end of a connection.
#[derive(Clone)]
struct Peer(Option<Arc<Identity>>);

pub fn router(service: Service) -> Router {
    let mut router = Router::new()
        .route("/v1/join", post(node::join))
        .route("/v1/nodes/{name}/assignment", get(node::assignment))
        .route("/v1/nodes/{name}/certificate", post(node::renew))
        .route("/v1/nodes/{name}/heartbeat", post(node::heartbeat))
        .route("/v1/nodes/{name}/status", get(node::status))
        .route("/v1/nodes/{name}", delete(operator::remove_node))
        .route("/v1/requests", post(operator::apply))
        .route("/v1/plans", post(operator::plan))
        .route("/v1/losses", post(operator::plan_loss))
        .route("/v1/migrations", post(operator::migrate))
        .route("/v1/cancellations", post(operator::cancel))
        .route("/v1/drains", post(operator::drain))
        .route("/v1/nodes", patch(operator::edit_nodes))
        .route("/v1/deletions", post(operator::delete))
        .route("/v1/progress", post(operator::progress))
        .route("/v1/tokens", get(operator::tokens).post(operator::create_token))
        .route("/v1/tokens/{id}", delete(operator::revoke_token));
    for (plural, collection) in
        Collection::PLURALS.iter().filter_map(|plural| Some((plural, plural.parse().ok()?)))
    {
        router = router
            .route(&format!("/v1/{plural}"), get(move |state, uri| operator::list(state, collection, uri)))
            .route(
                &format!("/v1/{plural}/{{name}}"),
                get(move |state, name| operator::get(state, collection, name)),
            );
    }
    let no_route = async || Refusal::new(ErrorCode::NotFound, "there is no such route; see docs/api.md");
    router.fallback(no_route).layer(middleware::from_fn(authorize)).with_state(Arc::new(service))
}

/// A node has its own routes and no others. Those and `join` check their caller further.
async fn authorize(request: Request, next: Next) -> Response {
    let identity = request.extensions().get::<Peer>().and_then(|peer| peer.0.as_deref());
    let subject = identity.map(|identity| &identity.subject);
    let path: Vec<_> = request.uri().path().split('/').skip(1).collect();
    let refusal = match (subject, path.as_slice()) {
        (_, ["v1", "join"]) => None,
        (None, _) => {
            Some(Refusal::new(ErrorCode::Unauthenticated, "this needs a client certificate of the cluster"))
        }
        (Some(Subject::Node(own)), ["v1", "nodes", id, "certificate"]) if id.parse() == Ok(*own) => None,
        _ if identity.is_some_and(|identity| identity.expires_at < now()) => Some(Refusal::new(
            ErrorCode::Expired,
            "this client's certificate has expired; a node renews its own, and an admin's is in the scheduler's admin.toml",
        )),
        (Some(Subject::Node(own)), ["v1", "nodes", id, "assignment" | "heartbeat" | "status"])
            if id.parse() == Ok(*own) =>
        {
            None
        }
        (Some(_), ["v1", "nodes", _, _]) => {
            Some(Refusal::new(ErrorCode::Forbidden, "only that node may do this"))
        }
        (Some(Subject::Node(_)), _) => {
            Some(Refusal::new(ErrorCode::Forbidden, "a node's certificate cannot do this"))
        }
        (Some(Subject::Admin(_)), _) => None,
    };
    match refusal {
        Some(refusal) => refusal.into_response(),
        None => next.run(request).await,
    }
}

struct Refusal(ApiError);

type Reply<T> = Result<Json<T>, Refusal>;

impl Refusal {
    fn new(code: ErrorCode, detail: impl std::fmt::Display) -> Self {
        Self(ApiError::new(code, detail))
    }
}

impl From<ApiError> for Refusal {
    fn from(error: ApiError) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status =
            StatusCode::from_u16(self.0.code.http_status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        (status, [(header::CONTENT_TYPE, "application/problem+json")], Json(self.0)).into_response()
    }
}

async fn read_body(body: Body) -> Result<Bytes, Refusal> {
    match tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, limits::BYTES)).await {
        Ok(Ok(bytes)) => Ok(bytes),
        Ok(Err(_)) => {
            let limit = limits::BYTES >> 20;
            Err(Refusal::new(
                ErrorCode::TooLarge,
                format!("the body is cut short, or past the limit of {limit} MiB"),
            ))
        }
        Err(_) => Err(Refusal::new(
            ErrorCode::Invalid,
            format!("the body took more than {BODY_TIMEOUT:?} to arrive"),
        )),
    }
}

async fn read_json<T: DeserializeOwned>(body: Body) -> Result<T, Refusal> {
    serde_json::from_slice(&read_body(body).await?).map_err(|error| {
        Refusal::new(ErrorCode::Invalid, format!("the body is not what this route takes: {error}"))
    })
}

fn read_query<T: DeserializeOwned>(uri: &Uri) -> Result<T, Refusal> {
    Query::try_from_uri(uri)
        .map(|query| query.0)
        .map_err(|error| Refusal::new(ErrorCode::Invalid, error.body_text()))
}
