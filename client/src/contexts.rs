//! Contexts: client configurations that a user keeps by name, one for each cluster or identity.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::Result;
use hostler_api::durable;
use hostler_model::problem::{Invalid, quote, suggest};

use crate::error::bad_input;
use crate::{Profile, paths};

/// It is also the stem of a file's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct ContextName(String);

impl FromStr for ContextName {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let name = text.trim();
        let is_plain = name.chars().all(|c| c.is_alphanumeric() || "-_.@".contains(c));
        if is_plain && name.starts_with(char::is_alphanumeric) && name.len() <= 128 {
            return Ok(Self(name.to_owned()));
        }
        Err(Invalid(format!(
            "{} cannot name a context; use letters, digits and `-_.@`, such as `prod`",
            quote(text)
        )))
    }
}

impl fmt::Display for ContextName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// The folder that holds `NAME.toml` for each context, and the name of the current one in `current`.
pub struct Contexts(PathBuf);

impl Contexts {
    pub fn of_user() -> Result<Self> {
        let folder = paths::user_folder()
            .ok_or_else(|| bad_input("contexts are kept under HOME, which is not set"))?;
        Ok(Self(folder.join("contexts")))
    }

    pub fn file_of(&self, name: &ContextName) -> PathBuf {
        self.0.join(format!("{name}.toml"))
    }

    fn current_file(&self) -> PathBuf {
        self.0.join("current")
    }

    /// In the order of the alphabet.
    pub fn names(&self) -> Vec<ContextName> {
        let files = std::fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut names: Vec<_> =
            files.filter_map(|file| file.file_name().to_str()?.strip_suffix(".toml")?.parse().ok()).collect();
        names.sort();
        names
    }

    /// The file of a context that must exist.
    pub fn need(&self, name: &ContextName) -> Result<PathBuf> {
        let file = self.file_of(name);
        if file.exists() {
            return Ok(file);
        }
        let names = self.names();
        let remedy = match Vec::from_iter(names.iter().map(|name| name.0.as_str())) {
            names if names.is_empty() => "add it with `hostler context add`".to_owned(),
            names => suggest(&name.0, &names),
        };
        Err(bad_input(format!("there is no context \"{name}\"; {remedy}")))
    }

    pub fn current(&self) -> Result<Option<ContextName>> {
        let file = self.current_file();
        // A service may have another user's HOME, which it cannot look into.
        if !file.exists() {
            return Ok(None);
        }
        let text = durable::read(&file).map_err(bad_input)?;
        text.map(|text| text.parse().map_err(|why| bad_input(format!("{}: {why}", file.display()))))
            .transpose()
    }

    pub fn make_current(&self, name: &ContextName) -> Result<()> {
        self.need(name)?;
        Ok(durable::write_private(&self.current_file(), format!("{name}\n").as_bytes())?)
    }

    pub fn save(&self, name: &ContextName, profile: &Profile) -> Result<()> {
        durable::private_folder(&self.0)?;
        profile.save(&self.file_of(name))
    }

    pub fn remove(&self, name: &ContextName) -> Result<()> {
        let file = self.need(name)?;
        if self.current()?.as_ref() == Some(name) {
            std::fs::remove_file(self.current_file())?;
        }
        Ok(std::fs::remove_file(file)?)
    }
}
