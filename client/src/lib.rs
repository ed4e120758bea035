//! What a program needs in order to use a cluster: the typed [`Client`], and the [`workflows`] that take several calls.
//!
//! Nothing here prints. A workflow tells of its progress through a [`Frontend`], which the command line implements.

mod contexts;
mod duration;
pub mod error;
pub mod escape;
mod frontend;
mod http;
pub mod mask;
pub mod paths;
mod profile;
pub mod request_file;
pub mod request_files;
pub mod workflows;

use anyhow::{Context, Result};

pub use contexts::{ContextName, Contexts};
pub use duration::parse_duration;
pub use frontend::{CopyProgress, Frontend, Row, RowDisplay};
pub use http::{Client, ClientError, Polled, Stream};
pub use profile::{Choice, Profile, connect, connect_with};

/// Runs a future on this thread alone, and does not wait for blocking calls that it has given up on.
pub fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("cannot start the runtime")?;
    let result = runtime.block_on(future);
    runtime.shutdown_background();
    result
}
