//! Who may use the console: only its own pages, under its own address, and with a session.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::Request;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use hostler_api::wire::ErrorCode;
use serde::Deserialize;
use serde_json::json;

use crate::refusal::Refusal;
use crate::sessions::{SESSION_LIFETIME, Secrets, Session};
use crate::{Console, State};

const PROOF_HEADER: &str = "x-hostler-proof";
/// A page cannot add a header to a WebSocket, so it offers the proof as a subprotocol that begins with this.
const PROOF_PROTOCOL: &str = "proof.";
const REMEDY: &str = "press Enter where `hostler web` runs, and open the link that it prints";

fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

impl Console {
    /// Consoles on other ports have cookies of their own.
    fn cookie_name(&self) -> String {
        format!("hostler-{}", self.address.port())
    }

    fn cookie(&self, value: &str, seconds: u64) -> [(HeaderName, String); 1] {
        [(
            header::SET_COOKIE,
            format!("{}={value}; HttpOnly; SameSite=Strict; Path=/; Max-Age={seconds}", self.cookie_name()),
        )]
    }

    /// A browser leaves out HTTP's own port.
    fn is_own_host(&self, host: &str) -> bool {
        let (name, port) = host.split_once(':').unwrap_or((host, "80"));
        ["127.0.0.1", "localhost"].contains(&name) && port.parse() == Ok(self.address.port())
    }

    fn session_of(&self, headers: &HeaderMap) -> Option<Arc<Session>> {
        let offered =
            text(headers, header::SEC_WEBSOCKET_PROTOCOL).into_iter().flat_map(|all| all.split(','));
        let proof = text(headers, PROOF_HEADER)
            .or(offered.into_iter().find_map(|own| own.trim().strip_prefix(PROOF_PROTOCOL)))?;
        let (name, cookies) = (self.cookie_name(), text(headers, header::COOKIE)?.split(';'));
        // A server on another port can set a second cookie of this name.
        let mut own =
            cookies.filter_map(|cookie| cookie.trim().split_once('=')).filter(|(key, _)| *key == name);
        own.find_map(|(_, cookie)| {
            self.sessions
                .find(&Secrets { cookie: cookie.to_owned(), proof: proof.to_owned() }, Instant::now())
        })
    }
}

/// The check of `Host` keeps out a site whose name has been pointed at loopback. A browser sends `Origin` with every
/// change and every WebSocket.
pub async fn check_origin(console: State, request: Request, next: Next) -> Result<Response, Refusal> {
    let headers = request.headers();
    let Some(host) = text(headers, header::HOST).filter(|host| console.is_own_host(host)) else {
        return Err(Refusal::new(
            ErrorCode::Forbidden,
            format!("this console answers only at http://{}", console.address),
        ));
    };
    let needs_origin =
        !matches!(*request.method(), Method::GET | Method::HEAD) || headers.contains_key(header::UPGRADE);
    match headers.get(header::ORIGIN) {
        Some(origin) if *origin == format!("http://{host}") => {}
        None if !needs_origin => {}
        _ => return Err(Refusal::new(ErrorCode::Forbidden, "only the console's own pages may call it")),
    }
    Ok(next.run(request).await)
}

pub async fn need_session(console: State, mut request: Request, next: Next) -> Result<Response, Refusal> {
    let session = console.session_of(request.headers());
    let session =
        session.ok_or_else(|| Refusal::new(ErrorCode::Unauthenticated, format!("to sign in, {REMEDY}")))?;
    request.extensions_mut().insert(session);
    Ok(next.run(request).await)
}

#[derive(Deserialize)]
pub struct SignIn {
    link: String,
}

pub async fn sign_in(console: State, Json(SignIn { link }): Json<SignIn>) -> Result<Response, Refusal> {
    let Secrets { cookie, proof } = console.sessions.redeem(&link, Instant::now()).ok_or_else(|| {
        Refusal::new(ErrorCode::Unauthenticated, format!("this link has been used, or has expired; {REMEDY}"))
    })?;
    Ok((
        console.cookie(&cookie, SESSION_LIFETIME.as_secs()),
        Json(json!({"proof": proof, "context": hostler_client::Choice::current().context})),
    )
        .into_response())
}

pub async fn sign_out(console: State, Extension(session): Extension<Arc<Session>>) -> Response {
    session.end();
    (StatusCode::NO_CONTENT, console.cookie("", 0)).into_response()
}

/// Only the console's own files run as scripts, and nothing is loaded from elsewhere. xterm.js makes style elements, and
/// noVNC decodes parts of a screen as images.
pub async fn add_policies(console: State, mut response: Response) -> Response {
    let port = console.address.port();
    let content = format!(
        "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; \
         connect-src 'self' ws://127.0.0.1:{port} ws://localhost:{port}; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    );
    let headers = response.headers_mut();
    headers.extend(HeaderValue::try_from(content).map(|value| (header::CONTENT_SECURITY_POLICY, value)));
    for (name, value) in [
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "same-origin"),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
    headers.entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}
