//! With etcd, a scheduler stands by, leads, and stands by again. While it stands by, it keeps its records current.

use std::ops::Range;
use std::time::{Duration, Instant};

use hostler_api::membership::Membership;
use hostler_api::{ADMIN_CONFIG, supervisor};
use hostler_model::value::Id;

use super::{Leadership, found};
use crate::daemon::SchedulerError;
use crate::daemon::peers::other_leader;
use crate::records::Records;
use crate::runtime::{Resignation, drain_of_host};
use crate::store::{Etcd, Follower, News, StoreError};

/// How often a scheduler that stands by reads the log, and looks for a vacancy.
const LOOK: Duration = Duration::from_millis(100);
const WARN_EVERY: Duration = Duration::from_secs(10);
/// How long a scheduler whose node is drained or demoted leaves a vacancy to the others.
const DEFERENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Standby {
    follower: Follower,
    /// `None` before the first read, and while etcd holds no cluster.
    records: Option<Records>,
    /// The cluster whose authority the server has.
    served: Option<Id>,
    vacant_since: Option<Instant>,
    /// From when to when etcd has answered without a long break.
    contact: Option<Range<Instant>>,
    /// In that time, it has seen a scheduler lead from this etcd.
    has_seen_a_leader: bool,
}

impl Standby {
    fn note_vacancy(&mut self, is_vacant: bool, lease: Duration) {
        let now = Instant::now();
        let unbroken = self.contact.take().filter(|contact| now - contact.end < 3 * lease);
        let since = unbroken.as_ref().map_or(now, |contact| contact.start);
        // An etcd that has just come back still has the key of its last leader, for a lease and an election.
        self.has_seen_a_leader =
            unbroken.is_some() && (self.has_seen_a_leader || (!is_vacant && now - since > 3 * lease));
        self.contact = Some(since..now);
        self.vacant_since = is_vacant.then(|| self.vacant_since.unwrap_or(now));
    }

    fn catch_up(&mut self, etcd: &Etcd) -> Result<(), SchedulerError> {
        let began = Instant::now();
        // A failure in between leaves both empty, and so has all read again.
        let (mut follower, records) = (std::mem::take(&mut self.follower), self.records.take());
        let news = match etcd.follow(&mut follower) {
            Ok(news) => news,
            Err(error) => {
                (self.follower, self.records) = (follower, records);
                return Err(error.into());
            }
        };
        self.records = match (news, records) {
            (News::Changes { revision, writes }, Some(mut records)) => {
                records.follow(revision, writes)?;
                Some(records)
            }
            (News::All(snapshot), old) => {
                drop(old);
                let records = snapshot.records.len();
                let loaded = Records::load(snapshot)?;
                if loaded.is_some() {
                    tracing::info!(records, total_ms = began.elapsed().as_millis(), "loaded the store");
                }
                loaded
            }
            (News::Nothing | News::Changes { .. }, records) => records,
        };
        self.follower = follower;
        let is_other = |records: &Records| self.served.is_some_and(|id| id != records.settings().id);
        if self.records.as_ref().is_some_and(is_other) { Err(SchedulerError::OtherCluster) } else { Ok(()) }
    }
}

impl Leadership {
    /// `membership` is given for the etcd that Hostler runs. It returns when another store or none is to be served.
    pub(super) fn take_turns(
        &mut self,
        etcd: &Etcd,
        membership: Option<&Membership>,
    ) -> Result<Resignation, SchedulerError> {
        let mut standby = Standby::default();
        let mut warned = None::<Instant>;
        loop {
            let trouble = match self.take_turn(etcd, membership, &mut standby) {
                Ok(None) => None,
                Ok(Some(Resignation::StepDown)) => {
                    tracing::info!("this scheduler has stepped down, since its node is drained or demoted");
                    None
                }
                Ok(Some(resignation)) => return Ok(resignation),
                Err(SchedulerError::Store(StoreError::Io(why))) => Some(format!(
                    "no change can be made while etcd has no quorum or cannot be used; VMs run on ({why})"
                )),
                Err(SchedulerError::Store(lost @ (StoreError::Deposed | StoreError::Unsure(_)))) => {
                    warned = None;
                    Some(lost.to_string())
                }
                Err(outdated @ SchedulerError::OtherStore(_)) => Some(outdated.to_string()),
                Err(fatal) => return Err(fatal),
            };
            let is_news = self
                .state_thread
                .stand_by(trouble.as_deref().unwrap_or("this scheduler stands by, since another leads"));
            match trouble {
                None if is_news => tracing::info!("standing by, since another scheduler leads"),
                Some(why) if warned.is_none_or(|at| at.elapsed() >= WARN_EVERY) => {
                    tracing::warn!("{why}");
                    // Waiting for etcd is no failure to start, and no restart would help it.
                    supervisor::ready();
                    warned = Some(Instant::now());
                }
                _ => {}
            }
            supervisor::progressed();
            std::thread::sleep(LOOK);
        }
    }

    /// `None` when it has not led.
    fn take_turn(
        &mut self,
        etcd: &Etcd,
        membership: Option<&Membership>,
        standby: &mut Standby,
    ) -> Result<Option<Resignation>, SchedulerError> {
        standby.catch_up(etcd)?;
        let node = membership.map(|membership| membership.node);
        standby.note_vacancy(etcd.is_vacant()?, etcd.lease());
        let defers = || standby.records.as_ref().is_some_and(|records| self.is_reluctant(records, node));
        let is_due = standby.vacant_since.is_some_and(|since| since.elapsed() >= DEFERENCE || !defers());
        if is_due
            && !standby.has_seen_a_leader
            && let Some(records) = standby.records.as_ref()
        {
            // Hosts that come back after a restore elsewhere may find a quorum among themselves.
            if let Some(leader) = other_leader(records) {
                return Err(SchedulerError::OtherStore(leader));
            }
        }
        let Some(mut term) = is_due.then(|| etcd.campaign()).transpose()?.flatten() else {
            if let Some(records) = &standby.records {
                standby.served = Some(records.settings().id);
                self.note_servers(records);
                if let Some(known) = self.known.take() {
                    drop(known.send(records.settings().clone()));
                }
            }
            return Ok(None);
        };
        standby.catch_up(etcd)?;
        let Standby { follower, records, .. } = std::mem::take(standby);
        term.go_on_from(follower);
        let folder = &self.files.scheduler_folder;
        let has_had_a_cluster =
            membership.is_some() || self.files.sqlite().exists() || folder.join(ADMIN_CONFIG).exists();
        let cluster = match records {
            Some(records) => records.into(),
            None if has_had_a_cluster => return Err(SchedulerError::EmptyEtcd(folder.clone())),
            None => found()?,
        };
        let id = cluster.settings().id;
        let ended = self.lead(cluster, &mut term, node);
        standby.served = self.known.is_none().then_some(id);

        let (core, resignation) = ended?;
        if resignation == Resignation::MoveStore {
            self.move_to_sqlite(core);
        }
        Ok(Some(resignation))
    }

    fn is_reluctant(&self, records: &Records, node: Option<Id>) -> bool {
        let member = records.control_plane().zip(node).and_then(|(plane, node)| plane.member(node));
        member.is_some_and(|member| member.is_leaving)
            || drain_of_host(records, &self.config.host_addresses).is_some()
    }
}
