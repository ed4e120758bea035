//! `wait`.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use hostler_api::wire::{Collection, Phase, View, WatchOptions};
use hostler_client::error::bad_input;
use hostler_client::mask::one_line;
use hostler_client::workflows::Feed;
use hostler_client::{Client, parse_duration};
use hostler_model::kinds::Kind;
use hostler_model::problem::{Invalid, quote, suggest};
use hostler_model::value::{Name, fold};
use tokio::time::Instant;

use super::get::columns::path;
use super::span::Span;
use super::targets::{Targets, Wanted, not_found};
use crate::terminal::jsonpath::Template;
use crate::terminal::output::{self, note};

/// Even a timeout of zero gets one look, which may take this long.
const FIRST_LOOK: Duration = Duration::from_secs(10);
/// The most resources that the message of a timeout names.
const NAMED: usize = 16;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    span: Span,
    /// phase=PHASE, settled, create, delete, or jsonpath={PATH}[=VALUE]
    #[arg(long = "for", value_name = "CONDITION", default_value = "settled")]
    condition: Condition,
    /// A kind without names means all of it, so this changes nothing
    #[arg(long, hide = true)]
    all: bool,
    /// How long to wait; 0s looks once
    #[arg(long, default_value = "5m", value_parser = parse_duration)]
    timeout: Duration,
}

#[derive(Clone)]
enum Condition {
    Phase(Phase),
    Settled,
    Created,
    Deleted,
    /// Without a value, any text will do.
    Field(Arc<Template>, Option<String>),
}

impl FromStr for Condition {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let (word, rest) = text.split_once('=').unwrap_or((text, ""));
        match (fold(word).as_str(), rest) {
            ("settled", "") => Ok(Self::Settled),
            ("create" | "created", "") => Ok(Self::Created),
            ("delete" | "deleted", "") => Ok(Self::Deleted),
            ("phase" | "condition", _) => {
                match Phase::ALL.iter().find(|phase| fold(&phase.to_string()) == fold(rest)) {
                    Some(Phase::Deleted) => Ok(Self::Deleted),
                    Some(phase) => Ok(Self::Phase(*phase)),
                    None => {
                        let phases = Vec::from_iter(Phase::ALL.iter().map(Phase::to_string));
                        let remedy = suggest(rest, &Vec::from_iter(phases.iter().map(String::as_str)));
                        Err(Invalid(format!("unknown phase {}; {remedy}", quote(rest))))
                    }
                }
            }
            ("jsonpath", _) => match rest.split_once("}=") {
                Some((path, value)) => {
                    Ok(Self::Field(Arc::new(format!("{path}}}").parse()?), Some(value.to_owned())))
                }
                None if rest.ends_with('}') => Ok(Self::Field(Arc::new(rest.parse()?), None)),
                None => Err(Invalid("write the path in braces, as in `jsonpath={.node}=hv1`".to_owned())),
            },
            _ => Err(Invalid(format!(
                "unknown condition {}; write `phase=Running`, `settled`, `create`, `delete` or `jsonpath={{.node}}=hv1`",
                quote(text)
            ))),
        }
    }
}

impl Condition {
    /// A phase counts only if it is that of the latest spec, so that a wait after `restart` sees the new boot.
    fn holds(&self, view: &View) -> bool {
        match self {
            Self::Phase(phase @ (Phase::Running | Phase::Stopped | Phase::Ready | Phase::Failed)) => {
                view.phase == *phase && view.current
            }
            Self::Phase(phase) => view.phase == *phase,
            Self::Settled => view.settled,
            Self::Created => true,
            Self::Deleted => false,
            Self::Field(template, value) => {
                let text = template.fill(&serde_json::to_value(view).unwrap_or_default());
                value.as_ref().map_or(!text.is_empty(), |value| *value == text)
            }
        }
    }
}

