//! Runs blocking calls on threads of their own, since libvirt and a share can hang.

use std::sync::mpsc;
use std::time::Duration;

use hostler_drivers::Fault;

/// Runs a blocking call for one of the agent's tasks.
pub async fn blocking<T: Send + 'static>(
    call: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    tokio::task::spawn_blocking(call)
        .await
        .unwrap_or_else(|error| Err(Fault::passing(format!("internal error: {error}"))))
}

/// For commands that look at the host and exit. When this returns, the call's thread has either ended or is stuck.
/// libvirt needs that of a program that exits.
pub fn within<T: Send + 'static>(
    deadline: Duration,
    what: &str,
    call: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    let (sender, answer) = mpsc::channel();
    let thread =
        std::thread::Builder::new().spawn(move || drop(sender.send(call()))).map_err(Fault::passing)?;
    let overdue = |_| Fault::passing(format!("{what} has not answered for {} s", deadline.as_secs()));
    let answer = answer.recv_timeout(deadline).map_err(overdue)?;
    drop(thread.join());
    answer
}
