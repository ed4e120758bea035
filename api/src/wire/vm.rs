//! What is done to one VM: its power, and its snapshots.

use hostler_model::value::Name;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Phase;

/// `POST /v1/vms/{name}/power`. It sets the VM's `status`, as applying its request again also would.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PowerChange {
    pub action: Switch,
    /// Ends the guest at once, in place of pressing its power button.
    #[serde(default)]
    pub force: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Switch {
    Start,
    Stop,
    Restart,
}

/// `POST /v1/vms/{name}/snapshots`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewSnapshot {
    /// The default is the time.
    pub name: Option<Name>,
    pub description: String,
}

/// The query of a revert.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RevertOptions {
    /// Agrees to losing what was written since, as for a deletion.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub erase: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SnapshotView {
    pub name: Name,
    /// `Creating`, `Ready`, `Failed` or `Deleting`.
    pub phase: Phase,
    /// Why the last work on it failed.
    pub message: String,
    pub created_at: String,
    pub description: String,
    pub volumes: Vec<Name>,
}
