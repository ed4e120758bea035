//! All that `get` has found of one kind.

use std::collections::BTreeMap;

use anyhow::Result;
use hostler_api::wire::{BackupQuery, Collection, Detail, EventOptions, View};
use hostler_client::Client;
use hostler_client::error::bad_input;
use hostler_model::placement::Selector;
use hostler_model::value::Name;
use serde::Serialize;
use serde_json::Value;

use super::columns::{self, Layout, joined};
use crate::commands::targets::{self, Topic, Wanted, not_found};
use crate::commands::{events, snapshot, trash, user, vm_backup};
use crate::terminal::table::Row;

/// Something that is no resource, node or request.
pub struct Item {
    name: String,
    row: Row,
    document: Value,
}

pub enum Listing {
    Views(Vec<View>),
    Items(Topic, Vec<Item>),
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Document<'a> {
    View(&'a View),
    Item(&'a Value),
}

/// A file in the image folder of at least one node.
#[derive(Serialize)]
struct Image {
    name: String,
    nodes: Vec<Name>,
}

async fn images(client: &Client) -> Result<Vec<Image>> {
    let mut holders = BTreeMap::<String, Vec<Name>>::new();
    for node in client.list(Collection::Nodes).await? {
        let Detail::Node { facts, .. } = node.detail else { continue };
        for image in facts.images {
            holders.entry(image).or_default().push(node.name.clone());
        }
    }
    Ok(holders.into_iter().map(|(name, nodes)| Image { name, nodes }).collect())
}

fn items<T: Serialize>(all: Vec<T>, describe: impl Fn(&T) -> (String, Row)) -> Result<Vec<Item>> {
    let item = |own: &T| {
        let (name, row) = describe(own);
        Ok(Item { name, row, document: serde_json::to_value(own)? })
    };
    all.iter().map(item).collect()
}

impl Listing {
    /// A selector chooses snapshots by the labels of their VMs.
    pub async fn fetch(
        client: &Client,
        Wanted { kind, names }: &Wanted<Topic>,
        selector: Option<&Selector>,
    ) -> Result<Self> {
        let spans = client.spans_projects();
        let mut all = match kind {
            Topic::Views(kind) => {
                return Ok(Self::Views(targets::fetch(client, *kind, names, selector).await?));
            }
            Topic::Snapshots => items(client.all_snapshots(selector).await?, |own| {
                (own.name.to_string(), snapshot::row_with_vm(own, spans))
            }),
            _ if selector.is_some() => {
                return Err(bad_input(format!("{} have no labels; leave out --selector", kind.plural())));
            }
            Topic::Backups => items(client.backups(&BackupQuery::default()).await?, |own| {
                (format!("{:.8}", own.id), vm_backup::row(own, spans))
            }),
            Topic::Images => items(images(client).await?, |own| {
                (own.name.clone(), vec![("Name", own.name.clone()), ("Nodes", joined(&own.nodes))])
            }),
            Topic::Events => items(client.events(&EventOptions::default()).await?, |own| {
                (own.number.to_string(), events::row(own, spans))
            }),
            Topic::Users => items(client.users().await?, |own| (own.name.to_string(), user::row(own))),
            Topic::Trash => {
                items(client.trash().await?, |own| (own.name.to_string(), trash::row(own, spans)))
            }
        }?;
        if let Some(missing) = names.iter().find(|name| all.iter().all(|item| item.name != name.as_str())) {
            return Err(not_found(kind.singular(), missing).into());
        }
        all.retain(|item| names.is_empty() || names.iter().any(|name| item.name == name.as_str()));
        Ok(Self::Items(*kind, all))
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Self::Views(views) => views.is_empty(),
            Self::Items(_, items) => items.is_empty(),
        }
    }

    pub fn documents(&self) -> Vec<Document<'_>> {
        match self {
            Self::Views(views) => views.iter().map(Document::View).collect(),
            Self::Items(_, items) => items.iter().map(|item| Document::Item(&item.document)).collect(),
        }
    }

    /// Each as `KIND/NAME`.
    pub fn paths(&self) -> Vec<String> {
        match self {
            Self::Views(views) => views.iter().map(columns::path).collect(),
            Self::Items(topic, items) => {
                let kind = if *topic == Topic::Trash { "volume" } else { topic.singular() };
                items.iter().map(|item| format!("{kind}/{}", item.name)).collect()
            }
        }
    }

    pub fn rows(&self, layout: Layout) -> Vec<Row> {
        match self {
            Self::Views(views) => layout.rows(views.iter()),
            Self::Items(_, items) => items.iter().map(|item| item.row.clone()).collect(),
        }
    }
}

/// The names of all of one kind.
pub async fn names(client: &Client, kind: Topic) -> Result<Vec<String>> {
    Ok(match Listing::fetch(client, &Wanted { kind, names: Vec::new() }, None).await? {
        Listing::Views(views) => views.iter().map(|view| view.name.to_string()).collect(),
        Listing::Items(_, items) => items.into_iter().map(|item| item.name).collect(),
    })
}
