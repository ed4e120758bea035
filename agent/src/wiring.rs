//! The task that owns the host's guest networking.

use std::time::Duration;

use hostler_drivers::network::{Networks, Wired, Wiring};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

use crate::reconcile::Event;

/// Lets a burst of events end, and keeps a failing step from being retried by its own events without pause.
const SETTLE: Duration = Duration::from_millis(100);
const FIRST_RETRY: Duration = Duration::from_millis(250);
/// Some changes, such as a removed VXLAN peer, send no event.
const RECHECK: Duration = Duration::from_secs(15);

/// Ends when the reconciler does.
pub async fn keep(
    mut networks: Networks,
    mut wanted: watch::Receiver<Option<Wiring>>,
    events: mpsc::UnboundedSender<Event>,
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
                (pause, retry) = (retry, (retry * 2).min(RECHECK));
            }
            last = wired.clone();
            outcome = Some(Box::new((wiring, wired)));
        }
        drop(events.send(Event::Wired(outcome)));
        let disturbed = async {
            networks.changed().await;
            sleep(SETTLE).await;
        };
        tokio::select! {
            changed = wanted.changed() => match changed {
                Ok(()) => retry = FIRST_RETRY,
                Err(_) => return,
            },
            () = disturbed => drop(events.send(Event::LinksChanged)),
            () = sleep(pause) => {}
        }
    }
}
