//! All that can be known to be wrong before any step runs, and the plan of a runbook's requests.

use anyhow::Result;
use hostler_api::wire::{Plan, PlanOptions};
use hostler_client::{Client, ClientError, Frontend, Profile};
use hostler_model::document::{Path, Segment};
use hostler_model::limits;
use hostler_model::problem::{Problem, quote, suggest};

use super::action::{Action, Apply, PreviewedRequest};
use super::value::{Scope, Text, if_known};
use crate::steps::{Runbook, Step};

/// By the index of the step: the request of an `apply`, if it can be read yet.
pub type Requests = Vec<Option<PreviewedRequest>>;

impl Step {
    fn texts(&self) -> Vec<&Text> {
        let mut texts = self.action.texts();
        texts.extend(self.captures.iter().filter_map(|capture| capture.text()));
        if let Some(retry) = &self.retry {
            texts.extend(retry.every.iter().chain(&retry.timeout).map(|setting| &setting.text));
            texts.extend(retry.until.iter().flat_map(|(_, wanted)| wanted.texts()));
        }
        texts
    }

    fn check(&self, scope: &Scope) -> Result<(), Problem> {
        self.action.check(scope)?;
        for capture in &self.captures {
            capture.query(capture.text().is_none_or(Text::is_known).then_some(scope))?;
        }
        let mut durations = self.retry.iter().flat_map(|retry| retry.every.iter().chain(&retry.timeout));
        durations.try_for_each(|setting| if_known(&setting.text, || setting.get(scope)))
    }
}

pub fn check(runbook: &Runbook, scope: &Scope) -> Result<Requests> {
    let mut problems = Vec::new();
    let mut requests = Requests::new();
    let wrong = |texts: Vec<&Text>, requests: &Requests| {
        let each = |text: &Text| {
            text.template.references().find_map(|path| reference(runbook, scope, requests, path, text).err())
        };
        texts.into_iter().filter_map(each).collect::<Vec<_>>()
    };
    for (index, step) in runbook.steps.iter().enumerate() {
        let mut own = wrong(step.texts(), &requests);
        if own.is_empty() {
            own.extend(step.check(scope).err());
        }
        problems.append(&mut own);
        requests.push(match &step.action {
            Action::Apply(apply) if problems.is_empty() => {
                let files = runbook.steps[..index].iter().filter_map(|step| step.action.written(scope));
                apply.foresee(&runbook.name, &runbook.folder, scope, &files.collect::<Vec<_>>())?
            }
            _ => None,
        });
    }
    problems.extend(wrong(runbook.outputs.iter().flat_map(|(_, value)| value.texts()).collect(), &requests));
    problems.sort_by_key(|problem| problem.at);
    problems.truncate(limits::PROBLEMS);
    if problems.is_empty() { Ok(requests) } else { Err(runbook.refuse(problems)) }
}

