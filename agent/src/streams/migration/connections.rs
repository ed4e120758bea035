//! Hands over the connections of a guest that is behind a firewall. The guest is paused meanwhile, so none is missed.

use std::io;

use hostler_drivers::Fault;
use hostler_drivers::network::{Connection, Netlink, add_connections, connections};
use tokio::io::{AsyncRead, AsyncWrite};

use super::send::PeerConnector;
use super::wire::{self, Answer, PEER_TIMEOUT, Purpose, in_time};
use crate::plan::TrackedNic;

use crate::threads::blocking;

/// So many stay well below the longest message.
const IN_ONE_MESSAGE: usize = 10_000;

pub(super) async fn send(line: &PeerConnector, nic: TrackedNic) -> Result<(), Fault> {
    let links = Netlink::open()?.links().await?;
    let purpose = Purpose::Connections { nic: nic.id };
    let all =
        blocking(move || connections(&nic.bridge, &nic.addresses, &links).map_err(Fault::passing)).await?;
    for some in all.chunks(IN_ONE_MESSAGE) {
        let telling = async {
            let mut stream = line.call(purpose).await?;
            wire::say(&mut stream, &some).await?;
            wire::hear::<Answer<()>>(&mut stream).await
        };
        in_time(PEER_TIMEOUT, telling).await.map_err(Fault::passing)?.map_err(Fault::passing)?;
    }
    Ok(())
}

/// `nic` is `None` if no firewall guards it here.
pub(super) async fn receive(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    nic: Option<TrackedNic>,
) -> io::Result<()> {
    let told: Vec<Connection> = in_time(PEER_TIMEOUT, wire::hear(stream)).await?;
    let add = async {
        let Some(nic) = nic else { return Ok(()) };
        let links = Netlink::open()?.links().await?;
        blocking(move || add_connections(&nic.bridge, &told, &links).map_err(Fault::passing)).await
    };
    wire::say(stream, &add.await.map_err(|fault: Fault| fault.message)).await
}
