//! The destination's side. It listens only while a move is expected, and serves each move to its own peer alone.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use hostler_api::tls::{self, Identity};
use hostler_drivers::Fault;
use hostler_drivers::firmware::FirmwareState;
use hostler_drivers::vm::{Sockets, tpm};
use hostler_drivers::volume::Survey;
use hostler_model::value::Id;
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::carriers;
use super::stripes::{self, MOST_STRIPES, Stripe};
use super::wire::{
    self, Answer, CHUNK, DestinationPaths, FileKind, Hello, PEER_TIMEOUT, Purpose, Throttle, in_time,
};
use super::{MigrationEvent, Migrations, give_to_qemu, make_socket_folders};
use crate::plan::{Arrival, Lent};
use crate::services::Services;
use crate::stored::make_vm_folder;
use crate::threads::blocking;

/// The node's address, and what it expects there.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Arrivals {
    pub address: Option<IpAddr>,
    pub moves: BTreeMap<Id, Arrival>,
    /// By volume and tag, the snapshots that other nodes will ask for.
    pub lent: BTreeMap<(Id, u64), Lent>,
}

impl Arrivals {
    /// The keys of the nodes that may connect.
    fn peers(&self) -> impl Iterator<Item = &String> {
        self.moves
            .values()
            .map(|arrival| &arrival.key)
            .chain(self.lent.values().flat_map(|lent| &lent.readers))
    }
}

/// More connections than this at once wait in the kernel.
const CONNECTIONS: usize = 512;

impl Migrations {
    /// Ends when the reconciler does.
    pub async fn listen(self: Arc<Self>, mut wanted: watch::Receiver<Arrivals>) {
        let mut listener = None::<TcpListener>;
        let mut connections = JoinSet::new();
        let mut before = BTreeMap::<Id, Arrival>::new();
        loop {
            let expected = wanted.borrow_and_update().clone();
            let (address, arrivals, is_idle) =
                (expected.address, &expected.moves, expected.peers().next().is_none());
            for (_, over) in before.iter().filter(|(migration, _)| !arrivals.contains_key(migration)) {
                if let Some((vm, _)) = &over.vm {
                    let Sockets { memory, disks } = Sockets::of(*vm, over.epoch);
                    drop(fs::remove_file(memory));
                    drop(fs::remove_file(disks));
                }
            }
            self.gathering.keep_only(|migration| arrivals.contains_key(&migration));
            listener.take_if(|open| is_idle || open.local_addr().ok().map(|bound| bound.ip()) != address);
            let acceptor =
                if is_idle { Ok(None) } else { open(&self, &expected, &mut listener).await.map(Some) };
            let ready = acceptor.as_ref().map(|_| arrivals.keys().copied().collect()).map_err(Fault::clone);
            self.events.send(MigrationEvent::Listening(ready));
            before = expected.moves;
            loop {
                let has_room = connections.len() < CONNECTIONS;
                let accept = async {
                    match (&listener, &acceptor) {
                        (Some(listener), Ok(Some(acceptor))) if has_room => {
                            (listener.accept().await, acceptor.clone())
                        }
                        _ => std::future::pending().await,
                    }
                };
                tokio::select! {
                    changed = wanted.changed() => match changed {
                        Ok(()) => break,
                        Err(_) => return,
                    },
                    Some(_) = connections.join_next() => {}
                    (accepted, acceptor) = accept => match accepted.and_then(|(stream, _)| Ok((stream.into_std()?, carriers::handle()?))) {
                        Ok((stream, carriers)) => {
                            connections.spawn_on(answer(stream, acceptor, self.clone(), wanted.clone()), carriers);
                        }
                        Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                    },
                }
            }
        }
    }
}

async fn open(
    migrations: &Migrations,
    expected: &Arrivals,
    listener: &mut Option<TcpListener>,
) -> Result<TlsAcceptor, Fault> {
    let address = expected
        .address
        .ok_or_else(|| Fault::passing("the node has no address; set `address` in agent.toml"))?;
    let address = SocketAddr::new(address, migrations.services.config.migration_port.get());
    if listener.is_none() {
        let taken = |error| {
            Fault::passing(format!(
                "cannot listen on {address}: {error}; free it, or set `migration_port` in agent.toml"
            ))
        };
        *listener = Some(TcpListener::bind(address).await.map_err(taken)?);
    }
    let peers = expected.peers().filter_map(|key| key.parse().ok()).collect();
    let config = tls::peer::server_config(&migrations.certificate, &migrations.key, peers);
    Ok(Arc::new(config.map_err(Fault::passing)?).into())
}

