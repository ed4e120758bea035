//! Plans the moves of volumes between this node's pools.
//!
//! The ledger's `HandedOver` is the commit point. A running guest is paused from before QEMU switches to the new file until
//! that entry is on disk, so both files hold every acknowledged write for as long as it is unknown which one counts.

use hostler_api::wire::MoveStatus;
use hostler_drivers::Fault;
use hostler_drivers::vm::{Domain, Mark, Operation, RunState};
use hostler_drivers::volume::Pool;
use hostler_model::assigned::{Assignment, DiskDuty, DiskMove, Goal, Volume};
use hostler_model::value::Id;

use super::departure::unreadable;
use super::{Action, Blocker, Observed, Planner};
use crate::stored::Entry;

#[derive(Clone, Debug, PartialEq)]
pub struct DiskTransfer {
    pub id: Id,
    pub from: (Pool, Volume),
    /// Its file exists, and is blank.
    pub to: (Pool, Volume),
    /// The VM that lists the volume, or has it open.
    pub vm: Option<Id>,
    /// The mark of that VM's domain, if it has the volume open.
    pub live: Option<Mark>,
}

/// The volume as it is by the ledger, which may be ahead of the assignment.
pub(super) fn current<'a>(volume: &'a Volume, assignment: &'a Assignment, observed: &Observed) -> &'a Volume {
    let is_committed = |own: &&DiskMove| {
        own.other.id == volume.id
            && own.duty != DiskDuty::Clear
            && observed.ledger.get(&own.id) == Some(&Entry::HandedOver)
    };
    assignment.disk_moves.iter().find(is_committed).map_or(volume, |own| &own.other)
}

impl<'a> Planner<'a> {
    pub(super) fn disk_move(&mut self, own: &DiskMove) {
        let under_way =
            self.history.busy.values().filter_map(Action::moves_disk).find(|work| work.id == own.id);
        let status = match (own.duty, under_way, self.observed.ledger.get(&own.id)) {
            (DiskDuty::Clear, ..) => self.clear_other_file(own),
            (_, Some(work), _) => {
                self.plan.sending.extend(self.is_wanted(own, work).then_some(own.id));
                let (done, total) = self.observed.sent.get(&own.id).copied().unwrap_or_default();
                Ok(MoveStatus::Sending { done, total })
            }
            (.., Some(Entry::HandedOver)) => Ok(MoveStatus::HandedOver),
            (.., Some(Entry::Aborted(why))) => Ok(MoveStatus::Aborted(why.clone())),
            (.., entry) => self.advance(own, entry),
        };
        self.plan
            .moves
            .insert(own.id, status.unwrap_or_else(|blocker| MoveStatus::Working(blocker.message())));
    }

    /// A move must not hold up a start, a stop or a restart of its VM, so each of those ends it.
    fn is_wanted(&self, own: &DiskMove, work: &DiskTransfer) -> bool {
        let vm = work.vm.and_then(|vm| self.lookup.vms.get(&vm)).filter(|vm| vm.goal == Goal::Run);
        own.duty == DiskDuty::Copy
            && match work.live {
                Some(mark) => vm.is_some_and(|vm| mark.boot >= vm.boot.number),
                None => vm.is_none(),
            }
    }

    fn advance(&mut self, own: &DiskMove, entry: Option<&Entry>) -> Result<MoveStatus, Blocker> {
        let volume = *self.lookup.volumes.get(&own.other.id).ok_or_else(Blocker::quietly)?;
        let user = self.lookup.users.get(&volume.id).map(|vm| vm.id);
        // Until the outcome is recorded, nothing may let the guest write.
        self.lookup.sending.extend(entry.into_iter().flat_map(|_| user.into_iter().chain([volume.id])));
        let (from, to) =
            ((self.pool_of(volume)?, volume.clone()), (self.pool_of(&own.other)?, own.other.clone()));
        let [source, target] = [&from, &to].map(|(pool, volume)| pool.source_of(volume));
        let holder = self.holder(&source)?.or(self.open_in(&target));
        self.lookup.sending.extend(entry.and(holder).map(|domain| domain.id));
        let vm = holder.map(|domain| domain.id).or(user);
        let subject = vm.unwrap_or(volume.id);
        if !self.observed.is_stored {
            return Err(Blocker::unstored());
        }
        let work = DiskTransfer { id: own.id, from, to, vm, live: holder.and_then(|domain| domain.mark) };
        let why = match (own.duty, entry) {
            (_, Some(Entry::Unreadable)) => return Err(unreadable()),
            (_, Some(_)) if holder.is_some_and(|domain| !domain.disks.contains(&source)) => {
                return Err(self.attempt(subject, None, Action::Record(own.id, Entry::HandedOver), ""));
            }
            (DiskDuty::Copy, None) => match self.begin_disk_move(own, &work, holder) {
                Ok(action) => {
                    self.plan.sending.insert(own.id);
                    return Err(self.attempt(subject, None, action, ""));
                }
                Err(Blocker::Fault(fault)) => fault.message,
                Err(waiting) => return Err(waiting),
            },
            (DiskDuty::Copy, Some(_)) => self
                .history
                .last_fault(subject)
                .map_or("its node's agent was restarted".to_owned(), ToString::to_string),
            _ => "it was cancelled".to_owned(),
        };
        let end_mirror = vm.zip(work.live).filter(|_| entry.is_some());
        let end_mirror = end_mirror.map(|(vm, mark)| Action::Operate {
            vm,
            mark,
            operation: Operation::EndMirror(source),
        });
        let actions = end_mirror.into_iter().chain([Action::Record(own.id, Entry::Aborted(why))]);
        Err(self.attempt(
            if entry.is_some() { subject } else { own.id },
            None,
            Action::InOrder(actions.collect()),
            "",
        ))
    }

