//! Affinity to nodes, and between VMs. The serde form is the short spelling that users write.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Operator, Requirement, Selector};
use crate::value::{Labels, Name};

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Affinity {
    #[serde(rename = "nodeAffinity", skip_serializing_if = "is_default")]
    pub node: NodeAffinity,
    #[serde(rename = "vmAffinity", skip_serializing_if = "is_default")]
    pub near: VmAffinity,
    #[serde(rename = "vmAntiAffinity", skip_serializing_if = "is_default")]
    pub apart: VmAffinity,
}

impl Affinity {
    /// The terms that also bear on the VMs that they match, each with its weight. A required one has none.
    pub fn mutual_terms(&self) -> impl Iterator<Item = (&VmTerm, Option<i32>)> {
        let required = self.apart.required.iter().map(|term| (term, None));
        let preferred = [(&self.near, 1), (&self.apart, -1)].into_iter().flat_map(|(affinity, sign)| {
            affinity.preferred.iter().map(move |stream| (&stream.term, Some(sign * i32::from(stream.weight))))
        });
        required.chain(preferred)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeAffinity {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub required: Option<NodeTerms>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub preferred: Vec<NodePreference>,
}

/// A node must match at least one of these terms.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NodeTerms {
    #[serde(rename = "nodeSelectorTerms")]
    pub terms: Vec<NodeTerm>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NodePreference {
    pub weight: u8,
    pub preference: NodeTerm,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeTerm {
    #[serde(rename = "matchExpressions", skip_serializing_if = "Vec::is_empty")]
    pub expressions: Vec<Requirement>,
    /// Conditions on the node's name.
    #[serde(rename = "matchFields", skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<Requirement>,
}

impl NodeTerm {
    /// An empty term matches no node.
    pub fn is_empty(&self) -> bool {
        self.expressions.is_empty() && self.fields.is_empty()
    }

    pub fn matches(&self, name: &Name, labels: &Labels) -> bool {
        !self.is_empty()
            && self.expressions.iter().all(|expression| expression.matches(labels))
            && self.fields.iter().all(|field| field.admits(Some(name.as_str())))
    }
}

impl fmt::Display for NodeTerm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let conditions = Vec::from_iter(self.expressions.iter().chain(&self.fields).map(ToString::to_string));
        f.write_str(&if conditions.is_empty() { "an empty term".to_owned() } else { conditions.join(",") })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct VmAffinity {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub required: Vec<VmTerm>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub preferred: Vec<VmPreference>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct VmPreference {
    pub weight: u8,
    #[serde(rename = "vmAffinityTerm")]
    pub term: VmTerm,
}

/// Some VMs, and the node label whose equal values count as one place.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VmTerm {
    /// `None` matches no VM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_selector: Option<Selector>,
    pub topology_key: String,
    /// Labels in which those VMs must equal the one that has this term.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub match_label_keys: BTreeSet<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub mismatch_label_keys: BTreeSet<String>,
}

impl VmTerm {
    /// What the term selects on behalf of a VM with these labels.
    pub fn selector(&self, own: &Labels) -> Option<Cow<'_, Selector>> {
        let mut selector = Cow::Borrowed(self.label_selector.as_ref()?);
        for (keys, operator) in
            [(&self.match_label_keys, Operator::In), (&self.mismatch_label_keys, Operator::NotIn)]
        {
            for (key, value) in keys.iter().filter_map(|key| own.get_key_value(key)) {
                let values = [value.clone()].into();
                selector.to_mut().expressions.push(Requirement { key: key.clone(), operator, values });
            }
        }
        Some(selector)
    }
}