async fn answer(
    stream: std::net::TcpStream,
    acceptor: TlsAcceptor,
    migrations: Arc<Migrations>,
    mut wanted: watch::Receiver<Arrivals>,
) -> io::Result<()> {
    let stream = TcpStream::from_std(stream)?;
    wire::tune(&stream)?;
    let mut stream = in_time(PEER_TIMEOUT, acceptor.accept(stream)).await?;
    let Hello { migration, purpose, stripe } = in_time(PEER_TIMEOUT, wire::hear(&mut stream)).await?;
    let certificate = stream.get_ref().1.peer_certificates().and_then(|chain| chain.first());
    let key =
        certificate.and_then(|certificate| Identity::from_der(certificate)).map(|peer| peer.key.to_string());
    if let Purpose::Outline { tag } | Purpose::Snapshot { tag } = purpose {
        let is_reader = |lent: &&Lent| key.as_ref().is_some_and(|key| lent.readers.contains(key));
        let Some(lent) = wanted.borrow().lent.get(&(migration, tag)).filter(is_reader).cloned() else {
            return wire::say(
                &mut stream,
                &Answer::<()>::Err("the node of its original does not expect it".to_owned()),
            )
            .await;
        };
        return tokio::select! {
            served = super::copy::lend(stream, purpose, lent, migrations.services.clone()) => served,
            _ = wanted.wait_for(|expected| !expected.lent.contains_key(&(migration, tag))) => Ok(()),
        };
    }
    let arrival =
        wanted.borrow().moves.get(&migration).filter(|arrival| Some(&arrival.key) == key.as_ref()).cloned();
    let Some(arrival) = arrival else {
        return wire::say(&mut stream, &Answer::<()>::Err("the destination does not expect it".to_owned()))
            .await;
    };
    if purpose == Purpose::Handover {
        migrations.events.send(MigrationEvent::HandedOver(migration));
        return wire::say(&mut stream, &Answer::Ok(())).await;
    }
    tokio::select! {
        served = serve(stream, purpose, stripe.map(|stripe| (migration, stripe)), arrival, &migrations) => served,
        _ = wanted.wait_for(|expected| !expected.moves.contains_key(&migration)) => Ok(()),
    }
}

async fn serve(
    mut stream: TlsStream<TcpStream>,
    purpose: Purpose,
    stripe: Option<(Id, Stripe)>,
    arrival: Arrival,
    migrations: &Migrations,
) -> io::Result<()> {
    let services = migrations.services.clone();
    let said = |fault: Fault| format!("on the destination, {fault}");
    let sockets = arrival.vm.as_ref().map(|(vm, _)| Sockets::of(*vm, arrival.epoch));
    let socket = match (purpose, sockets) {
        (Purpose::Greeting, _) => {
            return wire::say(&mut stream, &blocking(move || land(&arrival, &services)).await.map_err(said))
                .await;
        }
        (Purpose::Tpm, _) => {
            return wire::say(
                &mut stream,
                &blocking(move || start_tpm(&arrival, &services)).await.map_err(said),
            )
            .await;
        }
        (Purpose::File { cargo, length }, _) => {
            let filled = fill(&mut stream, cargo, length, arrival, services).await;
            wire::say(&mut stream, &filled.map_err(said)).await?;
            return Ok(());
        }
        (Purpose::Connections { nic }, _) => {
            let nic = arrival.tracked_nics.into_iter().find(|own| own.id == nic);
            return super::connections::receive(&mut stream, nic).await;
        }
        (Purpose::Libvirt, Some(_)) => services.libvirt.socket(),
        (Purpose::Memory, Some(sockets)) => sockets.memory,
        (Purpose::Disks, Some(sockets)) => sockets.disks,
        _ => return Ok(()),
    };
    let Some((migration, stripe)) = stripe else {
        return wire::relay(UnixStream::connect(socket).await?, stream, &Throttle::new(None)).await;
    };
    match migrations.gathering.add(migration, stripe, stream) {
        Some(connections) => stripes::gather(UnixStream::connect(socket).await?, connections).await,
        None => Ok(()),
    }
}

