//! Edits one resource by a JSON merge patch, as if its request had been applied with that change and no other.

use hostler_api::wire::{ApiError, ErrorCode, Outcome};
use hostler_model::document::portable_json;
use hostler_model::fields::Secrets;
use hostler_model::kinds::{Kind, Spec};
use hostler_model::problem::{Place, Problem, quote};
use hostler_model::request::{Request, RequestFile};
use hostler_model::value::{Name, ProjectName, Reference, fold};
use serde_json::{Map, Value, json};

use super::apply_in_part;
use super::projects::only_granted;
use crate::context::Context;
use crate::placing::Placer;
use crate::records::Records;

/// RFC 7386, but that an image is replaced whole. Otherwise its login would go with it to another server.
fn merge(target: &mut Map<String, Value>, patch: &Map<String, Value>) {
    for (key, change) in patch {
        match (change, target.get_mut(key)) {
            (Value::Null, _) => drop(target.shift_remove(key)),
            (Value::Object(patch), Some(Value::Object(inner))) if key != "image" => merge(inner, patch),
            (Value::Object(patch), _) => {
                let mut inner = Map::new();
                merge(&mut inner, patch);
                target.insert(key.clone(), inner.into());
            }
            (value, _) => drop(target.insert(key.clone(), value.clone())),
        }
    }
}

/// A patch replaces a list whole. An item that it repeats as `get` has shown it keeps the secrets that `get` left out.
fn with_secrets(
    patch: &Map<String, Value>,
    without: &Map<String, Value>,
    with: &Map<String, Value>,
) -> Map<String, Value> {
    let mut patch = patch.clone();
    for (key, change) in &mut patch {
        let (Value::Array(items), Some(Value::Array(without)), Some(Value::Array(with))) =
            (change, without.get(key), with.get(key))
        else {
            continue;
        };
        for item in items {
            if let Some((_, whole)) = without.iter().zip(with).find(|(shown, _)| *shown == item) {
                item.clone_from(whole);
            }
        }
    }
    patch
}

pub fn edit(
    placer: &mut Placer<'_>,
    project: &ProjectName,
    (kind, name): (Kind, &Reference),
    patch: &Map<String, Value>,
    context: &mut Context<'_>,
) -> Result<Outcome, ApiError> {
    let (project, requests) = edited(placer.records, project, (kind, name), patch)?;
    apply_in_part(placer, project, &requests, None, context)
}

/// Reads the request that states one resource. Each field is put on a line of its own, so that a problem can name its field.
fn read_request(id: &Name, stated: &Map<String, Value>) -> Result<Vec<Request>, ApiError> {
    let lines =
        stated.iter().map(|(key, value)| format!("{}: {}", portable_json(&json!(key)), portable_json(value)));
    let text = format!(
        "{{\"id\": {}, \"spec\": [{{\n{}}}]}}",
        portable_json(&json!(id)),
        Vec::from_iter(lines).join(",\n")
    );
    let in_field = |problem: Problem| {
        let field =
            problem.at.and_then(|at| stated.keys().nth(at.line.checked_sub(2)?)).cloned().unwrap_or_default();
        Problem::in_field(Place { request: 0, resource: 0, field }, problem.message)
    };
    let file = RequestFile::parse(text.as_bytes());
    Ok(file
        .map_err(|problems| {
            ApiError::with_problems(ErrorCode::Invalid, problems.into_iter().map(in_field).collect())
        })?
        .requests)
}

/// The request that states the resource as the patch leaves it, and the project to apply that in.
pub(super) fn edited<'a>(
    records: &Records,
    project: &'a ProjectName,
    (kind, name): (Kind, &Reference),
    patch: &Map<String, Value>,
) -> Result<(&'a ProjectName, Vec<Request>), ApiError> {
    let invalid = |why: &str| ApiError::new(ErrorCode::Invalid, why);
    let project = if kind.is_of_cluster() { ProjectName::DEFAULT } else { project };
    let resource = records.need(project, kind, name)?;
    if resource.project() != project {
        return Err(ApiError::new(ErrorCode::Forbidden, only_granted(resource)));
    }
    let is_for_a_file = |key: &&String| {
        ["id", "name", "type", "count", "renamedfrom", "dependencies"].contains(&fold(key).as_str())
    };
    if let Some(key) = patch.keys().find(is_for_a_file) {
        return Err(invalid(&format!("an edit cannot set {}; apply a file", quote(key))));
    }

    let [mut stated, shown] = [Secrets::Shown, Secrets::Omitted]
        .map(|secrets| resource.written_spec(|id| records.reference_in(project, id), secrets));
    let patch = &with_secrets(patch, &shown, &stated);
    stated.shift_remove("status");
    stated.extend(resource.nic().map(|nic| ("status".to_owned(), json!(nic.status))));
    stated.insert("type".to_owned(), json!(resource.spec().r#type()));
    stated.insert("id".to_owned(), json!(resource.id));
    stated.insert("name".to_owned(), json!(resource.name));
    stated.insert("labels".to_owned(), json!(resource.labels));
    merge(&mut stated, patch);
    let mut requests = read_request(&resource.owner.name, &stated)?;

    for request in &mut requests {
        request.annotations =
            records.request(&resource.owner).map(|own| own.annotations.clone()).unwrap_or_default();
        for stated in &mut request.resources {
            if stated.downloads_mut().any(|download| !download.is_pinned()) {
                return Err(invalid(
                    "an edit cannot read a list of `checksums`; give `sha256`, or apply a file",
                ));
            }
            match (&mut stated.spec, resource.vm()) {
                (None, _) => return Err(invalid("an edit deletes nothing; use `hostler delete`")),
                (Some(Spec::Vm(vm)), Some(old)) if !vm.states_status() => {
                    vm.status = old.status;
                    vm.is_kept_running = old.is_kept_running;
                }
                _ => {}
            }
        }
    }
    Ok((project, requests))
}
