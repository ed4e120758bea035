//! `plan` and `diff`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use hostler_api::wire::{Action, Collection, LossOptions, Plan, PlanOptions};
use hostler_client::connect;
use hostler_client::error::bad_input;
use hostler_client::mask::printable;
use hostler_client::request_files::Inputs;
use hostler_model::kinds::Kind;
use hostler_model::placement::Strategy;
use hostler_model::problem::list;
use hostler_model::value::Reference;
use hostler_scheduler::{OfflineError, plan_offline};

use super::names::{NODE, NameArg};
use super::params;
use crate::terminal::output::{self, ClosedPipe, Format, note};
use crate::terminal::{Terminal, table};

#[derive(clap::Args)]
pub struct Args {
    /// A request file in YAML or JSON, or a folder of them; `-` reads standard input. May be repeated
    #[arg(short, long = "file", alias = "filename", value_name = "FILE", required_unless_present_any = ["lose", "lose_any"])]
    files: Vec<PathBuf>,
    /// Show which VMs would restart where if this node died, after any file has been applied
    #[arg(long, value_name = "NODE", conflicts_with = "prune", reference_to = NODE)]
    lose: Option<Reference>,
    /// The same for each node in turn
    #[arg(long, conflicts_with_all = ["lose", "prune"])]
    lose_any: bool,
    /// Plan without a cluster, on the nodes that this request lists
    #[arg(long, value_name = "FILE")]
    nodes: Option<PathBuf>,
    /// With --nodes, the scheduler's setting: spread or pack
    #[arg(long, requires = "nodes")]
    placement: Option<Strategy>,
    /// As for apply
    #[arg(long, conflicts_with = "nodes")]
    prune: bool,
    /// Print the plan for a program, with every node's verdict on each VM
    #[arg(short, long)]
    output: Option<Format>,
    #[command(flatten)]
    params: params::Args,
}

#[derive(clap::Args)]
pub struct DiffArgs {
    /// A request file in YAML or JSON, or a folder of them; `-` reads standard input. May be repeated
    #[arg(short, long = "file", alias = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// As for apply
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    params: params::Args,
}

pub async fn run(args: &Args) -> Result<()> {
    let settings = args.params.settings()?;
    let input =
        (!args.files.is_empty()).then(|| Inputs::read(&args.files, &settings, &Terminal)).transpose()?;
    let loss = (args.lose_any || args.lose.is_some())
        .then(|| LossOptions { node: args.lose.clone(), brief: args.output.is_none() });
    let plan = match (&args.nodes, &input, &loss) {
        (Some(path), Some(input), _) if args.files == [path.clone()] => {
            offline(input, input, args, loss.as_ref())?
        }
        (Some(path), ..) => {
            let none = Default::default();
            let nodes = Inputs::read(
                std::slice::from_ref(path),
                if input.is_none() { &settings } else { &none },
                &Terminal,
            )?;
            offline(&nodes, input.as_ref().unwrap_or(&nodes), args, loss.as_ref())?
        }
        (None, Some(input), None) => ask(input, args.prune, args.output).await?,
        (None, Some(input), Some(loss)) => {
            connect()?.plan_loss(&input.to_json(), loss).await.map_err(|error| input.explain(error.into()))?
        }
        (None, None, Some(loss)) => connect()?.plan_loss("", loss).await?,
        (None, None, None) => return Err(bad_input("there is no file to plan; name one with -f")),
    };
    show(plan, args.output, if loss.is_some() { print_loss } else { print })
}

/// Only a program is given every node's verdict.
pub(super) async fn ask(input: &Inputs, prune: bool, format: Option<Format>) -> Result<Plan> {
    let answer = connect()?.plan(&input.to_json(), PlanOptions { prune, brief: format.is_none() }).await;
    answer.map_err(|error| input.explain(error.into()))
}

/// As diff(1) does, it exits with 0 if nothing differs, with 1 if anything does, and with 2 if it cannot tell.
pub async fn diff(args: &DiffArgs) -> Result<ExitCode> {
    let ask = async {
        ask(&Inputs::read(&args.files, &args.params.settings()?, &Terminal)?, args.prune, None).await
    };
    let plan = ask.await.map_err(|error| bad_input(format!("{error:#}")))?;
    let mut lines = Vec::new();
    for change in &plan.outcome.changes {
        let sign = match change.action {
            Action::Created | Action::Undeleted => '+',
            Action::Updated => '~',
            Action::Deleted => '-',
            Action::Unchanged | Action::Reused | Action::Absent => continue,
        };
        lines.push(format!("{sign} {}/{}", change.kind, change.name));
    }
    lines.extend(plan.new_annotations.iter().map(|request| format!("~ request/{request} (its annotations)")));
    plan.outcome.waiting.iter().for_each(note);
    match lines.iter().try_for_each(output::line).and_then(|()| print_details(&plan)) {
        Err(error) if !error.is::<ClosedPipe>() => Err(bad_input(error)),
        _ => Ok(u8::from(!lines.is_empty()).into()),
    }
}

