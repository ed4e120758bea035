//! Resolves the records of one node into its assignment.

use std::collections::BTreeMap;

use hostler_model::assigned::{self, Assignment, Carrier, Epoch, Goal, Origin, PORTABLE_CPU, ShareDuty};
use hostler_model::placement::unmatched;
use hostler_model::resource::{Kind, Network, NicStatus, Power, Segment};
use hostler_model::value::Id;

use super::{Cluster, Node, Resource};

const ETHERNET_MTU: u32 = 1500;
/// What VXLAN's outer headers take over IPv4.
const VXLAN_OVERHEAD: u32 = 50;

impl Resource {
    pub(super) fn may_be_gone(&self) -> bool {
        self.is_doubted && self.volume().is_some()
    }

    /// `None` for what is no VM.
    pub fn goal(&self) -> Option<Goal> {
        Some(match self.vm()?.status {
            _ if self.deleting => Goal::Delete,
            Power::Running if self.halt.is_none() && !self.is_doubted => Goal::Run,
            _ => Goal::Stop,
        })
    }
}

impl Cluster {
    pub fn assignment(&self, node: &Node) -> Assignment {
        let networks = self.all(self.index.networks_on_node.get(&node.id));
        let shares = self.of_kind(Kind::Share).filter(|share| self.uses_share(node, share));
        let mut assignment = Assignment {
            cluster: self.settings.id,
            node: node.id,
            revision: self.revision,
            vms: self.on_node(node.id).filter_map(|vm| self.assigned_vm(vm)).collect(),
            volumes: self.on_node(node.id).filter_map(assigned_volume).collect(),
            networks: networks.filter_map(|network| self.assigned_network(node, network)).collect(),
            shares: shares.filter_map(|share| self.assigned_share(node, share)).collect(),
            moves: self
                .moves_of(node.id)
                .filter_map(|migration| self.assigned_move(migration, node.id))
                .collect(),
            name: Some(node.name.clone()),
            origins: BTreeMap::new(),
            perimeter: self.perimeter(node.id),
            vlan_over_vxlan: self.settings.vlan_over_vxlan.is_some(),
        };
        assignment.origins = self.origins(&assignment);
        assignment
    }

    fn origins(
        &self,
        Assignment { vms, volumes, networks, shares, moves, .. }: &Assignment,
    ) -> BTreeMap<Id, Origin> {
        let vms = vms.iter().chain(moves.iter().flat_map(|migration| &migration.vm));
        let ids = vms
            .flat_map(|vm| vm.nics.iter().map(|nic| nic.id).chain([vm.id]))
            .chain(
                volumes
                    .iter()
                    .chain(moves.iter().flat_map(|migration| &migration.volumes))
                    .map(|volume| volume.id),
            )
            .chain(networks.iter().map(|network| network.id))
            .chain(shares.iter().map(|share| share.id));
        let origin = |resource: &Resource| Origin {
            request: resource.owner.clone(),
            name: resource.nic().map(|_| resource.name.clone()),
            labels: resource.labels.clone(),
            protect: resource.volume().is_some_and(|volume| volume.protect),
            snapshots: resource
                .snapshots
                .as_ref()
                .and_then(|own| serde_json::to_value(own).ok().map(Box::new)),
        };
        self.all(ids).map(|resource| (resource.id, origin(resource))).collect()
    }

    /// A node keeps a share for as long as it has anything on it, whatever the selector says by then.
    pub fn uses_share(&self, node: &Node, share: &Resource) -> bool {
        let selected =
            share.share().is_some_and(|spec| unmatched(&spec.node_selector, &node.labels).is_none());
        (selected && !share.deleting)
            || self
                .on_node(node.id)
                .any(|own| own.id == share.id || own.spec.targets().any(|used| *used == share.id))
    }

    /// Whether the network's frames travel between nodes over VXLAN.
    pub(super) fn is_overlay(&self, network: &Network) -> bool {
        match network.segment {
            Segment::Vxlan(_) => true,
            Segment::Vlan(_) => self.settings.vlan_over_vxlan.is_some(),
            Segment::Flat(_) | Segment::Nat => false,
        }
    }

    /// `None` when a flat network follows its bridge.
    pub fn mtu(&self, network: &Network) -> Option<u32> {
        network.mtu.or(match network.segment {
            Segment::Flat(_) => None,
            _ if self.is_overlay(network) => Some(ETHERNET_MTU - VXLAN_OVERHEAD),
            _ => Some(ETHERNET_MTU),
        })
    }

