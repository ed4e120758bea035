//! Reads `affinity`, as Kubernetes spells it.

use std::collections::BTreeSet;

use super::selector::is_kubernetes_key;
use super::{
    Affinity, NodeAffinity, NodePreference, NodeTerm, NodeTerms, Operator, Requirement, Selector, VmAffinity,
    VmPreference, VmTerm, keys,
};
use crate::document::{Node, Value};
use crate::fields::{Fields, Result};
use crate::limits;
use crate::problem::{Problem, quote};
use crate::value::Name;

const NAME_FIELD: &str = "metadata.name";

/// `None` if it says nothing.
pub(super) fn read(node: &Node) -> Result<Option<Affinity>> {
    let fields = Fields::of(node, "affinity", &[keys::AFFINITY])?;
    let affinity = Affinity {
        node: fields.read("nodeAffinity", node_affinity)?.unwrap_or_default(),
        near: fields.read("vmAffinity", vm_affinity)?.unwrap_or_default(),
        apart: fields.read("vmAntiAffinity", vm_affinity)?.unwrap_or_default(),
    };
    Ok((affinity != Affinity::default()).then_some(affinity))
}

fn each<T, C: FromIterator<T>>(fields: &Fields<'_>, name: &str, read: fn(&Node) -> Result<T>) -> Result<C> {
    fields.list(name, limits::TERMS)?.iter().map(read).collect()
}

/// Conditions must all hold, so their order means nothing.
fn conditions(
    fields: &Fields<'_>,
    name: &str,
    read: fn(&Node) -> Result<Requirement>,
) -> Result<Vec<Requirement>> {
    each::<_, BTreeSet<_>>(fields, name, read).map(Vec::from_iter)
}

fn weight(fields: &Fields<'_>) -> Result<u8> {
    fields.need("weight")?.integer("weight", 1..=100)
}

fn node_affinity(node: &Node) -> Result<NodeAffinity> {
    let fields = Fields::of(node, "nodeAffinity", &[keys::NODE_AFFINITY])?;
    Ok(NodeAffinity {
        required: fields.read("required", node_terms)?,
        preferred: each(&fields, "preferred", |node| {
            let fields = Fields::of(node, "preference", &[keys::WEIGHT, keys::NODE_PREFERENCE])?;
            Ok(NodePreference {
                weight: weight(&fields)?,
                preference: node_term(fields.need("preference")?)?,
            })
        })?,
    })
}

fn node_terms(node: &Node) -> Result<NodeTerms> {
    if matches!(node.value, Value::List(_)) {
        return Err(node.problem("expected a map, but found a list; put the list under `nodeSelectorTerms:`"));
    }
    let fields = Fields::of(node, "required affinity", &[keys::NODE_TERMS])?;
    let listed = fields.need("nodeSelectorTerms")?;
    let terms: Vec<_> = each(&fields, "nodeSelectorTerms", node_term)?;
    if terms.is_empty() {
        return Err(listed.problem("`nodeSelectorTerms` is empty; list a term, or remove the affinity"));
    }
    Ok(NodeTerms { terms })
}

fn node_term(node: &Node) -> Result<NodeTerm> {
    let fields = Fields::of(node, "node selector term", &[keys::NODE_TERM])?;
    Ok(NodeTerm {
        expressions: conditions(&fields, "matchExpressions", |node| requirement(node, Subject::NodeLabel))?,
        fields: conditions(&fields, "matchFields", |node| requirement(node, Subject::NodeName))?,
    })
}

/// What a condition is on.
#[derive(Clone, Copy, PartialEq)]
enum Subject {
    NodeLabel,
    NodeName,
    VmLabel,
}

fn requirement(node: &Node, subject: Subject) -> Result<Requirement> {
    let fields = Fields::of(node, "expression", &[keys::REQUIREMENT])?;
    let (key_node, operator_node) = (fields.need("key")?, fields.need("operator")?);
    let (key, operator) = (key_node.label_key()?, operator_node.parse()?);
    let is_listing = matches!(operator, Operator::In | Operator::NotIn);
    let is_comparing = matches!(operator, Operator::Gt | Operator::Lt);
    match subject {
        Subject::NodeName if key != NAME_FIELD => {
            return Err(
                key_node.problem(format!("{} is not a node's field; use `{NAME_FIELD}`", quote(&key)))
            );
        }
        Subject::NodeName if !is_listing => {
            return Err(
                operator_node.problem(format!("`{operator}` cannot match a name; use `In` or `NotIn`"))
            );
        }
        Subject::VmLabel if is_comparing => {
            return Err(operator_node.problem(format!("`{operator}` is for nodes' labels only; use `In`")));
        }
        _ => {}
    }
    let value = |node: &Node| match subject {
        Subject::NodeName => node.parse().map(|name: Name| name.to_string()),
        _ if is_comparing => node.trimmed(),
        _ => node.label_value(),
    };
    let values = fields.list("values", limits::VALUES)?.iter().map(value).collect::<Result<_>>()?;
    let at = fields.get("values").unwrap_or(operator_node).at;
    Requirement::new(key, operator, values).map_err(|invalid| Problem::at(at, invalid))
}

fn vm_affinity(node: &Node) -> Result<VmAffinity> {
    let fields = Fields::of(node, "affinity between VMs", &[keys::VM_AFFINITY])?;
    Ok(VmAffinity {
        required: each(&fields, "required", vm_term)?,
        preferred: each(&fields, "preferred", |node| {
            let fields = Fields::of(node, "preference", &[keys::WEIGHT, keys::VM_PREFERENCE])?;
            Ok(VmPreference { weight: weight(&fields)?, term: vm_term(fields.need("vmAffinityTerm")?)? })
        })?,
    })
}

fn vm_term(node: &Node) -> Result<VmTerm> {
    let fields = Fields::of(node, "affinity term", &[keys::VM_TERM])?;
    // There are no namespaces, so these are checked and say nothing.
    each::<_, Vec<_>>(&fields, "namespaces", Node::trimmed)?;
    fields.read("namespaceSelector", selector)?;
    let term = VmTerm {
        label_selector: fields.read("labelSelector", selector)?,
        topology_key: fields.need("topologyKey")?.label_key()?,
        match_label_keys: each(&fields, "matchLabelKeys", Node::label_key)?,
        mismatch_label_keys: each(&fields, "mismatchLabelKeys", Node::label_key)?,
    };
    if !(term.match_label_keys.is_empty() && term.mismatch_label_keys.is_empty()) {
        fields.need("labelSelector")?;
    }
    Ok(term)
}

/// Plain labels, or Kubernetes' `matchLabels` and `matchExpressions`.
pub(crate) fn plain_selector(node: &Node) -> Result<Selector> {
    if node.entries()?.iter().any(|entry| is_kubernetes_key(&entry.key)) {
        return selector(node);
    }
    Ok(Selector { labels: node.labels()?, expressions: Vec::new() })
}

pub(super) fn selector(node: &Node) -> Result<Selector> {
    let fields = Fields::of(node, "selector", &[keys::SELECTOR])?;
    Ok(Selector {
        labels: fields.read("matchLabels", Node::labels)?.unwrap_or_default(),
        expressions: conditions(&fields, "matchExpressions", |node| requirement(node, Subject::VmLabel))?,
    })
}
