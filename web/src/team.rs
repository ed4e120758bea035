//! The console of hostler-web.service: over HTTPS, for anyone whom the scheduler lets sign in.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::{Extension, Router};
use hostler_api::gate::{Admitted, Gate, Pass, Source, host_of};
use hostler_api::tls::{self, TlsError};
use hostler_api::{ConsoleConfig, supervisor};
use hostler_client::{Client, ClientError};
use hostler_model::value::Secret;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tower::Layer;

use crate::{Audience, Console, guard};

/// No browser shows a certificate, so the gate admits half of this, and a quarter from one address.
const CONNECTIONS: NonZeroU32 = NonZeroU32::MIN.saturating_add(4095);
/// How long a peer has for its handshake, and then for the head of each request.
const PATIENCE: Duration = Duration::from_secs(20);
/// A certificate that has been renewed in its files is used after this long at the latest.
const REREAD_AFTER: Duration = Duration::from_secs(5);
const FIRST_BYTE_OF_TLS: u8 = 0x16;

#[derive(Debug, thiserror::Error)]
pub enum TeamError {
    #[error("cannot listen on {0}: {1}; choose another `web.listen` in scheduler.toml")]
    Listen(SocketAddr, io::Error),
    #[error("cannot read {}: {}; the user hostler-web must be able to", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Client(#[from] ClientError),
}

/// The address that a request comes from.
#[derive(Clone, Copy)]
pub(crate) struct Peer(pub IpAddr);

pub struct TeamServer {
    console: Arc<Console>,
    listener: TcpListener,
    tls: TlsAcceptor,
    own_files: Option<(PathBuf, PathBuf)>,
}

fn acceptor(chain: &str, key: &Secret) -> Result<TlsAcceptor, TeamError> {
    Ok(Arc::new(tls::browser_server_config(chain, key)?).into())
}

fn read_acceptor((chain, key): &(PathBuf, PathBuf)) -> Result<TlsAcceptor, TeamError> {
    let read = |path: &Path| {
        std::fs::read_to_string(path).map_err(|error| TeamError::Unreadable(path.to_owned(), error))
    };
    acceptor(&read(chain)?, &Secret::new(read(key)?))
}

impl TeamServer {
    /// `own_files` are the operator's certificate and its key. They count before those of `config`.
    pub async fn bind(
        address: SocketAddr,
        config: ConsoleConfig,
        own_files: Option<(PathBuf, PathBuf)>,
    ) -> Result<Self, TeamError> {
        let ConsoleConfig { servers, names, ca, certificate, key } = config;
        let tls = own_files.as_ref().map_or_else(|| acceptor(&(certificate + &ca), &key), read_acceptor)?;
        let console = Console::new(Client::anonymous(&servers, &ca)?, Audience::Team { names });
        let listener = TcpListener::bind(address).await.map_err(|error| TeamError::Listen(address, error))?;
        tracing::info!("listening on {}", listener.local_addr().unwrap_or(address));
        Ok(Self { console, listener, tls, own_files })
    }

    pub async fn serve(mut self) -> Infallible {
        let secure = self.console.clone().router();
        let plain = Router::new().fallback(guard::send_to_https).with_state(self.console);
        let (gate, mut read_at) = (Arc::new(Gate::new(CONNECTIONS)), Instant::now());
        supervisor::ready();
        loop {
            let Ok((stream, peer)) = self.listener.accept().await else {
                // The usual cause is the limit on open files, which only a closing connection lifts.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let peer = Peer(peer.ip().to_canonical());
            let Some(pass) = gate.admit(Source::Address(host_of(peer.0))) else { continue };
            if let Some(files) = self.own_files.as_ref().filter(|_| read_at.elapsed() > REREAD_AFTER) {
                read_at = Instant::now();
                match read_acceptor(files) {
                    Ok(renewed) => self.tls = renewed,
                    Err(error) => tracing::warn!("keeping the last certificate: {error}"),
                }
            }
            let (tls, routers) = (self.tls.clone(), [secure.clone(), plain.clone()]);
            tokio::spawn(greet(stream, pass, tls, peer, routers));
        }
    }
}

/// A browser that is given only a host and a port speaks plain HTTP, and is sent on to HTTPS.
async fn greet(
    stream: TcpStream,
    pass: Pass,
    tls: TlsAcceptor,
    peer: Peer,
    [secure, plain]: [Router; 2],
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut first = [0];
    timeout(PATIENCE, stream.peek(&mut first)).await??;
    let stream = Admitted(stream, pass);
    if first == [FIRST_BYTE_OF_TLS] {
        converse(timeout(PATIENCE, tls.accept(stream)).await??, peer, secure).await
    } else {
        converse(stream, peer, plain).await
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: Peer,
    router: Router,
) -> io::Result<()> {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(64 << 10);
    let service = TowerToHyperService::new(Extension(peer).layer(router));
    http.serve_connection(TokioIo::new(stream), service).with_upgrades().await.map_err(io::Error::other)
}
