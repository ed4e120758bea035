//! The typed client of `/v1`.

mod backups;
mod control_plane;
mod endpoint;
mod node;
mod operator;
mod servers;
mod watch;

use std::sync::Arc;
use std::time::{Duration, Instant};

use hostler_api::wire::Scope;
use hostler_model::value::{ProjectName, Secret};
use reqwest::{Method, RequestBuilder, Response, Url, header};
use serde::de::DeserializeOwned;

use hostler_api::tls::{self, Fingerprint, TlsError};
use hostler_api::wire::{ApiError, ErrorCode, HostClaim, JoinReply, JoinRequest, STREAM_PROTOCOL};
use hostler_api::{Address, ClientConfig, JoinToken};

use endpoint::Endpoint;
pub use node::Polled;
use servers::{PAUSE, Servers};
pub(crate) use watch::WatchStream;

use crate::Profile;

/// A connection that has left HTTP.
pub type Stream = reqwest::Upgraded;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Long enough for an election.
const PATIENCE: Duration = Duration::from_secs(15);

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
            Self::Refused(error) => {
                matches!(error.code, ErrorCode::Unavailable | ErrorCode::NotLeader | ErrorCode::Unsure)
            }
            _ => false,
        }
    }
}

/// Calls the scheduler that leads. Clones share their connections.
#[derive(Clone)]
pub struct Client {
    servers: Arc<Servers>,
    /// How long a call waits for a leader.
    patience: Duration,
    /// The host that an agent's client runs on.
    host: Option<HostClaim>,
    scope: Scope,
    /// An API token, which it shows in place of a certificate.
    token: Option<Secret>,
}

impl Client {
    pub fn new(config: &ClientConfig) -> Result<Self, ClientError> {
        let ca = Fingerprint::of_certificate(&config.ca)?;
        Self::with_tls(&config.servers, tls::client_config(ca, Some((&config.certificate, &config.key)))?)
    }

    /// A token counts before a certificate.
    pub(crate) fn of_profile(profile: &Profile) -> Result<Self, ClientError> {
        let own =
            profile.certificate.as_deref().zip(profile.key.as_ref()).filter(|_| profile.token.is_none());
        let tls = tls::client_config(Fingerprint::of_certificate(&profile.ca)?, own)?;
        let scope = Scope { project: profile.project.clone(), all_projects: false };
        Ok(Self { scope, token: profile.token.clone(), ..Self::with_tls(&profile.servers, tls)? })
    }

    /// A client that shows no credentials.
    pub fn anonymous(servers: &[Address], ca: &str) -> Result<Self, ClientError> {
        Self::with_tls(servers, tls::client_config(Fingerprint::of_certificate(ca)?, None)?)
    }

    /// The same client, but that it shows this token.
    pub fn with_token(&self, token: Secret) -> Self {
        Self { token: Some(token), ..self.clone() }
    }

    /// The same client for another project. What belongs to the cluster has none, and leaves it as it is.
    pub fn in_project(&self, project: Option<&ProjectName>) -> Self {
        let project = project.or(self.scope.project.as_ref()).cloned();
        Self { scope: Scope { project, all_projects: false }, ..self.clone() }
    }

    /// The same client, but that its lists cover every project which its user may see.
    pub fn in_all_projects(mut self) -> Self {
        self.scope.all_projects = true;
        self
    }

    /// The project that its calls name.
    pub fn project(&self) -> Option<&ProjectName> {
        self.scope.project.as_ref()
    }

    /// For calls that each name their own project.
    pub fn without_project(self) -> Self {
        Self { scope: Scope::default(), ..self }
    }

    /// Makes a call for another client. `path` is below `/v1`, and it and `query` are encoded as in a URL.
    pub async fn forward(
        &self,
        method: Method,
        path: &str,
        query: &str,
        body: Vec<u8>,
    ) -> Result<Response, ClientError> {
        let segments: Vec<_> = path
            .split('/')
            .map(|segment| percent_encoding::percent_decode_str(segment).decode_utf8_lossy())
            .collect();
        let pairs: Vec<_> = url::form_urlencoded::parse(query.as_bytes()).collect();
        let build =
            |http: RequestBuilder| http.query(&pairs).body(body.clone()).timeout(operator::BACKUP_TIMEOUT);
        Ok(self.send(method, &Vec::from_iter(segments.iter().map(|segment| &**segment)), build).await?.1)
    }

