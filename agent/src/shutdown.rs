//! Stops the node's guests while its host goes down. The agent has ended by then, so nothing starts them again
//! before the next boot.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use hostler_api::supervisor;
use hostler_drivers::vm::{Domain, Libvirt, Operation, RunState};
use hostler_drivers::{Fault, volume};

use crate::Config;
use crate::threads::within;

const POLL: Duration = Duration::from_millis(500);
/// A guest that is still booting misses the button.
const PRESS_EVERY: Duration = Duration::from_secs(5);
const CALL_DEADLINE: Duration = Duration::from_secs(30);

pub fn stop_guests(config: &Config) -> Result<(), Fault> {
    let libvirt = Libvirt::without_events(&config.libvirt_uri);
    let ours = || {
        libvirt
            .domains()
            .map(|all| all.into_iter().filter(|domain| domain.mark.is_some()).collect::<Vec<_>>())
    };
    let operate = |domain: &Domain, operation| {
        domain.mark.map_or(Ok(()), |mark| libvirt.operate(domain.id, mark, &operation, None))
    };
    let (guests, is_over) = (ours()?, AtomicBool::new(false));
    let deadline = Instant::now() + Duration::from_secs(config.shutdown_timeout_seconds.into());
    tracing::info!("the host is going down, so its {} guests are shut down", guests.len());
    thread::scope(|scope| {
        // Each guest has a thread, since the QEMU of a guest on a dead share may never answer.
        let press = |guest| {
            let (operate, is_over) = (&operate, &is_over);
            let pressing = move || {
                let guest: &Domain = guest;
                drop(match guest.state {
                    RunState::Running => Ok(()),
                    RunState::PausedByDisk => {
                        operate(guest, Operation::Recover { shared: guest.disks.clone() })
                    }
                    RunState::Panicked => operate(guest, Operation::Destroy),
                    // Only the agent could tell whether another node has it.
                    _ if guest.is_held || guest.state == RunState::Migrating => {
                        operate(guest, Operation::Destroy)
                    }
                    _ => operate(guest, Operation::Resume),
                });
                while !is_over.load(Ordering::Relaxed) {
                    drop(operate(guest, Operation::PressPower));
                    thread::park_timeout(PRESS_EVERY);
                }
            };
            thread::Builder::new().spawn_scoped(scope, pressing).ok()
        };
        let pressers: Vec<_> = guests.iter().filter_map(press).collect();
        while Instant::now() < deadline && !ours().is_ok_and(|left| left.is_empty()) {
            supervisor::needs(CALL_DEADLINE * 2);
            thread::sleep(POLL);
        }
        is_over.store(true, Ordering::Relaxed);
        for guest in ours().unwrap_or_default() {
            supervisor::needs(CALL_DEADLINE * 2);
            tracing::warn!("vm {} has not shut down, and is stopped by force", guest.id);
            operate(&guest, Operation::Destroy).unwrap_or_else(|fault| tracing::warn!("{fault}"));
        }
        for presser in pressers {
            presser.thread().unpark();
            drop(presser.join());
        }
    });
    // systemd tried to unmount the shares while the guests had them open, and would try again only when the network is gone.
    for point in volume::mount_points() {
        supervisor::needs(CALL_DEADLINE * 2);
        within(CALL_DEADLINE, "a share", move || volume::unmount(&point))
            .unwrap_or_else(|fault| tracing::warn!("{fault}"));
    }
    Ok(())
}
