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
mod ipv6;
mod link;
mod listeners;
mod names;
mod obstacles;
mod plan;
mod resolver;
mod rules;
mod ruleset;
mod sys;
mod trunk;
mod tunnel;
mod wireguard;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use futures_util::FutureExt;
use futures_util::stream::{BoxStream, StreamExt};
use hostler_model::assigned::{Carrier, Network, Nic};
use hostler_model::filtering::Filtering;
use hostler_model::kinds::{HostPort, PortForward, Subnet};
use hostler_model::perimeter::Opening;
use hostler_model::value::{Family, Id, Name, OverlayKey};
use ipnet::IpNet;
use rtnetlink::MulticastGroup;

pub use conntrack::{Connection, add_connections, connections};
pub use features::Feature;
pub use firewall::{Tracker, dropped_packets};
pub use forwarding::are_bridges_filtered;
pub use link::{Link, Links, Netlink};
pub use listeners::host_ports;
pub use names::{bridge_name, bridge_of, tap_name};
pub use obstacles::chains_that_break_nat;
pub use plan::mtus;
pub use resolver::Resolver;
pub use trunk::Trunk;
pub use wireguard::PrivateKey;

use crate::Fault;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Anything that tells this host from the others, so that its bridges get addresses of their own.
    pub host: String,
    /// The link that VLANs are tagged on.
    pub uplink: Option<String>,
    /// The host is meant to forward between its own networks too.
    pub is_router: bool,
    /// The most connections that one NAT guest, or one behind a firewall, may have opened. Zero is no limit.
    pub connections_per_guest: u32,
    /// `None` on a host that cannot enforce firewalls.
    pub tracker: Option<Tracker>,
    /// `None` on a host that cannot encrypt overlays.
    pub overlay_key: Option<PrivateKey>,
}

impl Settings {
    fn public_key(&self) -> Option<OverlayKey> {
        self.overlay_key.as_ref().map(|key| key.public)
    }
}

/// All the networking that a host should have.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wiring {
    /// This host's end of VXLAN tunnels.
    pub address: Option<IpAddr>,
    pub surroundings: Surroundings,
    pub networks: Vec<Network>,
    pub ports: Vec<Port>,
    pub filtering: Filtering,
    /// Taps that domains have open, by name. `None` if that is not known, and then nothing is removed.
    pub held: Option<BTreeMap<String, Hold>>,
    /// Addresses for the host itself, by network. A node has none; a gateway does.
    pub host_addresses: BTreeMap<Id, Vec<IpNet>>,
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
    pub vm: Id,
    pub vm_name: Name,
    /// Ports of the host that lead to the NIC's first address of each family.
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
    /// Why the firewalls are not in force as the wiring has them.
    pub firewall_fault: Option<Fault>,
    /// Taps of Hostler's that no port asks for, and that are still there.
    pub lingering: Vec<String>,
}

impl Wiring {
    fn taps(&self) -> BTreeSet<String> {
        self.ports.iter().map(|port| tap_name(port.nic.id)).collect()
    }

    fn network_of(&self, port: &Port) -> Option<&Network> {
        self.networks.iter().find(|network| network.id == port.nic.network)
    }

    fn lease(&self, port: &Port, family: Family) -> Option<dhcp::Lease> {
        let network = self.network_of(port)?;
        let (address, subnet) =
            port.nic.addresses.iter().filter(|address| family.has(**address)).find_map(|address| {
                let served = network
                    .subnets
                    .iter()
                    .find(|subnet| subnet.dhcp.is_some() && subnet.cidr.contains(address));
                Some((*address, served?))
            })?;
        let mut told = Subnet { nameservers: network.nameservers(subnet), ..subnet.clone() };
        if told.nameservers != subnet.nameservers {
            // The gateway passes queries on to the host's first server. The guest asks the others itself.
            let Resolver { servers, search } = &self.surroundings.resolver;
            told.nameservers.extend(
                servers
                    .iter()
                    .filter(|server| family.has(**server))
                    .skip(1)
                    .filter(|server| !server.is_loopback()),
            );
            if subnet.search_list().is_empty() {
                told.search = search.iter().map(|domain| domain.trim_end_matches('.').to_owned()).collect();
            }
        }
        let (mac, server_mac) = (port.nic.mac, names::tap_mac(port.nic.id));
        Some(dhcp::Lease {
            mac,
            server_mac,
            address,
            subnet: told,
            mtu: network.mtu,
            hostname: port.vm_name.to_hostname(),
        })
    }

    fn leases(&self, port: &Port) -> Vec<dhcp::Lease> {
        Family::ALL.into_iter().filter_map(|family| self.lease(port, family)).collect()
    }

    fn has_nat(&self, family: Family) -> bool {
        let subnets = self
            .networks
            .iter()
            .filter(|network| network.carrier == Carrier::Nat)
            .flat_map(|network| &network.subnets);
        subnets.map(Subnet::family).any(|own| own == family)
    }
}

