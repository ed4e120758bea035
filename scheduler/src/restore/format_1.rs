//! Makes records from an assignment that carries none, as those of the first release do.
//!
//! What the resolved spec does not tell stays as the backup has it, or else gets its default. Such an assignment has
//! no field that is newer than that release, so a new field needs nothing here.

use std::collections::BTreeMap;

use hostler_model::assigned::{self, Assignment, Carrier, Goal, Origin};
use hostler_model::cpu::PORTABLE_CPU;
use hostler_model::kinds::network::CARRIED_VLAN_PORT;
use hostler_model::kinds::{Hardware, Network, Nic, NicStatus, Power, Segment, Share, Spec, Vm, Volume};
use hostler_model::value::{Creation, Id, Name, ProjectName};
use rand::RngExt;

use super::draft::{Draft, request_for_found};
use crate::kinds::{Body, Lease, Relocation, VmState};
use crate::records::{Records, Resource};

/// The record that the scheduler knows, or else a new one, with this spec and the assignment's `origins`. Networks,
/// shares and NICs have no creation on a node.
fn record(
    draft: &mut Draft<'_, '_>,
    id: Id,
    creation: Option<Creation>,
    name: &Name,
    spec: Spec,
    origin: Option<&Origin>,
) -> Resource {
    let kind = spec.as_ref().r#type().kind();
    let is_same =
        |known: &&Resource| known.kind() == kind && creation.is_none_or(|own| own == known.creation);
    let mut resource = match draft.records.resource(id).filter(is_same) {
        Some(known) => {
            let mut resource = Resource { name: name.clone(), ..known.clone() };
            resource.body.update(spec, &mut resource.node);
            resource
        }
        None => {
            let creation = creation.unwrap_or_else(|| Creation(draft.context.random.random()));
            Resource::new(
                id,
                creation,
                name.clone(),
                request_for_found(ProjectName::DEFAULT),
                spec,
                draft.context.now,
            )
        }
    };
    if let Some(origin) = origin {
        resource.owner.name = origin.request.clone();
        resource.labels = origin.labels.clone().into();
    }
    resource
}

pub fn volume(draft: &mut Draft<'_, '_>, held: &assigned::Volume, assignment: &Assignment) -> Resource {
    let origin = assignment.origins.get(&held.id);
    let was_protected =
        || draft.records.resource(held.id).and_then(Resource::volume).is_some_and(|known| known.protect);
    let protect = origin.map_or_else(was_protected, |origin| origin.protect);
    let spec = Spec::Volume(Volume {
        location: held.location,
        size: held.size,
        image: held.image.clone(),
        protect,
        iops: None,
    });
    let mut volume = record(draft, held.id, Some(held.creation), &held.name, spec, origin);
    if let Body::Volume(_, state) = &mut volume.body {
        state.may_be_gone = held.may_be_gone;
        // Such a node moves no disks, so a move in the backup had ended before the volume came to it.
        state.disk_move = None;
        if let Some(origin) = origin {
            state.snapshots =
                origin.snapshots.as_deref().and_then(|own| serde_json::from_value(own.clone()).ok());
        }
    }
    Resource { deleting: held.erase, ..volume }
}

pub fn vm_and_nics(
    draft: &mut Draft<'_, '_>,
    held: &assigned::Vm,
    assignment: &Assignment,
) -> (Resource, Vec<Resource>) {
    let records = draft.records;
    let known = records.resource(held.id).filter(|known| known.creation == held.creation);
    let (nics, slots) = nics_and_slots(records, held, known);
    let spec = vm_spec(held, nics, known);
    let known_state = known.and_then(Resource::vm_state).cloned().unwrap_or_default();
    let has_same_volumes = known.and_then(Resource::vm).is_some_and(|known| known.volumes == spec.volumes);
    let state = VmState {
        machine: Some(held.machine.clone()),
        slots: slots.into(),
        generation: held.generation,
        boot: held.boot,
        // Which of other volumes its domain has open is not known until its node says.
        locked: if has_same_volumes { known_state.locked.clone() } else { Some(Vec::new()) },
        is_doubted: false,
        relocation: Relocation {
            halt: known_state.relocation.halt.filter(|_| held.goal != Goal::Run),
            ..known_state.relocation.clone()
        },
        ..known_state
    };
    let origin = assignment.origins.get(&held.id);
    let resource =
        record(draft, held.id, Some(held.creation), &held.name, Spec::Vm(Box::new(spec.clone())), origin);
    let deleting = held.goal == Goal::Delete;
    let nics = held.nics.iter().map(|held| Resource { deleting, ..nic(draft, held, assignment) }).collect();
    (Resource { deleting, body: Body::Vm(Box::new(spec), Box::new(state)), ..resource }, nics)
}

