//! The lab's network: one bridge on the switch, and a veth pair from each host to it.

use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use nix::net::if_::if_nametoindex;
use nix::sched::{CloneFlags, setns};
use rtnetlink::{Handle, LinkBridge, LinkUnspec, LinkVeth};

use super::host::{LabHost, on_own_thread};
use super::layout::{Lab, PREFIX_LENGTH, Role};

pub const UPLINK: &str = "eth0";
const BRIDGE: &str = "br0";
/// Room for jumbo frames inside VXLAN.
const MTU: u32 = 9100;

/// Talks to netlink in the calling thread's network namespace.
fn netlink<T>(work: impl AsyncFnOnce(Handle) -> Result<T>) -> Result<T> {
    hostler_client::block_on(async {
        let (connection, handle, _) = rtnetlink::new_connection()?;
        tokio::spawn(connection);
        work(handle).await
    })
}

fn on_switch<T: Send>(lab: &Lab, work: impl AsyncFnOnce(Handle) -> Result<T> + Send) -> Result<T> {
    let namespace = lab.of(Role::Switch).namespace("net").context("the lab is not running; start it anew")?;
    on_own_thread(|| {
        setns(namespace, CloneFlags::CLONE_NEWNET)?;
        netlink(work)
    })
}

/// Sets up the new, empty network namespace that the calling thread is in.
pub fn connect(host: &LabHost<'_>) -> Result<()> {
    // A new namespace inherits these from the machine.
    for (setting, value) in
        [("ip_forward", "0"), ("conf/all/rp_filter", "0"), ("conf/default/rp_filter", "0")]
    {
        std::fs::write(format!("/proc/sys/net/ipv4/{setting}"), value)
            .with_context(|| format!("cannot set {setting}"))?;
    }
    if host.role == Role::Switch {
        return netlink(async |handle| {
            Ok(handle.link().add(LinkBridge::new(BRIDGE).mcast_snooping(false).build()).execute().await?)
        });
    }
    let (port, address) = (host.role.name(), host.role.address());
    // The kernel takes its time to clear away the links of a host that has crashed.
    on_switch(host.lab, async |handle| {
        if let Ok(stale) = if_nametoindex(port.as_str()) {
            drop(handle.link().del(stale).execute().await);
        }
        Ok(())
    })?;
    let switch = host.lab.of(Role::Switch).namespace("net")?;
    netlink(async |handle| {
        let links = handle.link();
        links.add(LinkVeth::new(UPLINK, &port).build()).execute().await?;
        let own = if_nametoindex(UPLINK)?;
        let far = if_nametoindex(port.as_str())?;
        // The same address after a crash, as a real card has, so that the others' ARP caches stay right.
        let mac = [&[0x02, 0x00], &address.octets()[..]].concat();
        links.set(LinkUnspec::new_with_index(own).address(mac).mtu(MTU).up().build()).execute().await?;
        links
            .set(LinkUnspec::new_with_index(far).mtu(MTU).setns_by_fd(switch.as_raw_fd()).build())
            .execute()
            .await?;
        links.set(LinkUnspec::new_with_name("lo").up().build()).execute().await?;
        Ok(handle.address().add(own, address.into(), PREFIX_LENGTH).execute().await?)
    })
    .with_context(|| format!("cannot make the link of {port}"))?;
    set_plugged(host, true)
}

/// An unplugged host keeps its carrier, and its frames go nowhere.
pub fn set_plugged(host: &LabHost<'_>, plugged: bool) -> Result<()> {
    let port = host.role.name();
    on_switch(host.lab, async |handle| {
        let bridge = if plugged { if_nametoindex(BRIDGE)? } else { 0 };
        Ok(handle
            .link()
            .set(LinkUnspec::new_with_name(&port).controller(bridge).up().build())
            .execute()
            .await?)
    })
}
