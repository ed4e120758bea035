//! `version`.

use anyhow::Result;
use hostler_client::{Profile, connect};
use serde_json::json;

use crate::terminal::output::{self, Format};

const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct Args {
    /// Do not ask the scheduler
    #[arg(long)]
    client: bool,
    #[arg(short, long)]
    output: Option<Format>,
}

pub async fn run(args: &Args) -> Result<()> {
    let ask = async {
        match args.client || Profile::find()?.is_none() {
            true => anyhow::Ok(None),
            false => Ok(Some(connect()?.whoami().await?)),
        }
    };
    // The client's own release is shown even if the scheduler does not answer.
    let answer = ask.await;
    let caller = answer.as_ref().ok().and_then(Option::as_ref);
    match args.output {
        Some(format) => {
            let user = caller.map(|own| json!({"name": own.name, "role": own.role, "project": own.project}));
            output::formatted(
                format,
                &json!({"client": VERSION, "scheduler": caller.map(|own| &own.version), "user": user}),
            )?;
        }
        None => {
            output::line(format_args!("Client:     {VERSION}"))?;
            if let Some(caller) = caller {
                let project = caller
                    .project
                    .as_ref()
                    .map(|project| format!(" in project {project}"))
                    .unwrap_or_default();
                output::line(format_args!("Scheduler:  {}", caller.version))?;
                output::line(format_args!(
                    "User:       {} ({}{project})",
                    caller.name,
                    caller.role.as_str()
                ))?;
            }
        }
    }
    answer.map(drop)
}
