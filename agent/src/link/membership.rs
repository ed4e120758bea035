//! A promoted node's talk with the leader about its etcd and its scheduler.

use std::sync::Arc;
use std::time::Duration;

use hostler_api::wire::{MemberOrder, MemberReport};
use tokio::time::sleep;

use super::SchedulerLink;
use crate::threads::blocking;

const PAUSE: Duration = Duration::from_secs(3);
const PAUSE_WHILE_CHANGING: Duration = Duration::from_millis(300);

/// The host's services and their files. Both methods may block.
pub trait MemberHost: Send + Sync + 'static {
    /// Whether anything of a membership is on the host.
    fn is_member(&self) -> bool;

    fn carry_out(&self, order: &MemberOrder) -> MemberReport;
}

impl SchedulerLink {
    /// It acts only on what a leader has just said, and never on a stored order.
    pub async fn serve_as_member(&self, host: Arc<dyn MemberHost>) {
        let mut is_named = self.is_member.subscribe();
        let mut report = MemberReport::default();
        loop {
            let own = host.clone();
            if !blocking(move || Ok(own.is_member())).await.unwrap_or(false) {
                drop(is_named.wait_for(|is_named| *is_named).await);
            }
            // The heartbeat tells of a scheduler that cannot be reached.
            let Ok(reply) = self.client().report_as_member(self.node, &report).await else {
                sleep(PAUSE_WHILE_CHANGING * 3).await;
                continue;
            };
            let own = host.clone();
            let next = blocking(move || Ok(own.carry_out(&reply.order))).await.unwrap_or_default();
            if let Some(fault) = next.fault.as_ref().filter(|_| next.fault != report.fault) {
                tracing::warn!("{fault}");
            }
            let is_news = std::mem::replace(&mut report, next) != report;
            sleep(if (reply.is_changing && report.fault.is_none()) || is_news {
                PAUSE_WHILE_CHANGING
            } else {
                PAUSE
            })
            .await;
        }
    }
}
