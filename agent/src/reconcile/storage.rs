//! What the latest looks at the pools say of how full they are.

use std::collections::BTreeSet;

use hostler_api::wire::StorageUsage;
use hostler_drivers::volume::Survey;

use super::Reconciler;

impl Reconciler {
    /// Only whether a pool is nearly full goes into the node's facts, since the scheduler stores those.
    pub(super) fn measure_storage(&mut self) {
        let (mut usage, mut full_shares) = (StorageUsage::default(), BTreeSet::new());
        for (location, pool) in self.pools() {
            let Some(Ok(Survey::Found { disks, space, .. })) = self.observed.pools.get(&pool.key()) else {
                continue;
            };
            match location.share() {
                None => {
                    usage.disk = Some(*space);
                    self.facts.is_disk_nearly_full = space.is_nearly_full(self.facts.is_disk_nearly_full);
                }
                Some(share) => {
                    usage.shares.push((share, *space));
                    full_shares.extend(
                        space.is_nearly_full(self.facts.nearly_full_shares.contains(&share)).then_some(share),
                    );
                }
            }
            let volumes = self.desired.iter().flat_map(|desired| &desired.assignment.volumes);
            usage.volumes.extend(volumes.filter(|volume| volume.location == location).filter_map(|volume| {
                let stored = disks.get(&pool.source_of(volume))?.as_ref().ok()?.as_ref()?;
                Some((volume.id, stored.allocated.0))
            }));
        }
        self.facts.nearly_full_shares = full_shares;
        self.outputs.storage.send_replace(usage);
    }
}
