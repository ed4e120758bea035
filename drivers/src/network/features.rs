//! Finds out what the kernel can do by doing it, in a network namespace that ends with the try. That also loads
//! the modules, as real use would.

use std::net::Ipv4Addr;

use nftables::expr::MetaKey;
use nftables::types::{NfFamily, NfHook};
use nix::sched::{CloneFlags, unshare};

use super::plan::{Shape, Wanted};
use super::rules::rule::{ct, header, meta, rule};
use super::rules::{Chain, Table};
use super::{Netlink, ruleset};
use crate::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    Bridge,
    Tap,
    Vlan,
    Vxlan,
    Filter,
    Nat,
    /// Conntrack in the bridge family, which firewalls need.
    Tracking,
    Ipv6,
    WireGuard,
}

async fn load(family: NfFamily, chain: Chain) -> Result<(), Fault> {
    ruleset::load(Table::new(family, vec![chain]).replacement()).await.map(drop)
}

impl Feature {
    /// Blocks, and needs root.
    pub fn try_out(self) -> Result<(), Fault> {
        let apart = move || {
            unshare(CloneFlags::CLONE_NEWNET)
                .map_err(|error| Fault::lasting(format!("cannot make a namespace to try it in: {error}")))?;
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.map_err(Fault::passing)?.block_on(self.make())
        };
        let thread = std::thread::Builder::new().spawn(apart).map_err(Fault::passing)?;
        thread.join().unwrap_or_else(|_| Err(Fault::passing("the try failed")))
    }

    async fn make(self) -> Result<(), Fault> {
        let netlink = Netlink::open()?;
        let make = async |name: &str, shape| {
            let _tap = netlink.create(&Wanted::new(name.to_owned(), shape, 1500)).await?;
            netlink.find(name).await
        };
        let made = match self {
            Self::Filter => {
                let chain = Chain::filter(
                    "try",
                    NfHook::Input,
                    0,
                    [rule().equals(header("ether", "type"), "ip").drop()],
                );
                return load(NfFamily::Bridge, chain).await;
            }
            Self::Tracking => {
                let zoned = rule().equals(meta(MetaKey::Ibriport), "try").set(ct("zone"), 1_u16);
                let limited = rule().equals(ct("mark"), 1_u32).counts_more_connections(1).drop();
                return load(NfFamily::Bridge, Chain::filter("try", NfHook::Prerouting, 0, [zoned, limited]))
                    .await;
            }
            Self::Ipv6 => return std::net::UdpSocket::bind("[::]:0").map(drop).map_err(Fault::lasting),
            Self::WireGuard => make("try", Shape::WireGuard).await,
            Self::Nat => {
                let counted = rule().has_more_connections("try", header("ip", "saddr"), 1).masquerade(None);
                let chain = Chain::nat("try", NfHook::Postrouting, 0, [counted]);
                return load(NfFamily::IP, chain).await;
            }
            Self::Bridge => make("try", Shape::Bridge).await,
            Self::Tap => make("try", Shape::Tap { is_multiqueue: true }).await,
            Self::Vxlan => {
                make(
                    "try",
                    Shape::Vxlan {
                        vni: 1,
                        port: hostler_model::kinds::network::VXLAN_PORT,
                        local: Ipv4Addr::LOCALHOST.into(),
                    },
                )
                .await
            }
            Self::Vlan => match make("parent", Shape::Bridge).await {
                Ok(parent) => make("try", Shape::Vlan { uplink: parent.index, id: 1 }).await,
                failed => failed,
            },
        };
        made.map(drop).map_err(Fault::lasting)
    }
}
