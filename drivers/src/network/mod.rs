//! Networks and NICs: bridges, their VLAN or VXLAN carriers, taps, rules and DHCP.
//!
//! ```text
//! guest ─ tap hst… ─ bridge hsb… ─ carrier hsc… ─ the uplink, or a tunnel to the other nodes
//! ```
//!
//! [`Networks::converge`] takes the whole wiring of the host. It installs the rules before any tap exists, and
//! goes on past a failure. No link of the host's own is ever changed or enslaved.

mod conntrack;
mod dhcp;
mod execute;
mod features;
mod firewall;
mod forwarding;
mod link;
mod listeners;
mod names;
mod obstacles;
mod plan;
mod resolver;
mod rules;
mod sys;
mod trunk;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use futures_util::FutureExt;
use futures_util::stream::{BoxStream, StreamExt};
use hostler_model::assigned::{Carrier, Network, Nic};
use hostler_model::kinds::{HostPort, PortForward, Subnet};
use hostler_model::perimeter::Opening;
use hostler_model::value::{Id, Name};
use ipnet::Ipv4Net;
use rtnetlink::MulticastGroup;

pub use features::Feature;
pub use forwarding::are_bridges_filtered;
pub use link::{Link, Links, Netlink};
pub use listeners::host_ports;
pub use names::{bridge_name, tap_name};
pub use obstacles::chains_that_break_nat;
pub use plan::mtus;
pub use resolver::Resolver;
pub use trunk::Trunk;

use crate::Fault;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Anything that tells this host from the others, so that its bridges get addresses of their own.
    pub host: String,
    /// The link that VLANs are tagged on.
    pub uplink: Option<String>,
    /// The host is meant to forward between its own networks too.
    pub is_router: bool,
    /// The most connections that one NAT guest may have tracked. Zero is no limit.
    pub connections_per_guest: u32,
}

/// All the networking that a host should have.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wiring {
    /// This host's end of VXLAN tunnels.
    pub address: Option<IpAddr>,
    pub surroundings: Surroundings,
    pub networks: Vec<Network>,
    pub ports: Vec<Port>,
    /// Taps that domains have open, by name. `None` if that is not known, and then nothing is removed.
    pub held: Option<BTreeMap<String, Hold>>,
    /// Addresses for the host itself, by network. A node has none; a gateway does.
    pub host_addresses: BTreeMap<Id, Vec<Ipv4Net>>,
}

/// The other hosts that bear on this one's guests.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Surroundings {
    /// Addresses that no NAT subnet may cover, beside those of the host and its VXLAN peers. Each says whose it is.
    pub depended_on: BTreeMap<IpAddr, &'static str>,
    /// The addresses of nodes, schedulers and etcd.
    pub cluster: BTreeSet<IpAddr>,
    pub nfs_servers: BTreeSet<SocketAddr>,
    /// The ports of nodes that lead to guests.
    pub forwards: BTreeSet<(IpAddr, HostPort)>,
    /// What NAT guests may reach all the same.
    pub openings: Vec<Opening>,
    pub resolver: Resolver,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    pub nic: Nic,
    pub vm_name: Name,
    /// Ports of the host that lead to the NIC's first address.
    pub forwards: Vec<PortForward>,
    pub is_multiqueue: bool,
}

/// What becomes of a tap that a domain has open and no port asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// Its NIC has been taken away: it leaves its bridge at once, and goes when the domain lets go.
    Cut,
    /// Nothing is known of its domain: it stays as it is, and so does its bridge.
    Keep,
}

/// How each network and NIC of a wiring fared.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wired {
    pub networks: BTreeMap<Id, Result<(), Fault>>,
    pub nics: BTreeMap<Id, Result<(), Fault>>,
    /// Taps of Hostler's that no port asks for, and that are still there.
    pub lingering: Vec<String>,
}

impl Wiring {
    fn taps(&self) -> BTreeSet<String> {
        self.ports.iter().map(|port| tap_name(port.nic.id)).collect()
    }

    fn lease(&self, port: &Port) -> Option<dhcp::Lease> {
        let network = self.networks.iter().find(|network| network.id == port.nic.network)?;
        let (address, subnet) = port.nic.addresses.iter().find_map(|address| {
            let served =
                network.subnets.iter().find(|subnet| subnet.dhcp.is_some() && subnet.cidr.contains(address));
            Some((*address, served?))
        })?;
        let mut nameservers = network.nameservers(subnet);
        let mut search = Vec::new();
        if nameservers != subnet.nameservers {
            // The gateway passes queries on to the host's first server. The guest asks the others itself.
            let Resolver { servers, search: domains } = &self.surroundings.resolver;
            nameservers.extend(servers.iter().skip(1).filter(|server| !server.is_loopback()));
            search.clone_from(domains);
        }
        let (mac, server_mac) = (port.nic.mac, names::tap_mac(port.nic.id));
        Some(dhcp::Lease {
            mac,
            server_mac,
            address,
            subnet: Subnet { nameservers, ..subnet.clone() },
            search,
            mtu: network.mtu,
            hostname: port.vm_name.to_hostname(),
        })
    }
}