fn vm_spec(held: &assigned::Vm, nics: Vec<Id>, known: Option<&Resource>) -> Vm {
    let known_spec = known.and_then(Resource::vm);
    let is_known_down = known.is_some_and(|known| known.goal() != Some(Goal::Run));
    let status = match (held.goal, known_spec) {
        (Goal::Run, _) => Power::Running,
        (Goal::Delete, Some(known)) => known.status,
        (Goal::Stop, Some(known)) if is_known_down => known.status,
        (Goal::Stop | Goal::Delete, _) => Power::Poweroff,
    };
    // A node is told the default CPU model as if it had been stated.
    let is_default = |model: &String| {
        model == PORTABLE_CPU
            && known_spec.is_none_or(|known| known.hardware.cpu_model.as_ref() != Some(model))
    };
    let hardware = Hardware {
        arch: known_spec.map_or(held.hardware.arch, |known| known.hardware.arch),
        cpu_model: held.hardware.cpu_model.clone().filter(|model| !is_default(model)),
        ..held.hardware.clone()
    };
    Vm {
        status,
        is_kept_running: held.is_kept_running.unwrap_or_default(),
        hardware,
        volumes: held.disks.iter().map(|disk| disk.volume).collect(),
        nics,
        ports: held.ports.clone(),
        cloud_init: held.cloud_init.clone(),
        annotations: Default::default(),
    }
}

/// A node is not told of a NIC that is detached, so such a NIC keeps the place that the scheduler knows.
fn nics_and_slots(
    records: &Records,
    held: &assigned::Vm,
    known: Option<&Resource>,
) -> (Vec<Id>, BTreeMap<Id, u8>) {
    let mut nics: Vec<_> = held.nics.iter().map(|nic| nic.id).collect();
    let mut slots: BTreeMap<_, _> = held.disks.iter().map(|disk| (disk.volume, disk.slot)).collect();
    slots.extend(held.nics.iter().map(|nic| (nic.id, nic.slot)));
    let Some(Body::Vm(known, state)) = known.map(|known| &known.body) else { return (nics, slots) };
    for (position, id) in known.nics.iter().enumerate() {
        let is_detached = records
            .resource(*id)
            .and_then(Resource::nic)
            .is_some_and(|nic| nic.status == NicStatus::Detached);
        let free_slot = state.slots.of(*id).filter(|slot| !slots.values().any(|used| used == slot));
        if let Some(slot) = free_slot.filter(|_| is_detached && !nics.contains(id)) {
            slots.insert(*id, slot);
            nics.insert(position.min(nics.len()), *id);
        }
    }
    (nics, slots)
}

fn nic(draft: &mut Draft<'_, '_>, held: &assigned::Nic, assignment: &Assignment) -> Resource {
    let known = draft.records.resource(held.id);
    let origin = assignment.origins.get(&held.id);
    let stated = known.and_then(Resource::nic);
    let spec = Spec::Nic(Nic {
        bandwidth: held.bandwidth,
        status: NicStatus::Attached,
        network: held.network,
        ip_addresses: stated
            .map(|nic| nic.ip_addresses.clone())
            .filter(|stated| *stated == held.addresses)
            .unwrap_or_default(),
        hw_addr: stated.and_then(|nic| nic.hw_addr).filter(|stated| *stated == held.mac),
        anti_spoofing: held.anti_spoofing,
    });
    let name = origin.and_then(|origin| origin.name.as_ref()).or(known.map(|known| &known.name));
    let mut nic =
        record(draft, held.id, None, &name.cloned().unwrap_or_else(|| held.id.into()), spec, origin);
    if let Body::Nic(_, state) = &mut nic.body {
        state.lease = Some(Lease { mac: held.mac, addresses: held.addresses.clone() });
    }
    nic
}

pub fn network(draft: &mut Draft<'_, '_>, held: &assigned::Network, assignment: &Assignment) -> Resource {
    let segment = match &held.carrier {
        Carrier::Vlan { id } => Segment::Vlan(*id),
        // A node that cannot encrypt is given the port after the usual one.
        Carrier::Vxlan { vni, port, .. } | Carrier::Encrypted { vni, port, .. } => {
            match *port >= CARRIED_VLAN_PORT {
                true => Segment::Vlan(*vni as u16),
                false => Segment::Vxlan(*vni),
            }
        }
        Carrier::Flat { bridge } => Segment::Flat(bridge.clone()),
        Carrier::Nat => Segment::Nat,
    };
    let mtu = draft.records.resource(held.id).and_then(Resource::network).and_then(|known| known.mtu);
    let mut spec = Network { segment, subnets: held.subnets.clone(), mtu };
    // A node is told the default MTU as if it had been stated.
    if draft.records.mtu(&spec) != held.mtu {
        spec.mtu = held.mtu;
    }
    record(draft, held.id, None, &held.name, Spec::Network(spec), assignment.origins.get(&held.id))
}

pub fn share(draft: &mut Draft<'_, '_>, held: &assigned::Share, assignment: &Assignment) -> Resource {
    let known = draft.records.resource(held.id).and_then(Resource::share);
    let node_selector = known.map(|known| known.node_selector.clone()).unwrap_or_default();
    let spec = Spec::Share(Share { source: held.source.clone(), node_selector });
    record(draft, held.id, None, &held.name, spec, assignment.origins.get(&held.id))
}
