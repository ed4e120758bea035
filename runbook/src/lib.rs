//! Runbooks: steps that the client takes in order, each with the results of those before it.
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
mod steps;
mod value;
mod xml;

use std::path::{Path, PathBuf};

use anyhow::Result;
use hostler_api::wire::Plan;
use hostler_client::request_file::{name_of, read_bounded};
use hostler_client::{Frontend, mask};
use hostler_model::params::Settings;
use serde_json::{Map, Value};

pub use runner::RunOptions;

use steps::{Runbook, refuse};
use value::Scope;

/// A runbook with its parameters, in which nothing is known to be wrong.
pub struct Checked {
    path: PathBuf,
    runbook: Runbook,
    scope: Scope,
    requests: check::Requests,
}

impl Checked {
    pub fn read(path: &Path, settings: &Settings) -> Result<Self> {
        let name = name_of(path);
        let folder = path.parent().unwrap_or(Path::new("")).to_owned();
        let read = read::runbook(&read_bounded(path)?, name.clone(), folder);
        let (runbook, declared) = read.map_err(|problems| refuse(&name, problems))?;
        let scope =
            Scope::new(declared.bind(settings, &mask::hide).map_err(|problems| refuse(&name, problems))?);
        let requests = check::check(&runbook, &scope)?;
        Ok(Self { path: path.to_owned(), runbook, scope, requests })
    }

    pub fn name(&self) -> &str {
        &self.runbook.name
    }

    pub fn step_count(&self) -> usize {
        self.runbook.steps.len()
    }

    /// Plans its requests, and runs nothing. `None` if none of them can be planned yet.
    pub async fn plan(&self, frontend: &dyn Frontend) -> Result<Option<Plan>> {
        check::plan(&self.runbook, &self.requests, frontend).await
    }

    /// Returns the runbook's outputs.
    pub async fn run(self, options: &RunOptions, frontend: &dyn Frontend) -> Result<Map<String, Value>> {
        runner::run(&self.runbook, &self.path, self.scope, options, frontend).await
    }
}
