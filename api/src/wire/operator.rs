//! What operators send, and what they get back.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::sync::Arc;

use hostler_model::kinds::Kind;
use hostler_model::placement::Selector;
use hostler_model::value::{Effect, Id, Labels, Name, ProjectName, Reference, Secret, Taint};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Collection, JobView, PlannedMove, View};

/// The query of `POST /v1/requests`, whose body is a request file.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ApplyOptions {
    /// Deletes what a request owns and no longer lists.
    pub prune: bool,
    /// See [`super::Erasure`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub erase: Option<String>,
}

/// The query of `POST /v1/plans`, whose body is a request file.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PlanOptions {
    pub prune: bool,
    /// Leaves each VM's `feasible` and `rejected` empty, since they grow with the cluster.
    pub brief: bool,
}

/// `POST /v1/edit-plans`: says what a `PATCH` of one resource would do.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PlannedEdit {
    pub kind: Kind,
    pub name: Reference,
    pub patch: serde_json::Map<String, serde_json::Value>,
}

/// What applying a file would do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Plan {
    /// Every request of the file would be placed.
    pub placed: bool,
    pub vms: Vec<PlannedVm>,
    /// The name and size of each volume that it would erase.
    pub erases: Vec<String>,
    /// Each field that it would change, of a resource that exists.
    pub diff: Vec<FieldChange>,
    /// The requests whose annotations it would change.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub new_annotations: Vec<Name>,
    /// The VMs whose firewall rules it would change, or the peers that those rules name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub firewalled: Vec<Name>,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PlannedVm {
    pub name: Name,
    /// It is left out for the project `default`.
    #[serde(default, skip_serializing_if = "ProjectName::is_default")]
    pub project: ProjectName,
    pub node: Option<Name>,
    pub feasible: Arc<Vec<Name>>,
    /// Every other node, with the first filter that it fails.
    pub rejected: Arc<BTreeMap<Name, String>>,
    /// In the plan of a loss, this is the node that is lost.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lost: Option<Name>,
    /// In the plan of a loss, this says why the VM would not restart.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

/// The values are as a request spells them, and `null` where the field is left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FieldChange {
    pub kind: Kind,
    pub name: Name,
    pub field: String,
    pub from: serde_json::Value,
    pub to: serde_json::Value,
    /// A running guest would not have it until it is restarted.
    pub needs_restart: bool,
}

/// A list is given in pages. While there are more, the header `Link` has the next.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PageOptions {
    /// 500 by default, and at most 5,000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<NonZeroU32>,
    /// Where the page before ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<String>,
}

/// The query of `GET /v1/<plural>`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListOptions {
    /// A label selector, as `-l` spells it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// 500 by default, and at most 5,000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<NonZeroU32>,
    /// The name with which the page before ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<String>,
}

/// `PATCH /v1/nodes`: edits all the nodes that it chooses, or none.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NodeEdit {
    /// Names or ids. Either this or `selector` is given.
    pub nodes: Vec<Reference>,
    pub selector: Option<Selector>,
    pub labels: Labels,
    pub remove_labels: BTreeSet<String>,
    pub taints: Vec<Taint>,
    pub remove_taints: Vec<TaintRemoval>,
    /// Lets a label or a taint be given another value.
    pub overwrite: bool,
    pub unschedulable: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TaintRemoval {
    pub key: String,
    /// `None` removes the key with every effect.
    #[serde(default)]
    pub effect: Option<Effect>,
}

impl TaintRemoval {
    pub fn matches(&self, taint: &Taint) -> bool {
        self.key == taint.key && self.effect.is_none_or(|effect| effect == taint.effect)
    }
}

/// `POST /v1/deletions`: all of its targets, or none.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Deletion {
    pub targets: Vec<Target>,
    #[serde(default)]
    pub erase: Option<String>,
    /// Erases volumes at once, and keeps none in the trash.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub now: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Target {
    /// One resource, which must exist.
    Resource { kind: Kind, name: Reference },
    /// All that a request owns.
    Request { id: Name },
    /// What the trash holds under this name or id, or else all of it.
    Trash {
        #[serde(default)]
        name: Option<Name>,
    },
    /// What a file lists. Those that are gone, or that another request owns, are left alone.
    Listed {
        request: Name,
        resources: Vec<(Kind, Reference)>,
        /// What the request has set on these is taken back.
        #[serde(default)]
        nodes: Vec<Reference>,
    },
}

/// The query of `DELETE /v1/nodes/{name}`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RemovalOptions {
    /// Forgets the node's VMs and file volumes too.
    pub force: bool,
}

/// What an apply or a deletion did. It is stored before it is sent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Outcome {
    /// The requests whose annotations have changed. It is for the scheduler's events, and `notes` tells a client.
    #[serde(skip)]
    pub restated: Vec<(ProjectName, Name)>,
    pub changes: Vec<Change>,
    /// Why each request that was accepted, but not placed, is waiting.
    pub waiting: Vec<String>,
    pub notes: Vec<String>,
    /// The moves of a migration, a drain or a rebalance.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub moves: Vec<PlannedMove>,
    /// The jobs in backup repositories that it has begun.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<Id>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub kind: Collection,
    /// `None` for what was to be deleted and did not exist.
    pub id: Option<Id>,
    pub name: Name,
    /// It is left out for the project `default`, and for what belongs to the cluster.
    #[serde(default, skip_serializing_if = "ProjectName::is_default")]
    pub project: ProjectName,
    pub action: Action,
}

impl Change {
    /// Its project, and its path such as `vm/web`.
    pub fn object(&self) -> (ProjectName, String) {
        (self.project.clone(), format!("{}/{}", self.kind, self.name))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Created,
    Updated,
    Unchanged,
    /// Another request owns it, and this one restates it.
    Reused,
    Deleted,
    Undeleted,
    Absent,
}

impl Action {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Updated => "updated",
            Self::Unchanged => "unchanged",
            Self::Reused => "reused",
            Self::Deleted => "deleted",
            Self::Undeleted => "undeleted",
            Self::Absent => "absent",
        }
    }
}

/// `POST /v1/progress`: answers once the cluster differs from the `version` seen last, or after a while.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ProgressQuery {
    pub ids: Vec<Id>,
    pub seen: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    pub version: u64,
    /// The resources and nodes that were asked for, without those that do not exist.
    pub resources: Vec<View>,
    /// Likewise the jobs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<JobView>,
}

/// `POST /v1/tokens`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewToken {
    /// `None` never expires.
    pub ttl_seconds: Option<u64>,
    /// `None` admits any number of nodes.
    pub uses: Option<u32>,
    pub description: String,
}

impl Default for NewToken {
    fn default() -> Self {
        Self { ttl_seconds: Some(24 * 60 * 60), uses: Some(1), description: String::new() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct IssuedToken {
    /// Shown this once: the scheduler keeps only a hash of its secret.
    pub token: Secret,
    #[serde(flatten)]
    pub view: TokenView,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TokenView {
    pub id: String,
    /// `Active`, `Used` or `Expired`.
    pub phase: String,
    pub uses_left: Option<u32>,
    /// RFC 3339, by the scheduler's clock.
    pub expires_at: Option<String>,
    pub description: String,
}
