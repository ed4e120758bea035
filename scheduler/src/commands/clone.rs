//! Clones. A clone is a request like any other, whose volumes are [copies](super::copies).

use hostler_api::wire::{Action, ApiError, ErrorCode, NewClone, Outcome};
use hostler_model::adoption::Inheritance;
use hostler_model::assigned::Goal;
use hostler_model::document::portable_json;
use hostler_model::fields::Secrets;
use hostler_model::kinds::{Kind, NicStatus};
use hostler_model::request::{Request, RequestFile};
use hostler_model::value::{Id, Name, Reference};
use serde_json::{Map, Value, json};

use super::apply::part_name;
use super::snapshots::need_snapshot;
use crate::records::{Records, Resource};

/// A resource's spec and labels, without the `omitted` keys.
fn stated(records: &Records, resource: &Resource, omitted: &[&str]) -> Map<String, Value> {
    let name_of = |id: Id| records.resource(id).map_or_else(|| Name::from(id), |other| other.name.clone());
    let mut stated = resource.written_spec(name_of, Secrets::Shown);
    stated.retain(|key, _| !omitted.contains(&key.as_str()));
    stated.insert("type".to_owned(), json!(resource.spec().r#type()));
    stated.insert("labels".to_owned(), json!(resource.labels));
    stated
}

/// The request that makes the clones of a VM. They have none of its addresses and none of its host ports.
pub fn clone_request(records: &Records, vm: &Reference, order: &NewClone) -> Result<Vec<Request>, ApiError> {
    let refused = |why: String| ApiError::new(ErrorCode::Refused, why);
    let snapshot =
        order.snapshot.as_ref().map(|name| need_snapshot(records, vm, name)).transpose()?.map(|(_, own)| own);
    let vm = records.need(Kind::Vm, vm)?;
    let spec = vm.vm().filter(|_| !vm.deleting).ok_or_else(|| refused(format!("{vm} is being deleted")))?;
    if vm.is_being_adopted() {
        return Err(refused(format!("{vm} has not been adopted yet")));
    }
    if records.request(&order.name).is_some() {
        return Err(refused(format!("there is a request \"{}\" already; choose another name", order.name)));
    }
    if snapshot.is_some_and(|snapshot| snapshot.volumes.iter().any(|id| !spec.volumes.contains(id))) {
        return Err(refused(format!("that snapshot is also of a volume that {vm} has no more")));
    }

    let volume = |volume: &Resource| {
        let mut copy = stated(records, volume, &["protect"]);
        copy.insert("name".to_owned(), json!(part_name(volume, vm).unwrap_or(volume.name.as_str())));
        copy.insert("image".to_owned(), json!({"volume": volume.name, "snapshot": order.snapshot}));
        Value::from(copy)
    };
    let volumes = records
        .volumes_of(vm)
        .filter(|own| snapshot.is_none_or(|snapshot| snapshot.volumes.contains(&own.id)));
    let nics = records.all(spec.nics.iter().copied());
    let nics = nics.filter(|nic| nic.nic().is_some_and(|nic| nic.status == NicStatus::Attached));
    let mut clone = stated(records, vm, &["ports", "status"]);
    clone.insert("name".to_owned(), json!(order.name));
    clone.insert("count".to_owned(), json!(order.count));
    clone.insert("volumes".to_owned(), volumes.map(volume).collect());
    clone.insert(
        "nics".to_owned(),
        nics.map(|nic| stated(records, nic, &["ip_addresses", "hw_addr"])).collect(),
    );
    clone.insert("annotations".to_owned(), json!(spec.annotations.rules()));
    if vm.goal() != Some(Goal::Run) || spec.is_kept_running {
        clone.insert(
            "status".to_owned(),
            json!(if vm.goal() == Some(Goal::Run) { "running" } else { "poweroff" }),
        );
    }
    let annotations =
        records.request(&vm.owner).map(|request| request.annotations.rules()).unwrap_or_default();
    let text = portable_json(&json!({"id": order.name, "annotations": annotations, "spec": [clone]}));
    let file = RequestFile::parse(text.as_bytes()).map_err(|problems| {
        ApiError::new(
            ErrorCode::Invalid,
            problems.first().map(|problem| problem.message.clone()).unwrap_or_default(),
        )
    })?;

    let mut resources = file.requests.iter().flat_map(|request| &request.resources);
    match resources.find_map(|stated| records.find(stated.kind(), &stated.reference())) {
        Some(taken) => Err(refused(format!("there is a {taken} already; choose another name"))),
        None => Ok(file.requests),
    }
}

/// Gives the VMs that a command has made the machine of an adopted VM.
pub fn pass_on_layout(records: &mut Records, inheritance: Option<&Inheritance>, outcome: &Outcome) {
    let made = outcome.changes.iter().filter(|change| change.action == Action::Created);
    for (id, inheritance) in made.filter_map(|change| change.id.zip(inheritance)) {
        records.edit_vm(id, |vm, state| state.inherit(vm, inheritance));
    }
}
