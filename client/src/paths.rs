//! Where settings, state and credentials are.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hostler_api::{ADMIN_CONFIG, ClientConfig, durable};
use serde::de::DeserializeOwned;

use crate::Client;
use crate::error::bad_input;

pub const CLIENT_VARIABLE: &str = "HOSTLER_CONFIG";
pub const SETTINGS_VARIABLE: &str = "HOSTLER_SETTINGS_DIR";
pub const STATE_VARIABLE: &str = "HOSTLER_STATE_DIR";

pub const AGENT_SETTINGS: &str = "agent.toml";
pub const SCHEDULER_SETTINGS: &str = "scheduler.toml";
/// The scheduler's folder within the state folder.
pub const SCHEDULER_STATE: &str = "scheduler";

fn variable(name: &str) -> Option<PathBuf> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty())?;
    Some(std::path::absolute(&value).unwrap_or_else(|_| value.into()))
}

pub fn settings_folder() -> PathBuf {
    variable(SETTINGS_VARIABLE).unwrap_or_else(|| "/etc/hostler".into())
}

pub fn state_folder() -> PathBuf {
    variable(STATE_VARIABLE).unwrap_or_else(|| "/var/lib/hostler".into())
}

/// A daemon's settings. Without a file, they are the defaults.
pub fn settings<T: DeserializeOwned + Default>(file: &str) -> Result<T> {
    Ok(durable::read_toml(&settings_folder().join(file)).map_err(bad_input)?.unwrap_or_default())
}

pub fn client_from(path: &Path) -> Result<Client> {
    let missing = || {
        bad_input(format!(
            "{} does not exist; set {CLIENT_VARIABLE} to a client configuration",
            path.display()
        ))
    };
    let config = ClientConfig::load(path).map_err(bad_input)?.ok_or_else(missing)?;
    Client::new(&config).with_context(|| format!("cannot use {}", path.display()))
}

/// The client configuration that the scheduler on this host writes.
pub fn admin_file() -> PathBuf {
    state_folder().join(SCHEDULER_STATE).join(ADMIN_CONFIG)
}

/// The file of `HOSTLER_CONFIG`, else the user's own, else that of the scheduler on this host.
pub fn client_file() -> Option<PathBuf> {
    let own = variable("XDG_CONFIG_HOME").or_else(|| Some(variable("HOME")?.join(".config")));
    let defaults = own.map(|folder| folder.join("hostler/client.toml")).into_iter().chain([admin_file()]);
    variable(CLIENT_VARIABLE).or_else(|| defaults.into_iter().find(|path| path.exists()))
}

pub fn client() -> Result<Client> {
    client_from(&client_file().ok_or_else(|| {
        bad_input(format!("no cluster is configured; set {CLIENT_VARIABLE} to a client configuration, or run as root on the scheduler's host"))
    })?)
}

/// Whether both folders are where systemd's units expect them.
pub fn are_standard() -> bool {
    variable(SETTINGS_VARIABLE).or_else(|| variable(STATE_VARIABLE)).is_none()
}
