//! The one thread that owns the cluster and its store.
//!
//! It runs every job that is queued, commits what they wrote in one batch, and only then answers them. So no
//! answer, not even to a read, shows anything that a crash could take back.

use std::time::SystemTime;

use hostler_api::wire::{ApiError, ErrorCode};
use tokio::sync::{mpsc, oneshot};

use crate::core::Core;
use crate::state::Timestamp;
use crate::store::{Store, StoreError};

/// Also the most jobs in one batch.
const QUEUE: usize = 1024;

type Answer = Box<dyn FnOnce(Option<&ApiError>) + Send>;
type Job = Box<dyn FnOnce(&mut Core) -> Answer + Send>;

pub fn now() -> Timestamp {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

#[derive(Clone)]
pub struct Owner(mpsc::Sender<Job>);

impl Owner {
    /// Returns the handle, and the thread's body. That ends when the last handle is dropped, or with an error
    /// when the store is no longer this scheduler's alone.
    pub fn new(
        mut core: Core,
        mut store: Box<dyn Store>,
    ) -> (Self, impl FnOnce() -> Result<(), StoreError> + Send) {
        let (sender, mut jobs) = mpsc::channel::<Job>(QUEUE);
        let body = move || {
            let mut batch = Vec::new();
            while jobs.blocking_recv_many(&mut batch, QUEUE) > 0 {
                let answers: Vec<_> = batch.drain(..).map(|job| job(&mut core)).collect();
                let failure = core.commit(store.as_mut()).err();
                let refusal = failure.as_ref().map(|error| {
                    tracing::error!("{error}");
                    ApiError::new(ErrorCode::Unavailable, format!("nothing was changed, because {error}"))
                });
                answers.into_iter().for_each(|answer| answer(refusal.as_ref()));
                if let Some(conflict @ StoreError::Conflict { .. }) = failure {
                    return Err(conflict);
                }
            }
            Ok(())
        };
        (Self(sender), body)
    }

    /// Runs a job on the owner's thread, and returns its result once all that it wrote or saw is stored.
    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Core) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let (sender, answer) = oneshot::channel();
        let job: Job = Box::new(move |core| {
            let result = job(core);
            Box::new(move |failure| drop(sender.send(failure.cloned().map_or(result, Err))))
        });
        let stopping = || ApiError::new(ErrorCode::Unavailable, "the scheduler is stopping");
        self.0.send(job).await.map_err(|_| stopping())?;
        answer.await.map_err(|_| stopping())?
    }
}
