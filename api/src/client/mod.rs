//! The typed client of `/v1`.

mod node;
mod operator;

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use reqwest::{Method, RequestBuilder, Response, StatusCode, Url, header};
use serde::de::DeserializeOwned;

use crate::tls::{self, Fingerprint, TlsError};
use crate::wire::{ApiError, ErrorCode, JoinReply, JoinRequest, STREAM_PROTOCOL};
use crate::{Address, ClientConfig, JoinToken};

pub use node::Polled;

/// A connection that has left HTTP.
pub type Stream = reqwest::Upgraded;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(transparent)]
    Refused(#[from] ApiError),
    #[error("cannot reach the scheduler at {address}: {cause}")]
    Unreachable { address: Address, cause: String },
    /// The call may or may not have taken effect.
    #[error("no answer from the scheduler at {address}: {cause}")]
    Unanswered { address: Address, cause: String },
    #[error(
        "the server at {0} is not of this cluster: its CA has another fingerprint, so nothing was sent to it"
    )]
    WrongAuthority(Address),
    #[error("the client's configuration lists no server")]
    NoServer,
    #[error(transparent)]
    Tls(#[from] TlsError),
}

impl ClientError {
    /// The scheduler's reason, if it answered.
    pub fn code(&self) -> Option<ErrorCode> {
        if let Self::Refused(error) = self { Some(error.code) } else { None }
    }

    /// Whether the same call could work later.
    pub fn is_passing(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::Unanswered { .. } => true,
            Self::Refused(error) => error.code == ErrorCode::Unavailable,
            _ => false,
        }
    }
}

struct Endpoint {
    address: Address,
    base: Url,
    http: reqwest::Client,
    /// Keeps the short path to a Unix socket valid.
    _folder: Option<File>,
}

/// Calls the first scheduler that it can connect to. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    endpoints: Arc<[Endpoint]>,
    preferred: Arc<AtomicUsize>,
}

/// A socket's address holds 107 bytes, so a socket in a deep folder is reached through a handle on that folder.
pub fn short_socket_path(path: &Path) -> std::io::Result<(File, PathBuf)> {
    let folder = File::open(path.parent().unwrap_or(Path::new("/")))?;
    let short = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string());
    Ok((folder, short.join(path.file_name().unwrap_or_default())))
}

/// An HTTP error's own text says only which step failed.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

impl Endpoint {
    fn new(address: &Address, tls: &rustls::ClientConfig) -> Result<Self, ClientError> {
        let unreachable = |cause: &dyn std::error::Error| ClientError::Unreachable {
            address: address.clone(),
            cause: cause.to_string(),
        };
        let builder = reqwest::Client::builder()
            .tls_backend_preconfigured(tls.clone())
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(Duration::from_secs(25));
        let (builder, base, folder) = match address {
            Address::Tcp { .. } => (builder, format!("https://{address}"), None),
            Address::Unix(path) => {
                let (folder, path) = short_socket_path(path)
                    .map_or((None, path.clone()), |(folder, short)| (Some(folder), short));
                (builder.unix_socket(path), format!("https://{}", tls::SERVER_NAME), folder)
            }
        };
        Ok(Self {
            address: address.clone(),
            base: base.parse().map_err(|error| unreachable(&error))?,
            http: builder.build().map_err(|error| unreachable(&error))?,
            _folder: folder,
        })
    }

    fn failure(&self, error: &reqwest::Error) -> ClientError {
        let address = self.address.clone();
        let cause = root_cause(error);
        // rustls's error arrives wrapped in `io::Error`s, which hide its type.
        if cause.contains("UnknownIssuer") {
            ClientError::WrongAuthority(address)
        } else if error.is_connect() {
            ClientError::Unreachable { address, cause }
        } else {
            ClientError::Unanswered { address, cause }
        }
    }
}

