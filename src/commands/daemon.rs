//! The daemons. Each can be killed at any moment. On SIGTERM, a leader and a member of etcd hand over first.

use anyhow::{Context, Result};
use hostler_scheduler::Scheduler;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use tokio::signal::unix::{SignalKind, signal};

use hostler_client::error::bad_input;
use hostler_client::paths::{self, SCHEDULER_SETTINGS};

pub fn scheduler_settings() -> Result<hostler_scheduler::Config> {
    let text =
        hostler_api::durable::read(&paths::settings_folder().join(SCHEDULER_SETTINGS)).map_err(bad_input)?;
    let config =
        hostler_scheduler::Config { text: text.unwrap_or_default(), ..paths::settings(SCHEDULER_SETTINGS)? };
    let located =
        |why| bad_input(format!("{}: {why}", paths::settings_folder().join(SCHEDULER_SETTINGS).display()));
    config.check().map_err(located).map(|()| config)
}

pub fn prepare() {
    crate::terminal::log::begin();
    // A connection for each node, or a socket for each NIC, soon passes the usual 1,024.
    if let Ok((_, most)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most.min(1 << 16), most);
    }
}

pub fn scheduler() -> Result<()> {
    crate::heap::use_small_pages();
    let config = scheduler_settings()?;
    prepare();
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    let ended = runtime.block_on(async {
        let scheduler = Scheduler::open(&config, &paths::state_folder().join(paths::SCHEDULER_STATE)).await?;
        let mut stop = signal(SignalKind::terminate()).context("cannot listen for signals")?;
        Ok(scheduler.serve(async { stop.recv().await.unwrap_or_default() }).await?)
    });
    runtime.shutdown_background();
    ended
}

pub fn etcd() -> Result<()> {
    prepare();
    hostler_client::block_on(async {
        Ok(hostler_scheduler::run_etcd(&paths::state_folder().join(paths::SCHEDULER_STATE)).await?)
    })
}

#[cfg(feature = "agent")]
pub fn agent() -> Result<()> {
    let config = paths::settings(paths::AGENT_SETTINGS)?;
    prepare();
    hostler_drivers::heap::share_among_threads();
    hostler_client::block_on(async {
        let member_host = std::sync::Arc::new(crate::setup::MemberHost::of_this_host());
        Ok(hostler_agent::run(config, hostler_agent::Folders(paths::state_folder()), member_host).await?)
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