/// The phases that tell of each kind's own state. Any kind can also be in the others.
fn own_phases(kind: Collection) -> &'static [Phase] {
    match kind {
        Collection::Resources(Kind::Vm) => {
            &[Phase::Running, Phase::Stopped, Phase::Starting, Phase::Paused, Phase::Migrating]
        }
        Collection::Resources(Kind::Volume) => &[Phase::Ready, Phase::Creating, Phase::Migrating],
        Collection::Resources(Kind::Nic) => &[Phase::Attached, Phase::Detached],
        Collection::Resources(
            Kind::Network
            | Kind::Share
            | Kind::Repository
            | Kind::BackupPolicy
            | Kind::Firewall
            | Kind::Project,
        ) => &[Phase::Ready],
        Collection::Nodes => &[Phase::Ready, Phase::NotReady, Phase::Unreachable],
        Collection::Requests => &[Phase::Placed],
    }
}

/// A wait for a phase of another kind could only time out.
fn check_phase(kind: Collection, phase: Phase) -> Result<()> {
    let is_of_another = Collection::all().any(|other| own_phases(other).contains(&phase));
    if is_of_another && !own_phases(kind).contains(&phase) {
        return Err(bad_input(format!(
            "no {kind} is ever {phase}; did you mean `phase={}`?",
            own_phases(kind)[0]
        )));
    }
    Ok(())
}

pub async fn run(args: &Args) -> Result<()> {
    let (wanted, client) = (args.targets.resources()?, args.span.connect()?);
    let deadline = Instant::now() + args.timeout;
    if let Condition::Phase(phase) = args.condition {
        wanted.iter().try_for_each(|own| check_phase(own.kind, phase))?;
    }
    let mut met = Vec::new();
    for Wanted { kind, names } in &wanted {
        for name in names.iter().map(Some).chain(names.is_empty().then_some(None)) {
            met.extend(until_met(&client, args, (*kind, name), deadline).await?);
        }
    }
    if met.is_empty() && !matches!(args.condition, Condition::Deleted) {
        bail!("there are no {}", args.targets.title(wanted.iter().map(|own| own.kind.plural())));
    }
    met.iter().try_for_each(|path| output::line(format_args!("{path} condition met")))
}

/// Returns what the condition holds for, each as `KIND/NAME`.
async fn until_met(
    client: &Client,
    args: &Args,
    (kind, name): (Collection, Option<&Name>),
    deadline: Instant,
) -> Result<Vec<String>> {
    let options = WatchOptions {
        kinds: Some(kind.plural()),
        selector: args.targets.selector.as_ref().map(ToString::to_string),
        name: name.cloned(),
        changes_only: false,
    };
    let mut feed = Feed::new(client, options);
    let mut limit = deadline.max(Instant::now() + FIRST_LOOK);
    let mut seen = std::collections::BTreeSet::new();
    while let Ok(changes) = tokio::time::timeout_at(limit, feed.next(|text| note(text))).await {
        limit = deadline;
        seen.extend(changes?.iter().map(|change| path(&change.now)));
        match (&args.condition, feed.views().next(), name) {
            (Condition::Deleted, None, _) => return Ok(seen.into_iter().collect()),
            (Condition::Created, None, _) => {}
            (_, None, Some(name)) => return Err(not_found(kind.singular(), name).into()),
            (condition, ..) if feed.views().all(|view| condition.holds(view)) => {
                let mut met: Vec<_> = feed.views().map(path).collect();
                met.sort();
                return Ok(met);
            }
            _ => {}
        }
    }
    let state = |view: &View| match one_line(&view.message) {
        message if message.is_empty() => format!("\n  {}: {}", path(view), view.phase),
        message => format!("\n  {}: {}: {message}", path(view), view.phase),
    };
    let mut unmet: Vec<_> = feed.views().filter(|view| !args.condition.holds(view)).map(state).collect();
    unmet.sort();
    unmet.truncate(NAMED);
    bail!("timed out after {}{}", humantime::format_duration(args.timeout), unmet.concat())
}
