//! People and scripts, and what each may do.

use hostler_model::problem::{Invalid, quote, suggest};
use hostler_model::value::{Name, fold};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Each role may do all that the roles before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Viewer,
    Operator,
    Admin,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Viewer => "viewer",
            Self::Operator => "operator",
            Self::Admin => "admin",
        }
    }
}

impl std::str::FromStr for Role {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let roles = [Self::Admin, Self::Operator, Self::Viewer];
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
    pub created_at: String,
    pub expires_at: String,
    /// A restore has brought the user back, and no admin has confirmed that yet.
    #[serde(default)]
    pub suspended: bool,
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
