//! Waiting requests, and when they are tried again.
//!
//! A command only notes that a retry is due. It happens once for a whole batch of reports, but always before a newer
//! request is placed and before anything is stored.

use hostler_model::placement::Annotations;
use hostler_model::request;
use hostler_model::value::Name;

use super::schedule::Revisit;
use super::{Cluster, Key, Record, Request};

/// Which waiting requests could now fit, or wait for another reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Retry {
    None,
    /// Those with a VM that has to be near another.
    Attracted,
    All,
}

impl Cluster {
    pub(super) fn note_changes_since(&mut self, mark: usize) {
        if self.queue.is_empty() {
            return;
        }
        let calls_for = |(key, old): (&Key, Option<&Record>)| match (key, old) {
            (Key::Cluster | Key::Restore | Key::Node(_), _) => Retry::All,
            (Key::Request(id), Some(Record::Request(old)))
                if self.request(id).is_some_and(|new| !new.annotations.has_same_rules(&old.annotations)) =>
            {
                Retry::All
            }
            (Key::Resource(id), Some(Record::Resource(old))) => match self.resource(*id) {
                // A volume on a share that has been made needs its image no more.
                Some(new) if new.made != old.made && !new.is_local() => Retry::All,
                Some(new)
                    if (&new.spec, &new.labels, new.node, new.bound, &new.owner, new.deleting)
                        == (&old.spec, &old.labels, old.node, old.bound, &old.owner, old.deleting) =>
                {
                    Retry::None
                }
                _ => Retry::All,
            },
            (Key::Resource(id), _) if self.resource(*id).is_some_and(|new| new.node.is_some()) => {
                Retry::Attracted
            }
            _ => Retry::None,
        };
        self.retry = self.before(mark).into_iter().map(calls_for).fold(self.retry, Retry::max);
    }

    /// Later than that of any waiting request, even one from the same file.
    pub(super) fn next_arrival(&self) -> u64 {
        self.queue.last().map_or(0, |(arrival, _)| *arrival).max(self.revision) + 1
    }

    /// Carries out what the commands so far call for, of moves and of the retry, as a change of its own.
    pub fn follow_up(&mut self) {
        if self.is_restoring() {
            return;
        }
        let mark = self.journal.len();
        self.close_restore();
        self.tend_moves();
        self.note_changes_since(mark);
        self.retry();
        self.revision += u64::from(self.journal.len() > mark);
    }

    /// Oldest first. One request can let an older one follow, hence the rounds.
    pub(super) fn retry(&mut self) {
        let mut due = std::mem::replace(&mut self.retry, Retry::None);
        while due != Retry::None {
            let waiting = self.queue.iter().map(|(_, id)| id);
            let waiting: Vec<_> =
                waiting.filter(|id| due == Retry::All || self.is_attracted(id)).cloned().collect();
            let before = self.queue.len();
            for id in &waiting {
                let why = self.place(id, &Revisit::default()).err();
                self.set_waiting(id, why);
            }
            due = if self.queue.len() < before { Retry::All } else { Retry::None };
        }
    }

    fn is_attracted(&self, id: &Name) -> bool {
        let attracts = |annotations: &Annotations| {
            annotations.affinity.as_ref().is_some_and(|affinity| !affinity.near.required.is_empty())
        };
        self.request(id).is_some_and(|request| attracts(&request.annotations))
            || self.owned_by(id).filter_map(|own| own.vm()).any(|vm| attracts(&vm.annotations))
    }

    pub(super) fn set_waiting(&mut self, id: &Name, waiting: Option<String>) {
        if let Some(request) = self.request(id).filter(|request| request.waiting != waiting) {
            self.put(Request { waiting, ..request.clone() });
        }
    }

    pub(super) fn why_waiting(&self, requests: &[request::Request], verb: &str) -> Vec<String> {
        let why = |request: &request::Request| {
            let why = self.request(&request.id)?.waiting.as_ref()?;
            Some(format!("request \"{}\" {verb}: {why}", request.id))
        };
        requests.iter().filter_map(why).collect()
    }
}
