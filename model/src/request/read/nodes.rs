//! Reads an item of `type: node`.

use crate::document::{Node, Value};
use crate::fields::{Fields, Origin, Result};
use crate::limits;
use crate::node::StatedCapacity;
use crate::request::{StatedNode, keys};
use crate::value::{ByteSize, Taint, fold};

pub(super) fn is_node(item: &Node) -> bool {
    let entry = item.entries().unwrap_or_default().iter().find(|entry| super::is_type_key(&entry.key));
    let text = entry.and_then(|entry| super::short_type(&entry.value).ok());
    text.is_some_and(|text| fold(text) == StatedNode::TYPE)
}

pub(super) fn read(item: &Node) -> Result<(StatedNode, Origin)> {
    let fields = Fields::of(item, "node", &[keys::NODE])?;
    let (id, name) = super::id_and_name(&fields)?;
    if id.is_none() && name.is_none() {
        return Err(item.problem("this node has no `name` or `id`; give it the one that it joined with"));
    }
    let mut taints: Vec<Taint> = Vec::new();
    for node in fields.list("taints", limits::TAINTS)? {
        let taint = taint(node)?;
        if taints.iter().any(|other| other.is_same(&taint)) {
            return Err(
                node.problem(format!("the taint {}:{} is given twice; keep one", taint.key, taint.effect))
            );
        }
        taints.push(taint);
    }
    taints.sort();
    let node = StatedNode {
        id,
        name,
        labels: fields.read("labels", Node::labels)?.unwrap_or_default(),
        taints,
        unschedulable: fields.read("unschedulable", Node::flag)?,
        arch: fields.read("arch", Node::parse)?,
        capacity: fields.read("capacity", capacity)?,
    };
    Ok((node, fields.origin()))
}

fn taint(node: &Node) -> Result<Taint> {
    if matches!(node.value, Value::Text(_)) {
        return node.parse();
    }
    let fields = Fields::of(node, "taint", &[keys::TAINT])?;
    Ok(Taint {
        key: fields.need("key")?.label_key()?,
        value: fields.read("value", Node::label_value)?.unwrap_or_default(),
        effect: fields.need("effect")?.parse()?,
    })
}

fn capacity(node: &Node) -> Result<StatedCapacity> {
    let fields = Fields::of(node, "capacity", &[keys::CAPACITY])?;
    let size = |name| fields.read(name, |node| node.size(name, ByteSize(0)..=ByteSize(1 << 60)));
    Ok(StatedCapacity {
        cpus: fields.read("cpus", |node| node.integer("cpus", 0..=u32::MAX.into()))?,
        memory: size("memory")?,
        disk: size("disk")?,
    })
}
