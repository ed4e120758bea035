//! Plans the jobs in backup repositories. Each runs in a worker, which *holds* the VM and the volumes that it works on.
//!
//! A step that cannot be taken beside a worker waits for it. A backup gives way to such a step: it is cancelled, and
//! begins anew once the VM is at rest. It does not give way to a step that has failed before, or it might never end.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use hostler_api::wire::{JobProgress, JobResult, JobStatus, State};
use hostler_drivers::vm::{Mark, Operation, RunState};
use hostler_drivers::{Fault, FaultKind};
use hostler_model::assigned::{Share, Volume};
use hostler_model::jobs::{Job, VmBackup, Work};
use hostler_model::kinds::{Firmware, Image};
use hostler_model::value::{ByteSize, Id, Name};
use serde::{Deserialize, Serialize};

use super::{Action, Blocker, Planner};

/// How many restores run at once. The scheduler limits the other jobs.
const RESTORES: usize = 2;
/// How soon the restore of a new volume is tried again, if its cause may pass.
const RETRY: Duration = Duration::from_secs(60);

/// A backup that cannot begin for this long fails, since it keeps others from their turn.
const PATIENCE: Duration = Duration::from_secs(10 * 60);

/// A job, with what its worker has to know of the node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub job: Job,
    pub shares: Vec<Share>,
    /// The volumes of the VM to back up, each with whether its domain has it open.
    pub volumes: Vec<(Volume, bool)>,
    /// The mark of that domain.
    pub mark: Option<Mark>,
    /// The VM's folder, and the volume beside which it keeps its firmware state, if it is a UEFI guest.
    pub firmware: Option<(PathBuf, Option<Id>)>,
    /// The volumes whose places those of a restore will take.
    pub replaced: Vec<Volume>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Worker {
    /// It may be on its way out. It holds these subjects until nothing of it is left.
    Running {
        holds: Vec<Id>,
        progress: JobProgress,
    },
    Ended {
        result: Result<Box<JobResult>, Fault>,
        at: Instant,
    },
}

/// The subject of the steps on a file that is not that of an assigned volume, whose id another volume may have.
pub(super) fn file_subject(volume: &Volume) -> Id {
    Id::from_random(volume.creation.0.into())
}

impl Order {
    pub fn of(job: Job) -> Self {
        Self {
            job,
            shares: Vec::new(),
            volumes: Vec::new(),
            mark: None,
            firmware: None,
            replaced: Vec::new(),
        }
    }

    pub fn holds(&self) -> Vec<Id> {
        match &self.job.work {
            Work::BackUp(backup) => {
                self.volumes.iter().map(|(volume, _)| volume.id).chain([backup.vm]).collect()
            }
            Work::Restore { disks, .. } => {
                let new =
                    disks.iter().filter(|(_, volume)| is_new_volume(volume)).map(|(_, volume)| volume.id);
                disks.iter().map(|(_, volume)| file_subject(volume)).chain(new).collect()
            }
            _ => Vec::new(),
        }
    }
}

/// Whether a restore makes an assigned volume, and not a file that is to replace one.
fn is_new_volume(target: &Volume) -> bool {
    matches!(target.image, Some(Image::Backup(_)))
}

/// How an action stands to a worker that holds its subject.
#[derive(PartialEq, PartialOrd, Eq, Ord)]
enum Clash {
    None,
    /// It ends the domain, which must never wait.
    Cancels,
    Waits,
}

fn clash(action: &Action) -> Clash {
    match action {
        Action::Operate { operation, .. } => match operation {
            Operation::PressPower | Operation::Destroy => Clash::Cancels,
            Operation::Pause
            | Operation::Resume
            | Operation::Release
            | Operation::Plug(_)
            | Operation::Unplug(_)
            | Operation::LimitDisk { .. }
            | Operation::ChangeCdrom { .. }
            | Operation::EndMirror(_)
            | Operation::AddVcpus(_)
            | Operation::AddMemory(_) => Clash::None,
            Operation::Recover { .. }
            | Operation::Attach(_)
            | Operation::Detach(_)
            | Operation::GrowDisk { .. } => Clash::Waits,
        },
        Action::Start(_)
        | Action::Create(..)
        | Action::Copy(_)
        | Action::MoveDisk(_)
        | Action::CopyDomain(_)
        | Action::TakeDomain(_)
        | Action::GiveDomainBack(_)
        | Action::Grow(..)
        | Action::Erase(..)
        | Action::Snapshot(_)
        | Action::Transfer(_) => Clash::Waits,
        Action::Forget { .. }
        | Action::Reserve(..)
        | Action::Mount(_)
        | Action::MakeFolder(_)
        | Action::RemoveFolder(_)
        | Action::Claim(..)
        | Action::CommitTpm(..)
        | Action::Record(..)
        | Action::DropLedgerEntry(_)
        | Action::NotifyHandover(_) => Clash::None,
        Action::InOrder(parts) => parts.iter().map(clash).max().unwrap_or(Clash::None),
    }
}

