//! What each node said last, and when. None of it is stored: after a restart, silence is timed afresh.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use hostler_api::wire::{Heartbeat, Report, Usage};
use hostler_model::value::Id;

/// How many heartbeats a node sends in the time that makes it unreachable.
const BEATS_PER_LIMIT: u32 = 5;

struct Heard {
    at: Instant,
    run: Id,
    sequence: u64,
    report: Option<Report>,
    usage: Option<Usage>,
    certificate_expiry: Option<u64>,
}

pub struct Liveness {
    limit: Duration,
    last_check: Instant,
    nodes: HashMap<Id, Heard>,
}

pub enum Beat<'a> {
    /// A report to act on.
    New(&'a Report),
    Known,
    /// It names a report that the scheduler does not have.
    Missing,
}

impl Liveness {
    pub fn new(limit: Duration, now: Instant) -> Self {
        Self { limit, last_check: now, nodes: HashMap::default() }
    }

    /// How long a node may be silent.
    pub fn limit(&self) -> Duration {
        self.limit
    }

    /// How often nodes send a heartbeat.
    pub fn interval(&self) -> Duration {
        self.limit / BEATS_PER_LIMIT
    }

    pub fn report(&self, node: Id) -> Option<&Report> {
        self.nodes.get(&node)?.report.as_ref()
    }

    pub fn usage(&self, node: Id) -> Option<&Usage> {
        self.nodes.get(&node).filter(|heard| heard.report.is_some())?.usage.as_ref()
    }

    /// When the certificate that the node showed last expires.
    pub fn certificate_expiry(&self, node: Id) -> Option<u64> {
        self.nodes.get(&node)?.certificate_expiry
    }

    pub fn saw_certificate(&mut self, node: Id, expires_at: u64) {
        self.nodes.entry(node).and_modify(|heard| heard.certificate_expiry = Some(expires_at));
    }

    pub fn forget(&mut self, node: Id) {
        self.nodes.remove(&node);
    }

    fn entry(&mut self, node: Id, now: Instant) -> &mut Heard {
        self.nodes.entry(node).or_insert(Heard {
            at: now,
            run: node,
            sequence: 0,
            report: None,
            usage: None,
            certificate_expiry: None,
        })
    }

    pub fn heard(&mut self, node: Id, beat: Heartbeat, now: Instant) -> Beat<'_> {
        let heard = self.entry(node, now);
        heard.at = now;
        heard.usage = beat.usage.or(heard.usage.take());
        let same_run = heard.run == beat.run && heard.report.is_some();
        match beat.report {
            _ if same_run && beat.sequence < heard.sequence => Beat::Known,
            Some(report) => {
                heard.run = beat.run;
                heard.sequence = beat.sequence;
                Beat::New(heard.report.insert(report))
            }
            None if same_run && beat.sequence == heard.sequence => Beat::Known,
            None => Beat::Missing,
        }
    }

    /// A scheduler that was itself frozen heard nobody, and that is no node's fault.
    pub fn was_deaf(&self, now: Instant) -> bool {
        now - self.last_check > self.limit / 2
    }

    /// Those of `nodes` that have been silent for too long. What they said is forgotten.
    pub fn silent(&mut self, nodes: impl Iterator<Item = Id>, now: Instant) -> Vec<Id> {
        let was_deaf = self.was_deaf(now);
        self.last_check = now;
        let limit = self.limit;
        let is_silent = |node: &Id| {
            let heard = self.entry(*node, now);
            if was_deaf {
                heard.at = now;
            }
            let silent = now - heard.at >= limit;
            heard.report.take_if(|_| silent);
            silent
        };
        nodes.filter(is_silent).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Duration = Duration::from_secs(40);

    fn beat(sequence: u64, revision: Option<u64>) -> Heartbeat {
        Heartbeat::new(
            Id::from_random(9),
            sequence,
            revision.map(|revision| Report { revision, ..Report::default() }),
        )
    }

    /// The first of the given seconds at which the node counts as silent.
    fn first_silent(checks: impl IntoIterator<Item = u64>) -> Option<u64> {
        let (node, start) = (Id::from_random(1), Instant::now());
        let mut liveness = Liveness::new(LIMIT, start);
        checks.into_iter().find(|second| {
            !liveness.silent([node].into_iter(), start + Duration::from_secs(*second)).is_empty()
        })
    }

    #[test]
    fn silence_is_timed_from_the_schedulers_start() {
        assert_eq!(first_silent(0..100), Some(40));
    }

    #[test]
    fn the_schedulers_own_pause_is_not_a_nodes_silence() {
        assert_eq!(first_silent((0..10).chain(500..600)), Some(540));
    }

    #[test]
    fn a_late_report_is_ignored_and_a_lost_one_is_asked_for() {
        let (node, now) = (Id::from_random(1), Instant::now());
        let mut liveness = Liveness::new(LIMIT, now);
        assert!(matches!(liveness.heard(node, beat(2, None), now), Beat::Missing));
        assert!(matches!(liveness.heard(node, beat(2, Some(20)), now), Beat::New(_)));
        assert!(matches!(liveness.heard(node, beat(1, Some(10)), now), Beat::Known));
        assert!(matches!(liveness.heard(node, beat(3, None), now), Beat::Missing));
        assert_eq!(liveness.report(node).unwrap().revision, 20);
    }
}
