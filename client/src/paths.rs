//! Where settings, state and credentials are.

use std::path::PathBuf;

use anyhow::Result;
use hostler_api::{ADMIN_CONFIG, durable};
use serde::de::DeserializeOwned;

use crate::error::bad_input;

pub const CLIENT_VARIABLE: &str = "HOSTLER_CONFIG";
pub const SETTINGS_VARIABLE: &str = "HOSTLER_SETTINGS_DIR";
pub const STATE_VARIABLE: &str = "HOSTLER_STATE_DIR";

pub const AGENT_SETTINGS: &str = "agent.toml";
pub const SCHEDULER_SETTINGS: &str = "scheduler.toml";
/// The scheduler's folder within the state folder.
pub const SCHEDULER_STATE: &str = "scheduler";

pub(crate) fn variable(name: &str) -> Option<PathBuf> {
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

/// The client configuration that the scheduler on this host writes.
pub fn admin_file() -> PathBuf {
    state_folder().join(SCHEDULER_STATE).join(ADMIN_CONFIG)
}

/// What the scheduler on this host writes for the web console. systemd hands the console's service a copy.
pub fn console_file() -> PathBuf {
    let folder = variable("CREDENTIALS_DIRECTORY").unwrap_or_else(|| state_folder().join(SCHEDULER_STATE));
    folder.join(hostler_api::CONSOLE_CONFIG)
}

/// The folder of the user's own configuration, which is usually `~/.config/hostler`.
pub fn user_folder() -> Option<PathBuf> {
    Some(variable("XDG_CONFIG_HOME").or_else(|| Some(variable("HOME")?.join(".config")))?.join("hostler"))
}

/// Whether both folders are where systemd's units expect them.
pub fn are_standard() -> bool {
    variable(SETTINGS_VARIABLE).or_else(|| variable(STATE_VARIABLE)).is_none()
}
