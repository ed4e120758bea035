//! What follows from the end of a job.

use hostler_api::wire::{BackupView, JobResult, JobStatus, Report};
use hostler_model::jobs::Choice;
use hostler_model::kinds::Kind;
use hostler_model::problem::list;
use hostler_model::value::{ByteSize, Id};

use super::dispatch::dispatch;
use super::order::new_job;
use super::replace::{discard_disks, swap_disks};
use crate::clock::Timestamp;
use crate::context::Context;
use crate::kinds::LastBackup;
use crate::records::{EventEntry, Job, JobEnd, JobWork, Key, Records};

/// A policy's backup that fails is tried again after each of these many seconds.
const RETRY_AFTER: [u64; 3] = [60, 10 * 60, 60 * 60];
/// The first and the longest pause before a repository is opened again.
const REOPEN_AFTER: (u64, u64) = (5, 5 * 60);
/// How soon a prune is tried again, and how soon one clears away what a failed backup has written.
const PRUNE_AFTER: u64 = 60 * 60;
/// The most damaged backups that a repository's record lists.
const DAMAGED_LISTED: usize = 1_000;

/// What a project is told in place of a repository's own error, which names its location.
pub const UNREADABLE: &str = "the repository cannot be read; an admin can see why";

/// Whether a job is that of a project which has only been granted the repository.
fn is_of_a_guest(records: &Records, job: &Job) -> bool {
    records.project_of_job(job).is_some_and(|project| !project.is_default())
}

pub fn follow_jobs(records: &mut Records, node: Id, report: &Report, context: &mut Context<'_>) {
    let mark = records.mark();
    for (id, status) in &report.jobs {
        let Some(job) = records.job(*id).filter(|job| job.node == Some(node) && job.end.is_none()) else {
            continue;
        };
        match status {
            JobStatus::Working(_) => {}
            JobStatus::Succeeded(result) if is_of_an_earlier_try(job, result) => {}
            JobStatus::Succeeded(result) => succeed(records, &job.clone(), result, context),
            JobStatus::Failed(why) => {
                fail(records, &job.clone(), format!("on {}: {why}", records.node_name(node)), context)
            }
        }
    }
    if records.mark() > mark {
        dispatch(records, context);
    }
}

/// The files of a restore that was taken back are being erased, and must never take the place of a VM's disks.
fn is_of_an_earlier_try(job: &Job, result: &JobResult) -> bool {
    let JobWork::Replace(replacement) = &job.work else { return false };
    !replacement.disks.iter().all(|disk| result.made.contains(&disk.volume.creation))
}

/// Records how a job has ended, for whoever waits for it.
pub(super) fn end(
    records: &mut Records,
    job: &Job,
    outcome: Result<String, String>,
    backup: Option<BackupView>,
    now: Timestamp,
) {
    if outcome.is_err() {
        discard_disks(records, job, now);
    }
    if outcome.is_err() && job.node.is_some() && matches!(job.work, JobWork::BackUp { .. } | JobWork::Prune) {
        records.edit_repository(job.repository, |state| {
            state.prune_at = state.prune_at.or(Some(now + PRUNE_AFTER))
        });
    }
    if !job.is_by_hand {
        return records.remove(Key::Job(job.id));
    }
    let end =
        JobEnd { at: now, has_failed: outcome.is_err(), message: outcome.unwrap_or_else(|why| why), backup };
    records.put(Job { end: Some(end), ..job.clone() });
}

fn tell(records: &mut Records, job: &Job, action: &str, message: &str, now: Timestamp) {
    let actor = records.all(job.policy).next().map_or_else(|| "scheduler".to_owned(), |policy| policy.path());
    let object = (records.project_of_job(job).cloned().unwrap_or_default(), records.path_of_subject(job));
    records.note(now, &actor, EventEntry::by_project(action, [object], message));
}

