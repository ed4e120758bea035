//! What has happened, and who did it.

use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The query of `GET /v1/events`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EventOptions {
    /// Lists only the events about this object, such as `vm/web`, or about any of a kind, such as `vm`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
    /// Lists only the events with a higher number.
    pub after: u64,
    /// How many numbers a page holds: 500 by default, and at most 5,000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<NonZeroU32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct EventView {
    /// The number rises with each command. What one command did to several objects has one number.
    pub number: u64,
    /// RFC 3339, by the scheduler's clock.
    pub time: String,
    /// A user's name, `node/NAME`, `token/ID` or `scheduler`.
    pub actor: String,
    pub action: String,
    /// Such as `vm/web`.
    pub object: String,
    /// The object's project. It is left out for what belongs to the cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<hostler_model::value::ProjectName>,
    pub message: String,
}
