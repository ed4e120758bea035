//! Turns an error into its message and the exit status: 2 for bad input, 1 for a failed operation.

use std::process::ExitCode;
use std::{fmt, io};

use hostler_api::ClientError;
use hostler_api::wire::ErrorCode;
use hostler_model::problem::Problem;

use crate::output::{ClosedPipe, note, printable};

/// An argument or a file that cannot be used.
#[derive(Debug)]
pub struct BadInput(pub String);

/// Faults in a request file, each with its place.
#[derive(Debug)]
pub struct FileProblems {
    pub file: String,
    pub problems: Vec<Problem>,
    /// False when the file is sound, and the cluster's state refuses it.
    pub is_bad_input: bool,
}

pub fn bad_input(message: impl fmt::Display) -> anyhow::Error {
    BadInput(message.to_string()).into()
}

/// A stream that ends too soon, in plain words. rustls has a paragraph on it.
pub fn cut_short(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("the node or the scheduler went away"),
        _ => error,
    }
}

impl fmt::Display for BadInput {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for FileProblems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let located = self.problems.iter().map(|problem| match problem.at {
            Some(at) => format!("{problem}\n --> {}:{}:{}", self.file, at.line, at.column),
            None => problem.to_string(),
        });
        f.write_str(&located.collect::<Vec<_>>().join("\n\nerror: "))
    }
}

impl std::error::Error for BadInput {}
impl std::error::Error for FileProblems {}

pub fn is_about_input(code: ErrorCode) -> bool {
    matches!(code, ErrorCode::Invalid | ErrorCode::TooLarge)
}

fn is_bad_input(error: &anyhow::Error) -> bool {
    let refused = error.downcast_ref::<ClientError>();
    #[cfg(feature = "agent")]
    let refused = match error.downcast_ref() {
        Some(hostler_agent::AgentError::Client(error)) => Some(error),
        _ => refused,
    };
    error.is::<BadInput>()
        || error.downcast_ref::<FileProblems>().is_some_and(|file| file.is_bad_input)
        || matches!(refused, Some(ClientError::Refused(refusal)) if is_about_input(refusal.code))
}

pub fn report(error: &anyhow::Error) -> ExitCode {
    if error.is::<ClosedPipe>() {
        return ExitCode::SUCCESS;
    }
    note(format_args!("error: {}", printable(&format!("{error:#}"))));
    ExitCode::from(if is_bad_input(error) { 2 } else { 1 })
}
