//! Look-ups derived from the records. They are never stored, and change only with a record.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hash};
use std::net::IpAddr;

use foldhash::HashMap;
use hostler_model::kinds::{HostPort, Kind, Segment};
use hostler_model::node::Capacity;
use hostler_model::placement::Annotations;
use hostler_model::value::{Creation, Id, MacAddr, Name, ProjectName};

use super::sets::Sets;
use super::{Charge, Job, JobWork, Move, Node, RequestId, Resource, Trashed};

#[derive(Debug, Default, PartialEq)]
pub struct Index {
    pub charged: HashMap<ProjectName, Charge>,
    pub of_kind: Sets<Kind, Id>,
    /// A resource → those that use it.
    pub users: Sets<Id, Id>,
    pub owned: Sets<RequestId, Id>,
    pub on_node: Sets<Id, Id>,
    /// A request of the project `default` → the nodes that it says something of.
    pub stated_nodes: Sets<Name, Id>,
    /// A node → the moves that it is an end of.
    pub moves: Sets<Id, Id>,
    /// A node or a share → what it has in the trash.
    pub trash: Sets<Id, Creation>,
    pub job_queue: BTreeSet<(bool, u64, Id)>,
    pub given_jobs: BTreeSet<Id>,
    /// A node or a repository → the jobs that are under way there.
    pub given_jobs_of: Sets<Id, Id>,
    /// A VM or a repository → its jobs that have not ended.
    pub open_jobs_of: Sets<Id, Id>,
    /// The resources with a halt or a setback.
    pub troubled: BTreeSet<Id>,
    /// The volumes that are still to be made as copies.
    pub unmade_copies: BTreeSet<Id>,
    /// The volumes with a snapshot that is temporary, or is being copied.
    pub lenders: BTreeSet<Id>,
    /// A disk move → its volume.
    pub disk_moves: HashMap<Id, Id>,
    pub reserved: HashMap<Id, Capacity>,
    /// A node → how many VMs are on it, or bound for it.
    vms: HashMap<Id, usize>,
    pub segments: Sets<Segment, Id>,
    /// A network and an address → the NIC.
    pub addresses: HashMap<(Id, IpAddr), Id>,
    pub macs: HashMap<MacAddr, Id>,
    /// Some [`Id::link_bits`] → how many networks and NICs have them.
    pub links: HashMap<u64, usize>,
    /// A network and a node → how many NICs.
    ports: HashMap<(Id, Id), usize>,
    pub nodes_on_network: Sets<Id, Id>,
    pub networks_on_node: Sets<Id, Id>,
    /// A [`label_key`] → the VMs with that label.
    pub labelled: Sets<u64, Id>,
    pub host_ports: Sets<HostPort, Id>,
    /// A class of PCI devices → the VMs that ask for it.
    pub device_users: Sets<String, Id>,
    /// A [`label_key`] → who has a term that needs that label to match. `None` is for terms that need no one label.
    pub term_holders: Sets<Option<u64>, Holder>,
}

/// What has annotations.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Holder {
    Request(RequestId),
    Vm(Id),
}

/// Two labels may share a key, so what is found by one is matched again.
pub(super) fn label_key(label: (&str, &str)) -> u64 {
    foldhash::quality::FixedState::default().hash_one(label)
}

fn set<K: Eq + Hash>(map: &mut HashMap<K, Id>, key: K, id: Id, present: bool) {
    if present {
        map.insert(key, id);
    } else {
        map.remove(&key);
    }
}

/// Adds one or takes one away, keeps no zero, and returns the new count.
fn count<K: Eq + Hash>(map: &mut HashMap<K, usize>, key: K, present: bool) -> usize {
    let old = map.remove(&key).unwrap_or_default();
    let new = if present { old + 1 } else { old.saturating_sub(1) };
    if new > 0 {
        map.insert(key, new);
    }
    new
}

impl Index {
    /// What a node has left for new work.
    pub fn free(&self, node: &Node) -> Capacity {
        node.facts.capacity - self.used(node)
    }

    pub fn used(&self, node: &Node) -> Capacity {
        let reserved = self.reserved.get(&node.id).copied().unwrap_or_default();
        node.facts.used(reserved, self.vms.get(&node.id).copied().unwrap_or_default())
    }

    pub fn ports(&self, network: Id, node: Id) -> usize {
        self.ports.get(&(network, node)).copied().unwrap_or_default()
    }

    pub fn update_terms(&mut self, holder: &Holder, annotations: &Annotations, present: bool) {
        let terms = annotations.affinity.iter().flat_map(|affinity| affinity.mutual_terms());
        for selector in terms.filter_map(|(term, _)| term.label_selector.as_ref()) {
            let anchors = selector.anchors();
            let keys =
                anchors.iter().map(|label| Some(label_key(*label))).chain(anchors.is_empty().then_some(None));
            keys.for_each(|key| self.term_holders.set(key, holder.clone(), present));
        }
    }

    fn charge(&mut self, resource: &Resource, present: bool) {
        let sum = self.charged.entry(resource.project().clone()).or_default();
        sum.count(resource.charge(), present);
        if *sum == Charge::default() {
            self.charged.remove(resource.project());
        }
    }

