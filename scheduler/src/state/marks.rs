//! A node's labels, taints and cordon: as an operator edits them, and as requests state them.

use std::collections::HashSet;

use hostler_api::wire::{Action, ApiError, Change, Collection, ErrorCode, NodeEdit, Outcome};
use hostler_model::limits;
use hostler_model::placement::{ARCH_LABEL, HOSTNAME_LABEL, NODE_OS, OS_LABEL};
use hostler_model::problem::{Invalid, list, nearest};
use hostler_model::request::StatedNode;
use hostler_model::value::{Id, Labels, Name, Reference, Taint, check_label_key, check_label_value};

use super::edit::Objection;
use super::{Cluster, Node, StatedMarks};

const OWN_LABELS: [&str; 3] = [HOSTNAME_LABEL, ARCH_LABEL, OS_LABEL];

pub(super) fn check_marks(labels: &Labels, taints: &[Taint]) -> Result<(), Invalid> {
    for (key, value) in labels {
        check_label_key(key).and_then(|()| check_label_value(value))?;
    }
    if labels.len() > limits::LABELS {
        return Err(Invalid(format!("this is past the limit of {} labels; use fewer", limits::LABELS)));
    }
    if taints.len() > limits::TAINTS {
        return Err(Invalid(format!("this is past the limit of {} taints; use fewer", limits::TAINTS)));
    }
    let mut seen = HashSet::new();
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

pub(super) fn state(node: &mut Node, request: &Name, stated: &StatedNode) {
    let (labels, taints) = (stated.labels.clone(), stated.taints.clone());
    restate(node, request, StatedMarks { labels, taints, unschedulable: stated.unschedulable == Some(true) });
    node.unschedulable = stated.unschedulable.unwrap_or(node.unschedulable);
}

impl Cluster {
    /// Gives the label of its operating system to each node that was stored without it.
    pub(super) fn label_stored_nodes(&mut self) {
        for mut node in
            self.nodes().filter(|node| !node.labels.contains_key(OS_LABEL)).cloned().collect::<Vec<_>>()
        {
            node.labels.insert(OS_LABEL.to_owned(), NODE_OS.to_owned());
            self.put(node);
        }
    }
    pub(crate) fn need_node(&self, reference: &Reference) -> Result<&Node, String> {
        self.find_node(reference).ok_or_else(|| {
            match nearest(&reference.to_string(), self.nodes().map(|node| node.name.as_str())) {
                Some(name) => format!("there is no node \"{reference}\"; did you mean \"{name}\"?"),
                None => format!("there is no node \"{reference}\"; see `hostler get nodes`"),
            }
        })
    }

    pub(super) fn put_node(&mut self, mut node: Node) -> Change {
        node.drain.take_if(|_| !node.unschedulable);
        let marks = |node: &Node| (node.labels.clone(), node.taints.clone(), node.unschedulable);
        let action = match self.node(node.id) {
            None => Action::Created,
            Some(old) if marks(old) == marks(&node) => Action::Unchanged,
            Some(_) => Action::Updated,
        };
        let change = Change { kind: Collection::Nodes, id: Some(node.id), name: node.name.clone(), action };
        self.put(node);
        change
    }

    pub(super) fn state_node(&mut self, request: &Name, stated: &StatedNode) -> Result<Change, Objection> {
        let old = self.need_node(&stated.reference()).map_err(|why| ("name", why))?;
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
        Ok(self.put_node(node))
    }

    /// Takes back what a request has said of those nodes for which `is_meant` holds.
    pub(super) fn withdraw(&mut self, request: &Name, is_meant: impl Fn(&Node) -> bool) -> Vec<Change> {
        let mut nodes: Vec<_> = self
            .nodes()
            .filter(|node| node.stated.contains_key(request) && is_meant(node))
            .cloned()
            .collect();
        nodes.sort_by_cached_key(|node| node.name.natural_order());
        nodes.iter_mut().for_each(|node| restate(node, request, StatedMarks::default()));
        nodes.into_iter().map(|node| self.put_node(node)).collect()
    }

    fn chosen_nodes(&self, edit: &NodeEdit) -> Result<Vec<Node>, ApiError> {
        let missing = |why| ApiError::new(ErrorCode::NotFound, why);
        let mut nodes: Vec<_> = match (&edit.selector, edit.nodes.as_slice()) {
            (None, [_, ..]) => edit
                .nodes
                .iter()
                .map(|name| self.need_node(name).map_err(missing))
                .collect::<Result<_, _>>()?,
            (Some(selector), []) => self.nodes().filter(|node| selector.matches(&node.labels)).collect(),
            _ => return Err(ApiError::new(ErrorCode::Invalid, "give either `nodes` or a `selector`")),
        };
        if nodes.is_empty() {
            return Err(missing("no node matches; see `hostler get nodes --show-labels`".to_owned()));
        }
        let mut seen = HashSet::<Id>::new();
        nodes.retain(|node| seen.insert(node.id));
        nodes.sort_by_cached_key(|node| node.name.natural_order());
        Ok(nodes.into_iter().cloned().collect())
    }

    pub(super) fn edit_nodes(&mut self, edit: &NodeEdit) -> Result<Outcome, ApiError> {
        let invalid = |why: String| ApiError::new(ErrorCode::Invalid, why);
        check_marks(&edit.labels, &edit.taints).map_err(|why| invalid(why.0))?;
        let is_removed = |taint: &Taint| edit.remove_taints.iter().any(|removal| removal.matches(taint));
        let taint_keys = edit.taints.iter().filter(|taint| is_removed(taint)).map(|taint| &taint.key);
        if let Some(key) =
            edit.labels.keys().filter(|key| edit.remove_labels.contains(*key)).chain(taint_keys).next()
        {
            return Err(invalid(format!("{key} is both set and removed; keep one")));
        }

        let nodes = self.chosen_nodes(edit)?;
        let names = || list(nodes.iter().map(|node| &node.name));
        let mut outcome = Outcome::default();
        for removal in &edit.remove_taints {
            if !nodes.iter().flat_map(|node| &node.taints).any(|taint| removal.matches(taint)) {
                let effect = removal.effect.map(|effect| format!(":{effect}")).unwrap_or_default();
                let message = format!(
                    "there is no taint {}{effect} on {}; see `hostler get nodes`",
                    removal.key,
                    names()
                );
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
                let message =
                    format!("node \"{}\" already has {held}; add --overwrite to replace it", old.name);
                return Err(ApiError::new(ErrorCode::Refused, message));
            }
            outcome.changes.push(self.put_node(node));
        }
        Ok(outcome)
    }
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
