//! The schedulers that a client knows, and which of them leads.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::endpoint::Endpoint;
use super::{CONNECT_TIMEOUT, ClientError};
use hostler_api::Address;
use hostler_api::wire::ErrorCode;

/// Before the next address is tried as well, and before one is tried again.
pub const PAUSE: Duration = Duration::from_millis(200);
/// How long a call may take before the others are asked whether one of them has taken over, and then how often.
const SUSPICION: Duration = Duration::from_secs(1);
const MOST: usize = 64;

pub struct Servers {
    tls: rustls::ClientConfig,
    /// It only grows.
    all: watch::Sender<Vec<Arc<Endpoint>>>,
    leader: watch::Sender<Option<Arc<Endpoint>>>,
}

impl Servers {
    pub fn new(addresses: &[Address], tls: rustls::ClientConfig) -> Result<Self, ClientError> {
        let all = addresses.iter().map(|address| Endpoint::new(address, &tls).map(Arc::new));
        Ok(Self {
            all: watch::Sender::new(all.collect::<Result<_, _>>()?),
            leader: watch::Sender::new(None),
            tls,
        })
    }

    pub fn all(&self) -> Vec<Arc<Endpoint>> {
        self.all.borrow().clone()
    }

    pub fn are_several(&self) -> bool {
        self.all.borrow().len() > 1
    }

    /// A client that comes through a Unix socket is not on the schedulers' network, and learns nothing.
    pub fn learn(&self, addresses: &[String]) {
        self.all.send_modify(|all| {
            for address in addresses.iter().filter_map(|address| address.parse().ok()) {
                let is_known_or_local = |own: &Address| *own == address || matches!(own, Address::Unix(_));
                if all.len() < MOST && !all.iter().any(|known| is_known_or_local(&known.address)) {
                    all.extend(Endpoint::new(&address, &self.tls).map(Arc::new));
                }
            }
        });
    }

    /// Notes that a call to `endpoint` has failed in a way that a change of leader would explain.
    pub fn doubt(&self, endpoint: &Arc<Endpoint>, error: &ClientError) {
        if let ClientError::Refused(refusal) = error {
            self.learn(&refusal.servers);
        }
        self.leader
            .send_if_modified(|leader| leader.take_if(|leader| Arc::ptr_eq(leader, endpoint)).is_some());
    }

    /// Each address has its say, and is asked again until `deadline`. A single one is not asked.
    pub async fn leader(&self, deadline: Instant) -> Result<Arc<Endpoint>, ClientError> {
        if let [only] = self.all.borrow().as_slice() {
            return Ok(only.clone());
        }
        if let Some(leader) = self.leader.borrow().clone() {
            return Ok(leader);
        }
        let ask = |index: usize, endpoint: Arc<Endpoint>, delay| async move {
            sleep(delay).await;
            (index, endpoint.leads(CONNECT_TIMEOUT).await, endpoint)
        };
        let mut probes = JoinSet::new();
        let mut asked = 0;
        let mut unheard = BTreeSet::new();
        let mut failure = None;
        loop {
            if let Some(next) = self.all().into_iter().nth(asked) {
                probes.spawn(ask(asked, next, Duration::ZERO));
                unheard.insert(asked);
                asked += 1;
            }
            if probes.is_empty() || (unheard.is_empty() && Instant::now() >= deadline) {
                return Err(failure.unwrap_or(ClientError::NoServer));
            }
            let Ok(Some(Ok((index, answer, endpoint)))) =
                tokio::time::timeout(PAUSE, probes.join_next()).await
            else {
                continue;
            };
            let Err(error) = answer else {
                self.leader.send_replace(Some(endpoint.clone()));
                return Ok(endpoint);
            };
            unheard.remove(&index);
            self.doubt(&endpoint, &error);
            if error.is_passing() {
                probes.spawn(ask(index, endpoint, PAUSE));
            }
            // A scheduler that answers knows best why none leads.
            if failure.is_none() || error.code() == Some(ErrorCode::NotLeader) {
                failure = Some(error);
            }
        }
    }

    /// Returns once another call has found that a different scheduler leads.
    pub async fn until_replaced(&self, endpoint: &Arc<Endpoint>) {
        let is_other =
            |leader: &Option<_>| leader.as_ref().is_some_and(|leader| !Arc::ptr_eq(leader, endpoint));
        drop(self.leader.subscribe().wait_for(is_other).await);
    }

    /// The same, and looks for itself. A leader that is frozen or cut off says nothing, so it is the others that tell.
    pub async fn until_deposed(&self, endpoint: &Arc<Endpoint>) {
        let look = async {
            loop {
                sleep(SUSPICION).await;
                for other in self.all().into_iter().filter(|other| !Arc::ptr_eq(other, endpoint)) {
                    // Two addresses may be those of one scheduler.
                    if other.leads(SUSPICION).await.is_ok() && endpoint.leads(SUSPICION).await.is_err() {
                        return drop(self.leader.send_replace(Some(other)));
                    }
                }
            }
        };
        tokio::select! {
            () = look => {}
            () = self.until_replaced(endpoint) => {}
        }
    }
}
