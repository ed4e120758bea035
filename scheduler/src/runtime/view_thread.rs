//! The thread that owns the [`Replica`], and answers reads from it.
//!
//! Updates and reads wait in one queue, and the state thread queues an update before it answers the commands in it. So
//! a read shows all that was acknowledged before it began, and waits for no command, search or commit. A long read comes
//! as many short jobs.

use std::sync::mpsc::Receiver;

use crate::replica::{Replica, Update};
use crate::store::{Lease, StoreError};

type Read = dyn FnOnce(Result<&mut Replica, StoreError>) + Send;

pub enum Task {
    Update(Update),
    /// It is told if the store is no longer this scheduler's, in which case the replica may be out of date.
    Read(Box<Read>),
}

/// Returns once every sender has been dropped.
pub fn serve(mut replica: Replica, lease: &Lease, tasks: &Receiver<Task>) {
    let mut next = tasks.recv().ok();
    while let Some(task) = next.take() {
        match task {
            Task::Read(read) => read(lease.check().map(|()| &mut replica)),
            Task::Update(mut update) => {
                // Updates that have piled up cost less as one.
                for later in tasks.try_iter() {
                    match later {
                        Task::Update(later) => update.merge(later),
                        read @ Task::Read(_) => {
                            next = Some(read);
                            break;
                        }
                    }
                }
                replica.update(update);
            }
        }
        next = next.or_else(|| tasks.recv().ok());
    }
}
