//! Errors that are the fault of the user's input. A caller tells them from failed operations by their types.

use std::{fmt, io};

use hostler_api::wire::ErrorCode;
use hostler_model::problem::Problem;

/// An argument or a file that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub String);

/// Faults in a request file, each with its place.
#[derive(Debug)]
pub struct FileProblems {
    pub file: String,
    pub problems: Vec<Problem>,
    /// False when the file is sound, and the cluster's state refuses it.
    pub is_bad_input: bool,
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
impl std::error::Error for FileProblems {}

/// Faults in more than one file.
#[derive(Debug)]
pub struct ProblemsOfFiles(pub Vec<FileProblems>);

impl ProblemsOfFiles {
    pub fn is_bad_input(&self) -> bool {
        self.0.iter().any(|file| file.is_bad_input)
    }
}

impl fmt::Display for ProblemsOfFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(FileProblems::to_string)).join("\n\nerror: "))
    }
}

impl std::error::Error for ProblemsOfFiles {}

pub fn bad_input(message: impl fmt::Display) -> anyhow::Error {
    BadInput(message.to_string()).into()
}

pub fn is_about_input(code: ErrorCode) -> bool {
    matches!(code, ErrorCode::Invalid | ErrorCode::TooLarge)
}

/// A stream that ends too soon, in plain words. rustls has a paragraph on it.
pub fn cut_short(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("the node or the scheduler went away"),
        _ => error,
    }
}
