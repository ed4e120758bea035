//! Every resource, by its id and by its name.
//!
//! Each key is read from its record, so an entry is one pointer. A map would keep the keys too, and take four times the
//! memory.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hostler_model::kinds::Kind;
use hostler_model::value::{Id, Name, ProjectName};

use super::Resource;

#[derive(Debug, Default)]
pub struct Resources {
    by_id: HashTable<Arc<Resource>>,
    by_name: HashTable<Arc<Resource>>,
    hasher: RandomState,
}

fn full_name(resource: &Resource) -> (&ProjectName, Kind, &Name) {
    (resource.project(), resource.kind(), &resource.name)
}

impl Resources {
    pub fn get(&self, id: &Id) -> Option<&Arc<Resource>> {
        self.by_id.find(self.hasher.hash_one(id), |own| own.id == *id)
    }

    pub(super) fn named(&self, project: &ProjectName, kind: Kind, name: &Name) -> Option<&Arc<Resource>> {
        let wanted = (project, kind, name);
        self.by_name.find(self.hasher.hash_one(wanted), |own| full_name(own) == wanted)
    }

    /// They come in no order.
    pub fn values(&self) -> impl Iterator<Item = &Arc<Resource>> {
        self.by_id.iter()
    }

    /// The map shares the records.
    pub fn to_map(&self) -> HashMap<Id, Arc<Resource>> {
        self.values().map(|own| (own.id, own.clone())).collect()
    }

    /// Growing a table reads every record in it, so it is worth making room for many at once.
    pub(super) fn reserve(&mut self, more: usize) {
        self.by_id.reserve(more, |own| self.hasher.hash_one(own.id));
        self.by_name.reserve(more, |own| self.hasher.hash_one(full_name(own)));
    }

    /// No resource with its id may be there.
    pub(super) fn insert(&mut self, resource: Arc<Resource>) {
        let of_id = |own: &Arc<Resource>| self.hasher.hash_one(own.id);
        let of_name = |own: &Arc<Resource>| self.hasher.hash_one(full_name(own));
        self.by_id.insert_unique(of_id(&resource), resource.clone(), of_id);
        self.by_name.insert_unique(of_name(&resource), resource, of_name);
    }

    pub(super) fn remove(&mut self, resource: &Resource) {
        for (table, hash) in [
            (&mut self.by_id, self.hasher.hash_one(resource.id)),
            (&mut self.by_name, self.hasher.hash_one(full_name(resource))),
        ] {
            if let Ok(entry) = table.find_entry(hash, |own| own.id == resource.id) {
                entry.remove();
            }
        }
    }
}

/// Both have the same records, and find the same one by each name.
impl PartialEq for Resources {
    fn eq(&self, other: &Self) -> bool {
        let is_named_alike =
            |(project, kind, name)| self.named(project, kind, name) == other.named(project, kind, name);
        (self.by_id.len(), self.by_name.len()) == (other.by_id.len(), other.by_name.len())
            && self.values().all(|own| other.get(&own.id) == Some(own) && is_named_alike(full_name(own)))
    }
}
