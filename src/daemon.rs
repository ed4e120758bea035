//! `scheduler` and `agent`. Either can be killed at any moment, so neither has a shutdown.

use anyhow::{Context, Result};
use hostler_scheduler::Scheduler;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::paths;

/// Logs to stderr, at the level of `HOSTLER_LOG`. Libraries log errors only, since their traces can hold requests.
pub fn prepare() {
    let level = std::env::var("HOSTLER_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(Level::INFO);
    let targets = Targets::new().with_default(Level::ERROR).with_target("hostler", level);
    let format = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false);
    // The journal has the time already.
    let format = if std::env::var_os("JOURNAL_STREAM").is_some() {
        format.without_time().boxed()
    } else {
        format.boxed()
    };
    tracing_subscriber::registry().with(format).with(targets).init();
    // A connection for each node, or a socket for each NIC, soon passes the usual 1,024.
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most.min(1 << 16), most);
    }
}

pub fn scheduler() -> Result<()> {
    let config = paths::settings(paths::SCHEDULER_SETTINGS)?;
    prepare();
    tokio::runtime::Runtime::new().context("cannot start the runtime")?.block_on(async {
        let scheduler = Scheduler::open(&config, &paths::state_folder().join(paths::SCHEDULER_STATE)).await?;
        Err(scheduler.serve().await.into())
    })
}

#[cfg(feature = "agent")]
pub fn agent() -> Result<()> {
    let config = paths::settings(paths::AGENT_SETTINGS)?;
    prepare();
    crate::block_on(async {
        Ok(hostler_agent::run(config, hostler_agent::Folders(paths::state_folder())).await?)
    })
}

/// systemd runs this whenever the agent has stopped.
#[cfg(feature = "agent")]
pub fn host_shutdown() -> Result<()> {
    if !crate::setup::is_going_down() {
        return Ok(());
    }
    prepare();
    // A slip in the settings is no reason to cut the guests' power.
    Ok(hostler_agent::stop_guests(&paths::settings(paths::AGENT_SETTINGS).unwrap_or_default())?)
}
