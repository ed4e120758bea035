//! Puts the operator's workstation on every VLAN, as a trunk port and some addresses would.
//!
//! It takes each subnet's gateway address, or else the highest free one. It forwards nothing, so the VLANs stay apart.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result};
use hostler_api::wire::{Collection, Detail, ProgressQuery, View};
use hostler_client::Client;
use hostler_drivers::network::{Networks, Settings, Wiring, bridge_name};
use hostler_model::assigned::{self, Carrier};
use hostler_model::kinds::{Kind, Network, Segment, Spec};
use hostler_model::request::RequestFile;
use hostler_model::value::Id;
use ipnet::Ipv4Net;
use nix::net::if_::if_nametoindex;
use rtnetlink::packet_route::route::RouteScope;
use rtnetlink::{Handle, RouteMessageBuilder};

use super::layout::Role;
use super::wire::UPLINK;
use hostler_client::paths;

const RETRY: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(100);

/// Which VLAN each guest address is on. Two VLANs may have the same subnet, so each address gets a route.
type Routes = BTreeMap<Ipv4Addr, Id>;

/// Runs the operator's daemon.
pub async fn run() -> Result<()> {
    std::fs::write("/proc/sys/net/ipv4/conf/all/arp_ignore", "1")?;
    let client = hostler_client::connect()?;
    let over_vxlan =
        paths::settings::<hostler_scheduler::Config>(paths::SCHEDULER_SETTINGS)?.vlan_over_vxlan.is_some();
    let mut networks = Networks::open(Settings {
        host: Role::Operator.name(),
        uplink: Some(UPLINK.to_owned()),
        ..Settings::default()
    })?;
    let (connection, netlink, _) = rtnetlink::new_connection()?;
    tokio::spawn(connection);
    let mut query = ProgressQuery::default();
    let mut routed = Routes::new();
    loop {
        let look = async {
            anyhow::Ok((client.progress(&query).await?.version, wanted(&client, over_vxlan).await?))
        };
        match look.await {
            Ok((version, (wiring, routes))) => {
                query.seen = Some(version);
                for fault in networks.converge(&wiring).await.networks.into_values().filter_map(Result::err) {
                    tracing::warn!("{fault}");
                }
                route(&netlink, &routed, &routes).await;
                routed = routes;
                tokio::time::sleep(PAUSE).await;
            }
            Err(error) => {
                tracing::debug!("{error:#}");
                tokio::time::sleep(RETRY).await;
            }
        }
    }
}

/// A view shows its spec as a request spells it.
fn spec_of(view: &View) -> Option<Network> {
    let mut fields = view.spec.clone();
    fields
        .extend([("type".to_owned(), view.r#type.clone().into()), ("id".to_owned(), view.id.clone().into())]);
    let mut file = RequestFile::parse(serde_json::json!({"spec": [fields]}).to_string().as_bytes()).ok()?;
    match file.requests.pop()?.resources.pop()?.spec? {
        Spec::Network(network) => Some(network),
        _ => None,
    }
}

async fn wanted(client: &Client, over_vxlan: bool) -> Result<(Wiring, Routes)> {
    let nodes = client.list(Collection::Nodes).await?;
    let peers = nodes
        .iter()
        .filter_map(|node| if let Detail::Node { facts, .. } = &node.detail { facts.address } else { None });
    let nics = client.list(Collection::Resources(Kind::Nic)).await?;
    let mut wiring = Wiring {
        address: Some(Role::Operator.address().into()),
        held: Some(BTreeMap::new()),
        ..Wiring::default()
    };
    let mut routes = Routes::new();
    for view in client.list(Collection::Resources(Kind::Network)).await? {
        let (Some(Network { segment: Segment::Vlan(vlan), subnets, .. }), Detail::Network { mtu, .. }) =
            (spec_of(&view), &view.detail)
        else {
            continue;
        };
        let id = view.id.parse().context("a network has no id")?;
        let on_it = nics.iter().filter_map(|nic| match &nic.detail {
            Detail::Nic { network, addresses, .. } if *network == view.name => Some(addresses),
            _ => None,
        });
        let taken: BTreeSet<_> = on_it.flatten().copied().collect();
        let own = subnets.iter().filter_map(|subnet| {
            let free = subnet
                .gateway
                .into_iter()
                .chain(subnet.cidr.hosts().rev())
                .find(|address| !taken.contains(address))?;
            Ipv4Net::new(free, subnet.cidr.prefix_len()).ok()
        });
        wiring.host_addresses.insert(id, own.collect());
        for address in taken {
            routes.entry(address).or_insert(id);
        }
        let carrier = match over_vxlan {
            true => Carrier::Vxlan {
                vni: vlan.into(),
                port: hostler_model::kinds::network::CARRIED_VLAN_PORT,
                peers: peers.clone().collect(),
            },
            false => Carrier::Vlan { id: vlan },
        };
        wiring.networks.push(assigned::Network { id, name: view.name, carrier, mtu: *mtu, subnets });
    }
    Ok((wiring, routes))
}

/// A failure here means that the route's bridge has gone, and the route with it.
async fn route(netlink: &Handle, old: &Routes, new: &Routes) {
    let message = |address: &Ipv4Addr, network: &Id| {
        let bridge = if_nametoindex(bridge_name(*network).as_str()).ok()?;
        Some(
            RouteMessageBuilder::<Ipv4Addr>::new()
                .destination_prefix(*address, 32)
                .output_interface(bridge)
                .scope(RouteScope::Link)
                .build(),
        )
    };
    for stale in old
        .iter()
        .filter(|(address, _)| !new.contains_key(address))
        .filter_map(|(address, network)| message(address, network))
    {
        drop(netlink.route().del(stale).execute().await);
    }
    for wanted in new.iter().filter_map(|(address, network)| message(address, network)) {
        drop(netlink.route().add(wanted).replace().execute().await);
    }
}
