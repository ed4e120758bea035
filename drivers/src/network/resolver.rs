//! How the host resolves names, so that its NAT guests can do the same.

use std::net::{IpAddr, Ipv4Addr};

use hostler_model::value::Family;
use resolv_conf::{Config, ScopedIp};

const SETTINGS: &str = "/etc/resolv.conf";
/// The stub of systemd-resolved hears nothing but the loopback link. This file lists the servers behind it.
const BEHIND_THE_STUB: &str = "/run/systemd/resolve/resolv.conf";
const STUBS: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(127, 0, 0, 53)), IpAddr::V4(Ipv4Addr::new(127, 0, 0, 54))];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resolver {
    /// The name servers, in the order that they are tried.
    pub servers: Vec<IpAddr>,
    pub search: Vec<String>,
}

impl Resolver {
    pub fn of_host() -> Self {
        let read = |path| std::fs::read(path).unwrap_or_default();
        Self::from_files(&read(SETTINGS), &read(BEHIND_THE_STUB))
    }

    pub(super) fn first(&self, family: Family) -> Option<IpAddr> {
        family.first_of(&self.servers)
    }

    fn from_files(settings: &[u8], behind_the_stub: &[u8]) -> Self {
        let servers_in = |config: &Config| {
            // The kernel passes no query on to IPv6's loopback, or to an address on another link.
            let usable = |server: &ScopedIp| match *server {
                ScopedIp::V4(address) => Some(IpAddr::V4(address)),
                ScopedIp::V6(address, _) => {
                    (!address.is_loopback() && !address.is_unicast_link_local()).then_some(address.into())
                }
            };
            config
                .nameservers
                .iter()
                .filter_map(usable)
                .filter(|server| !server.is_unspecified())
                .collect::<Vec<_>>()
        };
        let own = Config::parse_with_errors(settings).0;
        let upstream = servers_in(&Config::parse_with_errors(behind_the_stub).0);
        let servers = match servers_in(&own) {
            servers if servers.first().is_some_and(|first| STUBS.contains(first)) && !upstream.is_empty() => {
                upstream
            }
            // The C library does the same.
            servers if servers.is_empty() => vec![Ipv4Addr::LOCALHOST.into()],
            servers => servers,
        };
        Self {
            servers,
            search: own.get_last_search_or_domain().filter(|domain| *domain != ".").cloned().collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guests_get_the_servers_that_the_host_would_ask() {
        let upstream = "nameserver fd00::1\nnameserver 192.0.2.53\n";
        for (settings, behind_the_stub, expected) in [
            (
                "nameserver 192.0.2.1\noptions unheard-of\nnameserver 192.0.2.2",
                upstream,
                "[192.0.2.1, 192.0.2.2] []",
            ),
            ("nameserver 127.0.0.53\nsearch . lan", upstream, "[fd00::1, 192.0.2.53] [\"lan\"]"),
            ("nameserver 127.0.0.53", "", "[127.0.0.53] []"),
            ("", "", "[127.0.0.1] []"),
        ] {
            let Resolver { servers, search } =
                Resolver::from_files(settings.as_bytes(), behind_the_stub.as_bytes());
            assert_eq!(format!("{servers:?} {search:?}"), expected);
        }
    }
}
