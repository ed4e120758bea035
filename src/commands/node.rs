//! `node label`, `taint`, `cordon`, `uncordon`, `rehost` and `remove`. `drain` is with the moves, and `promote` and `demote` have a file of their own.

use anyhow::Result;
use hostler_api::wire::{Action, NodeEdit, RemovalOptions, TaintRemoval};
use hostler_client::connect;
use hostler_client::error::bad_input;
use hostler_model::placement::Selector;
use hostler_model::problem::{Invalid, quote};
use hostler_model::value::{Name, check_label_key, parse_label};

use super::names::{NODE, NameArg, without_kind};
use super::{moves, promote};
use crate::terminal::output::{self, note};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Set labels with KEY=VALUE, and remove them with KEY-
    Label(MarkArgs),
    /// Set taints with KEY[=VALUE]:EFFECT, and remove them with KEY:EFFECT- or KEY-
    Taint(MarkArgs),
    /// Keep new work off nodes; what is there stays
    Cordon(CordonArgs),
    /// Let nodes take new work again, and end their drains
    Uncordon(CordonArgs),
    /// Cordon a node, and move its VMs and file volumes to others
    Drain(moves::DrainArgs),
    /// Make nodes into schedulers, so that three or five share the store and any host can be lost
    Promote(promote::Args),
    /// Take the schedulers off nodes, and erase their copies of the store
    Demote(promote::Args),
    /// Give a node to the new host that has its disk, once the old host is off for good
    Rehost {
        /// Its name or id
        #[arg(name_of = NODE)]
        node: Name,
    },
    /// Take a node out of the cluster, and revoke its certificate
    Remove {
        /// Its name or id
        #[arg(name_of = NODE)]
        node: Name,
        /// Also forget its VMs and file volumes, for a host that is gone for good
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
pub struct MarkArgs {
    /// The nodes' names or ids, and then the changes
    #[arg(required = true, value_name = "NODE|CHANGE", completed_by = NODE)]
    words: Vec<String>,
    /// Replace a value that is there
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    choice: Choice,
}

#[derive(clap::Args)]
pub struct CordonArgs {
    /// Names or ids
    #[arg(value_name = "NODE", completed_by = NODE)]
    nodes: Vec<String>,
    #[command(flatten)]
    choice: Choice,
}

#[derive(clap::Args)]
struct Choice {
    /// Choose the nodes with these labels, such as `disk=ssd,zone in (a,b)`
    #[arg(short = 'l', long)]
    selector: Option<Selector>,
    /// Choose every node
    #[arg(long, conflicts_with = "selector")]
    all: bool,
}

impl Choice {
    /// An edit of the chosen nodes that changes nothing yet.
    fn edit(&self, names: &[String]) -> Result<NodeEdit, Invalid> {
        let selector = self.selector.clone().or_else(|| self.all.then(Selector::default));
        match (names, &selector) {
            ([], None) => Err(Invalid("no node is chosen; name one, or use -l or --all".to_owned())),
            ([name, ..], Some(_)) => Err(Invalid(format!(
                "{} is no change, and -l or --all chooses the nodes; leave it out",
                quote(name)
            ))),
            _ => Ok(NodeEdit {
                nodes: names.iter().map(|name| without_kind(NODE, name).parse()).collect::<Result<_, _>>()?,
                selector,
                ..NodeEdit::default()
            }),
        }
    }

    fn cordon(&self, names: &[String], unschedulable: bool) -> Result<NodeEdit, Invalid> {
        Ok(NodeEdit { unschedulable: Some(unschedulable), ..self.edit(names)? })
    }
}

/// Splits what is to be changed from the changes. The last word is taken for a change in any case, so that the message
/// says what is wrong with it.
pub(super) fn split_changes(words: &[String]) -> (&[String], &[String]) {
    let first = words.iter().position(|word| word.contains(['=', ':']) || word.ends_with('-'));
    words.split_at(first.unwrap_or(words.len().saturating_sub(1)))
}

impl MarkArgs {
    /// kubectl's `taint nodes NAME` has the kind as a word of its own.
    pub fn without_kind(mut self) -> Self {
        let has_others =
            split_changes(&self.words).0.len() > 1 || self.choice.all || self.choice.selector.is_some();
        if has_others && self.words.first().is_some_and(|word| word.parse() == Ok(NODE)) {
            self.words.remove(0);
        }
        self
    }

    fn edit(&self, add: fn(&mut NodeEdit, &str) -> Result<(), Invalid>) -> Result<NodeEdit, Invalid> {
        let (names, changes) = split_changes(&self.words);
        let mut marks = NodeEdit { overwrite: self.overwrite, ..NodeEdit::default() };
        changes.iter().try_for_each(|change| add(&mut marks, change.trim()))?;
        let NodeEdit { nodes, selector, .. } = self.choice.edit(names)?;
        Ok(NodeEdit { nodes, selector, ..marks })
    }
}

pub(super) fn add_label(edit: &mut NodeEdit, change: &str) -> Result<(), Invalid> {
    if let Some(key) = change.strip_suffix('-').filter(|key| !key.contains('=')) {
        edit.remove_labels.insert(key.to_owned());
        return check_label_key(key);
    }
    let (key, value) = parse_label(change)?;
    match edit.labels.insert(key.clone(), value) {
        Some(_) => Err(Invalid(format!("the label {key} is given twice; keep one"))),
        None => Ok(()),
    }
}

fn add_taint(edit: &mut NodeEdit, change: &str) -> Result<(), Invalid> {
    let Some(removed) = change.strip_suffix('-') else {
        return change.parse().map(|taint| edit.taints.push(taint));
    };
    let (pair, effect) = match removed.rsplit_once(':') {
        Some((pair, effect)) => (pair, Some(effect.parse()?)),
        None => (removed, None),
    };
    // As in kubectl, a value here is not compared.
    let key = pair.split_once('=').map_or(pair, |(key, _)| key);
    edit.remove_taints.push(TaintRemoval { key: key.to_owned(), effect });
    check_label_key(key)
}

pub async fn run(command: &Command) -> Result<()> {
    let edit = match command {
        Command::Remove { node, force } => return remove(node, *force).await,
        Command::Rehost { node } => {
            connect()?.rehost_node(node).await?;
            return output::line(format_args!("node/{node} rehosted"));
        }
        Command::Drain(args) => return moves::drain(args).await,
        Command::Promote(args) => return promote::promote(args).await,
        Command::Demote(args) => return promote::demote(args).await,
        Command::Label(args) => args.edit(add_label),
        Command::Taint(args) => args.edit(add_taint),
        Command::Cordon(args) => args.choice.cordon(&args.nodes, true),
        Command::Uncordon(args) => args.choice.cordon(&args.nodes, false),
    };
    let edit = edit.map_err(bad_input)?;
    let done = match (command, edit.unschedulable) {
        (_, Some(true)) => "cordoned",
        (_, Some(false)) => "uncordoned",
        (Command::Label(_), _) if edit.labels.is_empty() => "unlabeled",
        (Command::Label(_), _) => "labeled",
        _ if edit.taints.is_empty() => "untainted",
        _ => "tainted",
    };
    let outcome = connect()?.edit_nodes(&edit).await?;
    for text in outcome.notes.iter() {
        note(text);
    }
    outcome.changes.iter().try_for_each(|change| {
        output::line(format_args!(
            "node/{} {}",
            change.name,
            if change.action == Action::Unchanged { "unchanged" } else { done }
        ))
    })
}

async fn remove(node: &Name, force: bool) -> Result<()> {
    let outcome = connect()?.remove_node(node, RemovalOptions { force }).await?;
    for text in outcome.notes.iter() {
        note(text);
    }
    if !outcome.changes.is_empty() {
        note("Nothing on that host was stopped or erased. If it still runs, shut it down.");
    }
    for change in &outcome.changes {
        output::line(format_args!("{}/{} forgotten", change.kind, change.name))?;
    }
    output::line(format_args!("node/{node} removed"))
}
