//! Resolves the records of one node into its assignment, and works out whose assignment a commit changes.

mod copies;
mod encode;
mod firewalls;
mod jobs;
mod perimeter;
mod tolerations;
mod wake;

use std::collections::BTreeMap;
use std::net::IpAddr;

use hostler_model::assigned::{
    self, Assignment, Carrier, DiskDuty, Duty, OpaqueRecord, Ownership, ShareDuty,
};
use hostler_model::capability::Capability;
use hostler_model::kinds::network::{CARRIED_VLAN_PORT, VXLAN_PORT};
use hostler_model::kinds::{self, Hardware, Kind, NicStatus, Segment};
use hostler_model::placement::unmatched;
use hostler_model::value::Id;

pub use encode::assignment_json;
pub use firewalls::vms_with_other_rules;
pub use jobs::{being_restored, job_repository};
pub use perimeter::whole_perimeter;
pub use tolerations::{own_failover, tolerated_seconds};
pub use wake::affected_nodes;

use crate::kinds::{AdoptionStage, Body, DiskMoveStage};
use crate::records::{Cause, Move, Node, Records, Resource, Stage, Trashed};

/// The assignment without its records and origins, which [`assignment_json`] adds.
fn resolve(records: &Records, node: &Node) -> Assignment {
    let shares = records.of_kind(Kind::Share).filter(|share| uses_share(records, node, share));
    let mut assignment = Assignment {
        cluster: records.settings().id,
        node: node.id,
        revision: records.revision(),
        vms: records.on_node(node.id).filter_map(|vm| assigned_vm(records, vm)).collect(),
        volumes: records.on_node(node.id).filter_map(assigned_volume).collect(),
        networks: records
            .networks_on_node(node.id)
            .filter_map(|network| assigned_network(records, node, network))
            .collect(),
        shares: shares.filter_map(|share| assigned_share(records, node, share)).collect(),
        moves: records
            .moves_of(node.id)
            .filter_map(|migration| assigned_move(records, migration, node.id))
            .collect(),
        disk_moves: records.on_node(node.id).filter_map(assigned_disk_move).collect(),
        copies: BTreeMap::new(),
        filtering: Default::default(),
        loans: copies::loans(records, node.id),
        trash: records.trash_of(node.id).filter_map(assigned_trash).collect(),
        jobs: Vec::new(),
        name: Some(node.name.clone()),
        records: BTreeMap::new(),
        origins: BTreeMap::new(),
        perimeter: perimeter::perimeter(records, node.id),
        vlan_over_vxlan: records.settings().vlan_over_vxlan.is_some(),
    };
    assignment.copies = copies::sources(records, &assignment);
    assignment.filtering = firewalls::filtering(records, &assignment);
    assignment.jobs = jobs::assigned_jobs(records, &assignment);
    assignment
}

fn assigned_trash(trashed: &Trashed) -> Option<assigned::Trashed> {
    let volume = assigned::Volume { erase: trashed.is_erasing, ..assigned_volume(&trashed.volume)? };
    let record = OpaqueRecord(serde_json::value::to_raw_value(trashed).ok()?.into());
    Some(assigned::Trashed { volume, record })
}

/// A node keeps a share for as long as it has anything on it, whatever the selector says by then.
pub fn uses_share(records: &Records, node: &Node, share: &Resource) -> bool {
    let selected = share.share().is_some_and(|spec| unmatched(&spec.node_selector, &node.labels).is_none());
    (selected && !share.deleting)
        || records.on_node(node.id).any(|own| {
            let moving = own.disk_move().and_then(|own| own.other.share());
            own.id == share.id || own.spec().targets().chain(moving).any(|used| used == share.id)
        })
        || records.trash_of(node.id).any(|trashed| trashed.volume.on_share() == Some(share.id))
}

