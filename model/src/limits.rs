//! Bounds on input. Past one, the answer is a refusal that names it.

/// Bytes in a file, both as written and with aliases and `count` expanded.
pub const BYTES: usize = 4 << 20;
/// Resources in one request, with `count` and inline volumes and NICs expanded.
pub const RESOURCES: usize = 5_000;
/// Levels of nesting, with aliases expanded.
pub const DEPTH: usize = 32;
/// Characters in a name.
pub const NAME_CHARS: usize = 253;
/// Volumes on one VM.
pub const VM_VOLUMES: usize = 24;
/// NICs on one VM.
pub const VM_NICS: usize = 16;
/// The `max_memory` of one VM. With the room for its slots and for PCI devices, it fits in 40 bits of address.
pub const MAX_MEMORY: crate::value::ByteSize = crate::value::ByteSize::gib(768);
/// CD-ROMs in one VM.
pub const VM_CDROMS: usize = 4;
/// PCI devices that are passed through to one VM.
pub const VM_DEVICES: u32 = 8;
/// Virtual CPUs of one VM: the most that a q35 machine addresses without an IOMMU.
pub const VCPUS: u32 = 255;
/// Addresses on one NIC.
pub const NIC_ADDRESSES: usize = 64;
/// Subnets in one network.
pub const SUBNETS: usize = 64;
/// Name servers in one subnet.
pub const NAMESERVERS: usize = 8;
/// Domains in one subnet's `search`.
pub const SEARCH_DOMAINS: usize = 6;
/// Bytes in all of them, which have to fit in one DHCP option.
pub const SEARCH_BYTES: usize = 250;
/// Routes in one subnet, which have to fit in one DHCP option too.
pub const ROUTES: usize = 24;
/// Rules in one direction of a firewall.
pub const FIREWALL_RULES: usize = 2_000;
/// Peers in one direction of a firewall, over all its rules.
pub const FIREWALL_PEERS: usize = 10_000;
/// Pairs of a peer and a protocol in all the firewalls of a project other than `default`. Nodes load every project's
/// rules together.
pub const PROJECT_FIREWALL_SIZE: usize = 5_000;
/// Ports in one rule, and subnets in one `except`.
pub const RULE_ITEMS: usize = 256;
/// Problems reported for one file.
pub const PROBLEMS: usize = 20;

/// Terms in one list of an affinity, and expressions in one term.
pub const TERMS: usize = 64;

/// Values in one expression.
pub const VALUES: usize = 5_000;

/// Taints on one node.
pub const TAINTS: usize = 64;
/// Snapshots of one volume.
pub const SNAPSHOTS: usize = 32;
/// Bytes in an image's URL. Signed ones can be long.
pub const URL_BYTES: usize = 8 << 10;
/// Labels on one resource or node, or in one selector.
pub const LABELS: usize = 1_000;
/// Bytes of other tools' annotations on one request or VM.
pub const ANNOTATION_BYTES: usize = 256 << 10;
/// Bytes in one SSH key, with its options and its comment.
pub const SSH_KEY_BYTES: usize = 16 << 10;
/// Bytes in the name of an account or of a server, or in a mount option.
pub const WORD_BYTES: usize = 260;
/// Names in one `renamed_from`.
pub const FORMER_NAMES: usize = 16;
