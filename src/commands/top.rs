//! `top`.

use std::cmp::Reverse;

use anyhow::Result;
use clap::ValueEnum;
use hostler_api::wire::{Collection, Rates, UsageView};
use hostler_client::error::bad_input;
use hostler_model::kinds::Kind;

use super::get::columns::{bytes, joined};
use super::span::Span;
use super::targets::{self, Targets, Wanted};
use crate::terminal::output::{self, Format};
use crate::terminal::table::{self, Row};

#[derive(Clone, Copy, ValueEnum)]
enum Order {
    Cpu,
    Memory,
    Disk,
    Network,
    Name,
}

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    span: Span,
    /// Those that use most come first
    #[arg(long, value_enum, default_value = "cpu", ignore_case = true)]
    sort_by: Order,
    #[arg(short, long)]
    output: Option<Format>,
}

impl Order {
    fn amount(self, usage: &UsageView) -> Option<u64> {
        let rates = usage.per_second;
        match self {
            Self::Cpu => rates.map(|rates| rates.millicores),
            Self::Memory => usage.memory_used_bytes,
            Self::Disk => rates.map(|rates| rates.disk_read_bytes.saturating_add(rates.disk_written_bytes)),
            Self::Network => {
                rates.map(|rates| rates.network_received_bytes.saturating_add(rates.network_sent_bytes))
            }
            Self::Name => None,
        }
    }
}

fn percent(part: Option<u64>, whole: Option<u64>) -> String {
    let share = part.zip(whole).and_then(|(part, whole)| (u128::from(part) * 100).checked_div(whole.into()));
    joined(share.map(|share| format!("{share}%")))
}

fn row(usage: &UsageView, shows_project: bool) -> Row {
    let rate =
        |of: fn(&Rates) -> u64| joined(usage.per_second.map(|rates| format!("{}/s", bytes(of(&rates)))));
    let millicores = usage.per_second.map(|rates| rates.millicores);
    let project = usage.project.as_ref().filter(|_| shows_project);
    let mut row = Row::from_iter(project.map(|project| ("Project", project.to_string())));
    row.push(("Name", usage.name.to_string()));
    row.extend(usage.node.as_ref().map(|node| ("Node", node.to_string())));
    row.extend([
        (
            "CPU",
            joined(
                millicores.map(|millicores| format!("{}.{:02}", millicores / 1000, millicores % 1000 / 10)),
            ),
        ),
        ("CPU%", percent(millicores, usage.cpus.map(|cpus| cpus.saturating_mul(1000)))),
        ("Memory", joined(usage.memory_used_bytes.map(bytes))),
        ("Memory%", percent(usage.memory_used_bytes, usage.memory_bytes)),
        ("Read", rate(|rates| rates.disk_read_bytes)),
        ("Written", rate(|rates| rates.disk_written_bytes)),
        ("Received", rate(|rates| rates.network_received_bytes)),
        ("Sent", rate(|rates| rates.network_sent_bytes)),
    ]);
    row
}

pub async fn run(args: &Args) -> Result<()> {
    let wanted = args.targets.resources()?;
    let [Wanted { kind: kind @ (Collection::Resources(Kind::Vm) | Collection::Nodes), names }] =
        wanted.as_slice()
    else {
        return Err(bad_input("`top` takes vms, or nodes"));
    };
    let client = args.span.connect()?;
    let mut all = client.usage(*kind, args.targets.selector.as_ref()).await?;
    if !names.is_empty() {
        let named = targets::fetch(&client, *kind, names, None).await?;
        all.retain(|usage| {
            named.iter().any(|view| (&view.project, &view.name) == (&usage.project, &usage.name))
        });
    }
    all.sort_by_key(|usage| Reverse(args.sort_by.amount(usage)));
    if let Some(format) = args.output {
        return output::formatted(format, &all);
    }
    let rows: Vec<_> = all.iter().map(|usage| row(usage, client.spans_projects())).collect();
    let things = if *kind == Collection::Nodes { "nodes" } else { "running vms" };
    table::print_or_say_none(&rows, &args.targets.title([things.to_owned()].into_iter()))
}
