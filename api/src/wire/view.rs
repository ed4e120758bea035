//! What `get` shows. A view holds no secret.

use std::net::IpAddr;
use std::{fmt, str::FromStr};

use hostler_model::kinds::Kind;
use hostler_model::kinds::project::Amounts;
use hostler_model::node::{Capacity, Facts, Space};
use hostler_model::placement::Annotations;
use hostler_model::problem::{Invalid, quote, suggest};
use hostler_model::value::{ByteSize, Labels, MacAddr, Name, ProjectName, Taint, fold};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DrainView, Dropped, Failover, Transit, VmBackups};

/// Something that can be listed, at `GET /v1/<plural>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "&str", try_from = "String")]
pub enum Collection {
    Resources(Kind),
    Nodes,
    Requests,
}

impl Collection {
    /// The kinds that users look at most come first.
    pub fn all() -> impl Iterator<Item = Self> {
        let mut kinds = Kind::ALL.to_vec();
        kinds.sort_by_key(|kind| (*kind != Kind::Vm, *kind != Kind::Volume, std::cmp::Reverse(*kind)));
        kinds.into_iter().map(Self::Resources).chain([Self::Nodes, Self::Requests])
    }

    pub fn singular(self) -> &'static str {
        match self {
            Self::Resources(kind) => kind.as_str(),
            Self::Nodes => "node",
            Self::Requests => "request",
        }
    }

    /// Whether its members belong to the cluster, and to no project.
    pub fn is_of_cluster(self) -> bool {
        match self {
            Self::Resources(kind) => kind.is_of_cluster(),
            Self::Nodes => true,
            Self::Requests => false,
        }
    }

    pub fn plural(self) -> String {
        match self {
            Self::Resources(kind) => kind.plural().to_owned(),
            Self::Nodes | Self::Requests => format!("{}s", self.singular()),
        }
    }
}

impl fmt::Display for Collection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.singular())
    }
}

impl From<Collection> for &str {
    fn from(collection: Collection) -> Self {
        collection.singular()
    }
}

impl TryFrom<String> for Collection {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl JsonSchema for Collection {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Collection".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": "string", "enum": ([Kind::WORDS, &["node", "request"]].concat())})
    }
}

