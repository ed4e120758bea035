//! What guests and image downloads are kept away from, and what an admin has opened to them.
//!
//! A NAT guest and a download both speak with their node's address, which is all that an NFS export checks.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::kinds::HostPort;
use crate::problem::quote;

/// The port mapper and `mountd`, through which NFS 3 reaches the same files.
pub const NFS_HELPER_PORTS: [u16; 2] = [111, 20048];

/// The cluster's own hosts. A host is an address, or a name that each node resolves.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Perimeter {
    /// The address that each node is reached at.
    pub nodes: BTreeSet<IpAddr>,
    /// The other addresses of nodes and schedulers.
    pub other_addresses: BTreeSet<IpAddr>,
    /// The hosts of the schedulers and of etcd.
    pub control_plane: BTreeSet<String>,
    /// Each share's server, with its NFS port.
    pub share_servers: BTreeSet<(String, u16)>,
    /// The ports of nodes that lead to guests.
    pub forwards: BTreeSet<(IpAddr, HostPort)>,
    pub access: Access,
}

/// `[access]` in `scheduler.toml`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Access {
    /// What NAT guests may reach of that which is closed to them.
    pub nat_guests: Vec<Opening>,
    /// The closed addresses that image downloads may reach all the same.
    pub downloads: Vec<Opening>,
    /// If there are any, an image's URL has to begin with one of them.
    pub image_sources: Vec<ImageSource>,
}

impl Access {
    /// The error continues the sentence "the URL …".
    pub fn check_source(&self, url: &str) -> Result<(), String> {
        let is_listed = |url: Url| self.image_sources.iter().any(|source| source.covers(&url));
        if self.image_sources.is_empty() || Url::parse(url).is_ok_and(is_listed) {
            return Ok(());
        }
        Err("is from none of the allowed sources; an admin can add it to `access.image_sources` in scheduler.toml".to_owned())
    }
}

/// An address or a subnet, with one port or with all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Opening {
    pub addresses: IpNet,
    pub port: Option<u16>,
}

impl Opening {
    pub fn admits(&self, target: SocketAddr) -> bool {
        self.addresses.contains(&target.ip().to_canonical())
            && self.port.is_none_or(|port| port == target.port())
    }
}

impl TryFrom<String> for Opening {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let addresses = |text: &str| {
            let text = text.trim_start_matches('[').trim_end_matches(']');
            text.parse::<IpNet>()
                .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
                .ok()
                .map(|net| net.trunc())
        };
        let with_port = || {
            let (host, port) = text.trim().rsplit_once(':')?;
            Some(Self {
                addresses: addresses(host)?,
                port: Some(port.parse().ok().filter(|port| *port > 0)?),
            })
        };
        addresses(text.trim()).map(|addresses| Self { addresses, port: None }).or_else(with_port).ok_or_else(
            || {
                format!(
                    "{} is no address; write one as \"192.0.2.5\", \"192.0.2.5:8080\" or \"192.0.2.0/24\"",
                    quote(&text)
                )
            },
        )
    }
}

impl From<Opening> for String {
    fn from(Opening { addresses, port }: Opening) -> Self {
        match (addresses, port) {
            (_, None) => addresses.to_string(),
            (IpNet::V4(_), Some(port)) => format!("{addresses}:{port}"),
            (IpNet::V6(_), Some(port)) => format!("[{addresses}]:{port}"),
        }
    }
}

/// A server, or a folder on one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ImageSource(Url);

impl ImageSource {
    fn covers(&self, url: &Url) -> bool {
        // Some servers take an escaped slash for a real one, and would then follow `..` out of the folder.
        let hides_a_slash =
            ["%2f", "%5c"].iter().any(|slash| url.path().to_ascii_lowercase().contains(slash));
        let folder = self.0.path().trim_end_matches('/');
        let is_inside =
            url.path().strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        url.origin() == self.0.origin() && is_inside && (folder.is_empty() || !hides_a_slash)
    }
}

impl TryFrom<String> for ImageSource {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.map(Self).ok_or_else(|| {
            format!("{} is no URL; write one as \"https://cloud.debian.org/images/\"", quote(&text))
        })
    }
}

impl From<ImageSource> for String {
    fn from(source: ImageSource) -> Self {
        source.to_string()
    }
}

impl fmt::Display for ImageSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_opening_is_an_address_or_a_subnet_with_or_without_a_port() {
        for (text, target, admits) in [
            ("192.0.2.5", "192.0.2.5:22", true),
            ("192.0.2.5:80", "192.0.2.5:22", false),
            (" 192.0.2.9/24:80", "192.0.2.5:80", true),
            ("192.0.2.0/24", "[::ffff:192.0.2.5]:80", true),
            ("[fd00::1]:80", "[fd00::1]:80", true),
            ("fd00::1", "[fd00::2]:80", false),
        ] {
            let opening = Opening::try_from(text.to_owned()).unwrap();
            assert_eq!(opening.admits(target.parse().unwrap()), admits, "{text}");
            assert_eq!(Opening::try_from(String::from(opening)), Ok(opening));
        }
        for text in ["nas", "192.0.2.5:0", "192.0.2.5:http", ""] {
            assert!(Opening::try_from(text.to_owned()).is_err(), "{text}");
        }
    }

    #[test]
    fn a_source_covers_only_its_own_server_and_folder() {
        let source = "https://images.example/linux".to_owned().try_into().unwrap();
        let access = Access { image_sources: vec![source], ..Access::default() };
        for (url, is_allowed) in [
            ("https://IMAGES.example:443/linux/a.qcow2", true),
            ("https://images.example/linux-private/a.qcow2", false),
            ("https://images.example/linux/../a.qcow2", false),
            ("https://images.example/linux/..%2Fa.qcow2", false),
            ("https://images.example.other.example/linux/a.qcow2", false),
            ("https://images.example@other.example/linux/a.qcow2", false),
            ("http://images.example/linux/a.qcow2", false),
        ] {
            assert_eq!(access.check_source(url).is_ok(), is_allowed, "{url}");
        }
    }
}
