//! Brings one link to what the plan wants, through netlink.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use futures_util::{StreamExt, TryStreamExt};
use ipnet::IpNet;
use rtnetlink::packet_core::{
    NLM_F_ACK, NLM_F_APPEND, NLM_F_CREATE, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload,
};
use rtnetlink::packet_route::RouteNetlinkMessage;
use rtnetlink::packet_route::address::AddressHeaderFlags;
use rtnetlink::packet_route::neighbour::{NeighbourFlags, NeighbourMessage};
use rtnetlink::{
    AddressMessageBuilder, Error, LinkBridge, LinkBridgePort, LinkUnspec, LinkVlan, LinkVxlan, LinkWireguard,
};

use super::link::{Link, Links, Netlink, UNFINISHED_GROUP};
use super::plan::{Shape, Wanted};
use super::sys::NewTap;
use crate::Fault;

fn io_error(error: Error) -> io::Error {
    match error {
        Error::NetlinkError(message) => message.to_io(),
        other => io::Error::other(other),
    }
}

/// Leaves a link with no IPv6 address but those that it is given. Any other would put the host on the guests' network.
fn set_up_ipv6(wanted: &Wanted) -> io::Result<()> {
    let set =
        |setting, value| std::fs::write(format!("/proc/sys/net/ipv6/conf/{}/{setting}", wanted.name), value);
    if !wanted.has_ipv6() {
        // The kernel may lack IPv6 altogether.
        drop(set("disable_ipv6", "1"));
        return Ok(());
    }
    [("accept_ra", "0"), ("addr_gen_mode", "1"), ("disable_ipv6", "0")]
        .into_iter()
        .try_for_each(|(setting, value)| set(setting, value))
}

impl Netlink {
    /// Makes or corrects the link, notes it in `links`, and returns its index.
    pub(super) async fn ensure(&self, wanted: &Wanted, links: &mut Links) -> Result<u32, Fault> {
        let name = &wanted.name;
        if links.get(name).is_some_and(|link| !link.is_ours()) {
            return Err(Fault::lasting(format!(
                "a link that is not Hostler's has the name {name}; rename or remove it"
            )));
        }
        let master = wanted.master.as_ref().and_then(|master| links.get(master)).map(|master| master.index);
        let link = self.converge(wanted, links.remove(name), master).await.map_err(|error| match (error.kind(), &wanted.shape) {
            (io::ErrorKind::Unsupported, Shape::Vlan { .. }) => {
                Fault::lasting("this host's kernel has no 802.1Q; load the module 8021q, or set `vlan_over_vxlan` in scheduler.toml")
            }
            (io::ErrorKind::AlreadyExists, Shape::Vlan { id, .. }) => Fault::lasting(format!("the host has its own link for VLAN {id}; use a flat network on a bridge over it")),
            (io::ErrorKind::AlreadyExists, Shape::Vxlan { vni, .. }) => Fault::passing(format!("another link on this host has the VNI {vni}")),
            _ => Fault::passing(format!("cannot set up the link {name}: {error}")),
        })?;
        let index = link.index;
        links.insert(name.clone(), link);
        Ok(index)
    }

    async fn converge(&self, wanted: &Wanted, found: Option<Link>, master: Option<u32>) -> io::Result<Link> {
        let (link, new_tap) = match found {
            Some(link) if link.alias == wanted.alias() => (link, None),
            other => {
                if let Some(other) = other {
                    self.remove(other.index).await?;
                }
                let new_tap = self.create(wanted).await?;
                (self.find(&wanted.name).await?, new_tap)
            }
        };
        let is_met = wanted.is_met_by(&link, master);
        if !is_met || link.addresses != wanted.addresses {
            set_up_ipv6(wanted)?;
        }
        if !is_met {
            let mut change = LinkUnspec::new_with_index(link.index)
                .alias(wanted.alias())
                .link_group(0)
                .mtu(wanted.mtu)
                .up();
            if let Some(mac) = wanted.mac {
                change = change.address(mac.0.to_vec());
            }
            self.0
                .link()
                .set(change.controller(master.unwrap_or(0)).build())
                .execute()
                .await
                .map_err(io_error)?;
        }
        // A port that joins a bridge starts with hairpin mode off.
        if wanted.hairpin != (link.hairpin && link.master == master) {
            let change = LinkBridgePort::new(link.index).hairpin(wanted.hairpin).build();
            self.0.link().set_port(change).execute().await.map_err(io_error)?;
        }
        new_tap.map_or(Ok(()), NewTap::keep)?;

        for address in link.addresses.difference(&wanted.addresses) {
            let message = match *address {
                IpNet::V4(own) => AddressMessageBuilder::<Ipv4Addr>::new()
                    .index(link.index)
                    .address(own.addr(), own.prefix_len())
                    .build(),
                IpNet::V6(own) if wanted.has_ipv6() => AddressMessageBuilder::<Ipv6Addr>::new()
                    .index(link.index)
                    .address(own.addr(), own.prefix_len())
                    .build(),
                // It has gone with the link's IPv6.
                IpNet::V6(_) => continue,
            };
            self.0.address().del(message).execute().await.map_err(io_error)?;
        }
        for address in wanted.addresses.difference(&link.addresses) {
            let mut request =
                self.0.address().add(link.index, address.addr(), address.prefix_len()).replace();
            if address.addr().is_ipv6() {
                request.message_mut().header.flags |= AddressHeaderFlags::Nodad;
            }
            request.execute().await.map_err(io_error)?;
        }
        for peer in link.peers.difference(&wanted.peers) {
            self.0.neighbours().del(self.flood_entry(link.index, *peer)).execute().await.map_err(io_error)?;
        }
        for peer in wanted.peers.difference(&link.peers) {
            self.append(self.flood_entry(link.index, *peer)).await?;
        }
        Ok(Link { alias: wanted.alias(), mtu: wanted.mtu, ..link })
    }

