//! `run`: steps that the client takes in order, each with the results of those before it.
//!
//! ```text
//! file ─▶ read ─▶ check ─▶ for each step: fill in its values ─▶ act ─▶ reply ─▶ capture ─▶ scope
//! ```
//!
//! References are found once, in the file's own text. A value is only ever put in their place, escaped for it, so
//! nothing that a server or a program says is read as a reference, or as syntax.

mod action;
mod capture;
mod check;
mod journal;
mod read;
mod reply;
mod runner;
mod value;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use hostler_model::problem::{Position, Problem};

use tokio::signal::unix::{SignalKind, signal};

use crate::failure::FileProblems;
use crate::input::{name_of, read_bounded};
use crate::output::{self, Format};
use crate::{mask, params};
use action::Action;
use capture::Capture;
use value::{Scope, Setting, Tree};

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
    #[arg(short, long, ignore_case = true)]
    output: Option<Format>,
}

struct Runbook {
    /// As the user typed it.
    name: String,
    folder: PathBuf,
    steps: Vec<Step>,
    outputs: Vec<(String, Tree)>,
}

struct Step {
    /// One without an id has its number, which nothing can refer to.
    id: String,
    at: Position,
    action: Action,
    captures: Vec<Capture>,
    retry: Option<Retry>,
    once: bool,
}

struct Retry {
    every: Option<Setting<Duration>>,
    timeout: Option<Setting<Duration>>,
    /// What each of these captures has to be.
    until: Vec<(String, Tree)>,
}

impl Runbook {
    fn refuse(&self, problems: Vec<Problem>) -> anyhow::Error {
        refuse(&self.name, problems)
    }

    fn place(&self, at: Position) -> String {
        format!(" --> {}:{}:{}", self.name, at.line, at.column)
    }
}

fn refuse(name: &str, problems: Vec<Problem>) -> anyhow::Error {
    FileProblems { file: name.to_owned(), problems, is_bad_input: true }.into()
}

pub async fn run(args: &Args) -> Result<()> {
    let (name, settings) = (name_of(&args.runbook), args.params.settings()?);
    let folder = args.runbook.parent().unwrap_or(Path::new("")).to_owned();
    let (runbook, declared) = read::runbook(&read_bounded(&args.runbook)?, name.clone(), folder)
        .map_err(|problems| refuse(&name, problems))?;
    let scope =
        Scope::new(declared.bind(&settings, &mask::hide).map_err(|problems| refuse(&name, problems))?);
    let requests = check::check(&runbook, &scope)?;
    if args.check {
        return check::plan(&runbook, &requests, args.output).await;
    }
    // Dropping a step ends its program.
    let (mut interrupted, mut ended) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let outputs = tokio::select! {
        outputs = runner::run(&runbook, scope, args) => outputs?,
        _ = interrupted.recv() => bail!("the run was interrupted"),
        _ = ended.recv() => bail!("the run was terminated"),
    };
    match args.output {
        Some(format) => output::formatted(format, &outputs),
        None => outputs.iter().try_for_each(|(name, value)| {
            output::line(output::printable(&format!(
                "{name}: {}",
                hostler_model::document::text_of(&mask::value(value.clone()))
            )))
        }),
    }
}
