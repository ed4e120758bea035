//! `context add`, `list`, `use` and `remove`.

use std::path::PathBuf;

use anyhow::Result;
use clap_complete::ArgValueCompleter;
use hostler_client::error::bad_input;
use hostler_client::paths::CLIENT_VARIABLE;
use hostler_client::{Choice, ContextName, Contexts, Profile};
use serde_json::json;

use super::completion;
use super::get::columns::joined;
use crate::terminal::output::{self, Format, note};
use crate::terminal::table;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Keep a copy of a client configuration under a name. With --project, its commands are about that project
    Add {
        name: ContextName,
        /// What `hostler user create` wrote, or the scheduler's admin.toml
        file: PathBuf,
        /// Replace a context of that name
        #[arg(long)]
        force: bool,
    },
    /// List the contexts. A star marks the one that commands use
    List {
        #[arg(short, long)]
        output: Option<Format>,
    },
    /// Make a context the one that commands use. With --project, also change its project
    Use {
        #[arg(add = ArgValueCompleter::new(completion::contexts))]
        name: ContextName,
    },
    /// Erase a context's copy of its configuration
    Remove {
        #[arg(add = ArgValueCompleter::new(completion::contexts))]
        name: ContextName,
    },
}

fn save(contexts: &Contexts, name: &ContextName, mut profile: Profile) -> Result<()> {
    profile.project = Choice::current().project.or(profile.project);
    contexts.save(name, &profile)
}

fn list(contexts: &Contexts, format: Option<Format>) -> Result<()> {
    let in_use = Profile::find().ok().flatten();
    let (mut documents, mut rows) = (Vec::new(), Vec::new());
    for name in contexts.names() {
        let file = contexts.file_of(&name);
        let (Profile { servers, project, .. }, is_current) =
            (Profile::load(&file)?, in_use.as_ref() == Some(&file));
        rows.push(vec![
            ("Current", if is_current { "*" } else { "-" }.to_owned()),
            ("Name", name.to_string()),
            ("Project", joined(&project)),
            ("Servers", joined(&servers)),
        ]);
        documents.push(json!({"name": name, "current": is_current, "project": project, "servers": servers}));
    }
    format.map_or_else(
        || table::print_or_say_none(&rows, "contexts"),
        |format| output::formatted(format, &documents),
    )
}

pub fn run(command: &Command) -> Result<()> {
    let contexts = Contexts::of_user()?;
    match command {
        Command::Add { name, file, force } => {
            if contexts.file_of(name).exists() && !force {
                return Err(bad_input(format!(
                    "there is a context \"{name}\" already; choose another name, or add --force"
                )));
            }
            save(&contexts, name, Profile::load(file)?)?;
            note(format_args!("Choose it with `hostler context use {name}`, or with --context {name}."));
            output::line(format_args!("context/{name} added"))
        }
        Command::List { output } => list(&contexts, *output),
        Command::Use { name } => {
            let file = contexts.need(name)?;
            if Choice::current().project.is_some() {
                save(&contexts, name, Profile::load(&file)?)?;
            }
            contexts.make_current(name)?;
            if Profile::find()? != Some(file) {
                note(format_args!(
                    "warning: commands will not use it while {CLIENT_VARIABLE} or HOSTLER_CONTEXT is set"
                ));
            }
            output::line(format_args!("context/{name} chosen"))
        }
        Command::Remove { name } => {
            contexts.remove(name)?;
            output::line(format_args!("context/{name} removed"))
        }
    }
}
