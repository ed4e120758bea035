//! Answers the calls of clients. Each has a task of its own, and a connection that this node opens to the scheduler.
//!
//! What a call wants is opened first, so that a refusal reaches the client as an error and not as an empty stream.

mod checksum;
mod exec;
mod iso;
mod serial;
mod volume;

use std::sync::Arc;

use hostler_api::wire::{Call, JobStatus, StreamKind};
use hostler_client::{Client, Stream};
use hostler_drivers::Fault;
use hostler_drivers::volume::Pool;
use hostler_model::jobs::Job;
use hostler_model::value::Id;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;
use tokio::net::UnixStream;
use tokio::sync::Semaphore;

use crate::jobs;
use crate::services::Services;
use crate::threads::blocking;
use serial::Consoles;

/// How many workers list or describe backups at once.
const QUERIES: usize = 2;
/// How many commands run in guests at once. Each holds a connection to libvirtd.
const COMMANDS: usize = 8;

pub struct Calls {
    services: Arc<Services>,
    node: Id,
    consoles: Consoles,
    queries: Semaphore,
    commands: Semaphore,
}

/// The way back to one caller.
struct Caller {
    client: Client,
    node: Id,
    number: u64,
}

impl Caller {
    async fn open(&self) -> Result<Stream, Fault> {
        self.client.answer(self.node, self.number).await.map_err(Fault::passing)
    }

    /// Sends what `work` yields, in JSON. The stream is opened first, since the work may take longer than a call may.
    async fn reply_with(&self, work: impl Future<Output = impl serde::Serialize>) -> Result<(), Fault> {
        let (mut from_scheduler, mut to_scheduler) = tokio::io::split(self.open().await?);
        let answer = async {
            let answer = serde_json::to_vec(&work.await)?;
            to_scheduler.write_all(&answer).await?;
            to_scheduler.shutdown().await
        };
        // The scheduler sends nothing, so a read ends only when it has hung up.
        tokio::select! {
            _ = answer => {}
            _ = from_scheduler.read_u8() => {}
        }
        Ok(())
    }
}

impl Calls {
    pub fn new(services: Arc<Services>, node: Id) -> Self {
        Self {
            services,
            node,
            consoles: Consoles::default(),
            queries: Semaphore::new(QUERIES),
            commands: Semaphore::new(COMMANDS),
        }
    }

    async fn query(&self, job: Job) -> JobStatus {
        let _turn = self.queries.acquire().await;
        match jobs::query(job, self.node, &self.services).await {
            Ok(result) => JobStatus::Succeeded(Box::new(result)),
            Err(fault) => JobStatus::Failed(fault.message),
        }
    }

    pub async fn answer(self: Arc<Self>, Call { number, stream }: Call, client: Client) {
        let caller = Caller { client, node: self.node, number };
        let services = self.services.clone();
        let served = match stream {
            StreamKind::Console { vm, creation } => {
                serial::console(&caller, services, &self.consoles, vm, creation).await
            }
            StreamKind::Logs { vm, creation, options } => {
                serial::logs(&caller, services.setup.folders.of_creation(vm, creation), options).await
            }
            StreamKind::Vnc { vm, creation } => {
                vnc(&caller, blocking(move || services.libvirt.vnc_socket(vm, creation)).await).await
            }
            StreamKind::History { vm, creation } => {
                let folder = services.setup.folders.of_creation(vm, creation);
                caller.reply_with(async { services.history.of(&folder, std::time::Instant::now()) }).await
            }
            StreamKind::Tunnel { network, to } => tunnel(&caller, network, to).await,
            StreamKind::Export { volume, share, snapshot } => {
                let setup = &services.setup;
                let pool =
                    share.map_or_else(|| setup.local_pool(), |share| Pool::on_share(&share, setup.account));
                match snapshot {
                    None => volume::export(&caller, &services, pool, *volume).await,
                    Some(tag) => volume::export_snapshot(&caller, &services, pool, *volume, tag).await,
                }
            }
            StreamKind::Import { checksum } => volume::import(&caller, &services, &checksum).await,
            StreamKind::UploadIso { file } => iso::upload(&caller, &services.images, &file).await,
            StreamKind::DeleteIso { file } => {
                let deleted = blocking(move || iso::delete(&services.images, &file));
                caller.reply_with(async { deleted.await.map_err(|fault| fault.message) }).await
            }
            StreamKind::Query { job } => caller.reply_with(self.query(*job)).await,
            StreamKind::Exec { vm, creation, exec } => match self.commands.try_acquire() {
                Ok(_turn) => caller.reply_with(exec::run(services, (vm, creation), *exec)).await,
                Err(_) => Err(Fault::passing(format!(
                    "{COMMANDS} commands are running in its node's guests; try again later"
                ))),
            },
            StreamKind::Checksum { download, perimeter } => {
                caller.reply_with(checksum::look_up(self.node, &download, perimeter)).await
            }
            StreamKind::Survey { domain } => {
                let survey = blocking(move || {
                    let mut survey = services.libvirt.survey(&domain)?;
                    let kept = services.setup.folders.adopted(survey.id);
                    survey.notes.push(format!(
                        "libvirt's definition is removed, and kept on the node as {}",
                        kept.display()
                    ));
                    Ok(survey)
                });
                caller.reply_with(async { survey.await.map_err(|fault| fault.message) }).await
            }
            StreamKind::Unknown => Err(Fault::lasting("its agent is too old for this")),
        };
        // A fault comes only from before the stream was opened. Afterwards, the client learns of one by the stream's end.
        if let Err(fault) = served {
            drop(caller.client.decline(self.node, number, fault.message).await);
        }
    }
}

async fn vnc(caller: &Caller, socket: Result<std::path::PathBuf, Fault>) -> Result<(), Fault> {
    let screen = UnixStream::connect(socket?)
        .await
        .map_err(|error| Fault::passing(format!("cannot reach its VNC server: {error}")))?;
    hostler_api::splice(screen, caller.open().await?).await;
    Ok(())
}

/// The socket is bound to the network's bridge, so that it reaches a guest or nothing, whatever the host's routes say.
async fn tunnel(caller: &Caller, network: Id, to: std::net::SocketAddr) -> Result<(), Fault> {
    const CONNECT_WITHIN: std::time::Duration = std::time::Duration::from_secs(10);
    let connect = async {
        let socket = if to.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.bind_device(Some(hostler_drivers::network::bridge_name(network).as_bytes()))?;
        tokio::time::timeout(CONNECT_WITHIN, socket.connect(to)).await?
    };
    let guest = connect.await.map_err(|error| Fault::passing(format!("cannot reach {to}: {error}")))?;
    drop(guest.set_nodelay(true));
    hostler_api::splice(guest, caller.open().await?).await;
    Ok(())
}
