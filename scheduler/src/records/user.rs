//! The record of a user, with its API tokens.

use hostler_api::tls::Fingerprint;
use hostler_api::wire::Role;
use hostler_model::value::{Name, ProjectName};
use serde::{Deserialize, Serialize};

use super::Records;
use crate::clock::Timestamp;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub name: Name,
    pub role: Role,
    /// The project that the user is confined to, which is never `default`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<ProjectName>,
    /// Only a certificate for this public key speaks for the user.
    pub key: Fingerprint,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    /// The user comes from a restored backup, and may have been revoked since that was taken.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_suspended: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tokens: Vec<ApiToken>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApiToken {
    pub id: String,
    pub secret_hash: Fingerprint,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    pub description: String,
}

impl Records {
    /// Every API token, after its user.
    pub fn api_tokens(&self) -> impl Iterator<Item = (&User, &ApiToken)> {
        self.users().flat_map(|user| user.tokens.iter().map(move |token| (user, token)))
    }
}
