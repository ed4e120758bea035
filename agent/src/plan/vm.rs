//! Plans the starts and stops of VMs.

use std::collections::BTreeSet;

use hostler_api::wire::State;
use hostler_drivers::vm::{Definition, DiskFile, Domain, Mark, Operation, RunState, Seed};
use hostler_drivers::volume::DiskSource;
use hostler_drivers::{Fault, FaultKind};
use hostler_model::assigned::{Duty, Goal, Nic, Pause, Vm};
use hostler_model::node::Capacity;

use super::{Action, Blocker, Hypervisor, Planner, reached};

/// After this many failed starts in a row a VM is `Failed`, though it is still tried.
const STARTS_BEFORE_FAILED: u32 = 4;
/// After this many starts in quick succession its status says that it keeps stopping.
const STARTS_BEFORE_NOTE: u32 = 3;

const FOREIGN_GUESTS_NAMED: usize = 100;

type Outcome = Result<(State, String), Blocker>;

impl<'a> Planner<'a> {
    /// The domain of this very creation of the VM.
    pub(super) fn own_domain(&self, hypervisor: &'a Hypervisor, vm: &Vm) -> Option<(&'a Domain, Mark)> {
        let domain = hypervisor.domains.get(&vm.id)?;
        let mark = domain
            .mark
            .filter(|mark| (mark.cluster, mark.creation) == (self.desired.assignment.cluster, vm.creation))?;
        Some((domain, mark))
    }

    pub(super) fn vm(&mut self, vm: &Vm) {
        let mut is_changing = false;
        let outcome = self.vm_step(vm, &mut is_changing);
        for nic in &vm.nics {
            let outcome = self.nic_status(vm, nic, &outcome);
            self.report(nic.id, None, outcome);
        }
        self.report(vm.id, Some(vm.creation), outcome);
        if self.stays_shut_down(vm) {
            self.plan.statuses.entry(vm.id).and_modify(|status| status.shut_down = Some(vm.boot));
        }
        if vm.goal == Goal::Run {
            self.plan.downloads.extend(vm.hardware.downloads().cloned());
        }
        let own = self.hypervisor().ok().and_then(|hypervisor| self.own_domain(hypervisor, vm));
        if let Some((domain, mark)) = own {
            let lag = self.lag(vm, domain, mark, is_changing);
            self.plan.statuses.entry(vm.id).and_modify(|status| status.lag = lag);
        }
        self.describe_guest(vm, own.map(|(domain, _)| domain));
    }

    /// Whether the guest has shut itself down, and nobody has started or restarted the VM since its launch.
    fn stays_shut_down(&self, vm: &Vm) -> bool {
        let is_current = |mark: &Mark| {
            (mark.cluster, mark.creation) == (self.desired.assignment.cluster, vm.creation)
                && mark.epoch >= vm.ownership.since
                && (mark.boot, mark.starts) == (vm.boot.number, vm.boot.starts)
        };
        vm.goal == Goal::Run
            && vm.is_kept_running == Some(false)
            && !self.is_starting(vm.id)
            && self
                .hypervisor()
                .is_ok_and(|hypervisor| hypervisor.shut_down.get(&vm.id).is_some_and(is_current))
    }

    fn vm_step(&mut self, vm: &Vm, is_changing: &mut bool) -> Outcome {
        let hypervisor = self.hypervisor().inspect_err(|_| {
            // The deadline goes on running while libvirt is away.
            self.plan.stopping.extend(self.history.stopping.contains_key(&vm.id).then_some(vm.id));
        })?;
        if let Some(blocker) = self.adoption(vm).filter(|_| vm.goal != Goal::Delete) {
            return Err(blocker);
        }
        let own = self.own_domain(hypervisor, vm);
        if self.is_frozen(vm.id) {
            let is_running = own.is_some_and(|(domain, _)| domain.state == RunState::Running);
            return if is_running { reached(State::Running) } else { Err(Blocker::quietly()) };
        }
        if let Some((why, mark)) =
            own.and_then(|(domain, mark)| Some((self.forfeit(vm, domain, mark)?, mark)))
        {
            return Err(Blocker::Waiting(
                self.operate(vm, mark, Operation::Destroy).unwrap_or_else(|| why.to_owned()),
            ));
        }
        match (vm.goal, own) {
            (Goal::Run, Some((domain, mark)))
                if mark.boot >= vm.boot.number && !self.has_reverting_disk(domain) =>
            {
                self.keep_running(vm, hypervisor, domain, mark, is_changing)
            }
            (Goal::Run, None) if self.stays_shut_down(vm) => {
                Ok((State::Stopped, "the guest has shut itself down".to_owned()))
            }
            (Goal::Run, None) => self.start(vm, hypervisor),
            (_, Some((domain, mark))) => self.stop(vm, domain, mark),
            (_, None) if self.is_starting(vm.id) => Err(Blocker::quietly()),
            (Goal::Stop, None) => reached(State::Stopped),
            (Goal::Delete, None) => {
                self.clean_up(
                    vm.id,
                    None,
                    Action::Forget { vm: vm.id, folder: self.setup.folders.of_vm(vm) },
                )?;
                // After a crash, the assignment before would start it again, and nothing would be left to stop it.
                if !self.observed.is_stored {
                    return Err(Blocker::unstored());
                }
                self.unwired(vm).and(reached(State::Gone))
            }
        }
    }

