//! Asks the placement crate for nodes on behalf of requests, writes its answers into the records, and keeps the queue
//! of requests that do not fit yet.

mod backlog;
mod demand;
mod hardware;
mod relevance;
mod updates;
mod waiting;
mod works;

use foldhash::HashMap;
use hostler_model::node::Facts;
use hostler_model::value::Id;
use hostler_placement::{Effort, Verdict};

pub use backlog::Backlog;
pub use demand::{DemandBuilder, Purpose, Revisit, pin};
pub use hardware::default_cpu;
pub use updates::check_at_rest;
pub use waiting::{next_arrival, why_waiting};

use crate::records::{Records, RequestId};
use relevance::Relevance;
use updates::{check_growth, check_movers};
use waiting::{is_held_back, set_waiting, stop_holding_back};

/// What a plan gathers while it applies a file that it will take back.
#[derive(Debug, Default)]
pub struct DryRun {
    /// What the filters say for each VM. `None` if the caller does not want that.
    pub verdicts: Option<HashMap<Id, Verdict>>,
    /// Why each update that does not fit would be refused.
    pub refusals: Vec<String>,
    /// What every node has, while an offline plan makes its nodes up.
    pub imagined: Option<Facts>,
}

pub struct Placer<'a> {
    pub records: &'a mut Records,
    pub backlog: &'a mut Backlog,
    pub dry_run: Option<&'a mut DryRun>,
}

struct Unplaced {
    pub why: String,
    /// With more effort, it may yet be placed.
    pub is_paused: bool,
}

impl From<String> for Unplaced {
    fn from(why: String) -> Self {
        Self { why, is_paused: false }
    }
}

pub fn is_placed(records: &Records, id: &RequestId) -> bool {
    records.owned_by(id).any(|owned| owned.is_local() && owned.node.is_some() && !owned.deleting)
}

impl Placer<'_> {
    /// Places a request. One that holds nothing on any node may wait instead, and any other must fit now.
    pub fn place_or_wait(&mut self, id: &RequestId, revisit: &Revisit) -> Result<(), String> {
        let is_update = revisit.was_placed || is_placed(self.records, id);
        check_movers(self.records, revisit)?;
        check_growth(self.records, revisit)?;
        stop_holding_back(self.records, id);
        let may_wait = !is_update && self.dry_run.is_none();
        let mut effort = std::mem::take(self.effort(may_wait));
        let placed = self.place(id, revisit, &mut effort);
        effort.bookmark = None;
        *self.effort(may_wait) = effort;
        match placed {
            Ok(()) => set_waiting(self.records, id, None),
            Err(unplaced) if is_update => return Err(unplaced.why),
            Err(unplaced) => {
                if unplaced.is_paused {
                    self.backlog.search_later(id);
                }
                set_waiting(self.records, id, Some(unplaced.why));
            }
        }
        Ok(())
    }

    fn effort(&mut self, may_wait: bool) -> &mut Effort {
        if may_wait { &mut self.backlog.for_newcomers } else { &mut self.backlog.for_command }
    }

    /// Gives the requests that are due a quick try each.
    pub fn retry(&mut self) {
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

    /// Searches for one slice on behalf of the next undecided request, unless quick tries are still due.
    pub fn search_one_slice(&mut self) {
        if !self.backlog.due.is_empty() {
            return;
        }
        let Some(id) = self.backlog.searching.pop_front() else { return };
        let mut effort = Effort::slice();
        effort.bookmark = self.backlog.bookmark.take();
        if self.try_again(&id, &mut effort) {
            self.backlog.searching.push_front(id);
            self.backlog.bookmark = effort.bookmark;
        }
    }

    /// Returns whether the effort was too little to tell.
    fn try_again(&mut self, id: &RequestId, effort: &mut Effort) -> bool {
        if self.records.request(id).is_none_or(|request| request.waiting.is_none()) {
            return false;
        }
        match self.place(id, &Revisit::default(), effort) {
            Err(unplaced) if unplaced.is_paused => return true,
            Err(unplaced) => set_waiting(self.records, id, Some(unplaced.why)),
            Ok(()) => {
                set_waiting(self.records, id, None);
                self.backlog.drop_bookmark();
                self.backlog.make_due(self.records, Relevance::PLACED);
            }
        }
        false
    }

    /// Writes nothing unless the whole request fits.
    fn place(&mut self, id: &RequestId, revisit: &Revisit, effort: &mut Effort) -> Result<(), Unplaced> {
        for (member, node) in self.choose_nodes(id, revisit, effort)? {
            hardware::put_on_node(self.records, member, node);
        }
        Ok(())
    }

    /// Returns each resource that was placed or checked, with its node.
    fn choose_nodes(
        &mut self,
        id: &RequestId,
        revisit: &Revisit,
        effort: &mut Effort,
    ) -> Result<Vec<(Id, Id)>, Unplaced> {
        let records = &*self.records;
        let Some(request) = records.request(id) else { return Ok(Vec::new()) };
        let works = works::works(records, request, revisit, self.dry_run.is_some())?;
        if works.is_empty() {
            return Ok(Vec::new());
        }
        if is_held_back(records, request) {
            let why =
                "it was waiting in the backup; once every node has been heard, apply it again or delete it";
            return Err(why.to_owned().into());
        }
        for work in &works {
            let pinned = work.demand.pins.iter().map(|pin| pin.resource.id);
            for resource in records.all(work.members.iter().copied().chain(pinned)) {
                check_at_rest(records, resource)?;
            }
        }

        let verdicts = self.dry_run.as_mut().and_then(|dry_run| dry_run.verdicts.as_mut());
        let strategy = records.settings().strategy;
        let placement =
            hostler_placement::place(records.fleet(), records, strategy, &works, verdicts.is_some(), effort);
        if let Some(verdicts) = verdicts {
            for (work, verdict) in works.iter().zip(placement.verdicts) {
                verdicts.extend(work.members.iter().map(|member| (*member, verdict.clone())));
            }
        }
        let nodes =
            placement.nodes.map_err(|failure| Unplaced { why: failure.why, is_paused: failure.is_paused })?;
        let of_works = works.iter().zip(nodes);
        Ok(of_works.flat_map(|(work, node)| work.members.iter().map(|member| (*member, node.id))).collect())
    }
}
