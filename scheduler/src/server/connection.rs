//! Accepts connections. Each has its own task from the handshake on, so that a slow peer holds up nobody.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::{Extension, Router};
use hostler_api::tls::Identity;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tower::Layer;

use super::Peer;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Also closes idle connections. Clients drop theirs sooner, so that they never send into a closing one.
const HEADER_TIMEOUT: Duration = Duration::from_secs(60);

/// The settings for new connections, which change as the certificate is renewed.
type Tls = watch::Receiver<TlsAcceptor>;

pub async fn serve_tcp(listener: TcpListener, tls: Tls, router: Router) -> Infallible {
    let accept = async || {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true).map(|()| stream)
    };
    serve(accept, tls, router).await
}

pub async fn serve_unix(listener: UnixListener, tls: Tls, router: Router) -> Infallible {
    serve(async || Ok(listener.accept().await?.0), tls, router).await
}

async fn serve<S>(accept: impl AsyncFn() -> io::Result<S>, tls: Tls, router: Router) -> Infallible
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    loop {
        match accept().await {
            Ok(stream) => drop(tokio::spawn(converse(stream, tls.borrow().clone(), router.clone()))),
            Err(error) => {
                // Usually the limit on open files, which only a closing connection lifts.
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    tls: TlsAcceptor,
    router: Router,
) {
    let stream = match tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await {
        Ok(Ok(stream)) => stream,
        Ok(Err(error)) => return tracing::debug!("TLS handshake failed: {error}"),
        Err(_) => return tracing::debug!("TLS handshake timed out"),
    };
    let certificate = stream.get_ref().1.peer_certificates().and_then(|chain| chain.first());
    let peer = Peer(certificate.and_then(|certificate| Identity::from_der(certificate)).map(Arc::new));
    let service = TowerToHyperService::new(Extension(peer).layer(router));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    if let Err(error) = http.serve_connection(TokioIo::new(stream), service).await {
        tracing::debug!("connection ended: {error}");
    }
}
