//! Signing in and out, and whom a call is made for.
//!
//! A browser sends a cookie to every port of a host, so another server there could be given it. A session's token is
//! therefore in two parts. The cookie has the first, and the page keeps the last, the proof, where only its origin can
//! read it.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::Request;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use hostler_api::wire::{ErrorCode, IssuedSession, ProviderRedirect, SignIn};
use hostler_client::Client;
use hostler_model::value::Secret;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::guard::text;
use crate::links::LinkSession;
use crate::refusal::Refusal;
use crate::team::Peer;
use crate::{Audience, Console, State};

const PROOF_HEADER: &str = "x-hostler-proof";
/// A page cannot add a header to a WebSocket, so it offers the proof as a subprotocol that begins with this.
const PROOF_PROTOCOL: &str = "proof.";
const PROOF_DIGITS: usize = 16;
const REMEDY: &str = "press Enter where `hostler web` runs, and open the link that it prints";
const LONGEST_SIGN_IN: usize = 16 << 10;
const BODY_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(20);

/// Someone who has signed in.
#[derive(Clone)]
pub struct Visitor {
    pub client: Client,
    /// A team's sessions are the scheduler's, which ends their streams itself.
    session: Option<Arc<LinkSession>>,
}

impl Visitor {
    /// Returns once a session that this server keeps has expired, or its user has signed out.
    pub async fn until_gone(&self) {
        match &self.session {
            Some(session) => session.until_over().await,
            None => std::future::pending().await,
        }
    }
}

impl Console {
    fn cookie_name(&self) -> String {
        match self.audience {
            // Consoles on other ports have cookies of their own.
            Audience::Personal { port, .. } => format!("hostler-{port}"),
            // A browser takes a cookie with this prefix only over HTTPS, and from no other host of the domain.
            Audience::Team { .. } => "__Host-hostler".to_owned(),
        }
    }

    fn cookie(&self, value: &str, seconds: u64) -> [(HeaderName, String); 1] {
        let secure = if matches!(self.audience, Audience::Team { .. }) { "; Secure" } else { "" };
        let name = self.cookie_name();
        [(
            header::SET_COOKIE,
            format!("{name}={value}; HttpOnly; SameSite=Strict; Path=/; Max-Age={seconds}{secure}"),
        )]
    }

    /// There may be several, since a server on another port of loopback can set a second cookie of the same name.
    fn tokens_in(&self, headers: &HeaderMap) -> Vec<Secret> {
        let mut offered =
            text(headers, header::SEC_WEBSOCKET_PROTOCOL).into_iter().flat_map(|all| all.split(','));
        let proof = text(headers, PROOF_HEADER)
            .or_else(|| offered.find_map(|own| own.trim().strip_prefix(PROOF_PROTOCOL)));
        let Some(proof) = proof.filter(|proof| proof.len() == PROOF_DIGITS) else { return Vec::new() };
        // Another site's cookie on this host need not be ASCII.
        let all = String::from_utf8_lossy(headers.get(header::COOKIE).map_or(&[], |own| own.as_bytes()));
        let name = self.cookie_name();
        let own =
            all.split(';').filter_map(|cookie| cookie.trim().split_once('=')).filter(|(key, _)| *key == name);
        own.map(|(_, first)| Secret::new(format!("{first}{proof}"))).collect()
    }

    async fn visitor(&self, mut tokens: Vec<Secret>) -> Result<Visitor, Refusal> {
        let unknown = |why: &str| Refusal::new(ErrorCode::Unauthenticated, why);
        match &self.audience {
            Audience::Personal { links, .. } => {
                let session = tokens.iter().find_map(|token| links.find(token, Instant::now()));
                let session = session.ok_or_else(|| unknown(&format!("to sign in, {REMEDY}")))?;
                Ok(Visitor { client: self.client.clone(), session: Some(session) })
            }
            Audience::Team { .. } => {
                let token = tokens.pop().filter(|token| token.expose().starts_with(IssuedSession::PREFIX));
                let client = self.client.with_token(token.ok_or_else(|| unknown("sign in first"))?);
                // So a stranger has no body read and no socket opened, and reaches none of the scheduler's open routes.
                client.whoami().await?;
                Ok(Visitor { client, session: None })
            }
        }
    }
}

pub async fn need_visitor(console: State, mut request: Request, next: Next) -> Result<Response, Refusal> {
    let visitor = console.visitor(console.tokens_in(request.headers())).await?;
    request.extensions_mut().insert(visitor);
    Ok(next.run(request).await)
}

pub async fn methods(console: State) -> Result<Json<Value>, Refusal> {
    Ok(Json(match console.audience {
        Audience::Personal { .. } => json!({"is_team": false}),
        Audience::Team { .. } => {
            json!({"is_team": true, "provider": console.client.sign_in_methods().await?.provider})
        }
    }))
}

pub async fn redirect(console: State) -> Result<Json<ProviderRedirect>, Refusal> {
    match console.audience {
        Audience::Personal { .. } => Err(Refusal::new(ErrorCode::NotFound, format!("to sign in, {REMEDY}"))),
        Audience::Team { .. } => Ok(Json(console.client.provider_redirect().await?)),
    }
}

#[derive(Deserialize)]
struct Link {
    link: String,
}

pub async fn sign_in(console: State, request: Request) -> Result<Response, Refusal> {
    let peer = request.extensions().get::<Peer>().copied();
    let body =
        tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(request.into_body(), LONGEST_SIGN_IN)).await;
    let body = body.ok().and_then(Result::ok).unwrap_or_default();
    // The parser's own error could quote a password.
    let unreadable = |_| Refusal::invalid("this is not how this console is signed in to");
    let (token, context) = match (&console.audience, peer) {
        (Audience::Personal { links, .. }, _) => {
            let Link { link } = serde_json::from_slice(&body).map_err(unreadable)?;
            let spent = || {
                Refusal::new(
                    ErrorCode::Unauthenticated,
                    format!("this link has been used, or has expired; {REMEDY}"),
                )
            };
            (
                links.redeem(&link, Instant::now()).ok_or_else(spent)?,
                hostler_client::Choice::current().context,
            )
        }
        (Audience::Team { .. }, Some(Peer(address))) => {
            let attempt: SignIn = serde_json::from_slice(&body).map_err(unreadable)?;
            (console.client.sign_in(&attempt, address).await?.token, None)
        }
        (Audience::Team { .. }, None) => {
            return Err(Refusal::new(ErrorCode::Other, "the connection has no peer"));
        }
    };
    let token = token.expose();
    let (first, proof) = token.split_at_checked(token.len().saturating_sub(PROOF_DIGITS)).unwrap_or_default();
    Ok((console.cookie(first, IssuedSession::SECONDS), Json(json!({"proof": proof, "context": context})))
        .into_response())
}

pub async fn sign_out(console: State, Extension(visitor): Extension<Visitor>) -> Result<Response, Refusal> {
    match visitor.session {
        Some(session) => session.end(),
        None => drop(visitor.client.sign_out().await?),
    }
    Ok((StatusCode::NO_CONTENT, console.cookie("", 0)).into_response())
}
