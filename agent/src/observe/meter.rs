//! Measures what the guests use, and keeps their logs and the agent's own heap small.

use std::sync::atomic::Ordering;
use std::time::Duration;

use hostler_api::wire::{Usage, VmUsage};
use hostler_drivers::vm::{Consumption, consumption};
use tokio::sync::watch;

use crate::plan::Guest;
use crate::services::Services;
use crate::stored::serial_log::bound_log;
use crate::threads::blocking;

const EVERY: Duration = Duration::from_secs(15);

pub async fn keep(services: &Services, guests: watch::Receiver<Vec<Guest>>, usage: watch::Sender<Usage>) {
    loop {
        tokio::time::sleep(EVERY).await;
        let guests = guests.borrow().clone();
        if let Ok(vms) = blocking(move || Ok(guests.iter().filter_map(measure).collect())).await {
            usage.send_replace(Usage { failures: services.failures.load(Ordering::Relaxed), vms });
        }
        hostler_drivers::heap::trim();
    }
}

fn measure(guest: &Guest) -> Option<(hostler_model::value::Id, VmUsage)> {
    if let Err(error) = bound_log(&guest.folder) {
        tracing::warn!(vm = %guest.vm, "cannot shorten its serial log: {error}");
    }
    let Consumption { cpu_ms, resident, read, written, received, sent } = consumption(guest.vm, &guest.taps)?;
    Some((guest.vm, VmUsage { cpu_ms, resident, read, written, received, sent }))
}
