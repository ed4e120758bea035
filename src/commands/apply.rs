//! `apply` and `delete`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap_complete::ArgValueCompleter;
use hostler_api::wire::{ApplyOptions, Collection, Deletion, Outcome, Target};
use hostler_client::error::bad_input;
use hostler_client::request_files::Inputs;
use hostler_client::workflows::changes;
use hostler_client::{Client, connect, parse_duration};
use hostler_model::placement::Selector;
use hostler_model::request::{Request, StatedNode};
use hostler_model::value::Name;

use super::targets::{self, Wanted};
use super::{completion, params, plan};
use crate::terminal::Terminal;
use crate::terminal::consent::with_consent;
use crate::terminal::output::{self, Format, note};

#[derive(clap::Args)]
pub struct ApplyArgs {
    /// A request file in YAML or JSON, or a folder of them; `-` reads standard input. May be repeated
    #[arg(short, long = "file", alias = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Show what it would do, as `plan` does, and change nothing
    #[arg(long, conflicts_with = "wait", num_args = 0..=1, require_equals = true, default_missing_value = "server")]
    #[arg(value_name = "server", value_parser = ["server", "client"], hide_possible_values = true)]
    dry_run: Option<String>,
    /// Delete what the request owns and no longer lists
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    change: ChangeArgs,
}

#[derive(clap::Args)]
pub struct DeleteArgs {
    /// Delete what this request file, or this folder of them, lists and its request owns. May be repeated
    #[arg(short, long = "file", alias = "filename", value_name = "FILE", conflicts_with = "words")]
    files: Vec<PathBuf>,
    /// A kind and then names or ids, or else each as KIND/NAME. The kind `request` stands for all that one owns
    #[arg(value_name = "KIND|NAME", required_unless_present = "files", add = ArgValueCompleter::new(completion::targets))]
    words: Vec<String>,
    /// Delete those with these labels, such as `tier=web,zone in (a,b)`
    #[arg(short = 'l', long, conflicts_with = "files")]
    selector: Option<Selector>,
    /// Delete all of the kind in the project
    #[arg(long, conflicts_with_all = ["files", "selector"])]
    all: bool,
    /// Erase volumes at once, and keep none in the trash
    #[arg(long)]
    now: bool,
    #[command(flatten)]
    change: ChangeArgs,
}

#[derive(clap::Args)]
struct ChangeArgs {
    #[command(flatten)]
    params: params::Args,
    /// Return only when the nodes have carried it out
    #[arg(long)]
    wait: bool,
    /// How long --wait waits; the work goes on afterwards
    #[arg(long, default_value = "5m", value_parser = parse_duration)]
    timeout: Duration,
    /// Erase volumes without asking
    #[arg(short, long)]
    yes: bool,
    /// Print what was done for a program to read
    #[arg(short, long)]
    output: Option<Format>,
}

pub async fn apply(args: &ApplyArgs) -> Result<()> {
    let input = Inputs::read(&args.files, &args.change.params.settings()?, &Terminal)?;
    if args.dry_run.is_some() {
        return plan::show(
            plan::ask(&input, args.prune, args.change.output).await?,
            args.change.output,
            plan::print,
        );
    }
    let (client, body) = (connect()?, input.to_json());
    let send = async |erase| client.apply(&body, &ApplyOptions { prune: args.prune, erase }).await;
    let outcome = with_consent(args.change.yes, send).await.map_err(|error| input.explain(error))?;
    finish(&client, &outcome, &args.change).await
}

fn listed(request: Request) -> Target {
    let resources =
        request.resources.iter().map(|resource| (resource.kind(), resource.reference())).collect();
    let nodes = request.nodes.iter().map(StatedNode::reference).collect();
    Target::Listed { request: request.id, resources, nodes }
}

async fn named(words: &[String], selector: Option<&Selector>) -> Result<Vec<Target>> {
    let wanted = targets::read_resources(words)?;
    targets::refuse_names_with_selector(&wanted, selector)?;
    let mut targets = Vec::new();
    for Wanted { kind, mut names } in wanted {
        let target = |name: Name| match kind {
            Collection::Resources(kind) => Target::Resource { kind, name: name.into() },
            _ => Target::Request { id: name },
        };
        if kind == Collection::Nodes {
            return Err(bad_input(
                "`delete` takes resources and requests; for a node, use `hostler node remove`",
            ));
        }
        if selector.is_none() && names.is_empty() {
            return Err(bad_input(format!("no {kind} is chosen; give its name, or use -l or --all")));
        }
        if selector.is_some() {
            // They are deleted by id, so that a name which changes hands meanwhile is not taken for it.
            let matching = connect()?.select(kind, selector).await?;
            names = matching.iter().map(|view| view.id.parse()).collect::<Result<_, _>>()?;
            if names.is_empty() {
                note(format_args!("No {} match.", kind.plural()));
            }
        }
        targets.extend(names.into_iter().map(target));
    }
    Ok(targets)
}

pub async fn delete(args: &DeleteArgs) -> Result<()> {
    let targets = match args.files.as_slice() {
        [] => named(&args.words, args.selector.clone().or(args.all.then(Selector::default)).as_ref()).await?,
        files => Inputs::read_outline(files, &args.change.params.settings()?)?
            .requests()
            .into_iter()
            .map(listed)
            .collect(),
    };
    let client = connect()?;
    let outcome = with_consent(args.change.yes, async |erase| {
        client.delete(&Deletion { targets: targets.clone(), erase, now: args.now }).await
    })
    .await?;
    finish(&client, &outcome, &args.change).await
}

/// Prints a line for each change, and then the scheduler's notes.
pub(super) fn print_changes(outcome: &Outcome, format: Option<Format>) -> Result<()> {
    let printed = match format {
        Some(format) => output::formatted(format, outcome),
        None => outcome.changes.iter().try_for_each(|change| {
            output::line(format_args!("{}/{} {}", change.kind, change.name, change.action.as_str()))
        }),
    };
    for text in outcome.notes.iter().chain(&outcome.waiting) {
        note(text);
    }
    printed
}

async fn finish(client: &Client, outcome: &Outcome, args: &ChangeArgs) -> Result<()> {
    // A closed pipe must not pass for the success of a wait that never happened.
    let printed = print_changes(outcome, args.output);
    if args.wait {
        changes::until_done(client, &outcome.changes, args.timeout, &Terminal).await?;
    }
    printed
}
