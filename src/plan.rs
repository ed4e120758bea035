//! `plan`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use hostler_api::ClientError;
use hostler_api::wire::{Action, Collection, Plan, PlanOptions};
use hostler_model::placement::Strategy;
use hostler_model::resource::Kind;
use hostler_scheduler::state::{OfflineError, plan_offline};

use crate::failure::bad_input;
use crate::input::Input;
use crate::output::{self, Format, note, printable};
use crate::paths;

#[derive(clap::Args)]
pub struct Args {
    /// The request file, in YAML or JSON; `-` reads standard input
    #[arg(short, long, alias = "filename")]
    file: PathBuf,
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
}

pub async fn run(args: &Args) -> Result<()> {
    let (input, brief) = (Input::read(&args.file)?, args.output.is_none());
    let plan = match &args.nodes {
        Some(path) => {
            let other = (*path != args.file).then(|| Input::read(path)).transpose()?;
            offline(other.as_ref().unwrap_or(&input), &input, args.placement.unwrap_or_default(), brief)?
        }
        None => {
            match paths::client()?.plan(&input.file.to_json(), PlanOptions { prune: args.prune, brief }).await
            {
                Err(ClientError::Refused(refusal)) => return Err(input.located(refusal)),
                answer => answer?,
            }
        }
    };
    // A closed pipe must not hide that it does not fit.
    let printed = args.output.map_or_else(|| print(&plan), |format| output::formatted(format, &plan));
    plan.outcome.notes.iter().for_each(|text| note(printable(text)));
    if !plan.placed {
        bail!("{}", plan.outcome.waiting.join("\n"));
    }
    printed
}

fn offline(nodes: &Input, input: &Input, strategy: Strategy, brief: bool) -> Result<Plan> {
    if nodes.file.requests.iter().all(|request| request.nodes.is_empty()) {
        return Err(bad_input(format!("{} lists no node; add one of `type: node`", nodes.name)));
    }
    plan_offline(&nodes.file.requests, &input.file.requests, strategy, brief).map_err(|error| match error {
        OfflineError::Nodes(refusal) => nodes.located(refusal),
        OfflineError::Requests(refusal) => input.located(refusal),
    })
}

fn print(plan: &Plan) -> Result<()> {
    let mut vms = plan.vms.iter();
    let rows = plan.outcome.changes.iter().map(|change| {
        let action = match change.action {
            Action::Created => "create",
            Action::Updated => "change",
            Action::Unchanged => "keep",
            Action::Reused => "reuse",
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
    if !plan.erases.is_empty() {
        output::line(format_args!(
            "\nThis would erase, for good:\n  {}",
            printable(&plan.erases.join("\n  "))
        ))?;
    }
    Ok(())
}
