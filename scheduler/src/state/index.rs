//! Look-ups derived from the resource records. They are never stored, and change only with a record.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;
use std::net::Ipv4Addr;

use hostler_model::node::Capacity;
use hostler_model::resource::{Kind, Segment};
use hostler_model::value::{Id, MacAddr, Name};

use super::Resource;

/// A map to sets that keeps no empty set.
#[derive(Debug, PartialEq)]
pub(super) struct Sets<K: Eq + Hash, V>(HashMap<K, BTreeSet<V>>);

impl<K: Eq + Hash, V> Default for Sets<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Eq + Hash, V: Ord + Copy> Sets<K, V> {
    pub fn get(&self, key: &K) -> impl Iterator<Item = V> + use<'_, K, V> {
        self.0.get(key).into_iter().flatten().copied()
    }

    fn set(&mut self, key: K, value: V, present: bool) {
        if present {
            self.0.entry(key).or_default().insert(value);
        } else if self.0.get_mut(&key).is_some_and(|set| set.remove(&value) && set.is_empty()) {
            self.0.remove(&key);
        }
    }
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Index {
    pub names: HashMap<(Kind, Name), Id>,
    pub of_kind: Sets<Kind, Id>,
    /// A resource → those that use it.
    pub users: Sets<Id, Id>,
    pub owned: Sets<Name, Id>,
    pub on_node: Sets<Id, Id>,
    pub reserved: HashMap<Id, Capacity>,
    pub segments: Sets<Segment, Id>,
    /// A network and an address → the NIC.
    pub addresses: HashMap<(Id, Ipv4Addr), Id>,
    pub macs: HashMap<MacAddr, Id>,
    /// A network and a node → how many NICs.
    ports: HashMap<(Id, Id), usize>,
    pub nodes_on_network: Sets<Id, Id>,
    pub networks_on_node: Sets<Id, Id>,
}

fn set<K: Eq + Hash>(map: &mut HashMap<K, Id>, key: K, id: Id, present: bool) {
    if present {
        map.insert(key, id);
    } else {
        map.remove(&key);
    }
}

impl Index {
    pub fn ports(&self, network: Id, node: Id) -> usize {
        self.ports.get(&(network, node)).copied().unwrap_or_default()
    }

    /// Adds a record's entries, or takes them out again.
    pub fn update(&mut self, resource: &Resource, present: bool) {
        let id = resource.id;
        set(&mut self.names, (resource.kind(), resource.name.clone()), id, present);
        self.of_kind.set(resource.kind(), id, present);
        self.owned.set(resource.owner.clone(), id, present);
        for target in resource.spec.targets() {
            self.users.set(*target, id, present);
        }
        if let Some(network) = resource.network() {
            self.segments.set(network.segment.clone(), id, present);
        }
        if let (Some(nic), Some(lease)) = (resource.nic(), &resource.lease) {
            set(&mut self.macs, lease.mac, id, present);
            for address in &lease.addresses {
                set(&mut self.addresses, (nic.network, *address), id, present);
            }
        }

        let Some(node) = resource.node else { return };
        self.on_node.set(node, id, present);
        let reserved = self.reserved.remove(&node).unwrap_or_default();
        let reserved = if present { reserved + resource.needs() } else { reserved - resource.needs() };
        if reserved != Capacity::default() {
            self.reserved.insert(node, reserved);
        }
        if let Some(nic) = resource.nic() {
            let ports = self.ports.remove(&(nic.network, node)).unwrap_or_default();
            let ports = if present { ports + 1 } else { ports.saturating_sub(1) };
            if ports > 0 {
                self.ports.insert((nic.network, node), ports);
            }
            self.nodes_on_network.set(nic.network, node, ports > 0);
            self.networks_on_node.set(node, nic.network, ports > 0);
        }
    }
}
