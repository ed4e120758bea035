//! Follows resources through the scheduler's long poll, and through its outages.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use hostler_api::wire::{JobView, ProgressQuery, View};
use hostler_model::value::Id;

use crate::{Client, ClientError};

const RETRY: Duration = Duration::from_millis(250);
/// A busy cluster answers every poll at once, so the pause between polls grows with their cost.
const PAUSE_PER_RESOURCE: Duration = Duration::from_micros(200);

pub struct Watch<'a> {
    client: &'a Client,
    query: ProgressQuery,
    deadline: Option<Instant>,
    /// Why the scheduler does not answer.
    pub outage: Option<String>,
    /// The watched jobs, as of the last answer.
    pub jobs: Vec<JobView>,
}

impl<'a> Watch<'a> {
    pub fn new(client: &'a Client, ids: Vec<Id>, timeout: Option<Duration>) -> Self {
        let deadline = timeout.map(|timeout| Instant::now() + timeout);
        Self { client, query: ProgressQuery { ids, seen: None }, deadline, outage: None, jobs: Vec::new() }
    }

    /// What `look` finds once anything may have changed, however long that takes.
    pub async fn then<T>(
        &mut self,
        say: impl Fn(&str),
        look: impl AsyncFn() -> Result<T, ClientError>,
    ) -> Result<T> {
        loop {
            let began = Instant::now();
            self.next(&say).await?;
            let answer = look().await;
            // A busy cluster answers every poll at once.
            tokio::time::sleep(RETRY.saturating_sub(began.elapsed())).await;
            match answer {
                Err(error) if error.is_passing() => self.query.seen = None,
                answer => return Ok(answer?),
            }
        }
    }

    /// Waits until anything may have changed, and returns the watched resources that exist. `None` when time is up.
    pub async fn next(&mut self, say: impl Fn(&str)) -> Result<Option<HashMap<Id, View>>> {
        if self.query.seen.is_some() {
            tokio::time::sleep(PAUSE_PER_RESOURCE * self.query.ids.len() as u32).await;
        }
        loop {
            // Even a timeout of zero gets one look.
            let is_first = self.query.seen.is_none() && self.outage.is_none();
            let limit = self
                .deadline
                .map(|deadline| if is_first { deadline.max(Instant::now() + RETRY * 4) } else { deadline });
            let left = limit.map_or(Duration::MAX, |limit| limit.saturating_duration_since(Instant::now()));
            match tokio::time::timeout(left, self.client.progress(&self.query)).await {
                Ok(Ok(progress)) => {
                    self.query.seen = Some(progress.version);
                    self.outage = None;
                    self.jobs = progress.jobs;
                    return Ok(Some(
                        progress
                            .resources
                            .into_iter()
                            .filter_map(|view| Some((view.id.parse().ok()?, view)))
                            .collect(),
                    ));
                }
                Ok(Err(error)) if !error.is_passing() => return Err(error.into()),
                Ok(Err(error)) if !left.is_zero() => {
                    if self.outage.replace(error.to_string()).is_none() {
                        say(&format!("{error}; trying again"));
                    }
                    tokio::time::sleep(RETRY).await;
                }
                _ => return Ok(None),
            }
        }
    }
}
