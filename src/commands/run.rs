//! `run`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use hostler_client::mask;
use hostler_model::document::text_of;
use hostler_runbook::{Checked, RunOptions};
use tokio::signal::unix::{SignalKind, signal};

use super::params;
use crate::terminal::Terminal;
use crate::terminal::output::{self, Format, note};

#[derive(clap::Args)]
pub struct Args {
    /// The runbook, in YAML or JSON. The paths in it are relative to it
    runbook: PathBuf,
    #[command(flatten)]
    params: params::Args,
    /// Check its references and plan its requests, and run nothing
    #[arg(long)]
    check: bool,
    /// Where `once` steps are recorded. The default is .RUNBOOK.journal, beside the runbook
    #[arg(long, value_name = "FILE")]
    journal: Option<PathBuf>,
    /// Run this `once` step again; may be repeated
    #[arg(long, value_name = "STEP", conflicts_with = "check")]
    redo: Vec<String>,
    /// Print the outputs for a program
    #[arg(short, long)]
    output: Option<Format>,
}

pub async fn run(args: &Args) -> Result<()> {
    let runbook = Checked::read(&args.runbook, &args.params.settings()?)?;
    if args.check {
        return check(&runbook, args.output).await;
    }
    let options = RunOptions { journal: args.journal.clone(), redo: args.redo.clone() };
    let mut interrupted = signal(SignalKind::interrupt())?;
    let mut terminated = signal(SignalKind::terminate())?;
    // Dropping the run ends the program of its current step.
    let outputs = tokio::select! {
        outputs = runbook.run(&options, &Terminal) => outputs?,
        _ = interrupted.recv() => bail!("the run was interrupted"),
        _ = terminated.recv() => bail!("the run was terminated"),
    };
    if let Some(format) = args.output {
        return output::formatted(format, &outputs);
    }
    for (name, value) in outputs {
        output::line(format_args!("{name}: {}", text_of(&mask::value(value))))?;
    }
    Ok(())
}

async fn check(runbook: &Checked, format: Option<Format>) -> Result<()> {
    let plan = runbook.plan(&Terminal).await?;
    match (format, &plan) {
        (Some(format), _) => {
            output::formatted(format, &serde_json::json!({"steps": runbook.step_count(), "plan": plan}))?
        }
        (None, Some(plan)) => super::plan::print(plan)?,
        (None, None) => {}
    }
    if let Some(plan) = plan.filter(|plan| !plan.placed) {
        bail!("{}", plan.outcome.waiting.join("\n"));
    }
    note(format_args!("{} is valid, and nothing was run.", runbook.name()));
    Ok(())
}
