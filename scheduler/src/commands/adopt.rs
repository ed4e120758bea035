//! Adoptions: a libvirt domain becomes a VM on its node, with a volume for each of its disks.
//!
//! The node commits an adoption in its ledger. Until it has said how that went, nothing may change the VM or its parts.

use std::sync::Arc;

use hostler_api::wire::{Action, ApiError, ErrorCode, MoveStatus, NewAdoption, Outcome, Report};
use hostler_model::adoption::{Adoption, ForeignNic, Inheritance, Layout, Survey};
use hostler_model::document::portable_json;
use hostler_model::kinds::{Kind, Segment};
use hostler_model::node::{Capacity, Facts};
use hostler_model::problem::quote;
use hostler_model::request::RequestFile;
use hostler_model::value::{ByteSize, Id, Name, ProjectName};
use serde_json::{Value, json};

use super::apply::apply_in_part;
use crate::context::Context;
use crate::kinds::{AdoptionStage, FirmwareHome};
use crate::moves::move_id;
use crate::outcome::change;
use crate::placing::Placer;
use crate::records::{Node, Record, Records, RequestId, Resource};

fn refused(why: impl std::fmt::Display) -> ApiError {
    ApiError::new(ErrorCode::Refused, why)
}

/// The VM that the domain is becoming, or has failed to become.
pub fn find_adoption<'a>(
    records: &'a Records,
    order: &NewAdoption,
) -> Result<Option<&'a Resource>, ApiError> {
    let is_meant = |vm: &&Resource| {
        let own = vm.adoption().and_then(AdoptionStage::order);
        own.is_some_and(|own| own.domain == order.domain || vm.id.to_string() == order.domain)
    };
    Ok(records.on_node(records.need_node(&order.node)?.id).find(is_meant))
}

/// Calls off an adoption, or only names its VM.
pub fn rejoin_adoption(records: &mut Records, order: &NewAdoption) -> Result<Outcome, ApiError> {
    let vm = find_adoption(records, order)?.cloned();
    let vm =
        vm.ok_or_else(|| refused(format!("the domain {} is not being adopted", quote(&order.domain))))?;
    records.edit_vm(vm.id, |_, state| {
        if let Some(AdoptionStage::Open(own)) = state.adoption.as_deref_mut() {
            own.is_called_off |= order.cancel;
        }
    });
    let action = if records.resource(vm.id) == Some(&vm) { Action::Unchanged } else { Action::Updated };
    Ok(Outcome { changes: vec![change(&vm, action)], ..Outcome::default() })
}

/// The name of the flat network on a NIC's bridge. One that the cluster lacks is added to `requests`.
fn network_of(
    records: &Records,
    project: &ProjectName,
    nic: &ForeignNic,
    requests: &mut Vec<Value>,
) -> Result<Name, ApiError> {
    let choose = |why: String| refused(format!("{why}; choose its network with --network"));
    let bridge = nic.bridge.as_ref();
    let bridge = bridge.ok_or_else(|| {
        choose(format!(
            "the NIC {} is on a network of libvirt's own, or is no plain port of a bridge",
            nic.mac
        ))
    })?;
    let is_on_it =
        |own: &&Resource| own.network().is_some_and(|own| own.segment == Segment::Flat(bridge.clone()));
    if let Some(network) = records.usable(project, Kind::Network).find(is_on_it) {
        return Ok(network.name.clone());
    }
    let is_free = |name: &Name| {
        records.find(project, Kind::Network, &name.clone().into()).is_none()
            && records.request(&RequestId::new(project, name)).is_none()
    };
    let name = Name::like(bridge).filter(is_free);
    let name =
        name.ok_or_else(|| choose(format!("there is no flat network on the bridge {}", quote(bridge))))?;
    let request = json!({"id": name, "spec": [{"type": "network/flat", "name": name, "parameters": {"bridge": bridge}}]});
    if !requests.contains(&request) {
        requests.push(request);
    }
    Ok(name)
}

