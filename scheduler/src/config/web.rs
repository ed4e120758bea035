//! The settings under `web`: the web console's service, and how people sign in to it. That service reads them too.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use hostler_api::Address;
use hostler_api::wire::Role;
use hostler_model::value::ProjectName;
use serde::{Deserialize, Serialize};
use url::Url;

const PORT: u16 = 7446;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WebConfig {
    pub listen: SocketAddr,
    /// Where people open the console. The default is the first advertised host, at the port of `listen`.
    pub url: Option<Url>,
    /// Files in PEM. The default is a certificate from the cluster's authority.
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub oidc: Option<OidcConfig>,
}

impl Default for WebConfig {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::UNSPECIFIED, PORT).into(),
            url: None,
            certificate: None,
            key: None,
            oidc: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OidcConfig {
    /// Just as the provider's tokens state it, so it is not normalized.
    pub issuer: String,
    pub client_id: String,
    /// A public client has no secret.
    pub client_secret_file: Option<PathBuf>,
    /// What the button on the sign-in page calls the provider.
    pub name: String,
    /// The default is `profile`, and `groups` if the provider has that. Some refuse a scope that they lack.
    pub scopes: Option<Vec<String>>,
    pub name_claim: String,
    pub groups_claim: String,
    /// The first that names one of a person's groups counts.
    pub groups: Vec<GroupRule>,
}

impl Default for OidcConfig {
    fn default() -> Self {
        Self {
            issuer: String::new(),
            client_id: String::new(),
            client_secret_file: None,
            name: "single sign-on".to_owned(),
            scopes: None,
            name_claim: "preferred_username".to_owned(),
            groups_claim: "groups".to_owned(),
            groups: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GroupRule {
    pub group: String,
    pub role: Role,
    pub project: Option<ProjectName>,
}

fn host_of(url: &Url) -> Option<&str> {
    url.host_str().map(|host| host.trim_matches(['[', ']']))
}

fn hosts(addresses: &[Address]) -> impl Iterator<Item = &str> {
    addresses
        .iter()
        .filter_map(|own| if let Address::Tcp { host, .. } = own { Some(host.as_str()) } else { None })
}

impl WebConfig {
    pub(super) fn check(&self) -> Result<(), &'static str> {
        let is_origin = |url: &Url| {
            url.scheme() == "https" && format!("{}/", url.origin().ascii_serialization()) == url.as_str()
        };
        if !self.url.iter().all(is_origin) {
            return Err("`web.url` is of the form \"https://HOST[:PORT]\", with no path");
        }
        if self.certificate.is_some() != self.key.is_some() {
            return Err("`web.certificate` and `web.key` go together");
        }
        let Some(oidc) = &self.oidc else { return Ok(()) };
        let is_loopback =
            |host: &str| host == "localhost" || host.parse::<IpAddr>().is_ok_and(|own| own.is_loopback());
        let is_private = |url: Url| {
            url.scheme() == "https" || (url.scheme() == "http" && host_of(&url).is_some_and(is_loopback))
        };
        let is_misconfined = |rule: &GroupRule| {
            rule.project.as_ref().is_some_and(|own| own.is_default() || rule.role == Role::Admin)
        };
        Err(if !oidc.issuer.parse().is_ok_and(is_private) {
            "`web.oidc.issuer` is the provider's address, which begins with \"https://\""
        } else if oidc.client_id.is_empty() {
            "`web.oidc` needs the `client_id` that the provider has given Hostler"
        } else if self.url.is_none() {
            "`web.oidc` needs `web.url`, which is where the provider sends people back to"
        } else if oidc.groups.is_empty() {
            "`web.oidc.groups` is empty, so nobody could sign in; list `{group = \"NAME\", role = \"ROLE\"}`"
        } else if oidc.groups.iter().any(is_misconfined) {
            "a rule of `web.oidc.groups` can confine no admin, and nobody to the project `default`"
        } else {
            return Ok(());
        })
    }

    /// Without a slash at the end. `advertise` is where the scheduler says that it can be reached.
    pub(crate) fn console_url(&self, advertise: &[Address]) -> String {
        if let Some(url) = &self.url {
            return url.origin().ascii_serialization();
        }
        let bound = Some(self.listen.ip()).filter(|own| !own.is_unspecified()).map(|own| own.to_string());
        let host = bound.unwrap_or_else(|| hosts(advertise).next().unwrap_or("localhost").to_owned());
        format!("https://{}", Address::Tcp { host, port: self.listen.port() })
    }

    /// The host names and addresses that people may open the console under.
    pub(crate) fn names(&self, advertise: &[Address], own_name: &str) -> Vec<String> {
        let bound = self.listen.ip().to_string();
        let fixed = [own_name, "localhost", "127.0.0.1"]
            .into_iter()
            .chain((!self.listen.ip().is_unspecified()).then_some(&*bound));
        let all = self
            .url
            .iter()
            .filter_map(host_of)
            .chain(hosts(advertise))
            .chain(fixed)
            .map(str::to_ascii_lowercase);
        // A certificate for the scheduler's own name would let the console pose as the scheduler.
        let usable = all.filter(|name| {
            !name.is_empty()
                && name.is_ascii()
                && !name.contains('*')
                && name != hostler_api::tls::SERVER_NAME
        });
        usable.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }
}
