//! The record of a request.

use std::fmt;

use hostler_model::kinds::Kind;
use hostler_model::placement::Annotations;
use hostler_model::value::{Name, ProjectName};
use serde::{Deserialize, Serialize};

use crate::clock::Timestamp;

/// A request's name is unique within its project. It prints as the name alone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RequestId {
    #[serde(default, skip_serializing_if = "ProjectName::is_default")]
    pub project: ProjectName,
    #[serde(rename = "id")]
    pub name: Name,
}

impl RequestId {
    pub fn new(project: &ProjectName, name: &Name) -> Self {
        Self { project: project.clone(), name: name.clone() }
    }

    /// The request that is meant by a file which is applied in `project`. One that states only what belongs to the
    /// cluster is the project `default`'s, in whichever project it is applied.
    pub fn of_stated(
        project: &ProjectName,
        name: &Name,
        kinds: impl Iterator<Item = Kind>,
        has_nodes: bool,
    ) -> Self {
        let mut kinds = kinds.peekable();
        let is_of_cluster = (has_nodes || kinds.peek().is_some()) && kinds.all(Kind::is_of_cluster);
        Self::new(if is_of_cluster { ProjectName::DEFAULT } else { project }, name)
    }

    pub fn of(project: &ProjectName, request: &hostler_model::request::Request) -> Self {
        let kinds = request.resources.iter().map(|stated| stated.kind());
        Self::of_stated(project, &request.id, kinds, !request.nodes.is_empty())
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}

/// A request exists for as long as it owns a resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    #[serde(flatten)]
    pub id: RequestId,
    pub annotations: Annotations,
    pub created_at: Timestamp,
    /// At least the revision that created it. Waiting requests are retried in this order.
    pub arrival: u64,
    /// Why it is not placed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting: Option<String>,
}