/// A request file, whose last request states the VM.
pub fn adoption_request(
    records: &Records,
    project: &ProjectName,
    order: &NewAdoption,
    survey: &Survey,
) -> Result<Vec<Value>, ApiError> {
    let domain = quote(&order.domain);
    if !survey.obstacles.is_empty() {
        let all = survey.obstacles.iter().take(50).map(|own| format!("\n  - {own:.300}")).collect::<String>();
        return Err(refused(format!(
            "the domain {domain} has what Hostler cannot represent, and is left as it is:{all}"
        )));
    }
    if let Some(other) = records.resource(survey.id) {
        return Err(refused(format!("{other} has the UUID of the domain {domain} already")));
    }
    let name = order.name.clone().or_else(|| Name::like(&survey.name));
    let name =
        name.ok_or_else(|| refused(format!("{domain} cannot be a VM's name; give one with --name")))?;
    if order.networks.len() > 1 && order.networks.len() != survey.nics.len() {
        return Err(refused(format!(
            "it has {} NICs; give --network once, or once for each",
            survey.nics.len()
        )));
    }

    let (mut requests, mut nics) = (Vec::new(), Vec::new());
    for (index, nic) in survey.nics.iter().enumerate() {
        let chosen = order.networks.get(index).or(order.networks.first()).cloned();
        let network = chosen.map_or_else(|| network_of(records, project, nic, &mut requests), Ok)?;
        // The guest has its addresses from elsewhere, and a filter would cut it off at its next start.
        nics.push(json!({"network": network, "hw_addr": nic.mac, "anti_spoofing": false}));
    }
    let volumes = survey.disks.iter().map(|disk| {
        let mut volume =
            serde_json::Map::from_iter([("size".to_owned(), json!(disk.size.round_up_to(ByteSize::MIB)))]);
        volume.extend(disk.iops.map(|iops| ("iops".to_owned(), json!(iops))));
        let place =
            order.share.iter().flat_map(|share| [("type", json!("volume/nfs")), ("share", json!(share))]);
        volume.extend(place.map(|(key, value)| (key.to_owned(), value)));
        volume
    });
    let identity = [("type", json!("vm")), ("name", json!(name)), ("id", json!(survey.id))];
    let parts = [("volumes", volumes.collect()), ("nics", json!(nics))];
    let power = (!survey.is_running).then(|| ("status", json!("poweroff")));
    let owned = |(key, value): (&str, Value)| (key.to_owned(), value);
    let mut vm = serde_json::Map::from_iter(identity.map(owned));
    for (key, value) in power.map(owned).into_iter().chain(survey.hardware.clone()).chain(parts.map(owned)) {
        vm.entry(key).or_insert(value);
    }
    requests.push(json!({"id": name, "spec": [vm]}));
    Ok(requests)
}

