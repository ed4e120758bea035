//! Which waiting requests are to be tried again, and how much searching each batch may do.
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

use hostler_placement::{Bookmark, Effort};

use super::relevance::{Relevance, could_help, disturbs_search, relevance};
use crate::records::{Records, RequestId};

/// None of it is stored. A scheduler that starts takes every waiting request for due.
#[derive(Clone, Debug)]
pub struct Backlog {
    /// The requests to try again, in order of arrival. The flag says whether the change could help the request, or only
    /// alters why it waits.
    pub(super) due: BTreeMap<(u64, RequestId), bool>,
    pub(super) searching: VecDeque<RequestId>,
    /// Where the search for the first of `searching` stands. Any change that bears on placement drops it.
    pub(super) bookmark: Option<Bookmark>,
    /// What this batch may still spend on requests that are due.
    pub(super) for_retries: Effort,
    /// What it may still spend on requests that have just been applied, and can wait.
    pub(super) for_newcomers: Effort,
    /// What one command may spend where it cannot wait: on updates, and in a plan.
    pub(super) for_command: Effort,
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

    pub fn begin_command(&mut self) {
        self.for_command = Effort::whole();
    }

    pub fn is_empty(&self) -> bool {
        self.due.is_empty() && self.searching.is_empty()
    }

    /// Makes every waiting request due.
    pub fn retry_all(&mut self, records: &Records) {
        self.drop_bookmark();
        self.make_due(records, Relevance::HELPS_ALL);
    }

    /// Makes those requests due that the writes since `mark` bear on.
    pub fn note_changes_since(&mut self, records: &Records, mark: usize) {
        if records.queue().is_empty() {
            self.bookmark = None;
            return;
        }
        let mut of_all = Relevance::default();
        for (key, old) in records.before(mark) {
            let new = records.record(key);
            of_all = of_all.and(relevance(records, old, new.as_ref()));
            if self.bookmark.is_some() && disturbs_search(records, old, new.as_ref()) {
                self.drop_bookmark();
            }
        }
        self.make_due(records, of_all);
    }

    pub(super) fn make_due(&mut self, records: &Records, relevance: Relevance) {
        if relevance == Relevance::default() {
            return;
        }
        for (arrival, id) in records.queue() {
            if let Some(helps) = could_help(records, relevance, id) {
                *self.due.entry((*arrival, id.clone())).or_default() |= helps;
            }
        }
    }

    /// The search has to start over. It goes last, so that frequent changes do not leave every turn to one request.
    pub(super) fn drop_bookmark(&mut self) {
        if self.bookmark.take().is_some() {
            self.searching.rotate_left(self.searching.len().min(1));
        }
    }

    pub fn search_later(&mut self, id: &RequestId) {
        if !self.searching.contains(id) {
            self.searching.push_back(id.clone());
        }
    }
}
