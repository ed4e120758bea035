//! Carries the flags of `init` and `join` into the settings files, keeping the rest of each and its comments.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, Result};
use hostler_agent::Config;
use hostler_api::{Address, durable};
use hostler_client::error::bad_input;
use hostler_client::paths;
use hostler_model::value::VlanSet;
use serde::de::DeserializeOwned;
use toml_edit::{DocumentMut, Value};

#[derive(clap::Args)]
pub struct NodeSettings {
    /// The link that VLANs are tagged on: a card, a bond, a bridge, or a port of one
    #[arg(long, value_name = "LINK")]
    uplink: Option<String>,
    /// The VLANs that guests may use here, as in 100-199,300
    #[arg(long, value_name = "VLANS")]
    allowed_vlans: Option<VlanSet>,
    /// Where other nodes send VXLAN traffic; the default is the address that reaches the scheduler
    #[arg(long, value_name = "IP")]
    address: Option<IpAddr>,
    /// Run guests slowly where KVM is not usable, instead of being NotReady
    #[arg(long)]
    allow_emulation: bool,
}

/// Settings with the flags' changes, which are not saved yet.
pub struct Edited<T> {
    pub value: T,
    file: &'static str,
    /// The text that a host without such a file is given.
    template: &'static str,
    changes: Vec<(&'static str, Value)>,
}

impl<T: DeserializeOwned + Default> Edited<T> {
    fn read(file: &'static str, template: &'static str) -> Result<Self> {
        Ok(Self { value: paths::settings(file)?, file, template, changes: Vec::new() })
    }

    fn set<V: PartialEq>(
        &mut self,
        key: &'static str,
        field: fn(&mut T) -> &mut V,
        new: V,
        written: impl Into<Value>,
    ) {
        if *field(&mut self.value) != new {
            *field(&mut self.value) = new;
            self.changes.push((key, written.into()));
        }
    }

    /// Returns whether anything has changed.
    pub fn save(&self) -> Result<bool> {
        if self.changes.is_empty() {
            return Ok(false);
        }
        let folder = paths::settings_folder();
        std::fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        let path: PathBuf = folder.join(self.file);
        let old = durable::read(&path)?.unwrap_or_else(|| self.template.to_owned());
        durable::write(&path, with_changes(&old, &self.changes)?.as_bytes(), 0o644)?;
        Ok(true)
    }
}

/// A new key takes the place of its commented line, where it has one.
fn with_changes(text: &str, changes: &[(&'static str, Value)]) -> Result<String> {
    let mut document: DocumentMut = text.parse()?;
    for (key, value) in changes {
        let revived = document
            .to_string()
            .replacen(&format!("\n#{key} = "), &format!("\n{key} = "), 1)
            .parse::<DocumentMut>();
        if let Some(revived) =
            revived.ok().filter(|revived| !document.contains_key(key) && revived.contains_key(key))
        {
            document = revived;
        }
        document[key] = value.clone().into();
    }
    Ok(document.to_string())
}

impl NodeSettings {
    pub fn edit(self) -> Result<Edited<Config>> {
        let mut settings =
            Edited::<Config>::read(paths::AGENT_SETTINGS, include_str!("../../packaging/agent.toml"))?;
        if let Some(uplink) = self.uplink {
            nix::net::if_::if_nametoindex(uplink.as_str())
                .map_err(|_| bad_input(format!("this host has no link called {uplink:?}; see `ip link`")))?;
            settings.set("uplink", |config| &mut config.uplink, Some(uplink.clone()), uplink);
        }
        if let Some(vlans) = self.allowed_vlans {
            settings.set(
                "allowed_vlans",
                |config| &mut config.allowed_vlans,
                vlans.clone(),
                vlans.to_string(),
            );
        }
        if let Some(address) = self.address {
            std::net::UdpSocket::bind((address, 0)).ok().filter(|_| !address.is_unspecified()).ok_or_else(
                || bad_input(format!("this host does not have the address {address}; see `ip address`")),
            )?;
            settings.set("address", |config| &mut config.address, Some(address), address.to_string());
        }
        if self.allow_emulation {
            settings.set("allow_emulation", |config| &mut config.allow_emulation, true, true);
        }
        Ok(settings)
    }
}

pub fn of_scheduler(advertise: &[Address]) -> Result<Edited<hostler_scheduler::Config>> {
    let mut settings = Edited::<hostler_scheduler::Config>::read(
        paths::SCHEDULER_SETTINGS,
        include_str!("../../packaging/scheduler.toml"),
    )?;
    if advertise.iter().any(|address| matches!(address, Address::Unix(_))) {
        return Err(bad_input("other hosts cannot reach a Unix socket; give --advertise a HOST[:PORT]"));
    }
    if !advertise.is_empty() {
        let written: Value = advertise.iter().map(Address::to_string).collect();
        settings.set("advertise", |config| &mut config.advertise, advertise.to_vec(), written);
    }
    // A host that is reached over IPv4 is not opened to IPv6 unasked.
    let is_ipv6 =
        |address: &Address| matches!(address, Address::Tcp { host, .. } if host.parse::<Ipv6Addr>().is_ok());
    let has_only_ipv6 = hostler_api::local::addresses().first().is_some_and(IpAddr::is_ipv6);
    if settings.value.listen.ip() == Ipv4Addr::UNSPECIFIED && (has_only_ipv6 || advertise.iter().any(is_ipv6))
    {
        let both = SocketAddr::from((Ipv6Addr::UNSPECIFIED, settings.value.listen.port()));
        settings.set("listen", |config| &mut config.listen, both, both.to_string());
    }
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_keeps_the_rest_of_the_file() {
        for (before, after) in [
            ("# why\n#uplink = \"x\"\n# end\n", "# why\nuplink = \"eno1\"\n# end\n"),
            ("# why\n#uplink = \"x\"\nuplink = 'y'\n", "# why\n#uplink = \"x\"\nuplink = \"eno1\"\n"),
            ("[reserve]\n#uplink = \"x\"\n", "uplink = \"eno1\"\n[reserve]\n#uplink = \"x\"\n"),
        ] {
            assert_eq!(with_changes(before, &[("uplink", "eno1".into())]).unwrap(), after);
        }
    }

    /// The template with every setting turned on, but for those that are only examples.
    fn uncommented<T: DeserializeOwned>(template: &str, examples: &[&str]) -> T {
        let settings =
            template.lines().filter_map(|line| line.strip_prefix('#')).filter(|line| !line.starts_with(' '));
        let read = |lines: Vec<&str>| {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, lines.join("\n")).unwrap();
            durable::read_toml::<T>(file.path()).unwrap().unwrap()
        };
        read(settings.clone().collect());
        read(settings.filter(|line| !examples.iter().any(|key| line.starts_with(key))).collect())
    }

    #[test]
    fn the_templates_show_the_real_defaults() {
        let agent: Config = uncommented(
            include_str!("../../packaging/agent.toml"),
            &["uplink", "address", "image_folders", "devices"],
        );
        assert_eq!(agent, Config::default());
        let scheduler: hostler_scheduler::Config = uncommented(
            include_str!("../../packaging/scheduler.toml"),
            &[
                "access",
                "advertise",
                "backups.bandwidth",
                "default_cpu_model",
                "etcd",
                "metrics_listen",
                "migration.bandwidth",
                "vlan_over_vxlan",
                "web.certificate",
                "web.key",
                "web.oidc",
                "web.url",
            ],
        );
        assert_eq!(format!("{scheduler:?}"), format!("{:?}", hostler_scheduler::Config::default()));
    }
}
