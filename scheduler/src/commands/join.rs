//! Tokens, and the nodes that join with them.

use hostler_api::JoinToken;
use hostler_api::tls::Fingerprint;
use hostler_api::wire::{ApiError, ErrorCode, JoinRequest, NewToken};
use hostler_model::problem::{Invalid, quote};
use hostler_model::value::{Id, Name, Reference, Secret};
use rand::RngExt;

use super::marks::check_marks;
use crate::clock::Timestamp;
use crate::context::Context;
use crate::records::{Key, Node, Records, Token};

/// How long `token list` goes on showing a token that has expired.
const EXPIRED_KEPT_SECONDS: u64 = 7 * 24 * 60 * 60;

const LONGEST_TTL_SECONDS: u64 = 100 * 365 * 24 * 60 * 60;

const DESCRIPTION_BYTES: usize = 256;

/// A token as the scheduler knows it: its id, and the hash of its secret.
#[derive(Clone, Debug)]
pub struct Credential {
    pub id: String,
    pub(super) hash: Fingerprint,
}

impl Credential {
    pub fn new(id: &str, secret: &str) -> Self {
        Self { id: id.to_owned(), hash: Fingerprint::of(secret.as_bytes()) }
    }

    /// A new credential and its secret.
    pub fn generate(random: &mut impl rand::CryptoRng) -> (Self, Secret) {
        let id = hex::encode(random.random::<[u8; JoinToken::ID_DIGITS / 2]>());
        let secret = hex::encode(random.random::<[u8; JoinToken::SECRET_DIGITS / 2]>());
        (Self::new(&id, &secret), Secret::new(secret))
    }
}

fn invalid(message: impl std::fmt::Display) -> ApiError {
    ApiError::new(ErrorCode::Invalid, message)
}

fn denied(why: &str) -> ApiError {
    ApiError::new(ErrorCode::Unauthenticated, format!("{why}; make a new one with `hostler token create`"))
}

pub(super) fn check_description(text: &str) -> Result<(), ApiError> {
    if text.len() > DESCRIPTION_BYTES {
        return Err(invalid(format!(
            "the description is past the limit of {DESCRIPTION_BYTES} bytes; shorten it"
        )));
    }
    Ok(())
}

pub fn create_token(
    records: &mut Records,
    credential: &Credential,
    options: &NewToken,
    now: Timestamp,
) -> Result<(), ApiError> {
    if options.uses == Some(0)
        || options.ttl_seconds.is_some_and(|ttl| !(1..=LONGEST_TTL_SECONDS).contains(&ttl))
    {
        return Err(invalid("a token needs at least one use, and a life of one second to 100 years"));
    }
    check_description(&options.description)?;
    if records.token(&credential.id).is_some() {
        return Err(ApiError::new(ErrorCode::Unavailable, "the new token's id was taken; try again"));
    }
    let long_expired = |token: &&Token| token.has_expired(now.saturating_sub(EXPIRED_KEPT_SECONDS));
    for id in records.tokens().filter(long_expired).map(|token| token.id.clone()).collect::<Vec<_>>() {
        records.remove(Key::Token(id));
    }
    records.put(Token {
        id: credential.id.clone(),
        secret_hash: credential.hash,
        created_at: now,
        expires_at: options.ttl_seconds.map(|ttl| now + ttl),
        uses_left: options.uses,
        description: options.description.clone(),
    });
    Ok(())
}

pub fn revoke_token(records: &mut Records, id: &str) -> Result<(), ApiError> {
    if records.token(id).is_none() {
        let message = format!("there is no token {}; see `hostler token list`", quote(id));
        return Err(ApiError::new(ErrorCode::NotFound, message));
    }
    records.remove(Key::Token(id.to_owned()));
    Ok(())
}

/// The token whose secret the caller knows, whether or not it still admits anyone.
pub fn recognize_token<'a>(records: &'a Records, credential: &Credential) -> Result<&'a Token, ApiError> {
    records
        .token(&credential.id)
        .filter(|token| token.secret_hash == credential.hash)
        .ok_or_else(|| denied("the token is wrong or has been revoked"))
}

pub fn join(
    records: &mut Records,
    credential: &Credential,
    request: &JoinRequest,
    key: Fingerprint,
    context: &mut Context<'_>,
) -> Result<(), ApiError> {
    let token = recognize_token(records, credential)?.clone();
    let namesake = records.find_node(&Reference::Name(request.name.clone()));
    // The node has joined, and the answer was lost on its way.
    if namesake.is_some_and(|node| node.key == key && request.id.is_none_or(|id| id == node.id)) {
        return Ok(());
    }
    if token.uses_left == Some(0) {
        return Err(denied("the token has already been used"));
    }
    if token.has_expired(context.now) {
        return Err(denied("the token has expired"));
    }
    check(request).map_err(invalid)?;
    let taken = |message| Err(ApiError::new(ErrorCode::Refused, message));
    if namesake.is_some() {
        return taken(format!(
            "a node called \"{}\" has already joined; if this is that host reinstalled, run `hostler node remove` first, or else choose another name with --name",
            request.name
        ));
    }
    let id = request.id.unwrap_or_else(|| Id::from_random(context.random.random()));
    if let Some(holder) = records.node(id) {
        return taken(format!(
            "node \"{}\" already has the id {id}; choose another, or leave out --node-id",
            holder.name
        ));
    }

    records.put(Token { uses_left: token.uses_left.map(|uses| uses - 1), ..token });
    if records.node_count() == 0 {
        let is_over_ipv6 = request.facts.address.is_some_and(|address| address.is_ipv6());
        records.put(crate::records::Settings { is_over_ipv6, ..records.settings().clone() });
    }
    let mut node = Node::new(id, request.name.clone(), key, request.facts.clone(), context.now);
    node.labels = request.labels.clone().into_iter().chain(node.labels).collect();
    node.taints.clone_from(&request.taints);
    records.put(node);
    Ok(())
}

/// Checks what the node says of itself.
fn check(request: &JoinRequest) -> Result<(), Invalid> {
    let name: Name = request.name.as_str().parse()?;
    if name != request.name || matches!(Reference::from(name), Reference::Id(_)) {
        return Err(Invalid(format!(
            "{} cannot be a node's name; choose another with --name",
            quote(request.name.as_str())
        )));
    }
    if let Some(id) = request.id {
        id.to_string().parse::<Id>()?;
    }
    check_marks(&request.labels, &request.taints)
}

/// Records the one host that may speak for a node. A copy of its key would otherwise let two hosts run the same VMs.
pub fn set_host(records: &mut Records, node: Id, host: Id) {
    if let Some(node) = records.node(node) {
        records.put(Node { host: Some(host), ..node.clone() });
    }
}
