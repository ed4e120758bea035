//! Takes the steps in order, with their retries and their journal.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use hostler_model::document::text_of;
use hostler_model::problem::{Problem, quote};
use serde_json::{Map, Value};

use super::action::{Action, Ready};
use super::capture::Query;
use super::journal::{Entry, Journal};
use super::reply::{Reply, TryFailure};
use super::steps::{Runbook, Step};
use super::value::{Scope, Setting, Tree};
use hostler_client::Frontend;
use hostler_client::error::bad_input;
use hostler_client::mask::{self, one_line};

const EVERY: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(5 * 60);

type Yield = Map<String, Value>;

pub struct RunOptions {
    /// Where `once` steps are recorded. The default is beside the runbook.
    pub journal: Option<PathBuf>,
    /// The `once` steps to run again.
    pub redo: Vec<String>,
}

/// Returns the outputs. Once a step has begun, no failure counts as bad input.
pub async fn run(
    runbook: &Runbook,
    file: &Path,
    mut scope: Scope,
    options: &RunOptions,
    frontend: &dyn Frontend,
) -> Result<Yield> {
    if runbook.steps.iter().any(|step| matches!(step.action, Action::Apply(_))) {
        hostler_client::connect()?;
    }
    let mut journal = open_journal(runbook, file, options)?;
    let located = |problem: Problem| {
        format!("{problem}{}", problem.at.map(|at| format!("\n{}", runbook.place(at))).unwrap_or_default())
    };
    for (step, number) in runbook.steps.iter().zip(1..) {
        let failed = |why: String| anyhow!("step {} failed: {why}", step.id);
        let task = Task::new(step, runbook, &scope, frontend).map_err(|problem| failed(located(problem)))?;
        let done = task
            .run(
                &format!("[{number}/{}] {}", runbook.steps.len(), step.id),
                journal.as_mut().filter(|_| step.once),
            )
            .await;
        scope.add(&step.id, done.map_err(|error| failed(format!("{error:#}\n{}", runbook.place(step.at))))?);
    }
    let output = |(name, tree): &(String, Tree)| {
        Ok((
            name.clone(),
            tree.value(&scope).map_err(|problem| {
                anyhow!("the steps are done, but output `{name}` failed: {}", located(problem))
            })?,
        ))
    };
    runbook.outputs.iter().map(output).collect()
}

fn open_journal(runbook: &Runbook, file: &Path, options: &RunOptions) -> Result<Option<Journal>> {
    let once: Vec<_> = runbook.steps.iter().filter(|step| step.once).map(|step| step.id.as_str()).collect();
    if let Some(wrong) = options.redo.iter().find(|id| !once.contains(&id.as_str())) {
        return Err(bad_input(format!(
            "there is no `once` step {} to redo; {}",
            quote(wrong),
            hostler_model::problem::suggest(wrong, &once)
        )));
    }
    if once.is_empty() {
        return Ok(None);
    }
    let path = match &options.journal {
        Some(path) => path.clone(),
        None if file.is_file() => Journal::beside(file),
        None => return Err(bad_input("this runbook is no file, so its `once` steps need --journal")),
    };
    let mut journal = Journal::open(path)?;
    for id in once {
        if options.redo.iter().any(|redo| redo == id) {
            journal.set(id, None)?;
        } else if journal.get(id).is_some_and(|entry| entry.reply.is_none()) {
            bail!(
                "step {id} was cut off in an earlier run, so it may have taken effect; undo it if so, and run again with `--redo {id}`"
            );
        }
    }
    Ok(Some(journal))
}

/// A step with all its values filled in.
struct Task<'a> {
    id: &'a str,
    ready: Ready,
    queries: Vec<Query<'a>>,
    until: Vec<(&'a str, Value)>,
    /// The pause between tries, and the time for all of them.
    retry: Option<(Duration, Duration)>,
    frontend: &'a dyn Frontend,
}

impl<'a> Task<'a> {
    fn new(
        step: &'a Step,
        runbook: &Runbook,
        scope: &Scope,
        frontend: &'a dyn Frontend,
    ) -> Result<Self, Problem> {
        let queries =
            step.captures.iter().map(|capture| capture.query(Some(scope))).collect::<Result<_, _>>()?;
        let mut task = Self {
            id: &step.id,
            ready: step.action.prepare(&runbook.folder, scope)?,
            queries,
            until: Vec::new(),
            retry: None,
            frontend,
        };
        if let Some(retry) = &step.retry {
            task.retry = Some((
                Setting::get_or(retry.every.as_ref(), scope, EVERY)?,
                Setting::get_or(retry.timeout.as_ref(), scope, TIMEOUT)?,
            ));
            task.until = retry
                .until
                .iter()
                .map(|(name, wanted)| Ok((name.as_str(), wanted.exact(scope)?)))
                .collect::<Result<_, Problem>>()?;
        }
        Ok(task)
    }

    fn has_secrets(&self) -> bool {
        self.queries.iter().any(|query| query.capture.is_secret)
    }

