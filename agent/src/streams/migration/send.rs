//! The source's side.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use hostler_api::tls::{self, SERVER_NAME};
use hostler_drivers::Fault;
use hostler_drivers::firmware::Part;
use hostler_drivers::vm::{Departure, Mark, Relocated, Sockets};
use hostler_model::value::Id;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixListener};
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::carriers;
use super::stripes::{self, Stripe};
use super::wire::{
    self, Answer, DestinationPaths, FileKind, Hello, PEER_TIMEOUT, Purpose, Throttle, in_time,
};
use super::{CONTROL_FOLDER, MigrationEvent, Migrations, give_to_qemu, make_socket_folders};
use crate::freeze::await_thaw;
use crate::plan::{Peer, Transfer};
use crate::services::Services;
use crate::threads::blocking;

const REPORT_EVERY: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(super) struct PeerConnector {
    peer: Peer,
    connector: TlsConnector,
}

impl PeerConnector {
    pub(super) fn new(peer: &Peer, own: &Migrations) -> Result<Self, Fault> {
        let config =
            tls::peer::client_config(&own.certificate, &own.key, peer.key.parse().map_err(Fault::passing)?);
        Ok(Self { peer: peer.clone(), connector: Arc::new(config.map_err(Fault::passing)?).into() })
    }

    fn broken(&self, error: &io::Error) -> Fault {
        let cause = if error.kind() == io::ErrorKind::UnexpectedEof {
            "it was closed".to_owned()
        } else {
            error.to_string()
        };
        Fault::passing(format!("the connection to {} failed: {cause}", self.peer.address))
    }

    pub(super) async fn call(&self, purpose: Purpose) -> io::Result<TlsStream<TcpStream>> {
        self.call_for(purpose, None).await
    }

    /// Opens the connections of one stream.
    async fn call_striped(&self, purpose: Purpose, count: u8) -> io::Result<Vec<TlsStream<TcpStream>>> {
        let stream = Id(uuid::Uuid::new_v4());
        let mut connections = Vec::new();
        for index in 0..count {
            connections.push(self.call_for(purpose, Some(Stripe { stream, index, count })).await?);
        }
        Ok(connections)
    }

    async fn call_for(&self, purpose: Purpose, stripe: Option<Stripe>) -> io::Result<TlsStream<TcpStream>> {
        in_time(PEER_TIMEOUT, async {
            let stream = TcpStream::connect(self.peer.address).await?;
            wire::tune(&stream)?;
            let mut stream =
                self.connector.connect(SERVER_NAME.try_into().map_err(io::Error::other)?, stream).await?;
            wire::say(&mut stream, &Hello { migration: self.peer.migration, purpose, stripe })
                .await
                .map(|()| stream)
        })
        .await
    }

    /// Returns the connection once the peer has agreed.
    pub(super) async fn open(&self, purpose: Purpose) -> Result<TlsStream<TcpStream>, Fault> {
        let opening = async {
            let mut stream = self.call(purpose).await?;
            Ok(wire::hear::<Answer<()>>(&mut stream).await?.map(|()| stream))
        };
        in_time(PEER_TIMEOUT * 2, opening).await.map_err(|error| self.broken(&error))?.map_err(Fault::passing)
    }

    pub(super) async fn ask<T: DeserializeOwned>(&self, purpose: Purpose) -> Result<T, Fault> {
        let asking = async { wire::hear::<Answer<T>>(&mut self.call(purpose).await?).await };
        in_time(PEER_TIMEOUT * 2, asking).await.map_err(|error| self.broken(&error))?.map_err(Fault::passing)
    }
}

impl Migrations {
    /// Tells the destination that the move is handed over.
    pub async fn notify_handover(&self, peer: &Peer) -> Result<(), Fault> {
        PeerConnector::new(peer, self)?.ask(Purpose::Handover).await
    }

    pub async fn send(self: &Arc<Self>, transfer: &Transfer) -> Result<(), Fault> {
        let (own, transfer) = (self.clone(), transfer.clone());
        carriers::run(async move { own.carry(&transfer).await }).await
    }