/// The owner of the host's guest networking. Dropping it stops DHCP and leaves all else in place.
pub struct Networks {
    settings: Settings,
    netlink: Netlink,
    link_events: BoxStream<'static, ()>,
    firewall: firewall::Firewall,
    responders: dhcp::Responders,
    /// The taps of the last wiring.
    taps: BTreeSet<String>,
    /// The forwards for which stale connections were last cleared.
    forwards: conntrack::Forwards,
}

impl Networks {
    pub fn open(settings: Settings) -> Result<Self, Fault> {
        let (connection, _, events) =
            rtnetlink::new_multicast_connection(&[MulticastGroup::Link, MulticastGroup::Ipv4Ifaddr])
                .map_err(|error| Fault::passing(format!("cannot listen to netlink: {error}")))?;
        tokio::spawn(connection);
        Ok(Self {
            settings,
            netlink: Netlink::open()?,
            link_events: events.map(drop).chain(futures_util::stream::pending()).boxed(),
            firewall: firewall::Firewall::new(),
            responders: dhcp::Responders::default(),
            taps: BTreeSet::new(),
            forwards: conntrack::Forwards::new(),
        })
    }

    /// Returns when a link, an address or one of Hostler's tables has changed, whoever changed it.
    pub async fn changed(&mut self) {
        tokio::select! {
            _ = self.link_events.next() => {}
            () = self.firewall.changed() => {}
        }
    }

    pub async fn converge(&mut self, wiring: &Wiring) -> Wired {
        while self.link_events.next().now_or_never().is_some() {}
        self.try_converge(wiring).await.unwrap_or_else(|fault| Wired {
            networks: wiring.networks.iter().map(|network| (network.id, Err(fault.clone()))).collect(),
            nics: wiring.ports.iter().map(|port| (port.nic.id, Err(fault.clone()))).collect(),
            lingering: Vec::new(),
        })
    }

    async fn try_converge(&mut self, wiring: &Wiring) -> Result<Wired, Fault> {
        let mut links = self.netlink.links().await?;
        if wiring.networks.iter().any(|network| matches!(network.carrier, Carrier::Vxlan { .. })) {
            self.netlink.add_peers(&mut links).await?;
        }
        // A tap must leave its bridge before its rules go, and must have its rules before it joins one.
        let leased = wiring.ports.iter().filter(|port| wiring.lease(port).is_some());
        let leased: BTreeSet<_> = leased.map(|port| port.nic.id).collect();
        self.responders.retain(|nic| leased.contains(&nic));
        let mut wired = Wired { lingering: self.sweep(wiring, &mut links).await, ..Wired::default() };
        let has_forwards = wiring.ports.iter().any(|port| !port.forwards.is_empty());
        let listening = match has_forwards {
            true => tokio::task::spawn_blocking(host_ports).await.map_err(Fault::passing)?,
            false => BTreeSet::new(),
        };
        let host = self.host_state(wiring, &links, listening).map_err(cannot_forward)?;
        self.firewall.ensure(rules::tables(wiring, &host)).await?;
        self.clear_stale_connections(rules::forwards(wiring, &host.listening), &links).await;

        for network in &wiring.networks {
            let segment = self.ensure_network(network, wiring, &mut links).await;
            for port in wiring.ports.iter().filter(|port| port.nic.network == network.id) {
                let result = match &segment {
                    Ok(segment) => self.ensure_port(port, segment, wiring, &mut links).await,
                    Err(fault) => Err(fault.of(format_args!("network \"{}\"", network.name))),
                };
                let taken = port
                    .forwards
                    .iter()
                    .map(|forward| forward.on_host())
                    .find(|port| host.listening.contains(port));
                let forwarded = taken.map_or(Ok(()), |taken| {
                    Err(Fault::lasting(format!(
                        "the host itself listens on port {taken}; free it, or change `ports`"
                    )))
                });
                wired.nics.insert(port.nic.id, result.and(forwarded));
            }
            wired.networks.insert(network.id, segment.map(drop));
        }
        Ok(wired)
    }

