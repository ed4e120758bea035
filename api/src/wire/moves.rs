//! Migrations, drains and failover, as operators ask for them and see them.

use hostler_model::kinds::Kind;
use hostler_model::value::{ByteSize, Id, Name, ProjectName, Reference};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// `POST /v1/migrations`: moves a VM or an unattached file volume, with what `same_host` binds to it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Migration {
    pub kind: Kind,
    pub name: Reference,
    /// The destination. Without one, placement chooses.
    #[serde(default)]
    pub to: Option<Reference>,
    /// The most that the migration sends in a second. The default is the scheduler's setting.
    #[serde(default)]
    pub bandwidth: Option<ByteSize>,
    #[serde(default)]
    pub dry_run: bool,
}

/// `POST /v1/cancellations`: calls off a migration, unless it has been handed over.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Cancellation {
    pub kind: Kind,
    pub name: Reference,
}

/// `POST /v1/volumes/{name}/move`: changes where a volume is kept, on the same node. It takes one of its fields.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct VolumeMove {
    pub share: Option<Reference>,
    /// To its node's own disk.
    pub local: bool,
    /// Calls off the move that is under way, unless the node has committed it.
    pub cancel: bool,
}

/// `POST /v1/drains`: cordons a node and, unless something cannot move, begins to empty it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DrainRequest {
    pub node: Reference,
    /// Shuts down what cannot move, until the node is uncordoned.
    #[serde(default)]
    pub stop_unmovable: bool,
    /// Shuts down, moves and starts again each VM that has local snapshots, or has not been restarted since its adoption.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_restart: bool,
    /// Counts the node as drained even while it runs libvirt guests that are not Hostler's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignore_foreign: bool,
    #[serde(default)]
    pub timeout_seconds: Option<u64>,
    #[serde(default)]
    pub bandwidth: Option<ByteSize>,
    #[serde(default)]
    pub dry_run: bool,
}

/// `POST /v1/rebalances`: begins the moves that even out the nodes' load.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RebalanceRequest {
    /// The default is 100.
    pub max_moves: Option<std::num::NonZeroU32>,
    pub bandwidth: Option<ByteSize>,
    pub dry_run: bool,
}

/// The query of `POST /v1/losses`, whose body is empty, or a request file to plan first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LossOptions {
    /// The node to lose. Without one, each node is lost in turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<Reference>,
    /// Leaves each VM's `feasible` and `rejected` empty.
    pub brief: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PlannedMove {
    pub kind: Kind,
    pub id: Id,
    pub name: Name,
    /// It is left out for the project `default`.
    #[serde(default, skip_serializing_if = "ProjectName::is_default")]
    pub project: ProjectName,
    pub from: Name,
    /// `None` if it cannot move.
    pub to: Option<Name>,
    /// Why it cannot move.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

/// A move that is under way. The amounts are bytes, and zero until the copy begins.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Transit {
    pub to: Name,
    pub done: u64,
    pub total: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct DrainView {
    /// The VMs and volumes that have yet to leave, or to stop.
    pub left: Vec<Id>,
    /// Nothing is left, and nothing is on its way to or from the node.
    pub done: bool,
    /// Why it has ended early.
    pub failure: Option<String>,
}

/// What would become of a VM if its node died now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Failover {
    pub possible: bool,
    /// When and where it would restart, or why it would not.
    pub message: String,
}
