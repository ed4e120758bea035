//! Erases from the trash what the scheduler has released, and says where the trash's room is needed.
//!
//! The node never erases such a volume on its own, since a user may be bringing it back at that moment.

use hostler_drivers::FaultKind;
use hostler_drivers::volume::{Pool, Survey};
use hostler_model::assigned::Volume;
use hostler_model::kinds::Location;
use hostler_model::value::ByteSize;

use super::jobs::file_subject;
use super::{Action, Blocker, Planner};

impl Planner<'_> {
    pub(super) fn trash(&mut self) {
        let mut kept_in = Vec::new();
        for trashed in &self.desired.assignment.trash {
            let volume = &trashed.volume;
            if volume.erase && self.erase_trashed(volume).is_ok() {
                self.plan.erased.insert(volume.creation);
            }
            if !volume.erase && !kept_in.contains(&volume.location) {
                kept_in.push(volume.location);
            }
        }
        kept_in.retain(|location| self.is_short_of_room(*location));
        self.plan.short_of_room = kept_in;
    }

    fn erase_trashed(&mut self, volume: &Volume) -> Result<(), Blocker> {
        let subject = file_subject(volume);
        self.plan.other_subjects.insert(subject);
        let pool = self.pool_of(volume)?;
        // An unmounted share would make the erasure look done.
        self.check_pool_of(volume)?;
        if self.holder(&pool.source_of(volume))?.is_some() {
            return Err(Blocker::quietly());
        }
        self.clean_up(subject, Some(&pool), Action::Erase(pool.clone(), volume.clone()))?;
        // The look that follows the step shows how much room there is now.
        if self.is_busy(subject) { Err(Blocker::quietly()) } else { Ok(()) }
    }

    fn is_short_of_room(&self, location: Location) -> bool {
        let Ok(pool) = self.setup.pool(&self.desired.assignment, location) else { return false };
        let Ok(Survey::Found { room, is_nearly_full, .. }) = self.survey(&pool) else { return false };
        let is_wanted = |volume: &Volume| {
            volume.location == location && self.room_in_reach(volume).is_some_and(|needs| needs > *room)
        };
        let restored = self.desired.jobs.iter().flat_map(|job| self.targets_of(job));
        *is_nearly_full
            || self.has_paused_guest(&pool)
            || self.volumes.iter().copied().chain(restored).any(is_wanted)
    }

    /// The room for want of which a volume could not be made, if its pool has that much with the trash's included.
    pub(super) fn room_in_reach(&self, volume: &Volume) -> Option<ByteSize> {
        let fault = self.restore_fault(volume).or(self.history.last_fault(volume.id))?;
        let FaultKind::NeedsRoom(needs) = fault.kind else { return None };
        let (pool, room) = (self.pool_of(volume).ok()?, self.room_of(volume)?);
        let trashed = self.desired.assignment.trash.iter().map(|trashed| &trashed.volume);
        let in_trash: u64 = trashed
            .filter(|other| other.location == volume.location)
            .filter_map(|other| Some(self.find(other, &pool).ok()??.allocated.0))
            .sum();
        (needs.0 <= room.0 + in_trash).then_some(needs)
    }

    /// A quota can pause a guest while the file system still has room. A disk that only fails is no reason to erase anything.
    fn has_paused_guest(&self, pool: &Pool) -> bool {
        let Ok(hypervisor) = self.hypervisor() else { return false };
        let mut paused = hypervisor.at_quota.iter().filter_map(|vm| hypervisor.domains.get(vm));
        paused.any(|domain| domain.disks.iter().all(|disk| pool.holds(disk)))
    }
}
