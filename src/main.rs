//! The `hostler` command: client, daemons and lab in one binary.
//!
//! `cli` lists the commands, and `commands` holds each one's flags and code. `terminal` is all that they print with, and
//! `setup` turns a host into a scheduler or a node.

mod cli;
mod commands;
#[cfg(feature = "agent")]
mod setup;
mod terminal;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use hostler_api::wire::Switch;
use hostler_client::{block_on, paths};

use cli::{Cli, Command, InternalCommand};
use commands::{
    apply, backup, clone, console, daemon, events, exec, import, inventory, look, moves, node, plan, power,
    run, snapshot, token, trash, upgrade, user, validate, volume,
};
#[cfg(feature = "agent")]
use commands::{doctor, lab};
use terminal::{failure, output};

fn main() -> ExitCode {
    let ran = match InternalCommand::parse_if_named() {
        Some(command) => run_internal(command),
        None => run(Cli::parse().command),
    };
    ran.unwrap_or_else(|error| failure::report(&error))
}

fn run_internal(command: InternalCommand) -> Result<ExitCode> {
    match command {
        InternalCommand::ManPages { folder } => cli::man_pages(&folder),
        #[cfg(feature = "agent")]
        InternalCommand::HostShutdown => daemon::host_shutdown(),
        #[cfg(feature = "agent")]
        InternalCommand::AgentWorker => Ok(hostler_agent::work()?),
        #[cfg(feature = "agent")]
        InternalCommand::GuestFreezer { libvirt_uri, vm, creation } => {
            Ok(hostler_agent::run_freezer(&libvirt_uri, vm, creation)?)
        }
        #[cfg(feature = "agent")]
        InternalCommand::LabInit { dir, host } => hostler_lab::run_host(&dir, &host),
        #[cfg(feature = "agent")]
        InternalCommand::LabGateway => lab::run_gateway(),
        #[cfg(feature = "agent")]
        InternalCommand::ImageUnpacker { most_bytes } => {
            return Ok(hostler_drivers::volume::run_unpacker(hostler_model::value::ByteSize(most_bytes)));
        }
    }
    .map(|()| ExitCode::SUCCESS)
}

fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Validate(args) => validate::run(&args),
        Command::Schema => output::json(&hostler_model::request::schema()),
        Command::Apply(args) => block_on(apply::apply(&args)),
        Command::Plan(args) => block_on(plan::run(&args)),
        Command::Delete(args) => block_on(apply::delete(&args)),
        Command::Undelete(command) => block_on(trash::undelete(&command)),
        Command::Trash(command) => block_on(trash::run(&command)),
        Command::Get(args) => block_on(look::get(&args)),
        Command::Describe(args) => block_on(look::describe(&args)),
        Command::Migrate(args) => block_on(moves::migrate(&args)),
        Command::Run(args) => block_on(run::run(&args)),
        Command::Inventory(args) => block_on(inventory::run(&args)),
        Command::Start(args) => block_on(power::run(Switch::Start, &args)),
        Command::Stop(args) => block_on(power::run(Switch::Stop, &args)),
        Command::Restart(args) => block_on(power::run(Switch::Restart, &args)),
        Command::Upgrade(command) => block_on(upgrade::run(&command)),
        Command::Exec(args) => return block_on(exec::run(&args)),
        Command::Console(args) => block_on(console::console(&args)),
        Command::Logs(args) => block_on(console::logs(&args)),
        Command::Vnc(args) => block_on(console::vnc(&args)),
        Command::Snapshot(command) => block_on(snapshot::run(&command)),
        Command::Volume(command) => block_on(volume::run(&command)),
        Command::Clone(args) => block_on(clone::run(&args)),
        Command::Adopt(args) => block_on(commands::adopt::run(&args)),
        Command::Import(args) => block_on(import::run(&args)),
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
