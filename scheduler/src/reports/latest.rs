//! The last word of each node, which views are built from.

use std::sync::Arc;

use foldhash::HashMap;
use hostler_api::wire::{Report, Usage};
use hostler_model::value::Id;

#[derive(Clone, Default)]
pub struct Latest {
    /// A node that has gone silent has none.
    pub report: Option<Arc<Report>>,
    pub usage: Option<Arc<Usage>>,
    /// When the certificate that the node showed last expires.
    pub certificate_expiry: Option<u64>,
}

#[derive(Clone, Default)]
pub struct Reports(HashMap<Id, Latest>);

impl Reports {
    pub fn report(&self, node: Id) -> Option<&Report> {
        self.0.get(&node)?.report.as_deref()
    }

    pub fn usage(&self, node: Id) -> Option<&Usage> {
        self.0.get(&node).filter(|latest| latest.report.is_some())?.usage.as_deref()
    }

    pub fn of(&self, node: Id) -> Latest {
        self.0.get(&node).cloned().unwrap_or_default()
    }

    pub fn set(&mut self, node: Id, latest: Latest) {
        match latest {
            Latest { report: None, usage: None, certificate_expiry: None } => self.0.remove(&node),
            latest => self.0.insert(node, latest),
        };
    }
}
