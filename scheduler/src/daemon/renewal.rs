//! Keeps the scheduler's own certificate, and the admin's beside it, from running out.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hostler_api::tls::{self, Identity, Subject};
use hostler_api::{Address, ClientConfig};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use crate::SchedulerError;
use crate::authority::{Authority, ClientKey};
use crate::clock::now;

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
    /// Where there are several schedulers, their addresses.
    pub group_members: Vec<Address>,
    pub admin_config: PathBuf,
}

impl Renewer {
    pub fn acceptor(&self) -> Result<TlsAcceptor, SchedulerError> {
        Ok(Arc::new(self.authority.server_config(&self.advertise)?).into())
    }

    pub async fn keep(&self, tls: &watch::Sender<TlsAcceptor>) -> ! {
        let pause = (self.lifetime / 4).min(LONGEST_PAUSE);
        let mut signed_at = self.started_at;
        loop {
            tokio::time::sleep(pause.min(LOOK_AT_THE_CLOCK)).await;
            if signed_at.elapsed().is_ok_and(|time| time < pause) {
                continue;
            }
            signed_at = SystemTime::now();
            let renewed = self.acceptor().map(|acceptor| drop(tls.send_replace(acceptor)));
            if let Err(error) = renewed.and_then(|()| self.write_admin_config()) {
                tracing::error!("cannot renew a certificate: {error}");
            }
        }
    }

    /// Keeps the credentials that are there until they are due, so that copies stay the same as the file.
    pub fn write_admin_config(&self) -> Result<(), SchedulerError> {
        let Self { authority, bound, admin_config: path, .. } = self;
        let host = if bound.ip().is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { bound.ip() };
        let own = Address::Tcp { host: host.to_string(), port: bound.port() };
        let others = self.group_members.iter().filter(|group_member| **group_member != own).cloned();
        let servers: Vec<_> = std::iter::once(own.clone()).chain(others).collect();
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
