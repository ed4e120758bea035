//! The firewalls that a node enforces, with each selector resolved to addresses.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::kinds::firewall::Rules;
use crate::value::Id;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filtering {
    pub firewalls: Vec<Firewall>,
    /// By group, and then by the network that a guarded NIC is on, since networks may share a subnet.
    pub groups: BTreeMap<GroupId, BTreeMap<Id, Members>>,
}

/// The VMs of one project that one selector matches. It follows from those two, so firewalls share their groups.
pub type GroupId = Id;

pub type Members = Arc<BTreeSet<IpAddr>>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Firewall {
    pub id: Id,
    /// The VMs of this node that it guards, those on their way included.
    pub vms: BTreeSet<Id>,
    pub rules: Arc<Rules<GroupId>>,
}

impl Filtering {
    pub fn is_empty(&self) -> bool {
        self.firewalls.is_empty()
    }

    pub fn of_vm(&self, vm: Id) -> impl Iterator<Item = &Firewall> {
        self.firewalls.iter().filter(move |firewall| firewall.vms.contains(&vm))
    }

    /// Adds the VMs of an older one. Where both have a firewall or a group, this one's holds.
    pub fn add_older(&mut self, older: &Self) {
        for firewall in &older.firewalls {
            match self.firewalls.iter_mut().find(|own| own.id == firewall.id) {
                Some(own) => own.vms.extend(&firewall.vms),
                None => self.firewalls.push(firewall.clone()),
            }
        }
        for (group, by_network) in &older.groups {
            let own = self.groups.entry(*group).or_default();
            for (network, members) in by_network {
                own.entry(*network).or_insert_with(|| members.clone());
            }
        }
    }

    /// What one VM needs of it.
    pub fn only(&self, vm: Id) -> Self {
        let firewalls: Vec<_> =
            self.of_vm(vm).map(|own| Firewall { vms: [vm].into(), ..own.clone() }).collect();
        let named = firewalls.iter().flat_map(|firewall| firewall.rules.groups());
        let groups = named.filter_map(|group| Some((*group, self.groups.get(group)?.clone()))).collect();
        Self { firewalls, groups }
    }
}
