//! Turns an error into its message and the exit status: 2 for bad input, 1 for a failed operation.

use hostler_client::ClientError;
use hostler_client::error::{BadInput, FileProblems, ProblemsOfFiles, is_about_input};
use std::process::ExitCode;

use super::output::{ClosedPipe, note};

fn is_bad_input(error: &anyhow::Error) -> bool {
    let refused = error.downcast_ref::<ClientError>();
    #[cfg(feature = "agent")]
    let refused = match error.downcast_ref() {
        Some(hostler_agent::AgentError::Client(error)) => Some(error),
        _ => refused,
    };
    error.is::<BadInput>()
        || error.downcast_ref::<FileProblems>().is_some_and(|file| file.is_bad_input)
        || error.downcast_ref::<ProblemsOfFiles>().is_some_and(ProblemsOfFiles::is_bad_input)
        || matches!(refused, Some(ClientError::Refused(refusal)) if is_about_input(refusal.code))
}

pub fn report(error: &anyhow::Error) -> ExitCode {
    if error.is::<ClosedPipe>() {
        return ExitCode::SUCCESS;
    }
    note(format_args!("error: {error:#}"));
    ExitCode::from(if is_bad_input(error) { 2 } else { 1 })
}