impl<'a> Planner<'a> {
    fn holder_of(&self, subject: Id) -> Option<Id> {
        let holds_it =
            |worker: &Worker| matches!(worker, Worker::Running { holds, .. } if holds.contains(&subject));
        self.observed.workers.iter().find(|(_, worker)| holds_it(worker)).map(|(job, _)| *job)
    }

    /// Whether a worker holds the subject. With `cancel`, that worker is told to end.
    pub(super) fn await_worker(&mut self, subject: Id, cancel: bool) -> Result<(), Blocker> {
        let Some(job) = self.holder_of(subject) else { return Ok(()) };
        self.lookup.cancelled.extend(cancel.then_some(job));
        Err(Blocker::Waiting("waiting for its backup to end".to_owned()))
    }

    /// Whether the action has to wait for a worker.
    pub(super) fn must_await_worker(&mut self, subject: Id, action: &Action, has_failed: bool) -> bool {
        match clash(action) {
            Clash::None => false,
            Clash::Cancels => {
                let vm = action
                    .parts()
                    .iter()
                    .find_map(|part| if let Action::Operate { vm, .. } = part { Some(*vm) } else { None });
                drop(self.await_worker(vm.unwrap_or(subject), true));
                false
            }
            Clash::Waits => {
                // A paused guest cannot wait, whatever has failed before.
                let is_urgent =
                    matches!(action, Action::Operate { operation: Operation::Recover { .. }, .. });
                self.await_worker(subject, is_urgent || !has_failed).is_err()
            }
        }
    }

    pub(super) fn jobs(&mut self) {
        let is_restore = |job: &Job| matches!(job.work, Work::Restore { .. });
        let is_running =
            |job: &&Job| matches!(self.observed.workers.get(&job.id), Some(Worker::Running { .. }));
        let mut restores = self.desired.jobs.iter().filter(is_running).filter(|job| is_restore(job)).count();
        for job in &self.desired.jobs {
            let waiting = |doing: String| JobStatus::Working(JobProgress { doing, ..JobProgress::default() });
            let status = match self.observed.workers.get(&job.id) {
                Some(_) if self.lookup.cancelled.contains(&job.id) => {
                    waiting("giving way to other work on the VM".to_owned())
                }
                Some(Worker::Ended { result: Err(fault), at }) if self.is_due_again(job, fault, *at) => {
                    self.wake_at(self.now);
                    waiting(String::new())
                }
                // The scheduler has taken the job back and given it again, and the worker was that of the earlier try.
                Some(Worker::Ended { result: Ok(result), .. })
                    if !self.targets_of(job).all(|target| result.made.contains(&target.creation)) =>
                {
                    self.wake_at(self.now);
                    waiting(String::new())
                }
                Some(worker) => {
                    self.plan.workers.insert(job.id, None);
                    self.status_of_worker(job, worker)
                }
                None if is_restore(job) && restores >= RESTORES => {
                    waiting("waiting for other restores".to_owned())
                }
                None => match self.order(job) {
                    Ok(order) => {
                        restores += usize::from(is_restore(job));
                        self.plan.workers.insert(job.id, Some(order));
                        waiting(String::new())
                    }
                    Err(Blocker::Fault(fault)) if fault.is_lasting() => JobStatus::Failed(fault.message),
                    Err(blocker) if self.has_waited_too_long(job) => JobStatus::Failed(format!(
                        "it could not begin for ten minutes: {}",
                        blocker.message()
                    )),
                    Err(blocker) => waiting(blocker.message()),
                },
            };
            self.plan.jobs.insert(job.id, status);
        }
    }

    fn has_waited_too_long(&mut self, job: &Job) -> bool {
        if !matches!(job.work, Work::BackUp(_)) {
            return false;
        }
        let since = self.observed.blocked_jobs.get(&job.id).copied().unwrap_or(self.now);
        self.plan.blocked_jobs.insert(job.id, since);
        self.has_passed(since + PATIENCE)
    }

    fn status_of_worker(&self, job: &Job, worker: &Worker) -> JobStatus {
        match worker {
            Worker::Running { progress, .. } => JobStatus::Working(progress.clone()),
            Worker::Ended { result: Ok(result), .. } => JobStatus::Succeeded(result.clone()),
            Worker::Ended { result: Err(_), .. }
                if self.targets_of(job).any(|volume| self.room_in_reach(volume).is_some()) =>
            {
                JobStatus::Working(JobProgress {
                    doing: "waiting for room that the trash takes".to_owned(),
                    ..JobProgress::default()
                })
            }
            Worker::Ended { result: Err(fault), .. } => JobStatus::Failed(fault.message.clone()),
        }
    }

