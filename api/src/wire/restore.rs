//! How the last restore stands.

use hostler_model::value::Name;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RestoreView {
    pub backup_taken_at: String,
    pub restored_at: String,
    /// The restore has taken in what the nodes hold. Until it has, the cluster takes no change.
    pub settled: bool,
    /// The nodes that have not said what they hold.
    pub awaited: Vec<Name>,
    pub differences: Vec<Difference>,
    /// How many more there are than are listed.
    pub unlisted: usize,
}

/// A way in which the cluster is not as the backup had it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    /// The object, as `kind/name`.
    pub object: String,
    /// `found`, `gone`, `moved`, `changed` or `doubted`.
    pub change: String,
    pub detail: String,
}
