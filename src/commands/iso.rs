//! `iso upload`, `list` and `delete`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail};
use hostler_api::wire::{Collection, Detail};
use hostler_client::error::bad_input;
use hostler_client::workflows::isos::Iso;
use hostler_client::{Client, connect};
use hostler_model::kinds::Image;
use hostler_model::problem::quote;
use hostler_model::value::Name;
use serde_json::json;

use super::get::columns::joined;
use super::names::{NODE, NameArg};
use crate::terminal::output::{self, Format, note};
use crate::terminal::{Terminal, table};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Copy an ISO on this machine into the image folder of every node, so that `cdroms` can name it
    Upload {
        file: PathBuf,
        /// What to call it, ending in .iso. The default is the file's own name
        #[arg(long)]
        name: Option<String>,
        /// Copy it only to this node; may be repeated
        #[arg(long = "node", value_name = "NODE", name_of = NODE)]
        nodes: Vec<Name>,
    },
    /// List the ISOs in the nodes' image folders
    List {
        #[arg(short, long)]
        output: Option<Format>,
    },
    /// Delete an ISO from every node that has it
    Delete { name: String },
}

/// Each node, with the images that it has last reported.
async fn holdings(client: &Client) -> Result<Vec<(Name, Vec<String>)>> {
    let nodes = client.list(Collection::Nodes).await?.into_iter();
    let images = |detail| {
        if let Detail::Node { facts, .. } = detail { Vec::from_iter(facts.images) } else { Vec::new() }
    };
    Ok(nodes.map(|node| (node.name, images(node.detail))).collect())
}

/// One node's failure does not keep the work from the others.
async fn on_each(nodes: &[Name], work: impl AsyncFn(&Name) -> Result<String>) -> Result<()> {
    let mut failed = 0;
    for node in nodes {
        match work(node).await {
            Ok(done) => output::line(done)?,
            Err(error) if nodes.len() == 1 => return Err(error),
            Err(error) => {
                note(error);
                failed += 1;
            }
        }
    }
    if failed > 0 {
        bail!("it has failed on {failed} of {} nodes", nodes.len());
    }
    Ok(())
}

pub async fn run(command: &Command) -> Result<()> {
    let client = connect()?;
    let holdings = holdings(&client).await?;
    match command {
        Command::Upload { file, name, nodes } => {
            let iso = Iso::open(file)?;
            let name =
                name.clone().unwrap_or_else(|| file.file_name().unwrap_or_default().to_string_lossy().into());
            if !Image::is_iso_name(&name) {
                return Err(bad_input(format!(
                    "{} is not a file name that ends in .iso; give one with --name",
                    quote(&name)
                )));
            }
            let nodes = if nodes.is_empty() {
                holdings.into_iter().map(|(node, _)| node).collect()
            } else {
                nodes.clone()
            };
            if nodes.is_empty() {
                bail!("there is no node to keep it on");
            }
            on_each(&nodes, async |node| {
                let sum = iso.send(&client, node, &name, &Terminal).await?;
                Ok(format!("iso/{name} uploaded to node/{node}, sha256 {sum}"))
            })
            .await
        }
        Command::List { output } => {
            let mut isos = BTreeMap::<&str, Vec<&Name>>::new();
            for (node, images) in &holdings {
                images
                    .iter()
                    .filter(|name| Image::is_iso_name(name))
                    .for_each(|name| isos.entry(name).or_default().push(node));
            }
            if let Some(format) = output {
                return output::formatted(
                    *format,
                    &Vec::from_iter(isos.iter().map(|(name, nodes)| json!({"name": name, "nodes": nodes}))),
                );
            }
            let rows = isos
                .into_iter()
                .map(|(name, nodes)| vec![("Name", name.to_owned()), ("Nodes", joined(nodes))]);
            table::print_or_say_none(&Vec::from_iter(rows), "ISOs")
        }
        Command::Delete { name } => {
            let name = name.strip_prefix("iso/").unwrap_or(name);
            let holders = holdings.into_iter().filter(|(_, images)| images.iter().any(|own| own == name));
            let holders: Vec<_> = holders.map(|(node, _)| node).collect();
            if holders.is_empty() {
                bail!("no node has the ISO {}; see `hostler iso list`", quote(name));
            }
            on_each(&holders, async |node| {
                client.delete_iso(node, name).await?;
                Ok(format!("iso/{name} deleted from node/{node}"))
            })
            .await
        }
    }
}
