//! Calls to etcd. It stays with a member until that fails, and has a thread of its own, so that a busy scheduler keeps
//! its lease.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use etcd_client::{Certificate, Client, ConnectOptions, Error, Identity, TlsOptions};
use hostler_api::tls::TlsError;
use hostler_model::value::Secret;
use tokio::runtime::Runtime;

use super::CALL;
use crate::authority::{ADMIN_LIFETIME, Authority, ETCD_NAME};
use crate::config::EtcdConfig;
use crate::store::StoreError;

pub struct Link {
    members: Vec<(String, Client)>,
    current: AtomicUsize,
    prefix: String,
    runtime: Option<Runtime>,
    pub tasks: tokio::runtime::Handle,
}

#[derive(Debug)]
pub struct Failure {
    pub why: String,
    /// etcd has answered, and would answer the same again.
    pub is_refusal: bool,
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        Self::Io(failure.why)
    }
}

fn read(path: &Path) -> Result<Vec<u8>, StoreError> {
    std::fs::read(path).map_err(|error| StoreError::Io(format!("cannot read {}: {error}", path.display())))
}

pub fn describe(member: &str, error: &Error) -> Failure {
    let cause = match error {
        Error::GRpcStatus(status) if std::error::Error::source(status).is_none() => {
            status.message().to_owned()
        }
        Error::GRpcStatus(status) => hostler_api::root_cause(status),
        other => other.to_string(),
    };
    let is_full = cause.contains("database space exceeded");
    let remedy =
        if is_full { "; make room, then run `etcdctl defrag` and `etcdctl alarm disarm`" } else { "" };
    let is_refusal = is_full || cause.contains("permission denied") || cause.contains("too large");
    Failure { why: format!("etcd at {member}: {cause}{remedy}"), is_refusal }
}

/// TLS with the files that the settings name.
pub fn configured_tls(config: &EtcdConfig) -> Result<Option<TlsOptions>, StoreError> {
    let Some(ca) = &config.ca else { return Ok(None) };
    let tls = TlsOptions::new().ca_certificate(Certificate::from_pem(read(ca)?));
    Ok(Some(match config.certificate.as_ref().zip(config.key.as_ref()) {
        Some((certificate, key)) => tls.identity(Identity::from_pem(read(certificate)?, read(key)?)),
        None => tls,
    }))
}

/// TLS for the members' etcd. The key is never stored, so the certificate is made to outlast the process.
pub fn member_tls(ca_certificate: &str, ca_key: &Secret) -> Result<TlsOptions, StoreError> {
    let issue = || {
        let key = hostler_api::tls::key_pair()?;
        let certificate = Authority::open(ca_certificate, ca_key, ADMIN_LIFETIME)?.issue_etcd(&[], &key)?;
        Ok(Identity::from_pem(certificate, key.serialize_pem()))
    };
    let identity = issue().map_err(|error: TlsError| StoreError::Io(error.to_string()))?;
    Ok(TlsOptions::new()
        .ca_certificate(Certificate::from_pem(ca_certificate))
        .identity(identity)
        .domain_name(ETCD_NAME))
}

pub fn connect_options() -> ConnectOptions {
    ConnectOptions::new().with_connect_timeout(CALL * 2).with_keep_alive(CALL * 10, CALL * 5)
}

impl Link {
    pub fn new(config: &EtcdConfig, tls: Option<TlsOptions>) -> Result<Self, StoreError> {
        let mut options = connect_options().with_require_leader(true);
        if let Some(tls) = tls {
            options = options.with_tls(tls);
        }
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("etcd")
            .enable_all()
            .build();
        let runtime = runtime.map_err(|error| StoreError::Io(error.to_string()))?;
        let connect = |url: &String| {
            let client = runtime.block_on(Client::connect([url], Some(options.clone())));
            client.map(|client| (url.clone(), client)).map_err(|error| describe(url, &error))
        };
        Ok(Self {
            members: config.endpoints.iter().map(connect).collect::<Result<_, _>>()?,
            current: AtomicUsize::new(0),
            prefix: config.prefix.trim_end_matches('/').to_owned(),
            tasks: runtime.handle().clone(),
            runtime: Some(runtime),
        })
    }

    pub fn key(&self, name: &str) -> String {
        format!("{}/{name}", self.prefix)
    }

    pub fn page_key(&self, number: u64) -> String {
        self.key(&format!("log/{number:016x}"))
    }

    pub fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.tasks.block_on(work)
    }

    /// Makes one try. After a failure, the next try goes to another member.
    pub async fn once<T, F: Future<Output = Result<T, Error>>>(
        &self,
        timeout: Duration,
        call: impl FnOnce(Client) -> F,
    ) -> Result<T, Failure> {
        let index = self.current.load(Ordering::Relaxed);
        let Some((url, client)) = self.members.get(index) else {
            return Err(Failure { why: "etcd has no endpoint".to_owned(), is_refusal: true });
        };
        let failure = match tokio::time::timeout(timeout, call(client.clone())).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(error)) => describe(url, &error),
            Err(_) => Failure { why: format!("etcd at {url}: no answer"), is_refusal: false },
        };
        let next = (index + 1) % self.members.len();
        let _ = self.current.compare_exchange(index, next, Ordering::Relaxed, Ordering::Relaxed);
        Err(failure)
    }

    /// Tries each member, for a call that can be repeated.
    pub async fn any<T, F: Future<Output = Result<T, Error>>>(
        &self,
        timeout: Duration,
        call: impl Fn(Client) -> F,
    ) -> Result<T, Failure> {
        for _ in 1..self.members.len() {
            if let Ok(answer) = self.once(timeout, &call).await {
                return Ok(answer);
            }
        }
        self.once(timeout, &call).await
    }

    /// A key's value, and etcd's own revision.
    pub async fn get(&self, key: &str) -> Result<(Option<Vec<u8>>, i64), Failure> {
        let found = self.any(CALL, |mut etcd| async move { etcd.get(key, None).await }).await?;
        Ok((
            found.kvs().first().map(|pair| pair.value().to_vec()),
            found.header().map_or(0, |header| header.revision()),
        ))
    }
}

impl Drop for Link {
    /// One of the runtime's own tasks may drop the last handle, and a task must not block.
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