    async fn run(&self, title: &str, mut journal: Option<&mut Journal>) -> Result<Yield> {
        let (target, id) = (self.ready.target(), self.id);
        if let Some(Entry { target: earlier, reply: Some(reply) }) =
            journal.as_ref().and_then(|journal| journal.get(id))
        {
            self.frontend.say(&format!("{title}: done in an earlier run"));
            if *earlier != mask::text(&target) {
                self.frontend.say(&one_line(&format!(
                    "warning: that was `{earlier}`, and now it is `{target}`; `--redo {id}` runs it again"
                )));
            }
            return self.capture(reply).map_err(|why| anyhow!("{why}{}", self.show(reply, true)));
        }
        self.frontend.say(&format!("{title}: {}", one_line(&target)));
        let mut record = |entry: Option<Option<&Reply>>| {
            let entry = entry.map(|reply| Entry { target: mask::text(&target), reply: reply.cloned() });
            journal
                .as_mut()
                .map(|journal| journal.set(id, entry))
                .transpose()
                .map(|recorded| recorded.is_some())
        };
        let began = Instant::now();
        let mut last = String::new();
        let left = || self.retry.map(|(_, timeout)| timeout.saturating_sub(began.elapsed()));
        loop {
            let is_once = record(self.ready.is_risky().then_some(None))?;
            let (why, shown, is_final) = match self.ready.act(left(), self.has_secrets(), self.frontend).await
            {
                Ok(reply) => {
                    let found =
                        self.capture(&reply).and_then(|yielded| self.is_awaited(&yielded).map(|()| yielded));
                    // The reply is recorded even if a capture fails, so that mending the capture does not repeat the
                    // step.
                    record(Some(Some(&reply)))?;
                    match found {
                        Ok(yielded) => return Ok(yielded),
                        Err(why) => (why, self.show(&reply, true), is_once),
                    }
                }
                Err(TryFailure { why, reply, is_unclear }) => {
                    let shown = reply
                        .map(|reply| self.show(&reply, self.ready.shows_itself() || reply.status < 300))
                        .unwrap_or_default();
                    if is_once && is_unclear {
                        (
                            format!(
                                "{why}; it may have taken effect, so it runs again only with `--redo {id}`"
                            ),
                            shown,
                            true,
                        )
                    } else {
                        record(None).map(|_| (why, shown, false))?
                    }
                }
            };
            let Some(((every, timeout), left)) = self.retry.zip(left()).filter(|_| !is_final) else {
                bail!("{why}{shown}")
            };
            if left <= every {
                bail!(
                    "it timed out after {} of tries; in the last, {why}{shown}",
                    humantime::format_duration(timeout)
                );
            }
            if last != why {
                self.frontend.say(&format!(
                    "{title}: {}; trying again every {}",
                    one_line(&why),
                    humantime::format_duration(every)
                ));
                last = why;
            }
            tokio::time::sleep(every).await;
        }
    }

    /// Masks each secret that can be found. Returns whether that is all of them.
    fn hide_secrets(&self, reply: &Reply) -> bool {
        let secrets = self.queries.iter().filter(|query| query.capture.is_secret);
        let found = secrets.map(|query| {
            query.find(reply).ok().filter(|secret| secret.as_array().is_none_or(|all| !all.is_empty()))
        });
        found.inspect(|secret| secret.iter().for_each(mask::hide)).filter(Option::is_none).count() == 0
    }

    fn capture(&self, reply: &Reply) -> Result<Yield, String> {
        self.hide_secrets(reply);
        let find = |query: &Query<'_>| {
            let name = &query.capture.name;
            query
                .find(reply)
                .map(|value| (name.clone(), value))
                .map_err(|why| format!("cannot capture `{name}`: {why}"))
        };
        self.ready.yielded(reply).into_iter().map(Ok).chain(self.queries.iter().map(find)).collect()
    }

    /// Scalars are compared as text, since XML and headers have no numbers. A list allows any of its items.
    fn is_awaited(&self, yielded: &Yield) -> Result<(), String> {
        self.until.iter().try_for_each(|(name, wanted)| {
            let found = yielded.get(*name).unwrap_or(&Value::Null);
            let mut choices = wanted.as_array().into_iter().flatten().chain([wanted]);
            if choices.any(|choice| choice == found || text_of(choice) == text_of(found).trim()) {
                return Ok(());
            }
            let shown = |value| quote(&mask::text(&text_of(value)));
            Err(format!("`{name}` is {}, and not {}", shown(found), shown(wanted)))
        })
    }

    /// Any reply but an error status may hold the secret in some other place than its capture looks.
    fn show(&self, reply: &Reply, may_hold_it: bool) -> String {
        if !self.hide_secrets(reply) && may_hold_it {
            let errors = Reply { errors: reply.errors.clone(), ..Reply::default() }.excerpt();
            return format!(
                "\n  The {} bytes that came back are not shown, since they may hold a secret.{errors}",
                reply.body.len()
            );
        }
        if self.ready.shows_itself() && !self.has_secrets() { String::new() } else { reply.excerpt() }
    }
}
