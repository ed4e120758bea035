//! `export`.

use anyhow::{Result, bail};
use hostler_client::{Client, connect};
use hostler_model::value::Name;
use serde_json::Value;

use super::names::{NameArg, REQUEST};
use crate::terminal::output::{self, Format, note};

#[derive(clap::Args)]
pub struct Args {
    /// Its id, from `hostler get requests`
    #[arg(name_of = REQUEST)]
    request: Name,
    #[arg(short, long, default_value = "yaml")]
    output: Format,
}

/// The request of the resource that `KIND/NAME` names.
async fn owner_of(client: &Client, path: &Name) -> Option<Name> {
    let (kind, name) = path.as_str().split_once('/')?;
    client.get(kind.parse().ok()?, &name.parse().ok()?).await.ok()?.request
}

pub async fn run(args: &Args) -> Result<()> {
    let client = connect()?;
    let file = match client.request_file(&args.request).await {
        Err(error) if let Some(owner) = owner_of(&client, &args.request).await => {
            bail!("{error}; that is a resource, and `hostler export {owner}` prints its request")
        }
        file => file?,
    };
    if let Some(params) = file.get("params").and_then(Value::as_object) {
        let names = hostler_model::problem::list(params.keys());
        note(format_args!("Its secrets are parameters, so apply it with --set or --set-file for: {names}"));
    }
    output::formatted(args.output, &file)
}