fn land(arrival: &Arrival, services: &Services) -> Result<DestinationPaths, Fault> {
    let mut landing = DestinationPaths { stripes: MOST_STRIPES, ..DestinationPaths::default() };
    for (pool, volume) in &arrival.volumes {
        let source = pool.source_of(volume);
        let found = match pool.survey(std::slice::from_ref(&source))? {
            Survey::Found { mut disks, .. } => disks.remove(&source).transpose()?.flatten(),
            Survey::Unmounted | Survey::NoFolder { .. } => None,
        };
        let stored = found.ok_or_else(|| Fault::passing(format!("{source} is not there")))?;
        // The source has made this claim just now.
        if !volume.location.is_local() && stored.claim != arrival.source_epoch {
            return Err(Fault::passing(format!("{} is not the folder that the source sees", pool.key())));
        }
        landing.disks.insert(volume.id, (source, stored.direct_io));
        landing.firmware.insert(volume.id, pool.firmware_state(volume).folder);
    }
    for image in &arrival.cdroms {
        landing
            .cdroms
            .extend(image.file_name().zip(Some(services.images.cdrom(image, services.setup.account)?)));
    }
    if let Some((_, folder)) = &arrival.vm {
        make_vm_folder(folder).and_then(|()| make_socket_folders(services))?;
        landing.folder.clone_from(folder);
        firmware_state(arrival, folder, services).note_use(folder)?;
    }
    Ok(landing)
}

fn firmware_state(arrival: &Arrival, vm_folder: &Path, services: &Services) -> FirmwareState {
    let keeper = arrival.volumes.iter().find(|(_, volume)| Some(volume.id) == arrival.firmware_volume);
    keeper.map_or_else(
        || FirmwareState::in_vm_folder(vm_folder.to_owned(), services.setup.account),
        |(pool, volume)| pool.firmware_state(volume),
    )
}

/// The guest brings its TPM's state along in its memory.
fn start_tpm(arrival: &Arrival, services: &Services) -> Result<(), Fault> {
    let (vm, folder) = arrival.vm.as_ref().ok_or_else(|| Fault::passing("no VM is expected"))?;
    let state = firmware_state(arrival, folder, services).prepare_tpm(arrival.epoch)?;
    tpm::start(*vm, &state, services.setup.account)
}

fn open_target(cargo: FileKind, arrival: &Arrival, services: &Services) -> Result<File, Fault> {
    let is_meant = |id: Id| match cargo {
        FileKind::Volume(volume) | FileKind::Firmware { volume: Some(volume), .. } => volume == id,
        FileKind::Variables | FileKind::Seed | FileKind::Firmware { volume: None, .. } => false,
    };
    let local = arrival.volumes.iter().find(|(_, known)| is_meant(known.id) && known.location.is_local());
    match (local, arrival.vm.as_ref().zip(cargo.file_name())) {
        (Some((pool, volume)), _) if let FileKind::Firmware { file, .. } = cargo => {
            pool.firmware_state(volume).create(file)
        }
        (Some((pool, volume)), _) => pool.open(volume, true),
        (None, Some(((_, folder), name))) => {
            let path = folder.join(name);
            let create = || {
                let file =
                    OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&path)?;
                give_to_qemu(services, &path).and_then(|()| File::open(folder)?.sync_all()).map(|()| file)
            };
            create().map_err(|error| Fault::passing(format!("cannot create {}: {error}", path.display())))
        }
        _ => Err(Fault::passing("that file is not expected")),
    }
}

/// The blank volume is overwritten and never emptied, so that it looks like a volume to a survey meanwhile.
async fn fill(
    stream: &mut TlsStream<TcpStream>,
    cargo: FileKind,
    length: u64,
    arrival: Arrival,
    services: Arc<Services>,
) -> Result<(), Fault> {
    let failed = |error: io::Error| Fault::passing(format!("cannot write the copy: {error}"));
    let (file, blank) = blocking(move || {
        let file = open_target(cargo, &arrival, &services)?;
        let blank = file.metadata().map_err(failed)?.len();
        // A look at the file meanwhile must not find it cut short.
        file.set_len(length.max(blank)).map_err(failed)?;
        Ok((Arc::new(file), blank))
    })
    .await?;
    let mut offset = 0;
    let mut written = Ok(());
    while offset < length {
        let mut chunk = vec![0; (length - offset).min(4 * CHUNK as u64) as usize];
        stream.read_exact(&mut chunk).await.map_err(Fault::passing)?;
        let (file, at) = (file.clone(), offset);
        offset += chunk.len() as u64;
        // After a failure the rest is still read, or the source would never hear why.
        if written.is_ok() && (at < blank || chunk.iter().any(|byte| *byte != 0)) {
            written = blocking(move || file.write_all_at(&chunk, at).map_err(failed)).await;
        }
    }
    written?;
    blocking(move || file.set_len(length).and_then(|()| file.sync_all()).map_err(failed)).await
}
