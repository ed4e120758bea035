//! `label`.

use anyhow::{Result, bail};
use clap_complete::ArgValueCompleter;
use hostler_api::wire::{Action, Collection, NodeEdit};
use hostler_client::connect;
use hostler_client::error::bad_input;
use hostler_model::placement::Selector;
use serde_json::{Map, Value};

use super::get::columns::path;
use super::targets::Targets;
use super::{completion, node};
use crate::terminal::output::{self, note};

#[derive(clap::Args)]
pub struct Args {
    /// `KIND NAME…` or `KIND/NAME…`, and then KEY=VALUE to set a label or KEY- to remove one
    #[arg(required = true, value_name = "KIND|NAME|CHANGE", add = ArgValueCompleter::new(completion::targets))]
    words: Vec<String>,
    /// Replace a value that is there
    #[arg(long)]
    overwrite: bool,
    /// Choose those with these labels, such as `tier=web,zone in (a,b)`
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    /// Choose all of the kind
    #[arg(long, conflicts_with = "selector")]
    all: bool,
}

pub async fn run(args: &Args) -> Result<()> {
    let (words, changes) = node::split_changes(&args.words);
    if !changes.iter().any(|word| word.contains('=') || word.ends_with('-')) {
        return Err(bad_input("no label is given; add KEY=VALUE to set one, or KEY- to remove one"));
    }
    let mut change = NodeEdit { overwrite: args.overwrite, ..NodeEdit::default() };
    changes.iter().try_for_each(|word| node::add_label(&mut change, word.trim())).map_err(bad_input)?;
    let targets = Targets {
        words: words.to_vec(),
        selector: args.selector.clone().or(args.all.then(Selector::default)),
    };
    let wanted = targets.resources()?;
    if targets.selector.is_none() && wanted.iter().any(|own| own.names.is_empty()) {
        return Err(bad_input("nothing is chosen; give a name, or use -l or --all"));
    }
    if wanted.iter().any(|own| own.kind == Collection::Requests) {
        return Err(bad_input("a request has no labels; label its resources"));
    }
    let client = connect()?;
    let found = targets.find(&client, &wanted).await?;
    for (_, view) in found.iter().filter(|_| !args.overwrite) {
        let taken =
            |(key, new)| view.labels.get(key).filter(|old| *old != new).map(|old| format!("{key}={old}"));
        if let Some(label) = change.labels.iter().find_map(taken) {
            bail!(
                "{} has the label {label}, so nothing was changed; add --overwrite to replace it",
                path(view)
            );
        }
    }
    let removed = change.remove_labels.iter().map(|key| (key.as_str(), Value::Null));
    let labels: Value = removed
        .chain(change.labels.iter().map(|(key, value)| (key.as_str(), value.as_str().into())))
        .collect();
    let patch = Map::from_iter([("labels".to_owned(), labels)]);
    let mut printed = Ok(());
    for (collection, view) in &found {
        let outcome = match collection {
            Collection::Resources(kind) => client.edit(*kind, &view.id.parse()?, &patch).await?,
            _ => client.edit_nodes(&NodeEdit { nodes: vec![view.id.parse()?], ..change.clone() }).await?,
        };
        outcome.notes.iter().for_each(note);
        let done = match outcome.changes.iter().all(|change| change.action == Action::Unchanged) {
            true => "unchanged",
            false if change.labels.is_empty() => "unlabeled",
            false => "labeled",
        };
        // A closed pipe must not leave the rest undone.
        printed = printed.and_then(|()| output::line(format_args!("{} {done}", path(view))));
    }
    printed
}
