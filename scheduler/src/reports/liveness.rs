//! What each node said last, and when. None of it is stored: after a restart, silence is timed afresh.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use hostler_api::wire::{Heartbeat, Report};
use hostler_model::value::Id;

use super::{Latest, Reports};

/// How many heartbeats a node sends in the time that makes it unreachable.
const BEATS_PER_LIMIT: u32 = 5;

struct Heard {
    at: Instant,
    run: Id,
    sequence: u64,
}

pub struct Liveness {
    limit: Duration,
    last_check: Instant,
    nodes: HashMap<Id, Heard>,
    /// The nodes that were being heard when this scheduler began to lead, and have not called it yet.
    expected: HashSet<Id>,
    last_return: Option<Instant>,
    reports: Reports,
    /// The nodes whose last word has changed since it was last taken.
    changed: HashSet<Id>,
}

pub enum Beat {
    /// A report to act on.
    New(Arc<Report>),
    Known,
    /// It names a report that the scheduler does not have.
    Missing,
}

impl Liveness {
    pub fn new(limit: Duration, expected: impl IntoIterator<Item = Id>, now: Instant) -> Self {
        Self {
            expected: expected.into_iter().collect(),
            last_return: None,
            limit,
            last_check: now,
            nodes: HashMap::default(),
            reports: Reports::default(),
            changed: HashSet::default(),
        }
    }

    /// How long a node may be silent.
    pub fn limit(&self) -> Duration {
        self.limit
    }

    /// How often nodes send a heartbeat.
    pub fn interval(&self) -> Duration {
        self.limit / BEATS_PER_LIMIT
    }

    pub fn reports(&self) -> &Reports {
        &self.reports
    }

    pub fn take_changed(&mut self) -> HashMap<Id, Latest> {
        self.changed.drain().map(|node| (node, self.reports.of(node))).collect()
    }

    fn edit(&mut self, node: Id, edit: impl FnOnce(&mut Latest)) {
        let mut latest = self.reports.of(node);
        edit(&mut latest);
        self.reports.set(node, latest);
        self.changed.insert(node);
    }

    pub fn saw_certificate(&mut self, node: Id, expires_at: u64) {
        if self.reports.of(node).certificate_expiry != Some(expires_at) {
            self.edit(node, |latest| latest.certificate_expiry = Some(expires_at));
        }
    }

    pub fn forget(&mut self, node: Id) {
        self.nodes.remove(&node);
        self.edit(node, |latest| *latest = Latest::default());
    }

    fn entry(&mut self, node: Id, now: Instant) -> &mut Heard {
        self.nodes.entry(node).or_insert(Heard { at: now, run: node, sequence: 0 })
    }

    pub fn heard(&mut self, node: Id, beat: Heartbeat, now: Instant) -> Beat {
        if self.expected.remove(&node) {
            self.last_return = Some(now);
        }
        if let Some(usage) = beat.usage {
            self.edit(node, |latest| latest.usage = Some(Arc::new(usage)));
        }
        let has_report = self.reports.report(node).is_some();
        let heard = self.entry(node, now);
        heard.at = now;
        let same_run = heard.run == beat.run && has_report;
        match beat.report.map(Arc::new) {
            _ if same_run && beat.sequence < heard.sequence => Beat::Known,
            Some(report) => {
                heard.run = beat.run;
                heard.sequence = beat.sequence;
                self.edit(node, |latest| latest.report = Some(report.clone()));
                Beat::New(report)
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
        // While a fleet is still finding its way to a new leader, the queue is the likelier cause of any silence.
        let is_storm = self.last_return.is_some_and(|at| now - at < self.interval());
        let limit = self.limit;
        let is_silent = |node: &Id| {
            let heard = self.entry(*node, now);
            if was_deaf {
                heard.at = now;
            }
            let silent = now - heard.at >= limit && !is_storm;
            if silent {
                self.expected.remove(node);
                self.edit(*node, |latest| latest.report = None);
            }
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
        let mut liveness = Liveness::new(LIMIT, [node], start);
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
    fn nobody_is_marked_while_nodes_are_still_returning_and_a_dead_one_is_soon_after() {
        let (nodes, start) = (Vec::from_iter((0..=100).map(Id::from_random)), Instant::now());
        let mut liveness = Liveness::new(LIMIT, nodes.clone(), start);
        let mut marked = Vec::new();
        for second in 1..=110 {
            // One more gets through each second, and the first never does.
            let now = start + Duration::from_secs(second);
            for node in &nodes[1..=second.min(100) as usize] {
                liveness.heard(*node, beat(1, None), now);
            }
            marked.extend(liveness.silent(nodes.iter().copied(), now).into_iter().map(|node| (second, node)));
        }
        assert_eq!(marked, [108, 109, 110].map(|second| (second, nodes[0])));
    }

    #[test]
    fn a_late_report_is_ignored_and_a_lost_one_is_asked_for() {
        let (node, now) = (Id::from_random(1), Instant::now());
        let mut liveness = Liveness::new(LIMIT, [node], now);
        assert!(matches!(liveness.heard(node, beat(2, None), now), Beat::Missing));
        assert!(matches!(liveness.heard(node, beat(2, Some(20)), now), Beat::New(_)));
        assert!(matches!(liveness.heard(node, beat(1, Some(10)), now), Beat::Known));
        assert!(matches!(liveness.heard(node, beat(3, None), now), Beat::Missing));
        assert_eq!(liveness.reports().report(node).unwrap().revision, 20);
    }
}
