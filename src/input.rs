//! Reads request files, and `validate`.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hostler_api::ClientError;
use hostler_api::wire::ApiError;
use hostler_model::limits;
use hostler_model::params::Settings;
use hostler_model::problem::{Position, Problem};
use hostler_model::request::{Outside, RequestFile};

use crate::failure::{FileProblems, bad_input, is_about_input};
use crate::output::{self, Format, note};
use crate::{mask, params};

#[derive(clap::Args)]
pub struct ValidateArgs {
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

pub struct Input {
    /// As the user typed it.
    pub name: String,
    pub file: RequestFile,
}

pub fn name_of(path: &Path) -> String {
    if path == Path::new("-") { "<stdin>".to_owned() } else { path.display().to_string() }
}

/// Reads a file, or standard input for `-`. One byte more than the limit is enough to refuse one of any size.
pub fn read_bounded(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut read = |source: &mut dyn Read| source.take(limits::BYTES as u64 + 1).read_to_end(&mut bytes);
    let read = if path == Path::new("-") {
        read(&mut std::io::stdin())
    } else {
        std::fs::File::open(path).and_then(|mut file| read(&mut file))
    };
    read.map(|_| bytes).map_err(|error| bad_input(format!("cannot read {}: {error}", name_of(path))))
}

impl Input {
    /// Gives the scheduler's refusal of this file its lines. It has seen only the expansion.
    pub fn located(&self, mut refusal: ApiError) -> anyhow::Error {
        if refusal.problems.is_empty() {
            return ClientError::Refused(refusal).into();
        }
        refusal.problems.iter_mut().for_each(|problem| self.file.locate(problem));
        FileProblems {
            file: self.name.clone(),
            problems: refusal.problems,
            is_bad_input: is_about_input(refusal.code),
        }
        .into()
    }

    pub fn read(path: &Path, settings: &Settings) -> Result<Self> {
        let input = Self::named(path, RequestFile::resolve(&read_bounded(path)?, settings, &mask::hide))?;
        for warning in input.file.warnings() {
            warn(&input.name, warning.at.unwrap_or(Position::START), warning);
        }
        Ok(input)
    }

    /// For what needs only to know which resources it lists, and so can do without a key or a password.
    pub fn read_outline(path: &Path, settings: &Settings) -> Result<Self> {
        let bytes = read_bounded(path)?;
        let outline = RequestFile::foresee(&bytes, settings, true, &mask::hide).ok().flatten();
        Self::named(path, outline.map_or_else(|| RequestFile::resolve(&bytes, settings, &mask::hide), Ok))
    }

    pub fn named(path: &Path, parsed: Result<RequestFile, Vec<Problem>>) -> Result<Self> {
        let name = name_of(path);
        match parsed {
            Ok(file) => Ok(Self { name, file }),
            Err(problems) => Err(FileProblems { file: name, problems, is_bad_input: true }.into()),
        }
    }

    /// [`Self::located`], for any failure of a call that sent this file.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        match error.downcast() {
            Ok(ClientError::Refused(refusal)) => self.located(refusal),
            Ok(error) => error.into(),
            Err(error) => error,
        }
    }
}

fn warn(file: &str, at: Position, warning: impl std::fmt::Display) {
    note(format_args!("warning: {warning}\n --> {file}:{}:{}", at.line, at.column));
}
fn missing(outside: &Outside) -> String {
    format!(
        "{} \"{}\" is not in this file",
        outside.kind.map_or("the resource", |kind| kind.as_str()),
        outside.target
    )
}

pub fn validate(args: &ValidateArgs) -> Result<()> {
    let Input { name, file } = Input::read(&args.file, &args.params.settings()?)?;
    let outside = file.outside.iter().take(limits::PROBLEMS);
    if args.self_contained && !file.outside.is_empty() {
        let dangling = |outside| format!("{}; correct this, or add it to `spec`", missing(outside));
        let problems = outside.map(|outside| Problem::at(outside.at, dangling(outside))).collect();
        return Err(FileProblems { file: name, problems, is_bad_input: true }.into());
    }
    for outside in outside {
        warn(&name, outside.at, format_args!("{}, so the cluster must have it", missing(outside)));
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
