//! The routes of nodes.

use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use hostler_api::tls::Subject;
use hostler_api::wire::{
    ApiError, AssignmentQuery, ErrorCode, HeartbeatReply, JoinReply, JoinRequest, Renewal, View,
};
use hostler_model::value::{Id, Reference};

use super::{LONGEST_WAIT, Peer, Refusal, Reply, State, read_body, read_json, read_query};
use crate::authority::ClientKey;
use crate::owner::now;
use crate::state::{Cluster, Command, Credential, Node};

impl Peer {
    /// The node that this peer is. A certificate counts only while the store holds its key.
    fn node<'a>(&self, cluster: &'a Cluster) -> Result<&'a Node, ApiError> {
        let node = self.0.as_ref().and_then(|identity| match identity.subject {
            Subject::Node(id) => cluster.node(id).filter(|node| node.key == identity.key),
            Subject::Admin(_) => None,
        });
        node.ok_or_else(|| {
            ApiError::new(
                ErrorCode::Unauthenticated,
                "this node is not a member of the cluster; join it again",
            )
        })
    }
}

pub(super) async fn join(service: State, headers: HeaderMap, body: Body) -> Reply<JoinReply> {
    let bearer =
        headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let Some((id, secret)) = bearer.and_then(|bearer| bearer.split_once('.')) else {
        return Err(Refusal::new(ErrorCode::Unauthenticated, "joining needs a token"));
    };
    let credential = Credential::new(id, secret);
    let known = credential.clone();
    if let Err(error) = service.owner.run(move |core| core.cluster.recognize(&known).map(drop)).await {
        tracing::warn!("refused a join: {error}");
        // Closing over an unread body would reset the connection before the answer is read.
        drop(read_body(body).await);
        return Err(error.into());
    }

    let request: JoinRequest = read_json(body).await?;
    let key = client_key(&request.signing_request)?;
    let (name, fingerprint) = (request.name.clone(), key.fingerprint());
    let admit = service.owner.run(move |core| {
        core.execute(Command::Join { credential: &credential, request: &request, key: fingerprint })?;
        let node = core.cluster.find_node(&Reference::Name(request.name));
        node.map(|node| node.id).ok_or_else(|| ApiError::new(ErrorCode::Other, "the node was not recorded"))
    });
    let id =
        admit.await.inspect_err(|error| tracing::warn!(node = ?name.as_str(), "refused a join: {error}"))?;
    tracing::info!(node = %name, %id, "node joined");
    certify(&service, id, &key)
}

fn client_key(signing_request: &str) -> Result<ClientKey, Refusal> {
    ClientKey::from_request(signing_request).map_err(|error| Refusal::new(ErrorCode::Invalid, error))
}

fn certify(service: &State, id: Id, key: &ClientKey) -> Reply<JoinReply> {
    let issued = service.authority.issue_client(&Subject::Node(id), key);
    let certificate = issued.map_err(|error| Refusal::new(ErrorCode::Other, error))?;
    Ok(Json(JoinReply { id, certificate, ca: service.authority.certificate.clone() }))
}

pub(super) async fn renew(service: State, Extension(peer): Extension<Peer>, body: Body) -> Reply<JoinReply> {
    let key = client_key(&read_json::<Renewal>(body).await?.signing_request)?;
    let (id, held) =
        service.owner.run(move |core| peer.node(&core.cluster).map(|node| (node.id, node.key))).await?;
    if key.fingerprint() != held {
        return Err(Refusal::new(ErrorCode::Forbidden, "a renewal is for the key that the node has"));
    }
    certify(&service, id, &key)
}

pub(super) async fn assignment(
    service: State,
    Extension(peer): Extension<Peer>,
    uri: Uri,
) -> Result<Response, Refusal> {
    let query: AssignmentQuery = read_query(&uri)?;
    let watcher = peer.clone();
    let first_look = service.owner.run(move |core| {
        let changed = core.watch_assignment(watcher.node(&core.cluster)?.id);
        let is_newer = *changed.borrow() > query.after;
        Ok(if is_newer { Ok(core.cluster.assignment(watcher.node(&core.cluster)?)) } else { Err(changed) })
    });
    let mut changed = match first_look.await? {
        Ok(assignment) => return Ok(Json(assignment).into_response()),
        Err(changed) => changed,
    };
    let wait = Duration::from_millis(query.wait_ms).min(LONGEST_WAIT);
    let is_newer = async { changed.wait_for(|revision| *revision > query.after).await.is_ok() };
    if tokio::time::timeout(wait, is_newer).await != Ok(true) {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let assignment =
        service.owner.run(move |core| Ok(core.cluster.assignment(peer.node(&core.cluster)?))).await?;
    Ok(Json(assignment).into_response())
}

pub(super) async fn heartbeat(
    service: State,
    Extension(peer): Extension<Peer>,
    body: Body,
) -> Reply<HeartbeatReply> {
    let beat = read_json(body).await?;
    let renew = peer.0.as_ref().is_some_and(|identity| service.authority.is_due(identity, now()));
    let reply = service
        .owner
        .run(move |core| core.heartbeat(peer.node(&core.cluster)?.id, beat, Instant::now()))
        .await?;
    Ok(Json(HeartbeatReply { renew, ..reply }))
}

pub(super) async fn status(service: State, Extension(peer): Extension<Peer>) -> Reply<View> {
    Ok(Json(service.owner.run(move |core| Ok(core.viewer().node(peer.node(&core.cluster)?))).await?))
}
