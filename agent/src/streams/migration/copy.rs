//! Both ends of a copy of a snapshot. The node that makes the copy calls the one that has the snapshot, and reads it over NBD.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use hostler_drivers::Fault;
use hostler_drivers::firmware::{Part, StateFile};
use hostler_drivers::vm::Sockets;
use hostler_drivers::volume::{Pool, Snapshot, snapshot_name};
use hostler_model::assigned::Volume;
use hostler_model::value::ByteSize;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::server::TlsStream;

use super::send::{PeerConnector, SocketListener};
use super::wire::{self, Answer, Purpose, Throttle};
use super::{Migrations, make_socket_folders};
use crate::plan::{CopyWork, Lent, Original, Peer};
use crate::services::Services;
use crate::threads::blocking;

/// The other node hears of a copy at the same time as this one, and may need a moment to listen.
const PATIENCE: Duration = Duration::from_secs(5);
const ASK_AGAIN: Duration = Duration::from_millis(100);

/// What a copy needs beside the disk's data.
#[derive(Serialize, Deserialize)]
struct Outline {
    /// The most room that the data takes.
    data: ByteSize,
    /// The UEFI variables in Base64, since they hold the guest's boot entries. A copy gets a TPM of its own.
    variables: Vec<(Part, String)>,
}

fn outline(pool: &Pool, volume: &Volume, tag: u64) -> Result<Outline, Fault> {
    let mut variables = Vec::new();
    for part in [Part::Variables, Part::SecureBootVariables] {
        let bytes = pool.firmware_state(volume).read(StateFile { part, snapshot: Some(tag) })?;
        variables.extend(bytes.map(|bytes| (part, BASE64_STANDARD.encode(bytes))));
    }
    Ok(Outline { data: pool.allocated(volume)?, variables })
}

fn create(work: &CopyWork, from: &Snapshot<'_>, outline: &Outline) -> Result<(), Fault> {
    let add_variables = || {
        outline.variables.iter().try_for_each(|(part, text)| {
            let bytes = BASE64_STANDARD.decode(text).map_err(Fault::passing)?;
            work.pool.firmware_state(&work.volume).write((*part).into(), &bytes)
        })
    };
    work.pool.create_copy(&work.volume, from, outline.data, add_variables)
}

impl Migrations {
    pub async fn copy(self: &Arc<Self>, work: &CopyWork) -> Result<(), Fault> {
        let own = work.clone();
        match work.source.clone() {
            Original::There(peer) => {
                let migrations = self.clone();
                super::carriers::run(async move { migrations.copy_from(own, &peer).await }).await
            }
            Original::Here(pool, volume) => {
                let name = snapshot_name(work.tag);
                blocking(move || {
                    create(&own, &Snapshot::Of(&pool, &volume, &name), &outline(&pool, &volume, own.tag)?)
                })
                .await
            }
        }
    }

    async fn copy_from(&self, work: CopyWork, peer: &Peer) -> Result<(), Fault> {
        let (line, began) = (PeerConnector::new(peer, self)?, Instant::now());
        let outline = loop {
            match line.ask::<Outline>(Purpose::Outline { tag: work.tag }).await {
                Err(_) if began.elapsed() < PATIENCE => tokio::time::sleep(ASK_AGAIN).await,
                asked => break asked?,
            }
        };
        let stream = line.open(Purpose::Snapshot { tag: work.tag }).await?;
        make_socket_folders(&self.services)?;
        let socket = Path::new(Sockets::FOLDER).join(format!("copy-{}", work.volume.id));
        let listener = SocketListener::bind(&self.services, &socket)?;
        // qemu-img fails if its connection ends early, so its own result is all that counts.
        let relay = async {
            if let Ok((local, _)) = listener.0.accept().await {
                drop(wire::relay(local, stream, &Throttle::new(None)).await);
            }
            std::future::pending().await
        };
        tokio::select! {
            made = blocking(move || create(&work, &Snapshot::Served(&socket), &outline)) => made,
            never = relay => never,
        }
    }
}

/// Answers a node that copies one of this node's snapshots.
pub(super) async fn lend(
    mut stream: TlsStream<TcpStream>,
    purpose: Purpose,
    lent: Lent,
    services: Arc<Services>,
) -> io::Result<()> {
    let said = |fault: Fault| format!("on the node of its original, {fault}");
    let Lent { pool, volume, .. } = lent;
    match purpose {
        Purpose::Outline { tag } => {
            wire::say(&mut stream, &blocking(move || outline(&pool, &volume, tag)).await.map_err(said)).await
        }
        Purpose::Snapshot { tag } => {
            let serve = move || {
                make_socket_folders(&services)?;
                pool.serve_snapshot(&volume, &snapshot_name(tag), Sockets::FOLDER.as_ref())
            };
            let (socket, _server) = match blocking(serve).await {
                Ok(served) => served,
                Err(fault) => return wire::say(&mut stream, &Answer::<()>::Err(said(fault))).await,
            };
            wire::say(&mut stream, &Answer::Ok(())).await?;
            socket.set_nonblocking(true)?;
            wire::relay(UnixStream::from_std(socket)?, stream, &Throttle::new(None)).await
        }
        _ => Ok(()),
    }
}