    /// Also takes over the kernel's switch for forwarding, or gives it back once nothing needs it.
    fn host_state(
        &self,
        wiring: &Wiring,
        links: &Links,
        listening: BTreeSet<HostPort>,
    ) -> std::io::Result<rules::HostState> {
        let is_another_tools =
            |name: &String| forwarding::OTHER_TOOLS_LINKS.iter().any(|start| name.starts_with(start));
        if wiring.networks.iter().any(|network| network.carrier == Carrier::Nat) {
            forwarding::claim()?;
        } else if forwarding::is_hostlers() && !self.settings.is_router && !links.keys().any(is_another_tools)
        {
            forwarding::release()?;
        }
        let bridges = links.values().filter(|link| link.is_hosts_bridge()).map(|bridge| bridge.index);
        Ok(rules::HostState {
            listening,
            owns_forwarding: forwarding::is_hostlers() && !self.settings.is_router,
            filtered_bridges: if are_bridges_filtered() { bridges.collect() } else { Vec::new() },
            connections_per_guest: self.settings.connections_per_guest,
        })
    }

    /// A failure is tried again with the next pass.
    async fn clear_stale_connections(&mut self, forwards: conntrack::Forwards, links: &Links) {
        if forwards == self.forwards {
            return;
        }
        let own = links.values().flat_map(|link| &link.addresses).map(ipnet::IpNet::addr);
        let own = own.filter(|address| !address.is_loopback()).collect();
        let earlier = self.forwards.clone();
        let clear = move || conntrack::clear_stale(&earlier, &forwards, &own).map(|()| forwards);
        match tokio::task::spawn_blocking(clear).await.map_err(std::io::Error::other).flatten() {
            Ok(forwards) => self.forwards = forwards,
            Err(error) => tracing::warn!("cannot clear the connections of changed forwards: {error}"),
        }
    }

    /// Returns the taps that have to stay for now.
    async fn sweep(&mut self, wiring: &Wiring, links: &mut Links) -> Vec<String> {
        let sweep =
            plan::sweep(wiring, links, &std::mem::replace(&mut self.taps, wiring.taps()), &self.settings);
        let left: BTreeSet<_> =
            sweep.cut.iter().chain(&sweep.remove).filter_map(|name| links.get(name)?.master).collect();
        for (name, link) in sweep.cut.iter().filter_map(|name| links.get_key_value(name)) {
            if let Err(error) = self.netlink.cut(link.index).await {
                tracing::warn!("cannot take {name} off its bridge: {error}");
            }
        }
        for (name, link) in sweep.remove.iter().filter_map(|name| links.remove_entry(name)) {
            match self.netlink.remove(link.index).await {
                Ok(()) => tracing::debug!("removed the link {name}"),
                Err(error) => tracing::warn!("cannot remove the link {name}: {error}"),
            }
        }
        for (name, bridge) in links.iter().filter(|(_, link)| !link.is_ours() && left.contains(&link.index)) {
            if let Err(error) = self.netlink.restore_mtu(name, bridge.mtu).await {
                tracing::warn!("cannot give {name} its MTU back: {error}");
            }
        }

        links
            .iter()
            .filter(|(name, link)| link.is_tap() && !self.taps.contains(*name))
            .map(|(name, _)| name.clone())
            .collect()
    }

    async fn ensure_network(
        &self,
        network: &Network,
        wiring: &Wiring,
        links: &mut Links,
    ) -> Result<plan::Segment, Fault> {
        let segment = plan::segment(network, wiring, links, &self.settings)?;
        for wanted in &segment.links {
            self.netlink.ensure(wanted, links).await?;
        }
        if network.carrier == Carrier::Nat {
            let is_on_loopback =
                wiring.surroundings.resolver.servers.first().is_some_and(|server| server.is_loopback());
            forwarding::route_to_loopback(&bridge_name(network.id), is_on_loopback)
                .map_err(cannot_forward)?;
            forwarding::turn_on().map_err(cannot_forward)?;
        }
        Ok(segment)
    }

    async fn ensure_port(
        &mut self,
        port: &Port,
        segment: &plan::Segment,
        wiring: &Wiring,
        links: &mut Links,
    ) -> Result<(), Fault> {
        // A tap that a QEMU has open is never replaced for being of the other kind.
        let open = links.get(&tap_name(port.nic.id)).filter(|link| link.is_tap() && link.carrier);
        let is_multiqueue = open.map_or(port.is_multiqueue, |link| link.is_multiqueue_tap());
        // Under `br_netfilter`, a guest's call to its own forwarded port is bridged straight back to it.
        let tap =
            plan::Wanted { hairpin: !port.forwards.is_empty(), ..segment.tap(port.nic.id, is_multiqueue) };
        let index = self.netlink.ensure(&tap, links).await?;
        let Some(lease) = wiring.lease(port) else { return Ok(()) };
        self.responders
            .serve(port.nic.id, index, lease)
            .map_err(|error| Fault::passing(format!("cannot serve DHCP: {error}")))
    }
}

fn cannot_forward(error: std::io::Error) -> Fault {
    Fault::passing(format!("cannot set up IPv4 forwarding: {error}"))
}
