//! Waiting requests, and when they are tried again.
//!
//! ```text
//! a change ─▶ due ─▶ a quick try ─▶ placed, or waiting for a new reason
//!                        │ undecided, after a change that could help
//!                        ▼
//!                    searching ─▶ a slice at a time, between other work ─▶ placed, or waiting
//! ```
//!
//! A command only notes which requests are due. They are tried oldest first, before a newer request is placed and before
//! anything is stored, as far as one batch's effort goes. The rest follows in later batches.

use std::collections::{BTreeMap, VecDeque};

use hostler_model::request;
use hostler_model::value::Name;

use super::relevance::Relevance;
use super::schedule::Revisit;
use super::{Cluster, Request};
use crate::placement::{Bookmark, Effort};

/// None of it is stored. A scheduler that starts takes every waiting request for due.
#[derive(Clone, Debug)]
pub(super) struct Backlog {
    /// By arrival, each with whether the change could help it, or only alters why it waits.
    due: BTreeMap<(u64, Name), bool>,
    searching: VecDeque<Name>,
    /// Where the search for the first of `searching` stands. Any change that bears on placement drops it.
    pub bookmark: Option<Bookmark>,
    /// What this batch may still spend on requests that are due.
    for_retries: Effort,
    /// The same for requests that have just been applied, and may wait.
    pub for_newcomers: Effort,
    /// What one command may spend where it cannot wait: on updates, and in a plan.
    pub for_command: Effort,
}

impl Default for Backlog {
    fn default() -> Self {
        Self {
            due: BTreeMap::new(),
            searching: VecDeque::new(),
            bookmark: None,
            for_retries: Effort::slice(),
            for_newcomers: Effort::whole(),
            for_command: Effort::whole(),
        }
    }
}

/// It only decides how soon a request is tried, so it makes no difference between two clusters.
impl PartialEq for Backlog {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Backlog {
    pub fn begin_batch(&mut self) {
        self.for_retries = Effort::slice();
        self.for_newcomers = Effort::whole();
    }

    /// The search has to start over, and goes last, so that frequent changes do not leave every turn to one request.
    pub fn drop_bookmark(&mut self) {
        self.bookmark = None;
        self.searching.rotate_left(self.searching.len().min(1));
    }

    pub fn search_later(&mut self, id: &Name) {
        if !self.searching.contains(id) {
            self.searching.push_back(id.clone());
        }
    }
}

impl Cluster {
    pub(super) fn note_changes_since(&mut self, mark: usize) {
        if !self.queue.is_empty() {
            let changes = self.before(mark).into_iter();
            let relevance = changes.map(|(key, old)| self.relevance(old, self.record(key).as_ref()));
            self.make_due(relevance.fold(Relevance::default(), Relevance::and));
        }
    }

    /// For when it is not known what the waiting requests have been tried against.
    pub fn retry_all(&mut self) {
        self.make_due(Relevance::HELPS_ALL);
    }

    fn make_due(&mut self, relevance: Relevance) {
        if relevance == Relevance::default() {
            return;
        }
        let concerned = self
            .queue
            .iter()
            .filter_map(|entry| Some((entry.clone(), self.could_help(relevance, &entry.1)?)));
        for (entry, could_help) in concerned.collect::<Vec<_>>() {
            *self.backlog.due.entry(entry).or_default() |= could_help;
        }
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

    /// Gives the requests that are due a quick try each.
    pub(super) fn retry(&mut self) {
        while !self.backlog.for_retries.is_spent()
            && let Some(((_, id), could_help)) = self.backlog.due.pop_first()
        {
            let mut effort = std::mem::take(&mut self.backlog.for_retries);
            let is_undecided = effort.quickly(|quick| self.try_again(&id, quick));
            self.backlog.for_retries = effort;
            if is_undecided && could_help {
                self.backlog.search_later(&id);
            }
        }
    }

    /// Returns whether the effort was too little to tell.
    fn try_again(&mut self, id: &Name, effort: &mut Effort) -> bool {
        if self.request(id).is_none_or(|request| request.waiting.is_none()) {
            return false;
        }
        match self.place(id, &Revisit::default(), effort) {
            Err(unplaced) if unplaced.is_paused => return true,
            Err(unplaced) => self.set_waiting(id, Some(unplaced.why)),
            Ok(()) => {
                self.set_waiting(id, None);
                self.make_due(Relevance::PLACED);
            }
        }
        false
    }

    /// Whether [`Self::search_on`] has anything to do.
    pub fn has_backlog(&self) -> bool {
        let has_work = !self.backlog.due.is_empty() || !self.backlog.searching.is_empty();
        has_work && !self.is_restoring()
    }

    /// Works on the backlog for one slice.
    pub fn search_on(&mut self) {
        self.follow_up();
        if self.is_restoring() || !self.backlog.due.is_empty() {
            return;
        }
        let Some(id) = self.backlog.searching.pop_front() else { return };
        let (mark, mut effort) = (self.journal.len(), Effort::slice());
        effort.bookmark = self.backlog.bookmark.take();
        if self.try_again(&id, &mut effort) {
            self.backlog.searching.push_front(id);
            self.backlog.bookmark = effort.bookmark;
        }
        self.revision += u64::from(self.journal.len() > mark);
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
