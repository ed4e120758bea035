//! The lab's schedulers: their settings, those of their etcd, and the clients' way to them.

use std::fs;
use std::num::NonZeroU32;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use hostler_api::wire::{ChosenNodes, Collection};
use hostler_api::{Address, ClientConfig, DEFAULT_PORT, durable};
use hostler_client::Client;
use hostler_client::workflows::control_plane::until_settled;
use hostler_drivers::network::Feature;
use hostler_scheduler::{EtcdConfig, VlanOverVxlan};
use serde_json::json;

use super::host::LabHost;
use super::layout::{Lab, Role, file, inside};
use super::wait::until;
use hostler_client::{Frontend, paths};

const ETCD_CLIENTS: u16 = 2379;
const ETCD_PEERS: u16 = 2380;

fn addresses(lab: &Lab) -> Vec<Address> {
    let address =
        |host: &LabHost<'_>| Address::Tcp { host: host.role.address().to_string(), port: DEFAULT_PORT };
    lab.scheduler_hosts().iter().map(address).collect()
}

fn url(host: &LabHost<'_>, port: u16) -> String {
    format!("http://{}:{port}", host.role.address())
}

fn log_tails(lab: &Lab) -> String {
    lab.scheduler_hosts().iter().map(LabHost::log_tails).collect()
}

pub fn configure(lab: &Lab, unreachable_after_seconds: u32, frontend: &dyn Frontend) -> Result<()> {
    let has_vlans = Feature::Vlan.try_out().is_ok();
    let hosts = lab.first_scheduler_hosts();
    if !has_vlans {
        frontend.say("This kernel has no 802.1Q, so the lab carries VLAN networks over VXLAN.");
    }
    let endpoints = hosts.iter().map(|host| url(host, ETCD_CLIENTS)).collect();
    let config = hostler_scheduler::Config {
        socket: Some(Path::new(inside::HOST).join(file::SOCKET)),
        advertise: if lab.schedulers_on_nodes { Vec::new() } else { addresses(lab) },
        unreachable_after_seconds: NonZeroU32::new(unreachable_after_seconds).unwrap_or(NonZeroU32::MIN),
        vlan_over_vxlan: (!has_vlans)
            .then(|| VlanOverVxlan { gateways: vec![Role::Operator.address().into()] }),
        etcd: lab.has_etcd.then(|| EtcdConfig { endpoints, ..EtcdConfig::default() }),
        ..Default::default()
    };
    // The operator reads from it how VLANs are carried.
    for host in hosts.iter().chain([&lab.of(Role::Operator)]) {
        durable::write_toml(&host.path(file::SETTINGS).join(paths::SCHEDULER_SETTINGS), &config, 0o644)?;
    }
    let members: Vec<_> =
        hosts.iter().map(|host| format!("{}={}", host.role.name(), url(host, ETCD_PEERS))).collect();
    for host in hosts.iter().filter(|_| lab.has_etcd) {
        let (clients, peers) = (url(host, ETCD_CLIENTS), url(host, ETCD_PEERS));
        let settings = json!({
            "name": host.role.name(), "data-dir": Path::new(inside::HOST).join("etcd"), "initial-cluster": members.join(","),
            "listen-client-urls": clients, "advertise-client-urls": clients,
            "listen-peer-urls": peers, "initial-advertise-peer-urls": peers,
            // Without it, a member that comes back unseats etcd's leader.
            "pre-vote": true,
        });
        fs::write(host.path(file::ETCD_SETTINGS), settings.to_string())?;
    }
    Ok(())
}

pub async fn write_client_configs(lab: &Lab) -> Result<()> {
    let hosts = lab.scheduler_hosts();
    let mut admins = Vec::new();
    for host in lab.first_scheduler_hosts() {
        let file = host.path(file::STATE).join(paths::SCHEDULER_STATE).join(hostler_api::ADMIN_CONFIG);
        let absent = || format!("the scheduler did not start{}", host.log_tails());
        admins.push(until(async || ClientConfig::load(&file)?.with_context(absent)).await?);
    }
    let admin = admins.pop().context("the lab has no scheduler")?;
    for host in hosts.iter().chain([&lab.of(Role::Operator)]) {
        ClientConfig { servers: addresses(lab), ..admin.clone() }.save(&host.path(file::CLIENT))?;
    }
    let outside = lab.client_config();
    let servers = hosts.iter().map(|host| Address::Unix(host.path(file::SOCKET))).collect();
    ClientConfig { servers, ..admin }.save(&outside)?;
    // So that whoever ran `sudo hostler lab up` needs no sudo to use it. The socket gives nothing without the file.
    let user = std::env::var("SUDO_UID")
        .ok()
        .and_then(|uid| uid.parse().ok())
        .unwrap_or(fs::metadata(&outside)?.uid());
    std::os::unix::fs::chown(&outside, Some(user), None)?;
    until_serving(lab).await.map(drop)
}

/// Promotes the nodes, as an admin would.
pub async fn promote(lab: &Lab, frontend: &dyn Frontend) -> Result<()> {
    let client = until_serving(lab).await?;
    let nodes =
        lab.scheduler_hosts().iter().map(|host| host.role.name().parse()).collect::<Result<_, _>>()?;
    client.promote(&ChosenNodes { nodes }).await?;
    let settled = until_settled(&client, Duration::from_secs(180), frontend).await;
    settled.with_context(|| format!("the nodes were not promoted{}", log_tails(lab))).map(drop)
}

pub async fn until_serving(lab: &Lab) -> Result<Client> {
    let client = hostler_client::connect_with(&lab.client_config())?;
    let serves = until(async || Ok(client.list(Collection::Nodes).await?)).await;
    serves.with_context(|| format!("the scheduler does not answer{}", log_tails(lab))).map(|_| client)
}
