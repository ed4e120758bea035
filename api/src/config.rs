//! How to reach a cluster, and who to be there.

use std::{fmt, net::Ipv6Addr, path::Path, path::PathBuf, str::FromStr};

use hostler_model::problem::{Invalid, quote};
use hostler_model::value::Secret;
use serde::{Deserialize, Serialize};

use crate::durable::{self, FileError};

pub const DEFAULT_PORT: u16 = 7443;
/// The client configuration that the scheduler writes into its state folder, for root on its host.
pub const ADMIN_CONFIG: &str = "admin.toml";
/// What the scheduler writes into its state folder for the web console's service.
pub const CONSOLE_CONFIG: &str = "web.toml";

/// Where a scheduler listens: `HOST[:PORT]` or `unix:PATH`. Both speak TLS.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Address {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

impl FromStr for Address {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim();
        if let Some(path) = text.strip_prefix("unix:") {
            return Ok(Self::Unix(path.into()));
        }
        let bare = text.strip_prefix("https://").unwrap_or(text).trim_end_matches('/');
        let (host, port) = match bare.rsplit_once(':') {
            Some((host, port)) if !bare.ends_with(']') && bare.parse::<Ipv6Addr>().is_err() => {
                (host, port.parse().ok())
            }
            _ => (bare, Some(DEFAULT_PORT)),
        };
        let host = host.trim_start_matches('[').trim_end_matches(']').to_ascii_lowercase();
        let is_name =
            !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        match port {
            Some(port) if is_name || host.parse::<Ipv6Addr>().is_ok() => Ok(Self::Tcp { host, port }),
            _ => Err(Invalid(format!("{} is not an address; write `HOST:PORT`", quote(text)))),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

impl TryFrom<String> for Address {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

/// A client's or a node's credentials, with everything in PEM.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientConfig {
    /// The schedulers' addresses, which are tried in order.
    pub servers: Vec<Address>,
    pub ca: String,
    pub certificate: String,
    pub key: Secret,
}

impl ClientConfig {
    pub fn load(path: &Path) -> Result<Option<Self>, FileError> {
        durable::read_toml(path)
    }

    pub fn to_toml(&self) -> Result<String, toml::ser::Error> {
        toml::to_string_pretty(self)
    }

    pub fn save(&self, path: &Path) -> Result<(), FileError> {
        durable::write_toml(path, self, 0o600)
    }
}

/// What the web console's service needs, with everything in PEM. Nothing in it gives any right in the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConsoleConfig {
    pub servers: Vec<Address>,
    /// The host names and addresses that the certificate is good for.
    pub names: Vec<String>,
    pub ca: String,
    /// It is good for a server only.
    pub certificate: String,
    pub key: Secret,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_read_as_people_write_them() {
        for (typed, meant) in [
            ("hv1", "hv1:7443"),
            ("https://HV1.example.com:8443/", "hv1.example.com:8443"),
            ("fd00::1", "[fd00::1]:7443"),
            ("[fd00::1]:1", "[fd00::1]:1"),
            ("unix:/run/a b", "unix:/run/a b"),
        ] {
            assert_eq!(typed.parse::<Address>().unwrap().to_string(), meant);
        }
        for typed in ["", "hv1:http", "a/b", "a@b:1", "hv1:70000"] {
            assert!(typed.parse::<Address>().is_err(), "{typed}");
        }
    }
}
