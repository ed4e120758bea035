//! The heartbeat, which carries the node's reports. Its replies say when to renew the node's certificate.

use std::time::{Duration, Instant};

use hostler_api::wire::{ErrorCode, Heartbeat, Renewal, Report, Usage};
use hostler_api::{ClientConfig, tls};
use hostler_client::{Client, ClientError};
use hostler_drivers::Fault;
use hostler_model::value::Id;
use tokio::sync::watch;
use tokio::time::sleep;

use super::SchedulerLink;
use super::outage::Outage;
use crate::threads::blocking;

impl SchedulerLink {
    /// Sends each new report at once, and in between heartbeats that only name the last one.
    pub async fn report(
        &self,
        mut reports: watch::Receiver<Option<Report>>,
        mut usage: watch::Receiver<Usage>,
    ) {
        let mut beat = Heartbeat::new(Id(uuid::Uuid::new_v4()), 0, None);
        let mut must_send = true;
        let mut outage = Outage::default();
        loop {
            if must_send || reports.has_changed().unwrap_or(false) {
                beat.sequence += 1;
                beat.report = reports.borrow_and_update().clone();
            }
            beat.host = Some(*self.claim.borrow());
            beat.usage = usage.has_changed().unwrap_or(false).then(|| usage.borrow_and_update().clone());
            let answer = self.client().heartbeat(self.node, &beat, self.interval() * 2).await;
            let is_due = answer
                .as_ref()
                .map_or_else(|error| error.code() == Some(ErrorCode::Expired), |reply| reply.renew);
            let answer = if is_due { self.renew().await.and(answer) } else { answer };
            let had_report = beat.report.take().is_some();
            match answer {
                Ok(reply) => {
                    outage.end();
                    self.keep_new_servers().await;
                    self.last_heard.send_replace(Instant::now());
                    self.interval.send_replace(Duration::from_millis(reply.interval_ms.clamp(100, 60_000)));
                    self.is_member.send_replace(reply.is_member);
                    must_send = reply.resend;
                    if reply.resend && !had_report && reports.borrow().is_some() {
                        continue;
                    }
                }
                // A report that the scheduler will not take must not make a healthy node look dead.
                Err(error)
                    if had_report
                        && matches!(error.code(), Some(ErrorCode::TooLarge | ErrorCode::Invalid)) =>
                {
                    beat.usage = None;
                    drop(self.client().heartbeat(self.node, &beat, self.interval() * 2).await);
                    must_send = true;
                    outage.wait(&error, self.interval()).await;
                    continue;
                }
                Err(error) => {
                    must_send = true;
                    self.note_cut_off();
                    self.lost.notify_one();
                    outage.wait(&error, self.interval() / 2).await;
                    continue;
                }
            }
            tokio::select! {
                Ok(()) = reports.changed() => must_send = true,
                () = self.reconnected.notified() => {}
                () = sleep(self.interval()) => {}
            }
        }
    }

    /// The key stays, so the stored certificate is good for another renewal whether or not this one is stored.
    async fn renew(&self) -> Result<(), ClientError> {
        let credentials = self.credentials.borrow().clone();
        let renewal = Renewal { signing_request: tls::signing_request(&credentials.key)? };
        let certificate = self.client().renew(self.node, &renewal, self.interval()).await?.certificate;
        let renewed = ClientConfig { certificate, servers: self.client().addresses(), ..credentials };
        self.client.send_replace(Client::new(&renewed)?.impatient());
        self.keep(renewed, "renewed this node's certificate").await;
        Ok(())
    }

    async fn keep(&self, credentials: ClientConfig, news: &str) {
        self.credentials.send_replace(credentials.clone());
        let file = self.credentials_file.clone();
        match blocking(move || credentials.save(&file).map_err(Fault::passing)).await {
            Ok(()) => tracing::info!("{news}"),
            Err(fault) => tracing::warn!("{fault}"),
        }
    }

    /// Stores the schedulers that the client has learnt of, so that the node finds them after a restart too.
    async fn keep_new_servers(&self) {
        let servers = self.client().addresses();
        if servers != self.credentials.borrow().servers {
            let credentials = ClientConfig { servers, ..self.credentials.borrow().clone() };
            self.keep(credentials, "stored the addresses of more schedulers").await;
        }
    }
}
