//! Keeps a VM with shared disks to one owner: claims before it runs, and what a node does when it is cut off.
//!
//! QEMU's lock is what stops a second writer. Claims decide who should hold it, and nothing here waits a time out in
//! order to take it.

use std::time::{Duration, Instant};

use hostler_drivers::firmware::FirmwareState;
use hostler_drivers::vm::{Domain, Mark, Operation, RunState};
use hostler_drivers::volume::{DiskSource, Pool, Stored, outclaimed};
use hostler_model::assigned::{Duty, Epoch, Vm, Volume};

use super::{Action, Blocker, Planner};
use crate::stored::Entry;

/// The node counts as cut off only after the scheduler has been out of reach for this long.
const IN_VAIN: Duration = Duration::from_secs(5);
/// A share counts as out of reach only when a look at it is this late, so the looks begin this early.
const LEAD: Duration = Duration::from_secs(10);

impl<'a> Planner<'a> {
    fn shared(&self, vm: &Vm) -> Vec<(Pool, &'a Volume)> {
        let volumes = vm.disks.iter().filter_map(|disk| self.lookup.volumes.get(&disk.volume));
        let shared = volumes.filter(|volume| !volume.location.is_local());
        shared.filter_map(|volume| Some((self.pool_of(volume).ok()?, *volume))).collect()
    }

    fn stored(&self, vm: &Vm) -> Vec<(Pool, &'a Volume, Stored)> {
        let seen = |(pool, volume): (Pool, &'a Volume)| {
            self.find(volume, &pool).ok().flatten().map(|stored| (pool, volume, stored))
        };
        self.shared(vm).into_iter().filter_map(seen).collect()
    }

    fn watch(&mut self, vm: &Vm) {
        self.plan.watched.extend(self.shared(vm).iter().map(|(pool, _)| pool.key()));
    }

    /// The shared disks that a domain has open, whatever its VM's spec says by now.
    pub(super) fn shared_disks(&self, domain: &Domain) -> Vec<DiskSource> {
        let local = self.setup.local_pool();
        domain.disks.iter().filter(|source| !local.holds(source)).cloned().collect()
    }

    fn is_outclaimed(&self, vm: &Vm, epoch: Epoch) -> bool {
        self.stored(vm).iter().any(|(_, _, stored)| stored.claim > epoch.max(vm.ownership.epoch))
    }

    /// Whether another node is trying to start the VM.
    pub(super) fn is_yielded(&self, vm: &Vm) -> bool {
        self.migration(vm.id, |duty| *duty == Duty::Yield).is_some()
    }

    /// When the node will have been cut off from the scheduler for so long, if it is cut off.
    fn cut_off_at(&self, time: Duration) -> Option<Instant> {
        self.observed.cut_off_since?.checked_add(time.max(IN_VAIN))
    }

    fn is_cut_off_for(&self, time: Duration) -> bool {
        self.cut_off_at(time).is_some_and(|at| at <= self.now)
    }

    /// Whether another node may be running the VM, and answering for its addresses.
    pub(super) fn may_have_a_twin(&self, vm: &Vm) -> bool {
        let domain = self.hypervisor().ok().and_then(|hypervisor| self.own_domain(hypervisor, vm));
        if domain.is_some_and(|(_, mark)| mark.epoch < vm.ownership.since) {
            return true;
        }
        let Some(tolerated) = vm.tolerated_seconds.map(Duration::from_secs) else { return false };
        let is_overdue = self.is_cut_off_for(tolerated);
        let is_blind = || {
            self.shared(vm)
                .iter()
                .any(|(pool, volume)| matches!(self.find(volume, pool), Err(Blocker::Fault(_))))
        };
        (is_overdue || self.is_yielded(vm)) && is_blind()
            || is_overdue && self.is_outclaimed(vm, domain.map(|(_, mark)| mark.epoch).unwrap_or_default())
    }