/// The owner of the host's guest networking. Dropping it stops DHCP and leaves all else in place.
pub struct Networks {
    settings: Settings,
    netlink: Netlink,
    link_events: BoxStream<'static, ()>,
    ruleset: ruleset::Ruleset,
    firewalls: firewall::Compiler,
    /// The NICs whose connections have been tracked without a break.
    tracked: BTreeSet<Id>,
    responders: dhcp::Responders,
    /// The taps of the last wiring.
    taps: BTreeSet<String>,
    /// The forwards for which stale connections were last cleared.
    forwards: conntrack::Forwards,
}

impl Networks {
    pub fn open(settings: Settings) -> Result<Self, Fault> {
        let (connection, _, events) = rtnetlink::new_multicast_connection(&[
            MulticastGroup::Link,
            MulticastGroup::Ipv4Ifaddr,
            MulticastGroup::Ipv6Ifaddr,
        ])
        .map_err(|error| Fault::passing(format!("cannot listen to netlink: {error}")))?;
        tokio::spawn(connection);
        Ok(Self {
            settings,
            netlink: Netlink::open()?,
            link_events: events.map(drop).chain(futures_util::stream::pending()).boxed(),
            ruleset: ruleset::Ruleset::new(),
            firewalls: firewall::Compiler::new(uuid::Uuid::new_v4().as_u128() as u16),
            tracked: BTreeSet::new(),
            responders: dhcp::Responders::default(),
            taps: BTreeSet::new(),
            forwards: conntrack::Forwards::new(),
        })
    }

    /// Returns when a link or an address has changed, or something else has changed one of Hostler's tables.
    pub async fn changed(&mut self) {
        tokio::select! {
            _ = self.link_events.next() => {}
            () = self.ruleset.disturbed() => {}
        }
    }

    /// Puts back at once any table that something else has changed.
    pub async fn repair_rules(&mut self) {
        if self.ruleset.repair().await {
            self.tracked.clear();
        }
    }

    pub async fn converge(&mut self, wiring: &Wiring) -> Wired {
        while self.link_events.next().now_or_never().is_some() {}
        self.try_converge(wiring).await.unwrap_or_else(|fault| Wired {
            networks: wiring.networks.iter().map(|network| (network.id, Err(fault.clone()))).collect(),
            nics: wiring.ports.iter().map(|port| (port.nic.id, Err(fault.clone()))).collect(),
            firewall_fault: Some(fault.clone()),
            lingering: Vec::new(),
        })
    }

