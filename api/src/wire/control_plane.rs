//! The schedulers that run on nodes: how an admin changes and sees them, and what passes between them and the leader.

use hostler_model::value::{Id, Name, Reference};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::membership::Membership;

/// `POST /v1/promotions` and `POST /v1/demotions`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChosenNodes {
    pub nodes: Vec<Reference>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SchedulerState {
    /// It is the cluster's one scheduler.
    Only,
    Joining,
    Leader,
    Standby,
    /// Its scheduler or its etcd does not answer.
    Down,
    Leaving,
}

impl std::fmt::Display for SchedulerState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}

/// The scheduler on a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SchedulerView {
    pub node: Name,
    pub state: SchedulerState,
    /// Without this host, no change could be made and no VM would fail over.
    pub is_vital: bool,
    /// What it waits for, or what is wrong with it.
    pub message: String,
}

impl SchedulerView {
    /// Whether the control plane survives the loss of its host, as a sentence without its full stop.
    pub fn outlook(&self) -> String {
        let verb = if self.is_vital { "does not survive" } else { "survives" };
        format!("the control plane {verb} the loss of {}", self.node)
    }
}

/// `GET /v1/control-plane`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ControlPlaneView {
    /// No promotion or demotion is under way.
    pub settled: bool,
    /// It leaves out schedulers on hosts that are no nodes, and those that share an etcd of the operator's own.
    pub schedulers: Vec<SchedulerView>,
    /// What a client's configuration should list.
    pub servers: Vec<String>,
}

/// `POST /v1/nodes/{id}/membership`: how the last order has gone. It is answered with the next.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemberReport {
    /// The promotion that the order was about.
    pub tenure: Option<Id>,
    pub fault: Option<String>,
    /// The web console's service is enabled on the host.
    pub runs_console: bool,
    /// The host's scheduler has been started with settings that are not the cluster's yet.
    pub edited_settings: Option<SettingsEdit>,
}

/// Two texts of `scheduler.toml`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SettingsEdit {
    pub from: String,
    pub to: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MemberOrder {
    /// Clear away any earlier membership, and check that the host can be a member.
    Prepare {
        tenure: Id,
    },
    Run(Box<Membership>),
    /// The node is no member.
    Leave,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MemberReply {
    pub order: MemberOrder,
    /// A promotion or a demotion is under way, so the node should ask again soon.
    pub is_changing: bool,
}
