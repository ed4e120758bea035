//! `validate`.

use std::path::PathBuf;

use anyhow::Result;
use hostler_client::error::{FileProblems, ProblemsOfFiles};
use hostler_client::request_files::Inputs;
use hostler_model::limits;
use hostler_model::problem::Problem;
use hostler_model::request::Outside;

use super::params;
use crate::terminal::Terminal;
use crate::terminal::output::{self, Format, note};

#[derive(clap::Args)]
pub struct Args {
    /// A request file in YAML or JSON, or a folder of them; `-` reads standard input. May be repeated
    #[arg(short, long = "file", alias = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Print the expanded request, which is the same for the same meaning
    #[arg(short, long)]
    output: Option<Format>,
    /// Refuse references to resources that the file does not hold
    #[arg(long)]
    self_contained: bool,
    #[command(flatten)]
    params: params::Args,
}

fn missing(outside: &Outside) -> String {
    format!(
        "{} \"{}\" is not in this file",
        outside.kind.map_or("the resource", |kind| kind.as_str()),
        outside.target
    )
}

pub fn run(args: &Args) -> Result<()> {
    let inputs = Inputs::read(&args.files, &args.params.settings()?, &Terminal)?;
    let mut faulty = Vec::new();
    for input in &inputs.files {
        let outside =
            input.file.outside.iter().filter(|used| inputs.holder_of(used).is_none()).take(limits::PROBLEMS);
        if args.self_contained {
            let dangling = |outside| format!("{}; correct this, or add it to `spec`", missing(outside));
            let problems: Vec<_> =
                outside.map(|outside| Problem::at(outside.at, dangling(outside))).collect();
            faulty.extend((!problems.is_empty()).then(|| FileProblems {
                file: input.name.clone(),
                problems,
                is_bad_input: true,
            }));
            continue;
        }
        for outside in outside {
            note(
                input.warning(outside.at, format_args!("{}, so the cluster must have it", missing(outside))),
            );
        }
    }
    if !faulty.is_empty() {
        return Err(ProblemsOfFiles(faulty).into());
    }
    if let Some(format) = args.output {
        return output::formatted(format, &hostler_model::request::expanded(inputs.requests()));
    }
    inputs.requests().iter().try_for_each(|request| {
        let count = request.resources.len() + request.nodes.len();
        output::line(format_args!(
            "request \"{}\" is valid: {count} resource{}",
            request.id,
            if count == 1 { "" } else { "s" }
        ))
    })
}
