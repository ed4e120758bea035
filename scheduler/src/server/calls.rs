//! Joins a client to a node. The node's long poll tells it of the call, and it answers with a connection of its own.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::Extension;
use axum::extract::{Path, Request};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use foldhash::HashMap;
use hostler_api::lock;
use hostler_api::wire::{ApiError, Call, CallAnswer, ErrorCode, STREAM_PROTOCOL, StreamKind};
use hostler_model::value::{Id, Name};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncReadExt;
use tokio::sync::{oneshot, watch};

use super::access::Peer;

use super::{Refusal, State, read_query};

const ANSWER_WITHIN: Duration = Duration::from_secs(20);

/// That is about 150,000 backups in a list.
const LONGEST_ANSWER: u64 = 64 << 20;

type Answer = Result<OnUpgrade, String>;

pub(super) struct StreamBroker {
    next: AtomicU64,
    /// For each node, the calls that it has not answered.
    unanswered: Mutex<HashMap<Id, watch::Sender<Vec<Call>>>>,
    waiting: Mutex<BTreeMap<(Id, u64), oneshot::Sender<Answer>>>,
}

/// Dropping this ends the call, however its client leaves.
struct Ringing<'a>(&'a StreamBroker, Id, u64);

impl Drop for Ringing<'_> {
    fn drop(&mut self) {
        lock(&self.0.waiting).remove(&(self.1, self.2));
        self.0.line(self.1).send_modify(|calls| calls.retain(|call| call.number != self.2));
    }
}

impl StreamBroker {
    pub fn new(run: u32) -> Self {
        Self {
            next: (u64::from(run) << 32 | 1).into(),
            unanswered: Mutex::default(),
            waiting: Mutex::default(),
        }
    }

    fn line(&self, node: Id) -> watch::Sender<Vec<Call>> {
        lock(&self.unanswered).entry(node).or_default().clone()
    }

    /// Waits for calls that are later than `heard`. A number from another run of the scheduler counts as earlier than
    /// all.
    pub async fn after(&self, node: Id, heard: u64) -> Vec<Call> {
        let is_new = |call: &Call| call.number > heard || call.number >> 32 != heard >> 32;
        let mut line = self.line(node).subscribe();
        let calls = line.wait_for(|calls| calls.iter().any(is_new)).await;
        calls.map(|calls| calls.iter().filter(|call| is_new(call)).cloned().collect()).unwrap_or_default()
    }

    async fn ring(&self, node: Id, stream: StreamKind) -> Option<Answer> {
        let ((sender, answer), mut number) = (oneshot::channel(), 0);
        // The call is numbered under the lock, so that no call is listed after a later one.
        self.line(node).send_modify(|calls| {
            number = self.next.fetch_add(1, Ordering::Relaxed);
            lock(&self.waiting).insert((node, number), sender);
            calls.push(Call { number, stream });
        });
        let _ringing = Ringing(self, node, number);
        tokio::time::timeout(ANSWER_WITHIN, answer).await.ok()?.ok()
    }
}

pub(super) fn upgrade(request: &mut Request) -> Result<OnUpgrade, Refusal> {
    if !request
        .headers()
        .get(header::UPGRADE)
        .is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(STREAM_PROTOCOL.as_bytes()))
    {
        return Err(Refusal::new(
            ErrorCode::Invalid,
            format!("this is a stream; ask with `Connection: upgrade` and `Upgrade: {STREAM_PROTOCOL}`"),
        ));
    }
    Ok(hyper::upgrade::on(request))
}

fn switching() -> Response {
    (StatusCode::SWITCHING_PROTOCOLS, [(header::CONNECTION, "upgrade"), (header::UPGRADE, STREAM_PROTOCOL)])
        .into_response()
}

/// The node to call, and the stream to ask it for.
pub(super) struct Target {
    pub node: (Id, Name),
    pub stream: StreamKind,
    /// Such as `vm "web"`.
    pub subject: String,
}

pub(super) async fn connect(
    service: State,
    peer: Peer,
    client: OnUpgrade,
    Target { node, stream, subject }: Target,
) -> Result<Response, Refusal> {
    let refused = |why| ApiError::new(ErrorCode::Refused, why);
    let answer = service
        .streams
        .ring(node.0, stream)
        .await
        .ok_or_else(|| refused(format!("{subject} is on {}, whose agent does not answer", node.1)))?;
    let agent = answer.map_err(|why| refused(format!("{subject} on {}: {why}", node.1)))?;
    tokio::spawn(async move {
        let joined = async {
            if let Ok((client, agent)) = tokio::try_join!(client, agent) {
                hostler_api::splice(TokioIo::new(client), TokioIo::new(agent)).await;
            }
        };
        tokio::select! {
                    () = joined => {}
        () = peer.until_revoked(&service) => {}
                }
    });
    Ok(switching())
}

/// Calls a node on the scheduler's own behalf, and returns all that it sends.
pub(super) async fn ask(service: &State, node: Id, stream: StreamKind) -> Result<Vec<u8>, String> {
    let agent = service.streams.ring(node, stream).await.ok_or("its agent does not answer")??;
    let agent = TokioIo::new(agent.await.map_err(|error| error.to_string())?);
    let mut answer = Vec::new();
    // The answer is JSON, which shows by itself whether it is whole.
    drop(agent.take(LONGEST_ANSWER).read_to_end(&mut answer).await);
    Ok(answer)
}

pub(super) async fn answer(
    service: State,
    Extension(peer): Extension<Peer>,
    Path((_, number)): Path<(String, u64)>,
    mut request: Request,
) -> Result<Response, Refusal> {
    let node = service.state_thread.run(move |core| Ok(peer.node(&core.cluster)?.id)).await?;
    let CallAnswer { refusal } = read_query(request.uri())?;
    let gone = || Refusal::new(ErrorCode::NotFound, "nobody is waiting for that call");
    let client = lock(&service.streams.waiting).remove(&(node, number)).ok_or_else(gone)?;
    let (answer, response) = match refusal {
        Some(why) => (Err(why), StatusCode::NO_CONTENT.into_response()),
        None => (Ok(upgrade(&mut request)?), switching()),
    };
    client.send(answer).map(|()| response).map_err(|_| gone())
}