    async fn carry(&self, transfer: &Transfer) -> Result<(), Fault> {
        let sender = Sender {
            transfer,
            migrations: self,
            line: PeerConnector::new(&transfer.peer, self)?,
            throttle: Arc::new(Throttle::new(transfer.bandwidth)),
        };
        let (landing, sent) = tokio::select! {
            biased;
            fault = sender.cancelled() => return Err(fault),
            done = async { Ok::<_, Fault>((sender.line.ask(Purpose::Greeting).await?, sender.send_files().await?)) } => done?,
        };
        let Some((mark, (vm, folder))) = transfer.live.zip(transfer.vm.as_ref()) else { return Ok(()) };
        sender.send_guest(*vm, mark, folder, landing, sent).await?;
        // The guest has arrived by now, and most connections are picked up again even without their entries.
        for nic in &transfer.tracked_nics {
            if let Err(fault) = super::connections::send(&sender.line, nic.clone()).await {
                tracing::warn!(%vm, "cannot hand over its connections: {fault}");
            }
        }
        Ok(())
    }
}

struct Sender<'a> {
    transfer: &'a Transfer,
    migrations: &'a Migrations,
    line: PeerConnector,
    throttle: Arc<Throttle>,
}

/// A listener whose socket is removed when it is dropped.
pub(super) struct SocketListener(pub UnixListener, PathBuf);

impl SocketListener {
    /// QEMU's user may connect to it, unless it is in the folder that only root reaches.
    pub(super) fn bind(services: &Services, path: &Path) -> Result<Self, Fault> {
        let bind = || {
            let listener = Self(UnixListener::bind(path)?, path.to_owned());
            if path.starts_with(CONTROL_FOLDER) {
                Ok(listener)
            } else {
                give_to_qemu(services, path).map(|()| listener)
            }
        };
        bind().map_err(|error| Fault::passing(format!("cannot listen on {}: {error}", path.display())))
    }
}

impl Drop for SocketListener {
    fn drop(&mut self) {
        drop(fs::remove_file(&self.1));
    }
}

impl Sender<'_> {
    async fn cancelled(&self) -> Fault {
        let mut allowed = self.migrations.allowed.clone();
        drop(allowed.wait_for(|allowed| !allowed.contains(&self.line.peer.migration)).await);
        Fault::passing("it was cancelled")
    }

    /// Returns how many bytes the files had.
    async fn send_files(&self) -> Result<u64, Fault> {
        let transfer = self.transfer.clone();
        let files = blocking(move || open_files(&transfer)).await?;
        let total = files.iter().map(|(_, _, length)| length).sum();
        let mut done = 0;
        let mut reported = Instant::now();
        let mut buffer = vec![0; self.throttle.chunk()];
        let broken = |error| self.line.broken(&error);
        for (cargo, file, length) in files {
            let mut stream = self.line.call(Purpose::File { cargo, length }).await.map_err(broken)?;
            let mut file = tokio::fs::File::from_std(file);
            let end = done + length;
            while done < end {
                let chunk = buffer.len().min(usize::try_from(end - done).unwrap_or(usize::MAX));
                let read = file.read_exact(&mut buffer[..chunk]).await;
                read.map_err(|error| Fault::passing(format!("cannot read a file to send: {error}")))?;
                self.throttle.pass(chunk).await;
                stream.write_all(&buffer[..chunk]).await.map_err(broken)?;
                done += chunk as u64;
                if reported.elapsed() >= REPORT_EVERY {
                    reported = Instant::now();
                    self.migrations.events.send(MigrationEvent::Sent {
                        migration: self.line.peer.migration,
                        done,
                        total,
                    });
                }
            }
            stream.flush().await.map_err(broken)?;
            wire::hear::<Answer<()>>(&mut stream).await.map_err(broken)?.map_err(Fault::passing)?;
        }
        Ok(total)
    }

    async fn send_guest(
        &self,
        vm: Id,
        mark: Mark,
        folder: &Path,
        landing: DestinationPaths,
        sent: u64,
    ) -> Result<(), Fault> {
        await_thaw(vm).await?;
        let (migration, epoch) = (self.line.peer.migration, self.transfer.epoch);
        let disks = self.transfer.volumes.iter().filter_map(|(pool, volume)| {
            let (source, direct_io) = landing.disks.get(&volume.id)?.clone();
            Some((
                pool.source_of(volume),
                Relocated { source, direct_io, is_mirrored: volume.location.is_local() },
            ))
        });
        let libvirt = Path::new(CONTROL_FOLDER).join(migration.to_string());
        let firmware = self.transfer.volumes.iter().filter_map(|(pool, volume)| {
            Some((pool.firmware_state(volume).folder, landing.firmware.get(&volume.id)?.clone()))
        });
        let departure = Departure {
            vm,
            mark,
            epoch,
            disks: disks.collect(),
            folders: firmware.chain([(folder.to_owned(), landing.folder)]).collect(),
            cdroms: landing.cdroms,
            libvirt,
        };
        let services = self.migrations.services.clone();
        make_socket_folders(&services)?;
        let Sockets { memory, disks } = Sockets::of(vm, epoch);
        let mut relays = JoinSet::new();
        let broken = Arc::new(OnceLock::new());
        for (path, purpose) in [
            (departure.libvirt.clone(), Purpose::Libvirt),
            (memory, Purpose::Memory),
            (disks, Purpose::Disks),
        ] {
            let listener = SocketListener::bind(&services, &path)?;
            let (throttle, stripes) = match purpose {
                Purpose::Libvirt => (Arc::new(Throttle::new(None)), 1),
                _ => (self.throttle.clone(), landing.stripes.min(carriers::threads() as u8)),
            };
            relays.spawn(serve(listener, (purpose, stripes), self.line.clone(), throttle, broken.clone()));
        }
        let events = self.migrations.events.clone();
        let (line, runtime) = (self.line.clone(), tokio::runtime::Handle::current());
        let mut migrating = std::pin::pin!(blocking(move || {
            let start_tpm = || runtime.block_on(line.ask(Purpose::Tpm));
            let report = |done, total| {
                events.send(MigrationEvent::Sent { migration, done: sent + done, total: sent + total })
            };
            services.libvirt.migrate(&departure, &start_tpm, &report)
        }));
        tokio::select! {
            // libvirt sees only that a socket has closed.
            result = &mut migrating => result.map_err(|fault| broken.get().cloned().unwrap_or(fault)),
            fault = self.cancelled() => {
                relays.shutdown().await;
                // The migration may have succeeded before the relays were broken.
                migrating.await.map_err(|_| fault)
            }
        }
    }
}

