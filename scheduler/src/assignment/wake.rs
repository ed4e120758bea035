//! Works out whose assignment the uncommitted records change, without building any assignment.

use std::collections::BTreeSet;

use foldhash::HashMap;
use hostler_model::kinds::SpecRef;
use hostler_model::value::Id;

use super::firewalls::vms_with_other_rules;
use super::perimeter::nodes_with_another_perimeter;
use crate::kinds::NodeImpact;
use crate::records::{Key, Node, Record, Records, Resource};

/// Who has to be woken, as far as the changes have been read.
#[derive(Default)]
struct Affected {
    is_everyone: bool,
    nodes: BTreeSet<Id>,
    /// Networks whose own spec, or whose list of peers, has changed.
    networks: BTreeSet<Id>,
    /// For a network and a node, how many NICs the network has gained there.
    gained_nics: HashMap<(Id, Id), isize>,
}

pub fn affected_nodes(records: &Records) -> BTreeSet<Id> {
    let mut affected = Affected::default();
    for (key, old) in records.before(0) {
        match key {
            Key::Cluster | Key::Restore => affected.is_everyone = true,
            Key::Node(id) => affected.by_node(records, *id, old.and_then(Record::node)),
            Key::Resource(id) => {
                affected.by_resource(records, old.and_then(Record::resource), records.resource(*id))
            }
            Key::Move(id) => {
                let old = if let Some(Record::Move(old)) = old { Some(old) } else { None };
                let ends = old.or(records.migration(id)).map(|migration| [migration.from, migration.to]);
                affected.nodes.extend(ends.into_iter().flatten());
            }
            Key::Request(id) => {
                if let (Some(Record::Request(old)), Some(new)) = (old, records.request(id))
                    && new.annotations.tolerations != old.annotations.tolerations
                {
                    affected.nodes.extend(records.owned_by(id).filter_map(|owned| owned.node));
                }
            }
            Key::Trash(creation) => {
                if let Some(Record::Trash(old)) = old {
                    affected.nodes.insert(old.node);
                }
                affected.nodes.extend(records.trashed(*creation).map(|trashed| trashed.node));
            }
            Key::Job(id) => {
                if let Some(Record::Job(old)) = old {
                    affected.nodes.extend(old.node.filter(|_| old.end.is_none()));
                }
                affected.nodes.extend(records.job(*id).and_then(|job| job.node));
            }
            Key::Token(_) | Key::User(_) | Key::Event(_) | Key::Departed(_) | Key::ControlPlane => {}
        }
    }
    affected.nodes.extend(records.all(vms_with_other_rules(records, 0)).flat_map(Resource::nodes));
    affected.into_nodes(records)
}

impl Affected {
    fn by_node(&mut self, records: &Records, id: Id, old: Option<&Node>) {
        let (Some(old), Some(new)) = (old, records.node(id)) else {
            self.nodes.insert(id);
            self.by_address_of(records, id);
            return;
        };
        // The fields that are not bound here reach an assignment only through the resources that they move.
        let Node {
            id: _,
            name,
            key: _,
            created_at: _,
            labels,
            taints: _,
            facts,
            condition: _,
            unschedulable: _,
            stated: _,
            drain: _,
            known_to: _,
            host: _,
        } = new;
        // Its labels choose its shares.
        if (name, labels, facts.capabilities) != (&old.name, &old.labels, old.facts.capabilities) {
            self.nodes.insert(id);
        }
        if (facts.address, facts.overlay_key) != (old.facts.address, old.facts.overlay_key) {
            self.by_address_of(records, id);
        }
    }

    fn by_address_of(&mut self, records: &Records, node: Id) {
        let networks = records.networks_on_node(node).map(|network| network.id);
        self.networks.extend(networks.filter(|network| has_peers(records, *network)));
    }

    fn by_resource(&mut self, records: &Records, old: Option<&Resource>, new: Option<&Resource>) {
        if old.zip(new).is_some_and(|(old, new)| new.impact_since(old) == NodeImpact::None) {
            return;
        }
        for (resource, step) in [(old, -1), (new, 1)] {
            let Some(resource) = resource else { continue };
            self.nodes.extend(resource.nodes());
            match resource.spec() {
                SpecRef::Share(_) | SpecRef::Repository(_) => self.is_everyone = true,
                SpecRef::Network(_) => {
                    self.networks.insert(resource.id);
                }
                SpecRef::Nic(nic) => {
                    for node in resource.nodes() {
                        *self.gained_nics.entry((nic.network, node)).or_default() += step;
                    }
                }
                SpecRef::Firewall(_) => {
                    self.nodes.extend(records.guarded_by(resource).flat_map(Resource::nodes))
                }
                // A policy's jobs are taken back when it is edited.
                SpecRef::Vm(_) | SpecRef::Volume(_) | SpecRef::BackupPolicy(_) | SpecRef::Project(_) => {}
            }
        }
    }

    fn into_nodes(mut self, records: &Records) -> BTreeSet<Id> {
        if self.is_everyone {
            return records.nodes().map(|node| node.id).collect();
        }
        for ((network, node), gained) in self.gained_nics {
            let now = records.nics_on(network, node).cast_signed();
            let has_joined_or_left = (now > 0) != (now - gained > 0);
            if has_joined_or_left && has_peers(records, network) {
                self.networks.insert(network);
            }
        }
        let on_networks = self.networks.iter().flat_map(|network| records.nodes_on_network(*network));
        self.nodes.extend(on_networks.map(|node| node.id));
        self.nodes.extend(nodes_with_another_perimeter(records));
        self.nodes
    }
}

fn has_peers(records: &Records, network: Id) -> bool {
    records.resource(network).and_then(Resource::network).is_some_and(|network| records.is_overlay(network))
}
