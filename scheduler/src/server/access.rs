//! Who a caller is, and whether a route is for them. Every route states its [`Access`].

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use hostler_api::tls::{Fingerprint, Identity, Subject};
use hostler_api::wire::{ApiError, ErrorCode, Role};
use hostler_model::value::Id;

use super::{Refusal, Service};
use crate::authorize::{Attempt, Caller, authorize};
use crate::clock::now;
use crate::cluster::Cluster;
use crate::records::Node;
use crate::restore::has_departed;

/// Who is on the other end of a connection.
#[derive(Clone)]
pub(super) struct Peer {
    pub identity: Option<Arc<Identity>>,
    pub address: IpAddr,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    /// It says nothing of the cluster, or checks a token itself.
    Anyone,
    /// This role, or a higher one.
    Role(Role),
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
            .ok_or_else(|| unknown("this needs a client certificate of the cluster"))?;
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
        let identity = self.identity(false)?;
        let (name, key) = match &identity.subject {
            Subject::Admin(name) => return Ok(Caller::with_role(name, Role::Admin)),
            Subject::Node(_) => {
                return Err(ApiError::new(ErrorCode::Forbidden, "a node's certificate cannot do this"));
            }
            Subject::User(name) => (name.clone(), identity.key),
        };
        let look = service.state_thread.run(move |core| {
            let user =
                name.parse().ok().and_then(|name| core.cluster.user(&name)).filter(|user| user.key == key);
            match user {
                None => Err(unknown("this user has been revoked, or is newer than a restored backup")),
                Some(user) if user.is_suspended => Err(unknown(&format!(
                    "this user is suspended since a restore; an admin can run `hostler user confirm {name}` on the scheduler's host"
                ))),
                Some(user) => Ok(Caller::with_role(name, user.role)),
            }
        });
        look.await
    }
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
        Access::Role(least) => {
            let caller = peer.caller(&service).await?;
            authorize(&caller, Attempt::Call(least))?;
            request.extensions_mut().insert(caller);
        }
    }
    Ok(next.run(request).await)
}