pub(super) fn fail(records: &mut Records, job: &Job, why: String, context: &mut Context<'_>) {
    let now = context.now;
    let repository = records.resource(job.repository).filter(|_| is_of_a_guest(records, job));
    let why = match repository.and_then(|own| Some((own, own.repository()?.0))) {
        Some((own, spec)) => why.replace(&spec.place.to_string(), &own.to_string()),
        None => why,
    };
    end(records, job, Err(why.clone()), None, now);
    let is_gone = records.resource(job.subject()).is_none_or(|subject| subject.deleting);
    if is_gone || records.resource(job.repository).is_none() {
        return;
    }
    match &job.work {
        JobWork::Open { .. } => return fail_to_open(records, job, &why, context),
        JobWork::BackUp { vm } => {
            records.edit_vm(*vm, |_, state| {
                state.backups.entry(job.repository).or_default().failure = Some(why.clone())
            });
        }
        JobWork::BackUpCluster | JobWork::Verify(_) | JobWork::Retain | JobWork::Prune => {
            let trouble = format!("its last job to {} has failed: {why}", job.action());
            records.edit_repository(job.repository, |state| state.trouble = Some(trouble));
        }
        JobWork::Replace(_) | JobWork::Delete { .. } => {}
    }
    tell(records, job, &format!("{}-failed", job.action()), &why, now);
    if let Some(pause) = RETRY_AFTER.get(job.failures as usize).filter(|_| job.policy.is_some()) {
        let again = new_job(records, job.repository, job.work.clone(), context);
        records.put(Job { policy: job.policy, failures: job.failures + 1, not_before: now + pause, ..again });
    }
}

/// Every job that waits for the repository fails with it.
fn fail_to_open(records: &mut Records, job: &Job, why: &str, context: &mut Context<'_>) {
    let now = context.now;
    let mut is_news = false;
    records.edit_repository(job.repository, |state| {
        is_news = state.failure.replace(why.to_owned()).is_none();
        state.retry_at = now + (REOPEN_AFTER.0 << state.failures.min(16)).min(REOPEN_AFTER.1);
        state.failures += 1;
    });
    if is_news {
        tell(records, job, "failed", why, now);
    }
    let waiting =
        records.queued_jobs().filter(|other| other.repository == job.repository && other.not_before <= now);
    for other in
        waiting.filter(|other| !matches!(other.work, JobWork::Open { .. })).cloned().collect::<Vec<_>>()
    {
        let why = if is_of_a_guest(records, &other) { UNREADABLE } else { why };
        fail(records, &other, why.to_owned(), context);
    }
}

fn succeed(records: &mut Records, job: &Job, result: &JobResult, context: &mut Context<'_>) {
    let now = context.now;
    records.edit_repository(job.repository, |state| state.last_node = job.node);
    let backup = result.backups.first();
    let (action, outcome) = match &job.work {
        JobWork::Open { .. } => {
            records.edit_repository(job.repository, |state| {
                state.restic_id = Some(result.restic_id.clone());
                state.is_open = true;
                state.failure = None;
                state.failures = 0;
            });
            ("ready", Ok(String::new()))
        }
        JobWork::BackUp { .. } | JobWork::BackUpCluster => {
            let Some(backup) = backup else {
                return fail(records, job, "its node has named no backup".to_owned(), context);
            };
            ("backed-up", Ok(note_backup(records, job, backup, now)))
        }
        JobWork::Replace(replacement) => match swap_disks(records, job, replacement, now) {
            Ok(message) => ("restored", Ok(message)),
            Err(why) => return fail(records, job, why, context),
        },
        JobWork::Verify(choice) => {
            let outcome = note_verification(records, job, choice, result, now);
            (if outcome.is_ok() { "verified" } else { "verify-failed" }, outcome)
        }
        JobWork::Delete { .. } | JobWork::Retain if result.deleted.is_empty() => {
            return end(records, job, Ok(String::new()), None, now);
        }
        JobWork::Delete { .. } | JobWork::Retain | JobWork::Prune => {
            ("pruned", Ok(note_deletion(records, job, result, now)))
        }
    };
    let (Ok(message) | Err(message)) = &outcome;
    tell(records, job, action, message, now);
    end(records, job, outcome, backup.cloned(), now);
}

