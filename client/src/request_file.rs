//! Reads request files, and gives the scheduler's refusals their places in them.

use std::io::Read;
use std::path::Path;

use anyhow::Result;
use hostler_api::wire::ApiError;
use hostler_model::limits;
use hostler_model::params::Settings;
use hostler_model::problem::{Position, Problem};
use hostler_model::request::RequestFile;

use crate::error::{FileProblems, bad_input, is_about_input};
use crate::{ClientError, Frontend, mask};

pub struct Input {
    /// The file's name, as the user typed it.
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
    /// Adds the file's line numbers to a refusal, since the scheduler has seen only the expanded requests.
    pub fn located(&self, mut refusal: ApiError) -> anyhow::Error {
        if refusal.problems.is_empty() {
            return ClientError::Refused(refusal).into();
        }
        for problem in refusal.problems.iter_mut() {
            self.file.locate(problem);
        }
        FileProblems {
            file: self.name.clone(),
            problems: refusal.problems,
            is_bad_input: is_about_input(refusal.code),
        }
        .into()
    }

    pub fn read(path: &Path, settings: &Settings, frontend: &dyn Frontend) -> Result<Self> {
        let input = Self::named(path, RequestFile::resolve(&read_bounded(path)?, settings, &mask::hide))?;
        input.warn(frontend);
        Ok(input)
    }

    pub fn warn(&self, frontend: &dyn Frontend) {
        for warning in self.file.warnings() {
            frontend.say(&self.warning(warning.at.unwrap_or(Position::START), warning));
        }
    }

    pub fn warning(&self, at: Position, text: impl std::fmt::Display) -> String {
        format!("warning: {text}\n --> {}:{}:{}", self.name, at.line, at.column)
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
