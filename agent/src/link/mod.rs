//! The agent's conversations with the scheduler: the long poll, the heartbeat and, on a promoted node, its membership.
//! Each goes on through any outage.

mod heartbeat;
mod membership;
mod outage;
mod poll;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use hostler_api::ClientConfig;
use hostler_api::wire::{Holdings, HostClaim};
use hostler_client::{Client, ClientError};
use hostler_model::assigned::Assignment;
use hostler_model::value::Id;
use tokio::sync::{Notify, oneshot, watch};

pub use membership::MemberHost;

use crate::notifier::Notifier;
use crate::stored::HostIdentity;

/// The time between heartbeats, until the scheduler has said how often it wants one.
const FIRST_INTERVAL: Duration = Duration::from_secs(2);

pub enum LinkEvent {
    /// The node has the scheduler's latest assignment.
    Reached,
    CutOff {
        since: Instant,
    },
    Assigned(Box<Assignment>),
    /// The scheduler takes another host for this node.
    SecondHost,
    /// The scheduler does not know this node. Its shared disks may be another VM's by now.
    Disowned,
    /// A restored scheduler asks what the node holds.
    AskedForHoldings(oneshot::Sender<Holdings>),
}

pub struct SchedulerLink {
    client: watch::Sender<Client>,
    credentials: watch::Sender<ClientConfig>,
    credentials_file: PathBuf,
    node: Id,
    this_host: HostIdentity,
    claim: watch::Sender<HostClaim>,
    interval: watch::Sender<Duration>,
    /// The last heartbeat's answer has said that the node is promoted.
    is_member: watch::Sender<bool>,
    /// The long poll has found the scheduler again, which may have restarted and lost the report.
    reconnected: Notify,
    /// A heartbeat has failed, so the long poll is probably waiting on a dead connection.
    lost: Notify,
    last_heard: watch::Sender<Instant>,
    events: Notifier<LinkEvent>,
}

impl SchedulerLink {
    pub fn new(
        credentials: ClientConfig,
        credentials_file: PathBuf,
        node: Id,
        this_host: HostIdentity,
        events: Notifier<LinkEvent>,
    ) -> Result<Self, ClientError> {
        Ok(Self {
            client: watch::Sender::new(Client::new(&credentials)?.impatient()),
            credentials: watch::Sender::new(credentials),
            credentials_file,
            node,
            claim: watch::Sender::new(this_host.claim),
            this_host,
            interval: watch::Sender::new(FIRST_INTERVAL),
            is_member: watch::Sender::new(false),
            reconnected: Notify::new(),
            lost: Notify::new(),
            last_heard: watch::Sender::new(Instant::now()),
            events,
        })
    }

    fn client(&self) -> Client {
        self.client.borrow().clone().on_host(*self.claim.borrow())
    }

    fn interval(&self) -> Duration {
        *self.interval.borrow()
    }

    fn note_cut_off(&self) {
        self.events.send(LinkEvent::CutOff { since: *self.last_heard.borrow() });
    }
}
