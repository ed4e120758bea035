//! Reads a runbook's file. References are left to [`super::check`].

use std::path::PathBuf;

use hostler_model::document::{self, Entry, Node, Path};
use hostler_model::fields::{Field, Fields, Table};
use hostler_model::limits;
use hostler_model::params::Declarations;
use hostler_model::problem::{Position, Problem, nearest, quote, suggest};
use hostler_model::value::fold;

use super::action::{self, Action};
use super::capture::Capture;
use super::value::{Result, Setting, Tree};
use crate::steps::{Retry, Runbook, Step};
use hostler_client::parse_duration;

const RUNBOOK: Table = &[
    Field::named("params"),
    Field::named("steps"),
    Field::named("outputs"),
    Field::named("description").or(&["name"]),
];
const STEP: &[&str] = &["id", "description", "capture", "retry", "until", "once"];
const STEP_FIELDS: Table = &[
    Field::named(STEP[0]),
    Field::named(STEP[1]),
    Field::named(STEP[2]),
    Field::named(STEP[3]),
    Field::named(STEP[4]),
    Field::named(STEP[5]),
];
const RETRY: Table = &[Field::named("every"), Field::named("timeout"), Field::named("until")];
const STEPS: usize = 1_000;

pub fn runbook(
    bytes: &[u8],
    name: String,
    folder: PathBuf,
) -> std::result::Result<(Runbook, Declarations), Vec<Problem>> {
    let mut runbook = Runbook { name, folder, steps: Vec::new(), outputs: Vec::new() };
    let mut declared = Declarations::default();
    let mut problems = Vec::new();
    let mut read = || {
        let documents = document::parse(bytes)?.0;
        let root = match documents.as_slice() {
            [root] => root,
            [] => {
                return Err(Problem::at(
                    Position::START,
                    "the file holds no runbook; begin one with `steps:`",
                ));
            }
            [_, second, ..] => {
                return Err(second.problem("a runbook is one document; put these steps in the list above"));
            }
        };
        if let Some(spec) = root.entries()?.iter().find(|entry| fold(&entry.key) == "spec") {
            return Err(Problem::at(spec.at, "this is a request, not a runbook; use `hostler apply -f`"));
        }
        let fields = Fields::of(root, "runbook", &[RUNBOOK])?;
        fields.read("params", |params| declared.add(params))?;
        fields.need("steps")?;
        for (node, number) in fields.list("steps", STEPS)?.iter().zip(1..) {
            match step(node, number, &runbook.steps) {
                Ok(step) => runbook.steps.push(step),
                Err(problem) => problems.push(problem),
            }
        }
        runbook.outputs = fields.read("outputs", named_trees)?.unwrap_or_default();
        Ok(())
    };
    let last = read().err();
    problems.extend(last);
    problems.truncate(limits::PROBLEMS);
    if problems.is_empty() { Ok((runbook, declared)) } else { Err(problems) }
}

fn named_trees(node: &Node) -> Result<Vec<(String, Tree)>> {
    node.entries()?.iter().map(|entry| Ok((entry.key.to_string(), Tree::read(&entry.value)?))).collect()
}

fn step(node: &Node, number: usize, earlier: &[Step]) -> Result<Step> {
    let (common, own): (Vec<&Entry>, Vec<_>) =
        node.entries()?.iter().partition(|entry| STEP.contains(&fold(&entry.key).as_str()));
    let fields = Fields::from_entries(node.at, common, "step", &[STEP_FIELDS])?;
    let (kinds, beside): (Vec<_>, Vec<_>) =
        own.into_iter().partition(|entry| action::KINDS.contains(&fold(&entry.key).as_str()));
    let misspelt = |words: &[&'static str]| {
        let mut hints =
            beside.iter().filter_map(|entry| Some((entry, nearest(&entry.key, words.iter().copied())?)));
        hints.next().map(|(entry, word)| {
            Problem::at(entry.at, format!("unknown field {}; did you mean `{word}`?", quote(&entry.key)))
        })
    };
    let action = match kinds.as_slice() {
        [kind] => misspelt(STEP).map_or_else(|| Action::read(kind, &beside), Err)?,
        [] => {
            let remedy = format!("this step does nothing; give it one of `{}`", action::KINDS.join("`, `"));
            return Err(misspelt(action::KINDS).unwrap_or_else(|| node.problem(remedy)));
        }
        [first, second, ..] => {
            return Err(Problem::at(
                second.at,
                format!("this step has a {} already; begin another with `- `", quote(&first.key)),
            ));
        }
    };
    let once = fields.read("once", Node::flag)?.unwrap_or(false);
    let id = match fields.get("id") {
        Some(node) => id(node, earlier)?,
        None if once => return Err(node.problem("a `once` step is recorded by its `id`; give it one")),
        None => format!("#{number}"),
    };
    let captures = fields.read("capture", Node::entries)?.unwrap_or_default();
    let captures: Vec<_> =
        captures.iter().map(|entry| Capture::read(entry, &action)).collect::<Result<_>>()?;
    let retry = retry(&fields, &captures)?;
    if once && retry.as_ref().is_some_and(|retry| !retry.until.is_empty()) {
        return Err(fields
            .need("once")?
            .problem("`until` would repeat what `once` is to do one time; poll in a step of its own"));
    }
    Ok(Step { id, at: node.at, action, captures, retry, once })
}

fn id(node: &Node, earlier: &[Step]) -> Result<String> {
    let id = node.trimmed()?;
    if !Path::is_word(&id) || id == Path::PARAMS {
        return Err(node.problem(format!(
            "{} cannot be a step's id; use letters, digits, `_` and `-`, and not `params`",
            quote(&id)
        )));
    }
    match earlier.iter().find(|step| step.id == id) {
        Some(twin) => Err(node
            .problem(format!("the step on line {} has the id `{id}` too; give each its own", twin.at.line))),
        None => Ok(id),
    }
}

/// `until` may stand in `retry`, beside it, or alone.
fn retry(step: &Fields<'_>, captures: &[Capture]) -> Result<Option<Retry>> {
    let fields = step.read("retry", |node| Fields::of(node, "retry", &[RETRY]))?;
    let field = |name| fields.as_ref().and_then(|fields| fields.get(name));
    let until = match (field("until"), step.get("until")) {
        (Some(_), Some(second)) => return Err(second.problem("`until` is in `retry` too; keep one")),
        (None, None) if fields.is_none() => return Ok(None),
        (inside, beside) => inside.or(beside),
    };
    if let Some(node) = until.filter(|node| !node.is_map()) {
        return Err(node
            .problem("`until` is a map of this step's captures; write one such as `until: {state: ready}`"));
    }
    let names: Vec<_> = captures.iter().map(|capture| capture.name.as_str()).collect();
    for entry in until.map(Node::entries).transpose()?.unwrap_or_default() {
        if !names.contains(&&*entry.key) {
            let remedy = if names.is_empty() {
                "add it under `capture`".to_owned()
            } else {
                suggest(&entry.key, &names)
            };
            return Err(Problem::at(
                entry.at,
                format!("this step captures no {}; {remedy}", quote(&entry.key)),
            ));
        }
    }
    let duration = |name| field(name).map(|node| Setting::read(node, parse_duration)).transpose();
    Ok(Some(Retry {
        every: duration("every")?,
        timeout: duration("timeout")?,
        until: until.map(named_trees).transpose()?.unwrap_or_default(),
    }))
}