    /// The link starts down.
    pub(super) async fn create(&self, wanted: &Wanted) -> io::Result<Option<NewTap>> {
        let name = &wanted.name;
        let message = match wanted.shape {
            Shape::Tap { is_multiqueue } => return NewTap::create(name, is_multiqueue).map(Some),
            // Without a querier on the network, snooping would lose the guests' multicast.
            // Without STP, a forward delay only ends in an event for each port, which would make the agent look at every VM.
            Shape::Bridge => {
                let bridge = LinkBridge::new(name).mcast_snooping(false).forward_delay(0);
                bridge.down().link_group(UNFINISHED_GROUP).build()
            }
            Shape::WireGuard => LinkWireguard::new(name).down().link_group(UNFINISHED_GROUP).build(),
            Shape::Vlan { uplink, id } => {
                LinkVlan::new(name, uplink, id).down().link_group(UNFINISHED_GROUP).build()
            }
            Shape::Vxlan { vni, port, local } => {
                let vxlan =
                    LinkVxlan::new(name, vni).port(port).learning(true).down().link_group(UNFINISHED_GROUP);
                match local {
                    IpAddr::V4(local) => vxlan.local(local).build(),
                    IpAddr::V6(local) => vxlan.local6(local).build(),
                }
            }
        };
        self.0.link().add(message).execute().await.map(|()| None).map_err(io_error)
    }

    pub(super) async fn find(&self, name: &str) -> io::Result<Link> {
        let found: Vec<_> =
            self.0.link().get().match_name(name).execute().try_collect().await.map_err(io_error)?;
        found
            .into_iter()
            .next()
            .map(|message| Link::read(message).1)
            .ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    pub(super) async fn remove(&self, index: u32) -> io::Result<()> {
        match self.0.link().del(index).execute().await.map_err(io_error) {
            Err(error) if error.raw_os_error() == Some(nix::libc::ENODEV) => Ok(()),
            removed => removed,
        }
    }

    pub(super) async fn cut(&self, index: u32) -> io::Result<()> {
        self.0
            .link()
            .set(LinkUnspec::new_with_index(index).nocontroller().down().build())
            .execute()
            .await
            .map_err(io_error)
    }

    /// When a bridge loses its last port, the kernel may put its MTU back to 1500. This undoes that.
    pub(super) async fn restore_mtu(&self, name: &str, mtu: u32) -> io::Result<()> {
        let bridge = self.find(name).await?;
        if bridge.mtu == mtu {
            return Ok(());
        }
        self.0
            .link()
            .set(LinkUnspec::new_with_index(bridge.index).mtu(mtu).build())
            .execute()
            .await
            .map_err(io_error)
    }

    fn flood_entry(&self, index: u32, peer: IpAddr) -> NeighbourMessage {
        self.0
            .neighbours()
            .add_bridge(index, &[0; 6])
            .flags(NeighbourFlags::Own)
            .destination(peer)
            .message_mut()
            .clone()
    }

    /// The library's own request would replace the list of peers, where this adds to it.
    async fn append(&self, entry: NeighbourMessage) -> io::Result<()> {
        let mut request = NetlinkMessage::from(RouteNetlinkMessage::NewNeighbour(entry));
        request.header.flags = NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE | NLM_F_APPEND;
        let mut answers = self.0.clone().request(request).map_err(io_error)?;
        while let Some(answer) = answers.next().await {
            if let NetlinkPayload::Error(error) = answer.payload {
                return Err(error.to_io());
            }
        }
        Ok(())
    }
}
