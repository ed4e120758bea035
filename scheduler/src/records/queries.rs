//! Looking records up.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use hostler_api::tls::Fingerprint;
use hostler_api::wire::{ApiError, ErrorCode};
use hostler_model::capability::{Capabilities, Capability};
use hostler_model::kinds::network::overlay_mtu;
use hostler_model::kinds::{Kind, Network, Segment};
use hostler_model::node::Capacity;
use hostler_model::problem::nearest;
use hostler_model::value::{Family, Id, MacAddr, Name, Reference};

use super::{
    Departed, Event, Move, Node, Records, Request, RequestId, Resource, Resources, Restore, Settings, Token,
    User,
};

const ETHERNET_MTU: u32 = 1500;

impl Records {
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values().map(Arc::as_ref)
    }

    pub fn node(&self, id: Id) -> Option<&Node> {
        self.nodes.get(&id).map(Arc::as_ref)
    }

    /// The nodes that a request says something of. Only the requests of the project `default` can.
    pub fn nodes_stated_by(&self, request: &RequestId) -> impl Iterator<Item = &Node> + use<'_> {
        let ids = request.project.is_default().then(|| self.index.stated_nodes.get(&request.name));
        ids.into_iter().flatten().filter_map(|id| self.node(id))
    }

    pub fn find_node(&self, reference: &Reference) -> Option<&Node> {
        match reference {
            Reference::Id(id) => self.node(*id),
            Reference::Name(name) => self.node(*self.node_names.get(name)?),
        }
    }

    pub fn need_node(&self, reference: &Reference) -> Result<&Node, ApiError> {
        self.find_node(reference).ok_or_else(|| {
            let remedy = match nearest(&reference.to_string(), self.nodes().map(|node| node.name.as_str())) {
                Some(name) => format!("did you mean \"{name}\"?"),
                None => "see `hostler get nodes`".to_owned(),
            };
            ApiError::new(ErrorCode::NotFound, format!("there is no node \"{reference}\"; {remedy}"))
        })
    }

    /// A node's name or, if it has been removed, its id.
    pub fn node_name(&self, id: Id) -> Name {
        self.node(id).map_or_else(|| id.into(), |node| node.name.clone())
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// The nodes that have been removed.
    pub fn departed(&self) -> impl Iterator<Item = &Departed> {
        self.departed.values().map(Arc::as_ref)
    }

    pub fn is_departed_key(&self, key: Fingerprint) -> bool {
        self.departed.contains_key(&key.to_string())
    }

    pub fn tokens(&self) -> impl Iterator<Item = &Token> {
        self.tokens.values().map(Arc::as_ref)
    }

    pub fn token(&self, id: &str) -> Option<&Token> {
        self.tokens.get(id).map(Arc::as_ref)
    }
    pub fn users(&self) -> impl Iterator<Item = &User> {
        self.users.values().map(AsRef::as_ref)
    }

    pub fn user(&self, name: &Name) -> Option<&User> {
        self.users.get(name).map(AsRef::as_ref)
    }
    pub fn events_after(&self, number: u64) -> impl Iterator<Item = &Event> {
        self.events.after(number).map(AsRef::as_ref)
    }
    pub fn restore(&self) -> Option<&Restore> {
        self.restore.as_deref()
    }

    pub fn control_plane(&self) -> Option<&super::ControlPlane> {
        self.control_plane.as_deref()
    }

    /// Whether the cluster has one scheduler, which runs on this node.
    pub fn is_sole_scheduler(&self, node: &Node) -> bool {
        node.facts.address.is_some_and(|own| self.settings.sole_scheduler.contains(&own))
    }

    /// Whether no scheduler could lead without this node. For an etcd of the operator's own, that is not known.
    pub fn is_vital(&self, node: &Node) -> bool {
        self.control_plane().map_or_else(|| self.is_sole_scheduler(node), |plane| !plane.survives(node.id))
    }

    pub fn is_restoring(&self) -> bool {
        self.restore().is_some_and(|restore| !restore.is_settled)
    }
    pub fn requests(&self) -> impl Iterator<Item = &Request> {
        self.requests.values().map(Arc::as_ref)
    }

    pub fn request(&self, id: &RequestId) -> Option<&Request> {
        self.requests.get(id).map(Arc::as_ref)
    }

    /// The requests that wait, oldest first, each after its `arrival`.
    pub fn queue(&self) -> &BTreeSet<(u64, RequestId)> {
        &self.queue
    }

    /// Every resource, in a form that can be kept without a copy.
    pub fn resources(&self) -> &Resources {
        &self.resources
    }

    pub fn resource(&self, id: Id) -> Option<&Resource> {
        self.resources.get(&id).map(Arc::as_ref)
    }

    /// The shares and the repositories, which are what nodes may mount.
    pub fn mounted(&self) -> impl Iterator<Item = &Resource> {
        self.of_kind(Kind::Share).chain(self.of_kind(Kind::Repository))
    }

    /// The resources with these ids, without those that do not exist.
    pub fn all(&self, ids: impl IntoIterator<Item = Id>) -> impl Iterator<Item = &Resource> {
        ids.into_iter().filter_map(|id| self.resource(id))
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Resource> {
        self.all(self.index.of_kind.get(&kind))
    }

    pub fn ids_of_kind(&self, kind: Kind) -> impl Iterator<Item = Id> {
        self.index.of_kind.get(&kind)
    }

    pub fn owned_by(&self, request: &RequestId) -> impl Iterator<Item = &Resource> + use<'_> {
        self.all(self.index.owned.get(request))
    }

    pub fn users_of(&self, id: Id) -> impl Iterator<Item = &Resource> {
        self.all(self.index.users.get(&id))
    }

    pub fn count_users(&self, id: Id) -> usize {
        self.index.users.count(&id)
    }

    pub fn on_node(&self, node: Id) -> impl Iterator<Item = &Resource> {
        self.all(self.index.on_node.get(&node))
    }
    pub fn volumes_of<'a>(&'a self, vm: &'a Resource) -> impl Iterator<Item = &'a Resource> {
        self.all(vm.vm().into_iter().flat_map(|vm| vm.volumes.iter().copied()))
    }

    /// A VM with its volumes and NICs, or a volume.
    pub fn members<'a>(&'a self, subject: &'a Resource) -> impl Iterator<Item = &'a Resource> {
        let parts = subject.vm().into_iter().flat_map(|vm| vm.volumes.iter().chain(&vm.nics));
        std::iter::once(subject).chain(self.all(parts.copied()))
    }

    /// The resources with a halt or a failed move.
    pub fn troubled(&self) -> impl Iterator<Item = &Resource> {
        self.all(self.index.troubled.iter().copied())
    }

    pub fn unmade_copies(&self) -> impl Iterator<Item = &Resource> {
        self.all(self.index.unmade_copies.iter().copied())
    }

    /// The volumes with a snapshot that is temporary, or is being copied.
    pub fn lenders(&self) -> impl Iterator<Item = Id> {
        self.index.lenders.iter().copied()
    }

    pub fn volume_with_move(&self, disk_move: Id) -> Option<&Resource> {
        self.resource(*self.index.disk_moves.get(&disk_move)?)
    }

    /// Such as `share "nas"`.
    pub fn place_name(&self, location: hostler_model::kinds::Location) -> String {
        let share = location.share().and_then(|share| self.resource(share));
        share.map_or_else(|| "its node's own disk".to_owned(), ToString::to_string)
    }

    pub fn moves(&self) -> impl Iterator<Item = &Arc<Move>> {
        self.moves.values()
    }

    pub fn migration(&self, id: &Id) -> Option<&Arc<Move>> {
        self.moves.get(id)
    }

    pub fn moves_of(&self, node: Id) -> impl Iterator<Item = &Move> {
        self.index.moves.get(&node).filter_map(|id| self.moves.get(&id).map(AsRef::as_ref))
    }

    pub fn migration_of(&self, resource: &Resource) -> Option<&Move> {
        self.moves.get(&resource.in_flight?.migration).map(AsRef::as_ref)
    }
    pub fn reserved(&self, node: Id) -> Capacity {
        self.index.reserved.get(&node).copied().unwrap_or_default()
    }

    /// What is reserved on the node, with what its QEMUs and other tools' guests take.
    pub fn used(&self, node: &Node) -> Capacity {
        self.index.used(node)
    }

    pub fn nodes_on_network(&self, network: Id) -> impl Iterator<Item = &Node> {
        self.index.nodes_on_network.get(&network).filter_map(|id| self.node(id))
    }

    pub fn networks_on_node(&self, node: Id) -> impl Iterator<Item = &Resource> {
        self.all(self.index.networks_on_node.get(&node))
    }

    pub fn networks_with(&self, segment: &Segment) -> impl Iterator<Item = &Resource> + use<'_> {
        self.all(self.index.segments.get(segment))
    }

    /// How many NICs a network has on a node.
    pub fn nics_on(&self, network: Id, node: Id) -> usize {
        self.index.ports(network, node)
    }

    pub fn nic_with_address(&self, network: Id, address: IpAddr) -> Option<Id> {
        self.index.addresses.get(&(network, address)).copied()
    }

    /// Whether a network or a NIC has an id that gives its links the same names as this id would.
    pub fn has_link_like(&self, id: Id) -> bool {
        self.index.links.contains_key(&id.link_bits())
    }

    pub fn nic_with_mac(&self, mac: MacAddr) -> Option<Id> {
        self.index.macs.get(&mac).copied()
    }

    pub fn vms_with_ports(&self) -> impl Iterator<Item = &Resource> {
        self.all(self.index.host_ports.values().collect::<BTreeSet<_>>())
    }

    /// Whether any VM or request has an affinity term that can bear on other VMs.
    pub fn has_affinity_terms(&self) -> bool {
        !self.index.term_holders.is_empty()
    }

    /// Whether the network's frames travel between nodes over VXLAN.
    pub fn is_overlay(&self, network: &Network) -> bool {
        match network.segment {
            Segment::Vxlan(_) => true,
            Segment::Vlan(_) => self.settings.vlan_over_vxlan.is_some(),
            Segment::Flat(_) | Segment::Nat => false,
        }
    }

    /// What an agent must be able to do in order to carry a network, beyond what its spec asks.
    pub fn carrier_capabilities(&self, network: &Network) -> Capabilities {
        Capability::Encryption.when(self.settings.encrypt_overlays && self.is_overlay(network))
    }

    /// `None` when a flat network follows its bridge.
    pub fn mtu(&self, network: &Network) -> Option<u32> {
        let underlay = if self.settings.is_over_ipv6 { Family::V6 } else { Family::V4 };
        network.mtu.or(match network.segment {
            Segment::Flat(_) => None,
            _ if self.is_overlay(network) => {
                Some(overlay_mtu(ETHERNET_MTU, underlay, self.settings.encrypt_overlays))
            }
            _ => Some(ETHERNET_MTU),
        })
    }
}
