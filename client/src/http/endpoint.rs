//! One address of a scheduler, with its connections.

use std::fs::File;
use std::time::Duration;

use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};

use super::{CONNECT_TIMEOUT, ClientError};
use hostler_api::wire::{ApiError, ErrorCode};
use hostler_api::{Address, root_cause, short_socket_path, tls};

const CALL_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Endpoint {
    pub address: Address,
    pub base: Url,
    http: reqwest::Client,
    /// Keeps the short path to a Unix socket valid.
    _folder: Option<File>,
}

impl Endpoint {
    pub fn new(address: &Address, tls: &rustls::ClientConfig) -> Result<Self, ClientError> {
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

    pub fn failure(&self, error: &reqwest::Error) -> ClientError {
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

    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.push("v1").extend(path);
        }
        self.http.request(method, url).timeout(CALL_TIMEOUT)
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Response, ClientError> {
        // The last call's connection returns to the pool by a task of its own. Before that, this call would open another.
        tokio::task::yield_now().await;
        let response = request.send().await.map_err(|error| self.failure(&error))?;
        let status = response.status();
        if status.is_success() || status == StatusCode::SWITCHING_PROTOCOLS {
            return Ok(response);
        }
        let unreadable = |_| ApiError::new(ErrorCode::Other, format!("the scheduler answered {status}"));
        Err(response.json().await.unwrap_or_else(unreadable).into())
    }

    /// Succeeds if this scheduler leads.
    pub async fn leads(&self, timeout: Duration) -> Result<(), ClientError> {
        let response = self.send(self.request(Method::GET, &["leader"]).timeout(timeout)).await?;
        // Read to its end, the connection serves the call that follows.
        response.bytes().await.map(drop).map_err(|error| self.failure(&error))
    }
}
