//! `user token create`, `list` and `revoke`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use hostler_api::wire::{ApiTokenView, IssuedApiToken, NewApiToken};
use hostler_client::{Client, Profile, connect, parse_duration};
use hostler_model::value::Name;

use super::names::{NameArg, USER};
use super::user::{check_creatable, servers};
use crate::terminal::output::{self, Format, note};
use crate::terminal::table::{self, Row};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a new token that acts as a user. It is shown this once
    Create(CreateArgs),
    /// List tokens, without their secrets
    List {
        #[arg(name_of = USER)]
        user: Option<Name>,
        #[arg(short, long)]
        output: Option<Format>,
    },
    /// Make a token useless at once
    Revoke {
        /// Its id, or the whole token
        id: String,
    },
}

#[derive(clap::Args)]
pub struct CreateArgs {
    #[arg(name_of = USER)]
    user: Name,
    /// How long it is good for. The default is 90 days
    #[arg(long, value_parser = parse_duration)]
    ttl: Option<Duration>,
    /// What it is for
    #[arg(long, default_value = "", hide_default_value = true)]
    description: String,
    /// Write a client configuration that holds it, in place of printing it
    #[arg(short, long, conflicts_with = "output")]
    file: Option<PathBuf>,
    #[arg(short, long)]
    output: Option<Format>,
}

async fn create(client: &Client, args: &CreateArgs) -> Result<()> {
    args.file.iter().try_for_each(|file| check_creatable(file))?;
    let ttl_seconds = args.ttl.map(|ttl| ttl.as_secs());
    let order = NewApiToken { user: args.user.clone(), ttl_seconds, description: args.description.clone() };
    let issued = client.create_api_token(&order).await?;
    if let Some(format) = args.output {
        return output::formatted(format, &issued);
    }
    let IssuedApiToken { token, project, ca, servers: advertised, view } = issued;
    note(format_args!("Token {} acts as {}, and expires at {}.", view.id, view.user, view.expires_at));
    let Some(file) = &args.file else { return output::line(token.expose()) };
    let servers = servers(client.addresses(), &advertised);
    let profile = Profile { servers, project, ca, certificate: None, key: None, token: Some(token) };
    profile.save(file).context("the token was created, but is lost; revoke it")?;
    output::line(format_args!("api-token/{} created in {}", view.id, file.display()))
}

fn row(token: &ApiTokenView) -> Row {
    vec![
        ("Id", token.id.clone()),
        ("User", token.user.to_string()),
        ("Phase", if token.expired { "Expired" } else { "Active" }.to_owned()),
        ("Created", token.created_at.clone()),
        ("Expires", token.expires_at.clone()),
        ("Description", token.description.clone()),
    ]
}

pub async fn run(command: &Command) -> Result<()> {
    let client = connect()?;
    match command {
        Command::Create(args) => create(&client, args).await,
        Command::List { user, output } => {
            let mut tokens = client.api_tokens().await?;
            tokens.retain(|token| user.as_ref().is_none_or(|user| token.user == *user));
            match output {
                Some(format) => output::formatted(*format, &tokens),
                None => table::print_or_say_none(&Vec::from_iter(tokens.iter().map(row)), "API tokens"),
            }
        }
        Command::Revoke { id } => {
            // The secret of a whole token is not sent, so that it is in no URL and no message.
            let bare = id.trim().trim_start_matches("api-token/").trim_start_matches(IssuedApiToken::PREFIX);
            let id = bare.split('.').next().unwrap_or_default();
            client.revoke_api_token(id).await?;
            output::line(format_args!("api-token/{id} revoked"))
        }
    }
}