pub fn adopt(
    placer: &mut Placer<'_>,
    project: &ProjectName,
    order: &NewAdoption,
    survey: &Survey,
    context: &mut Context<'_>,
) -> Result<Outcome, ApiError> {
    let records = &mut *placer.records;
    let node = records.need_node(&order.node)?.clone();
    let text = portable_json(&json!(adoption_request(records, project, order, survey)?));
    let unstated =
        |why: &str| refused(format!("the domain {} cannot be stated as a VM: {why}", quote(&order.domain)));
    let file = RequestFile::parse(text.as_bytes());
    let mut requests =
        file.map_err(|problems| unstated(problems.first().map_or("", |own| &own.message)))?.requests;
    if survey.layout.xml.len() > Layout::LONGEST_XML {
        return Err(unstated("it has too many devices"));
    }
    let Some(request) = requests.last_mut() else { return Err(unstated("it is empty")) };
    let id = RequestId::new(project, &request.id);
    let mut names =
        request.resources.iter().filter_map(|own| records.find(project, own.kind(), &own.title().into()));
    if let Some(taken) = names
        .next()
        .map(ToString::to_string)
        .or(records.request(&id).map(|own| format!("request \"{}\"", own.id)))
    {
        return Err(refused(format!("there is a {taken} already; choose another name with --name")));
    }
    request.annotations.node_name = Some(node.name.clone());

    // What the domain takes of its node is the VM's from now on. The node's next report says so too.
    let (vcpus, memory) = if survey.is_running { survey.size } else { Default::default() };
    let unreserved_use =
        node.facts.unreserved_use - Capacity { cpus: vcpus.into(), memory, ..Capacity::default() };
    records
        .put(Node { facts: Arc::new(Facts { unreserved_use, ..Facts::clone(&node.facts) }), ..node.clone() });
    let inheritance = Inheritance { layout: Arc::new(survey.layout.clone()), slots: Vec::new() };
    let mut outcome = apply_in_part(placer, project, &requests, Some(&inheritance), context)?;

    let records = &mut *placer.records;
    let Some(mut request) = records.request(&id).cloned() else { return Ok(outcome) };
    if let Some(why) = &request.waiting {
        return Err(refused(format!("{} cannot take it as a VM: {why}", node.name)));
    }
    request.annotations.node_name = None;
    records.put(request);
    let adoption = Adoption {
        id: move_id(survey.id, records.next_epochs().1),
        domain: survey.name.clone(),
        was_running: survey.is_running,
        definition: survey.definition,
        disks: survey.disks.clone(),
        is_called_off: false,
    };
    records.edit_vm(survey.id, |_, state| {
        state.adoption = Some(Box::new(AdoptionStage::Open(adoption)));
        // A running guest goes on writing its UEFI variables to libvirt's file.
        if survey.is_running && state.firmware_home == FirmwareHome::Volume {
            state.firmware_home = FirmwareHome::Moving;
        }
    });
    outcome.notes.extend(survey.notes.iter().take(100).map(|note| format!("{note:.500}")));
    Ok(outcome)
}

pub(super) fn follow_adoptions(records: &mut Records, node: Id, report: &Report) {
    if report.moves.is_empty() {
        return;
    }
    let open = records.on_node(node).filter_map(|vm| match vm.adoption()? {
        AdoptionStage::Open(order) => Some((vm.id, order.clone(), report.moves.get(&order.id)?)),
        _ => None,
    });
    for (vm, order, status) in open.collect::<Vec<_>>() {
        match status {
            MoveStatus::HandedOver => {
                records.edit_vm(vm, |_, state| state.adoption = Some(Box::new(AdoptionStage::Unrestarted)));
            }
            MoveStatus::Aborted(why) => fail_adoption(records, vm, order, why),
            _ => {}
        }
    }
}

/// Erases the unfinished copies, so that none is ever taken for a disk.
fn fail_adoption(records: &mut Records, vm: Id, order: Adoption, why: &str) {
    let mut volumes = Vec::new();
    records.edit_vm(vm, |spec, state| {
        volumes.append(&mut spec.volumes);
        state.slots.retain(|id| !volumes.contains(id));
        let order = Adoption { is_called_off: true, ..order };
        state.adoption = Some(Box::new(AdoptionStage::Failed(order, why.to_owned())));
    });
    volumes.into_iter().for_each(|volume| records.edit(volume, |volume| volume.deleting = true));
}

/// Refuses a command that has changed a VM which is being adopted, or one of its parts. A failed one may be deleted.
pub fn check_not_being_adopted(records: &Records, mark: usize) -> Result<(), ApiError> {
    for old in records.writes_since(mark).filter_map(|(_, old)| old.and_then(Record::resource)) {
        let new = records.resource(old.id);
        let user = records.users_of(old.id).next().filter(|_| matches!(old.kind(), Kind::Volume | Kind::Nic));
        let vm = user.unwrap_or(old);
        match vm.adoption() {
            _ if new == Some(old) => {}
            Some(AdoptionStage::Open(_)) => {
                return Err(refused(format!(
                    "{vm} is being adopted; wait for that, or call it off with `hostler adopt --cancel`"
                )));
            }
            Some(AdoptionStage::Failed(..)) if new.is_some_and(|new| !new.deleting) && old.vm().is_some() => {
                return Err(refused(format!("{vm} has failed to be adopted; delete it")));
            }
            _ => {}
        }
    }
    Ok(())
}
