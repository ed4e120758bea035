//! `user create`, `list`, `confirm` and `revoke`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use hostler_api::wire::{NewUser, Role, UserView};
use hostler_api::{Address, ClientConfig, durable, tls};
use hostler_client::error::bad_input;
use hostler_client::{parse_duration, paths};
use hostler_model::value::Name;

use crate::terminal::output::{self, Format, note};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a client configuration for a new user. Its key is made here, and the scheduler never sees it
    Create(CreateArgs),
    List {
        #[arg(short, long, ignore_case = true)]
        output: Option<Format>,
    },
    /// Let in users whom a restore has suspended
    Confirm {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<Name>,
    },
    /// Make a user's configuration useless at once
    Revoke { name: Name },
}

#[derive(clap::Args)]
pub struct CreateArgs {
    name: Name,
    /// admin, operator or viewer
    #[arg(long)]
    role: Role,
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

const PEM_FILES: [&str; 3] = ["ca.crt", "client.crt", "client.key"];

/// Those that work here come first, but for loopback, which would be another host on the user's machine.
fn servers(own: Vec<Address>, advertised: &[String]) -> Vec<Address> {
    let is_loopback = |address: &Address| matches!(address, Address::Tcp { host, .. } if host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|host| host.is_loopback()));
    let (near, far): (Vec<_>, Vec<_>) = own.into_iter().partition(is_loopback);
    let mut servers = Vec::new();
    for address in far.into_iter().chain(advertised.iter().filter_map(|text| text.parse().ok())).chain(near) {
        servers.extend((!servers.contains(&address)).then_some(address));
    }
    servers
}

async fn create(args: &CreateArgs) -> Result<()> {
    let (client, key) = (paths::client()?, tls::generate_key()?);
    let path = args.file.clone().unwrap_or_else(|| format!("{}.toml", args.name).into());
    let is_stdout = path == Path::new("-");
    let pem_files: Vec<_> =
        args.pem.iter().flat_map(|folder| PEM_FILES.map(|name| folder.join(name))).collect();
    // A user whose key cannot be written would only have to be revoked.
    args.pem.iter().try_for_each(|folder| durable::private_folder(folder).map_err(bad_input))?;
    for file in pem_files.iter().chain((!is_stdout).then_some(&path)) {
        let tried = durable::private_file(file, false).and_then(|_| std::fs::remove_file(file));
        tried.map_err(|error| {
            bad_input(format!("cannot create {}: {error}; choose another place", file.display()))
        })?;
    }
    let ttl_seconds = args.ttl.map(|ttl| ttl.as_secs().max(1));
    let issued = client
        .create_user(&NewUser {
            name: args.name.clone(),
            role: args.role,
            signing_request: tls::signing_request(&key)?,
            ttl_seconds,
        })
        .await?;
    let config = ClientConfig {
        servers: servers(client.addresses(), &issued.servers),
        ca: issued.ca,
        certificate: issued.certificate,
        key,
    };
    let write = || {
        let contents = [&config.ca, &config.certificate, config.key.expose()];
        pem_files
            .iter()
            .zip(contents)
            .try_for_each(|(file, text)| durable::write_private(file, text.as_bytes()))?;
        if is_stdout { output::line(config.to_toml()?) } else { Ok(config.save(&path)?) }
    };
    write().context("the user was created, but its key is lost; revoke it")?;
    if is_stdout {
        return Ok(());
    }
    note(format_args!(
        "Hand it over privately. It is used as {}, or as ~/.config/hostler/client.toml.",
        paths::CLIENT_VARIABLE
    ));
    output::line(format_args!("user/{} created in {}", args.name, path.display()))
}

pub async fn run(command: &Command) -> Result<()> {
    match command {
        Command::Create(args) => create(args).await,
        Command::List { output: Some(format) } => {
            output::formatted(*format, &paths::client()?.users().await?)
        }
        Command::List { output: None } => {
            let row = |user: UserView| {
                vec![
                    user.name.to_string(),
                    user.role.as_str().to_owned(),
                    user.created_at,
                    user.expires_at,
                    if user.suspended { "Suspended" } else { "Active" }.to_owned(),
                ]
            };
            output::table(
                &["NAME", "ROLE", "CREATED", "EXPIRES", "PHASE"],
                paths::client()?.users().await?.into_iter().map(row),
            )
        }
        Command::Confirm { names } => {
            let client = paths::client()?;
            for name in names {
                client.confirm_user(name).await?;
                output::line(format_args!("user/{name} confirmed"))?;
            }
            Ok(())
        }
        Command::Revoke { name } => {
            paths::client()?.revoke_user(name).await?;
            output::line(format_args!("user/{name} revoked"))
        }
    }
}