fn note_backup(records: &mut Records, job: &Job, backup: &BackupView, now: Timestamp) -> String {
    let created_at = humantime::parse_rfc3339(&backup.created_at)
        .ok()
        .and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
    let last = LastBackup {
        id: backup.id.clone(),
        created_at: created_at.map_or(now, |time| time.as_secs().min(now)),
    };
    if let Some(vm) = job.vm() {
        let known: Vec<_> = records.of_kind(Kind::Repository).map(|repository| repository.id).collect();
        records.edit_vm(vm, |_, state| {
            state.backups.retain(|repository, _| known.contains(repository));
            state
                .backups
                .insert(job.repository, crate::kinds::BackupState { last: Some(last), failure: None });
        });
    }
    if let Some(policy) = job.policy {
        records.edit_policy(policy, |state| state.is_retention_due = true);
    }
    let (read, stored) = (ByteSize(backup.read_bytes).human(), ByteSize(backup.stored_bytes).human());
    format!("backup {:.8} in repository \"{}\": read {read}, stored {stored}", backup.id, backup.repository)
}

fn note_verification(
    records: &mut Records,
    job: &Job,
    choice: &Choice,
    result: &JobResult,
    now: Timestamp,
) -> Result<String, String> {
    let ends_trouble = !is_of_a_guest(records, job);
    records.edit_repository(job.repository, |state| {
        if *choice == Choice::default() {
            state.verified_at = Some(now);
            state.damaged.clear();
        } else if let Some(start) = choice.backup.as_ref().filter(|_| result.verified > 0) {
            state.damaged.retain(|id| !id.starts_with(start));
        }
        let room = DAMAGED_LISTED.saturating_sub(state.damaged.len());
        state.damaged.extend(result.damaged.iter().take(room).map(|(id, _)| format!("{id:.64}")));
        state.trouble.take_if(|_| ends_trouble);
    });
    let Some((_, why)) = result.damaged.first() else {
        return Ok(format!("every block is whole; backups read: {}", result.verified));
    };
    let ids = list(result.damaged.iter().map(|(id, _)| format!("{id:.8}")));
    Err(format!("{} of {} backups are damaged ({ids}): {why:.500}", result.damaged.len(), result.verified))
}

fn note_deletion(records: &mut Records, job: &Job, result: &JobResult, now: Timestamp) -> String {
    let (repository, ends_trouble) = (job.repository, !is_of_a_guest(records, job));
    let failure = result
        .prune_failure
        .as_ref()
        .map(|why| format!("their room is freed later, since the prune has failed: {why}"));
    records.edit_repository(repository, |state| {
        state.damaged.retain(|id| !result.deleted.contains(id));
        state.prune_at = failure.is_some().then_some(now + PRUNE_AFTER);
        state.trouble.take_if(|_| ends_trouble);
    });
    let was_deleted = |last: &LastBackup| result.deleted.contains(&last.id);
    let bereft = records.of_kind(Kind::Vm).filter(|vm| {
        vm.vm_state().and_then(|state| state.backups.get(&repository)?.last.as_ref()).is_some_and(was_deleted)
    });
    for vm in bereft.map(|vm| vm.id).collect::<Vec<_>>() {
        records.edit_vm(vm, |_, state| state.backups.entry(repository).or_default().last = None);
    }
    let deleted = (!result.deleted.is_empty())
        .then(|| format!("deleted the backups {}", list(result.deleted.iter().map(|id| format!("{id:.8}")))));
    Vec::from_iter(deleted.into_iter().chain(failure)).join("; ")
}