    pub(super) fn assigned_vm(&self, resource: &Resource) -> Option<assigned::Vm> {
        let (vm, hardware) = (resource.vm()?, resource.hardware.as_ref()?);
        let slot = |id: &Id| hardware.slots.get(id).copied();
        let nic = |id: &Id| {
            let resource = self.resource(*id)?;
            let (nic, lease) = (resource.nic()?, resource.lease.as_ref()?);
            (nic.status == NicStatus::Attached).then_some(assigned::Nic {
                id: *id,
                network: nic.network,
                slot: slot(id)?,
                mac: lease.mac,
                addresses: lease.addresses.clone(),
                anti_spoofing: nic.anti_spoofing,
            })
        };
        Some(assigned::Vm {
            id: resource.id,
            creation: resource.creation,
            name: resource.name.clone(),
            goal: resource.goal()?,
            ownership: resource.ownership,
            is_kept_running: Some(vm.is_kept_running),
            tolerated_seconds: self.tolerates_silence(resource),
            generation: hardware.generation,
            boot: hardware.boot,
            vcpus: vm.vcpus,
            memory: vm.memory,
            machine: hardware.machine.clone().unwrap_or_else(|| "q35".to_owned()),
            cpu_model: vm.cpu_model.clone().unwrap_or_else(|| PORTABLE_CPU.to_owned()),
            firmware: vm.firmware,
            vnc_password: vm.vnc_password.clone(),
            disks: vm
                .volumes
                .iter()
                .filter_map(|id| Some(assigned::Disk { volume: *id, slot: slot(id)? }))
                .collect(),
            nics: vm.nics.iter().filter_map(nic).collect(),
            ports: vm.ports.clone(),
            cloud_init: vm.cloud_init.clone(),
        })
    }

    fn assigned_network(&self, node: &Node, resource: &Resource) -> Option<assigned::Network> {
        let network = resource.network()?;
        let peers = || {
            let others = self.nodes_on_network(resource.id).filter(|other| other.id != node.id);
            others.filter_map(|other| other.facts.address)
        };
        let carrier = match (&network.segment, &self.settings.vlan_over_vxlan) {
            (Segment::Vlan(id), None) => Carrier::Vlan { id: *id },
            (Segment::Vlan(id), Some(overlay)) => Carrier::Vxlan {
                vni: u32::from(*id),
                port: Carrier::CARRIED_VLAN_PORT,
                peers: peers().chain(overlay.gateways.iter().copied()).collect(),
            },
            (Segment::Vxlan(vni), _) => {
                Carrier::Vxlan { vni: *vni, port: Carrier::VXLAN_PORT, peers: peers().collect() }
            }
            (Segment::Flat(bridge), _) => Carrier::Flat { bridge: bridge.clone() },
            (Segment::Nat, _) => Carrier::Nat,
        };
        Some(assigned::Network {
            id: resource.id,
            name: resource.name.clone(),
            carrier,
            mtu: self.mtu(network),
            subnets: network.subnets.clone(),
        })
    }

    /// A volume, with its share, as its node needs them to find its file.
    pub fn whereabouts(
        &self,
        volume: &Resource,
        node: &Node,
    ) -> Option<(assigned::Volume, Option<assigned::Share>)> {
        let share = volume.volume()?.share.and_then(|share| self.assigned_share(node, self.resource(share)?));
        Some((assigned_volume(volume)?, share))
    }

    fn assigned_share(&self, node: &Node, resource: &Resource) -> Option<assigned::Share> {
        let duty = match resource.node == Some(node.id) {
            true if resource.deleting && self.users_of(resource.id).next().is_none() => {
                ShareDuty::RemoveFolder
            }
            true if !resource.deleting && !resource.made => ShareDuty::MakeFolder,
            _ => ShareDuty::Use,
        };
        Some(assigned::Share {
            id: resource.id,
            name: resource.name.clone(),
            source: resource.share()?.source.clone(),
            duty,
        })
    }
}

pub(super) fn assigned_volume(resource: &Resource) -> Option<assigned::Volume> {
    let volume = resource.volume()?;
    Some(assigned::Volume {
        id: resource.id,
        creation: resource.creation,
        name: resource.name.clone(),
        size: volume.size,
        image: volume.image.clone(),
        share: volume.share,
        copy: if resource.is_local() { resource.ownership.since } else { Epoch::default() },
        made: resource.made,
        erase: resource.deleting,
        has_snapshots: resource.snapshots.is_some(),
        task: resource.task(),
        may_be_gone: resource.may_be_gone(),
    })
}
