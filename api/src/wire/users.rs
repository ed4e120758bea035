//! People and scripts, and what each may do.

use hostler_model::problem::{Invalid, quote, suggest};
use hostler_model::value::{Name, ProjectName, Secret, fold};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Each role may do all that the roles before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Viewer,
    /// It may also open consoles, and switch the power of VMs.
    Console,
    Operator,
    Admin,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Viewer => "viewer",
            Self::Console => "console",
            Self::Operator => "operator",
            Self::Admin => "admin",
        }
    }
}

impl std::str::FromStr for Role {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let roles = [Self::Admin, Self::Operator, Self::Console, Self::Viewer];
        let unknown =
            || Invalid(format!("unknown role {}; {}", quote(text), suggest(text, &roles.map(Self::as_str))));
        roles.into_iter().find(|role| role.as_str() == fold(text)).ok_or_else(unknown)
    }
}

/// `POST /v1/users`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewUser {
    pub name: Name,
    pub role: Role,
    /// Confines the user to this project.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<ProjectName>,
    /// In PEM. Only its public key is used, and the private one never leaves the caller.
    pub signing_request: String,
    /// The default, and the most, is ten years.
    #[serde(default)]
    pub ttl_seconds: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UserView {
    pub name: Name,
    pub role: Role,
    /// The project that the user is confined to.
    #[serde(default)]
    pub project: Option<ProjectName>,
    pub created_at: String,
    pub expires_at: String,
    /// The user is kept out until an admin confirms it. A restore does that, and so does revoking a provider's user.
    #[serde(default)]
    pub suspended: bool,
    #[serde(default)]
    pub signs_in_with: Vec<Means>,
}

/// What a user proves who they are with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Means {
    Certificate,
    Password,
    /// An invitation that has not been used and has not expired.
    Invitation,
    /// The OpenID provider.
    Provider,
}

impl Means {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Certificate => "certificate",
            Self::Password => "password",
            Self::Invitation => "invitation",
            Self::Provider => "provider",
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct IssuedUser {
    pub certificate: String,
    pub ca: String,
    /// Where the scheduler says that it can be reached.
    pub servers: Vec<String>,
    #[serde(flatten)]
    pub view: UserView,
}

/// `POST /v1/api-tokens`. A token acts as its user, in the header `Authorization: Bearer`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewApiToken {
    pub user: Name,
    /// The default is 90 days. A token never outlasts its user's certificate.
    #[serde(default)]
    pub ttl_seconds: Option<u64>,
    #[serde(default)]
    pub description: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ApiTokenView {
    pub id: String,
    pub user: Name,
    /// Both times are in RFC 3339, by the scheduler's clock.
    pub created_at: String,
    pub expires_at: String,
    pub expired: bool,
    pub description: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct IssuedApiToken {
    /// Shown this once: the scheduler keeps only a hash of its secret.
    pub token: Secret,
    /// The project that its user is confined to.
    pub project: Option<ProjectName>,
    pub ca: String,
    /// Where the scheduler says that it can be reached.
    pub servers: Vec<String>,
    #[serde(flatten)]
    pub view: ApiTokenView,
}

impl IssuedApiToken {
    /// A token is written `hostlerapi1.<id>.<secret>`.
    pub const PREFIX: &str = "hostlerapi1.";
}

/// `GET /v1/whoami`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CallerView {
    pub name: String,
    pub role: Role,
    /// The project that the caller is confined to.
    pub project: Option<ProjectName>,
    /// The scheduler's release.
    pub version: String,
}

/// The project that a call is about. Every route that needs a role takes this in its query.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Scope {
    /// The default is the project that the caller is confined to, or else `default`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<ProjectName>,
    /// Makes a list cover every project that the caller may see.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub all_projects: bool,
}

impl Scope {
    pub const KEYS: [&str; 2] = ["project", "all_projects"];
}