pub fn assigned_vm(records: &Records, resource: &Resource) -> Option<assigned::Vm> {
    let Body::Vm(vm, state) = &resource.body else { return None };
    // The goal follows from `status`, and the scheduler alone acts on the annotations.
    let kinds::Vm { status: _, is_kept_running, hardware, volumes, nics, ports, cloud_init, annotations: _ } =
        &**vm;
    let slot = |id: &Id| state.slots.of(*id);
    let (cpu_model, cpu_features) = state.cpu(vm);
    let disk = |id: &Id| {
        let iops = records.resource(*id).and_then(Resource::volume).and_then(|volume| volume.iops);
        Some(assigned::Disk { volume: *id, slot: slot(id)?, iops })
    };
    Some(assigned::Vm {
        id: resource.id,
        creation: resource.creation,
        name: resource.name.clone(),
        goal: resource.goal()?,
        ownership: state.ownership,
        is_kept_running: Some(*is_kept_running),
        tolerated_seconds: own_failover(records, resource).ok(),
        generation: state.generation,
        boot: state.boot,
        pause: state.pause,
        hardware: Hardware { cpu_model: Some(cpu_model.to_owned()), ..hardware.clone() },
        machine: state.machine.clone().unwrap_or_else(|| "q35".to_owned()),
        hardware_version: state.version,
        cpu_features: cpu_features.to_vec(),
        firmware_volume: state.firmware_volume(vm),
        layout: state.layout.clone(),
        adoption: resource.adoption().and_then(AdoptionStage::order).cloned().map(Box::new),
        disks: volumes.iter().filter_map(disk).collect(),
        nics: nics.iter().filter_map(|id| assigned_nic(records.resource(*id)?, slot(id)?)).collect(),
        ports: ports.clone(),
        cloud_init: cloud_init.clone(),
    })
}

/// A node is not told to plug in a NIC that is detached.
fn assigned_nic(resource: &Resource, slot: u8) -> Option<assigned::Nic> {
    // The lease holds the addresses that are stated, or else those that were allocated.
    let kinds::Nic { status, network, ip_addresses: _, hw_addr: _, anti_spoofing, bandwidth } =
        resource.nic()?;
    let lease = resource.lease()?;
    (*status == NicStatus::Attached).then(|| assigned::Nic {
        id: resource.id,
        network: *network,
        slot,
        mac: lease.mac,
        addresses: lease.addresses.clone(),
        anti_spoofing: *anti_spoofing,
        bandwidth: *bandwidth,
    })
}

pub fn assigned_volume(resource: &Resource) -> Option<assigned::Volume> {
    // The limit reaches the node with the VM's disk.
    let Body::Volume(kinds::Volume { location, size, image, protect: _, iops: _ }, state) = &resource.body
    else {
        return None;
    };
    Some(assigned::Volume {
        id: resource.id,
        creation: resource.creation,
        name: resource.name.clone(),
        size: *size,
        image: image.clone(),
        location: *location,
        copy: state.copy,
        made: state.is_made,
        erase: resource.deleting,
        to_trash: state.goes_to_trash,
        filed_as: state.filed_as,
        has_snapshots: state.snapshots.is_some(),
        task: resource.task(),
        may_be_gone: state.may_be_gone,
    })
}

fn assigned_disk_move(volume: &Resource) -> Option<assigned::DiskMove> {
    let own = volume.disk_move()?;
    let duty = match own.stage {
        DiskMoveStage::Copying => DiskDuty::Copy,
        DiskMoveStage::Cancelling => DiskDuty::Abort,
        DiskMoveStage::Clearing => DiskDuty::Clear,
    };
    let other = assigned::Volume { location: own.other, copy: own.copy, ..assigned_volume(volume)? };
    Some(assigned::DiskMove { id: own.id, other, duty })
}

