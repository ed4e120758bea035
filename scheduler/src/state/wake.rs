//! Works out whose assignment the uncommitted records change, without building any assignment.

use std::collections::{BTreeSet, HashMap};

use hostler_model::resource::Kind;
use hostler_model::value::Id;

use super::{Cluster, Key, Record, Resource};

impl Cluster {
    pub(super) fn affected_nodes(&self) -> BTreeSet<Id> {
        let mut nodes = BTreeSet::new();
        // Networks whose own spec, or whose list of peers, has changed.
        let mut networks = BTreeSet::new();
        // How many NICs each network has gained on each node.
        let mut gained: HashMap<(Id, Id), isize> = HashMap::new();
        let mut everyone = false;
        for (key, old) in self.before(0) {
            match (key, old) {
                (Key::Cluster | Key::Restore, _) => everyone = true,
                (Key::Node(id), Some(Record::Node(old))) => {
                    let new = self.node(*id);
                    if new.is_none_or(|new| new.labels != old.labels) {
                        nodes.insert(*id);
                    }
                    if new.is_none_or(|new| new.facts.address != old.facts.address) {
                        networks.extend(
                            self.index.networks_on_node.get(id).filter(|network| self.has_peers(*network)),
                        );
                    }
                }
                (Key::Node(id), _) => drop(nodes.insert(*id)),
                (Key::Resource(id), old) => {
                    let old = if let Some(Record::Resource(old)) = old { Some(&**old) } else { None };
                    let new = self.resource(*id);
                    // Another owner brings other tolerations.
                    let version = |resource: &Resource| {
                        (resource.creation, resource.changed, resource.made, resource.owner.clone())
                    };
                    if old.map(version) == new.map(version) {
                        continue;
                    }
                    for (resource, step) in
                        old.map(|old| (old, -1)).into_iter().chain(new.map(|new| (new, 1)))
                    {
                        nodes.extend(resource.nodes());
                        match (resource.kind(), resource.nic()) {
                            (Kind::Share, _) => everyone = true,
                            (Kind::Network, _) => drop(networks.insert(*id)),
                            (_, Some(nic)) => resource
                                .nodes()
                                .for_each(|node| *gained.entry((nic.network, node)).or_default() += step),
                            _ => {}
                        }
                    }
                }
                (Key::Move(id), old) => {
                    let old = if let Some(Record::Move(old)) = old { Some(old) } else { None };
                    nodes.extend(
                        old.or(self.moves.get(id))
                            .into_iter()
                            .flat_map(|migration| [migration.from, migration.to]),
                    );
                }
                (Key::Request(id), Some(Record::Request(old)))
                    if self
                        .request(id)
                        .is_some_and(|new| new.annotations.tolerations != old.annotations.tolerations) =>
                {
                    nodes.extend(self.owned_by(id).filter_map(|owned| owned.node));
                }
                (Key::Token(_) | Key::Request(_) | Key::User(_) | Key::Event(_) | Key::Departed(_), _) => {}
            }
        }
        if everyone {
            return self.nodes.keys().copied().collect();
        }
        nodes.extend(self.nodes_with_another_perimeter());
        for ((network, node), gained) in gained {
            let now = self.index.ports(network, node).cast_signed();
            if (now > 0) != (now - gained > 0) && self.has_peers(network) {
                networks.insert(network);
            }
        }
        nodes.extend(networks.iter().flat_map(|network| self.index.nodes_on_network.get(network)));
        nodes
    }

    fn has_peers(&self, network: Id) -> bool {
        self.resource(network).and_then(Resource::network).is_some_and(|network| self.is_overlay(network))
    }
}
