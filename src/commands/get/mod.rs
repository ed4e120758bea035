//! `get`.

pub mod columns;
pub mod listing;

use anyhow::Result;
use hostler_api::wire::{Collection, EventOptions, WatchOptions};
use hostler_client::Client;
use hostler_client::error::bad_input;
use hostler_client::workflows::{Changed, Feed};
use hostler_model::value::Name;

use super::events;
use super::span::Span;
use super::targets::{self, Targets, Topic, Wanted};
use crate::terminal::format::Style;
use crate::terminal::output::{self, note};
use crate::terminal::table::{self, Growing};
use columns::Layout;
use listing::Listing;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    span: Span,
    /// `wide` adds ids, owners and last backups, and `name` prints only KIND/NAME
    #[arg(short, long)]
    output: Option<Style>,
    /// Add a column of labels
    #[arg(long)]
    show_labels: bool,
    /// Go on, with a row for each that changes. For a program, each is then a document of its own
    #[arg(short, long)]
    watch: bool,
}

pub async fn run(args: &Args) -> Result<()> {
    let (wanted, client) = (args.targets.topics()?, args.span.connect()?);
    let layout = Layout {
        is_wide: matches!(args.output, Some(Style::Wide)),
        shows_labels: args.show_labels,
        shows_kind: wanted.len() > 1,
        shows_project: client.spans_projects(),
        will_grow: args.watch,
    };
    if client.spans_projects() && matches!(args.output, Some(Style::Name)) {
        note(
            "warning: these names do not say their projects, so another command would look for them in yours",
        );
    }
    let format = args.output.and_then(Style::format);
    match wanted.as_slice() {
        _ if !args.watch => {}
        [Wanted { kind: Topic::Views(kind), names }] => {
            return follow(&client, args, (*kind, names), layout).await;
        }
        [Wanted { kind: Topic::Events, names }] if names.is_empty() => {
            return events::follow(&client, EventOptions::default(), None, format).await;
        }
        _ => return Err(bad_input("--watch takes one kind of resource, or nodes, requests or events")),
    }
    let mut listings = Vec::new();
    for own in &wanted {
        listings.push(Listing::fetch(&client, own, args.targets.selector.as_ref()).await?);
    }
    listings.retain(|listing| !listing.is_empty());
    if let Some(format) = format {
        let all: Vec<_> = listings.iter().flat_map(Listing::documents).collect();
        let is_one_named =
            matches!(wanted.as_slice(), [only] if only.names.len() == 1) && !client.spans_projects();
        return match all.as_slice() {
            [only] if is_one_named => output::formatted(format, only),
            _ => output::formatted(format, &all),
        };
    }
    if listings.is_empty() {
        note(format_args!(
            "There are no {}.",
            args.targets.title(wanted.iter().map(|own| own.kind.plural()))
        ));
    }
    for (number, listing) in listings.iter().enumerate() {
        if matches!(args.output, Some(Style::Name)) {
            listing.paths().iter().try_for_each(output::line)?;
            continue;
        }
        if number > 0 {
            output::line("")?;
        }
        table::print(&listing.rows(layout))?;
    }
    Ok(())
}

/// What has gone is shown once more, as `Deleted`.
async fn follow(
    client: &Client,
    args: &Args,
    (kind, names): (Collection, &[Name]),
    layout: Layout,
) -> Result<()> {
    if !names.is_empty() {
        targets::fetch(client, kind, names, None).await?;
    }
    let options = WatchOptions {
        kinds: Some(kind.plural()),
        selector: args.targets.selector.as_ref().map(ToString::to_string),
        name: names.first().filter(|_| names.len() == 1).cloned(),
        changes_only: false,
    };
    let (mut feed, mut table) = (Feed::new(client, options), Growing::default());
    let is_named = |Changed { now, .. }: &&Changed| {
        names.is_empty() || names.iter().any(|name| *name == now.name || name.as_str() == now.id)
    };
    let has_new_row =
        |Changed { now, before }: &&Changed| layout.rows(before.iter()) != layout.rows([now].into_iter());
    loop {
        let changes = feed.next(|text| note(text)).await?;
        let mut changes = changes.iter().filter(is_named);
        match args.output {
            Some(Style::For(format)) => {
                changes.try_for_each(|change| output::document(format, &change.now))?
            }
            Some(Style::Name) => changes.try_for_each(|change| output::line(columns::path(&change.now)))?,
            Some(Style::Wide) | None => {
                table.add(&layout.rows(changes.filter(has_new_row).map(|change| &change.now)))?
            }
        }
    }
}
