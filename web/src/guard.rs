//! Only the console's own pages may call it, and only under its own address.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, header};
use axum::middleware::Next;
use axum::response::{Redirect, Response};
use hostler_api::wire::ErrorCode;

use crate::refusal::Refusal;
use crate::{Audience, State};

/// Only the console's own files run as scripts, and nothing is loaded from elsewhere. xterm.js makes style elements, and
/// noVNC decodes parts of a screen as images.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; \
     connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

impl Audience {
    /// The origin that a request has been sent to. This keeps out a site whose name has been pointed at the console's
    /// address. That cannot be done with an address, so a team may use any, and any port that leads here.
    fn own_origin(&self, headers: &HeaderMap) -> Result<String, Refusal> {
        let host = text(headers, header::HOST)
            .filter(|host| !host.contains('@'))
            .and_then(|host| host.parse::<Authority>().ok());
        let (origin, why) = match self {
            Self::Personal { port, .. } => {
                let is_own = |host: &Authority| {
                    ["127.0.0.1", "localhost"].contains(&host.host())
                        && host.port_u16().unwrap_or(80) == *port
                };
                (
                    host.filter(is_own).map(|host| format!("http://{host}")),
                    format!("at http://127.0.0.1:{port}"),
                )
            }
            Self::Team { names } => {
                let is_own = |name: &str| {
                    name.parse::<IpAddr>().is_ok() || names.iter().any(|own| own.eq_ignore_ascii_case(name))
                };
                let host = host.filter(|host| is_own(host.host().trim_matches(['[', ']'])));
                (
                    host.map(|host| format!("https://{host}")),
                    "under its own names; an admin adds one with `web.url` in scheduler.toml".to_owned(),
                )
            }
        };
        origin.ok_or_else(|| Refusal::new(ErrorCode::Forbidden, format!("this console answers only {why}")))
    }
}

/// A browser sends `Origin` with every change and every WebSocket.
pub async fn check_origin(console: State, request: Request, next: Next) -> Result<Response, Refusal> {
    let headers = request.headers();
    let own = console.audience.own_origin(headers)?;
    let needs_origin =
        !matches!(*request.method(), Method::GET | Method::HEAD) || headers.contains_key(header::UPGRADE);
    match headers.get(header::ORIGIN) {
        Some(origin) if *origin == own => {}
        None if !needs_origin => {}
        _ => return Err(Refusal::new(ErrorCode::Forbidden, "only the console's own pages may call it")),
    }
    Ok(next.run(request).await)
}

pub async fn send_to_https(console: State, request: Request) -> Result<Redirect, Refusal> {
    let path = request.uri().path_and_query().map(|own| own.as_str()).filter(|own| own.starts_with('/'));
    Ok(Redirect::to(&(console.audience.own_origin(request.headers())? + path.unwrap_or("/"))))
}

pub async fn add_policies(mut response: Response) -> Response {
    let headers = response.headers_mut();
    for (name, value) in [
        ("content-security-policy", CONTENT_POLICY),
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
