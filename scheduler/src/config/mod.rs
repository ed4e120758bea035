//! The scheduler's settings: `scheduler.toml`.

mod web;

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use hostler_api::{Address, DEFAULT_PORT};
use hostler_model::perimeter::Access;
use hostler_model::placement::Strategy;
use hostler_model::value::ByteSize;
use serde::{Deserialize, Serialize};

pub use web::{GroupRule, OidcConfig, WebConfig};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub listen: SocketAddr,
    /// A Unix socket to listen on as well.
    pub socket: Option<PathBuf>,
    /// Where to serve the metrics and the health checks as well, in plain HTTP and to anyone.
    pub metrics_listen: Option<SocketAddr>,
    /// The most connections at once. One address, node or user may hold a quarter of them.
    pub max_connections: NonZeroU32,
    /// The addresses that tokens carry. The default is the host's own. With etcd, those of all schedulers.
    pub advertise: Vec<Address>,
    /// How long a node may be silent before it is `Unreachable`.
    pub unreachable_after_seconds: NonZeroU32,
    /// How long the certificates of nodes and of the scheduler last. Each is renewed by half-time.
    pub certificate_lifetime_seconds: NonZeroU32,
    pub placement: Strategy,
    /// The CPU model of new VMs that name none. The default is the newest that all nodes of a vendor can run.
    #[serde(deserialize_with = "cpu_model")]
    pub default_cpu_model: Option<String>,
    /// The most VMs that begin to fail over in any minute.
    pub failovers_per_minute: NonZeroU32,
    pub migration: MigrationLimits,
    pub rebalance: RebalanceBudget,
    pub backups: BackupLimits,
    /// How long a deleted volume is kept in the trash. Zero turns the trash off.
    pub trash_seconds: u32,
    /// Carries VLAN networks over VXLAN, for switches that cannot trunk.
    pub vlan_over_vxlan: Option<VlanOverVxlan>,
    /// Carries all VXLAN between the nodes inside WireGuard.
    pub encrypt_overlays: bool,
    pub access: Access,
    pub web: WebConfig,
    /// Keeps the store in etcd, and not in the state folder.
    pub etcd: Option<EtcdConfig>,
    /// This host's own addresses, which the scheduler fills in when it starts.
    #[serde(skip)]
    pub host_addresses: Vec<IpAddr>,
    /// The file that these settings were read from, which promoted nodes are given.
    #[serde(skip)]
    pub text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EtcdConfig {
    pub endpoints: Vec<String>,
    /// Files in PEM: the authority of etcd's certificates, and this scheduler's own certificate and key.
    pub ca: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub prefix: String,
    /// How long a leader may be silent before another takes over.
    pub lease_seconds: NonZeroU32,
    /// Whether the leader drops etcd's history, which is that of all its users.
    pub compact: bool,
}

