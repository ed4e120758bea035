//! `token create`, `list` and `revoke`.

use std::time::Duration;

use anyhow::Result;
use hostler_api::JoinToken;
use hostler_api::wire::NewToken;
use hostler_client::error::bad_input;
use hostler_client::{connect, parse_duration};

use crate::terminal::output::{self, Format, note};
use crate::terminal::table;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a new token, which is shown this once
    Create {
        /// How long it is good for; 0 for ever
        #[arg(long, default_value = "24h", value_parser = parse_duration)]
        ttl: Duration,
        /// How many hosts may join with it; 0 for any number
        #[arg(long, default_value_t = 1)]
        uses: u32,
        /// What it is for
        #[arg(long, default_value = "", hide_default_value = true)]
        description: String,
        #[arg(short, long)]
        output: Option<Format>,
    },
    /// List tokens, without their secrets
    List {
        #[arg(short, long)]
        output: Option<Format>,
    },
    /// Make a token useless; nodes that joined with it stay
    Revoke {
        /// Its id, or the whole token
        id: String,
    },
}

pub async fn run(command: &Command) -> Result<()> {
    let client = connect()?;
    match command {
        Command::Create { ttl, uses, description, output } => {
            let ttl_seconds = (!ttl.is_zero()).then(|| ttl.as_secs().max(1));
            let options = NewToken {
                ttl_seconds,
                uses: (*uses > 0).then_some(*uses),
                description: description.clone(),
            };
            let issued = client.create_token(&options).await?;
            if let Some(format) = output {
                return output::formatted(*format, &issued);
            }
            let expiry = issued
                .view
                .expires_at
                .map_or("never expires".to_owned(), |time| format!("expires at {time}"));
            note(format_args!(
                "Token {} {expiry}. On the new host, run `hostler join` with:",
                issued.view.id
            ));
            output::line(issued.token.expose())
        }
        Command::List { output } => {
            let tokens = client.tokens().await?;
            if let Some(format) = output {
                return output::formatted(*format, &tokens);
            }
            let rows = tokens.into_iter().map(|token| {
                let uses = token.uses_left.map_or("any".to_owned(), |uses| uses.to_string());
                vec![
                    token.id,
                    token.phase,
                    uses,
                    token.expires_at.unwrap_or_else(|| "never".to_owned()),
                    token.description,
                ]
            });
            table::with_header(&["ID", "PHASE", "USES LEFT", "EXPIRES", "DESCRIPTION"], rows)
        }
        Command::Revoke { id } => {
            let id = id.trim_start_matches("token/");
            let id = id.parse().map_or_else(|_| id.trim().to_ascii_lowercase(), |token: JoinToken| token.id);
            if id.len() != JoinToken::ID_DIGITS {
                return Err(bad_input("that is neither a token nor its id; see `hostler token list`"));
            }
            client.revoke_token(&id).await?;
            output::line(format_args!("token/{id} revoked"))
        }
    }
}
