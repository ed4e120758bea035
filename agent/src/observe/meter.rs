//! Measures what the guests and the host use, and keeps the guests' logs and the agent's own heap small.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use hostler_api::wire::{Dropped, HostUsage, Rates, StorageUsage, Usage, VmUsage};
use hostler_drivers::host_usage::{self, HostConsumption};
use hostler_drivers::network::dropped_packets;
use hostler_drivers::vm::{Consumption, consumption};
use hostler_model::kinds::firewall::Direction;
use hostler_model::value::{ByteSize, Id};
use tokio::sync::watch;

use crate::plan::Guest;
use crate::services::Services;
use crate::stored::serial_log::bound_log;
use crate::threads::blocking;

const EVERY: Duration = Duration::from_secs(15);

struct Sample {
    at: Instant,
    host: Option<HostConsumption>,
    vms: BTreeMap<Id, Consumption>,
}

pub async fn keep(
    services: &Services,
    guests: watch::Receiver<Vec<Guest>>,
    storage: watch::Receiver<StorageUsage>,
    usage: watch::Sender<Usage>,
) {
    let mut last = None;
    loop {
        tokio::time::sleep(EVERY).await;
        let guests = guests.borrow().clone();
        if let Ok((sample, guests)) = blocking(move || Ok((Sample::take(&guests), guests))).await {
            let failures = services.failures.load(Ordering::Relaxed);
            let mut measured =
                Usage { failures, storage: storage.borrow().clone(), ..sample.since(last.as_ref()) };
            measured.dropped = dropped(services, &guests).await;
            measured.sort();
            let rows = guests.iter().filter_map(|guest| {
                Some((
                    guest.folder.as_path(),
                    measured.of_vm(guest.vm)?.resident,
                    measured.rates_of(guest.vm)?,
                ))
            });
            services.history.add(sample.at, rows);
            usage.send_replace(measured);
            last = Some(sample);
        }
        hostler_drivers::heap::trim();
    }
}

async fn dropped(services: &Services, guests: &[Guest]) -> Vec<(Id, Dropped)> {
    let guarded = || guests.iter().filter(|guest| guest.is_guarded);
    let Some(tracker) = services.kernel.tracker.filter(|_| guarded().next().is_some()) else {
        return Vec::new();
    };
    let Ok(counts) = dropped_packets(tracker).await else { return Vec::new() };
    let at_tap = |tap: &String| {
        let count = |direction| counts.get(&(tap.clone(), direction)).copied().unwrap_or_default();
        Dropped { inbound: count(Direction::Ingress), outbound: count(Direction::Egress) }
    };
    guarded().map(|guest| (guest.vm, guest.taps.iter().map(at_tap).sum())).collect()
}

impl Sample {
    fn take(guests: &[Guest]) -> Self {
        let measure = |guest: &Guest| {
            if let Err(error) = bound_log(&guest.folder) {
                tracing::warn!(vm = %guest.vm, "cannot shorten its serial log: {error}");
            }
            Some((guest.vm, consumption(guest.vm, &guest.taps)?))
        };
        Self {
            at: Instant::now(),
            host: host_usage::consumption(),
            vms: guests.iter().filter_map(measure).collect(),
        }
    }

    fn since(&self, last: Option<&Self>) -> Usage {
        let total = |(vm, used): (&Id, &Consumption)| {
            let Consumption { cpu_ms, resident, read, written, received, sent } = *used;
            (*vm, VmUsage { cpu_ms, resident, read, written, received, sent })
        };
        let rates_of = |(vm, used): (&Id, &Consumption)| {
            Some((*vm, rates(last?.vms.get(vm)?, used, self.at - last?.at)))
        };
        let host = self.host.as_ref().map(|host| HostUsage {
            cpus: host.cpus,
            memory: ByteSize(host.memory),
            memory_used: ByteSize(host.used.resident),
            rates: last
                .and_then(|last| Some(rates(&last.host.as_ref()?.used, &host.used, self.at - last.at))),
        });
        Usage {
            vms: self.vms.iter().map(total).collect(),
            vm_rates: self.vms.iter().filter_map(rates_of).collect(),
            host,
            ..Usage::default()
        }
    }
}

/// A count that has fallen has begun again at zero, with a new QEMU.
fn rates(old: &Consumption, new: &Consumption, passed: Duration) -> Rates {
    let rate = |old: u64, new: u64| {
        (new.checked_sub(old).unwrap_or(new) as f64 / passed.as_secs_f64()).round() as u64
    };
    Rates {
        millicores: rate(old.cpu_ms, new.cpu_ms),
        disk_read_bytes: rate(old.read, new.read),
        disk_written_bytes: rate(old.written, new.written),
        network_received_bytes: rate(old.received, new.received),
        network_sent_bytes: rate(old.sent, new.sent),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_per_second_also_across_a_restart_of_qemu() {
        let old = Consumption { cpu_ms: 1_000, read: 9_000, ..Consumption::default() };
        let new = Consumption { cpu_ms: 8_500, read: 3_000, ..Consumption::default() };
        assert_eq!(
            rates(&old, &new, EVERY),
            Rates { millicores: 500, disk_read_bytes: 200, ..Rates::default() }
        );
    }
}