    pub(super) fn operate(&mut self, vm: &Vm, mark: Mark, operation: Operation) -> Option<String> {
        if !self.observed.has_asked {
            return None;
        }
        match self.attempt(vm.id, None, Action::Operate { vm: vm.id, mark, operation }, "") {
            Blocker::Fault(fault) => Some(fault.message),
            _ => None,
        }
    }

    /// Lets a domain run that is paused or held, if it is still this node's to run. Returns what stands in the way.
    fn resume(&mut self, vm: &Vm, domain: &Domain, mark: Mark) -> Option<String> {
        if domain.state == RunState::PausedByDisk {
            return self.operate(vm, mark, Operation::Recover { shared: self.shared_disks(domain) });
        }
        let blocker = match self.may_run(vm).and_then(|()| self.release(vm, mark)) {
            Ok(actions) => self.attempt(vm.id, None, Action::InOrder(actions), ""),
            Err(blocker) => blocker,
        };
        Some(blocker.message()).filter(|message| !message.is_empty())
    }

    fn is_reverting_disk(&self, source: &DiskSource) -> bool {
        self.lookup
            .disks_to_revert
            .get(source)
            .filter(|id| self.lookup.volumes.get(id).is_some_and(|volume| self.is_revert_stored(volume)))
            .and_then(|volume| self.disks.get(volume))
            .is_some_and(Result::is_ok)
    }

    /// While the scheduler is out of reach this is false, since the stored assignment's revert may be over by now.
    fn has_reverting_disk(&self, domain: &Domain) -> bool {
        self.observed.cut_off_since.is_none()
            && domain.disks.iter().any(|source| self.is_reverting_disk(source))
    }

    pub(super) fn may_run(&self, vm: &Vm) -> Result<(), Blocker> {
        let why = match self.observed.has_asked {
            false => "asking the scheduler",
            true if self.is_yielded(vm) => "asking whether another node has started it",
            true => return Ok(()),
        };
        Err(Blocker::Waiting(why.to_owned()))
    }

