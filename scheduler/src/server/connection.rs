//! Accepts connections. Each has its own task from the handshake on, so that a slow peer holds up nobody.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::{Extension, Router};
use hostler_api::tls::Identity;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use nix::sys::socket::{setsockopt, sockopt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tower::Layer;

use super::access::Peer;
use super::gate::{Gate, Pass, Source};

/// How long a peer has for its handshake and, if it shows no certificate, for its request.
const STRANGER_TIMEOUT: Duration = Duration::from_secs(10);
/// Also closes idle connections. Clients drop theirs sooner, so that they never send into a closing one.
const HEADER_TIMEOUT: Duration = Duration::from_secs(60);
/// A peer that has vanished, or takes nothing of what it is sent, is given up after this long.
const DEAD_AFTER_SECONDS: u32 = 120;

/// Also the limit on a request's line and headers.
const BUFFER: usize = 8 << 10;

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
        converse(Admitted(stream, pass), Peer { identity, address, token: None }, router).await;
    }
}

async fn converse(stream: impl Socket, peer: Peer, router: Router) {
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
    if let Err(error) = http.serve_connection(TokioIo::new(stream), service).with_upgrades().await {
        tracing::debug!("connection ended: {error}");
    }
}

/// A connection counts for as long as it is open, also once it has left HTTP.
struct Admitted<S>(S, #[expect(dead_code, reason = "it is held for its drop")] Pass);

impl<S: Socket> AsyncRead for Admitted<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl<S: Socket> AsyncWrite for Admitted<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
