//! Answers the calls of clients. Each has a task of its own, and a connection that this node opens to the scheduler.
//!
//! What a call wants is opened first, so that a refusal reaches the client as an error and not as an empty stream.

mod serial;
mod volume;

use std::sync::Arc;

use hostler_api::wire::{Call, StreamKind};
use hostler_api::{Client, Stream};
use hostler_drivers::Fault;
use hostler_model::value::Id;
use tokio::net::UnixStream;

pub use serial::{Consoles, bound_log};

use crate::daemon::Services;
use crate::probe::blocking;

struct Line {
    client: Client,
    node: Id,
    number: u64,
}

impl Line {
    async fn open(&self) -> Result<Stream, Fault> {
        self.client.answer(self.node, self.number).await.map_err(Fault::passing)
    }
}

pub async fn answer(Call { number, stream }: Call, client: Client, node: Id, host: Arc<Services>) {
    let line = Line { client, node, number };
    let served = match stream {
        StreamKind::Console { vm, creation } => serial::console(&line, host, vm, creation).await,
        StreamKind::Logs { vm, creation, options } => {
            serial::logs(&line, host.setup.folders.of_creation(vm, creation), options).await
        }
        StreamKind::Vnc { vm, creation } => {
            vnc(&line, blocking(move || host.libvirt.vnc_socket(vm, creation)).await).await
        }
        StreamKind::Export { volume, share } => volume::export(&line, &host, *volume, share).await,
        StreamKind::Import { checksum } => volume::import(&line, &host, &checksum).await,
        StreamKind::Unknown => Err(Fault::lasting("its agent is too old for this")),
    };
    // Once the stream is open, its end says all that there is to say.
    if let Err(fault) = served {
        drop(line.client.decline(node, number, fault.message).await);
    }
}

async fn vnc(line: &Line, socket: Result<std::path::PathBuf, Fault>) -> Result<(), Fault> {
    let screen = UnixStream::connect(socket?)
        .await
        .map_err(|error| Fault::passing(format!("cannot reach its VNC server: {error}")))?;
    hostler_api::splice(screen, line.open().await?).await;
    Ok(())
}
