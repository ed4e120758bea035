//! Reads `annotations`.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Annotations, Toleration, TolerationOperator, keys};
use crate::document::{self, Node, Value};
use crate::fields::{Fields, Result};
use crate::limits;
use crate::value::{Effect, check_label_key, fold, tidy};

const TOLERATIONS: usize = 64;

pub(crate) fn read(node: &Node) -> Result<Annotations> {
    let mut foreign = BTreeMap::new();
    let mut own = Vec::new();
    for entry in node.entries()? {
        let key = tidy(&entry.key);

        if !is_foreign(&key) {
            own.push(entry);
        } else if foreign.insert(key, json(&entry.value)).is_some() {
            return Err(document::repeated(&entry.key, entry.at));
        }
    }
    if !foreign.is_empty() {
        let written = serde_json::json!(foreign).to_string();
        node.check_length("this set of annotations", &written, limits::ANNOTATION_BYTES)?;
    }
    let fields = Fields::from_entries(node.at, own, "set of annotations", &[keys::ANNOTATIONS])?;
    Ok(Annotations {
        same_host: fields.read("same_host", Node::flag)?.unwrap_or_default(),
        host_id: fields.read("host_id", Node::parse)?,
        node_name: given(&fields, "nodeName").map(Node::parse).transpose()?,
        node_selector: fields.read("nodeSelector", Node::labels)?.unwrap_or_default(),
        tolerations: fields
            .list("tolerations", TOLERATIONS)?
            .iter()
            .map(toleration)
            .collect::<Result<_>>()?,
        affinity: fields.read("affinity", super::read_affinity::read)?.flatten().map(Arc::new),
        spread: super::spread::read_all(fields.list("topologySpreadConstraints", limits::TERMS)?)?,
        priority: fields.read("priority", |node| node.integer("priority", i32::MIN..=i32::MAX))?,
        foreign,
    })
}

/// Kubernetes reads an empty string as left out.
fn given<'a>(fields: &Fields<'a>, name: &str) -> Option<&'a Node> {
    fields.get(name).filter(|node| !node.text().is_ok_and(|text| text.trim().is_empty()))
}

fn is_foreign(key: &str) -> bool {
    key.split_once('/').is_some_and(|(prefix, _)| !matches!(fold(prefix).as_str(), "n0stack" | "hostler.io"))
        && check_label_key(key).is_ok()
}

fn json(node: &Node) -> serde_json::Value {
    match &node.value {
        Value::Null(_) => serde_json::Value::Null,
        Value::Text(text) => text.as_ref().into(),
        Value::List(items) => items.iter().map(json).collect(),
        Value::Map(entries) => {
            let sorted: BTreeMap<_, _> =
                entries.iter().map(|entry| (&*entry.key, json(&entry.value))).collect();
            sorted.into_iter().collect()
        }
    }
}

fn toleration(node: &Node) -> Result<Toleration> {
    let fields = Fields::of(node, "toleration", &[keys::TOLERATION])?;
    let given = |name| given(&fields, name);
    let mut toleration = Toleration {
        operator: given("operator").map(Node::parse).transpose()?.unwrap_or_default(),
        effect: given("effect").map(Node::parse).transpose()?,
        ..Toleration::default()
    };
    let exists = toleration.operator == TolerationOperator::Exists;
    match given("key") {
        Some(key) => toleration.key = key.label_key()?,
        None if exists => {}
        None => return Err(node.problem("this toleration has no `key`; add one, or use `operator: Exists`")),
    }
    if let Some(value) = given("value") {
        if exists {
            return Err(value.problem("`Exists` takes no value; remove it, or use `operator: Equal`"));
        }
        toleration.value = value.label_value()?;
    }
    if let Some(seconds) = fields.get("tolerationSeconds") {
        if toleration.effect != Some(Effect::NoExecute) {
            return Err(
                seconds.problem("`tolerationSeconds` needs `effect: NoExecute`; add that, or remove this")
            );
        }
        toleration.seconds = Some(seconds.integer("tolerationSeconds", i64::MIN..=i64::MAX)?);
    }
    Ok(toleration)
}
