//! The store for several schedulers. The one whose token is in the key `leader`, under its lease, may write.
//!
//! | Key, after the prefix | Holds |
//! |---|---|
//! | `leader` | A random token. It goes with its lease |
//! | `head` | The format, the revision, and which pages count |

//! | `log/NUMBER` | A page of the [`log`] |
//!
//! A batch of any size is written as pages that do not count yet. One transaction then puts its last page and moves
//! the head. Every write is conditional on the token and on the head.

mod follow;
mod link;
mod log;
mod members;
mod term;

use std::sync::Arc;
use std::time::{Duration, Instant};

use etcd_client::{Compare, CompareOp, PutOptions, Txn, TxnOp};

use hostler_api::membership::Membership;

use super::StoreError;
use crate::config::EtcdConfig;
pub use follow::{Follower, News};
use link::{Failure, Link};
pub use members::MemberAdmin;
pub use term::Term;

/// How long one try of a small call may take.
const CALL: Duration = Duration::from_secs(1);

pub struct Etcd {
    link: Arc<Link>,
    lease: Duration,
    compacts: bool,
}

impl Etcd {
    /// Sends nothing yet. No method may be called from a task.
    pub fn new(config: &EtcdConfig) -> Result<Self, StoreError> {
        Self::with_tls(config, link::configured_tls(config)?)
    }

    /// The member of Hostler's own etcd that listens at `url`.
    pub fn of_member(membership: &Membership, url: String) -> Result<Self, StoreError> {
        let tls = link::member_tls(&membership.ca_certificate, &membership.ca_key)?;
        Self::with_tls(&EtcdConfig { endpoints: vec![url], ..EtcdConfig::default() }, Some(tls))
    }

    fn with_tls(config: &EtcdConfig, tls: Option<etcd_client::TlsOptions>) -> Result<Self, StoreError> {
        let lease = Duration::from_secs(config.lease_seconds.get().into());
        Ok(Self { link: Arc::new(Link::new(config, tls)?), lease, compacts: config.compact })
    }

    pub fn lease(&self) -> Duration {
        self.lease
    }

    /// What has been committed since the follower last read.
    pub fn follow(&self, follower: &mut Follower) -> Result<News, StoreError> {
        self.link.wait(follower.read(&self.link))
    }

    pub fn is_vacant(&self) -> Result<bool, StoreError> {
        Ok(self.link.wait(self.link.get(&self.link.key("leader")))?.0.is_none())
    }

    /// Takes the lead, unless another has it.
    pub fn campaign(&self) -> Result<Option<Term>, StoreError> {
        let won = self.link.wait(self.try_to_lead())?;
        Ok(won.map(|(token, lease, until)| Term::begin(self, token, lease, until)))
    }

    async fn try_to_lead(&self) -> Result<Option<(String, i64, Instant)>, Failure> {
        let (link, key) = (&self.link, self.link.key("leader"));
        if link.get(&key).await?.0.is_some() {
            return Ok(None);
        }
        let token = format!("{:032x}", rand::random::<u128>());
        let began = Instant::now();
        let seconds = self.lease.as_secs().cast_signed();
        let lease =
            link.once(CALL * 2, |mut etcd| async move { etcd.lease_grant(seconds, None).await }).await?.id();
        let claim = Txn::new()
            .when([Compare::create_revision(key.as_str(), CompareOp::Equal, 0)])
            .and_then([TxnOp::put(key.as_str(), token.as_str(), Some(PutOptions::new().with_lease(lease)))]);
        // If the answer is lost, the key goes with its lease.
        let has_won = link.once(CALL * 2, |mut etcd| async move { etcd.txn(claim).await }).await?.succeeded();
        Ok(has_won.then_some((token, lease, began + self.lease)))
    }
}
