//! Annotations: what a request tells the scheduler. An agent sees them only as part of a VM's backup, and never
//! sees those of other tools.

mod affinity;
mod keys;
mod read_affinity;
mod read_annotations;
mod selector;
mod spread;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use affinity::{
    Affinity, NodeAffinity, NodePreference, NodeTerm, NodeTerms, VmAffinity, VmPreference, VmTerm,
};
pub(crate) use keys::ANNOTATIONS;
pub(crate) use read_affinity::plain_selector as read_plain_selector;
pub(crate) use read_annotations::read as read_annotations;
pub use selector::{Operator, Requirement, Selector};
pub use spread::{Inclusion, SpreadConstraint, Unsatisfiable};

use crate::value::{Effect, Id, Labels, Name, Taint, keyword};

/// The key of the taint that `init` gives the scheduler's host.
pub const CONTROL_PLANE_TAINT: &str = "node-role.kubernetes.io/control-plane";

/// The keys of the NoExecute taints that a silent and a sick node have by themselves.
pub const UNREACHABLE_TAINT: &str = "hostler.io/unreachable";
pub const NOT_READY_TAINT: &str = "hostler.io/not-ready";
/// How long a VM that does not mention those two tolerates them.
const DEFAULT_TOLERATION_SECONDS: u64 = 300;
/// What Kubernetes' manifests tolerate, and the taint that this stands for.
const ALIASES: [(&str, &str); 3] = [
    ("node-role.kubernetes.io/master", CONTROL_PLANE_TAINT),
    ("node.kubernetes.io/unreachable", UNREACHABLE_TAINT),
    ("node.kubernetes.io/not-ready", NOT_READY_TAINT),
];

/// The labels that every node has by itself.
pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
pub const ARCH_LABEL: &str = "kubernetes.io/arch";
pub const OS_LABEL: &str = "kubernetes.io/os";
/// The value of [`OS_LABEL`] on every node.
pub const NODE_OS: &str = "linux";

keyword! {
    /// Which of the nodes that suit a VM equally well it goes to.
    #[derive(Default)]
    Strategy, "placement" {
        /// The emptiest.
        #[default]
        Spread = "spread",
        /// The fullest.
        Pack = "pack",
    }
}

/// Serializes in the spelling that users write.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub affinity: Option<Arc<Affinity>>,
    #[serde(rename = "topologySpreadConstraints", skip_serializing_if = "Vec::is_empty")]
    pub spread: Vec<SpreadConstraint>,
    /// A VM's own counts before its request's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub priority: Option<i32>,
    /// Other tools' annotations, kept and not read.
    #[serde(flatten)]
    pub foreign: BTreeMap<String, serde_json::Value>,
}

crate::fields::written_as_json!(Annotations);

impl Annotations {
    /// Whether they allow the same nodes, and prefer the same.
    pub fn has_same_rules(&self, other: &Self) -> bool {
        let Self {
            same_host,
            host_id,
            node_name,
            node_selector,
            tolerations,
            affinity,
            spread,
            priority: _,
            foreign: _,
        } = self;
        (same_host, host_id, node_name, node_selector, tolerations, affinity, spread)
            == (
                &other.same_host,
                &other.host_id,
                &other.node_name,
                &other.node_selector,
                &other.tolerations,
                &other.affinity,
                &other.spread,
            )
    }

    /// Without other tools' annotations, which may hold secrets.
    pub fn rules(&self) -> Self {
        Self { foreign: BTreeMap::new(), ..self.clone() }
    }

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
 Exists = "Exists" | "Exist",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
    /// Whether it names one of the taints that a silent or a sick node has by itself.
    pub fn is_about_a_failed_node(&self) -> bool {
        let meant =
            ALIASES.iter().find(|(alias, _)| *alias == self.key).map_or(self.key.as_str(), |(_, key)| key);
        [UNREACHABLE_TAINT, NOT_READY_TAINT].contains(&meant)
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.effect.is_none_or(|effect| effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key || ALIASES.contains(&(&self.key, &taint.key)))
            && (self.operator == TolerationOperator::Exists || self.value == taint.value)
    }
}

/// How long a VM may stay under a NoExecute taint, by the first toleration that matches. `None` is for ever.
pub fn tolerated_seconds<'a>(
    tolerations: impl IntoIterator<Item = &'a Toleration>,
    taint: &Taint,
) -> Option<u64> {
    match tolerations.into_iter().find(|toleration| toleration.tolerates(taint)) {
        Some(toleration) => toleration.seconds.map(|seconds| seconds.max(0).cast_unsigned()),
        None if [UNREACHABLE_TAINT, NOT_READY_TAINT].contains(&taint.key.as_str()) => {
            Some(DEFAULT_TOLERATION_SECONDS)
        }
        None => Some(0),
    }
}
