//! `user create`, `invite`, `list`, `confirm` and `revoke`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use hostler_api::wire::{NewInvitation, NewUser, Role, UserView};
use hostler_api::{Address, durable, tls};
use hostler_client::error::bad_input;
use hostler_client::{Choice, Client, Profile, connect, parse_duration, paths};
use hostler_model::value::{Name, ProjectName};

use super::api_token;
use super::get::columns::joined;
use super::names::{NameArg, USER};
use crate::terminal::output::{self, Format, note};
use crate::terminal::table::{self, Row};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a client configuration for a new user. Its key is made here, and the scheduler never sees it. With
    /// --project, the user is confined to that project
    Create(CreateArgs),
    /// Print a link with which a user sets a password for the web console. It also replaces a forgotten one
    Invite(InviteArgs),
    /// Manage API tokens, with which a script acts as a user and needs no certificate
    #[command(subcommand, alias = "tokens")]
    Token(api_token::Command),
    /// List users
    List {
        #[arg(short, long)]
        output: Option<Format>,
    },
    /// Let in suspended users: after a restore, or when one of the OpenID provider's has been revoked
    Confirm {
        #[arg(required = true, value_name = "NAME", name_of = USER)]
        names: Vec<Name>,
    },
    /// End a user's certificate, password, tokens and sessions at once
    Revoke {
        #[arg(name_of = USER)]
        name: Name,
    },
}

#[derive(clap::Args)]
pub struct CreateArgs {
    name: Name,
    /// admin, operator, console or viewer
    #[arg(long)]
    role: Role,
    /// Let the user into every project. This is the default, unless a variable or a context names a project
    #[arg(short = 'A', long, conflicts_with = "project")]
    all_projects: bool,
    /// Where to write it; `-` is standard output. The default is NAME.toml
    #[arg(short, long, short_alias = 'o', aliases = ["out", "output"])]
    file: Option<PathBuf>,
    /// Also write ca.crt, client.crt and client.key in this folder, for curl or Prometheus
    #[arg(long, value_name = "DIR")]
    pem: Option<PathBuf>,
    /// How long it is good for. The default is ten years
    #[arg(long, value_parser = parse_duration)]
    ttl: Option<Duration>,
}

#[derive(clap::Args)]
pub struct InviteArgs {
    #[arg(name_of = USER)]
    name: Name,
    /// Create the user, as an admin, operator, console or viewer. With --project, it is confined to that project
    #[arg(long)]
    role: Option<Role>,
    /// Let a new user into every project. This is the default, unless a variable or a context names a project
    #[arg(short = 'A', long, conflicts_with = "project")]
    all_projects: bool,
    /// How long the link is good for. The default is three days
    #[arg(long, value_parser = parse_duration)]
    ttl: Option<Duration>,
    #[arg(short, long)]
    output: Option<Format>,
}

const PEM_FILES: [&str; 3] = ["ca.crt", "client.crt", "client.key"];

/// Those that work here come first, but for loopback, which would be another host on the user's machine.
pub(super) fn servers(own: Vec<Address>, advertised: &[String]) -> Vec<Address> {
    let is_loopback = |address: &Address| matches!(address, Address::Tcp { host, .. } if host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|host| host.is_loopback()));
    let (near, far): (Vec<_>, Vec<_>) = own.into_iter().partition(is_loopback);
    let mut servers = Vec::new();
    for address in far.into_iter().chain(advertised.iter().filter_map(|text| text.parse().ok())).chain(near) {
        servers.extend((!servers.contains(&address)).then_some(address));
    }
    servers
}

/// Credentials that cannot be written would only have to be revoked.
pub(super) fn check_creatable(file: &Path) -> Result<()> {
    let tried = durable::private_file(file, false).and_then(|_| std::fs::remove_file(file));
    tried.map_err(|error| {
        bad_input(format!("cannot create {}: {error}; choose another place", file.display()))
    })
}

pub fn row(user: &UserView) -> Row {
    vec![
        ("Name", user.name.to_string()),
        ("Role", user.role.as_str().to_owned()),
        ("Created", user.created_at.clone()),
        ("Expires", user.expires_at.clone()),
        ("Phase", if user.suspended { "Suspended" } else { "Active" }.to_owned()),
        ("Project", joined(&user.project)),
        ("Signs in with", joined(user.signs_in_with.iter().map(|means| means.as_str()))),
    ]
}

