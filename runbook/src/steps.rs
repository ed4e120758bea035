//! A runbook as it has been read, before any value is filled in.

use std::path::PathBuf;
use std::time::Duration;

use hostler_client::error::FileProblems;
use hostler_model::problem::{Position, Problem};

use crate::action::Action;
use crate::capture::Capture;
use crate::value::{Setting, Tree};

pub struct Runbook {
    /// The file's name, as the user typed it.
    pub name: String,
    pub folder: PathBuf,
    pub steps: Vec<Step>,
    pub outputs: Vec<(String, Tree)>,
}

pub struct Step {
    /// A step without an id has its number here, which nothing can refer to.
    pub id: String,
    pub at: Position,
    pub action: Action,
    pub captures: Vec<Capture>,
    pub retry: Option<Retry>,
    pub once: bool,
}

pub struct Retry {
    pub every: Option<Setting<Duration>>,
    pub timeout: Option<Setting<Duration>>,
    /// What each of these captures has to be.
    pub until: Vec<(String, Tree)>,
}

impl Runbook {
    pub fn refuse(&self, problems: Vec<Problem>) -> anyhow::Error {
        refuse(&self.name, problems)
    }

    pub fn place(&self, at: Position) -> String {
        format!(" --> {}:{}:{}", self.name, at.line, at.column)
    }
}

pub fn refuse(name: &str, problems: Vec<Problem>) -> anyhow::Error {
    FileProblems { file: name.to_owned(), problems, is_bad_input: true }.into()
}
