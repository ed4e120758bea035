//! The threads that encrypt and relay a move's bytes, so that neither waits for the agent's own thread, nor holds up its
//! heartbeat.

use std::io;
use std::num::NonZero;
use std::sync::OnceLock;

use hostler_drivers::Fault;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::JoinSet;

const MOST_THREADS: usize = 8;

pub fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS)
}

/// They are started by the node's first move. A socket is served by the threads that have opened it.
pub fn handle() -> io::Result<&'static Handle> {
    static RUNTIME: OnceLock<Runtime> = OnceLock::new();
    if let Some(runtime) = RUNTIME.get() {
        return Ok(runtime.handle());
    }
    // Only the agent's own thread calls this, so no other runtime is built meanwhile.
    let runtime =
        Builder::new_multi_thread().worker_threads(threads()).thread_name("carrier").enable_all().build()?;
    Ok(RUNTIME.get_or_init(|| runtime).handle())
}

/// Runs `work` on those threads. It is dropped when the caller is.
pub async fn run(work: impl Future<Output = Result<(), Fault>> + Send + 'static) -> Result<(), Fault> {
    let mut task = JoinSet::new();
    task.spawn_on(work, handle().map_err(|error| Fault::passing(format!("cannot start a thread: {error}")))?);
    task.join_all().await.pop().unwrap_or(Ok(()))
}
