//! `validate`.

use std::path::PathBuf;

use anyhow::Result;
use hostler_client::error::FileProblems;
use hostler_client::request_file::Input;
use hostler_model::limits;
use hostler_model::problem::Problem;
use hostler_model::request::Outside;

use super::params;
use crate::terminal::Terminal;
use crate::terminal::output::{self, Format, note};

#[derive(clap::Args)]
pub struct Args {
    /// The request file, in YAML or JSON; `-` reads standard input
    #[arg(short, long, alias = "filename")]
    file: PathBuf,
    /// Print the expanded request, which is the same for the same meaning
    #[arg(short, long, ignore_case = true)]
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
    let input = Input::read(&args.file, &args.params.settings()?, &Terminal)?;
    let file = &input.file;
    let outside = file.outside.iter().take(limits::PROBLEMS);
    if args.self_contained && !file.outside.is_empty() {
        let dangling = |outside| format!("{}; correct this, or add it to `spec`", missing(outside));
        let problems = outside.map(|outside| Problem::at(outside.at, dangling(outside))).collect();
        return Err(FileProblems { file: input.name, problems, is_bad_input: true }.into());
    }
    for outside in outside {
        note(input.warning(outside.at, format_args!("{}, so the cluster must have it", missing(outside))));
    }
    if let Some(format) = args.output {
        return output::formatted(format, &file.expanded());
    }
    file.requests.iter().try_for_each(|request| {
        let count = request.resources.len() + request.nodes.len();
        output::line(format_args!(
            "request \"{}\" is valid: {count} resource{}",
            request.id,
            if count == 1 { "" } else { "s" }
        ))
    })
}
