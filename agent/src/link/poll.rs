//! The long poll, which brings assignments and clients' calls.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hostler_api::wire::ErrorCode;
use hostler_client::Polled;
use hostler_drivers::Fault;
use tokio::sync::oneshot;

use super::outage::Outage;
use super::{LinkEvent, SchedulerLink};
use crate::streams::Calls;
use crate::threads::blocking;

/// A long poll lasts this many heartbeats, so that a dead connection is noticed about as soon as a dead node.
const BEATS_PER_POLL: u32 = 4;

impl SchedulerLink {
    pub async fn poll(&self, calls: Arc<Calls>) {
        let mut last_revision = 0;
        let mut last_call = 0;
        let mut is_accepted = None;
        let mut outage = Outage::default();
        let mut is_in_doubt = true;
        loop {
            // After a failure it asks without waiting, to learn at once that the scheduler is back.
            let wait = if is_in_doubt { Duration::ZERO } else { self.interval() * BEATS_PER_POLL };
            let client = self.client();
            let answer = tokio::select! {
                answer = client.poll(self.node, last_revision, last_call, wait) => answer,
                () = self.lost.notified(), if !is_in_doubt => {
                    is_in_doubt = true;
                    continue;
                }
            };
            is_in_doubt = answer.is_err();
            match answer {
                Ok(polled) => {
                    self.record_host(&mut is_accepted, true).await;
                    if outage.end() {
                        tracing::info!("reached the scheduler again");
                        self.reconnected.notify_one();
                    }
                    match polled {
                        Polled::Assigned(assignment) => {
                            last_revision = assignment.revision;
                            self.events.send(LinkEvent::Assigned(assignment));
                        }
                        Polled::Called(waiting) => {
                            for call in waiting {
                                last_call = call.number;
                                tokio::spawn(calls.clone().answer(call, client.clone()));
                            }
                        }
                        Polled::Nothing => {}
                    }
                    self.last_heard.send_replace(Instant::now());
                    self.events.send(LinkEvent::Reached);
                }
                Err(error) => {
                    self.note_cut_off();
                    match error.code() {
                        Some(ErrorCode::Unauthenticated) => {
                            last_revision = 0;
                            self.events.send(LinkEvent::Disowned);
                        }
                        Some(ErrorCode::SecondHost) => {
                            last_revision = 0;
                            self.events.send(LinkEvent::SecondHost);
                            self.record_host(&mut is_accepted, false).await;
                        }
                        Some(ErrorCode::NeedsHoldings) => self.tell_holdings().await,
                        _ => {}
                    }
                    outage.wait(&error, self.interval() / 2).await;
                }
            }
        }
    }

    async fn tell_holdings(&self) {
        let (sender, holdings) = oneshot::channel();
        self.events.send(LinkEvent::AskedForHoldings(sender));
        let Ok(holdings) = holdings.await else { return };
        match self.client().tell_holdings(self.node, &holdings).await {
            Ok(()) => tracing::info!("told the restored scheduler what this node holds"),
            Err(error) => tracing::warn!("cannot tell the restored scheduler what this node holds: {error}"),
        }
    }

    /// Stores whether the scheduler takes this host for the node. `known` is what has been stored in this run.
    async fn record_host(&self, known: &mut Option<bool>, is_accepted: bool) {
        self.claim.send_modify(|claim| claim.is_copy = !is_accepted);
        if *known != Some(is_accepted) {
            let this_host = self.this_host.clone();
            match blocking(move || this_host.record(is_accepted).map_err(Fault::passing)).await {
                Ok(()) => *known = Some(is_accepted),
                Err(fault) => tracing::warn!("{fault}"),
            }
        }
    }
}
