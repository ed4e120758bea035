//! The task that owns the host's guest networking.

use std::time::Duration;

use hostler_drivers::network::{Networks, Wired, Wiring};
use tokio::sync::watch;
use tokio::time::sleep;

use crate::notifier::Notifier;

/// Lets a burst of events end, and keeps a failing step from being retried by its own events without pause.
const SETTLE: Duration = Duration::from_millis(100);
const FIRST_RETRY: Duration = Duration::from_millis(250);
/// Some changes, such as a removed VXLAN peer, send no event.
const RECHECK: Duration = Duration::from_secs(15);

pub enum WiringEvent {
    /// The task has made a pass. It holds the wiring and how that fared, once there is a wiring to work on.
    Passed(Option<Box<(Wiring, Wired)>>),
    LinksChanged,
}

/// Ends when the reconciler does.
pub async fn keep(
    mut networks: Networks,
    mut wanted: watch::Receiver<Option<Wiring>>,
    events: Notifier<WiringEvent>,
) {
    let mut retry = FIRST_RETRY;
    let mut last = Wired::default();
    loop {
        let mut pause = RECHECK;
        let wiring = wanted.borrow_and_update().clone();
        let mut outcome = None;
        if let Some(wiring) = wiring {
            let wired = networks.converge(&wiring).await;
            let faults = wired.nics.iter().filter_map(|(nic, result)| Some((nic, result.as_ref().err()?)));
            for (nic, fault) in faults.clone().filter(|(nic, _)| last.nics.get(nic) != wired.nics.get(nic)) {
                tracing::warn!(%nic, "{fault}");
            }
            if faults.count() + wired.lingering.len() > 0 {
                pause = retry;
                retry = (retry * 2).min(RECHECK);
            }
            if let Some(fault) =
                wired.firewall_fault.as_ref().filter(|_| last.firewall_fault != wired.firewall_fault)
            {
                tracing::warn!("the firewalls are not in force as assigned: {fault}");
            }
            last = wired.clone();
            outcome = Some(Box::new((wiring, wired)));
        }
        events.send(WiringEvent::Passed(outcome));

        tokio::select! {
            changed = wanted.changed() => match changed {
                Ok(()) => retry = FIRST_RETRY,
                Err(_) => return,
            },
            () = networks.changed() => {
                networks.repair_rules().await;
                tokio::select! {
                    // A new wiring does not wait, and the next round takes it.
                    Ok(()) = wanted.changed() => retry = FIRST_RETRY,
                    () = sleep(SETTLE) => events.send(WiringEvent::LinksChanged),
                }
            }
            () = sleep(pause) => {}
        }
    }
}
