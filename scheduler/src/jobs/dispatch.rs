//! Gives queued jobs to nodes within the limits, and takes back those that cannot go on where they are.

use hostler_model::capability::Capability;
use hostler_model::kinds::{Place, ShareSource};
use hostler_model::node::Condition;
use hostler_model::value::Id;

use super::follow::fail;
use super::replace::discard_disks;
use crate::context::Context;
use crate::records::{Job, JobWork, Key, Node, Records};

/// Why a job has no node. Each text follows "since".
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    /// Its turn will come.
    Turn(&'static str),
    /// It waits for something that may take for ever.
    Stuck(&'static str),
    /// It fails.
    Never(&'static str),
    /// It is dropped, since what has asked for it has changed.
    Outdated,
}

fn is_able(node: &Node) -> bool {
    let needed = [Capability::Backups, Capability::Projects];
    node.condition == Condition::Ready && needed.iter().all(|own| node.facts.capabilities.contains(*own))
}

/// A node for work that is on no VM. While a repository fails to open, each try is on another node. That does not hold
/// for a `path` that was never opened, since a node that has not mounted it would make a repository on its own disk.
pub fn node_for_repository(records: &Records, repository: Id) -> Option<&Node> {
    let (spec, state) = records.resource(repository)?.repository()?;
    let last = state.last_node.and_then(|id| records.node(id));
    if let Some(last) = last.filter(|node| is_able(node) && !node.unschedulable && state.failures == 0) {
        return Some(last);
    }
    let able: Vec<_> = records.nodes().filter(|node| is_able(node)).collect();
    let open: Vec<_> = able.iter().copied().filter(|node| !node.unschedulable).collect();
    let choice = if open.is_empty() { able } else { open };
    let may_be_made = state.restic_id.is_none() && matches!(spec.place, Place::Folder(ShareSource::Path(_)));
    let turn = if may_be_made { 0 } else { state.failures as usize };
    choice.get(turn.checked_rem(choice.len())?).copied()
}

pub(super) fn node_for_vm(records: &Records, vm: Id) -> Result<Id, Wait> {
    let vm = records.resource(vm).filter(|vm| !vm.deleting).ok_or(Wait::Never("it has been deleted"))?;
    let node = vm.node.and_then(|id| records.node(id)).ok_or(Wait::Stuck("it is not on a node yet"))?;
    if vm.in_flight.is_some() {
        Err(Wait::Turn("it is on its way to another node"))
    } else if !node.facts.capabilities.contains(Capability::Backups) {
        Err(Wait::Never("its node's agent is too old for backups"))
    } else if node.is_silent() || node.is_awaited() {
        Err(Wait::Stuck("its node is unreachable"))
    } else {
        Ok(node.id)
    }
}

/// Fails for a job that cannot be done at all any more.
fn check_wanted(records: &Records, job: &Job) -> Result<(), Wait> {
    let repository =
        records.resource(job.repository).ok_or(Wait::Never("its repository has been deleted"))?;
    let is_outdated = match job.work {
        JobWork::Open { stated } => stated != repository.changed,
        // It must never apply a `keep` that has been edited since.
        JobWork::Retain => records.all(job.policy).all(|policy| policy.changed > job.number),
        _ => job.policy.is_some_and(|policy| records.resource(policy).is_none()),
    };
    if is_outdated { Err(Wait::Outdated) } else { Ok(()) }
}

/// The node that a queued job would be given to now.
pub fn why_queued(records: &Records, job: &Job) -> Result<Id, Wait> {
    check_wanted(records, job)?;
    let limits = records.settings().backups;
    let is_full = |holder, limit: std::num::NonZeroU32| {
        job.is_limited()
            && records.given_jobs_of(holder).filter(|other| other.is_limited()).count()
                >= limit.get() as usize
    };
    let of_vm = job.vm().map(|vm| node_for_vm(records, vm)).transpose()?;
    let is_open =
        records.all([job.repository]).filter_map(|own| own.repository()).all(|(_, state)| state.is_open);
    if !is_open && !matches!(job.work, JobWork::Open { .. }) {
        return Err(Wait::Turn("its repository has not been opened yet"));
    }
    if is_full(job.repository, limits.per_repository) {
        return Err(Wait::Turn("its repository is busy with other jobs"));
    }
    let node = of_vm.or_else(|| Some(node_for_repository(records, job.repository)?.id));
    let node = node.ok_or(Wait::Stuck("no node that can work in a repository is Ready"))?;
    if job.vm().is_some_and(|vm| records.open_jobs_of(vm).any(|other| other.node.is_some())) {
        Err(Wait::Turn("the VM is busy with another job"))
    } else if is_full(node, limits.per_node) {
        Err(Wait::Turn("its node is busy with other jobs"))
    } else {
        Ok(node)
    }
}

pub(super) fn dispatch(records: &mut Records, context: &mut Context<'_>) {
    let due = records.queued_jobs().filter(|job| job.not_before <= context.now);
    for id in due.map(|job| job.id).collect::<Vec<_>>() {
        let Some(job) = records.job(id) else { continue };
        match why_queued(records, job) {
            Ok(node) => records.put(Job { node: Some(node), assigned_at: context.now, ..job.clone() }),
            Err(Wait::Turn(_) | Wait::Stuck(_)) => {}
            Err(Wait::Never(why)) => fail(records, &job.clone(), why.to_owned(), context),
            Err(Wait::Outdated) => records.remove(Key::Job(id)),
        }
    }
}

/// Puts back into the queue each job whose node is no longer the one to do it. So a migration or a drain cancels a backup,
/// which is then done on the VM's new node.
pub fn take_back_jobs(records: &mut Records) {
    let may_stay = |job: &&Job| {
        let node = job.node.and_then(|id| records.node(id));
        check_wanted(records, job).is_ok()
            && match job.vm() {
                Some(vm) => node_for_vm(records, vm).ok() == job.node,
                None => node.is_some_and(|node| {
                    !node.is_silent() && (node.drain.is_none() || !has_another(records, job))
                }),
            }
    };
    for mut job in records.given_jobs().filter(|job| !may_stay(job)).cloned().collect::<Vec<_>>() {
        discard_disks(records, &job, job.assigned_at);
        // The files of the next try must not be taken for those that are being erased.
        if let JobWork::Replace(replacement) = &mut job.work {
            for disk in &mut replacement.disks {
                disk.volume.creation.0 = disk.volume.creation.0.wrapping_add(1);
            }
        }
        records.put(Job { node: None, ..job });
    }
}

fn has_another(records: &Records, job: &Job) -> bool {
    node_for_repository(records, job.repository).is_some_and(|node| node.drain.is_none())
}
