//! Puts the operator's workstation on every VLAN, as a trunk port and some addresses would.
//!
//! It takes each subnet's gateway address, or else the highest free one. It forwards nothing, so the VLANs stay apart.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use anyhow::{Context, Result};
use hostler_api::wire::{Collection, Detail, ProgressQuery, View};
use hostler_client::Client;
use hostler_drivers::network::{Networks, Settings, Wiring, bridge_name};
use hostler_model::assigned::{self, Carrier};
use hostler_model::kinds::{AddressRange, Kind, Network, Segment, Spec, Subnet};
use hostler_model::request::RequestFile;
use hostler_model::value::Id;
use ipnet::IpNet;
use nix::net::if_::if_nametoindex;
use rtnetlink::packet_route::route::RouteScope;
use rtnetlink::{Handle, RouteMessageBuilder};

use super::layout::Role;
use super::wire::UPLINK;
use hostler_client::paths;

const RETRY: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(100);
const LINK_LOCAL: IpNet =
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0xffff, 0xfffe)), 64);

/// Which VLAN each guest address is on. Two VLANs may have the same subnet, so each address gets a route.
type Routes = BTreeMap<IpAddr, Id>;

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
                // A guest keeps a default route only through a neighbour that calls itself a router. This switch
                // does that, and only the one for all links would forward.
                for network in &wiring.networks {
                    drop(std::fs::write(
                        format!("/proc/sys/net/ipv6/conf/{}/forwarding", bridge_name(network.id)),
                        "1",
                    ));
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

/// One address inside the subnet, and the gateway's too if that is outside it.
fn own_addresses(subnet: &Subnet, taken: &BTreeSet<IpAddr>) -> impl Iterator<Item = IpNet> + use<> {
    let (inside, outside): (Vec<_>, Vec<_>) =
        subnet.gateway.into_iter().partition(|gateway| subnet.cidr.contains(gateway));
    let highest =
        subnet.cidr.hosts().rev().filter(|address| AddressRange::hosts_of(subnet.cidr).contains(*address));
    let free = inside.into_iter().chain(highest).find(|address| !taken.contains(address));
    let own = free.and_then(|free| IpNet::new(free, subnet.cidr.prefix_len()).ok());
    // A host searches for IPv6 neighbours from a link-local address.
    let link_local = subnet.cidr.addr().is_ipv6().then_some(LINK_LOCAL);
    own.into_iter().chain(outside.into_iter().map(IpNet::from)).chain(link_local)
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
        let own = subnets.iter().flat_map(|subnet| own_addresses(subnet, &taken));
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
    let message = |address: &IpAddr, network: &Id| {
        let bridge = if_nametoindex(bridge_name(*network).as_str()).ok()?;
        Some(
            RouteMessageBuilder::<IpAddr>::new()
                .destination_prefix(*address, IpNet::from(*address).prefix_len())
                .ok()?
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
