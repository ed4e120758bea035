//! Annotations: what a request tells the scheduler. They never reach an agent.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::value::{Effect, Id, Labels, Name, Taint, keyword};

/// The key of the taint that `init` gives the scheduler's host.
pub const CONTROL_PLANE_TAINT: &str = "node-role.kubernetes.io/control-plane";

/// Serializes in the spelling that users write.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Annotations {
    /// Every VM and file volume of the request goes to one node.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub same_host: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_id: Option<Id>,
    #[serde(rename = "nodeName", skip_serializing_if = "Option::is_none")]
    pub node_name: Option<Name>,
    #[serde(rename = "nodeSelector", skip_serializing_if = "Labels::is_empty")]
    pub node_selector: Labels,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    /// Other tools' annotations, kept and not read.
    #[serde(flatten)]
    pub foreign: BTreeMap<String, serde_json::Value>,
}

impl Annotations {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// The first pair of `selector` that `labels` lacks.
pub fn unmatched<'a>(selector: &'a Labels, labels: &Labels) -> Option<(&'a String, &'a String)> {
    selector.iter().find(|(key, value)| labels.get(*key) != Some(value))
}

keyword! {
    #[derive(Default)]
    TolerationOperator, "operator" {
        #[default]
        Equal = "Equal",
        Exists = "Exists",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Toleration {
    /// Empty matches every key.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub key: String,
    pub operator: TolerationOperator,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub value: String,
    /// `None` matches every effect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effect: Option<Effect>,
    #[serde(rename = "tolerationSeconds", skip_serializing_if = "Option::is_none")]
    pub seconds: Option<i64>,
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.effect.is_none_or(|effect| effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && (self.operator == TolerationOperator::Exists || self.value == taint.value)
    }
}
