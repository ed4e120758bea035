//! When a VM's toleration, a drain's time, or the pause after a failed move has run out.
//!
//! None of it is stored, and the time is an argument. After a restart, every timer begins afresh.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use hostler_api::wire::PlannedMove;
use hostler_model::placement::UNREACHABLE_TAINT;
use hostler_model::value::{Id, Taint};

use crate::assignment::tolerated_seconds;
use crate::config::Config;
use crate::moves::{is_failover_paused, is_split_from_group, moves_on_its_own, undrained};
use crate::records::{Cause, Move, Node, Records, Resource};

/// How soon what had nowhere to go is tried again, and the first pause after a failed move.
const RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(300);
const MINUTE: Duration = Duration::from_secs(60);

/// What has come due on one node.
#[derive(Default)]
pub struct Due {
    pub evicted: Vec<Id>,
    /// The evicted VMs that an operator's taint evicts.
    pub tainted: Vec<Id>,
    pub retried: Vec<Id>,
    pub has_drain_timed_out: bool,
    /// Failovers to this node.
    pub conceded: Vec<Id>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Timed {
    Taint(Id, String),
    /// A drain's time, by its node and the revision that began it.
    Drain(Id, u64),
    /// The pause after a failed move, by its subject and the number of earlier failures.
    RetryPause(Id, u32),
}

pub struct Timers {
    silence_limit: Duration,
    failovers_per_minute: usize,
    /// No taint that comes from a node's condition is timed from before this.
    calm_until: Instant,
    /// When each timer began.
    since: HashMap<Timed, Instant>,
    /// Subjects that were just tried, and the revision that the try left.
    tried: HashMap<Id, (Instant, u64)>,
    failovers: VecDeque<Instant>,
}

impl Timers {
    pub fn new(config: &Config, now: Instant) -> Self {
        Self {
            silence_limit: config.unreachable_after(),
            failovers_per_minute: config.failovers_per_minute.get() as usize,
            calm_until: now + config.unreachable_after(),
            since: HashMap::default(),
            tried: HashMap::default(),
            failovers: VecDeque::new(),
        }
    }

    /// How many VMs may begin to fail over.
    pub fn failovers_left(&mut self, now: Instant) -> usize {
        self.failovers.retain(|began| now - *began < MINUTE);
        self.failovers_per_minute.saturating_sub(self.failovers.len())
    }

    pub fn note(&mut self, moves: &[PlannedMove], are_failovers: bool, revision: u64, now: Instant) {
        for planned in moves {
            match planned.to {
                None => {
                    self.tried.insert(planned.id, (now, revision));
                }
                Some(_) => self.failovers.extend(are_failovers.then_some(now)),
            }
        }
    }

    /// A scheduler that `was_deaf`, or hears too few nodes, gives every node the time to come back first.
    pub fn due(&mut self, records: &Records, was_deaf: bool, now: Instant) -> BTreeMap<Id, Due> {
        if was_deaf || is_failover_paused(records) || records.nodes().all(Node::is_silent) {
            self.calm_until = now + self.silence_limit;
        }
        self.tried.retain(|_, (at, revision)| {
            now - *at < if *revision == records.revision() { RETRY * 10 } else { RETRY }
        });
        let mut look = Look { before: std::mem::take(&mut self.since), timers: self, records, now };
        let mut due = BTreeMap::<Id, Due>::new();
        for node in records.nodes() {
            if node.drain.is_some()
                || node.automatic_taint().is_some()
                || node.evicting_taints().next().is_some()
            {
                due.insert(node.id, look.at(node));
            }
        }
        let is_left_behind = |subject: &&Resource| {
            subject.in_flight.is_none()
                && moves_on_its_own(records, subject)
                && is_split_from_group(records, subject)
        };
        // Each is looked at, so that its pause runs from the failure, whether or not anything waits for it yet.
        for subject in records.troubled() {
            if let Some(node) = subject.node.filter(|_| look.has_rested(subject) && is_left_behind(&subject))
            {
                due.entry(node).or_default().retried.push(subject.id);
            }
        }
        due
    }
}

/// One pass over the cluster. Only the timers that it reads are kept.
struct Look<'a> {
    timers: &'a mut Timers,
    before: HashMap<Timed, Instant>,
    records: &'a Records,
    now: Instant,
}

impl Look<'_> {
    fn since(&mut self, timed: Timed) -> Instant {
        let since = self.before.get(&timed).copied().unwrap_or(self.now);
        self.timers.since.insert(timed, since);
        since
    }

    fn has_passed(&self, since: Instant, seconds: Option<u64>) -> bool {
        let passed = self.now.checked_duration_since(since);
        passed.zip(seconds).is_some_and(|(passed, seconds)| passed >= Duration::from_secs(seconds))
    }

    /// The pause doubles with each move that fails.
    fn has_rested(&mut self, subject: &Resource) -> bool {
        let times = subject.last_move_failure().map_or(0, |last_move_failure| last_move_failure.times);
        let pause = (RETRY * (1 << times.saturating_sub(1).min(16))).min(LONGEST_RETRY);
        (times == 0 || self.now - self.since(Timed::RetryPause(subject.id, times)) >= pause)
            && !self.timers.tried.contains_key(&subject.id)
    }

    fn at(&mut self, node: &Node) -> Due {
        let records = self.records;
        let mut due = Due::default();
        let mut timed = |taint: &Taint| (taint.clone(), self.since(Timed::Taint(node.id, taint.key.clone())));
        let operators: Vec<_> = node.evicting_taints().map(&mut timed).collect();
        let automatic = node
            .automatic_taint()
            .as_ref()
            .map(timed)
            .map(|(taint, since)| (taint, since.max(self.timers.calm_until)));
        let is_calm = node.is_silent() && self.now < self.timers.calm_until;
        for vm in records.on_node(node.id).filter(|vm| vm.vm().is_some() && !vm.deleting && !is_calm) {
            let has_run_out = |(taint, since): &(Taint, Instant)| {
                self.has_passed(*since, tolerated_seconds(records, vm, taint))
            };
            let is_tainted = operators.iter().any(has_run_out);
            if (is_tainted || automatic.as_ref().is_some_and(has_run_out)) && self.has_rested(vm) {
                due.evicted.push(vm.id);
                due.tainted.extend(is_tainted.then_some(vm.id));
            }
        }
        if let Some((_, since)) = automatic.filter(|(taint, _)| taint.key == UNREACHABLE_TAINT) {
            let arriving = records.moves_of(node.id).filter(|migration| {
                migration.to == node.id && migration.cause == Cause::Failover && migration.stage.is_open()
            });
            // However little the VM tolerates, the old owner's QEMU may be the only one, and is worth a wait.
            let seconds = |migration: &Move| {
                migration.vm.as_ref()?.tolerated_seconds.max(Some(self.timers.silence_limit.as_secs()))
            };
            due.conceded.extend(
                arriving
                    .filter(|migration| self.has_passed(since, seconds(migration)))
                    .map(|migration| migration.id),
            );
        }
        if let Some(drain) = node.drain.as_ref().filter(|drain| drain.failure.is_none()) {
            let began = self.since(Timed::Drain(node.id, drain.began));
            for subject in undrained(records, node.id) {
                due.has_drain_timed_out |= self.has_passed(began, drain.timeout_seconds);
                due.retried
                    .extend((subject.in_flight.is_none() && self.has_rested(subject)).then_some(subject.id));
            }
        }
        due
    }
}
