//! The trash, which holds deleted volumes for a while.

use hostler_model::value::{ByteSize, Name, ProjectName};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An item of `GET /v1/trash`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct TrashView {
    /// It tells this volume from others that have had its name.
    pub id: String,
    pub name: Name,
    #[serde(default)]
    pub project: ProjectName,
    pub size: ByteSize,
    /// Where a file volume is.
    pub node: Option<Name>,
    pub share: Option<Name>,
    pub request: Name,
    /// Both times are in RFC 3339, by the scheduler's clock.
    pub deleted_at: String,
    /// It is erased sooner if its room is needed.
    pub expires_at: String,
    /// It is being erased, and cannot come back any more.
    pub erasing: bool,
}

/// `POST /v1/undeletions`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Undeletion {
    /// A name, which means the last volume that had it, or an `id` from the trash.
    pub volume: Name,
    /// Brings it back under this name, in a request of that name.
    #[serde(default, rename = "as")]
    pub new_name: Option<Name>,
}
