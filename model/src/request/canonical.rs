//! Writes validated requests in the spelling that users write, with one form for each meaning.

use serde_json::{Value, json};

use super::{Request, Resource, StatedNode};
use crate::fields::{Object, Secrets};
use crate::kinds::{Kind, Spec};

pub(super) fn request(request: &Request) -> Value {
    let Request { id, id_is_default, annotations, resources, nodes } = request;
    let mut object = Object::new(Secrets::Shown)
        .with("id", id)
        .with("id_is_default", &id_is_default.then_some(true))
        .with("annotations", annotations);
    let spec =
        resources.iter().map(|own| resource(own, Secrets::Shown)).chain(nodes.iter().map(node)).collect();
    object.entries.insert("spec".to_owned(), spec);
    object.into()
}

pub(super) fn node(node: &StatedNode) -> Value {
    let StatedNode { id, name, labels, taints, unschedulable, arch, capacity } = node;
    Object::new(Secrets::Shown)
        .with("type", &StatedNode::TYPE)
        .with("id", id)
        .with("name", name)
        .with("labels", labels)
        .with("taints", taints)
        .with("unschedulable", unschedulable)
        .with("arch", arch)
        .with("capacity", &json!(capacity))
        .into()
}

pub(super) fn resource(resource: &Resource, secrets: Secrets) -> Value {
    let Resource { id, name, renamed_from, r#type, type_is_default, labels, spec, attachments } = resource;
    let mut object = Object::new(Secrets::Shown)
        .with("type", &if *type_is_default { Kind::Volume.as_str() } else { r#type.as_str() })
        .with("id", id)
        .with("name", name)
        .with("renamed_from", renamed_from)
        .with("labels", labels);
    match spec {
        Some(spec) => {
            object.entries.extend(spec.as_ref().write(secrets));
            if matches!(spec, Spec::Vm(vm) if !vm.states_status()) {
                object.entries.shift_remove("status");
            }
        }
        None => object = object.with("status", &"deleted"),
    }
    let dependencies: Value = attachments.iter().map(|id| json!({"object": {"id": id}})).collect();
    object.with("dependencies", &dependencies).into()
}
