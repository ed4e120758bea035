//! Signing in with a password or through an OpenID provider, as people do at the web console.

use hostler_model::value::{Name, ProjectName, Secret};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Role, UserView};

/// `POST /v1/invitations`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewInvitation {
    pub user: Name,
    /// Creates the user. One that exists must have this role and this project already.
    #[serde(default)]
    pub role: Option<Role>,
    /// Confines the user to this project.
    #[serde(default)]
    pub project: Option<ProjectName>,
    /// The default is three days.
    #[serde(default)]
    pub ttl_seconds: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct IssuedInvitation {
    /// It leads to the web console, and sets the user's password once. Its fragment is the invitation's secret.
    pub link: Secret,
    pub expires_at: String,
    pub user: UserView,
}

/// `GET /v1/sign-in`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SignInMethods {
    /// Where people open the web console.
    pub console_url: String,
    /// What the OpenID provider is called, if there is one.
    pub provider: Option<String>,
}

/// `POST /v1/provider-redirects`. The browser keeps `state` and `verifier` until the provider has sent it back.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ProviderRedirect {
    pub url: String,
    pub state: String,
    pub verifier: Secret,
}

/// `POST /v1/sessions`. Setting a password ends the user's other sessions.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "method", rename_all = "snake_case", deny_unknown_fields)]
pub enum SignIn {
    Password {
        user: String,
        password: Secret,
        #[serde(default)]
        new_password: Option<Secret>,
    },
    Invitation {
        invitation: Secret,
        new_password: Secret,
    },
    /// `code` is what the OpenID provider has sent the browser back with.
    Provider {
        code: Secret,
        verifier: Secret,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct IssuedSession {
    /// It is used as an API token is.
    pub token: Secret,
    pub user: Name,
}

impl IssuedSession {
    /// A token is written `hostlersession1.<id>.<secret>`.
    pub const PREFIX: &str = "hostlersession1.";
    pub const SECONDS: u64 = 12 * 60 * 60;
}
