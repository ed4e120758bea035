//! The routes of nodes.

use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use hostler_api::tls::Subject;
use hostler_api::wire::{
    ApiError, AssignmentQuery, Collection, ErrorCode, Heartbeat, HeartbeatReply, JoinReply, JoinRequest,
    Renewal, Usage, View,
};
use hostler_model::value::{Id, Reference};

use super::access::{Peer, bearer};
use super::tries::WINDOW;
use super::{LONGEST_WAIT, Refusal, Reply, State, parse_json, read_json, read_query, read_up_to};
use crate::authority::ClientKey;
use crate::authorize::Caller;
use crate::clock::now;
use crate::cluster::Command;
use crate::commands::{Credential, cpu_warning, recognize_token};
use crate::control_plane::promotion_hint;
use crate::records::EventEntry;
use crate::restore::may_readmit;

/// An assignment may have the `user_data` of many requests.
const HOLDINGS_BYTES: usize = 256 << 20;

/// A report may have a message for each of tens of thousands of resources.
const HEARTBEAT_BYTES: usize = 64 << 20;

/// The credential of a caller who knows a token's secret.
async fn recognize(service: &State, peer: &Peer, headers: &HeaderMap) -> Result<Credential, ApiError> {
    if service.failed_joins.is_barred(&peer.address, Instant::now()) {
        let why =
            format!("too many wrong tokens have come from this address; try again in {} s", WINDOW.as_secs());
        return Err(ApiError::new(ErrorCode::TooMany, why));
    }
    let Some((id, secret)) = bearer(headers).and_then(|bearer| bearer.split_once('.')) else {
        return Err(ApiError::new(ErrorCode::Unauthenticated, "joining needs a token"));
    };
    let credential = Credential::new(id, secret);
    let known = service
        .state_thread
        .run(move |core| recognize_token(&core.cluster, &credential).map(drop).map(|()| credential))
        .await;
    known.inspect_err(|error| {
        if error.code == ErrorCode::Unauthenticated {
            service.failed_joins.take(peer.address, Instant::now());
        }
        tracing::warn!(address = %peer.address, "refused a join: {error}");
    })
}

pub(super) async fn join(
    service: State,
    Extension(peer): Extension<Peer>,
    headers: HeaderMap,
    body: Body,
) -> Reply<JoinReply> {
    let credential = recognize(&service, &peer, &headers).await?;
    let request: JoinRequest = read_json(body).await?;
    let key = client_key(&request.signing_request)?;
    let (name, fingerprint) = (request.name.clone(), key.fingerprint());
    let admit = service.state_thread.run(move |core| {
        core.execute(Command::Join { credential: &credential, request: &request, key: fingerprint })?;
        let joined = EventEntry::new(
            "joined",
            [format!("node/{}", request.name)],
            format_args!("from {}", peer.address),
        );
        core.note(&format!("token/{}", credential.id), vec![joined]);
        let node = core.cluster.find_node(&Reference::Name(request.name));
        let warnings = |node| {
            cpu_warning(&core.cluster, node).into_iter().chain(promotion_hint(&core.cluster)).collect()
        };
        node.map(|node| (node.id, warnings(node)))
            .ok_or_else(|| ApiError::new(ErrorCode::Other, "the node was not recorded"))
    });
    let (id, warnings) =
        admit.await.inspect_err(|error| tracing::warn!(node = ?name.as_str(), "refused a join: {error}"))?;

    let Json(reply) = certify(&service, id, &key)?;
    Ok(Json(JoinReply { warnings, ..reply }))
}

pub(super) fn client_key(signing_request: &str) -> Result<ClientKey, Refusal> {
    ClientKey::from_request(signing_request).map_err(|error| Refusal::new(ErrorCode::Invalid, error))
}

fn certify(service: &State, id: Id, key: &ClientKey) -> Reply<JoinReply> {
    let issued = service.authority.issue_client(&Subject::Node(id), key);
    let certificate = issued.map_err(|error| Refusal::new(ErrorCode::Other, error))?;
    Ok(Json(JoinReply { id, certificate, ca: service.authority.certificate.clone(), warnings: Vec::new() }))
}

