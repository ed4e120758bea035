//! Removing a node. Its certificate counts for nothing from then on, and its name is free.

use std::collections::BTreeSet;

use hostler_api::wire::{Action, ApiError, ErrorCode, Outcome};
use hostler_model::problem::list;
use hostler_model::resource::Kind;
use hostler_model::value::{Id, Reference};

use super::delete::change;
use super::{Cluster, Condition, Departed, Key, Node, Resource};

impl Cluster {
    /// With `force`, the cluster forgets the node's VMs and file volumes. Nothing is erased, there or on a share.
    pub(super) fn remove_node(&mut self, name: &Reference, force: bool) -> Result<Outcome, ApiError> {
        let node = self.need_node(name).map_err(|why| ApiError::new(ErrorCode::NotFound, why))?;
        let (id, key) = (node.id, node.key);
        let name = node.name.clone();
        let notes =
            self.settle_moves_without(id, force).map_err(|why| ApiError::new(ErrorCode::Refused, why))?;
        // A VM that is waiting for one of its volumes could never start.
        let held = self.on_node(id).filter(|resource| resource.is_local());
        let lost: BTreeSet<_> =
            held.flat_map(|held| self.users_of(held.id).chain([held])).map(|lost| lost.id).collect();
        let mut lost: Vec<_> = self.all(lost).collect();
        lost.sort_by_cached_key(|resource| {
            (std::cmp::Reverse(resource.kind()), resource.name.natural_order())
        });
        if !force && !lost.is_empty() {
            let remedy = "delete those first or, if the host is gone for good, add --force";
            let message = format!("removing node \"{}\" would lose {}; {remedy}", name, list(&lost));
            return Err(ApiError::new(ErrorCode::Refused, message));
        }

        let changes: Vec<_> = lost.iter().map(|resource| change(resource, Action::Deleted)).collect();
        changes.iter().filter_map(|change| change.id).for_each(|lost| self.remove(lost));
        self.write(Key::Node(id), None);
        self.put(Departed { id, key });
        let rest =
            self.on_node(id).map(|resource| (resource.id, resource.volume().and_then(|volume| volume.share)));
        for (resource, share) in rest.collect::<Vec<_>>() {
            match share {
                Some(share) => self.hand_over(resource, share),
                None => {
                    self.edit(resource, |share| share.node = None);
                    self.collect(resource);
                }
            }
        }
        Ok(Outcome { changes, notes, ..Outcome::default() })
    }

    /// Gives a volume to another node that has its share. If there is none, it waits for [`Self::adopt`].
    fn hand_over(&mut self, volume: Id, share: Id) {
        let able = self.nodes().filter(|node| node.facts.shares.contains(&share));
        if let Some(heir) = able.min_by_key(|node| node.condition != Condition::Ready).map(|node| node.id) {
            self.edit(volume, |volume| volume.node = Some(heir));
        }
    }

    /// A node that can work on a volume's file now: its own or, on a share, any that is ready.
    pub fn node_to_serve(&self, volume: &Resource) -> Option<&Node> {
        let own = self.node(volume.node?);
        let share = volume
            .volume()
            .and_then(|spec| spec.share)
            .filter(|_| volume.made && own.is_none_or(Node::is_silent));
        let is_able = |node: &&Node| {
            node.condition == Condition::Ready
                && share.is_some_and(|share| node.facts.shares.contains(&share))
        };
        share.and_then(|_| self.nodes().find(is_able)).or(own)
    }

    /// A detached volume on a share that has been grown or deleted since `mark` need not wait for its silent node.
    pub(super) fn take_from_silent_nodes(&mut self, mark: usize) {
        let edited =
            self.journal.iter().skip(mark).filter_map(|(_, old)| self.resource(old.as_ref()?.resource()?.id));
        let resting =
            edited.filter(|volume| volume.task().is_none() && self.users_of(volume.id).next().is_none());
        let heirs = resting.filter_map(|volume| {
            Some((volume.id, self.node_to_serve(volume).filter(|heir| Some(heir.id) != volume.node)?.id))
        });
        for (volume, heir) in heirs.collect::<Vec<_>>() {
            self.edit(volume, |volume| volume.node = Some(heir));
        }
    }

    /// Finds a node for each volume on a share whose own node has been removed.
    pub(super) fn adopt(&mut self, share: Id) {
        let volumes = self.users_of(share).filter(|user| user.kind() == Kind::Volume);
        let orphans = volumes.filter(|volume| volume.node.is_some_and(|node| self.node(node).is_none()));
        for volume in orphans.map(|volume| volume.id).collect::<Vec<_>>() {
            self.hand_over(volume, share);
        }
    }
}
