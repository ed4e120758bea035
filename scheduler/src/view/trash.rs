//! What the trash holds.

use hostler_api::wire::TrashView;

use super::{Viewer, rfc3339};
use crate::records::Trashed;

impl Viewer<'_> {
    /// Oldest first.
    pub fn trash(&self) -> Vec<TrashView> {
        let records = self.records;
        let mut all: Vec<_> = records.trash().filter(|trashed| self.is_listed(&trashed.volume)).collect();
        all.sort_by_cached_key(|trashed| (trashed.revision, trashed.volume.name.natural_order()));
        let view = |trashed: &Trashed| {
            Some(TrashView {
                id: trashed.volume.creation.to_string(),
                name: trashed.volume.name.clone(),
                size: trashed.volume.volume()?.size,
                node: trashed.location().is_local().then(|| records.node_name(trashed.node)),
                share: trashed.location().share().map(|share| self.name_of(share)),
                project: trashed.volume.project().clone(),
                request: trashed.volume.owner.name.clone(),
                deleted_at: rfc3339(trashed.deleted_at),
                expires_at: rfc3339(records.expiry_of(trashed)),
                erasing: trashed.is_erasing,
            })
        };
        all.into_iter().filter_map(view).collect()
    }
}