    fn start(&mut self, vm: &Vm, hypervisor: &Hypervisor) -> Outcome {
        if hypervisor.domains.contains_key(&vm.id) {
            return Err(Fault::lasting(
                "a domain that is not this VM has its id; stop that domain, or give the VM another id",
            )
            .into());
        }
        let virtualization = hypervisor.virtualization.clone()?;
        let mut blockers = Vec::new();
        let mut disks = Vec::new();
        for disk in &vm.disks {
            let name = self.lookup.volumes.get(&disk.volume).map(|volume| &volume.name);
            let what = format!("volume \"{}\"", name.cloned().unwrap_or_else(|| disk.volume.into()));
            match self.disks.get(&disk.volume).cloned() {
                _ if self.is_reverting(disk.volume) => {
                    blockers.push(Blocker::Waiting(format!("reverting {what}")))
                }
                _ if self.observed.stored_reverts.contains_key(&disk.volume) => {
                    blockers.push(Blocker::unstored())
                }
                Some(Ok((source, direct_io))) => {
                    match self.open_in(&source).map(|holder| self.in_use(holder, Some(&source))) {
                        Some(Blocker::Fault(fault)) => blockers.push(fault.of(what).into()),
                        Some(blocker) => blockers.push(blocker),
                        None => disks.push(DiskFile { disk: *disk, source, direct_io }),
                    }
                }
                Some(Err(Blocker::Fault(fault))) => blockers.push(fault.of(what).into()),
                _ => blockers.push(Blocker::Waiting(format!("waiting for {what}"))),
            }
        }
        blockers.extend(vm.nics.iter().filter_map(|nic| self.wired(nic).err()));
        // A failover waits for no download.
        let is_urgent = self.migration(vm.id, |duty| *duty == Duty::TakeOver).is_some();
        blockers.extend(self.await_cdroms(vm).into_iter().filter(|_| !is_urgent));
        blockers.extend(self.may_run(vm).err());
        blockers.extend(
            (!self.observed.is_stored && !self.observed.stored_vms.contains(&vm.id)).then(Blocker::unstored),
        );
        // A lasting fault is reported before a passing one, and any fault before a wait.
        let weight = |blocker: &Blocker| {
            if let Blocker::Fault(fault) = blocker { u8::from(!fault.is_lasting()) } else { 2 }
        };
        if let Some(blocker) = blockers.into_iter().min_by_key(weight) {
            return Err(blocker);
        }

        let pci_groups = self.choose_devices(vm, hypervisor)?;
        let claims = self.claims(vm)?;
        if !self.is_starting(vm.id) {
            // The lock that a backup holds would be waited for like any other.
            let has_failed = self.history.last_fault(vm.id);
            self.await_worker(vm.id, has_failed.is_none())
                .map_err(|blocker| has_failed.cloned().map_or(blocker, Blocker::Fault))?;
            self.await_locks(vm)?;
        }
        let definition = Definition {
            vm: vm.clone(),
            cluster: self.desired.assignment.cluster,
            virtualization,
            disks,
            nics: vm.nics.iter().map(|nic| self.plug(nic)).collect(),
            folder: self.setup.folders.of_vm(vm),
            seed: Seed::of(vm, |id| self.network(id)),
            is_held: !claims.is_empty(),
            firmware_state: self.firmware_state(vm)?,
            pci_groups,
            restored_firmware: self.restored_firmware(vm),
            is_urgent,
        };
        let release = if definition.is_held { self.release(vm, definition.mark())? } else { Vec::new() };
        let start = Action::Start(Box::new(definition));
        let action =
            if claims.is_empty() { start } else { Action::InOrder([claims, vec![start], release].concat()) };
        let times = self.history.past(vm.id, &action).map_or(0, |past| past.times);
        let doing =
            if times >= STARTS_BEFORE_NOTE { "the guest keeps stopping soon after it starts" } else { "" };
        Err(match self.attempt(vm.id, None, action, doing) {
            // Whoever holds the disk's lock may yet let go.
            Blocker::Fault(fault) if times >= STARTS_BEFORE_FAILED && fault.kind != FaultKind::Locked => {
                Fault::lasting(fault).into()
            }
            blocker => blocker,
        })
    }

    fn keep_running(
        &mut self,
        vm: &Vm,
        hypervisor: &Hypervisor,
        domain: &Domain,
        mark: Mark,
        is_changing: &mut bool,
    ) -> Outcome {
        match domain.state {
            RunState::Launching => return Err(Blocker::quietly()),
            RunState::Running if !domain.is_held && vm.pause == Some(Pause::Keep) => {
                return Ok((State::Running, self.operate(vm, mark, Operation::Pause).unwrap_or_default()));
            }
            RunState::Paused if !domain.is_held && vm.pause == Some(Pause::Keep) => {
                self.renew_claims(vm);
                return Ok((State::Paused, String::new()));
            }
            RunState::Paused if !domain.is_held && vm.pause == Some(Pause::Lift) => {
                return Ok((State::Paused, self.resume(vm, domain, mark).unwrap_or_default()));
            }
            RunState::Paused if !domain.is_held => {
                return Ok((State::Paused, "it was paused outside Hostler".to_owned()));
            }
            RunState::PausedByDisk => {
                self.resume(vm, domain, mark);
                return Ok((
                    State::Paused,
                    "a disk is full or failing; it resumes once that is mended".to_owned(),
                ));
            }
            RunState::Running if !domain.is_held => self.renew_claims(vm),
            _ => return Err(Blocker::Waiting(self.resume(vm, domain, mark).unwrap_or_default())),
        }
        if self.may_have_a_twin(vm) {
            return Ok((
                State::Running,
                "its NICs are disconnected until this node is known to own it".to_owned(),
            ));
        }
        if domain.is_adopted() {
            let message =
                "it runs as libvirt started it; it can migrate, and takes changes, after one restart";
            return Ok((State::Running, message.to_owned()));
        }
        let (message, is_under_way) = self.change_devices(vm, hypervisor, domain, mark);
        *is_changing = is_under_way;
        if message.is_empty() && mark.generation != vm.generation {
            return Ok((State::Running, "its latest changes take effect when it is next started".to_owned()));
        }
        if message.is_empty() && self.has_panicked(vm) {
            return Ok((
                State::Running,
                "it was restarted after its guest had panicked; see `hostler logs`".to_owned(),
            ));
        }
        Ok((State::Running, message))
    }

