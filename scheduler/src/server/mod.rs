//! The HTTP API. [`routes`] lists it, and no handler touches the cluster but by a job.

mod access;
mod adoption;
mod backup;
mod calls;
mod checksums;
mod connection;
mod control_plane;
mod isos;
mod lists;
mod node;
mod observer;
mod openapi;
mod operator;
mod people;
mod routes;
mod sign_in;
mod tries;
mod vm;
mod vm_backups;
mod watch;

use std::num::NonZeroU32;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::Query;
use axum::http::{HeaderValue, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use hostler_api::Address;
use hostler_api::wire::{ApiError, Change, ErrorCode, Outcome, Scope};
use hostler_model::limits;
use hostler_model::problem::Invalid;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

pub use connection::{serve_plain, serve_tcp, serve_unix};

pub use openapi::openapi;
pub use routes::{plain_router, router};
pub use sign_in::SignInDesk;

use crate::authority::Authority;
use crate::authorize::Caller;
use crate::cluster::Command;
use crate::records::EventEntry;
use crate::runtime::{Core, StateThread};
use crate::view::Viewer;

const PROBLEM: &str = "application/problem+json";
const BODY_TIMEOUT: Duration = Duration::from_secs(60);
/// The longest that a long poll is held.
const LONGEST_WAIT: Duration = Duration::from_secs(50);

/// The most assignments that are built in one batch. In a burst of changes the other nodes wait their turn, and each then
/// gets all of its changes in one assignment. It also bounds the memory when a whole fleet is woken.
const ASSIGNING_AT_ONCE: usize = 16;
/// How many wrong join tokens one address may show in a minute.
const FAILED_JOINS: u32 = 20;

pub struct Service {
    state_thread: StateThread,
    authority: Arc<Authority>,
    config: crate::config::Config,
    advertise: Vec<Address>,
    streams: calls::StreamBroker,
    failed_joins: tries::Tries<std::net::IpAddr>,
    desk: SignInDesk,
    assigning: Semaphore,
}

impl Service {
    /// Builds views for a caller, on the view thread.
    async fn view<T: Send + 'static>(
        &self,
        caller: &Caller,
        look: impl FnOnce(&Viewer<'_>) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let caller = caller.clone();
        self.state_thread.read(move |replica| look(&replica.viewer(&caller))).await
    }

    /// What tokens and clients' configurations list.
    fn addresses(&self) -> Vec<Address> {
        let others = self.state_thread.servers().into_iter().filter(|other| !self.advertise.contains(other));
        self.advertise.iter().cloned().chain(others).collect()
    }

    pub fn new(
        state_thread: StateThread,
        authority: Arc<Authority>,
        config: crate::config::Config,
        advertise: Vec<Address>,
        desk: SignInDesk,
    ) -> Self {
        Self {
            state_thread,
            authority,
            config,
            advertise,
            streams: calls::StreamBroker::new(rand::random()),
            failed_joins: tries::Tries::at_most(FAILED_JOINS),
            desk,
            assigning: Semaphore::new(ASSIGNING_AT_ONCE),
        }
    }
}

type State = axum::extract::State<Arc<Service>>;
type Who = Extension<Caller>;

impl Caller {
    /// Carries out a command in this caller's name, and records what `tell` makes of its outcome.
    fn act(
        &self,
        core: &mut Core,
        command: Command<'_>,
        tell: impl FnOnce(&Outcome) -> Vec<EventEntry>,
    ) -> Result<Outcome, ApiError> {
        let revision = core.cluster.revision();
        let outcome = core.execute_as(self, command)?;
        if core.cluster.revision() != revision {
            core.note(&self.name, tell(&outcome));
        }
        Ok(outcome)
    }
}

/// Makes one event that names every object which a command has changed. It is for [`Caller::act`].
fn as_one(action: &str, message: impl std::fmt::Display) -> impl FnOnce(&Outcome) -> Vec<EventEntry> {
    move |outcome| {
        let changed =
            outcome.changes.iter().filter(|change| change.action != hostler_api::wire::Action::Unchanged);
        EventEntry::by_project(action, changed.map(Change::object), message)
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

/// The body of every refusal, as in RFC 9457.
#[derive(Serialize, schemars::JsonSchema)]
#[schemars(rename = "Refusal")]
struct Problem {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    #[serde(flatten)]
    error: ApiError,
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status =
            StatusCode::from_u16(self.0.code.http_status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let title = status.canonical_reason().unwrap_or_default();
        let body = Json(Problem { r#type: "about:blank", title, status: status.as_u16(), error: self.0 });
        let mut response = (status, [(header::CONTENT_TYPE, PROBLEM)], body).into_response();
        if status == StatusCode::TOO_MANY_REQUESTS {
            response.headers_mut().insert(header::RETRY_AFTER, tries::WINDOW.as_secs().into());
        }
        response
    }
}

async fn read_body(body: Body) -> Result<Bytes, Refusal> {
    read_up_to(limits::BYTES, body).await
}

async fn read_up_to(limit: usize, body: Body) -> Result<Bytes, Refusal> {
    match tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, limit)).await {
        Ok(Ok(bytes)) => Ok(bytes),
        Ok(Err(_)) => {
            let limit = hostler_model::value::ByteSize(limit as u64);
            Err(Refusal::new(
                ErrorCode::TooLarge,
                format!("the body is cut short, or past the limit of {limit}"),
            ))
        }
        Err(_) => Err(Refusal::new(
            ErrorCode::Invalid,
            format!("the body took more than {BODY_TIMEOUT:?} to arrive"),
        )),
    }
}

async fn read_json<T: DeserializeOwned>(body: Body) -> Result<T, Refusal> {
    parse_json(&read_body(body).await?)
}

fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    serde_json::from_slice(body).map_err(|error| {
        Refusal::new(ErrorCode::Invalid, format!("the body is not what this route takes: {error}"))
    })
}

/// The route's own parameters, without those that every route takes.
fn read_query<T: DeserializeOwned>(uri: &Uri) -> Result<T, Refusal> {
    let pairs = uri.query().unwrap_or_default().split('&');
    let own: Vec<_> =
        pairs.filter(|pair| !Scope::KEYS.contains(&pair.split('=').next().unwrap_or_default())).collect();
    parse_query(&format!("/?{}", own.join("&")).parse().unwrap_or_default())
}

fn parse_query<T: DeserializeOwned>(uri: &Uri) -> Result<T, Refusal> {
    Query::try_from_uri(uri)
        .map(|query| query.0)
        .map_err(|error| Refusal::new(ErrorCode::Invalid, error.body_text()))
}

/// Does work that may take long on a thread that serves no connection, so that no heartbeat waits for it.
async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Refusal> {
    tokio::task::spawn_blocking(work).await.map_err(|_| Refusal::new(ErrorCode::Other, "internal error"))
}

/// A part of a path or of a query.
fn read_word<T: FromStr<Err = Invalid>>(text: &str) -> Result<T, Refusal> {
    text.parse().map_err(|invalid| Refusal::new(ErrorCode::Invalid, invalid))
}

fn page_size(limit: Option<NonZeroU32>) -> usize {
    limit.map_or(500, |limit| limit.get().min(5_000) as usize)
}

/// One page of a list. With `next`, it links to the page after it.
fn page<T: Serialize>(uri: &Uri, items: Vec<T>, next: Option<String>) -> Response {
    let link = next.and_then(|next| {
        let kept = uri
            .query()
            .unwrap_or_default()
            .split('&')
            .filter(|pair| !pair.is_empty() && !pair.starts_with("after="));
        let after = percent_encoding::utf8_percent_encode(&next, percent_encoding::NON_ALPHANUMERIC);
        HeaderValue::from_str(&format!(
            "<{}?{}after={after}>; rel=\"next\"",
            uri.path(),
            kept.flat_map(|pair| [pair, "&"]).collect::<String>()
        ))
        .ok()
    });
    (link.map(|link| [(header::LINK, link)]), Json(items)).into_response()
}

/// `items` are in the order of their keys, and there is one more than the page holds if it is not the last.
fn cut<T: Serialize>(uri: &Uri, mut items: Vec<T>, size: usize, key: impl Fn(&T) -> String) -> Response {
    let has_more = items.len() > size;
    items.truncate(size);
    let next = items.last().filter(|_| has_more).map(key);
    page(uri, items, next)
}
