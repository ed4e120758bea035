//! The `hostler` command: client, daemons and lab in one binary.
//!
//! `cli` lists the commands, and `commands` holds each one's flags and code. `terminal` is all that they print with, and
//! `setup` turns a host into a scheduler or a node.

mod cli;
mod commands;
mod heap;
mod near_miss;
#[cfg(feature = "agent")]
mod setup;
mod terminal;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use hostler_api::wire::Switch;
use hostler_client::{Choice, block_on, connect};

use cli::{Cli, Command, InternalCommand};
use commands::{
    apply, backup, clone, completion, console, context, daemon, describe, edit, events, exec, export, get,
    import, inventory, label, moves, node, plan, power, run, snapshot, ssh, token, top, trash, upgrade, user,
    validate, version, volume, wait,
};
#[cfg(feature = "agent")]
use commands::{doctor, lab};
use terminal::{failure, output};

fn main() -> ExitCode {
    completion::answer_shell();
    let ran = match InternalCommand::parse_if_named() {
        Some(command) => run_internal(command),
        // Parsing would leave the code and the help of every command in the agent's memory.
        #[cfg(feature = "agent")]
        None if std::env::args_os().skip(1).eq(["agent"]) => daemon::agent().map(|()| ExitCode::SUCCESS),
        None => run(Cli::try_parse().unwrap_or_else(|error| near_miss::add_suggestion(error).exit())),
    };
    ran.unwrap_or_else(|error| failure::report(&error))
}

fn run_internal(command: InternalCommand) -> Result<ExitCode> {
    match command {
        InternalCommand::ManPages { folder } => cli::man_pages(&folder),
        InternalCommand::EtcdMember => daemon::etcd(),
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

fn run(Cli { command, project, context, no_headers }: Cli) -> Result<ExitCode> {
    Choice { context, project }.make();
    if no_headers {
        terminal::table::leave_out_headers();
    }
    match command {
        Command::Validate(args) => validate::run(&args),
        Command::Schema => output::json(&hostler_model::request::schema()),
        Command::Apply(args) => block_on(apply::apply(&args)),
        Command::Plan(args) => block_on(plan::run(&args)),
        Command::Delete(args) => block_on(apply::delete(&args)),
        Command::Undelete(command) => block_on(trash::undelete(&command)),
        Command::Trash(command) => block_on(trash::run(&command)),
        Command::Diff(args) => return block_on(plan::diff(&args)),
        Command::Firewall(command) => return block_on(commands::firewall::run(command)),
        Command::Get(args) => block_on(get::run(&args)),
        Command::Describe(args) => block_on(describe::run(&args)),
        Command::Top(args) => block_on(top::run(&args)),
        Command::Wait(args) => block_on(wait::run(&args)),
        Command::Edit(args) => block_on(edit::run(&args)),
        Command::Label(args) => block_on(label::run(&args)),
        Command::Export(args) => block_on(export::run(&args)),
        Command::Migrate(args) => block_on(moves::migrate(&args)),
        Command::Rebalance(args) => block_on(moves::rebalance(&args)),
        Command::Run(args) => block_on(run::run(&args)),
        Command::Inventory(args) => block_on(inventory::run(&args)),
        Command::Start(args) => block_on(power::run(Switch::Start, &args)),
        Command::Stop(args) => block_on(power::run(Switch::Stop, &args)),
        Command::Restart(args) => block_on(power::run(Switch::Restart, &args)),
        Command::Pause(args) => block_on(power::pause_or_resume(Switch::Pause, &args)),
        Command::Resume(args) => block_on(power::pause_or_resume(Switch::Resume, &args)),
        Command::Upgrade(command) => block_on(upgrade::run(&command)),
        Command::Exec(args) => return block_on(exec::run(&args)),
        Command::Ssh(args) => block_on(ssh::ssh(&args)),
        Command::Tunnel(args) => block_on(ssh::tunnel(&args)),
        Command::Console(args) => block_on(console::console(&args)),
        Command::Logs(args) => block_on(console::logs(&args)),
        Command::Vnc(args) => block_on(console::vnc(&args)),
        Command::Snapshot(command) => block_on(snapshot::run(&command)),
        Command::Volume(command) => block_on(volume::run(&command)),
        Command::Iso(command) => block_on(commands::iso::run(&command)),
        Command::Clone(args) => block_on(clone::run(&args)),
        Command::Adopt(args) => block_on(commands::adopt::run(&args)),
        Command::Import(args) => block_on(import::run(&args)),
        Command::Web(args) => commands::web::run(&args),
        Command::Events(args) => block_on(events::run(&args)),
        Command::Metrics => block_on(async { output::line(connect()?.metrics().await?.trim_end()) }),
        Command::Openapi => output::json(&hostler_scheduler::openapi()),
        Command::User(command) => block_on(user::run(&command)),
        Command::Node(command) => block_on(node::run(&command)),
        Command::Drain(args) => block_on(moves::drain(&args)),
        Command::Cordon(args) => block_on(node::run(&node::Command::Cordon(args))),
        Command::Uncordon(args) => block_on(node::run(&node::Command::Uncordon(args))),
        Command::Taint(args) => block_on(node::run(&node::Command::Taint(args.without_kind()))),
        Command::Context(command) => context::run(&command),
        Command::Version(args) => block_on(version::run(&args)),
        Command::Token(command) => block_on(token::run(&command)),
        Command::Completion { shell } => completion::print_script(shell),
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
