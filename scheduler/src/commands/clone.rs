//! Clones. A clone is a request like any other, whose volumes are [copies](super::copies).

use hostler_api::wire::{ApiError, ErrorCode, NewClone, Outcome};
use hostler_model::adoption::Inheritance;
use hostler_model::assigned::Goal;
use hostler_model::document::portable_json;
use hostler_model::fields::Secrets;
use hostler_model::kinds::{Kind, NicStatus};
use hostler_model::request::{Request, RequestFile};
use hostler_model::value::{ProjectName, Reference};
use serde_json::{Map, Value, json};

use super::apply::{apply_in_part, part_name};
use super::snapshots::need_snapshot;
use crate::context::Context;
use crate::placing::{Placer, why_waiting};
use crate::records::{Records, RequestId, Resource};

/// A resource's spec and labels, without the `omitted` keys.
fn stated(records: &Records, resource: &Resource, omitted: &[&str]) -> Map<String, Value> {
    let name_of = |id| records.reference_in(resource.project(), id);
    let mut stated = resource.written_spec(name_of, Secrets::Shown);
    stated.retain(|key, _| !omitted.contains(&key.as_str()));
    stated.insert("type".to_owned(), json!(resource.spec().r#type()));
    stated.insert("labels".to_owned(), json!(resource.labels));
    stated
}

pub fn clone(
    placer: &mut Placer<'_>,
    project: &ProjectName,
    vm: &Reference,
    order: &NewClone,
    context: &mut Context<'_>,
) -> Result<Outcome, ApiError> {
    let (requests, inheritance) = clone_request(placer.records, project, vm, order)?;
    let outcome = apply_in_part(placer, project, &requests, inheritance.as_ref(), context)?;
    Ok(Outcome { waiting: why_waiting(placer.records, project, &requests, "is waiting"), ..outcome })
}

/// The request that makes the clones of a VM. They have none of its addresses and none of its host ports.
fn clone_request(
    records: &Records,
    project: &ProjectName,
    vm: &Reference,
    order: &NewClone,
) -> Result<(Vec<Request>, Option<Inheritance>), ApiError> {
    let refused = |why: String| ApiError::new(ErrorCode::Refused, why);
    let snapshot = order
        .snapshot
        .as_ref()
        .map(|name| need_snapshot(records, project, vm, name))
        .transpose()?
        .map(|(_, own)| own);
    let vm = records.need(project, Kind::Vm, vm)?;
    let spec = vm.vm().filter(|_| !vm.deleting).ok_or_else(|| refused(format!("{vm} is being deleted")))?;
    if vm.is_being_adopted() {
        return Err(refused(format!("{vm} has not been adopted yet")));
    }
    if records.request(&RequestId::new(project, &order.name)).is_some() {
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
    let volumes = records.volumes_of(vm);
    let volumes: Vec<_> =
        volumes.filter(|own| snapshot.is_none_or(|snapshot| snapshot.volumes.contains(&own.id))).collect();
    let nics = records.all(spec.nics.iter().copied());
    let nics: Vec<_> =
        nics.filter(|nic| nic.nic().is_some_and(|nic| nic.status == NicStatus::Attached)).collect();
    let inheritance =
        vm.vm_state().and_then(|state| state.inheritance(nics.iter().chain(&volumes).map(|part| &part.id)));
    let mut clone = stated(records, vm, &["ports", "status"]);
    clone.insert("name".to_owned(), json!(order.name));
    clone.insert("count".to_owned(), json!(order.count));
    clone.insert("volumes".to_owned(), volumes.into_iter().map(volume).collect());
    clone.insert(
        "nics".to_owned(),
        nics.into_iter().map(|nic| stated(records, nic, &["ip_addresses", "hw_addr"])).collect(),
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
    match resources.find_map(|stated| records.find(project, stated.kind(), &stated.reference())) {
        Some(taken) => Err(refused(format!("there is a {taken} already; choose another name"))),
        None => Ok((file.requests, inheritance)),
    }
}
