//! For commands that look at the host and exit: a blocking call that can be given up on.

use std::sync::mpsc;
use std::time::Duration;

use hostler_drivers::Fault;

/// The call's thread has either ended when this returns, or is stuck, as libvirt needs of a program that exits.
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