impl Client {
    pub fn new(config: &ClientConfig) -> Result<Self, ClientError> {
        let ca = Fingerprint::of_certificate(&config.ca)?;
        Self::with_tls(&config.servers, &tls::client_config(ca, Some((&config.certificate, &config.key)))?)
    }

    fn with_tls(servers: &[Address], tls: &rustls::ClientConfig) -> Result<Self, ClientError> {
        let endpoints =
            servers.iter().map(|address| Endpoint::new(address, tls)).collect::<Result<_, _>>()?;
        Ok(Self { endpoints, preferred: Arc::default() })
    }

    pub fn addresses(&self) -> Vec<Address> {
        self.endpoints.iter().map(|endpoint| endpoint.address.clone()).collect()
    }

    /// Trades a token for a certificate. The handshake checks the CA before the secret is sent.
    pub async fn join(token: &JoinToken, request: &JoinRequest) -> Result<JoinReply, ClientError> {
        let client = Self::with_tls(&token.servers, &tls::client_config(token.ca, None)?)?;
        let bearer = format!("{}.{}", token.id, token.secret.expose());
        client.call(Method::POST, &["join"], |http| http.bearer_auth(&bearer).json(request)).await
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        build: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<T, ClientError> {
        let (endpoint, response) = self.send(method, path, build).await?;
        response.json().await.map_err(|error| endpoint.failure(&error))
    }

    /// Every page of a list.
    async fn pages<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &impl serde::Serialize,
    ) -> Result<Vec<T>, ClientError> {
        let (mut all, mut next) = (Vec::new(), None::<Url>);
        loop {
            let build = |http: RequestBuilder| match &next {
                Some(next) => http.query(&next.query_pairs().collect::<Vec<_>>()),
                None => http.query(query).query(&[("limit", 5_000)]),
            };
            let (endpoint, response) = self.send(Method::GET, path, build).await?;
            let link = response
                .headers()
                .get(header::LINK)
                .and_then(|link| link.to_str().ok()?.strip_prefix('<')?.split('>').next());
            next = link.and_then(|link| endpoint.base.join(link).ok());
            all.extend(response.json::<Vec<T>>().await.map_err(|error| endpoint.failure(&error))?);
            if next.is_none() {
                return Ok(all);
            }
        }
    }

    async fn stream(&self, path: &[&str], query: &impl serde::Serialize) -> Result<Stream, ClientError> {
        let upgrade = |http: RequestBuilder| {
            http.query(query).header(header::CONNECTION, "upgrade").header(header::UPGRADE, STREAM_PROTOCOL)
        };
        let (endpoint, response) = self.send(Method::GET, path, upgrade).await?;
        response.upgrade().await.map_err(|error| endpoint.failure(&error))
    }

    /// Moves on to the next server only when nothing was sent, so that no call is made twice.
    async fn send(
        &self,
        method: Method,
        path: &[&str],
        build: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<(&Endpoint, Response), ClientError> {
        let first = self.preferred.load(Ordering::Relaxed);
        let mut failure = None;
        for (index, endpoint) in
            self.endpoints.iter().enumerate().cycle().skip(first).take(self.endpoints.len())
        {
            let mut url = endpoint.base.clone();
            if let Ok(mut segments) = url.path_segments_mut() {
                segments.push("v1").extend(path);
            }
            match build(endpoint.http.request(method.clone(), url).timeout(CALL_TIMEOUT)).send().await {
                Ok(response) => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return Ok((endpoint, accepted(response).await?));
                }
                Err(error) if error.is_connect() => drop(failure.get_or_insert(endpoint.failure(&error))),
                Err(error) => return Err(endpoint.failure(&error)),
            }
        }
        Err(failure.unwrap_or(ClientError::NoServer))
    }
}

async fn accepted(response: Response) -> Result<Response, ApiError> {
    let status = response.status();
    if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
        return Ok(response);
    }
    Err(response
        .json()
        .await
        .unwrap_or_else(|_| ApiError::new(ErrorCode::Other, format!("the scheduler answered {status}"))))
}