/// Prints a plan, and fails if it does not fit.
pub(super) fn show(plan: Plan, format: Option<Format>, for_person: fn(&Plan) -> Result<()>) -> Result<()> {
    // A closed pipe must not hide that it does not fit.
    let printed = format.map_or_else(|| for_person(&plan), |format| output::formatted(format, &plan));
    for text in plan.outcome.notes.iter() {
        note(text);
    }
    if !plan.placed {
        let down = plan
            .vms
            .iter()
            .filter(|vm| vm.lost.is_some() && vm.node.is_none())
            .map(|vm| format!("vm \"{}\"", vm.name));
        let down =
            Some(list(down)).filter(|down| !down.is_empty()).map(|down| format!("{down} would not restart"));
        bail!("{}", plan.outcome.waiting.into_iter().chain(down).collect::<Vec<_>>().join("\n"));
    }
    printed
}

fn offline(nodes: &Inputs, input: &Inputs, args: &Args, loss: Option<&LossOptions>) -> Result<Plan> {
    let stated = nodes.requests();
    if stated.iter().all(|request| request.nodes.is_empty()) {
        let names = list(nodes.files.iter().map(|input| &input.name));
        return Err(bad_input(format!("{names} lists no node; add one of `type: node`")));
    }
    let strategy = args.placement.unwrap_or_default();
    let brief = args.output.is_none();
    plan_offline(&stated, &input.requests(), strategy, brief, loss).map_err(|error| match error {
        OfflineError::Nodes(refusal) => nodes.located(refusal),
        OfflineError::Requests(refusal) => input.located(refusal),
    })
}

fn print_loss(plan: &Plan) -> Result<()> {
    if plan.vms.is_empty() {
        return output::line("No running VM would be lost.");
    }
    let rows = plan.vms.iter().map(|vm| {
        let outcome = vm
            .node
            .as_ref()
            .map_or_else(|| format!("stays down: {}", vm.reason), |node| format!("restarts on {node}"));
        vec![vm.lost.as_ref().map(ToString::to_string).unwrap_or_default(), vm.name.to_string(), outcome]
    });
    table::with_header(&["LOST", "VM", "OUTCOME"], rows)
}

pub fn print(plan: &Plan) -> Result<()> {
    let mut vms = plan.vms.iter();
    let rows = plan.outcome.changes.iter().map(|change| {
        let action = match change.action {
            Action::Created | Action::Undeleted => "create",
            Action::Updated => "change",
            Action::Unchanged => "keep",
            Action::Reused => "reuse",
            Action::Deleted
                if plan
                    .erases
                    .iter()
                    .any(|erased| erased.starts_with(&format!("{} \"{}\" (", change.kind, change.name))) =>
            {
                "ERASE"
            }
            Action::Deleted => "delete",
            Action::Absent => "absent",
        };
        let is_listed = change.kind == Collection::Resources(Kind::Vm)
            && !matches!(change.action, Action::Deleted | Action::Absent);
        let node = is_listed
            .then(|| vms.next())
            .flatten()
            .map(|vm| vm.node.as_ref().map_or("(none)", |node| node.as_str()));
        vec![
            action.to_owned(),
            format!("{}/{}", change.kind, change.name),
            node.unwrap_or_default().to_owned(),
        ]
    });
    table::with_header(&["ACTION", "RESOURCE", "NODE"], rows)?;
    print_details(plan)
}

/// Prints each field that would change, and what would be erased.
fn print_details(plan: &Plan) -> Result<()> {
    for fields in plan.diff.chunk_by(|a, b| (a.kind, &a.name) == (b.kind, &b.name)) {
        let shown = |value: &serde_json::Value| {
            if value.is_null() { "(none)".to_owned() } else { hostler_model::document::text_of(value) }
        };
        for (index, field) in fields.iter().enumerate() {
            let title = if index == 0 { format!("\n{}/{}\n", field.kind, field.name) } else { String::new() };
            let when = if field.needs_restart { "at its next restart" } else { "at once" };
            output::line(printable(&format!(
                "{title}  {}: {} -> {}   ({when})",
                field.field,
                shown(&field.from),
                shown(&field.to)
            )))?;
        }
    }
    if !plan.firewalled.is_empty() {
        let names = Vec::from_iter(plan.firewalled.iter().map(|name| format!("vm/{name}"))).join("\n  ");
        output::line(format_args!("\nThis would change the firewall rules of:\n  {}", printable(&names)))?;
    }
    if !plan.erases.is_empty() {
        output::line(format_args!(
            "\nThis would erase, for good:\n  {}",
            printable(&plan.erases.join("\n  "))
        ))?;
    }
    Ok(())
}
