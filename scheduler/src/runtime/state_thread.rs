//! The one thread that owns the cluster and its store.
//!
//! It runs every job that is queued, commits what they wrote in one batch, and only then answers them. So no
//! answer shows anything that a crash could take back. What it has committed goes to the view thread, which answers reads.

use hostler_api::Address;
use hostler_api::wire::{ApiError, ErrorCode};
use tokio::sync::{mpsc, oneshot, watch};

use super::view_thread::{self, Task};
use super::{Core, Resignation};
use crate::replica::{Replica, Update};
use crate::store::{Store, StoreError};

/// Also the most jobs in one batch.
const QUEUE: usize = 1024;

type Answer = Box<dyn FnOnce(Option<&ApiError>) + Send>;
type Job = Box<dyn FnOnce(&mut Core) -> Answer + Send>;

#[derive(Clone)]
struct Queues {
    jobs: mpsc::Sender<Job>,
    views: std::sync::mpsc::Sender<Task>,
}

#[derive(Clone)]
pub struct StateThread {
    /// The queues while this scheduler leads, and otherwise why it does not.
    seat: watch::Sender<Result<Queues, String>>,
    /// Where there are several schedulers, their addresses.
    servers: watch::Sender<Vec<Address>>,
}

impl StateThread {
    pub fn new(servers: &[Address]) -> Self {
        let seat = watch::Sender::new(Err("this scheduler is starting".to_owned()));
        Self { seat, servers: watch::Sender::new(servers.to_vec()) }
    }

    pub fn servers(&self) -> Vec<Address> {
        self.servers.borrow().clone()
    }

    pub fn set_servers(&self, servers: Vec<Address>) {
        self.servers.send_replace(servers);
    }

    /// Returns whether the reason is a new one.
    pub fn stand_by(&self, why: &str) -> bool {
        self.seat.send_replace(Err(why.to_owned())).err().is_none_or(|old| old != why)
    }

    fn not_leading(&self, why: impl std::fmt::Display) -> ApiError {
        let servers = self.servers().iter().map(Address::to_string).collect();
        ApiError { servers, ..ApiError::new(ErrorCode::NotLeader, why) }
    }

    fn queues(&self) -> Result<Queues, ApiError> {
        self.seat.borrow().clone().map_err(|why| self.not_leading(why))
    }

    pub fn leads(&self) -> Result<(), ApiError> {
        self.queues().map(drop)
    }

    /// The thread's body. It calls `ready` once jobs are taken. It fails when the store is no longer this scheduler's
    /// alone, and returns the core once that has resigned.
    pub fn serve(
        &self,
        mut core: Core,
        store: &mut dyn Store,
        ready: impl FnOnce(),
    ) -> Result<(Core, Resignation), StoreError> {
        let ((jobs, queued_jobs), (views, tasks)) = (mpsc::channel::<Job>(QUEUE), std::sync::mpsc::channel());
        let (settings, lease) = (core.cluster.settings().clone(), store.lease());
        let writes = core.cluster.to_vec().into_iter().map(|record| (record.key(), Some(record))).collect();
        drop(views.send(Task::Update(Update { writes, ..core.take_update() })));
        // A panic of the view thread is passed on when the scope ends.
        std::thread::scope(|scope| {
            scope.spawn(move || view_thread::serve(Replica::new(settings), &lease, &tasks));
            drop(self.seat.send_replace(Ok(Queues { jobs, views: views.clone() })));
            ready();
            let _seat = Seat(self);
            self.run_batches(core, store, queued_jobs, views)
        })
    }

    fn run_batches(
        &self,
        mut core: Core,
        store: &mut dyn Store,
        mut jobs: mpsc::Receiver<Job>,
        views: std::sync::mpsc::Sender<Task>,
    ) -> Result<(Core, Resignation), StoreError> {
        let (mut batch, lease) = (Vec::new(), store.lease());
        while jobs.blocking_recv_many(&mut batch, QUEUE) > 0 {
            let answers: Vec<_> = batch.drain(..).map(|job| job(&mut core)).collect();
            let failure = lease.check().and_then(|()| core.commit(store)).err();
            if views.send(Task::Update(core.take_update())).is_err() {
                break;
            }
            let refusal = failure.as_ref().map(|error| match error {
                StoreError::Deposed => self.not_leading(error),
                StoreError::Unsure(_) => ApiError::new(ErrorCode::Unsure, error),
                _ => {
                    tracing::error!("{error}");
                    ApiError::new(ErrorCode::Unavailable, format!("nothing was changed, because {error}"))
                }
            });
            let end = failure.filter(|error| !matches!(error, StoreError::Io(_) | StoreError::Damaged(_)));
            if end.is_some() || core.resignation.is_some() {
                self.stand_by(&StoreError::Deposed.to_string());
            }
            // This comes before the answers, since a process that is stopping ends with its own.
            if core.resignation.is_some() {
                store.release();
            }
            for answer in answers {
                answer(refusal.as_ref());
            }
            match (end, core.resignation) {
                (Some(end), _) => return Err(end),
                (None, Some(resignation)) => return Ok((core, resignation)),
                (None, None) => {}
            }
        }
        Err(StoreError::Deposed)
    }

    /// Runs a job on the state thread, and returns its result once all that it wrote or saw is stored.
    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Core) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let (sender, answer) = oneshot::channel();
        let job: Job = Box::new(move |core| {
            let result = job(core);
            Box::new(move |failure| drop(sender.send(failure.cloned().map_or(result, Err))))
        });
        // A job that is dropped has not been run.
        let dropped = || self.not_leading(StoreError::Deposed);
        let jobs = self.queues()?.jobs;
        jobs.send(job).await.map_err(|_| dropped())?;
        answer.await.map_err(|_| dropped())?
    }

    /// Runs a job on the view thread. It has to be short, since watchers wait for it.
    pub async fn read<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Replica) -> Result<T, ApiError> + Send + 'static,
    ) -> Result<T, ApiError> {
        let (sender, answer) = oneshot::channel();
        let task = Task::Read(Box::new(move |replica| drop(sender.send(replica.map(job)))));
        let deposed = || self.not_leading(StoreError::Deposed);
        self.queues()?.views.send(task).map_err(|_| deposed())?;
        answer.await.map_err(|_| deposed())?.map_err(|_| deposed())?
    }
}

/// Closes the queues however the state thread ends, since the view thread runs until then.
struct Seat<'a>(&'a StateThread);

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.0.stand_by(&StoreError::Deposed.to_string());
    }
}
