//! The record of a user, with all that it signs in with.

use hostler_api::tls::Fingerprint;
use hostler_api::wire::Role;
use hostler_model::value::{Name, ProjectName, Secret};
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<Fingerprint>,
    pub created_at: Timestamp,
    pub expires_at: Timestamp,
    /// The user comes from a restored backup and may have been revoked since, or is the provider's and has been revoked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_suspended: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tokens: Vec<ApiToken>,
    /// Argon2, in the PHC string format.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password_hash: Option<Secret>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub invitation: Option<Ticket>,
    /// Oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sessions: Vec<Ticket>,
    /// A hash of the OpenID provider's issuer and of its subject for the user. Such a user signs in by no other means.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provider_identity: Option<Fingerprint>,
}

impl User {
    /// A user who has nothing to sign in with yet.
    pub fn new(
        name: Name,
        role: Role,
        project: Option<ProjectName>,
        life: std::ops::Range<Timestamp>,
    ) -> Self {
        Self {
            name,
            role,
            project,
            key: None,
            created_at: life.start,
            expires_at: life.end,
            is_suspended: false,
            tokens: Vec::new(),
            password_hash: None,
            invitation: None,
            sessions: Vec::new(),
            provider_identity: None,
        }
    }
}

/// An invitation or a session.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    pub id: String,
    pub secret_hash: Fingerprint,
    pub expires_at: Timestamp,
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
