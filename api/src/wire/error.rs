//! Why the scheduler refused.

use hostler_model::problem::Problem;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ErrorCode {
    /// The input is wrong, in itself or for this cluster.
    Invalid,
    TooLarge,
    /// The input is sound, but the cluster's present state does not allow it.
    Refused,
    /// It would erase data; see [`ApiError::erasure`].
    NeedsConsent,
    NotFound,
    Unauthenticated,
    /// The caller's certificate has run out. A node can still renew it.
    Expired,
    Forbidden,
    MethodNotAllowed,
    /// The caller has to pause.
    TooMany,
    /// Nothing was changed, and trying again may work.
    Unavailable,
    /// Nothing was changed, since this scheduler does not lead. Another may; see [`ApiError::servers`].
    NotLeader,
    /// The store has not answered, so the change may or may not have been made.
    Unsure,
    /// The scheduler has been restored, and asks the node what it holds.
    NeedsHoldings,
    /// Another host has the same key, and the scheduler takes that one for the node.
    SecondHost,
    #[serde(other)]
    Other,
}

impl ErrorCode {
    pub fn http_status(self) -> u16 {
        match self {
            Self::Invalid => 422,
            Self::TooLarge => 413,
            Self::Refused | Self::NeedsConsent | Self::NeedsHoldings | Self::SecondHost => 409,
            Self::NotFound => 404,
            Self::Unauthenticated | Self::Expired => 401,
            Self::Forbidden => 403,
            Self::MethodNotAllowed => 405,
            Self::TooMany => 429,
            Self::Unavailable | Self::NotLeader => 503,
            Self::Unsure => 504,
            Self::Other => 500,
        }
    }
}

/// The body of every refusal, sent as `application/problem+json`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error, JsonSchema)]
#[error("{detail}")]
pub struct ApiError {
    pub code: ErrorCode,
    pub detail: String,
    /// Each fault of the input, with its position.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Problem>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub erasure: Option<Box<Erasure>>,
    /// With `not-leader`, the addresses of all schedulers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub servers: Vec<String>,
}

/// The data that an operation would erase.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Erasure {
    /// Each volume's name and size.
    pub volumes: Vec<String>,
    /// Sent back as `erase`, it agrees to these volumes and no others.
    pub consent: String,
}

impl Erasure {
    /// The value of `erase` that agrees to whatever the operation erases.
    pub const ANY: &str = "yes";
}

impl ApiError {
    pub fn new(code: ErrorCode, detail: impl std::fmt::Display) -> Self {
        Self { code, detail: detail.to_string(), problems: Vec::new(), erasure: None, servers: Vec::new() }
    }

    pub fn with_problems(code: ErrorCode, problems: Vec<Problem>) -> Self {
        let detail = problems.first().map(|problem| problem.message.clone()).unwrap_or_default();
        Self { problems, ..Self::new(code, detail) }
    }
}
