//! The `hostler` command: client, daemons and lab in one binary.

mod apply;
mod backup;
mod cli;
mod console;
mod daemon;
#[cfg(feature = "agent")]
mod doctor;
mod escape;
mod events;
mod failure;
mod input;
mod inventory;
#[cfg(feature = "agent")]
mod lab;
mod log;
mod look;
mod mask;
mod moves;
mod node;
mod output;
mod params;
mod paths;
mod plan;
mod power;
mod runbook;
#[cfg(feature = "agent")]
mod setup;
mod snapshot;
mod token;
mod user;
mod volume;
mod wait;
mod watch;

use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::Parser;
use hostler_api::wire::Switch;

use cli::{Cli, Command, InternalCommand};

fn main() -> ExitCode {
    let ran = match InternalCommand::parse_if_named() {
        Some(command) => run_internal(command).map(|()| ExitCode::SUCCESS),
        None => run(Cli::parse().command),
    };
    ran.unwrap_or_else(|error| failure::report(&error))
}

fn run_internal(command: InternalCommand) -> Result<()> {
    match command {
        InternalCommand::ManPages { folder } => cli::man_pages(&folder),
        #[cfg(feature = "agent")]
        InternalCommand::HostShutdown => daemon::host_shutdown(),
        #[cfg(feature = "agent")]
        InternalCommand::LabInit { dir, host } => lab::run_host(&dir, &host),
        #[cfg(feature = "agent")]
        InternalCommand::LabGateway => lab::run_gateway(),
    }
}

fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Validate(args) => input::validate(&args),
        Command::Schema => output::json(&hostler_model::request::schema()),
        Command::Apply(args) => block_on(apply::apply(&args)),
        Command::Plan(args) => block_on(plan::run(&args)),
        Command::Delete(args) => block_on(apply::delete(&args)),
        Command::Get(args) => block_on(look::get(&args)),
        Command::Describe(args) => block_on(look::describe(&args)),
        Command::Migrate(args) => block_on(moves::migrate(&args)),
        Command::Run(args) => block_on(runbook::run(&args)),
        Command::Inventory(args) => block_on(inventory::run(&args)),
        Command::Start(args) => block_on(power::run(Switch::Start, &args)),
        Command::Stop(args) => block_on(power::run(Switch::Stop, &args)),
        Command::Restart(args) => block_on(power::run(Switch::Restart, &args)),
        Command::Console(args) => block_on(console::console(&args)),
        Command::Logs(args) => block_on(console::logs(&args)),
        Command::Vnc(args) => block_on(console::vnc(&args)),
        Command::Snapshot(command) => block_on(snapshot::run(&command)),
        Command::Volume(command) => block_on(volume::run(&command)),
        Command::Events(args) => block_on(events::run(&args)),
        Command::Metrics => block_on(async { output::line(paths::client()?.metrics().await?.trim_end()) }),
        Command::Openapi => output::json(&hostler_scheduler::openapi()),
        Command::User(command) => block_on(user::run(&command)),
        Command::Node(command) => block_on(node::run(&command)),
        Command::Token(command) => block_on(token::run(&command)),
        Command::Completion { shell } => cli::completion(shell),
        Command::Backup(args) => block_on(backup::backup(&args)),
        Command::Restore(args) => backup::restore(&args),
        Command::Scheduler => daemon::scheduler(),
        #[cfg(feature = "agent")]
        Command::Agent => daemon::agent(),
        #[cfg(feature = "agent")]
        Command::Init(args) => block_on(setup::init(args)),
        #[cfg(feature = "agent")]
        Command::Join(args) => block_on(setup::join(args)),
        #[cfg(feature = "agent")]
        Command::Doctor(args) => block_on(doctor::run(&args)),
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
