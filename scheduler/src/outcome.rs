//! The rows of what a command reports that it has done.

use hostler_api::wire::{Action, ApiError, Change, Collection, ErrorCode};
use hostler_model::kinds::Kind;
use hostler_model::value::{Name, ProjectName, Reference};

use crate::records::{Node, Records, Resource};

pub fn change(resource: &Resource, action: Action) -> Change {
    Change {
        kind: Collection::Resources(resource.kind()),
        id: Some(resource.id),
        name: resource.name.clone(),
        project: resource.project().clone(),
        action,
    }
}

pub fn absent(kind: Kind, reference: &Reference) -> Change {
    let name = match reference {
        Reference::Id(id) => Name::from(*id),
        Reference::Name(name) => name.clone(),
    };
    Change {
        kind: Collection::Resources(kind),
        id: None,
        name,
        project: ProjectName::default(),
        action: Action::Absent,
    }
}

/// Writes a node, and says whether its labels, taints or cordon have changed. Uncordoning a node ends its drain.
pub fn put_node(records: &mut Records, mut node: Node) -> Change {
    node.drain.take_if(|_| !node.unschedulable);
    let marks = |node: &Node| (node.labels.clone(), node.taints.clone(), node.unschedulable);
    let action = match records.node(node.id) {
        None => Action::Created,
        Some(old) if marks(old) == marks(&node) => Action::Unchanged,
        Some(_) => Action::Updated,
    };
    let change = Change {
        kind: Collection::Nodes,
        id: Some(node.id),
        name: node.name.clone(),
        project: ProjectName::default(),
        action,
    };
    records.put(node);
    change
}

pub fn not_found(collection: Collection, name: &dyn std::fmt::Display) -> ApiError {
    let (kind, plural) = (collection.singular(), collection.plural());
    ApiError::new(ErrorCode::NotFound, format!("there is no {kind} \"{name}\"; see `hostler get {plural}`"))
}