    /// The files that a job makes.
    pub(super) fn targets_of<'j>(&self, job: &'j Job) -> impl Iterator<Item = &'j Volume> + use<'j> {
        let disks: &[(Name, Volume)] = if let Work::Restore { disks, .. } = &job.work { disks } else { &[] };
        disks.iter().map(|(_, volume)| volume)
    }

    /// The restore that makes a file, and its worker.
    fn restore_of(&self, volume: &Volume) -> Option<(&'a Job, Option<&'a Worker>)> {
        let makes_it = |job: &&Job| self.targets_of(job).any(|target| target.creation == volume.creation);
        self.desired.jobs.iter().find(makes_it).map(|job| (job, self.observed.workers.get(&job.id)))
    }

    /// Why the last try at restoring a file has failed.
    pub(super) fn restore_fault(&self, volume: &Volume) -> Option<&'a Fault> {
        if let Some(Worker::Ended { result: Err(fault), .. }) = self.restore_of(volume)?.1 {
            Some(fault)
        } else {
            None
        }
    }

    /// A restore is tried again once it has the room that it lacked. Nobody takes back that of a new volume when it
    /// fails, so that is also tried again after a while.
    fn is_due_again(&mut self, job: &Job, fault: &Fault, ended: Instant) -> bool {
        match fault.kind {
            FaultKind::NeedsRoom(needs) => {
                let has_room = |volume| self.room_of(volume).is_some_and(|room| room >= needs);
                self.targets_of(job).all(has_room) && self.has_passed(ended + Duration::from_secs(1))
            }
            FaultKind::Passing | FaultKind::Locked => {
                self.targets_of(job).any(is_new_volume) && self.has_passed(ended + RETRY)
            }
            FaultKind::Lasting => false,
        }
    }

    fn has_passed(&mut self, time: Instant) -> bool {
        if time > self.now {
            self.wake_at(time);
        }
        time <= self.now
    }

    /// Why a volume that is made from a backup is not there yet.
    pub(super) fn await_restore(&self, volume: &Volume, repository: &Name) -> Blocker {
        match self.restore_of(volume) {
            None => Fault::lasting(format!("there is no repository \"{repository}\"; apply it")).into(),
            Some((_, Some(Worker::Running { progress, .. }))) if progress.total > 0 => {
                Blocker::Waiting(format!(
                    "restoring: {} of {}",
                    ByteSize(progress.done).human(),
                    ByteSize(progress.total).human()
                ))
            }
            Some((_, Some(Worker::Running { progress, .. }))) => Blocker::Waiting(progress.doing.clone()),
            Some((_, Some(Worker::Ended { result: Err(fault), .. })))
                if self.room_in_reach(volume).is_none() =>
            {
                Fault::lasting(fault).into()
            }
            Some(_) => Blocker::quietly(),
        }
    }

    fn order(&self, job: &Job) -> Result<Order, Blocker> {
        if self.observed.cut_off_since.is_some() {
            return Err(Blocker::Waiting("asking the scheduler".to_owned()));
        }
        let mut order = Order { shares: self.desired.assignment.shares.clone(), ..Order::of(job.clone()) };
        if let Work::BackUp(backup) = &job.work {
            self.add_vm(backup, &mut order)?;
        }
        for volume in self.targets_of(job) {
            self.check_pool_of(volume)?;
            let old = self.lookup.volumes.get(&volume.id).filter(|old| old.creation != volume.creation);
            order.replaced.extend(old.copied().cloned());
            // After a crash, the node would not know that it has the file.
            if !self.observed.is_stored {
                return Err(Blocker::unstored());
            }
        }
        let is_taken = |subject: &Id| self.is_busy(*subject) || self.holder_of(*subject).is_some();
        if order.holds().iter().any(is_taken) { Err(Blocker::quietly()) } else { Ok(order) }
    }

    fn add_vm(&self, backup: &VmBackup, order: &mut Order) -> Result<(), Blocker> {
        let unsettled = || Blocker::Waiting("waiting until the VM runs or has stopped".to_owned());
        let vm = self
            .lookup
            .vms
            .get(&backup.vm)
            .filter(|_| !self.desired.is_moving(backup.vm))
            .ok_or_else(unsettled)?;
        let domain = self.own_domain(self.hypervisor()?, vm);
        let is_at_rest = match (self.plan.statuses.get(&vm.id).map(|status| status.state), domain) {
            (Some(State::Running | State::Paused), Some((domain, _))) => {
                matches!(domain.state, RunState::Running | RunState::Paused)
            }
            (Some(State::Stopped | State::Failed), None) => true,
            _ => false,
        };
        for disk in &vm.disks {
            let volume = self.lookup.volumes.get(&disk.volume).ok_or_else(unsettled)?;
            let what = format!("volume \"{}\"", volume.name);
            let source = match self.disks.get(&volume.id) {
                Some(Err(Blocker::Fault(fault))) => return Err(fault.of(what).into()),
                Some(Ok((source, _))) if volume.task.is_none() => source,
                _ => return Err(Blocker::Waiting(format!("waiting for {what}"))),
            };
            let holder = self.holder(source)?;
            if let Some(other) = holder.filter(|holder| holder.id != vm.id) {
                return Err(self.in_use(other, Some(source)));
            }
            order.volumes.push(((*volume).clone(), holder.is_some()));
        }
        order.mark = domain.map(|(_, mark)| mark);
        order.firmware = (vm.hardware.firmware == Firmware::Uefi)
            .then(|| (self.setup.folders.of_vm(vm), vm.firmware_volume));
        if is_at_rest { Ok(()) } else { Err(unsettled()) }
    }
}
