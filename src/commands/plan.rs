//! `plan`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use hostler_api::wire::{Action, Collection, LossOptions, Plan, PlanOptions};
use hostler_client::error::bad_input;
use hostler_client::mask::printable;
use hostler_client::request_file::Input;
use hostler_client::{ClientError, paths};
use hostler_model::kinds::Kind;
use hostler_model::placement::Strategy;
use hostler_model::problem::list;
use hostler_model::value::Reference;
use hostler_scheduler::{OfflineError, plan_offline};

use super::params;
use crate::terminal::Terminal;
use crate::terminal::output::{self, Format, note};

#[derive(clap::Args)]
pub struct Args {
    /// The request file, in YAML or JSON; `-` reads standard input
    #[arg(short, long, alias = "filename", required_unless_present_any = ["lose", "lose_any"])]
    file: Option<PathBuf>,
    /// Show which VMs would restart where if this node died, after any file has been applied
    #[arg(long, value_name = "NODE", conflicts_with = "prune")]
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
    #[arg(short, long, ignore_case = true)]
    output: Option<Format>,
    #[command(flatten)]
    params: params::Args,
}

pub async fn run(args: &Args) -> Result<()> {
    let (settings, brief) = (args.params.settings()?, args.output.is_none());
    let input = args.file.as_deref().map(|path| Input::read(path, &settings, &Terminal)).transpose()?;
    let loss = (args.lose_any || args.lose.is_some()).then(|| LossOptions { node: args.lose.clone(), brief });
    let plan = match &args.nodes {
        Some(path) => {
            let none = Default::default();
            let other = (Some(path) != args.file.as_ref())
                .then(|| Input::read(path, if input.is_none() { &settings } else { &none }, &Terminal))
                .transpose()?;
            let (Some(nodes), Some(input)) =
                (other.as_ref().or(input.as_ref()), input.as_ref().or(other.as_ref()))
            else {
                return Err(bad_input("there is no file to plan; name one with -f"));
            };
            offline(nodes, input, args, loss.as_ref())?
        }
        None => {
            let client = paths::client()?;
            let body = input.as_ref().map(|input| input.file.to_json()).unwrap_or_default();
            let answer = match &loss {
                Some(loss) => client.plan_loss(&body, loss).await,
                None => client.plan(&body, PlanOptions { prune: args.prune, brief }).await,
            };
            match (answer, &input) {
                (Err(ClientError::Refused(refusal)), Some(input)) => return Err(input.located(refusal)),
                (answer, _) => answer?,
            }
        }
    };
    // A closed pipe must not hide that it does not fit.
    let printed = match args.output {
        Some(format) => output::formatted(format, &plan),
        None if loss.is_some() => print_loss(&plan),
        None => print(&plan),
    };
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

fn offline(nodes: &Input, input: &Input, args: &Args, loss: Option<&LossOptions>) -> Result<Plan> {
    if nodes.file.requests.iter().all(|request| request.nodes.is_empty()) {
        return Err(bad_input(format!("{} lists no node; add one of `type: node`", nodes.name)));
    }
    let strategy = args.placement.unwrap_or_default();
    let brief = args.output.is_none();
    plan_offline(&nodes.file.requests, &input.file.requests, strategy, brief, loss).map_err(|error| {
        match error {
            OfflineError::Nodes(refusal) => nodes.located(refusal),
            OfflineError::Requests(refusal) => input.located(refusal),
        }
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
    output::table(&["LOST", "VM", "OUTCOME"], rows)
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
    output::table(&["ACTION", "RESOURCE", "NODE"], rows)?;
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
    if !plan.erases.is_empty() {
        output::line(format_args!(
            "\nThis would erase, for good:\n  {}",
            printable(&plan.erases.join("\n  "))
        ))?;
    }
    Ok(())
}