/// The project to confine a new user to. Only `--project` counts, and it must be clear that no other was meant.
fn confinement(client: &Client, all_projects: bool) -> Result<Option<ProjectName>> {
    let project = Choice::current().project;
    if let Some(usual) =
        client.project().filter(|usual| project.is_none() && !all_projects && !usual.is_default())
    {
        return Err(bad_input(format!(
            "your commands are about project \"{usual}\"; add `--project {usual}` to confine the user to it, or -A to let them into every project"
        )));
    }
    Ok(project)
}

async fn invite(args: &InviteArgs) -> Result<()> {
    let client = connect()?;
    let project = confinement(&client, args.all_projects || args.role.is_none())?;
    let ttl_seconds = args.ttl.map(|ttl| ttl.as_secs());
    let issued = client
        .invite(&NewInvitation { user: args.name.clone(), role: args.role, project, ttl_seconds })
        .await?;
    if let Some(format) = args.output {
        return output::formatted(format, &issued);
    }
    output::line(issued.link.expose())?;
    note(format_args!(
        "Hand it over privately. It sets the password of {} once, until {}.",
        args.name, issued.expires_at
    ));
    Ok(())
}

async fn create(args: &CreateArgs) -> Result<()> {
    let (client, key) = (connect()?, tls::generate_key()?);
    let project = confinement(&client, args.all_projects)?;
    let path = args.file.clone().unwrap_or_else(|| format!("{}.toml", args.name).into());
    let is_stdout = path == Path::new("-");
    let pem_files: Vec<_> =
        args.pem.iter().flat_map(|folder| PEM_FILES.map(|name| folder.join(name))).collect();
    args.pem.iter().try_for_each(|folder| durable::private_folder(folder).map_err(bad_input))?;
    pem_files.iter().chain((!is_stdout).then_some(&path)).try_for_each(|file| check_creatable(file))?;
    let ttl_seconds = args.ttl.map(|ttl| ttl.as_secs().max(1));
    let issued = client
        .create_user(&NewUser {
            name: args.name.clone(),
            role: args.role,
            project,
            signing_request: tls::signing_request(&key)?,
            ttl_seconds,
        })
        .await?;
    let config = Profile {
        servers: servers(client.addresses(), &issued.servers),
        project: issued.view.project,
        ca: issued.ca.clone(),
        certificate: Some(issued.certificate.clone()),
        key: Some(key.clone()),
        token: None,
    };
    let write = || {
        let contents = [&issued.ca, &issued.certificate, key.expose()];
        pem_files
            .iter()
            .zip(contents)
            .try_for_each(|(file, text)| durable::write_private(file, text.as_bytes()))?;
        if is_stdout { output::line(config.to_toml()?) } else { config.save(&path) }
    };
    write().context("the user was created, but its key is lost; revoke it")?;
    if is_stdout {
        return Ok(());
    }
    note(format_args!(
        "Hand it over privately. It is used as {}, as ~/.config/hostler/client.toml, or with `hostler context add`.",
        paths::CLIENT_VARIABLE
    ));
    output::line(format_args!("user/{} created in {}", args.name, path.display()))
}

pub async fn run(command: &Command) -> Result<()> {
    match command {
        Command::Create(args) => create(args).await,
        Command::Invite(args) => invite(args).await,
        Command::List { output: Some(format) } => output::formatted(*format, &connect()?.users().await?),
        Command::List { output: None } => {
            table::print_or_say_none(&Vec::from_iter(connect()?.users().await?.iter().map(row)), "users")
        }
        Command::Token(command) => api_token::run(command).await,
        Command::Confirm { names } => {
            let client = connect()?;
            for name in names {
                client.confirm_user(name).await?;
                output::line(format_args!("user/{name} confirmed"))?;
            }
            Ok(())
        }
        Command::Revoke { name } => {
            connect()?.revoke_user(name).await?;
            output::line(format_args!("user/{name} revoked"))
        }
    }
}
