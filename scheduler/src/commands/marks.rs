//! A node's labels, taints and cordon: as an operator edits them, and as requests state them.

use std::sync::Arc;

use foldhash::HashSet;
use hostler_api::tls::Fingerprint;
use hostler_api::wire::{ApiError, Change, ErrorCode, NodeEdit, Outcome};
use hostler_model::kinds::Objection;
use hostler_model::limits;
use hostler_model::node::{Capacity, Condition, Facts};
use hostler_model::placement::{ARCH_LABEL, HOSTNAME_LABEL, NODE_OS, OS_LABEL};
use hostler_model::problem::{Invalid, list};
use hostler_model::request::StatedNode;
use hostler_model::value::{Id, Labels, Name, Reference, Taint, check_label_key, check_label_value};
use rand::RngExt;

use crate::context::Context;
use crate::outcome::put_node;
use crate::records::{Node, Records, RequestId, StatedMarks};

const OWN_LABELS: [&str; 3] = [HOSTNAME_LABEL, ARCH_LABEL, OS_LABEL];

pub fn check_marks(labels: &Labels, taints: &[Taint]) -> Result<(), Invalid> {
    for (key, value) in labels {
        check_label_key(key).and_then(|()| check_label_value(value))?;
    }
    if labels.len() > limits::LABELS {
        return Err(Invalid(format!("this is past the limit of {} labels; use fewer", limits::LABELS)));
    }
    if taints.len() > limits::TAINTS {
        return Err(Invalid(format!("this is past the limit of {} taints; use fewer", limits::TAINTS)));
    }
    let mut seen = HashSet::default();
    for taint in taints {
        taint.check()?;
        if !seen.insert((&taint.key, taint.effect)) {
            return Err(Invalid(format!(
                "the taint {}:{} is given twice; keep one",
                taint.key, taint.effect
            )));
        }
    }
    Ok(())
}

/// Gives the node these, in place of any with the same key, and for a taint the same effect.
fn set(node: &mut Node, labels: &Labels, taints: &[Taint]) {
    node.labels.extend(labels.clone());
    for taint in taints {
        match node.taints.iter_mut().find(|old| old.is_same(taint)) {
            Some(old) => old.clone_from(taint),
            None => node.taints.push(taint.clone()),
        }
    }
}

fn check_own_labels(old: &Node, new: &Node) -> Result<(), String> {
    match OWN_LABELS.iter().find(|key| old.labels.get(**key) != new.labels.get(**key)) {
        Some(key) => Err(format!(
            "every node has the label {key} by itself, and it cannot be changed; use another key"
        )),
        None => Ok(()),
    }
}

/// Replaces what a request says of a node. What it said before goes, unless someone else has changed it or says it too.
fn restate(node: &mut Node, request: &Name, new: StatedMarks) {
    let old = node.stated.remove(request).unwrap_or_default();
    let others = || node.stated.values().chain([&new]);
    node.labels.retain(|key, value| {
        let says = |statement: &StatedMarks| statement.labels.get(key) == Some(value);
        !says(&old) || others().any(says) || OWN_LABELS.contains(&key.as_str())
    });
    node.taints
        .retain(|taint| !old.taints.contains(taint) || others().any(|other| other.taints.contains(taint)));
    if old.unschedulable && !others().any(|other| other.unschedulable) {
        node.unschedulable = false;
    }
    set(node, &new.labels, &new.taints);
    if new != StatedMarks::default() {
        node.stated.insert(request.clone(), new);
    }
}

pub fn state(node: &mut Node, request: &Name, stated: &StatedNode) {
    let (labels, taints) = (stated.labels.clone(), stated.taints.clone());
    restate(node, request, StatedMarks { labels, taints, unschedulable: stated.unschedulable == Some(true) });
    node.unschedulable = stated.unschedulable.unwrap_or(node.unschedulable);
}

/// Gives the label of its operating system to each node that was stored without it.
pub fn label_stored_nodes(records: &mut Records) {
    for mut node in
        records.nodes().filter(|node| !node.labels.contains_key(OS_LABEL)).cloned().collect::<Vec<_>>()
    {
        node.labels.insert(OS_LABEL.to_owned(), NODE_OS.to_owned());
        records.put(node);
    }
}

pub fn state_node(records: &mut Records, request: &Name, stated: &StatedNode) -> Result<Change, Objection> {
    let old = records.need_node(&stated.reference()).map_err(|error| ("name", error.detail))?;
    if stated.name.as_ref().is_some_and(|name| *name != old.name) {
        return Err((
            "name",
            format!("the node with this id is called \"{}\"; a node cannot be renamed", old.name),
        ));
    }
    if stated.capacity.is_some() {
        return Err((
            "capacity",
            "a node reports its own capacity; set it in its agent.toml, or use `plan --nodes`".to_owned(),
        ));
    }
    if stated.arch.is_some_and(|arch| arch != old.facts.arch) {
        return Err(("arch", format!("node \"{}\" is {}; remove this", old.name, old.facts.arch)));
    }
    let mut node = old.clone();
    state(&mut node, request, stated);
    check_own_labels(old, &node).map_err(|why| ("labels", why))?;
    check_marks(&Labels::new(), &node.taints).map_err(|invalid| ("taints", invalid.0))?;
    Ok(put_node(records, node))
}

/// Takes back what a request has said of those nodes for which `is_meant` holds.
pub fn withdraw(records: &mut Records, request: &RequestId, is_meant: impl Fn(&Node) -> bool) -> Vec<Change> {
    let mut nodes: Vec<_> = records.nodes_stated_by(request).filter(|node| is_meant(node)).cloned().collect();
    nodes.sort_by_cached_key(|node| node.name.natural_order());
    for node in nodes.iter_mut() {
        restate(node, &request.name, StatedMarks::default());
    }
    nodes.into_iter().map(|node| put_node(records, node)).collect()
}

