//! Carries a move from one agent to the other, over TLS in which each knows the other's key.
//!
//! ```text
//!  source libvirt ─ socket ─┐                        ┌─ destination libvirtd
//!  source QEMU ─── memory ──┼──── connections ────▶──┼─ destination QEMU
//!              └── disks ───┘                        └─ its NBD server
//! ```
//!
//! Each connection opens with a [`wire::Hello`], and each of QEMU's streams is [dealt out](stripes) over several. All of
//! it runs on [threads of its own](carriers). Disks that no QEMU has open go as files. Nothing here decides an outcome.
//! Copies of snapshots use the same connections, and disk moves the same means to follow and to cancel them.

mod carriers;
mod connections;
mod copy;
mod disk_move;
mod receive;
mod send;
mod stripes;
mod wire;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{DirBuilderExt, lchown};
use std::path::Path;
use std::sync::Arc;

use hostler_drivers::Fault;
use hostler_drivers::vm::{Sockets, tpm};
use hostler_model::value::{Id, Secret};
use tokio::sync::watch;

pub use receive::Arrivals;

use crate::notifier::Notifier;
use crate::services::Services;

/// Holds the sockets that lead to other hosts' libvirtd, for root alone.
const CONTROL_FOLDER: &str = "/run/hostler/moves";

pub enum MigrationEvent {
    /// The moves that the listener is ready for, or why it is ready for none.
    Listening(Result<BTreeSet<Id>, Fault>),
    /// The source of this move has handed over.
    HandedOver(Id),
    Sent {
        migration: Id,
        done: u64,
        total: u64,
    },
}

/// Both ends of this node's migrations.
pub struct Migrations {
    services: Arc<Services>,
    certificate: String,
    key: Secret,
    /// The moves that may go on sending.
    allowed: watch::Receiver<BTreeSet<Id>>,
    events: Notifier<MigrationEvent>,
    gathering: stripes::Gathering<tokio_rustls::server::TlsStream<tokio::net::TcpStream>>,
}

impl Migrations {
    pub fn new(
        services: Arc<Services>,
        certificate: String,
        key: Secret,
        allowed: watch::Receiver<BTreeSet<Id>>,
        events: Notifier<MigrationEvent>,
    ) -> Self {
        // No relay outlives an agent, and no QEMU will come for an emulator that is still waiting.
        tpm::stop_unused();
        for folder in [CONTROL_FOLDER, Sockets::FOLDER] {
            drop(fs::remove_dir_all(folder));
        }
        Self { services, certificate, key, allowed, events, gathering: Default::default() }
    }
}

fn make_socket_folders(services: &Services) -> Result<(), Fault> {
    let make = |folder: &Path| {
        fs::DirBuilder::new().recursive(true).mode(0o755).create(folder.parent().unwrap_or(folder))?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)
    };
    make(CONTROL_FOLDER.as_ref())
        .map_err(|error| Fault::passing(format!("cannot make {CONTROL_FOLDER}: {error}")))?;
    Sockets::make_folder(services.setup.account)
}

fn give_to_qemu(services: &Services, path: &Path) -> std::io::Result<()> {
    lchown(path, Some(services.setup.account.uid.as_raw()), Some(services.setup.account.gid.as_raw()))
}
