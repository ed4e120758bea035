//! Keeps the scheduler's own certificate from running out, and those of the admin and of the web console beside it.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hostler_api::tls::{self, Identity, Subject};
use hostler_api::{ADMIN_CONFIG, Address, CONSOLE_CONFIG, ClientConfig, ConsoleConfig, durable};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use crate::SchedulerError;
use crate::authority::{ADMIN_LIFETIME, Authority, ClientKey};
use crate::clock::now;
use crate::runtime::StateThread;

const LONGEST_PAUSE: Duration = Duration::from_secs(60 * 60);
/// The pause is measured by the wall clock, which certificates go by and which may be set at any time.
const LOOK_AT_THE_CLOCK: Duration = Duration::from_secs(2);

pub struct Renewer {
    pub authority: Arc<Authority>,
    pub lifetime: Duration,
    /// When the first certificates were signed.
    pub started_at: SystemTime,
    pub advertise: Vec<Address>,
    pub bound: SocketAddr,
    /// It knows the addresses of the other schedulers.
    pub state_thread: StateThread,
    pub console_names: Vec<String>,
    /// The state folder.
    pub folder: PathBuf,
}

impl Renewer {
    pub fn acceptor(&self) -> Result<TlsAcceptor, SchedulerError> {
        Ok(Arc::new(self.authority.server_config(&self.advertise)?).into())
    }

    pub async fn keep(&self, tls: &watch::Sender<TlsAcceptor>) -> ! {
        let pause = (self.lifetime / 4).min(LONGEST_PAUSE);
        let mut signed_at = self.started_at;
        let mut listed = Vec::new();
        loop {
            tokio::time::sleep(pause.min(LOOK_AT_THE_CLOCK)).await;
            let servers = self.state_thread.servers();
            if signed_at.elapsed().is_ok_and(|time| time < pause) && servers == listed {
                continue;
            }
            signed_at = SystemTime::now();
            listed = servers;
            let renewed = self.acceptor().map(|acceptor| drop(tls.send_replace(acceptor)));
            if let Err(error) = renewed.and_then(|()| self.write_configs()) {
                tracing::error!("cannot renew a certificate: {error}");
            }
        }
    }

    /// Keeps the credentials that are there until they are due, so that copies stay the same as the files.
    pub fn write_configs(&self) -> Result<(), SchedulerError> {
        let host =
            if self.bound.ip().is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { self.bound.ip() };
        let own = Address::Tcp { host: host.to_string(), port: self.bound.port() };
        let others = self.state_thread.servers().into_iter().filter(|other| *other != own);
        let servers: Vec<_> = std::iter::once(own.clone()).chain(others).collect();
        self.write_console_config(servers.clone())?;
        self.write_admin_config(servers)
    }

    fn write_console_config(&self, servers: Vec<Address>) -> Result<(), SchedulerError> {
        let (ca, names, path) =
            (&self.authority.certificate, &self.console_names, self.folder.join(CONSOLE_CONFIG));
        let is_good = |old: &ConsoleConfig| {
            old.ca == *ca
                && names.iter().all(|name| old.names.contains(name))
                && tls::expiry(&old.certificate).is_ok_and(|end| end > now() + ADMIN_LIFETIME.as_secs() / 2)
        };
        let config = match durable::read_toml(&path).ok().flatten().filter(is_good) {
            Some(old) if old.servers == servers => return Ok(()),
            Some(old) => ConsoleConfig { servers, ..old },
            None => {
                let (certificate, key) = self.authority.issue_console(names)?;
                ConsoleConfig { servers, names: names.clone(), ca: ca.clone(), certificate, key }
            }
        };
        Ok(durable::write_toml(&path, &config, 0o600)?)
    }

    fn write_admin_config(&self, servers: Vec<Address>) -> Result<(), SchedulerError> {
        let (authority, path) = (&self.authority, &self.folder.join(ADMIN_CONFIG));
        let is_good = |old: &ClientConfig| {
            old.ca == authority.certificate
                && Identity::from_pem(&old.certificate)
                    .is_some_and(|identity| !authority.is_due(&identity, now()))
        };
        let config = match ClientConfig::load(path).ok().flatten().filter(is_good) {
            Some(old) if old.servers == servers => return Ok(()),
            Some(old) => ClientConfig { servers, ..old },
            None => {
                let key = tls::generate_key()?;
                let public = ClientKey::from_request(&tls::signing_request(&key)?)?;
                let certificate = authority.issue_client(&Subject::Admin("admin".to_owned()), &public)?;
                ClientConfig { servers, ca: authority.certificate.clone(), certificate, key }
            }
        };
        Ok(config.save(path)?)
    }
}
