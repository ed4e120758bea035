//! What all the threads of one job share: its progress, its pace, and its first failure.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use hostler_api::wire::JobProgress;
use hostler_model::value::ByteSize;
use rustic_core::RusticResult;

use crate::error::{Error, Result};

const LONGEST_NAP: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Monitor {
    /// Bytes to and from the storage in each second.
    bandwidth: Option<u64>,
    /// When the bytes so far will have been paid for.
    paid_until: Mutex<Option<Instant>>,
    failure: OnceLock<Error>,
    progress: Mutex<JobProgress>,
    next_call: AtomicU64,
    /// When each call to the storage that is under way began.
    calls: Mutex<BTreeMap<u64, Instant>>,
    /// After this, others may take the job's lock for abandoned.
    lease_end: Mutex<Option<Instant>>,
}

pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Monitor {
    pub fn new(bandwidth: Option<ByteSize>) -> Self {
        Self { bandwidth: bandwidth.map(|limit| limit.0).filter(|limit| *limit > 0), ..Self::default() }
    }

    /// Stops the job. Only the first failure counts, since the later ones follow from it, and that one is returned.
    pub fn fail(&self, error: Error) -> Error {
        self.failure.get_or_init(|| error).clone()
    }

    /// Fails once the job has been stopped.
    pub fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub fn progress(&self) -> JobProgress {
        locked(&self.progress).clone()
    }

    pub fn begin(&self, doing: impl Into<String>, total: u64) {
        *locked(&self.progress) = JobProgress { doing: doing.into(), done: 0, total };
    }

    pub(crate) fn advance(&self, amount: u64) {
        locked(&self.progress).done += amount;
    }

    /// How long the oldest call to the storage has gone unanswered. A hard NFS mount never gives up by itself.
    pub fn longest_wait(&self) -> Duration {
        locked(&self.calls).values().next().map(Instant::elapsed).unwrap_or_default()
    }

    pub(crate) fn timed<T>(&self, call: impl FnOnce() -> T) -> T {
        let number = self.next_call.fetch_add(1, Ordering::Relaxed);
        locked(&self.calls).insert(number, Instant::now());
        let result = call();
        locked(&self.calls).remove(&number);
        result
    }

    /// Waits until the bandwidth allows so many more bytes.
    pub(crate) fn pace(&self, bytes: usize) -> Result<()> {
        let Some(bandwidth) = self.bandwidth else { return Ok(()) };
        let until = {
            let mut paid_until = locked(&self.paid_until);
            let from = paid_until.map_or_else(Instant::now, |paid| paid.max(Instant::now()));
            *paid_until.insert(from + Duration::from_secs_f64(bytes as f64 / bandwidth as f64))
        };
        self.sleep_until(until)
    }

    /// Wakes early if the job is stopped.
    pub(crate) fn sleep_until(&self, time: Instant) -> Result<()> {
        while let Some(left) = time.checked_duration_since(Instant::now()) {
            self.check()?;
            std::thread::sleep(left.min(LONGEST_NAP));
        }
        Ok(())
    }

    pub(crate) fn set_lease_end(&self, end: Option<Instant>) {
        *locked(&self.lease_end) = end;
    }

    /// Fails if the job has stood still for so long that its lock may have been removed.
    pub(crate) fn check_lease(&self) -> Result<()> {
        if locked(&self.lease_end).is_some_and(|end| end < Instant::now()) {
            return Err(self.fail(Error::Storage("its lock on the repository has run out".to_owned())));
        }
        Ok(())
    }

    /// The library wraps every error alike. One that neither the storage nor a disk has caused comes from what is stored.
    pub(crate) fn explain<T>(&self, what: &str, result: RusticResult<T>) -> Result<T> {
        result.map_err(|error| {
            let damage = || Error::Damaged(format!("{what} is damaged ({})", Error::text_of(&error)));
            self.check().err().unwrap_or_else(damage)
        })
    }
}
