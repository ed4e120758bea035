//! An operator removes a node: an empty one that stays on, or with force one whose host is gone for good.

use std::collections::BTreeSet;

use hostler_drivers::volume::DiskSource;
use hostler_model::kinds::Kind;
use hostler_model::value::{Id, Name, Reference};
use hostler_scheduler::Command;

use crate::world::{Membership, World};

impl World {
    /// Returns the requests that have lost something with the node.
    pub fn remove_node(&mut self, number: usize, force: bool) -> BTreeSet<Name> {
        let Some(cluster) = self.core.as_ref().map(|core| &core.cluster) else { return BTreeSet::new() };
        let id = self.nodes[number].id;
        // The rest has to have room for every VM, and a host is given up for lost only once it is silent.
        if cluster.node_count() < 3 || cluster.node(id).is_none_or(|node| force && !node.is_silent()) {
            return BTreeSet::new();
        }
        let before: Vec<_> =
            cluster.resources().values().map(|own| (own.id, own.owner.name.clone())).collect();
        let held: Vec<_> = cluster.on_node(id).map(|own| own.id).collect();
        let Ok(outcome) = self.execute(Command::RemoveNode { name: &Reference::Id(id), force }) else {
            return BTreeSet::new();
        };
        // A disk move may leave a file on the share, but only one that the operator is told of.
        for (DiskSource::File(path), file) in &mut self.hosts.share {
            let name = path.file_name().unwrap().to_str().unwrap();
            file.is_stray |= outcome.notes.iter().any(|note| note.contains(name));
        }
        self.say(format_args!("REMOVE n{number}, force {force}"));
        self.count(if force { "a removal by force" } else { "a removal" });
        self.nodes[number].membership = if force { Membership::Gone } else { Membership::Removed };
        if force {
            self.kill_agent(number);
            let lost = std::mem::take(&mut self.hosts.all[number]);
            self.accept_loss(lost.files.values().map(|file| file.volume).collect(), number);
        }
        let cluster = &self.core.as_ref().unwrap().cluster;
        let forgotten: Vec<_> =
            before.into_iter().filter(|(id, _)| cluster.resource(*id).is_none()).collect();
        self.hosts.deleted.extend(forgotten.iter().map(|(id, _)| *id));
        // A volume that moves counts as made, so one that the lost host never made is reported missing, and is given up.
        let missing =
            cluster.of_kind(Kind::Volume).filter(|own| held.contains(&own.id) && self.was_never_made(own));
        let mut given_up: BTreeSet<_> = missing.map(|own| own.owner.name.clone()).collect();
        given_up.retain(|request| self.delete(request.clone()));
        forgotten.into_iter().map(|(_, request)| request).chain(given_up).collect()
    }

    /// The writes that only the lost host had are gone, and a VM that was moving goes on from the other copy.
    fn accept_loss(&mut self, volumes: Vec<Id>, lost: usize) {
        // The lost host may have had a blank copy of a volume that its source has yet to make.
        for volume in
            volumes.into_iter().filter(|id| self.hosts.acknowledged.contains_key(id)).collect::<Vec<_>>()
        {
            let copies =
                self.hosts.all.iter().flat_map(|host| host.files.values()).chain(self.hosts.share.values());
            match copies.filter(|file| file.volume == volume).map(|file| file.data).max() {
                Some(latest) => self.hosts.acknowledged.insert(volume, latest),
                None => self.hosts.acknowledged.remove(&volume),
            };
        }
        self.hosts.ran.retain(|_, (_, host)| *host != lost);
    }
}
