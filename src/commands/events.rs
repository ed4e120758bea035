//! `events`.

use anyhow::Result;
use hostler_api::wire::{Collection, EventOptions, EventView};
use hostler_client::Client;
use hostler_client::workflows::Watch;

use super::get::columns::joined;
use super::span::Span;
use crate::terminal::output::{self, Format, note};
use crate::terminal::table::{self, Growing, Row};

#[derive(clap::Args)]
pub struct Args {
    /// Only those about this, such as `vm/web`, or about any of a kind, such as `node`
    #[arg(value_name = "KIND[/NAME]")]
    object: Option<String>,
    /// Its name, if KIND has none
    name: Option<String>,
    #[arg(long = "for", hide = true, conflicts_with = "object")]
    r#for: Option<String>,
    /// Show only the last so many
    #[arg(short = 'n', long, value_name = "COUNT")]
    tail: Option<usize>,
    /// Go on as more happens. For a program, each is then a document of its own
    #[arg(short, long, short_alias = 'f', alias = "follow")]
    watch: bool,
    #[arg(short, long)]
    output: Option<Format>,
    #[command(flatten)]
    span: Span,
}

pub fn row(event: &EventView, shows_project: bool) -> Row {
    let mut row =
        vec![("Time", event.time.clone()), ("Actor", event.actor.clone()), ("Action", event.action.clone())];
    row.extend(shows_project.then(|| ("Project", joined(&event.project))));
    row.extend([("Object", event.object.clone()), ("Message", event.message.clone())]);
    row
}

fn object(args: &Args) -> Result<Option<String>> {
    let Some(text) = args.object.as_ref().or(args.r#for.as_ref()) else { return Ok(None) };
    let (kind, name) =
        text.split_once('/').map_or((text.as_str(), args.name.as_deref()), |(kind, name)| (kind, Some(name)));
    let kind = match kind.to_lowercase().trim_end_matches('s') {
        other @ ("user" | "token" | "api-token") => other.to_owned(),
        _ => kind.parse::<Collection>().map_err(hostler_client::error::bad_input)?.to_string(),
    };
    Ok(Some(name.map_or(kind.clone(), |name| format!("{kind}/{name}"))))
}

/// The last `tail` events. It moves `options` past them.
async fn history(client: &Client, options: &mut EventOptions, tail: Option<usize>) -> Result<Vec<EventView>> {
    let mut events = client.events(options).await?;
    options.after = events.last().map_or(0, |last| last.number);
    events.drain(..events.len().saturating_sub(tail.unwrap_or(usize::MAX)));
    Ok(events)
}

fn rows(client: &Client, events: &[EventView]) -> Vec<Row> {
    events.iter().map(|event| row(event, client.spans_projects())).collect()
}

pub async fn run(args: &Args) -> Result<()> {
    let mut options = EventOptions { object: object(args)?, ..EventOptions::default() };
    let client = args.span.connect()?;
    if args.watch {
        return follow(&client, options, args.tail, args.output).await;
    }
    let events = history(&client, &mut options, args.tail).await?;
    match args.output {
        Some(format) => output::formatted(format, &events),
        None => table::print_or_say_none(&rows(&client, &events), "events"),
    }
}

pub async fn follow(
    client: &Client,
    mut options: EventOptions,
    tail: Option<usize>,
    format: Option<Format>,
) -> Result<()> {
    let mut events = history(client, &mut options, tail).await?;
    let mut watch = Watch::new(client, Vec::new(), None);
    let mut table = Growing::default();
    loop {
        match format {
            Some(format) => events.iter().try_for_each(|event| output::document(format, event))?,
            None => table.add(&rows(client, &events))?,
        }
        events = watch.then(|text| note(text), async || client.events(&options).await).await?;
        options.after = events.last().map_or(options.after, |last| last.number);
    }
}
