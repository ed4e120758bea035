//! `topologySpreadConstraints`, as Kubernetes spells and means them.

use std::borrow::Cow;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Operator, Requirement, Selector, keys};
use crate::document::Node;
use crate::fields::{Fields, Result};
use crate::limits;
use crate::value::{Labels, keyword};

keyword! {
    #[derive(Default)]
    Unsatisfiable, "value of `whenUnsatisfiable`" {
        #[default]
        DoNotSchedule = "DoNotSchedule",
        ScheduleAnyway = "ScheduleAnyway",
    }
}

keyword! {
    /// Whether the nodes that a VM cannot use are left out of the count.
    Inclusion, "policy" {
        Honor = "Honor" | "Honour",
        Ignore = "Ignore",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SpreadConstraint {
    pub max_skew: u32,
    pub topology_key: String,
    pub when_unsatisfiable: Unsatisfiable,
    /// `None` matches no VM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label_selector: Option<Selector>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub match_label_keys: BTreeSet<String>,
    /// With fewer domains than this, the emptiest counts as having no VM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_domains: Option<u32>,
    pub node_affinity_policy: Inclusion,
    pub node_taints_policy: Inclusion,
}

impl SpreadConstraint {
    pub fn is_required(&self) -> bool {
        self.when_unsatisfiable == Unsatisfiable::DoNotSchedule
    }

    /// The VMs that it counts on behalf of one with these labels. As in Kubernetes, an empty selector counts none.
    pub fn selector(&self, own: &Labels) -> Option<Cow<'_, Selector>> {
        let mut selector = Cow::Borrowed(self.label_selector.as_ref()?);
        for (key, value) in self.match_label_keys.iter().filter_map(|key| own.get_key_value(key)) {
            let values = [value.clone()].into();
            selector.to_mut().expressions.push(Requirement {
                key: key.clone(),
                operator: Operator::In,
                values,
            });
        }
        (*selector != Selector::default()).then_some(selector)
    }
}

pub(super) fn read_all(nodes: &[Node]) -> Result<Vec<SpreadConstraint>> {
    let mut all = Vec::<SpreadConstraint>::new();
    for node in nodes {
        let own = read(node)?;
        if all.iter().any(|other| {
            (&other.topology_key, other.when_unsatisfiable) == (&own.topology_key, own.when_unsatisfiable)
        }) {
            return Err(node.problem(
                "an earlier constraint has the same `topologyKey` and `whenUnsatisfiable`; keep one",
            ));
        }
        all.push(own);
    }
    Ok(all)
}

fn read(node: &Node) -> Result<SpreadConstraint> {
    const MOST: u32 = i32::MAX.cast_unsigned();
    let fields = Fields::of(node, "spread constraint", &[keys::SPREAD])?;
    let constraint = SpreadConstraint {
        max_skew: fields.need("maxSkew")?.integer("maxSkew", 1..=MOST)?,
        topology_key: fields.need("topologyKey")?.label_key()?,
        when_unsatisfiable: fields.read("whenUnsatisfiable", Node::parse)?.unwrap_or_default(),
        label_selector: fields.read("labelSelector", super::read_affinity::selector)?,
        match_label_keys: fields
            .list("matchLabelKeys", limits::TERMS)?
            .iter()
            .map(Node::label_key)
            .collect::<Result<_>>()?,
        min_domains: fields.read("minDomains", |node| node.integer("minDomains", 1..=MOST))?,
        node_affinity_policy: fields.read("nodeAffinityPolicy", Node::parse)?.unwrap_or(Inclusion::Honor),
        node_taints_policy: fields.read("nodeTaintsPolicy", Node::parse)?.unwrap_or(Inclusion::Ignore),
    };
    if !constraint.match_label_keys.is_empty() {
        fields.need("labelSelector")?;
    }
    match fields.get("minDomains").filter(|_| !constraint.is_required()) {
        Some(node) => {
            Err(node
                .problem("`minDomains` needs `whenUnsatisfiable: DoNotSchedule`; use that, or remove this"))
        }
        None => Ok(constraint),
    }
}