impl Default for EtcdConfig {
    fn default() -> Self {
        Self {
            endpoints: Vec::new(),
            ca: None,
            certificate: None,
            key: None,
            prefix: "/hostler".to_owned(),
            lease_seconds: NonZeroU32::MIN.saturating_add(3),
            compact: true,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct VlanOverVxlan {
    /// Hosts that are no nodes and take part in every VLAN, such as a router.
    pub gateways: Vec<IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MigrationLimits {
    /// How many run at once to and from one node.
    pub per_node: NonZeroU32,
    pub per_cluster: NonZeroU32,
    /// What one migration may send in a second. `None` and zero are no limit.
    pub bandwidth: Option<ByteSize>,
}

impl Default for MigrationLimits {
    fn default() -> Self {
        Self {
            per_node: NonZeroU32::MIN.saturating_add(1),
            per_cluster: NonZeroU32::MIN.saturating_add(15),
            bandwidth: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RebalanceBudget {
    /// The most VMs that the scheduler moves by itself in any hour. Zero leaves rebalancing to an admin.
    pub moves_per_hour: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BackupLimits {
    /// How many backups, verifications and prunes run at once on one node.
    pub per_node: NonZeroU32,
    pub per_repository: NonZeroU32,
    /// What one of those may send to its repository, or fetch from it, in a second. `None` and zero are no limit.
    pub bandwidth: Option<ByteSize>,
}

impl Default for BackupLimits {
    fn default() -> Self {
        Self {
            per_node: NonZeroU32::MIN.saturating_add(1),
            per_repository: NonZeroU32::MIN.saturating_add(15),
            bandwidth: None,
        }
    }
}

fn cpu_model<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?;
    text.map(|text| hostler_model::cpu::parse_model(&text).map_err(serde::de::Error::custom)).transpose()
}

pub fn default_trash_seconds() -> u32 {
    24 * 60 * 60
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::UNSPECIFIED, DEFAULT_PORT).into(),
            socket: None,
            metrics_listen: None,
            max_connections: NonZeroU32::MIN.saturating_add(31_999),
            advertise: Vec::new(),
            unreachable_after_seconds: NonZeroU32::MIN.saturating_add(39),
            certificate_lifetime_seconds: NonZeroU32::MIN.saturating_add(365 * 24 * 60 * 60 - 1),
            placement: Strategy::default(),
            default_cpu_model: None,
            failovers_per_minute: NonZeroU32::MIN.saturating_add(59),
            migration: MigrationLimits::default(),
            rebalance: RebalanceBudget::default(),
            backups: BackupLimits::default(),
            trash_seconds: default_trash_seconds(),
            vlan_over_vxlan: None,
            encrypt_overlays: false,
            access: Access::default(),
            web: WebConfig::default(),
            etcd: None,
            host_addresses: Vec::new(),
            text: String::new(),
        }
    }
}

impl Config {
    /// What is wrong with the settings taken together.
    pub fn check(&self) -> Result<(), String> {
        self.web.check()?;
        if self.rebalance.moves_per_hour > 0 && self.placement == Strategy::Pack {
            return Err(
                "`rebalance.moves_per_hour` would undo what `placement = \"pack\"` does; set only one"
                    .to_owned(),
            );
        }
        let Some(etcd) = &self.etcd else { return Ok(()) };
        let scheme = if etcd.ca.is_some() { "https://" } else { "http://" };
        let is_sound = |url: &&String| {
            url.strip_prefix(scheme).is_some_and(|rest| rest.parse::<Address>().is_ok() && rest.contains(':'))
        };
        let why = match etcd.endpoints.iter().find(|url| !is_sound(url)) {
            _ if !cfg!(feature = "etcd") => {
                "this build has no etcd store; install the .deb, or build with `--features etcd`"
            }
            _ if etcd.endpoints.is_empty() => {
                "`etcd.endpoints` is empty; list etcd's members, as \"https://HOST:2379\""
            }
            Some(url) if url.starts_with("https://") && etcd.ca.is_none() => {
                "an https endpoint needs `etcd.ca`"
            }
            Some(url) => {
                return Err(format!("the etcd endpoint {url:?} is not of the form \"{scheme}HOST:PORT\""));
            }
            _ if etcd.certificate.is_some() != etcd.key.is_some() => {
                "`etcd.certificate` and `etcd.key` go together"
            }
            _ if etcd.key.is_some() && etcd.ca.is_none() => {
                "`etcd.certificate` needs `etcd.ca`, and https endpoints"
            }
            _ if !(2..=3600).contains(&etcd.lease_seconds.get()) => "`etcd.lease_seconds` is from 2 to 3600",
            _ if self.advertise.is_empty() => {
                "with etcd, `advertise` has to list the address of every scheduler"
            }
            _ => return Ok(()),
        };
        Err(why.to_owned())
    }

    /// The settings that the schedulers on promoted nodes share.
    pub(crate) fn of_members(text: &str) -> Result<Self, String> {
        let read = toml::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| error.message().to_owned())?;
        let config = Self { text: text.to_owned(), ..read };
        config.check().and_then(|()| config.check_for_members()).map(|()| config)
    }

    /// Why these settings could not be given to every promoted node.
    pub(crate) fn check_for_members(&self) -> Result<(), String> {
        let listeners = [
            ("listen", Some(self.listen)),
            ("metrics_listen", self.metrics_listen),
            ("web.listen", Some(self.web.listen)),
        ];
        let is_of_one_host = |key: &str, address: SocketAddr| {
            !address.ip().is_unspecified() && (key == "listen" || !address.ip().is_loopback())
        };
        match listeners
            .into_iter()
            .find(|(key, address)| address.is_some_and(|address| is_of_one_host(key, address)))
        {
            _ if !cfg!(feature = "etcd") => {
                Err("this build has no etcd store; install the .deb, or build with `--features etcd`"
                    .to_owned())
            }
            _ if self.etcd.is_some() => {
                Err("the store is in an etcd of your own; add a scheduler to `advertise`, and start it"
                    .to_owned())
            }
            Some((key, _)) => Err(format!(
                "promoted nodes share one scheduler.toml, and its `{key}` names an address of one host; use 0.0.0.0 or [::]"
            )),
            None => Ok(()),
        }
    }

    /// Where the web console listens. If that is on every address, it speaks the families that the API does.
    pub fn web_listen(&self) -> SocketAddr {
        let follows = self.web.listen.ip().is_unspecified() && self.listen.ip() == Ipv6Addr::UNSPECIFIED;
        if follows { (self.listen.ip(), self.web.listen.port()).into() } else { self.web.listen }
    }

    /// The hosts of the schedulers and of etcd, as the settings name them.
    pub(crate) fn control_plane(&self) -> BTreeSet<String> {
        let members = self
            .etcd
            .iter()
            .flat_map(|etcd| &etcd.endpoints)
            .filter_map(|url| url.split_once("://")?.1.parse().ok());
        let host = |address| if let Address::Tcp { host, .. } = address { Some(host) } else { None };
        let hosts = self.advertise.iter().cloned().chain(members).filter_map(host);
        hosts.map(|host| host.trim_matches(['[', ']']).to_owned()).collect()
    }

    /// The addresses of this host, unless another scheduler could take over from it.
    pub(crate) fn sole_scheduler(&self) -> BTreeSet<IpAddr> {
        let has_standby = self.etcd.is_some() && self.advertise.len() > 1;
        self.host_addresses.iter().copied().filter(|_| !has_standby).collect()
    }

    pub fn certificate_lifetime(&self) -> Duration {
        Duration::from_secs(self.certificate_lifetime_seconds.get().into())
    }

    pub fn unreachable_after(&self) -> Duration {
        Duration::from_secs(self.unreachable_after_seconds.get().into())
    }
}
