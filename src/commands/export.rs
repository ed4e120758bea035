//! `export`.

use anyhow::Result;
use hostler_client::connect;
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

pub async fn run(args: &Args) -> Result<()> {
    let file = connect()?.request_file(&args.request).await?;
    if let Some(params) = file.get("params").and_then(Value::as_object) {
        let names = hostler_model::problem::list(params.keys());
        note(format_args!("Its secrets are parameters, so apply it with --set or --set-file for: {names}"));
    }
    output::formatted(args.output, &file)
}
