//! `events`.

use anyhow::Result;
use hostler_api::wire::{Collection, EventOptions, EventView};
use hostler_client::paths;
use hostler_client::workflows::Watch;

use crate::terminal::output::{self, Format, Growing, note};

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
    #[arg(short, long, ignore_case = true)]
    output: Option<Format>,
}

pub const HEADER: &[&str] = &["TIME", "ACTOR", "ACTION", "OBJECT", "MESSAGE"];

pub fn row(event: &EventView) -> Vec<String> {
    [&event.time, &event.actor, &event.action, &event.object, &event.message].map(String::clone).into()
}

fn object(args: &Args) -> Result<Option<String>> {
    let Some(text) = args.object.as_ref().or(args.r#for.as_ref()) else { return Ok(None) };
    let (kind, name) =
        text.split_once('/').map_or((text.as_str(), args.name.as_deref()), |(kind, name)| (kind, Some(name)));
    let kind = match kind.to_lowercase().trim_end_matches('s') {
        other @ ("user" | "token") => other.to_owned(),
        _ => kind.parse::<Collection>().map_err(hostler_client::error::bad_input)?.to_string(),
    };
    Ok(Some(name.map_or(kind.clone(), |name| format!("{kind}/{name}"))))
}

pub async fn run(args: &Args) -> Result<()> {
    let mut options = EventOptions { object: object(args)?, ..EventOptions::default() };
    let client = paths::client()?;
    let mut events = client.events(&options).await?;
    options.after = events.last().map_or(0, |last| last.number);
    events.drain(..events.len().saturating_sub(args.tail.unwrap_or(usize::MAX)));
    if !args.watch {
        return args.output.map_or_else(
            || output::table(HEADER, events.iter().map(row)),
            |format| output::formatted(format, &events),
        );
    }
    let mut watch = Watch::new(&client, Vec::new(), None);
    let mut table = Growing::default();
    loop {
        match args.output {
            Some(format) => events.iter().try_for_each(|event| output::document(format, event))?,
            None => table.add(HEADER, events.iter().map(row).collect())?,
        }
        events = watch.then(|text| note(text), async || client.events(&options).await).await?;
        options.after = events.last().map_or(options.after, |last| last.number);
    }
}