    pub fn spans_projects(&self) -> bool {
        self.scope.all_projects
    }

    /// Adds what every call says: who calls, and about which project.
    fn introduce(&self, method: &Method, mut http: RequestBuilder) -> RequestBuilder {
        if let Some(token) = &self.token {
            http = http.bearer_auth(token.expose().trim());
        }
        http.query(&Scope {
            all_projects: self.scope.all_projects && method == Method::GET,
            ..self.scope.clone()
        })
    }

    fn with_tls(servers: &[Address], tls: rustls::ClientConfig) -> Result<Self, ClientError> {
        Ok(Self {
            servers: Arc::new(Servers::new(servers, tls)?),
            patience: PATIENCE,
            host: None,
            scope: Scope::default(),
            token: None,
        })
    }

    /// For a caller that tries again by itself: no call waits for an election.
    pub fn impatient(self) -> Self {
        Self { patience: Duration::ZERO, ..self }
    }

    /// For an agent, which says with each poll which host it runs on.
    pub fn on_host(self, claim: HostClaim) -> Self {
        Self { host: Some(claim), ..self }
    }

    /// The addresses that it was given, and then those that the scheduler has told it of.
    pub fn addresses(&self) -> Vec<Address> {
        self.servers.all().iter().map(|endpoint| endpoint.address.clone()).collect()
    }

    /// Trades a token for a certificate. The handshake checks the CA before the secret is sent.
    pub async fn join(token: &JoinToken, request: &JoinRequest) -> Result<JoinReply, ClientError> {
        let client = Self::with_tls(&token.servers, tls::client_config(token.ca, None)?)?;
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
        let mut all = Vec::new();
        let mut next = None::<Url>;
        loop {
            let build = |http: RequestBuilder| match &next {
                Some(next) => http.query(&Vec::from_iter(
                    next.query_pairs().filter(|(key, _)| !Scope::KEYS.contains(&&**key)),
                )),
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

    /// A call that may have arrived is made again only if that can do no harm.
    async fn send(
        &self,
        method: Method,
        path: &[&str],
        build: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<(Arc<Endpoint>, Response), ClientError> {
        let is_repeatable = method == Method::GET
            || matches!(
                path,
                ["requests"
                    | "plans"
                    | "edit-plans"
                    | "losses"
                    | "progress"
                    | "join"
                    | "promotions"
                    | "demotions"]
            );
        let deadline = Instant::now() + self.patience;
        let mut is_first = true;
        loop {
            let endpoint = self.servers.leader(deadline).await?;
            let is_over = async {
                match path {
                    // It is slow by design, and the node's heartbeat looks for it.
                    ["nodes", _, "assignment"] => self.servers.until_replaced(&endpoint).await,
                    _ => self.servers.until_deposed(&endpoint).await,
                }
            };
            let error = tokio::select! {
                answer = endpoint.send(build(self.introduce(&method, endpoint.request(method.clone(), path)))) => match answer {
                    Ok(response) => return Ok((endpoint.clone(), response)),
                    Err(error) => error,
                },
                () = is_over => {
                    ClientError::Unanswered { address: endpoint.address.clone(), cause: "another scheduler has taken over".to_owned() }
                }
            };
            let may_repeat = match (&error, error.code()) {
                (_, Some(ErrorCode::NotLeader)) => true,
                (_, Some(ErrorCode::Unsure)) => is_repeatable,
                (ClientError::Unreachable { .. } | ClientError::WrongAuthority(_), _) => {
                    self.servers.are_several()
                }
                (ClientError::Unanswered { .. }, _) => is_repeatable && self.servers.are_several(),
                _ => return Err(error),
            };
            self.servers.doubt(&endpoint, &error);
            if !may_repeat || (!is_first && Instant::now() >= deadline) {
                return Err(error);
            }
            if !std::mem::take(&mut is_first) {
                tokio::time::sleep(PAUSE).await;
            }
        }
    }
}