    async fn try_converge(&mut self, wiring: &Wiring) -> Result<Wired, Fault> {
        let mut links = self.netlink.links().await?;
        if wiring
            .networks
            .iter()
            .any(|network| matches!(network.carrier, Carrier::Vxlan { .. } | Carrier::Encrypted { .. }))
        {
            self.netlink.add_peers(&mut links).await?;
        }
        // A tap must leave its bridge before its rules go, and must have its rules before it joins one.
        let leased = wiring.ports.iter().filter(|port| !wiring.leases(port).is_empty());
        let leased: BTreeSet<_> = leased.map(|port| port.nic.id).collect();
        self.responders.retain(|nic| leased.contains(&nic));
        let mut wired = Wired { lingering: self.sweep(wiring, &mut links).await, ..Wired::default() };
        let has_forwards = wiring.ports.iter().any(|port| !port.forwards.is_empty());
        let listening = match has_forwards {
            true => tokio::task::spawn_blocking(host_ports).await.map_err(Fault::passing)?,
            false => BTreeSet::new(),
        };
        let host = self.host_state(wiring, &links, listening).map_err(cannot_forward)?;
        self.repair_rules().await;
        self.ruleset.ensure(rules::tables(wiring, &host)).await?;
        self.clear_stale_connections(rules::forwards(wiring, &host.listening), &links).await;

        let wireguard = self.ensure_wireguard(wiring, &mut links).await;
        let mut segments = Vec::new();
        for network in &wiring.networks {
            let is_encrypted = matches!(network.carrier, Carrier::Encrypted { .. });
            let segment = self.ensure_network(network, wiring, &mut links).await;
            segments.push(if is_encrypted { wireguard.clone().and(segment) } else { segment });
        }
        // A firewall's zones follow from the bridges.
        wired.firewall_fault = self.ensure_firewalls(wiring, &links).await.err();

        for (network, segment) in wiring.networks.iter().zip(segments) {
            for port in wiring.ports.iter().filter(|port| port.nic.network == network.id) {
                let unguarded = wired
                    .firewall_fault
                    .as_ref()
                    .filter(|_| wiring.filtering.of_vm(port.vm).next().is_some());
                let result = match (&segment, unguarded) {
                    (Ok(segment), None) => self.ensure_port(port, segment, wiring, &mut links).await,
                    (Ok(_), Some(fault)) => Err(fault.of("its firewall")),
                    (Err(fault), _) => Err(fault.of(format_args!("network \"{}\"", network.name))),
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

    async fn ensure_firewalls(&mut self, wiring: &Wiring, links: &Links) -> Result<(), Fault> {
        let Settings { tracker, connections_per_guest, .. } = self.settings;
        // The rules that an earlier run of the agent has loaded stay.
        if tracker.is_none() && !wiring.filtering.is_empty() {
            return Err(Fault::lasting(
                "this host's kernel has no conntrack for bridges; run `hostler doctor` there",
            ));
        }
        self.ruleset
            .ensure_firewall(self.firewalls.tables(tracker, wiring, links, connections_per_guest))
            .await?;

        let guarded = wiring.ports.iter().filter(|port| wiring.filtering.of_vm(port.vm).next().is_some());
        let earlier = std::mem::replace(&mut self.tracked, guarded.clone().map(|port| port.nic.id).collect());
        let newly = guarded.filter(|port| !earlier.contains(&port.nic.id));
        let bridges: BTreeSet<_> = newly.filter_map(|port| wiring.network_of(port)).map(bridge_of).collect();
        if !bridges.is_empty() {
            let links = links.clone();
            let forget = move || conntrack::forget_windows(&Vec::from_iter(bridges), &links);
            if let Err(error) =
                tokio::task::spawn_blocking(forget).await.map_err(std::io::Error::other).flatten()
            {
                tracing::warn!("connections that were open before their firewall may hang: {error}");
            }
        }
        Ok(())
    }

    async fn ensure_wireguard(&self, wiring: &Wiring, links: &mut Links) -> Result<(), Fault> {
        let encrypted = wiring.networks.iter().filter_map(|own| {
            if let Carrier::Encrypted { peers, .. } = &own.carrier { Some(peers) } else { None }
        });
        if encrypted.clone().next().is_none() {
            return Ok(());
        }
        let key = self.settings.overlay_key.as_ref().ok_or_else(plan::no_key)?;
        let peers = encrypted
            .flatten()
            .filter(|(_, own)| **own != key.public)
            .map(|(address, own)| (*own, *address))
            .collect();
        let link = self.netlink.ensure(&plan::wireguard(key.public), links).await?;
        wireguard::configure(link, key, &peers)
            .await
            .map_err(|error| Fault::passing(format!("cannot set up WireGuard: {error}")))
    }

    /// Also takes over the kernel's switches for forwarding, or gives each back once nothing needs it.
    fn host_state(
        &self,
        wiring: &Wiring,
        links: &Links,
        listening: BTreeSet<HostPort>,
    ) -> std::io::Result<rules::HostState> {
        let is_another_tools =
            |name: &String| forwarding::OTHER_TOOLS_LINKS.iter().any(|start| name.starts_with(start));
        for family in Family::ALL {
            if wiring.has_nat(family) {
                forwarding::claim(family)?;
            } else if forwarding::is_hostlers(family)
                && !self.settings.is_router
                && !links.keys().any(is_another_tools)
            {
                forwarding::release(family)?;
            }
        }
        let bridges = links.values().filter(|link| link.is_hosts_bridge()).map(|bridge| bridge.index);
        Ok(rules::HostState {
            listening,
            owns_forwarding: Family::ALL
                .into_iter()
                .filter(|family| forwarding::is_hostlers(*family) && !self.settings.is_router)
                .collect(),
            overlay_key: self.settings.public_key(),
            filtered_bridges: if are_bridges_filtered() { bridges.collect() } else { Vec::new() },
            connections_per_guest: self.settings.connections_per_guest,
        })
    }

    /// A failure is tried again with the next pass.
    async fn clear_stale_connections(&mut self, forwards: conntrack::Forwards, links: &Links) {
        if forwards == self.forwards {
            return;
        }
        let own = links.values().flat_map(|link| &link.addresses).map(IpNet::addr);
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
                wiring.surroundings.resolver.first(Family::V4).is_some_and(|server| server.is_loopback());
            forwarding::route_to_loopback(&bridge_name(network.id), is_on_loopback)
                .map_err(cannot_forward)?;
            network
                .subnets
                .iter()
                .try_for_each(|subnet| forwarding::turn_on(subnet.family()))
                .map_err(cannot_forward)?;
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
        let leases = wiring.leases(port);
        if leases.is_empty() {
            return Ok(());
        }
        self.responders
            .serve(port.nic.id, index, leases)
            .map_err(|error| Fault::passing(format!("cannot serve DHCP: {error}")))
    }
}

fn cannot_forward(error: std::io::Error) -> Fault {
    Fault::passing(format!("cannot set up forwarding: {error}"))
}
