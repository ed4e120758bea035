//! The node's key, and the peers of the one WireGuard link that carries all its encrypted overlays.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};

use futures_util::StreamExt;
use genetlink::GenetlinkHandle;
use hostler_model::kinds::network::WIREGUARD_PORT;
use hostler_model::value::OverlayKey;
use netlink_packet_generic::GenlMessage;
use netlink_packet_wireguard::{
    WireguardAddressFamily, WireguardAllowedIp, WireguardAllowedIpAttr, WireguardAttribute, WireguardCmd,
    WireguardMessage, WireguardPeer, WireguardPeerAttribute, WireguardPeerFlags,
};
use rtnetlink::packet_core::{NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use x25519_dalek::{X25519_BASEPOINT_BYTES, x25519};

/// A netlink attribute holds at most 64 KiB.
const PEERS_IN_A_MESSAGE: usize = 200;

#[derive(Clone)]
pub struct PrivateKey {
    secret: [u8; 32],
    pub public: OverlayKey,
}

impl PrivateKey {
    /// Any random bytes are a key.
    pub fn new(secret: [u8; 32]) -> Self {
        Self { secret, public: OverlayKey(x25519(secret, X25519_BASEPOINT_BYTES)) }
    }
}

impl std::fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the private key of {}", self.public)
    }
}

async fn ask(
    handle: &mut GenetlinkHandle,
    cmd: WireguardCmd,
    flags: u16,
    attributes: Vec<WireguardAttribute>,
) -> io::Result<Vec<WireguardAttribute>> {
    let mut request = NetlinkMessage::from(GenlMessage::from_payload(WireguardMessage { cmd, attributes }));
    request.header.flags = NLM_F_REQUEST | flags;
    let mut answers = handle.request(request).await.map_err(io::Error::other)?;
    let mut found = Vec::new();
    while let Some(answer) = answers.next().await {
        match answer.map_err(io::Error::other)?.payload {
            NetlinkPayload::InnerMessage(message) => found.extend(message.payload.attributes),
            NetlinkPayload::Error(error) if error.code.is_some() => return Err(error.to_io()),
            _ => {}
        }
    }
    Ok(found)
}

fn peer(key: OverlayKey, address: IpAddr) -> WireguardPeer {
    let allowed = WireguardAllowedIp(vec![
        WireguardAllowedIpAttr::Family(WireguardAddressFamily::Ipv6),
        WireguardAllowedIpAttr::IpAddr(key.inner_address().into()),
        WireguardAllowedIpAttr::Cidr(128),
    ]);
    WireguardPeer(vec![
        WireguardPeerAttribute::PublicKey(key.0),
        WireguardPeerAttribute::Endpoint(SocketAddr::new(address, WIREGUARD_PORT)),
        WireguardPeerAttribute::AllowedIps(vec![allowed]),
    ])
}

fn endpoint_of(WireguardPeer(attributes): &WireguardPeer) -> Option<(OverlayKey, Option<SocketAddr>)> {
    let key = attributes
        .iter()
        .find_map(|own| if let WireguardPeerAttribute::PublicKey(key) = own { Some(*key) } else { None })?;
    let endpoint = attributes
        .iter()
        .find_map(|own| if let WireguardPeerAttribute::Endpoint(at) = own { Some(*at) } else { None });
    Some((OverlayKey(key), endpoint))
}

/// Changes only what differs, since a peer that is set anew loses its session.
pub(super) async fn configure(
    link: u32,
    key: &PrivateKey,
    peers: &BTreeMap<OverlayKey, IpAddr>,
) -> io::Result<()> {
    let (connection, mut handle, _) = genetlink::new_connection()?;
    let work = async {
        let device =
            ask(&mut handle, WireguardCmd::GetDevice, NLM_F_DUMP, vec![WireguardAttribute::IfIndex(link)])
                .await?;
        let listed = device
            .iter()
            .flat_map(|own| if let WireguardAttribute::Peers(peers) = own { peers.as_slice() } else { &[] });
        let present: BTreeMap<_, _> = listed.filter_map(endpoint_of).collect();

        let mut changes = Vec::new();
        if !device.contains(&WireguardAttribute::PublicKey(key.public.0))
            || !device.contains(&WireguardAttribute::ListenPort(WIREGUARD_PORT))
        {
            changes.push(vec![
                WireguardAttribute::PrivateKey(key.secret),
                WireguardAttribute::ListenPort(WIREGUARD_PORT),
            ]);
        }
        let gone = present.keys().filter(|key| !peers.contains_key(key)).map(|key| {
            WireguardPeer(vec![
                WireguardPeerAttribute::PublicKey(key.0),
                WireguardPeerAttribute::Flags(WireguardPeerFlags::RemoveMe),
            ])
        });
        let is_set = |key, address| present.get(key) == Some(&Some(SocketAddr::new(address, WIREGUARD_PORT)));
        let new = peers
            .iter()
            .filter(|(key, address)| !is_set(key, **address))
            .map(|(key, address)| peer(*key, *address));
        let edited: Vec<_> = gone.chain(new).collect();
        changes.extend(
            edited.chunks(PEERS_IN_A_MESSAGE).map(|some| vec![WireguardAttribute::Peers(some.to_vec())]),
        );

        for mut attributes in changes {
            attributes.insert(0, WireguardAttribute::IfIndex(link));
            ask(&mut handle, WireguardCmd::SetDevice, NLM_F_ACK, attributes).await?;
        }
        Ok(())
    };
    tokio::select! {
        done = work => done,
        () = connection => Err(io::ErrorKind::BrokenPipe.into()),
    }
}
