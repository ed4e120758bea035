//! Which cluster a command talks to, as whom, and about which project.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use hostler_api::{Address, ClientConfig, durable};
use hostler_model::value::{ProjectName, Secret};
use serde::{Deserialize, Serialize};

use crate::Client;
use crate::contexts::{ContextName, Contexts};
use crate::error::bad_input;
use crate::paths::{self, CLIENT_VARIABLE};

pub const CONTEXT_VARIABLE: &str = "HOSTLER_CONTEXT";
pub const PROJECT_VARIABLE: &str = "HOSTLER_PROJECT";
pub const TOKEN_VARIABLE: &str = "HOSTLER_TOKEN";

/// A client configuration. It has a certificate with its key, or an API token.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Profile {
    /// The schedulers' addresses, which are tried in order.
    pub servers: Vec<Address>,
    /// The project of every command that names none.
    pub project: Option<ProjectName>,
    pub ca: String,
    pub certificate: Option<String>,
    pub key: Option<Secret>,
    pub token: Option<Secret>,
}

/// What the command line has chosen. It counts before the environment and the files.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    pub context: Option<ContextName>,
    pub project: Option<ProjectName>,
}

static CHOICE: OnceLock<Choice> = OnceLock::new();

impl Choice {
    /// Makes this the choice of the whole process. Only the first call counts.
    pub fn make(self) {
        drop(CHOICE.set(self));
    }

    pub fn current() -> Self {
        CHOICE.get().cloned().unwrap_or_default()
    }

    /// The environment in which another `hostler` makes the same choice.
    pub fn variables(&self) -> Vec<(&'static str, OsString)> {
        let file = self.context.as_ref().and_then(|name| Some(Contexts::of_user().ok()?.file_of(name)));
        let project = self.project.as_ref().map(|project| (PROJECT_VARIABLE, project.as_str().into()));
        file.map(|file| (CLIENT_VARIABLE, file.into())).into_iter().chain(project).collect()
    }
}

fn from_variable<T: std::str::FromStr<Err: std::fmt::Display>>(name: &str) -> Result<Option<T>> {
    let text = std::env::var(name).ok().filter(|text| !text.trim().is_empty());
    text.map(|text| text.parse().map_err(|why| bad_input(format!("{name}: {why}")))).transpose()
}

impl Profile {
    /// The file of the first that is set or exists of these: `--context`, `HOSTLER_CONFIG`, `HOSTLER_CONTEXT`, the current
    /// context, the user's `client.toml`, and the configuration of the scheduler on this host.
    pub fn find() -> Result<Option<PathBuf>> {
        if let Some(name) = Choice::current().context {
            return Contexts::of_user()?.need(&name).map(Some);
        }
        if let Some(file) = paths::variable(CLIENT_VARIABLE) {
            return Ok(Some(file));
        }
        let named = match (from_variable(CONTEXT_VARIABLE)?, Contexts::of_user()) {
            (None, Ok(contexts)) => contexts.current()?,
            (named, _) => named,
        };
        if let Some(name) = named {
            return Contexts::of_user()?.need(&name).map(Some);
        }
        let own = paths::user_folder().map(|folder| folder.join("client.toml"));
        Ok(own.into_iter().chain([paths::admin_file()]).find(|path| path.exists()))
    }

    pub fn load(path: &Path) -> Result<Self> {
        durable::read_toml(path).map_err(bad_input)?.ok_or_else(|| {
            bad_input(format!(
                "{} does not exist; set {CLIENT_VARIABLE} to a client configuration",
                path.display()
            ))
        })
    }

    pub fn to_toml(&self) -> Result<String> {
        Ok(toml::to_string_pretty(self)?)
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        Ok(durable::write_toml(path, self, 0o600)?)
    }

    /// `None` if it has no certificate.
    pub fn with_certificate(self) -> Option<ClientConfig> {
        Some(ClientConfig {
            servers: self.servers,
            ca: self.ca,
            certificate: self.certificate?,
            key: self.key?,
        })
    }

    fn connect(&self, path: &Path) -> Result<Client> {
        if self.token.is_none() && (self.certificate.is_none() || self.key.is_none()) {
            return Err(bad_input(format!(
                "{} needs a `certificate` and a `key`, or else a `token`; {TOKEN_VARIABLE} can also give one",
                path.display()
            )));
        }
        Client::of_profile(self).with_context(|| format!("cannot use {}", path.display()))
    }
}

/// A client that follows this file alone, whatever the command line and the environment say.
pub fn connect_with(path: &Path) -> Result<Client> {
    Profile::load(path)?.connect(path)
}

/// A client of the chosen cluster, in the chosen project.
pub fn connect() -> Result<Client> {
    let path = Profile::find()?.ok_or_else(|| {
        bad_input(format!(
            "no cluster is configured; set {CLIENT_VARIABLE} to a client configuration, or run as root on the scheduler's host"
        ))
    })?;
    let mut profile = Profile::load(&path)?;
    let project = match Choice::current().project {
        None => from_variable(PROJECT_VARIABLE)?,
        chosen => chosen,
    };
    profile.project = project.or(profile.project);
    profile.token = from_variable::<String>(TOKEN_VARIABLE)?.map(Secret::new).or(profile.token);
    profile.connect(&path)
}