    /// Why a domain has to end at once, if it does.
    pub(super) fn forfeit(&mut self, vm: &Vm, domain: &Domain, mark: Mark) -> Option<&'static str> {
        if domain.state == RunState::Abandoned {
            return Some("ending a launch that libvirtd died in");
        }
        if domain.state == RunState::Panicked {
            return Some("its guest has panicked");
        }
        if mark.epoch < vm.ownership.since {
            return Some("ending a domain from before another node had it");
        }
        if let Some(tolerated) = vm.tolerated_seconds.map(Duration::from_secs) {
            let times =
                [Duration::ZERO, tolerated.saturating_sub(LEAD), tolerated].map(|time| self.cut_off_at(time));
            let now = self.now;
            for at in times.into_iter().flatten().filter(|at| *at > now) {
                self.wake_at(at);
            }
            if self.is_cut_off_for(tolerated.saturating_sub(LEAD)) {
                self.watch(vm);
            }
        }
        // A held domain has not run here, so ending it loses nothing. A yielded one is kept, since the other node's
        // failover may yet be called off.
        let is_waiting = domain.is_held && domain.state != RunState::Running && !self.is_yielded(vm);
        if is_waiting {
            self.watch(vm);
        }
        ((is_waiting || self.is_cut_off_for(Duration::ZERO)) && self.is_outclaimed(vm, mark.epoch))
            .then_some("another node has claimed its disks")
    }

    /// Brings the claims of a VM up to its epoch.
    pub(super) fn renew_claims(&mut self, vm: &Vm) {
        for (pool, volume, _) in
            self.stored(vm).into_iter().filter(|(_, _, stored)| stored.claim < vm.ownership.epoch)
        {
            // After a crash, an older assignment would take this claim for another node's.
            if self.observed.is_stored && self.observed.has_asked {
                self.attempt(
                    volume.id,
                    Some(&pool),
                    Action::Claim(pool.clone(), volume.clone(), vm.ownership.epoch),
                    "",
                );
            }
        }
    }

    pub(super) fn claims(&self, vm: &Vm) -> Result<Vec<Action>, Blocker> {
        self.claims_at(vm, |_, _| vm.ownership.epoch)
    }

    fn claims_at(&self, vm: &Vm, epoch_of: impl Fn(&Pool, &Volume) -> Epoch) -> Result<Vec<Action>, Blocker> {
        if let Some((_, volume, _)) =
            self.stored(vm).into_iter().find(|(_, _, stored)| stored.claim > vm.ownership.epoch)
        {
            return Err(outclaimed(volume).into());
        }
        let claim = |(pool, volume): (Pool, &Volume)| {
            let epoch = epoch_of(&pool, volume);
            Action::Claim(pool, volume.clone(), epoch)
        };
        Ok(self.shared(vm).into_iter().map(claim).collect())
    }

    /// The claim comes first, since it is what tells an owner that is cut off to let go of the lock.
    pub(super) fn await_locks(&mut self, vm: &Vm) -> Result<(), Blocker> {
        let Some((_, volume, _)) = self.stored(vm).into_iter().find(|(_, _, stored)| stored.is_locked) else {
            return Ok(());
        };
        self.renew_claims(vm);
        self.watch(vm);
        Err(Blocker::Waiting(format!(
            "waiting for another QEMU to let go of its lock on volume \"{}\"",
            volume.name
        )))
    }

    /// What lets a paused domain run: the claims are read again and, in a failover, the start is recorded.
    pub(super) fn release(&mut self, vm: &Vm, mark: Mark) -> Result<Vec<Action>, Blocker> {
        let mut actions = self.claims_at(vm, |pool, volume| match self.find(volume, pool) {
            // After a crash, an older assignment would take a higher claim for another node's, and end the guest.
            Ok(Some(found)) if !self.observed.is_stored => {
                mark.epoch.max(found.claim).min(vm.ownership.epoch)
            }
            _ => vm.ownership.epoch,
        })?;
        let failover = self.migration(vm.id, |duty| *duty == Duty::TakeOver);
        actions.extend(failover.map(|migration| Action::Record(migration.id, Entry::Received)));
        let firmware = Some(self.firmware_state(vm)?).filter(FirmwareState::is_shared);
        actions.extend(firmware.map(|state| Action::CommitTpm(state, mark.epoch)));
        actions.push(Action::Operate { vm: vm.id, mark, operation: Operation::Release });
        Ok(actions)
    }
}