fn chosen_nodes(records: &Records, edit: &NodeEdit) -> Result<Vec<Node>, ApiError> {
    let missing = |why| ApiError::new(ErrorCode::NotFound, why);
    let mut nodes: Vec<_> = match (&edit.selector, edit.nodes.as_slice()) {
        (None, [_, ..]) => edit.nodes.iter().map(|name| records.need_node(name)).collect::<Result<_, _>>()?,
        (Some(selector), []) => records.nodes().filter(|node| selector.matches(&node.labels)).collect(),
        _ => return Err(ApiError::new(ErrorCode::Invalid, "give either `nodes` or a `selector`")),
    };
    if nodes.is_empty() {
        return Err(missing("no node matches; see `hostler get nodes --show-labels`".to_owned()));
    }
    let mut seen = HashSet::default();
    nodes.retain(|node| seen.insert(node.id));
    nodes.sort_by_cached_key(|node| node.name.natural_order());
    Ok(nodes.into_iter().cloned().collect())
}

pub fn edit_nodes(records: &mut Records, edit: &NodeEdit) -> Result<Outcome, ApiError> {
    let invalid = |why: String| ApiError::new(ErrorCode::Invalid, why);
    check_marks(&edit.labels, &edit.taints).map_err(|why| invalid(why.0))?;
    let is_removed = |taint: &Taint| edit.remove_taints.iter().any(|removal| removal.matches(taint));
    let taint_keys = edit.taints.iter().filter(|taint| is_removed(taint)).map(|taint| &taint.key);
    if let Some(key) =
        edit.labels.keys().filter(|key| edit.remove_labels.contains(*key)).chain(taint_keys).next()
    {
        return Err(invalid(format!("{key} is both set and removed; keep one")));
    }

    let nodes = chosen_nodes(records, edit)?;
    let names = || list(nodes.iter().map(|node| &node.name));
    let mut outcome = Outcome::default();
    for removal in &edit.remove_taints {
        if !nodes.iter().flat_map(|node| &node.taints).any(|taint| removal.matches(taint)) {
            let effect = removal.effect.map(|effect| format!(":{effect}")).unwrap_or_default();
            let message =
                format!("there is no taint {}{effect} on {}; see `hostler get nodes`", removal.key, names());
            return Err(ApiError::new(ErrorCode::NotFound, message));
        }
    }
    for key in
        edit.remove_labels.iter().filter(|key| nodes.iter().all(|node| !node.labels.contains_key(*key)))
    {
        outcome.notes.push(format!("there is no label {key} on {}", names()));
    }

    for old in nodes {
        let mut node = old.clone();
        node.labels.retain(|key, _| !edit.remove_labels.contains(key));
        node.taints.retain(|taint| !is_removed(taint));
        set(&mut node, &edit.labels, &edit.taints);
        node.unschedulable = edit.unschedulable.unwrap_or(node.unschedulable);
        check_own_labels(&old, &node).map_err(invalid)?;
        check_marks(&Labels::new(), &node.taints).map_err(|why| invalid(why.0))?;
        if let Some(held) = replaced(&old, edit).filter(|_| !edit.overwrite) {
            let message = format!("node \"{}\" already has {held}; add --overwrite to replace it", old.name);
            return Err(ApiError::new(ErrorCode::Refused, message));
        }
        outcome.changes.push(put_node(records, node));
    }
    Ok(outcome)
}

/// A label or a taint to which the edit gives another value.
fn replaced(node: &Node, edit: &NodeEdit) -> Option<String> {
    let label =
        node.labels.iter().find(|(key, value)| edit.labels.get(*key).is_some_and(|new| new != *value));
    let taint = node.taints.iter().find(|old| edit.taints.iter().any(|new| new.is_same(old) && new != *old));
    label
        .map(|(key, value)| format!("the label {key}={value}"))
        .or(taint.map(|taint| format!("the taint {taint}")))
}

/// Makes up the node, or edits the one that was made up before.
pub fn imagine_node(
    records: &mut Records,
    request: &Name,
    stated: &StatedNode,
    facts: Facts,
    context: &mut Context<'_>,
) -> Result<Change, Objection> {
    let known = records.find_node(&Reference::Name(stated.title())).or_else(|| records.node(stated.id?));
    let mut node = known.cloned().unwrap_or_else(|| {
        let id = stated.id.unwrap_or_else(|| Id::from_random(context.random.random()));
        Node { condition: Condition::Ready, ..Node::new(id, stated.title(), Fingerprint::of(&[]), facts, 0) }
    });
    if stated.id.is_some_and(|id| id != node.id)
        || stated.name.as_ref().is_some_and(|name| *name != node.name)
    {
        return Err((
            "name",
            format!("this is also node \"{}\" with the id {}; keep one", node.name, node.id),
        ));
    }
    if let Some(arch) = stated.arch.or_else(|| stated.labels.get(ARCH_LABEL)?.parse().ok()) {
        Arc::make_mut(&mut node.facts).arch = arch;
        node.labels.insert(ARCH_LABEL.to_owned(), arch.to_string());
    }
    let capacity = stated.capacity.unwrap_or_default();
    let had = node.facts.capacity;
    Arc::make_mut(&mut node.facts).capacity = Capacity {
        cpus: capacity.cpus.unwrap_or(had.cpus),
        memory: capacity.memory.unwrap_or(had.memory),
        disk: capacity.disk.unwrap_or(had.disk),
    };
    state(&mut node, request, stated);
    Ok(put_node(records, node))
}
