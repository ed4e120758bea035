//! Follows jobs in backup repositories until all have ended.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use hostler_api::wire::{JobPhase, JobView, Transit};
use hostler_model::value::Id;

use super::Watch;
use crate::mask::one_line;
use crate::{Client, Frontend, Row};

pub fn has_ended(job: &JobView) -> bool {
    matches!(job.phase, JobPhase::Succeeded | JobPhase::Failed)
}

/// Returns each job as it has ended, which may be in failure.
pub async fn until_ended(
    client: &Client,
    ids: &[Id],
    timeout: Option<Duration>,
    frontend: &dyn Frontend,
) -> Result<Vec<JobView>> {
    let mut watch = Watch::new(client, ids.to_vec(), timeout);
    let mut display = frontend.follow_moves();
    // The scheduler forgets a job an hour after its end, and another may take longer than that.
    let mut jobs: Vec<Option<JobView>> = vec![None; ids.len()];
    loop {
        if watch.next(|text| display.say(text)).await?.is_none() {
            bail!("timed out, and the work goes on; see `hostler backup jobs`");
        }
        for (id, known) in ids.iter().zip(&mut jobs) {
            let now = watch.jobs.iter().find(|job| job.id == *id).cloned().or(known.take().filter(has_ended));
            *known =
                Some(now.context("the scheduler has forgotten the job, as it does when it is restored")?);
        }
        if jobs.iter().flatten().all(has_ended) {
            return Ok(jobs.into_iter().flatten().collect());
        }
        display.show(&Vec::from_iter(jobs.iter().flatten().map(row)));
    }
}

fn row(job: &JobView) -> Row {
    let is_measured = job.phase == JobPhase::Running && job.total > 0;
    let transit =
        job.node.clone().filter(|_| is_measured).map(|to| Transit { to, done: job.done, total: job.total });
    let state = match job.phase {
        _ if is_measured => {
            format!("{}, {}%", job.message, u128::from(job.done) * 100 / u128::from(job.total))
        }
        JobPhase::Pending | JobPhase::Running if !job.message.is_empty() => one_line(&job.message),
        phase => format!("{phase:?}"),
    };
    Row { title: job.subject.clone(), state, transit, is_done: has_ended(job) }
}

/// Fails with the cause of each job that has failed.
pub fn check(jobs: &[JobView]) -> Result<()> {
    let failed = jobs.iter().filter(|job| job.phase == JobPhase::Failed);
    let causes: Vec<_> =
        failed.map(|job| format!("{} of {} failed: {}", job.action, job.subject, job.message)).collect();
    if causes.is_empty() { Ok(()) } else { bail!(causes.join("\n")) }
}
