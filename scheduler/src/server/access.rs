//! Who a caller is, and whether a route is for them. Every route states its [`Access`].

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::http::{HeaderMap, header};
use axum::middleware::Next;
use axum::response::Response;
use hostler_api::tls::{Fingerprint, Identity, Subject};
use hostler_api::wire::{ApiError, ErrorCode, IssuedApiToken, IssuedSession, Role};
use hostler_model::value::Id;

use super::{Refusal, Service, parse_query};
use crate::authorize::Caller;
use crate::clock::now;
use crate::cluster::Cluster;
use crate::commands::{self, Credential, recognize_api_token, recognize_session};
use crate::records::{Node, User};
use crate::restore::has_departed;

/// How soon a stream ends once its user has been revoked.
const RECHECK: Duration = Duration::from_secs(2);

/// Who is on the other end of a connection.
#[derive(Clone)]
pub(super) struct Peer {
    pub identity: Option<Arc<Identity>>,
    pub address: IpAddr,
    /// The token of the request that is being served. It counts in place of any certificate.
    pub token: Option<Bearer>,
}

#[derive(Clone)]
pub(super) enum Bearer {
    ApiToken(Credential),
    Session(Credential),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    /// It says nothing of the cluster, or checks a token itself.
    Anyone,
    /// This role, or a higher one.
    Role(Role),
    /// The same, for a caller who is not confined to a project.
    Unconfined(Role),
    /// The node whose id is in the path.
    Node,
    /// The node whose id is in the path, even if its certificate has run out.
    ExpiredNode,
}

fn unknown(why: &str) -> ApiError {
    ApiError::new(ErrorCode::Unauthenticated, why)
}

impl Peer {
    /// What its certificate says, if that is a node's.
    pub fn as_node(&self) -> Option<(Id, Fingerprint)> {
        self.identity.as_ref().and_then(|identity| match identity.subject {
            Subject::Node(id) => Some((id, identity.key)),
            Subject::Admin(_) | Subject::User(_) => None,
        })
    }

    /// The node that this peer is. A certificate counts only while the store holds its key.
    pub fn node<'a>(&self, cluster: &'a Cluster) -> Result<&'a Node, ApiError> {
        let node = self.as_node().and_then(|(id, key)| cluster.node(id).filter(|node| node.key == key));
        node.ok_or_else(|| match self.as_node() {
            // A node that was told that it is no member would forget what it holds.
            Some((id, key)) if cluster.restore().is_some() && !has_departed(cluster, id, key) => {
                ApiError::new(
                    ErrorCode::Unavailable,
                    format!("the restored scheduler has no node {id} with this key yet"),
                )
            }
            _ => unknown("this node is not a member of the cluster; join it again"),
        })
    }

    fn identity(&self, may_have_expired: bool) -> Result<&Arc<Identity>, ApiError> {
        let identity = self
            .identity
            .as_ref()
            .ok_or_else(|| unknown("this needs a client certificate of the cluster, or an API token"))?;
        if identity.expires_at < now() && !may_have_expired {
            let remedy = "a node renews its own, a user needs `hostler user create`, and the admin's is in the scheduler's admin.toml";
            return Err(ApiError::new(
                ErrorCode::Expired,
                format!("this client's certificate has expired; {remedy}"),
            ));
        }
        Ok(identity)
    }

    /// Looks the caller up in the store for each request, so that a revocation counts at once, on open connections too.
    pub async fn caller(&self, service: &Service) -> Result<Caller, ApiError> {
        if let Some(Bearer::Session(session)) = self.token.clone() {
            let look = service
                .state_thread
                .read(move |replica| admit(recognize_session(&replica.records, &session, now())?));
            return look.await;
        }
        if let Some(Bearer::ApiToken(credential)) = self.token.clone() {
            let look = service.state_thread.read(move |replica| {
                match recognize_api_token(&replica.records, &credential) {
                    None => Err(unknown("this API token is wrong, or has been revoked")),
                    Some((_, token)) if token.expires_at <= now() => Err(ApiError::new(
                        ErrorCode::Expired,
                        "this API token has expired; an admin can make a new one",
                    )),
                    Some((user, _)) => admit(user),
                }
            });
            return look.await;
        }
        let identity = self.identity(false)?;
        let (name, key) = match &identity.subject {
            Subject::Admin(name) => return Ok(Caller::with_role(name, Role::Admin)),
            Subject::Node(_) => {
                return Err(ApiError::new(ErrorCode::Forbidden, "a node's certificate cannot do this"));
            }
            Subject::User(name) => (name.clone(), identity.key),
        };
        let look =
            service.state_thread.read(move |replica| {
                let user = name
                    .parse()
                    .ok()
                    .and_then(|name| replica.records.user(&name))
                    .filter(|user| user.key == Some(key));
                admit(user.ok_or_else(|| {
                    unknown("this user has been revoked, or is newer than a restored backup")
                })?)
            });
        look.await
    }

    /// Returns once the caller has been revoked, or has expired.
    pub async fn until_revoked(&self, service: &Service) {
        while self.caller(service).await.err().is_none_or(|error| error.code == ErrorCode::Unavailable) {
            tokio::time::sleep(RECHECK).await;
        }
    }
}

fn admit(user: &User) -> Result<Caller, ApiError> {
    commands::admit(user).map(|()| Caller::user(user))
}

/// What follows `Authorization: Bearer`.
pub(super) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

fn token_of(headers: &HeaderMap) -> Result<Option<Bearer>, ApiError> {
    let Some(token) = bearer(headers) else { return Ok(None) };
    let after =
        |prefix| token.strip_prefix(prefix)?.split_once('.').map(|(id, secret)| Credential::new(id, secret));
    let read = after(IssuedApiToken::PREFIX)
        .map(Bearer::ApiToken)
        .or_else(|| after(IssuedSession::PREFIX).map(Bearer::Session));
    read.map(Some).ok_or_else(|| unknown("this is not an API token; `hostler user token create` makes one"))
}

/// Finds out who the caller is, and lets the request pass if the route is for them.
pub(super) async fn guard_route(
    access: Access,
    service: Arc<Service>,
    mut request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let peer = request.extensions().get::<Peer>().ok_or_else(|| unknown("the connection has no peer"))?;
    match access {
        Access::Anyone => {}
        Access::Node | Access::ExpiredNode => {
            let named =
                request.uri().path().split('/').nth(3).and_then(|id| id.parse().ok()).map(Subject::Node);
            if named.as_ref() != Some(&peer.identity(access == Access::ExpiredNode)?.subject) {
                return Err(Refusal::new(ErrorCode::Forbidden, "only that node may do this"));
            }
        }
        Access::Role(least) | Access::Unconfined(least) => {
            let peer = Peer { token: token_of(request.headers())?, ..peer.clone() };
            let caller = peer.caller(&service).await?;
            caller.check_route(least, access == Access::Unconfined(least))?;
            let caller = caller.within(parse_query(request.uri())?)?;
            if !caller.is_confined() && !caller.project.is_default() {
                let project = caller.project.clone();
                service.state_thread.read(move |replica| replica.records.need_project(&project)).await?;
            }
            request.extensions_mut().insert(caller);
            request.extensions_mut().insert(peer);
        }
    }
    Ok(next.run(request).await)
}
