//! The keys of `annotations`, most of which are Kubernetes' own.

use super::{Inclusion, Operator, TolerationOperator, Unsatisfiable};
use crate::fields::Shape::{Flag, Integer, Labels, List, Map, Text, Word};
use crate::fields::{Table, field};
use crate::value::Effect;

pub(crate) const ANNOTATIONS: Table = &[
    field("same_host", Flag, "Puts every VM and file volume on one node.")
        .or(&["n0stack/scheduling/same_host"]),
    field("host_id", Text, "The id of the node to use.").or(&["n0stack/scheduling/host_id"]),
    field("nodeName", Text, "The name of the node to use."),
    field("nodeSelector", Labels, "Labels that the node must have."),
    field("tolerations", List(&Map(&[TOLERATION])), "Taints that the node may have."),
    field("affinity", Map(&[AFFINITY]), "Nodes to require or prefer, and VMs to be near or apart from."),
    field(
        "topologySpreadConstraints",
        List(&Map(&[SPREAD])),
        "How evenly VMs are spread over zones or nodes.",
    ),
    field(
        "priority",
        Integer,
        "When room is short after a failure, VMs with a higher one restart first. The default is 0.",
    ),
];

pub(super) const SPREAD: Table = &[
    field("maxSkew", Integer, "How many more of the VMs a domain may have than the emptiest.").required(),
    field("topologyKey", Text, "Nodes with one value of this label are a domain.").required(),
    field("whenUnsatisfiable", Word(Unsatisfiable::WORDS, &[]), "`DoNotSchedule` by default."),
    field("labelSelector", Map(&[SELECTOR]), "Which VMs are counted. Without it, none."),
    field("matchLabelKeys", List(&Text), "Labels in which those VMs must equal this one."),
    field("minDomains", Integer, "With fewer domains, the emptiest counts as having no VM."),
    field(
        "nodeAffinityPolicy",
        Word(Inclusion::WORDS, Inclusion::SYNONYMS),
        "`Honor`, the default, counts only the nodes that the VM selects.",
    ),
    field(
        "nodeTaintsPolicy",
        Word(Inclusion::WORDS, Inclusion::SYNONYMS),
        "`Honor` counts only the nodes whose taints it tolerates. `Ignore` by default.",
    ),
];

const REQUIRED: &[&str] = &["requiredDuringSchedulingIgnoredDuringExecution"];

const PREFERRED: &[&str] = &["preferredDuringSchedulingIgnoredDuringExecution"];

pub(super) const AFFINITY: Table = &[
    field("nodeAffinity", Map(&[NODE_AFFINITY]), "Nodes, by their labels."),
    field("vmAffinity", Map(&[VM_AFFINITY]), "VMs to be near.").or(&["podAffinity"]),
    field("vmAntiAffinity", Map(&[VM_AFFINITY]), "VMs to be apart from.").or(&["podAntiAffinity"]),
];

pub(super) const NODE_AFFINITY: Table = &[
    field("required", Map(&[NODE_TERMS]), "What the node must match.").or(REQUIRED),
    field("preferred", List(&Map(&[WEIGHT, NODE_PREFERENCE])), "What it had better match.").or(PREFERRED),
];

pub(super) const NODE_TERMS: Table =
    &[field("nodeSelectorTerms", List(&Map(&[NODE_TERM])), "One of them must match.").required()];

pub(super) const WEIGHT: Table = &[field("weight", Integer, "1 to 100.").required()];

pub(super) const NODE_PREFERENCE: Table =
    &[field("preference", Map(&[NODE_TERM]), "The nodes that get the weight.").required()];

pub(super) const NODE_TERM: Table = &[
    field("matchExpressions", List(&Map(&[REQUIREMENT])), "Conditions on labels. All must hold."),
    field("matchFields", List(&Map(&[REQUIREMENT])), "Conditions on `metadata.name`. All must hold."),
];

pub(super) const REQUIREMENT: Table = &[
    field("key", Text, "The label's key.").required(),
    field("operator", Word(Operator::WORDS, Operator::SYNONYMS), "`Gt` and `Lt` are for nodes only.")
        .required(),
    field("values", List(&Text), "Any for `In` and `NotIn`, and one whole number for `Gt` and `Lt`."),
];

pub(super) const VM_AFFINITY: Table = &[
    field("required", List(&Map(&[VM_TERM])), "All of them must hold.").or(REQUIRED),
    field("preferred", List(&Map(&[WEIGHT, VM_PREFERENCE])), "They had better hold.").or(PREFERRED),
];

pub(super) const VM_PREFERENCE: Table =
    &[field("vmAffinityTerm", Map(&[VM_TERM]), "The VMs that each count with the weight.")
        .or(&["podAffinityTerm"])
        .required()];

pub(super) const VM_TERM: Table = &[
    field("labelSelector", Map(&[SELECTOR]), "Which VMs. Without it, none."),
    field("topologyKey", Text, "Nodes with one value of this label count as one place.").required(),
    field("matchLabelKeys", List(&Text), "Labels in which those VMs must equal this one."),
    field("mismatchLabelKeys", List(&Text), "Labels in which those VMs must differ from this one."),
    field("namespaces", List(&Text), "Has no effect: every VM counts."),
    field("namespaceSelector", Map(&[SELECTOR]), "Has no effect: every VM counts."),
];

pub(super) const SELECTOR: Table = &[
    field("matchLabels", Labels, "Labels that must all be there."),
    field("matchExpressions", List(&Map(&[REQUIREMENT])), "Conditions that must all hold."),
];

pub(super) const TOLERATION: Table = &[
    field("key", Text, "The taint's key. With `Exists`, leave it out to match every taint."),
    field("operator", Word(TolerationOperator::WORDS, TolerationOperator::SYNONYMS), "`Equal` by default."),
    field("value", Text, "The taint's value, for `Equal`."),
    field("effect", Word(Effect::WORDS, &[]), "Leave it out to match every effect."),
    field("tolerationSeconds", Integer, "How long a NoExecute taint is tolerated."),
];