    /// Any fault here ends the move, since that loses nothing.
    fn begin_disk_move(
        &mut self,
        own: &DiskMove,
        work: &DiskTransfer,
        holder: Option<&Domain>,
    ) -> Result<Action, Blocker> {
        let ((pool, volume), (new_pool, new)) = (&work.from, &work.to);
        let stored = self.find(volume, pool)?.ok_or_else(|| Fault::lasting("its file is missing"))?;
        if stored.size < volume.size || self.is_busy(volume.id) || self.observed.cut_off_since.is_some() {
            return Err(Blocker::quietly());
        }
        if self.room_of(new).is_some_and(|room| room < stored.allocated) {
            return Err(Fault::lasting(format!(
                "{} has no room for {}",
                new_pool.key(),
                stored.allocated.human()
            ))
            .into());
        }
        let Some(blank) = self.find(new, new_pool)? else {
            let create = Action::Create(new_pool.clone(), Volume { image: None, ..new.clone() });
            return Err(self.attempt(own.id, Some(new_pool), create, ""));
        };
        if !self.is_wanted(own, work) || self.is_busy(own.id) {
            return Err(Blocker::Waiting("waiting until its VM runs or has stopped".to_owned()));
        }
        let mut actions = vec![Action::Record(own.id, Entry::Begun)];
        let vm = work.vm.and_then(|vm| self.lookup.vms.get(&vm));
        actions.extend(
            vm.map(|vm| Action::Claim(new_pool.clone(), new.clone(), vm.ownership.epoch))
                .filter(|_| !new.location.is_local()),
        );
        actions.extend([Action::MoveDisk(Box::new(work.clone())), Action::Record(own.id, Entry::HandedOver)]);
        if let Some((domain, mark)) = holder.zip(work.live) {
            check_live(domain, work, stored.direct_io && !blank.direct_io)?;
            actions.push(Action::Operate { vm: domain.id, mark, operation: Operation::Release });
        }
        Ok(Action::InOrder(actions))
    }

    /// Erases the file that the move has left over: the old one, or an unfinished new one.
    fn clear_other_file(&mut self, own: &DiskMove) -> Result<MoveStatus, Blocker> {
        let pool = self.pool_of(&own.other)?;
        let source = pool.source_of(&own.other);
        // After a crash, the assignment before would ask for that file again.
        if !self.observed.is_stored {
            return Err(Blocker::unstored());
        }
        if let Some(holder) = self.holder(&source)? {
            return Err(self.in_use(holder, None));
        }
        self.check_pool_of(&own.other)?;
        self.clean_up(own.id, Some(&pool), Action::Erase(pool.clone(), own.other.clone()))
            .map(|()| MoveStatus::Cleared)
    }
}

fn check_live(domain: &Domain, work: &DiskTransfer, loses_direct_io: bool) -> Result<(), Blocker> {
    let (pool, volume) = &work.from;
    let has_variables = |path: &std::path::Path| path.starts_with(pool.firmware_state(volume).folder);
    let why = match domain.state {
        RunState::Running if domain.is_held => return Err(Blocker::quietly()),
        RunState::Running if volume.has_snapshots => "a live copy would lose its snapshots",
        RunState::Running if domain.hardware.uefi_variables.as_deref().is_some_and(has_variables) => {
            "its guest's UEFI variables are beside it"
        }
        RunState::Running if loses_direct_io => "its guest uses direct I/O, which the new place lacks",
        RunState::Running => return Ok(()),
        RunState::Paused | RunState::PausedByDisk if !domain.is_held => "its guest is paused",
        _ => return Err(Blocker::quietly()),
    };
    Err(Fault::lasting(format!("{why}; stop its VM, and move it then")).into())
}