impl FromStr for Collection {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match fold(text).as_str() {
            "node" | "nodes" => Ok(Self::Nodes),
            "request" | "requests" => Ok(Self::Requests),
            _ => text.parse().map(Self::Resources).map_err(|_| {
                let plurals: Vec<_> = Self::all().map(Self::plural).collect();
                let remedy = suggest(text, &Vec::from_iter(plurals.iter().map(String::as_str)));
                Invalid(format!("unknown kind {}; {remedy}", quote(text)))
            }),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Pending,
    Starting,
    Running,
    Paused,
    Migrating,
    Stopped,
    Creating,
    Ready,
    Attached,
    Detached,
    Placed,
    NotReady,
    Unreachable,
    Failed,
    Deleting,
    /// The scheduler never reports this. A client that watches uses it for what has gone.
    Deleted,
    #[serde(other)]
    Unknown,
}

impl Phase {
    /// All but `Unknown`.
    pub const ALL: &[Self] = &[
        Self::Pending,
        Self::Starting,
        Self::Running,
        Self::Paused,
        Self::Migrating,
        Self::Stopped,
        Self::Creating,
        Self::Ready,
        Self::Attached,
        Self::Detached,
        Self::Placed,
        Self::NotReady,
        Self::Unreachable,
        Self::Failed,
        Self::Deleting,
        Self::Deleted,
    ];
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}"))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct View {
    pub id: String,
    pub name: Name,
    /// It is left out for what belongs to the cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<ProjectName>,
    pub r#type: String,
    pub labels: Labels,
    pub phase: Phase,
    pub message: String,
    /// It is as its latest spec asks, as far as that can be without a restart.
    pub settled: bool,
    /// Its node has reported on its latest spec, so that the phase is not that of an earlier one.
    pub current: bool,
    /// The request that owns it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Name>,
    /// RFC 3339, by the scheduler's clock.
    pub created_at: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transit: Option<Transit>,
    /// Why its last move did not happen.
    #[serde(rename = "setback", default, skip_serializing_if = "Option::is_none")]
    pub last_move_failure: Option<String>,
    #[serde(flatten)]
    pub detail: Detail,
    /// A resource's fields as a request spells them, without its secrets.
    #[serde(default, skip_serializing_if = "serde_json::Map::is_empty")]
    pub spec: serde_json::Map<String, serde_json::Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Detail {
    Vm {
        node: Option<Name>,
        /// The addresses are in the order of the VM's NICs.
        addresses: Vec<IpAddr>,
        /// The addresses that its guest's agent reports, in the same order. Nothing vouches for them.
        #[serde(default)]
        guest_addresses: Vec<IpAddr>,
        /// The guest's agent has its port open.
        #[serde(default)]
        guest_agent: bool,
        /// Why its libvirt domain was not taken over.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        adoption_failure: Option<String>,
        vcpus: u32,
        memory: ByteSize,
        /// What it has been given, once it is on a node.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        hardware: Option<GivenHardware>,
        /// The fields whose change takes effect at its next restart.
        #[serde(default)]
        pending: Vec<String>,
        /// This is given only when one VM is asked for by name.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        failover: Option<Failover>,
        /// There is an entry for each repository that the VM has been, or should have been, backed up to.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        backups: Vec<VmBackups>,
        /// The firewalls that guard it.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        firewalls: Vec<Name>,
        /// This is given only when one VM is asked for by name.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        dropped: Option<Dropped>,
    },
    Volume {
        /// Where a file volume lives.
        node: Option<Name>,
        share: Option<Name>,
        vm: Option<Name>,
        size: ByteSize,
        /// What its file really takes up, with its snapshots, once its node has measured that.
        #[serde(default)]
        used_bytes: Option<u64>,
        /// Oldest first.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        snapshots: Vec<Name>,
        /// Why its last move to a share, or from one, did not happen.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        move_failure: Option<String>,
    },
    Nic {
        node: Option<Name>,
        vm: Option<Name>,
        network: Name,
        addresses: Vec<IpAddr>,
        /// The addresses that its guest's agent reports. Nothing vouches for them.
        #[serde(default)]
        guest_addresses: Vec<IpAddr>,
        hw_addr: MacAddr,
    },
    Network {
        /// Such as `VLAN 100`.
        segment: String,
        subnets: Vec<String>,
        mtu: Option<u32>,
        nics: usize,
    },
    Share {
        source: String,
        /// Its file system, once a node has measured that.
        #[serde(default)]
        space: Option<Space>,
        /// The nodes that can use it.
        nodes: Vec<Name>,
    },
    Repository {
        location: String,
        /// When all its backups were last read back.
        verified_at: Option<String>,
        /// The ids of the backups that are known to be damaged.
        damaged: Vec<String>,
    },
    BackupPolicy {
        repository: Name,
        schedule: String,
        /// How many VMs it selects.
        vms: usize,
        last_run: Option<String>,
        next_run: Option<String>,
    },
    Firewall {
        /// As `-l` spells it. It is empty for every VM of the project.
        selector: String,
        /// The VMs that it guards.
        vms: Vec<Name>,
        /// How many rules it has for each direction. A direction that it leaves open is `null`.
        ingress: Option<usize>,
        egress: Option<usize>,
        /// The sum over its VMs. This is given only when one firewall is asked for by name.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        dropped: Option<Dropped>,
    },
    Project {
        /// What counts against its quota. Memory and disk are in bytes.
        used: Amounts,
        /// A measure that is left out has no limit.
        quota: Amounts,
    },
    Node {
        taints: Vec<Taint>,
        #[serde(default)]
        unschedulable: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        drain: Option<DrainView>,
        /// The scheduler that runs on it, if any.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        scheduler: Option<super::SchedulerView>,
        /// How many hosts with a copy of its state folder are being refused.
        #[serde(default)]
        second_hosts: usize,
        /// A user who is confined to a project is told only of that project's part in these two.
        reserved: Capacity,
        vms: usize,
        /// The file system of its file volumes, once it has measured that.
        #[serde(default)]
        space: Option<Space>,
        #[serde(flatten)]
        facts: Box<Facts>,
    },
    Request {
        #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
        annotations: Box<Annotations>,
        /// Each as `kind/name`.
        resources: Vec<String>,
    },
}

/// The parts of a VM's hardware that the scheduler has chosen, and keeps until the VM is upgraded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GivenHardware {
    pub version: u8,
    pub machine: Option<String>,
    pub cpu_model: String,
    /// The features that its CPU has beyond those of its model.
    pub cpu_features: Vec<String>,
}

impl View {
    /// The names of a VM's volumes, or of its NICs, in order.
    pub fn parts(&self, kind: Kind) -> impl Iterator<Item = &str> {
        let names = self.spec.get(&Collection::Resources(kind).plural()).and_then(|names| names.as_array());
        names.into_iter().flatten().filter_map(|name| name.as_str())
    }

    pub fn kind(&self) -> &str {
        self.r#type.split('/').next().unwrap_or_default()
    }
}