    fn nic_status(&self, vm: &Vm, nic: &Nic, of_vm: &Outcome) -> Outcome {
        let hypervisor = self.hypervisor()?;
        if vm.goal == Goal::Run && !self.stays_shut_down(vm) {
            self.wired(nic)?;
            if !self
                .own_domain(hypervisor, vm)
                .is_some_and(|(domain, _)| self.is_plugged(nic, hypervisor, domain))
            {
                return Err(Blocker::Waiting(
                    of_vm.as_ref().map(|(_, message)| message.clone()).unwrap_or_default(),
                ));
            }
        }
        reached(State::Ready)
    }

    fn stop(&mut self, vm: &Vm, domain: &Domain, mark: Mark) -> Outcome {
        self.plan.stopping.insert(vm.id);
        let timeout = self.setup.shutdown_timeout;
        let deadline = self.history.stopping.get(&vm.id).copied().unwrap_or(self.now) + timeout;
        // A clean shutdown matters only to a disk that is kept, and the domain may have one that its spec has lost.
        let is_doomed = vm.goal == Goal::Delete
            && domain.disks.iter().all(|source| self.lookup.disks_to_erase.contains(source));
        let is_reverted =
            !domain.disks.is_empty() && domain.disks.iter().all(|source| self.is_reverting_disk(source));
        if is_doomed || is_reverted || mark.boot < vm.boot.forced || self.now >= deadline {
            return Ok((
                State::Stopping,
                self.operate(vm, mark, Operation::Destroy).unwrap_or_else(|| "stopping".to_owned()),
            ));
        }
        self.wake_at(deadline);
        // A guest that is still booting misses the button, so it is pressed again and again.
        let cause = match domain.state {
            RunState::Launching | RunState::Abandoned | RunState::Panicked => None,
            RunState::Running => self.operate(vm, mark, Operation::PressPower),
            RunState::Paused | RunState::PausedByDisk | RunState::Stalled | RunState::Migrating => {
                self.resume(vm, domain, mark)
            }
        };
        let waiting = || format!("shutting down; it is stopped by force after {} s", timeout.as_secs());
        Ok((State::Stopping, cause.unwrap_or_else(waiting)))
    }

    pub(super) fn foreign_guests(&self) -> BTreeSet<String> {
        let is_foreign =
            |domain: &&Domain| domain.mark.is_none_or(|mark| mark.cluster != self.desired.assignment.cluster);
        let domains = self.hypervisor().into_iter().flat_map(|hypervisor| hypervisor.domains.values());
        domains.filter(is_foreign).take(FOREIGN_GUESTS_NAMED).map(|domain| domain.name.clone()).collect()
    }

    pub(super) fn unreserved_use(&self) -> Capacity {
        let Ok(hypervisor) = self.hypervisor() else { return Capacity::default() };
        let size = |vcpus: u32, memory| Capacity { cpus: vcpus.into(), memory, ..Capacity::default() };
        let beyond = |domain: &Domain| {
            let own =
                self.lookup.vms.get(&domain.id).copied().into_iter().chain(self.expected_vms()).find(|vm| {
                    vm.id == domain.id && (self.own_domain(hypervisor, vm).is_some() || vm.adoption.is_some())
                });
            size(domain.vcpus, domain.memory)
                - own.map_or_else(Capacity::default, |vm| size(vm.hardware.vcpus, vm.hardware.memory))
        };
        hypervisor.domains.values().map(beyond).fold(Capacity::default(), std::ops::Add::add)
    }
}
