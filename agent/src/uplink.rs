//! The agent's two conversations with the scheduler. Both go on for ever, through any outage.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hostler_api::wire::{ErrorCode, Heartbeat, HostClaim, Renewal, Report, Usage};
use hostler_api::{Client, ClientConfig, ClientError, Polled, tls};
use hostler_drivers::Fault;
use hostler_model::value::Id;
use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio::time::sleep;

use crate::calls;
use crate::daemon::Services;
use crate::host_identity::HostIdentity;
use crate::probe::blocking;
use crate::reconcile::Event;

/// Until the scheduler has said how often it wants a heartbeat.
const FIRST_INTERVAL: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_millis(200);
/// A long poll lasts this many heartbeats, so that a dead connection is noticed about as soon as a dead node.
const BEATS_PER_POLL: u32 = 4;

pub struct SchedulerLink {
    client: watch::Sender<Client>,
    credentials: watch::Sender<ClientConfig>,
    /// Where they are stored.
    file: PathBuf,
    node: Id,
    this_host: HostIdentity,
    claim: watch::Sender<HostClaim>,
    interval: watch::Sender<Duration>,
    /// The long poll has found the scheduler again, which may have restarted and lost the report.
    reconnected: Notify,
    /// A heartbeat has failed, so the long poll is probably waiting on a dead connection.
    lost: Notify,
    last_heard: watch::Sender<Instant>,
}

/// Backs off, and logs an outage once.
#[derive(Default)]
struct Outage {
    delay: Option<Duration>,
    cause: String,
}

impl Outage {
    async fn wait(&mut self, error: &ClientError, longest: Duration) {
        let cause = error.to_string();
        if cause != self.cause {
            tracing::warn!("{cause}");
        }
        let delay = self.delay.map_or(FIRST_RETRY, |delay| (delay * 2).min(longest));
        *self = Self { delay: Some(delay), cause };
        // Spread out, so that a fleet does not return all at once.
        sleep(delay.mul_f64(0.5 + f64::from(uuid::Uuid::new_v4().as_bytes()[0]) / 512.0)).await;
    }

    /// Returns whether there was one.
    fn end(&mut self) -> bool {
        std::mem::take(self).delay.is_some()
    }
}

impl SchedulerLink {
    pub fn new(
        credentials: ClientConfig,
        file: PathBuf,
        node: Id,
        this_host: HostIdentity,
    ) -> Result<Self, ClientError> {
        let client = watch::Sender::new(Client::new(&credentials)?.impatient());
        Ok(Self {
            client,
            credentials: watch::Sender::new(credentials),
            file,
            node,
            claim: watch::Sender::new(this_host.claim),
            this_host,
            interval: watch::Sender::new(FIRST_INTERVAL),
            reconnected: Notify::new(),
            lost: Notify::new(),
            last_heard: watch::Sender::new(Instant::now()),
        })
    }

    fn client(&self) -> Client {
        self.client.borrow().clone().on_host(*self.claim.borrow())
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
        let file = self.file.clone();
        match blocking(move || credentials.save(&file).map_err(Fault::passing)).await {
            Ok(()) => tracing::info!("{news}"),
            Err(fault) => tracing::warn!("{fault}"),
        }
    }

    /// So that the node finds them after a restart too.
    async fn keep_new_servers(&self) {
        let servers = self.client().addresses();
        if servers != self.credentials.borrow().servers {
            let credentials = ClientConfig { servers, ..self.credentials.borrow().clone() };
            self.keep(credentials, "stored the addresses of more schedulers").await;
        }
    }

    async fn tell_holdings(&self, events: &mpsc::UnboundedSender<Event>) {
        let (sender, holdings) = oneshot::channel();
        drop(events.send(Event::Surveyed(sender)));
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

    fn interval(&self) -> Duration {
        *self.interval.borrow()
    }

    pub async fn pull(&self, events: &mpsc::UnboundedSender<Event>, host: &Arc<Services>) {
        let (mut heard, mut is_accepted) = (0, None);
        let (mut after, mut outage, mut is_in_doubt) = (0, Outage::default(), true);
        loop {
            // After a failure it asks without waiting, to learn at once that the scheduler is back.
            let wait = if is_in_doubt { Duration::ZERO } else { self.interval() * BEATS_PER_POLL };
            let client = self.client();
            let answer = tokio::select! {
                answer = client.poll(self.node, after, Some(heard), wait) => answer,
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
                            after = assignment.revision;
                            drop(events.send(Event::Assigned(assignment)));
                        }
                        Polled::Called(waiting) => waiting.into_iter().for_each(|call| {
                            heard = call.number;
                            tokio::spawn(calls::answer(call, client.clone(), self.node, host.clone()));
                        }),
                        Polled::Nothing => {}
                    }
                    self.last_heard.send_replace(Instant::now());
                    drop(events.send(Event::Reached));
                }
                Err(error) => {
                    drop(events.send(Event::CutOff { since: *self.last_heard.borrow() }));
                    if error.code() == Some(ErrorCode::Unauthenticated) {
                        after = 0;
                        drop(events.send(Event::Disowned));
                    }
                    if error.code() == Some(ErrorCode::SecondHost) {
                        after = 0;
                        drop(events.send(Event::SecondHost));
                        self.record_host(&mut is_accepted, false).await;
                    }
                    if error.code() == Some(ErrorCode::NeedsHoldings) {
                        self.tell_holdings(events).await;
                    }
                    outage.wait(&error, self.interval() / 2).await;
                }
            }
        }
    }

    /// Sends each new report at once, and in between heartbeats that only name the last one.
    pub async fn report(
        &self,
        mut reports: watch::Receiver<Option<Report>>,
        mut usage: watch::Receiver<Usage>,
        events: &mpsc::UnboundedSender<Event>,
    ) {
        let mut beat = Heartbeat::new(Id(uuid::Uuid::new_v4()), 0, None);
        let (mut must_send, mut outage) = (true, Outage::default());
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
                    drop(events.send(Event::CutOff { since: *self.last_heard.borrow() }));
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
}
