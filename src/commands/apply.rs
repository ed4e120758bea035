//! `apply` and `delete`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use hostler_api::wire::{ApplyOptions, Collection, Deletion, Outcome, Target};
use hostler_client::error::bad_input;
use hostler_client::request_file::Input;
use hostler_client::workflows::changes;
use hostler_client::{Client, parse_duration, paths};
use hostler_model::placement::Selector;
use hostler_model::request::StatedNode;
use hostler_model::value::Name;

use super::params;
use crate::terminal::Terminal;
use crate::terminal::consent::with_consent;
use crate::terminal::output::{self, Format, note};

#[derive(clap::Args)]
pub struct ApplyArgs {
    /// The request file, in YAML or JSON; `-` reads standard input
    #[arg(short, long, alias = "filename")]
    file: PathBuf,
    /// Delete what the request owns and no longer lists
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    change: ChangeArgs,
}

#[derive(clap::Args)]
pub struct DeleteArgs {
    /// Delete what this request file lists and its request owns
    #[arg(short, long, alias = "filename", conflicts_with = "kind")]
    file: Option<PathBuf>,
    /// vm, volume, nic, network, share, repository, backup_policy, or request for all that one owns
    #[arg(required_unless_present = "file", requires = "which")]
    kind: Option<Collection>,
    /// Names or ids
    #[arg(value_name = "NAME", group = "which")]
    names: Vec<Name>,
    /// Delete those with these labels, such as `tier=web,zone in (a,b)`
    #[arg(short = 'l', long, group = "which", conflicts_with = "file")]
    selector: Option<Selector>,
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
    #[arg(short, long, ignore_case = true)]
    output: Option<Format>,
}

pub async fn apply(args: &ApplyArgs) -> Result<()> {
    let input = Input::read(&args.file, &args.change.params.settings()?, &Terminal)?;
    let (client, body) = (paths::client()?, input.file.to_json());
    let send = async |erase| client.apply(&body, &ApplyOptions { prune: args.prune, erase }).await;
    let outcome = with_consent(args.change.yes, send).await.map_err(|error| input.explain(error))?;
    finish(&client, &outcome, &args.change).await
}

pub async fn delete(args: &DeleteArgs) -> Result<()> {
    let mut names = args.names.clone();
    if let (Some(selector), Some(kind @ (Collection::Resources(_) | Collection::Requests))) =
        (&args.selector, args.kind)
    {
        // They are deleted by id, so that a name which changes hands meanwhile is not taken for it.
        let matching = paths::client()?.select(kind, Some(selector)).await?;
        names = matching.iter().map(|view| view.id.parse()).collect::<Result<_, _>>()?;
        if names.is_empty() {
            note(format_args!("No {} match.", kind.plural()));
        }
    }
    let names = names.into_iter();
    let targets: Vec<_> = match (&args.file, args.kind) {
        (Some(path), _) => {
            let listed = |request: hostler_model::request::Request| {
                let resources = request
                    .resources
                    .iter()
                    .map(|resource| (resource.kind(), resource.reference()))
                    .collect();
                let nodes = request.nodes.iter().map(StatedNode::reference).collect();
                Target::Listed { request: request.id, resources, nodes }
            };
            Input::read_outline(path, &args.change.params.settings()?)?
                .file
                .requests
                .into_iter()
                .map(listed)
                .collect()
        }
        (None, Some(Collection::Resources(kind))) => {
            names.map(|name| Target::Resource { kind, name: name.into() }).collect()
        }
        (None, Some(Collection::Requests)) => names.map(|id| Target::Request { id }).collect(),
        (None, Some(Collection::Nodes) | None) => {
            return Err(bad_input(
                "`delete` takes resources and requests; for a node, use `hostler node remove`",
            ));
        }
    };
    let client = paths::client()?;
    let outcome = with_consent(args.change.yes, async |erase| {
        client.delete(&Deletion { targets: targets.clone(), erase, now: args.now }).await
    })
    .await?;
    finish(&client, &outcome, &args.change).await
}

async fn finish(client: &Client, outcome: &Outcome, args: &ChangeArgs) -> Result<()> {
    // A closed pipe must not pass for the success of a wait that never happened.
    let printed = match args.output {
        Some(format) => output::formatted(format, outcome),
        None => outcome.changes.iter().try_for_each(|change| {
            output::line(format_args!("{}/{} {}", change.kind, change.name, change.action.as_str()))
        }),
    };
    for text in outcome.notes.iter().chain(&outcome.waiting) {
        note(text);
    }
    if args.wait {
        changes::until_done(client, &outcome.changes, args.timeout, &Terminal).await?;
    }
    printed
}
