//! A stream of changes to what `get` shows.

use hostler_model::value::Name;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::View;

/// The query of `GET /v1/watch`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WatchOptions {
    /// Such as `vms,volumes`. The default is every kind, with nodes and requests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kinds: Option<String>,
    /// A label selector, as `-l` spells it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// Watches only what has this name or id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<Name>,
    /// Leaves out what exists already.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub changes_only: bool,
}

/// One line of a watch. After the stream has ended, a client begins again, and forgets what it is not sent anew.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "event", content = "object", rename_all = "snake_case")]
pub enum WatchEvent {
    /// It exists, and is now like this.
    Changed(Box<View>),
    /// It has gone, or is no longer selected. This is how it was last.
    Deleted(Box<View>),
    /// All that existed has been sent.
    Synced,
    /// Nothing has changed for 15 seconds.
    Alive,
}
