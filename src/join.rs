//! `join`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use hostler_agent::{Config, Folders, JoinOptions};
use hostler_api::{JoinToken, durable};
use hostler_model::value::{Id, Name, Taint, parse_label};

use crate::failure::bad_input;
use crate::output::{self, note};
use crate::{input, paths};

#[derive(clap::Args)]
pub struct Args {
    /// What `hostler token create` printed
    // Read as a plain string, since clap would quote a damaged token, secret and all.
    #[arg(required_unless_present = "token_file")]
    token: Option<String>,
    /// Read the token from this file, which keeps it out of the process list; `-` reads standard input
    #[arg(long, value_name = "FILE", conflicts_with = "token")]
    token_file: Option<PathBuf>,
    /// The node's name; the default is the host's
    #[arg(long, alias = "node-name")]
    name: Option<Name>,
    /// The node's id; the default is a new one
    #[arg(long, value_name = "UUID")]
    node_id: Option<Id>,
    /// A label for the node; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = parse_label)]
    labels: Vec<(String, String)>,
    /// A taint for the node; may be repeated
    #[arg(long = "taint", value_name = "KEY=VALUE:EFFECT", value_delimiter = ',')]
    taints: Vec<Taint>,
    /// The link that VLANs are tagged on
    #[arg(long, value_name = "LINK")]
    uplink: Option<String>,
}

pub async fn run(args: Args) -> Result<()> {
    let text = match &args.token_file {
        Some(path) => hostler_model::document::decode(&input::read_bounded(path)?).map_err(bad_input)?,
        None => args.token.unwrap_or_default(),
    };
    let token: JoinToken = text.parse().map_err(bad_input)?;
    let mut config: Config = paths::settings(paths::AGENT_SETTINGS)?;
    let new_uplink = args.uplink.filter(|uplink| config.uplink.as_ref() != Some(uplink));
    if let Some(uplink) = &new_uplink {
        nix::net::if_::if_nametoindex(uplink.as_str())
            .map_err(|_| bad_input(format!("this host has no link called {uplink:?}; see `ip link`")))?;
        config.uplink = Some(uplink.clone());
    }
    let name = match args.name {
        Some(name) => name,
        None => nix::unistd::gethostname()?.to_string_lossy().to_lowercase().parse().map_err(bad_input)?,
    };
    let options = JoinOptions {
        name: name.clone(),
        id: args.node_id,
        labels: args.labels.into_iter().collect(),
        taints: args.taints,
    };
    let joined = hostler_agent::join(&token, options, &config, &Folders(paths::state_folder())).await?;
    if let Some(uplink) = new_uplink {
        save_uplink(&uplink)?;
    }
    if joined.already {
        note(
            "Its name, labels and taints are as they were. To change them, run `hostler node remove` and join again.",
        );
        return output::line(format_args!("this host has already joined, as node {}", joined.id));
    }
    output::line(format_args!("node/{name} joined, with the id {}", joined.id))?;
    note("It becomes Ready once `hostler agent` runs here.");
    Ok(())
}

/// Keeps the rest of the file, and its comments.
fn save_uplink(uplink: &str) -> Result<()> {
    let folder = paths::settings_folder();
    std::fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let path = folder.join(paths::AGENT_SETTINGS);
    let mut settings: toml_edit::DocumentMut = durable::read(&path)?.unwrap_or_default().parse()?;
    settings["uplink"] = toml_edit::value(uplink);
    Ok(durable::write(&path, settings.to_string().as_bytes(), 0o644)?)
}
