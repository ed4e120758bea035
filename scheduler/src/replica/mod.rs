//! A copy of what has been committed and reported, from which reads are answered and watchers are told of changes.
//!
//! It shares each record and each report with the state thread, and has only indexes of its own.

mod touched;
mod watchers;

use std::sync::Arc;

use foldhash::HashMap;
use hostler_model::value::Id;
use tokio::sync::watch;

pub use watchers::{Interest, WatcherId};

use crate::authorize::Caller;
use crate::records::{Key, Record, Records, Settings};
use crate::reports::{Latest, Reports, SecondHosts};
use crate::view::{Tallies, Viewer};

/// What has changed on the state thread.
pub struct Update {
    pub revision: u64,
    /// `None` removes a record.
    pub writes: HashMap<Key, Option<Record>>,
    pub reports: HashMap<Id, Latest>,
    pub second_hosts: Option<SecondHosts>,
    pub tallies: Tallies,
}

impl Update {
    pub fn merge(&mut self, later: Self) {
        let Self { revision, writes, reports, second_hosts, tallies } = later;
        self.revision = revision;
        self.writes.extend(writes);
        self.reports.extend(reports);
        self.second_hosts = second_hosts.or(self.second_hosts.take());
        self.tallies = tallies;
    }
}

pub struct Replica {
    pub records: Records,
    pub tallies: Tallies,
    reports: Reports,
    second_hosts: SecondHosts,
    /// Changes whenever a record or a report has.
    version: watch::Sender<u64>,
    watchers: watchers::Watchers,
}

impl Replica {
    /// Its first update brings all the other records.
    pub fn new(settings: Settings) -> Self {
        Self {
            records: Records::new(settings),
            tallies: Tallies::default(),
            reports: Reports::default(),
            second_hosts: SecondHosts::default(),
            // A client that outlasts a restart must not take the new run's count for the old one's.
            version: watch::Sender::new(u64::from(rand::random::<u16>()) << 32),
            watchers: Default::default(),
        }
    }

    pub fn viewer<'a>(&'a self, caller: &'a Caller) -> Viewer<'a> {
        Viewer::new(caller, &self.records, &self.reports, &self.second_hosts)
    }

    pub fn watch_version(&self) -> watch::Receiver<u64> {
        self.version.subscribe()
    }

    pub fn update(&mut self, update: Update) {
        let before = self.views_before(&update);
        let Update { revision, writes, reports, second_hosts, tallies } = update;
        let mut is_news = !writes.is_empty() || second_hosts.is_some();
        self.records.mirror(revision, writes);
        for (node, latest) in reports {
            is_news |= !is_same(&self.reports.of(node).report, &latest.report);
            self.reports.set(node, latest);
        }
        if let Some(second_hosts) = second_hosts {
            self.second_hosts = second_hosts;
        }
        self.tallies = tallies;
        if is_news {
            self.version.send_modify(|version| *version += 1);
        }
        self.tell_watchers(before);
    }
}

/// Whether both are the very same report or measurement.
fn is_same<T>(a: &Option<Arc<T>>, b: &Option<Arc<T>>) -> bool {
    a.as_ref().map(Arc::as_ptr) == b.as_ref().map(Arc::as_ptr)
}
