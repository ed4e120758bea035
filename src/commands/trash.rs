//! `undelete`, `trash list` and `trash empty`.

use anyhow::Result;
use hostler_api::wire::{Deletion, Target, TrashView, Undeletion};
use hostler_client::connect;
use hostler_client::workflows::{Watch, changes};
use hostler_model::value::Name;

use super::names::{NameArg, TRASHED};
use super::span::Span;
use super::waiting::Waiting;
use crate::terminal::Terminal;
use crate::terminal::consent::with_consent;
use crate::terminal::output::{self, Format, note};
use crate::terminal::table::{self, Row};

#[derive(clap::Subcommand)]
pub enum Undelete {
    /// Bring a volume back. Its request attaches it again at the next apply
    #[command(alias = "volumes")]
    Volume {
        /// The last volume that had this name, or an id from `hostler trash list`
        #[arg(name_of = TRASHED)]
        name: Name,
        /// Give it another name
        #[arg(long = "as", value_name = "NAME")]
        new_name: Option<Name>,
        #[command(flatten)]
        waiting: Waiting,
    },
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the deleted volumes that are still kept, oldest first
    List {
        #[command(flatten)]
        span: Span,
        #[arg(short, long)]
        output: Option<Format>,
    },
    /// Erase volumes in the trash, for good
    Empty {
        /// Names or ids; without any, all are erased
        #[arg(value_name = "NAME", name_of = TRASHED)]
        names: Vec<Name>,
        /// Erase them without asking
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        waiting: Waiting,
    },
}

pub async fn undelete(Undelete::Volume { name, new_name, waiting }: &Undelete) -> Result<()> {
    let client = connect()?;
    let outcome = client.undelete(&Undeletion { volume: name.clone(), new_name: new_name.clone() }).await?;
    if !waiting.no_wait {
        changes::until_done(&client, &outcome.changes, waiting.timeout, &Terminal).await?;
    }
    outcome
        .changes
        .iter()
        .try_for_each(|change| output::line(format_args!("volume/{} undeleted", change.name)))
}

pub async fn run(command: &Command) -> Result<()> {
    match command {
        Command::List { span, output: Some(format) } => {
            output::formatted(*format, &span.connect()?.trash().await?)
        }
        Command::List { span, output: None } => {
            let trash = span.connect()?.trash().await?;
            if trash.is_empty() {
                note("The trash is empty.");
            }
            table::print(&Vec::from_iter(trash.iter().map(|volume| row(volume, span.all_projects))))
        }
        Command::Empty { names, yes, waiting } => empty(names, *yes, waiting).await,
    }
}

pub fn row(volume: &TrashView, shows_project: bool) -> Row {
    let mut row = Row::from_iter(shows_project.then(|| ("Project", volume.project.to_string())));
    row.extend([
        ("Name", volume.name.to_string()),
        ("Size", volume.size.to_string()),
        ("Location", volume.node.iter().chain(&volume.share).take(1).map(Name::as_str).collect()),
        ("Deleted", volume.deleted_at.clone()),
        ("Expires", if volume.erasing { "erasing".to_owned() } else { volume.expires_at.clone() }),
        ("Id", volume.id.clone()),
    ]);
    row
}

async fn empty(names: &[Name], yes: bool, waiting: &Waiting) -> Result<()> {
    let client = connect()?;
    let mut targets: Vec<_> = names.iter().map(|name| Target::Trash { name: Some(name.clone()) }).collect();
    if targets.is_empty() {
        targets.push(Target::Trash { name: None });
    }
    let send = async |erase| client.delete(&Deletion { targets: targets.clone(), erase, now: false }).await;
    let outcome = with_consent(yes, send).await?;
    let is_left =
        |volume: &TrashView| volume.erasing && outcome.changes.iter().any(|own| own.name == volume.name);
    let mut watch = Watch::new(&client, Vec::new(), Some(waiting.timeout));
    while !waiting.no_wait && client.trash().await?.iter().any(is_left) {
        let changed = watch.next(|text| note(text)).await?;
        anyhow::ensure!(changed.is_some(), "timed out, and the work goes on; see `hostler trash list`");
    }
    let done = if waiting.no_wait { "accepted" } else { "erased" };
    outcome.changes.iter().try_for_each(|change| output::line(format_args!("volume/{} {done}", change.name)))
}
