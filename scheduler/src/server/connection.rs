//! Accepts connections. Each has its own task from the handshake on, so that a slow peer holds up nobody.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr};

use std::sync::{Arc, Mutex};

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use axum::{Extension, Router};
use futures_util::{StreamExt, TryFutureExt};
use hostler_api::gate::{Admitted, Gate, Pass, Source};
use hostler_api::lock;
use hostler_api::tls::Identity;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use nix::sys::socket::{setsockopt, sockopt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tower::Layer;

use super::access::Peer;

/// How long a peer has for its handshake and, if it shows no certificate, for its request.
const STRANGER_TIMEOUT: Duration = Duration::from_secs(10);
/// Also closes idle connections. Clients drop theirs sooner, so that they never send into a closing one.
const HEADER_TIMEOUT: Duration = Duration::from_secs(60);
/// A peer that has vanished, or takes nothing of what it is sent, is given up after this long.
const DEAD_AFTER_SECONDS: u32 = 120;

/// Also the limit on a request's line and headers.
const BUFFER: usize = 8 << 10;

/// How long a refusal waits for the rest of its request.
const LINGER: Duration = Duration::from_secs(2);

/// The settings for new connections, which change as the certificate is renewed.
type Tls = watch::Receiver<TlsAcceptor>;

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Socket for S {}

async fn accept_tcp(listener: &TcpListener) -> io::Result<(TcpStream, IpAddr)> {
    let (stream, peer) = listener.accept().await?;
    stream.set_nodelay(true)?;
    setsockopt(&stream, sockopt::KeepAlive, &true)?;
    setsockopt(&stream, sockopt::TcpKeepIdle, &(DEAD_AFTER_SECONDS / 2))?;
    setsockopt(&stream, sockopt::TcpKeepInterval, &(DEAD_AFTER_SECONDS / 8))?;
    setsockopt(&stream, sockopt::TcpUserTimeout, &(DEAD_AFTER_SECONDS * 1000))?;
    Ok((stream, peer.ip().to_canonical()))
}

pub async fn serve_tcp(listener: TcpListener, tls: Tls, router: Router, gate: Arc<Gate>) -> Infallible {
    serve(async || accept_tcp(&listener).await, Some(tls), router, gate).await
}

pub async fn serve_unix(listener: UnixListener, tls: Tls, router: Router, gate: Arc<Gate>) -> Infallible {
    serve(async || Ok((listener.accept().await?.0, Ipv4Addr::UNSPECIFIED.into())), Some(tls), router, gate)
        .await
}

pub async fn serve_plain(listener: TcpListener, router: Router, gate: Arc<Gate>) -> Infallible {
    serve(async || accept_tcp(&listener).await, None, router, gate).await
}

async fn serve<S: Socket>(
    accept: impl AsyncFn() -> io::Result<(S, IpAddr)>,
    tls: Option<Tls>,
    router: Router,
    gate: Arc<Gate>,
) -> Infallible {
    loop {
        match accept().await {
            Ok((stream, address)) => {
                let Some(pass) = gate.admit(Source::Address(address)) else { continue };
                match &tls {
                    Some(tls) => {
                        tokio::spawn(shake_hands(stream, tls.borrow().clone(), address, pass, router.clone()))
                    }
                    None => tokio::spawn(converse(
                        Admitted(stream, pass),
                        Peer { identity: None, address, token: None },
                        router.clone(),
                    )),
                };
            }
            Err(error) => {
                // The usual cause is the limit on open files, which only a closing connection lifts.
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn shake_hands(stream: impl Socket, tls: TlsAcceptor, address: IpAddr, mut pass: Pass, router: Router) {
    let stream = match tokio::time::timeout(STRANGER_TIMEOUT, tls.accept(stream)).await {
        Ok(Ok(stream)) => stream,
        Ok(Err(error)) => return tracing::debug!(%address, "TLS handshake failed: {error}"),
        Err(_) => return tracing::debug!(%address, "TLS handshake timed out"),
    };
    let certificate = stream.get_ref().1.peer_certificates().and_then(|chain| chain.first());
    let identity = certificate.and_then(|certificate| Identity::from_der(certificate)).map(Arc::new);
    if identity.as_ref().is_none_or(|identity| pass.hand_to(Source::Key(identity.key))) {
        // A task of its own is half the size of this one, which has room for the handshake.
        tokio::spawn(converse(Admitted(stream, pass), Peer { identity, address, token: None }, router));
    }
}

/// An `async fn` would keep room for the stream twice.
fn converse(stream: impl Socket, peer: Peer, router: Router) -> impl Future<Output = ()> {
    let is_known = peer.identity.is_some();
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).keep_alive(is_known).header_read_timeout(if is_known {
        HEADER_TIMEOUT
    } else {
        STRANGER_TIMEOUT
    });
    // Otherwise each connection keeps buffers as large as the largest body that it has carried.
    http.max_buf_size(BUFFER).writev(true);
    let service = TowerToHyperService::new(Extension(peer).layer(router));
    let connection = http.serve_connection(TokioIo::new(stream), service).with_upgrades();
    connection.unwrap_or_else(|error| tracing::debug!("connection ended: {error}"))
}

/// Reads what a refusal has left of a request's body. Otherwise the connection would be closed under a client that is
/// still sending, or that is about to use it again.
pub(super) async fn finish_reading(request: Request, next: Next) -> Response {
    if request.body().is_end_stream() {
        return next.run(request).await;
    }
    let (head, body) = request.into_parts();
    let body = Arc::new(Mutex::new(body.into_data_stream().fuse()));
    let rest = || {
        let body = body.clone();
        futures_util::stream::poll_fn(move |context| lock(&body).poll_next_unpin(context))
    };
    let response = next.run(Request::from_parts(head, Body::from_stream(rest()))).await;
    drop(tokio::time::timeout(LINGER, rest().all(|piece| std::future::ready(piece.is_ok()))).await);
    response
}
