//! cloud-init's NoCloud disk. It follows from the VM's spec alone, so any node can make it.
//!
//! All that Hostler writes on it is JSON, in which every string has quotes. cloud-init reads it as YAML 1.1, where a
//! bare `52:54:00:12:34:56` is a number in base 60.

use std::collections::BTreeSet;
use std::fs::{self, OpenOptions};
use std::io::{self, Cursor, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::os::unix::fs::{OpenOptionsExt, fchown};
use std::path::Path;

use hostler_model::assigned::{Network, Nic, Vm};
use hostler_model::document::portable_json;
use hostler_model::kinds::Subnet;
use hostler_model::value::{Family, Id, Secret};
use ipnet::IpNet;
use serde_json::{Value, json};

use crate::Fault;
use crate::volume::Account;

/// The name of the cloud-init disk in a VM's folder.
pub const SEED_FILE: &str = "cloud-init.img";

/// Each file's name and contents.
#[derive(Clone, Debug, PartialEq)]
pub struct Seed(Vec<(&'static str, Secret)>);

impl Seed {
    /// `None` for a VM without `cloud_init`.
    pub fn of<'a>(vm: &Vm, network: impl Fn(Id) -> Option<&'a Network>) -> Option<Self> {
        let spec = vm.cloud_init.as_ref()?;
        // The keys are here since a list in the user's own data would replace one in the vendor's.
        let meta = json!({"instance-id": vm.id, "local-hostname": hostname(vm), "public-keys": spec.ssh_authorized_keys});
        // A guest that kept its first addresses would be cut off once the spec gives it others.
        let mut config = json!({"updates": {"network": {"when": ["boot"]}}});
        if let Some(user) = &spec.user {
            config["user"] = json!({"name": user});
        }
        let config = Secret::new(format!("#cloud-config\n{}\n", portable_json(&config)));
        let mut has_gateway = BTreeSet::new();
        let nics = vm
            .nics
            .iter()
            .enumerate()
            .map(|(index, nic)| interface(index, nic, network(nic.network), &mut has_gateway));
        let network = json!({"version": 1, "config": nics.collect::<Value>()});
        let file = |value| Secret::new(portable_json(value) + "\n");
        Some(Self(vec![
            ("meta-data", file(&meta)),
            ("network-config", file(&network)),
            ("user-data", spec.user_data.clone().unwrap_or_else(|| config.clone())),
            ("vendor-data", config),
        ]))
    }

    fn image(&self) -> io::Result<Vec<u8>> {
        let contents: usize = self.0.iter().map(|(_, text)| text.expose().len()).sum();
        let mut disk =
            Cursor::new(vec![0; (contents + contents / 8 + (256 << 10)).next_multiple_of(512 << 10)]);
        fatfs::format_volume(&mut disk, fatfs::FormatVolumeOptions::new().volume_label(*b"CIDATA     "))?;
        let files = fatfs::FileSystem::new(&mut disk, fatfs::FsOptions::new())?;
        for (name, text) in &self.0 {
            files.root_dir().create_file(name)?.write_all(text.expose().as_bytes())?;
        }
        files.unmount()?;
        Ok(disk.into_inner())
    }

    /// Only QEMU's user can read it. It is not synced, since each start writes it anew.
    pub fn write(&self, folder: &Path, owner: Account) -> Result<(), Fault> {
        let path = folder.join(SEED_FILE);
        let draft = folder.join("cloud-init.part");
        let write = || {
            let mut file =
                OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
            file.write_all(&self.image()?)?;
            fchown(&file, Some(owner.uid.as_raw()), Some(owner.gid.as_raw()))?;
            fs::rename(&draft, &path)
        };
        write().map_err(|error| Fault::passing(format!("cannot write {}: {error}", path.display())))
    }
}

fn hostname(vm: &Vm) -> String {
    vm.name.to_hostname().unwrap_or_else(|| format!("vm-{}", &vm.id.to_string()[..8]))
}

/// An address that the guest sets itself. `is_first` says that it is the NIC's first in its subnet.
fn fixed(
    address: IpAddr,
    subnet: &Subnet,
    network: &Network,
    gateway: Option<IpAddr>,
    is_first: bool,
) -> Value {
    let kind = if address.is_ipv4() { "static" } else { "static6" };
    let mut fixed = json!({"type": kind, "address": format!("{address}/{}", subnet.cidr.prefix_len())});
    // cloud-init takes a separate `prefix` of 0 for a missing one, and would make the default route a /24.
    let route = |to: IpNet, via: IpAddr| json!({"network": to, "gateway": via});
    let nowhere: IpAddr =
        if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let mut routes = Vec::new();
    match subnet.outside_gateway().filter(|_| is_first) {
        Some(outside) => {
            routes.push(route(outside.into(), nowhere));
            routes.extend(gateway.map(|gateway| route(IpNet::new_assert(nowhere, 0), gateway)));
        }
        None => {
            if let Some(gateway) = gateway {
                fixed["gateway"] = json!(gateway);
            }
        }
    }
    routes.extend(
        subnet.routes.iter().filter(|own| is_first && own.via != address).map(|own| route(own.to, own.via)),
    );
    let lists = [
        ("routes", json!(routes)),
        ("dns_nameservers", json!(network.nameservers(subnet))),
        ("dns_search", json!(subnet.search_list())),
    ];
    for (key, list) in lists.into_iter().filter(|(_, list)| *list != json!([])) {
        fixed[key] = list;
    }
    fixed
}

/// The first gateway of each family is the default route. A later NIC that DHCP would give another is configured without
/// DHCP. So is IPv6, whose advertised routes would not outlast a long outage of the agent, and a subnet with a search
/// list, which systemd-networkd does not take from DHCP.
fn interface(
    index: usize,
    nic: &Nic,
    network: Option<&Network>,
    has_gateway: &mut BTreeSet<Family>,
) -> Value {
    let place_of = |address: &IpAddr| {
        Some((*address, network?, network?.subnets.iter().find(|subnet| subnet.cidr.contains(address))?))
    };
    let mut subnets = Vec::new();
    let mut seen = BTreeSet::<IpNet>::new();
    for (address, network, subnet) in nic.addresses.iter().filter_map(place_of) {
        let is_first_v4 = address.is_ipv4() && !seen.iter().any(|cidr| cidr.addr().is_ipv4());
        let is_first = seen.insert(subnet.cidr);
        let gateway =
            subnet.gateway.filter(|gateway| *gateway != address && has_gateway.insert(subnet.family()));
        let is_served = subnet.dhcp.is_some() && gateway == subnet.gateway && subnet.search_list().is_empty();
        if is_first_v4 && is_served {
            subnets.push(json!({"type": "dhcp4"}));
        } else {
            subnets.push(fixed(address, subnet, network, gateway, is_first));
        }
    }
    // Hostler does not manage this network's addresses, so some other server may.
    subnets.extend(subnets.is_empty().then(|| json!({"type": "dhcp4"})));
    let mut interface = json!({"type": "physical", "name": format!("eth{index}"), "mac_address": nic.mac, "subnets": subnets});
    if nic.addresses.iter().any(IpAddr::is_ipv6) {
        interface["accept-ra"] = false.into();
    }
    if let Some(mtu) = network.and_then(|network| network.mtu) {
        interface["mtu"] = mtu.into();
    }
    interface
}
