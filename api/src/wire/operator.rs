//! What operators send, and what they get back.

use hostler_model::resource::Kind;
use hostler_model::value::{Id, Name, Reference, Secret};
use serde::{Deserialize, Serialize};

use super::View;

/// The query of `POST /v1/requests`, whose body is a request file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ApplyOptions {
    /// Deletes what a request owns and no longer lists.
    pub prune: bool,
    /// See [`super::Erasure`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub erase: Option<String>,
}

/// `POST /v1/deletions`: all of its targets, or none.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Deletion {
    pub targets: Vec<Target>,
    #[serde(default)]
    pub erase: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Target {
    /// One resource, which must exist.
    Resource { kind: Kind, name: Reference },
    /// All that a request owns.
    Request { id: Name },
    /// What a file lists. Those that are gone, or that another request owns, are left alone.
    Listed { request: Name, resources: Vec<(Kind, Reference)> },
}

/// The query of `DELETE /v1/nodes/{name}`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RemovalOptions {
    /// Forgets the node's VMs and file volumes too.
    pub force: bool,
}

/// What an apply or a deletion did. It is stored before it is sent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub changes: Vec<Change>,
    /// Why each request that was accepted, but not placed, is waiting.
    pub waiting: Vec<String>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub kind: Kind,
    /// `None` for what was to be deleted and did not exist.
    pub id: Option<Id>,
    pub name: Name,
    pub action: Action,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Created,
    Updated,
    Unchanged,
    /// Another request owns it, and this one restates it.
    Reused,
    Deleted,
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
            Self::Absent => "absent",
        }
    }
}

/// `POST /v1/progress`: answers once the cluster differs from the `version` seen last, or after a while.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProgressQuery {
    pub ids: Vec<Id>,
    pub seen: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    pub version: u64,
    /// Those of the ids that exist.
    pub resources: Vec<View>,
}

/// `POST /v1/tokens`.
#[derive(Clone, Debug, Serialize, Deserialize)]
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IssuedToken {
    /// Shown this once: the scheduler keeps only a hash of its secret.
    pub token: Secret,
    #[serde(flatten)]
    pub view: TokenView,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenView {
    pub id: String,
    /// `Active`, `Used` or `Expired`.
    pub phase: String,
    pub uses_left: Option<u32>,
    /// RFC 3339, by the scheduler's clock.
    pub expires_at: Option<String>,
    pub description: String,
}