/// `requests` has an item for each step that comes before the reference.
fn reference(
    runbook: &Runbook,
    scope: &Scope,
    requests: &Requests,
    path: &Path,
    text: &Text,
) -> Result<(), Problem> {
    if path.is_param() {
        return scope.find(path, text.at).map(drop);
    }
    let Some((index, step)) = runbook.steps.iter().enumerate().find(|(_, step)| step.id == path.root) else {
        let ids = runbook
            .steps
            .iter()
            .take(requests.len())
            .map(|step| step.id.as_str())
            .filter(|id| Path::is_word(id));
        let ids: Vec<_> = ids.chain([Path::PARAMS]).collect();
        return Err(text.problem(format!(
            "there is no step {}; {}",
            quote(&path.root),
            suggest(&path.root, &ids)
        )));
    };
    let Some(request) = requests.get(index) else {
        let why = if index == requests.len() {
            "is this very step; refer to an earlier one"
        } else {
            "runs after this; move that step up"
        };
        return Err(text.problem(format!("`{}` {why}", step.id)));
    };
    let names: Vec<_> = match &step.action {
        Action::Apply(_) => {
            return Apply::check_reference(path, request.as_ref()).map_err(|invalid| text.problem(invalid));
        }
        Action::File(_) => vec!["path"],
        Action::Http(_) | Action::Program(_) => {
            step.captures.iter().map(|capture| capture.name.as_str()).collect()
        }
    };
    match path.rest.first() {
        None => Ok(()),
        Some(Segment::Key(name)) if names.contains(&name.as_str()) => {
            let may_nest = step.captures.iter().any(|capture| capture.name == *name && capture.may_nest());
            if path.rest.len() == 1 || may_nest {
                Ok(())
            } else {
                Err(text
                    .problem(format!("`{}.{name}` is a single value, so `{path}` does not exist", step.id)))
            }
        }
        _ if names.is_empty() => {
            Err(text.problem(format!("step `{}` yields nothing; give it a `capture`", step.id)))
        }
        Some(Segment::Key(name)) => Err(text.problem(format!(
            "step `{}` yields no {}; {}",
            step.id,
            quote(name),
            suggest(name, &names)
        ))),
        Some(Segment::Index(_)) => {
            Err(text.problem(format!("step `{}` is no list; name one of `{}`", step.id, names.join("`, `"))))
        }
    }
}

/// Plans the requests as one file, since a later one may use what an earlier one makes.
pub async fn plan(runbook: &Runbook, requests: &Requests, frontend: &dyn Frontend) -> Result<Option<Plan>> {
    let applies =
        runbook.steps.iter().zip(requests).filter(|(step, _)| matches!(step.action, Action::Apply(_)));
    let mut previewed = Vec::new();
    let mut is_guess = false;
    for (step, request) in applies {
        is_guess |= request.as_ref().is_none_or(|request| request.has_stand_ins);
        match request {
            Some(request) => previewed.push(request),
            None => frontend.say(&format!(
                "The request of step {} depends on earlier steps, so it is not planned.",
                step.id
            )),
        }
    }
    match Profile::find()? {
        _ if previewed.is_empty() => Ok(None),
        None => {
            frontend.say("No cluster is configured, so the requests are checked but not planned.");
            Ok(None)
        }
        Some(_) => ask(&hostler_client::connect()?, &previewed, is_guess, frontend).await,
    }
}

async fn ask(
    client: &Client,
    previewed: &[&PreviewedRequest],
    is_guess: bool,
    frontend: &dyn Frontend,
) -> Result<Option<Plan>> {
    let all = previewed.iter().flat_map(|own| {
        own.input.file.requests.iter().enumerate().map(move |(index, request)| (*own, index, request))
    });
    let mut all: Vec<_> = all.collect();
    // Of a request that is applied twice, the last is what remains.
    let ids: Vec<_> = all.iter().map(|(_, _, request)| &request.id).collect();
    let mut later = ids.as_slice();
    all.retain(|(_, _, request)| {
        later = &later[1..];
        !later.contains(&&request.id)
    });
    let body = hostler_model::request::to_json(
        &all.iter().map(|(_, _, request)| (*request).clone()).collect::<Vec<_>>(),
    );
    let options = PlanOptions { prune: previewed.iter().all(|request| request.prune), brief: true };
    let mut refusal = match client.plan(&body, options).await {
        Err(ClientError::Refused(refusal)) if !refusal.problems.is_empty() => refusal,
        answer => return Ok(Some(answer?)),
    };
    refusal.problems.truncate(1);
    let place = refusal.problems.first_mut().and_then(|problem| problem.place.as_mut());
    let Some((place, (owner, index, _))) =
        place.and_then(|place| all.get(place.request).map(|found| (place, found)))
    else {
        return Err(ClientError::Refused(refusal).into());
    };
    place.request = *index;
    let error = owner.input.located(refusal);
    if !is_guess {
        return Err(error);
    }
    frontend.say(&format!("warning: without the values of earlier steps, the plan is refused: {error}"));
    Ok(None)
}
