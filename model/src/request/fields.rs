//! Every key that a request may hold. The reader and the JSON Schema both follow these tables.

use crate::params::ParamType;
use crate::placement::{Operator, TolerationOperator};
use crate::resource::{Arch, Firmware, Protocol, Type};
use crate::value::Effect;

pub struct Field {
    pub name: &'static str,
    pub(super) synonyms: &'static [&'static str],
    pub(super) shape: Shape,
    pub(super) required: bool,
    pub(super) about: &'static str,
}

pub type Table = &'static [Field];

pub(super) enum Shape {
    Text,
    Integer,
    Flag,
    Size,
    /// Keywords, and their synonyms.
    Word(&'static [&'static str], &'static [&'static str]),
    List(&'static Shape),
    Map(&'static [Table]),
    Either(&'static [Shape]),
    Labels,
    Any,
    Params,
    Annotations,
    /// Chosen by the resource's `type`.
    Resource,
}

use Shape::{Annotations, Either, Flag, Integer, Labels, List, Map, Size, Text, Word};

const fn field(name: &'static str, shape: Shape, about: &'static str) -> Field {
    Field { name, synonyms: &[], shape, required: false, about }
}

impl Field {
    /// A key of some other file than a request, which has no schema.
    pub const fn named(name: &'static str) -> Self {
        field(name, Shape::Any, "")
    }

    pub const fn or(mut self, synonyms: &'static [&'static str]) -> Self {
        self.synonyms = synonyms;
        self
    }

    const fn required(mut self) -> Self {
        self.required = true;
        self
    }
}

pub(super) const REQUEST: Table = &[
    field("id", Text, "A name or a number. The default is the first VM's name, else the first resource's."),
    field(
        "id_is_default",
        Flag,
        "Set by `validate` when the file has no `id`, which then takes over no other request.",
    ),
    field("params", Shape::Params, "What `${{ params.NAME }}` may refer to, and `--set` sets."),
    field("annotations", Annotations, "Where the scheduler may place the request."),
    field("spec", List(&Shape::Resource), "The resources.").required(),
];

pub(crate) const PARAM: Table = &[
    field("default", Shape::Any, "Without one, the parameter must be set."),
    field("type", Word(ParamType::WORDS, ParamType::SYNONYMS), "That of the default, unless it is stated."),
    field("secret", Flag, "Masks the value in all output."),
    field("description", Text, "Shown when the value is missing."),
];

pub(super) const ANNOTATIONS: Table = &[
    field("same_host", Flag, "Puts every VM and file volume on one node.")
        .or(&["n0stack/scheduling/same_host"]),
    field("host_id", Text, "The id of the node to use.").or(&["n0stack/scheduling/host_id"]),
    field("nodeName", Text, "The name of the node to use."),
    field("nodeSelector", Labels, "Labels that the node must have."),
    field("tolerations", List(&Map(&[TOLERATION])), "Taints that the node may have."),
    field("affinity", Map(&[AFFINITY]), "Nodes to require or prefer, and VMs to be near or apart from."),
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

pub(super) const NODE: Table = &[
    field("type", Word(&["node", "resource/node"], &[]), "A host that has joined.").required(),
    field("id", Text, "Its UUID."),
    field("name", Text, "The name that it joined with."),
    field("labels", Labels, "Set beside those that it has."),
    field("taints", List(&Either(&[Text, Map(&[TAINT])])), "Set beside those that it has."),
    field("unschedulable", Flag, "Keeps new work off it."),
    field("arch", Word(Arch::WORDS, Arch::SYNONYMS), "For `plan --nodes`. `amd64` by default."),
    field("capacity", Map(&[CAPACITY]), "For `plan --nodes`. What is left out is plentiful."),
];

pub(super) const TAINT: Table = &[
    field("key", Text, "As a label's key.").required(),
    field("value", Text, "As a label's value."),
    field("effect", Word(Effect::WORDS, &[]), "What it does to a VM that does not tolerate it.").required(),
];

pub(super) const CAPACITY: Table = &[
    field("cpus", Integer, "For VMs.").or(&["cpu", "vcpus"]),
    field("memory", Size, "For VMs."),
    field("disk", Size, "For file volumes."),
];

pub(super) const TOLERATION: Table = &[
    field("key", Text, "The taint's key. With `Exists`, leave it out to match every taint."),
    field("operator", Word(TolerationOperator::WORDS, TolerationOperator::SYNONYMS), "`Equal` by default."),
    field("value", Text, "The taint's value, for `Equal`."),
    field("effect", Word(Effect::WORDS, &[]), "Leave it out to match every effect."),
    field("tolerationSeconds", Integer, "How long a NoExecute taint is tolerated."),
];

/// What every resource has, inline ones included.
pub(super) const IDENTITY: Table = &[
    field("id", Text, "A UUID. One is minted when it is left out."),
    field("name", Text, "Unique among resources of its kind."),
    field("labels", Labels, "Keys and values of your choice."),
    field(
        "renamed_from",
        Either(&[Text, List(&Text)]),
        "Its former name. It keeps its identity, and a VM its disks and NICs.",
    ),
];

/// What a resource has where `spec` lists it.
pub(super) const LISTED: Table = &[
    field("type", Word(Type::WORDS, Type::SYNONYMS), "What kind of resource this is.").required(),
    field("status", Text, "The desired state; `deleted` deletes the resource.").or(&["state"]),
    field("dependencies", List(&Map(&[DEPENDENCY])), "What it uses, by id.").or(&["relatioins", "relations"]),
];

pub(super) const DEPENDENCY: Table = &[
    field("object", Map(&[OBJECT]), "The resource that is used.").required(),
    field("property", Map(&[PROPERTY]), "How it is used."),
];

pub(super) const OBJECT: Table = &[field("id", Text, "Its UUID.").required()];

pub(super) const PROPERTY: Table = &[
    field("r", Text, "`n0stack/n0core/vm/attachments` or `n0stack/n0core/port/network`."),
    field("boot_priority", Integer, "The volume with the lowest boots first.").or(&[
        "boot_prority",
        "n0stack/n0core/vm/boot_priority",
        "n0stack/n0core/vm/boot_prority",
    ]),
];

pub(super) const VM: Table = &[
    field("arch", Word(Arch::WORDS, Arch::SYNONYMS), "`amd64` by default."),
    field("vcpus", Integer, "Virtual CPUs.").required(),
    field("memory", Size, "Rounded up to a whole MiB.").required(),
    field("firmware", Word(Firmware::WORDS, Firmware::SYNONYMS), "`bios` by default."),
    field("cpu_model", Text, "`host-passthrough`, `host-model` or a model that libvirt knows."),
    field("vnc_password", Text, "At most 8 bytes."),
    field(
        "volumes",
        List(&Either(&[Text, Map(&[IDENTITY, INLINE_VOLUME, VOLUME, SHARED_VOLUME])])),
        "In boot order. A string names a volume, and a map declares one.",
    ),
    field(
        "nics",
        List(&Either(&[Text, Map(&[IDENTITY, INLINE_NIC, NIC])])),
        "A string names a NIC, and a map declares one.",
    ),
    field("ports", List(&Map(&[PORT])), "Ports of the node that lead to this VM on a NAT network."),
    field("cloud_init", Map(&[CLOUD_INIT]), "What cloud-init configures in the guest."),
    field("count", Integer, "Makes this many VMs, named NAME-1, NAME-2 and so on."),
    field("annotations", Annotations, "Where the scheduler may place this VM."),
];

pub(super) const PORT: Table = &[
    field("host", Integer, "The node's port.").required(),
    field("guest", Integer, "The guest's port.").required(),
    field("protocol", Word(Protocol::WORDS, &[]), "`tcp` by default."),
];

pub(super) const CLOUD_INIT: Table = &[
    field("user", Text, "The account to create."),
    field("ssh_authorized_keys", List(&Text), "Public keys for that account."),
    field("user_data", Text, "Passed through as it is."),
];

pub(super) const INLINE_VOLUME: Table = &[
    field("type", Word(&["volume/file", "volume/nfs"], &["volume"]), "`volume/file` by default."),
    field("status", Word(&["allocated"], &[]), "The desired state.").or(&["state"]),
];

pub(super) const VOLUME: Table = &[
    field("size", Size, "What the guest sees. The file grows as it is written.").required(),
    field(
        "image",
        Either(&[Text, Map(&[IMAGE])]),
        "A file name in the node's image folders, or a URL and its checksum.",
    ),
    field("protect", Flag, "Refuses deletion, and a revert to a snapshot."),
];

pub(super) const SHARED_VOLUME: Table = &[field("share", Text, "Optional while there is one share.")];

pub(super) const IMAGE: Table = &[
    field(
        "url",
        Text,
        "Where to download it from. Without it, the volume waits for `hostler volume import`.",
    ),
    field("sha256", Text, "Its checksum."),
    field("sha512", Text, "Its checksum."),
];

pub(super) const INLINE_NIC: Table = &[
    field("type", Word(&["nic"], &[]), "Always `nic`."),
    field("status", Word(&["attached", "detached"], &[]), "`attached` by default.").or(&["state"]),
];

pub(super) const NIC: Table = &[
    field("network", Text, "The network's name or id."),
    field("ip_addresses", List(&Text), "One is allocated when they are left out."),
    field("hw_addr", Text, "The MAC address. One is allocated when it is left out."),
    field("anti_spoofing", Flag, "Drops frames from any other address. On by default."),
];

pub(super) const NETWORK: Table = &[
    field("subnets", List(&Map(&[SUBNET, ROUTING])), "Where NICs get their addresses."),
    field("mtu", Integer, "For the links, the taps, the guests and DHCP alike."),
];

pub(super) const VLAN: Table = &[field("parameters", Map(&[VLAN_PARAMETERS]), "Which VLAN.").required()];
pub(super) const VLAN_PARAMETERS: Table = &[field("vlan_id", Integer, "1 to 4094.").required()];
pub(super) const FLAT: Table = &[field("parameters", Map(&[FLAT_PARAMETERS]), "Which bridge.").required()];
pub(super) const FLAT_PARAMETERS: Table = &[field("bridge", Text, "A bridge that the host has.").required()];
pub(super) const VXLAN: Table = &[field("parameters", Map(&[VXLAN_PARAMETERS]), "Which VNI.").required()];
pub(super) const VXLAN_PARAMETERS: Table = &[field("vni", Integer, "1 to 16777215.").required()];
pub(super) const NAT: Table = &[field("parameters", Map(&[]), "A NAT network has none.")];

pub(super) const SUBNET: Table = &[
    field("cidr", Text, "An IPv4 network, such as `192.168.0.0/24`.").required(),
    field("dhcp", Either(&[Flag, Map(&[DHCP, ROUTING])]), "Makes nodes answer their guests' DHCP requests."),
];

pub(super) const DHCP: Table = &[field("range", Text, "`FIRST-LAST`. The default is the whole subnet.")];

pub(super) const ROUTING: Table = &[
    field("gateway", Text, "The guests' default route."),
    field("nameservers", List(&Text), "The guests' DNS servers."),
];

pub(super) const SHARE: Table = &[
    field("path", Text, "A folder that the nodes have already mounted."),
    field("url", Text, "`nfs://server/export`, for agents to mount."),
    field("options", Either(&[Text, List(&Text)]), "Mount options, with `url`."),
    field("nodeSelector", Labels, "Only nodes with these labels use the share."),
];

/// The keys of a resource that `spec` lists.
pub(super) fn of(r#type: Type) -> &'static [Table] {
    match r#type {
        Type::Vm => &[LISTED, IDENTITY, VM],
        Type::FileVolume => &[LISTED, IDENTITY, VOLUME],
        Type::SharedVolume => &[LISTED, IDENTITY, VOLUME, SHARED_VOLUME],
        Type::Nic => &[LISTED, IDENTITY, NIC],
        Type::Vlan => &[LISTED, IDENTITY, NETWORK, VLAN],
        Type::Flat => &[LISTED, IDENTITY, NETWORK, FLAT],
        Type::Vxlan => &[LISTED, IDENTITY, NETWORK, VXLAN],
        Type::Nat => &[LISTED, IDENTITY, NETWORK, NAT],
        Type::Share => &[LISTED, IDENTITY, SHARE],
    }
}

/// The values of `status` other than `deleted`. The first is the default.
pub(super) fn statuses(r#type: Type) -> &'static [&'static str] {
    use crate::resource::{Kind, NicStatus, Power};
    match r#type.kind() {
        Kind::Vm => Power::WORDS,
        Kind::Volume => &["allocated"],
        Kind::Nic => NicStatus::WORDS,
        Kind::Network | Kind::Share => &["applied"],
    }
}