fn assigned_network(records: &Records, node: &Node, resource: &Resource) -> Option<assigned::Network> {
    let network = resource.network()?;
    let others = || records.nodes_on_network(resource.id).filter(|other| other.id != node.id);
    let overlay = |vni, port, gateways: &[IpAddr]| match records.settings().encrypt_overlays {
        false => {
            let peers = others().filter_map(|other| other.facts.address).chain(gateways.iter().copied());
            Carrier::Vxlan { vni, port, peers: peers.collect() }
        }
        true if node.facts.capabilities.contains(Capability::Encryption) => {
            let peers = others().filter_map(|other| other.facts.address.zip(other.facts.overlay_key));
            Carrier::Encrypted { vni, port, peers: peers.collect() }
        }
        // The node's guests keep only each other. Another port makes it replace its tunnel, and so forget every peer.
        true => Carrier::Vxlan { vni, port: port + 1, peers: Vec::new() },
    };
    let carrier = match (&network.segment, &records.settings().vlan_over_vxlan) {
        (Segment::Vlan(id), None) => Carrier::Vlan { id: *id },
        (Segment::Vlan(id), Some(carried)) => overlay(u32::from(*id), CARRIED_VLAN_PORT, &carried.gateways),
        (Segment::Vxlan(vni), _) => overlay(*vni, VXLAN_PORT, &[]),
        (Segment::Flat(bridge), _) => Carrier::Flat { bridge: bridge.clone() },
        (Segment::Nat, _) => Carrier::Nat,
    };
    Some(assigned::Network {
        id: resource.id,
        name: resource.name.clone(),
        carrier,
        mtu: records.mtu(network),
        subnets: network.subnets.clone(),
    })
}

/// A volume, with its share, as its node needs them to find its file.
pub fn locate_volume(
    records: &Records,
    volume: &Resource,
    node: &Node,
) -> Option<(assigned::Volume, Option<assigned::Share>)> {
    let share = volume.on_share().and_then(|share| assigned_share(records, node, records.resource(share)?));
    Some((assigned_volume(volume)?, share))
}

fn assigned_share(records: &Records, node: &Node, resource: &Resource) -> Option<assigned::Share> {
    let duty = match resource.node == Some(node.id) {
        true if resource.deleting && !records.is_used(resource.id) => ShareDuty::RemoveFolder,
        true if !resource.deleting && !resource.is_made() => ShareDuty::MakeFolder,
        _ => ShareDuty::Use,
    };
    Some(assigned::Share {
        id: resource.id,
        name: resource.name.clone(),
        source: resource.share()?.source.clone(),
        duty,
    })
}

fn assigned_move(records: &Records, migration: &Move, node: Id) -> Option<assigned::Move> {
    let key = |of: Id| records.node(of).map(|node| node.key.to_string());
    let is_source = node == migration.from;
    let duty = match (&migration.stage, is_source) {
        (Stage::Sending(address), true) => {
            Duty::Send { peer: key(migration.to)?, address: *address, bandwidth: migration.bandwidth }
        }
        (Stage::TakingOver | Stage::Revoking(_), true) if migration.cause == Cause::Failover => Duty::Yield,
        (Stage::Cancelling(_) | Stage::Revoking(_), true) => Duty::Abort,
        (Stage::Landed, true) => Duty::Leave { erase: false },
        (Stage::Clearing, true) => Duty::Leave { erase: true },
        (Stage::Preparing | Stage::Sending(_) | Stage::Cancelling(_), false) => {
            Duty::Receive { peer: key(migration.from)? }
        }
        (Stage::TakingOver, false) => Duty::TakeOver,
        (Stage::Revoking(_), false) => Duty::Refuse,
        (Stage::Discarding, false) => Duty::Discard,
        _ => return None,
    };
    let mut vm = migration.vm.clone();
    let mut volumes = migration.volumes.clone();
    // What is on a share belongs to no move, so that no end can be told to remove it.
    volumes.retain(|volume| migration.stage.is_open() || volume.location.is_local());
    if !is_source {
        if let Some(vm) = &mut vm {
            vm.ownership = Ownership::from(migration.epoch);
        }
        for volume in volumes.iter_mut().filter(|_| migration.cause != Cause::Failover) {
            volume.made = true;
            if volume.location.is_local() {
                volume.copy = migration.epoch;
            }
        }
    }
    let source_epoch = migration.vm.as_ref().map(|vm| vm.ownership.epoch).unwrap_or_default();
    let peer = Some(if is_source { migration.to } else { migration.from }).filter(|peer| *peer != node);
    Some(assigned::Move {
        id: migration.id,
        epoch: migration.epoch,
        source_epoch,
        vm,
        volumes,
        duty,
        peer,
        is_failover: migration.cause == Cause::Failover,
    })
}
