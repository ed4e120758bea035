//! Jobs in backup repositories. Each runs in a *worker*, which is a child process of this same program.
//!
//! The agent writes a [`Brief`] to the worker's standard input as one line of JSON, and reads [`Message`]s from its
//! standard output. It ends a worker by closing that input, which also happens if the agent dies.

mod back_up;
mod restore;
mod supervise;
mod worker;
mod workspace;

use std::path::PathBuf;

use hostler_api::wire::{JobProgress, JobResult};
use hostler_drivers::Fault;
use hostler_model::value::Id;
use serde::{Deserialize, Serialize};

pub use supervise::{Workers, query};
pub use worker::work;

use crate::plan::Order;

#[derive(Serialize, Deserialize)]
struct Brief {
    order: Order,
    node: Id,
    state_folder: PathBuf,
    qemu_user: String,
    libvirt_uri: String,
}

#[derive(Serialize, Deserialize)]
enum Message {
    Progress(JobProgress),
    Ended(Box<Result<JobResult, Fault>>),
}

fn fault_of(error: hostler_backup::Error) -> Fault {
    Fault::lasting_if(error.is_lasting(), error)
}
