//! `--set` and `--set-file`.

use std::path::Path;

use anyhow::Result;
use hostler_client::error::bad_input;
use hostler_client::request_file::read_bounded;
use hostler_model::limits;
use hostler_model::params::{Given, Settings};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Give a parameter its value; may be repeated, and the last one counts
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<String>,
    /// Give a parameter the text of a file, or for `-` of standard input
    #[arg(long, value_name = "NAME=FILE")]
    set_file: Vec<String>,
}

/// What is wrong is not quoted, since it may be a secret.
fn pair<'a>(flag: &str, text: &'a str) -> Result<(String, &'a str)> {
    let pair = text.split_once('=').map(|(name, value)| (name.trim().to_owned(), value));
    pair.ok_or_else(|| bad_input(format!("a {flag} has no `=`; write it as `{flag} NAME=…`")))
}

/// The file's very text.
pub fn text_of_file(path: &Path) -> Result<String> {
    let bytes = read_bounded(path)?;
    if bytes.len() > limits::BYTES {
        return Err(bad_input(format!(
            "{} is past the limit of {} MiB",
            path.display(),
            limits::BYTES >> 20
        )));
    }
    match String::from_utf8(bytes) {
        Ok(text) if !text.starts_with('\u{feff}') && !text.contains('\0') => Ok(text),
        other => {
            let bytes = other.map_or_else(|error| error.into_bytes(), String::into_bytes);
            hostler_model::document::decode(&bytes)
                .map_err(|problem| bad_input(format!("{}: {problem}", path.display())))
        }
    }
}

impl Args {
    pub fn settings(&self) -> Result<Settings> {
        let mut settings = Settings::new();
        for text in &self.set {
            let (name, value) = pair("--set", text)?;
            settings.insert(name, Given::Typed(value.to_owned()));
        }
        for text in &self.set_file {
            let (name, path) = pair("--set-file", text)?;
            if matches!(settings.get(&name), Some(Given::Typed(_))) {
                return Err(bad_input(format!("both --set and --set-file give `{name}`; keep one")));
            }
            settings.insert(name, Given::Value(text_of_file(path.as_ref())?.into()));
        }
        Ok(settings)
    }
}
