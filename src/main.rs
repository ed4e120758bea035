//! The `hostler` command: client, daemons and lab in one binary.

mod apply;
mod cli;
mod daemon;
mod failure;
mod input;
#[cfg(feature = "agent")]
mod join;
#[cfg(feature = "agent")]
mod lab;
mod look;
mod node;
mod output;
mod paths;
mod token;
mod wait;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;

use cli::{Cli, Command};

fn main() -> ExitCode {
    run(Cli::parse().command).unwrap_or_else(|error| failure::report(&error))
}

fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Validate(args) => input::validate(&args),
        Command::Schema => output::json(&hostler_model::request::schema()),
        Command::Apply(args) => block_on(apply::apply(&args)),
        Command::Delete(args) => block_on(apply::delete(&args)),
        Command::Get(args) => block_on(look::get(&args)),
        Command::Describe(args) => block_on(look::describe(&args)),
        Command::Node(command) => block_on(node::run(&command)),
        Command::Token(command) => block_on(token::run(&command)),
        Command::Scheduler => daemon::scheduler(),
        #[cfg(feature = "agent")]
        Command::Agent => daemon::agent(),
        #[cfg(feature = "agent")]
        Command::Join(args) => block_on(join::run(args)),
        #[cfg(feature = "agent")]
        Command::Lab(command) => return lab::run(command),
    }
    .map(|()| ExitCode::SUCCESS)
}

/// Runs a future on this thread alone, and does not wait for blocking calls that it has given up on.
fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context("cannot start the runtime")?;
    let result = runtime.block_on(future);
    runtime.shutdown_background();
    result
}
