//! The resources as a restore is going to write them. They need not fit together until they have been mended.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use hostler_model::value::{Id, Name, ProjectName};

use crate::context::Context;
use crate::records::{Records, RequestId, Resource};

pub struct Draft<'a, 'b> {
    /// What the scheduler has so far: the backup, and what nodes that were heard earlier have added to it.
    pub records: &'a Records,
    pub context: &'a mut Context<'b>,
    pub resources: HashMap<Id, Arc<Resource>>,
    /// By VM and NIC, since two VMs may have had the same NIC at different revisions.
    pub nics: HashMap<(Id, Id), Resource>,
    /// Why a resource may not be what it seems.
    pub doubts: BTreeMap<Id, String>,
}

impl<'a, 'b> Draft<'a, 'b> {
    pub fn new(records: &'a Records, context: &'a mut Context<'b>) -> Self {
        Self {
            records,
            context,
            resources: records.resources().to_map(),
            nics: HashMap::default(),
            doubts: BTreeMap::new(),
        }
    }

    pub fn edit(&mut self, id: Id, edit: impl FnOnce(&mut Resource)) {
        if let Some(resource) = self.resources.get_mut(&id) {
            edit(Arc::make_mut(resource));
        }
    }

    pub fn keep(&mut self, resource: Resource) {
        self.resources.insert(resource.id, Arc::new(resource));
    }
}

/// The request that owns what belongs to no other.
pub fn request_for_found(project: &ProjectName) -> RequestId {
    RequestId::new(project, &Name::known("found"))
}
