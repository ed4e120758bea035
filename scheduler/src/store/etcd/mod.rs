//! The store for several schedulers. The one whose token is in the key `leader`, under its lease, may write.
//!
//! | Key, after the prefix | Holds |
//! |---|---|
//! | `leader` | A random token. It goes with its lease |
//! | `head` | The format, the revision, and which pages count |
//! | `cluster` | A copy of that record, which is all that a scheduler needs while it stands by |
//! | `log/NUMBER` | A page of the [`log`] |
//!
//! A batch of any size is written as pages that do not count yet. One transaction then puts its last page and moves
//! the head. Every write is conditional on the token and on the head.

mod link;
mod log;
mod term;

use std::sync::Arc;
use std::time::{Duration, Instant};

use etcd_client::{Compare, CompareOp, PutOptions, Txn, TxnOp};

use super::{Snapshot, StoreError};
use crate::config::EtcdConfig;
use link::{Failure, Link};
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
        let lease = Duration::from_secs(config.lease_seconds.get().into());
        Ok(Self { link: Arc::new(Link::new(config)?), lease, compacts: config.compact })
    }

    pub fn lease(&self) -> Duration {
        self.lease
    }

    /// A snapshot that has only the cluster's own record, for a scheduler that does not lead.
    pub fn glance(&self) -> Result<Snapshot, StoreError> {
        self.link.wait(term::glance(&self.link))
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