/// Opens the files to send, and returns each with its length.
fn open_files(transfer: &Transfer) -> Result<Vec<(FileKind, File, u64)>, Fault> {
    let at_rest = transfer.volumes.iter().filter(|(_, volume)| transfer.at_rest.contains(&volume.id));
    let mut files = at_rest
        .map(|(pool, volume)| Ok((FileKind::Volume(volume.id), pool.open(volume, false)?)))
        .collect::<Result<Vec<_>, Fault>>()?;
    let unreadable = |error| Fault::passing(format!("cannot read a file to send: {error}"));
    for (pool, volume) in transfer.volumes.iter().filter(|(_, volume)| volume.location.is_local()) {
        let beside = pool.firmware_state(volume).open_all()?.into_iter();
        files.extend(
            beside.map(|(file, opened)| (FileKind::Firmware { volume: Some(volume.id), file }, opened)),
        );
    }
    let in_folder = [Part::SecureBootVariables, Part::Tpm]
        .map(|part| FileKind::Firmware { volume: None, file: part.into() });
    for cargo in [FileKind::Variables, FileKind::Seed].into_iter().chain(in_folder) {
        let Some(((_, folder), name)) = transfer.vm.as_ref().zip(cargo.file_name()) else { continue };
        let file = hostler_api::durable::ignore_missing(File::open(folder.join(name))).map_err(unreadable)?;
        files.extend(file.map(|file| (cargo, file)));
    }
    files
        .into_iter()
        .map(|(cargo, file)| {
            file.metadata().map(|metadata| (cargo, file, metadata.len())).map_err(unreadable)
        })
        .collect()
}

async fn serve(
    listener: SocketListener,
    (purpose, stripes): (Purpose, u8),
    line: PeerConnector,
    throttle: Arc<Throttle>,
    broken: Arc<OnceLock<Fault>>,
) {
    let mut connections = JoinSet::new();
    while let Ok((local, _)) = listener.0.accept().await {
        let line = line.clone();
        let throttle = throttle.clone();
        let broken = broken.clone();
        connections.spawn(async move {
            let relayed = async {
                match stripes {
                    0 | 1 => wire::relay(local, line.call(purpose).await?, &throttle).await,
                    _ => stripes::deal(local, line.call_striped(purpose, stripes).await?, &throttle).await,
                }
            };
            // QEMU closes the other streams whenever it fails, and libvirt then knows why.
            if let Err(error) = relayed.await
                && (purpose == Purpose::Libvirt || error.kind() == io::ErrorKind::TimedOut)
            {
                drop(broken.set(line.broken(&error)));
            }
        });
    }
}
