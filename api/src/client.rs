//! The typed client of `/v1`.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use hostler_model::assigned::Assignment;
use hostler_model::placement::Selector;
use hostler_model::value::{Id, Name};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde::de::DeserializeOwned;

use crate::tls::{self, Fingerprint, TlsError};
use crate::wire::{
    ApiError, ApplyOptions, AssignmentQuery, Cancellation, Collection, Deletion, DrainRequest, ErrorCode,
    Heartbeat, HeartbeatReply, IssuedToken, JoinReply, JoinRequest, ListOptions, LossOptions, Migration,
    NewToken, NodeEdit, Outcome, Plan, PlanOptions, Progress, ProgressQuery, RemovalOptions, Renewal,
    TokenView, View,
};
use crate::{Address, ClientConfig, JoinToken};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// How long past its wait a long poll may take before the connection counts as dead.
const POLL_GRACE: Duration = Duration::from_secs(5);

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

    /// Trades a token for a certificate. The handshake checks the CA before the secret is sent.
    pub async fn join(token: &JoinToken, request: &JoinRequest) -> Result<JoinReply, ClientError> {
        let client = Self::with_tls(&token.servers, &tls::client_config(token.ca, None)?)?;
        let bearer = format!("{}.{}", token.id, token.secret.expose());
        client.call(Method::POST, &["join"], |http| http.bearer_auth(&bearer).json(request)).await
    }

    /// Applies a request file.
    pub async fn apply(&self, body: &str, options: &ApplyOptions) -> Result<Outcome, ClientError> {
        self.call(Method::POST, &["requests"], |http| http.query(options).body(body.to_owned())).await
    }

    pub async fn delete(&self, deletion: &Deletion) -> Result<Outcome, ClientError> {
        self.call(Method::POST, &["deletions"], |http| http.json(deletion)).await
    }

    pub async fn plan(&self, body: &str, options: PlanOptions) -> Result<Plan, ClientError> {
        self.call(Method::POST, &["plans"], |http| http.query(&options).body(body.to_owned())).await
    }

    pub async fn plan_loss(&self, body: &str, options: &LossOptions) -> Result<Plan, ClientError> {
        self.call(Method::POST, &["losses"], |http| http.query(options).body(body.to_owned())).await
    }

    pub async fn migrate(&self, migration: &Migration) -> Result<Outcome, ClientError> {
        self.call(Method::POST, &["migrations"], |http| http.json(migration)).await
    }

    pub async fn cancel(&self, cancellation: &Cancellation) -> Result<Outcome, ClientError> {
        self.call(Method::POST, &["cancellations"], |http| http.json(cancellation)).await
    }

    pub async fn drain(&self, drain: &DrainRequest) -> Result<Outcome, ClientError> {
        self.call(Method::POST, &["drains"], |http| http.json(drain)).await
    }

    pub async fn edit_nodes(&self, edit: &NodeEdit) -> Result<Outcome, ClientError> {
        self.call(Method::PATCH, &["nodes"], |http| http.json(edit)).await
    }

    pub async fn list(&self, collection: Collection) -> Result<Vec<View>, ClientError> {
        self.select(collection, None).await
    }

    pub async fn select(
        &self,
        collection: Collection,
        selector: Option<&Selector>,
    ) -> Result<Vec<View>, ClientError> {
        let options = ListOptions { selector: selector.map(ToString::to_string) };
        self.call(Method::GET, &[&collection.plural()], |http| http.query(&options)).await
    }

    /// Finds one by its name or id.
    pub async fn get(&self, collection: Collection, name: &Name) -> Result<View, ClientError> {
        self.call(Method::GET, &[&collection.plural(), name.as_str()], |http| http).await
    }

    pub async fn remove_node(&self, name: &Name, options: RemovalOptions) -> Result<Outcome, ClientError> {
        self.call(Method::DELETE, &["nodes", name.as_str()], |http| http.query(&options)).await
    }

    pub async fn progress(&self, query: &ProgressQuery) -> Result<Progress, ClientError> {
        self.call(Method::POST, &["progress"], |http| http.json(query)).await
    }

    pub async fn create_token(&self, token: &NewToken) -> Result<IssuedToken, ClientError> {
        self.call(Method::POST, &["tokens"], |http| http.json(token)).await
    }

    pub async fn tokens(&self) -> Result<Vec<TokenView>, ClientError> {
        self.call(Method::GET, &["tokens"], |http| http).await
    }

    pub async fn revoke_token(&self, id: &str) -> Result<Outcome, ClientError> {
        self.call(Method::DELETE, &["tokens", id], |http| http).await
    }

    /// Waits up to `wait` for an assignment whose revision is above `after`.
    pub async fn assignment(
        &self,
        node: Id,
        after: u64,
        wait: Duration,
    ) -> Result<Option<Assignment>, ClientError> {
        let query = AssignmentQuery { after, wait_ms: wait.as_millis().try_into().unwrap_or(u64::MAX) };
        let path = ["nodes", &node.to_string(), "assignment"];
        let (endpoint, response) =
            self.send(Method::GET, &path, |http| http.query(&query).timeout(wait + POLL_GRACE)).await?;
        if response.status() == StatusCode::NO_CONTENT {
            return Ok(None);
        }
        response.json().await.map_err(|error| endpoint.failure(&error))
    }

    /// What `get node` shows, for that node itself.
    pub async fn node_status(&self, node: Id) -> Result<View, ClientError> {
        self.call(Method::GET, &["nodes", &node.to_string(), "status"], |http| {
            http.timeout(CONNECT_TIMEOUT * 2)
        })
        .await
    }

    pub async fn renew(
        &self,
        node: Id,
        renewal: &Renewal,
        timeout: Duration,
    ) -> Result<JoinReply, ClientError> {
        self.call(Method::POST, &["nodes", &node.to_string(), "certificate"], |http| {
            http.json(renewal).timeout(timeout)
        })
        .await
    }

    pub async fn heartbeat(
        &self,
        node: Id,
        beat: &Heartbeat,
        timeout: Duration,
    ) -> Result<HeartbeatReply, ClientError> {
        self.call(Method::POST, &["nodes", &node.to_string(), "heartbeat"], |http| {
            http.json(beat).timeout(timeout)
        })
        .await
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
    if status.is_success() {
        return Ok(response);
    }
    Err(response
        .json()
        .await
        .unwrap_or_else(|_| ApiError::new(ErrorCode::Other, format!("the scheduler answered {status}"))))
}