pub(super) async fn renew(service: State, Extension(peer): Extension<Peer>, body: Body) -> Reply<JoinReply> {
    let key = client_key(&read_json::<Renewal>(body).await?.signing_request)?;
    // A node that joined after a restored backup may need this before it can say what it holds.
    let look = service.state_thread.run(move |core| {
        match peer.as_node().filter(|(id, key)| may_readmit(&core.cluster, *id, *key)) {
            Some(stranger) => Ok(stranger),
            None => peer.node(&core.cluster).map(|node| (node.id, node.key)),
        }
    });
    let (id, held) = look.await?;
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
    // It points into the buffer that the request was read into, which would be kept for the whole wait.
    drop(uri);
    let watcher = peer.clone();
    let first_look = service.state_thread.run(move |core| {
        if let Ok(node) = watcher.node(&core.cluster) {
            core.check_host(node.id, query.claim(), watcher.address, Instant::now())?;
        }
        watcher.as_node().into_iter().try_for_each(|(node, key)| core.check_surveyed(node, key))?;
        let node = watcher.node(&core.cluster)?.id;
        Ok((node, core.watch_assignment(node)))
    });
    let (node, mut changed) = first_look.await?;
    let wait = Duration::from_millis(query.wait_ms).min(LONGEST_WAIT);
    // It also ends when this scheduler has ceased to lead.
    let is_over = async { drop(changed.wait_for(|revision| *revision > query.after).await) };
    let called = service.streams.after(node, query.heard);
    // A call comes after the assignment that it may be about.
    tokio::select! {
        biased;
        () = is_over => {}
        calls = called => return Ok((StatusCode::ACCEPTED, Json(calls)).into_response()),
        () = tokio::time::sleep(wait) => return Ok(StatusCode::NO_CONTENT.into_response()),
    }
    let _turn = service.assigning.acquire().await;
    let second_look = service.state_thread.run(move |core| {
        // The node may have been given to another host meanwhile.
        core.check_host(node, query.claim(), peer.address, Instant::now())?;
        let node = peer.node(&core.cluster)?;
        core.check_surveyed(node.id, node.key)?;
        core.cluster.assignment_json(node).map_err(|error| ApiError::new(ErrorCode::Other, error))
    });
    Ok(([(header::CONTENT_TYPE, "application/json")], second_look.await?).into_response())
}

pub(super) async fn holdings(service: State, Extension(peer): Extension<Peer>, body: Body) -> Reply<()> {
    let (node, key) =
        peer.as_node().ok_or_else(|| Refusal::new(ErrorCode::Forbidden, "only a node may do this"))?;
    // This is checked before the body is read, so that only a node that is waited for can send so much.
    if service.state_thread.run(move |core| Ok(core.check_surveyed(node, key))).await?.is_ok() {
        return Err(Refusal::new(ErrorCode::Refused, "no restore is waiting for this node"));
    }
    let holdings = parse_json(&read_up_to(HOLDINGS_BYTES, body).await?)?;
    Ok(Json(service.state_thread.run(move |core| core.take_holdings(node, key, holdings)).await?))
}

pub(super) async fn heartbeat(
    service: State,
    Extension(peer): Extension<Peer>,
    body: Body,
) -> Reply<HeartbeatReply> {
    let mut beat: Heartbeat = parse_json(&read_up_to(HEARTBEAT_BYTES, body).await?)?;
    // The report stays in memory, so its tree is collected anew. A tree that was filled in order is half empty.
    if let Some(report) = &mut beat.report {
        report.clip_messages();
        report.statuses = std::mem::take(&mut report.statuses).into_iter().collect();
    }
    beat.usage.iter_mut().for_each(Usage::sort);
    let servers = service.state_thread.servers().iter().map(ToString::to_string).collect();
    let renew = peer.identity.as_ref().is_some_and(|identity| service.authority.is_due(identity, now()));
    let job = service.state_thread.run(move |core| {
        let node = peer.node(&core.cluster)?.id;
        core.check_host(node, beat.host, peer.address, Instant::now())?;
        let reply = core.heartbeat(node, beat, Instant::now());
        for identity in peer.identity.iter() {
            core.liveness.saw_certificate(node, identity.expires_at);
        }
        reply
    });
    let reply = job.await?;
    Ok(Json(HeartbeatReply { renew, servers, ..reply }))
}

pub(super) async fn status(service: State, Extension(peer): Extension<Peer>) -> Reply<View> {
    let job = service.state_thread.run(move |core| {
        let node = peer.node(&core.cluster)?;
        core.viewer(&Caller::node(node)).get(Collection::Nodes, &node.id.into())
    });
    Ok(Json(job.await?))
}
