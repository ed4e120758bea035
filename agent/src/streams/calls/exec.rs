//! Runs a caller's command in a guest.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hostler_api::wire::{Exec, ExecResult};
use hostler_model::value::{Creation, Id};

use crate::services::Services;
use crate::threads::blocking;

/// Dropping the future ends the wait in the thread too.
pub(super) async fn run(
    services: Arc<Services>,
    vm: (Id, Creation),
    exec: Exec,
) -> Result<ExecResult, String> {
    let waiter = Arc::new(());
    let is_waiting = Arc::downgrade(&waiter);
    let limits = (Duration::from_secs(exec.timeout_seconds.into()), Exec::OUTPUT_BYTES);
    let run = move || {
        services
            .libvirt
            .guest_exec(vm, (&exec.command, &exec.stdin), limits, || is_waiting.strong_count() > 0)
    };
    let ended = blocking(run).await.map_err(|fault| fault.message)?;
    drop(waiter);
    Ok(ExecResult {
        exit_code: ended.exit_code,
        signal: ended.signal,
        truncated: ended.stdout.is_truncated || ended.stderr.is_truncated,
        stdout: BASE64_STANDARD.encode(ended.stdout.bytes),
        stderr: BASE64_STANDARD.encode(ended.stderr.bytes),
    })
}
