//! The keys of a request that belong to no one kind of resource.

use crate::fields::Shape::{self, Annotations, Either, Flag, Integer, Labels, List, Map, Size, Text, Word};
use crate::fields::{Table, field};
use crate::kinds::{
    IDENTITY, Type, backup_policy, firewall, network, nic, project, repository, share, vm, volume,
};
use crate::value::{Arch, Effect};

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

const COUNT: Table = &[field("count", Integer, "Makes this many VMs, named NAME-1, NAME-2 and so on.")];

/// The keys of a resource that `spec` lists.
pub(super) fn of(r#type: Type) -> &'static [Table] {
    match r#type {
        Type::Vm => &[LISTED, IDENTITY, vm::HARDWARE_KEYS, vm::KEYS, COUNT],
        Type::FileVolume => &[LISTED, IDENTITY, volume::KEYS],
        Type::SharedVolume => &[LISTED, IDENTITY, volume::KEYS, volume::SHARED_KEYS],
        Type::Nic => &[LISTED, IDENTITY, nic::KEYS],
        Type::Vlan => &[LISTED, IDENTITY, network::KEYS, network::VLAN_KEYS],
        Type::Flat => &[LISTED, IDENTITY, network::KEYS, network::FLAT_KEYS],
        Type::Vxlan => &[LISTED, IDENTITY, network::KEYS, network::VXLAN_KEYS],
        Type::Nat => &[LISTED, IDENTITY, network::KEYS, network::NAT_KEYS],
        Type::Firewall => &[LISTED, IDENTITY, firewall::KEYS],
        Type::Share => &[LISTED, IDENTITY, share::KEYS],
        Type::Repository => &[LISTED, IDENTITY, repository::KEYS],
        Type::BackupPolicy => &[LISTED, IDENTITY, backup_policy::KEYS],
        Type::Project => &[LISTED, IDENTITY, project::KEYS, project::GRANT_KEYS],
    }
}
