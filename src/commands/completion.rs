//! `completion`. Its script calls `hostler` again at each Tab, which lets names come from the cluster.

use std::ffi::OsStr;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::env::Shells;
use clap_complete::{CompleteEnv, CompletionCandidate, Shell};
use hostler_client::{Choice, Contexts, block_on, connect};

use super::get::listing;
use super::names::without_kind;
use super::targets::Topic;
use crate::cli::Cli;
use crate::terminal::output;

/// The script sets it to the shell's name.
const VARIABLE: &str = "HOSTLER_COMPLETE";
/// A shell that waits longer for a cluster seems to hang.
const PATIENCE: Duration = Duration::from_secs(2);

pub fn print_script(shell: Shell) -> Result<()> {
    let shells = Shells::builtins();
    let completer =
        shells.completer(&shell.to_string()).context("there are no completions for that shell")?;
    let mut script = Vec::new();
    completer.write_registration(VARIABLE, "hostler", "hostler", "hostler", &mut script)?;
    output::line(String::from_utf8_lossy(&script).trim())
}

/// If a shell is asking for completions, prints them and ends the process.
pub fn answer_shell() {
    CompleteEnv::with_factory(Cli::command).var(VARIABLE).complete();
}

fn typed_words() -> Vec<String> {
    std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect()
}

/// The value of a flag on the line that is being completed. bash makes three words of `--flag=value`.
fn typed_value<T: std::str::FromStr>(flag: &str) -> Option<T> {
    let words = typed_words();
    let mut parts = words.iter().flat_map(|word| word.splitn(2, '=')).filter(|part| !part.is_empty());
    parts.find(|part| *part == flag).and_then(|_| parts.next())?.parse().ok()
}

/// A shell puts a completion on the command line as it is, so a name that it would read as syntax is not offered.
fn candidates(typed: &str, words: impl IntoIterator<Item = String>) -> Vec<CompletionCandidate> {
    let is_plain = |word: &String| word.chars().all(|c| c.is_alphanumeric() || "-_./@,+".contains(c));
    let mut words: Vec<_> =
        words.into_iter().filter(|word| word.starts_with(typed)).filter(is_plain).collect();
    words.sort();
    words.dedup();
    words.into_iter().map(CompletionCandidate::new).collect()
}

/// There are none if the cluster does not answer.
pub fn names(topic: Topic, typed: &str) -> Vec<CompletionCandidate> {
    Choice { context: typed_value("--context"), project: typed_value("--project") }.make();
    let fetch = async { listing::names(&connect()?.impatient(), topic).await };
    let names = block_on(async { tokio::time::timeout(PATIENCE, fetch).await? }).unwrap_or_default();
    let kind = format!("{typed}_");
    let kind = &kind[..kind.len() - without_kind(topic, &kind).len()];
    candidates(typed, names.into_iter().map(|name| format!("{kind}{name}")))
}

/// For the commands that take `KIND NAME…` or `KIND/NAME…`.
pub fn targets(typed: &OsStr) -> Vec<CompletionCandidate> {
    let typed = typed.to_string_lossy();
    let words = typed_words();
    let earlier = words.iter().filter(|word| **word != typed).find_map(|word| word.parse().ok());
    match typed.split_once('/').and_then(|(kind, _)| kind.parse().ok()).or(earlier) {
        Some(topic) => names(topic, &typed),
        None => candidates(&typed, Topic::all().map(Topic::plural)),
    }
}

pub fn contexts(typed: &OsStr) -> Vec<CompletionCandidate> {
    let names = Contexts::of_user().map(|contexts| contexts.names()).unwrap_or_default();
    candidates(&typed.to_string_lossy(), names.iter().map(ToString::to_string))
}