    pub fn replace(&mut self, old: Option<&Resource>, new: Option<&Resource>) {
        // Most edits only place a resource, or note how it has fared.
        let is_alike = old.zip(new).is_some_and(|(a, b)| {
            (&a.owner, &a.labels, a.spec(), a.lease()) == (&b.owner, &b.labels, b.spec(), b.lease())
        });
        for (resource, present) in [(old, false), (new, true)] {
            let Some(resource) = resource else { continue };
            if !is_alike {
                self.update_spec(resource, present);
            }
            self.charge(resource, present);
            resource.nodes().for_each(|node| self.update_node(resource, node, present));
            if let Some(node) = resource.node {
                self.on_node.set(node, resource.id, present);
            }
            let snapshots = resource.snapshots().into_iter().flat_map(|own| &own.all);
            for (members, is_member) in [
                (&mut self.troubled, resource.halt().is_some() || resource.last_move_failure().is_some()),
                (&mut self.unmade_copies, resource.image_to_copy().is_some()),
                (&mut self.lenders, snapshots.clone().any(|own| own.is_temporary || !own.readers.is_empty())),
            ] {
                if is_member && present {
                    members.insert(resource.id)
                } else {
                    is_member && members.remove(&resource.id)
                };
            }
            if let Some(own) = resource.disk_move() {
                set(&mut self.disk_moves, own.id, resource.id, present);
                own.other.share().into_iter().for_each(|share| self.users.set(share, resource.id, present));
            }
        }
    }

    /// Adds a record's entries, or takes them out again.
    fn update_spec(&mut self, resource: &Resource, present: bool) {
        let id = resource.id;
        self.of_kind.set(resource.kind(), id, present);
        self.owned.set(resource.owner.clone(), id, present);
        for target in resource.spec().targets() {
            self.users.set(target, id, present);
        }
        if matches!(resource.kind(), Kind::Network | Kind::Nic) {
            count(&mut self.links, id.link_bits(), present);
        }
        if let Some(network) = resource.network() {
            self.segments.set(network.segment.clone(), id, present);
        }
        if let (Some(nic), Some(lease)) = (resource.nic(), resource.lease()) {
            set(&mut self.macs, lease.mac, id, present);
            for address in &lease.addresses {
                set(&mut self.addresses, (nic.network, *address), id, present);
            }
        }

        if let Some(vm) = resource.vm() {
            resource
                .labels
                .iter()
                .for_each(|(key, value)| self.labelled.set(label_key((key, value)), id, present));
            for port in vm.ports.iter() {
                self.host_ports.set(port.on_host(), id, present);
            }
            for class in vm.hardware.devices.keys() {
                self.device_users.set(class.clone(), id, present);
            }
            self.update_terms(&Holder::Vm(id), &vm.annotations, present);
        }
    }

    pub fn update_statements(&mut self, node: &Node, present: bool) {
        node.stated.keys().for_each(|request| self.stated_nodes.set(request.clone(), node.id, present));
    }

    pub fn update_move(&mut self, migration: &Move, present: bool) {
        [migration.from, migration.to]
            .into_iter()
            .for_each(|node| self.moves.set(node, migration.id, present));
    }

    pub fn update_job(&mut self, job: &Job, present: bool) {
        if job.end.is_some() {
            return;
        }
        self.open_jobs_of.set(job.subject(), job.id, present);
        if let JobWork::Replace(replacement) = &job.work {
            replacement.disks.iter().for_each(|disk| self.charge(&disk.volume, present));
        }
        let place = (!job.is_by_hand, job.number, job.id);
        match (job.node, present) {
            (None, true) => self.job_queue.insert(place),
            (None, false) => self.job_queue.remove(&place),
            (Some(_), true) => self.given_jobs.insert(job.id),
            (Some(_), false) => self.given_jobs.remove(&job.id),
        };
        for holder in job.node.into_iter().flat_map(|node| [node, job.repository]) {
            self.given_jobs_of.set(holder, job.id, present);
        }
    }

    pub fn update_trash(&mut self, trashed: &Trashed, present: bool) {
        if !trashed.is_erasing {
            self.charge(&trashed.volume, present);
        }
        for holder in trashed.location().share().into_iter().chain([trashed.node]) {
            self.trash.set(holder, trashed.volume.creation, present);
        }
    }

    fn update_node(&mut self, resource: &Resource, node: Id, present: bool) {
        let reserved = self.reserved.remove(&node).unwrap_or_default();
        let reserved = if present { reserved + resource.needs() } else { reserved - resource.needs() };
        if reserved != Capacity::default() {
            self.reserved.insert(node, reserved);
        }
        if resource.vm().is_some() {
            count(&mut self.vms, node, present);
        }
        if let Some(nic) = resource.nic() {
            let ports = count(&mut self.ports, (nic.network, node), present);
            self.nodes_on_network.set(nic.network, node, ports > 0);
            self.networks_on_node.set(node, nic.network, ports > 0);
        }
    }
}
