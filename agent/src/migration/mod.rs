//! Carries a move from one agent to the other, over TLS in which each knows the other's key.
//!
//! ```text
//!  source libvirt ─ socket ─┐                        ┌─ destination libvirtd
//!  source QEMU ─── memory ──┼─ a connection each ─▶──┼─ destination QEMU
//!              └── disks ───┘                        └─ its NBD server
//! ```
//!
//! Each connection opens with a [`wire::Call`]. What is at rest goes as files. Nothing here decides an outcome.

mod receive;
mod send;
mod wire;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::{DirBuilderExt, lchown};
use std::path::Path;

use hostler_drivers::Fault;
use hostler_drivers::vm::Sockets;
use hostler_model::value::{Id, Secret};
use tokio::sync::{mpsc, watch};

pub use receive::{Arrivals, listen};
pub use send::{tell, transfer};

use crate::daemon::Services;
use crate::reconcile::Event;

/// Holds the sockets that lead to other hosts' libvirtd, for root alone.
const CONTROL_FOLDER: &str = "/run/hostler/moves";

pub struct Transfers {
    certificate: String,
    key: Secret,
    events: mpsc::UnboundedSender<Event>,
    /// The moves that may go on sending.
    pub allowed: watch::Sender<BTreeSet<Id>>,
}

impl Transfers {
    pub fn new(certificate: String, key: Secret, events: mpsc::UnboundedSender<Event>) -> Self {
        // No relay outlives an agent.
        for folder in [CONTROL_FOLDER, Sockets::FOLDER] {
            drop(fs::remove_dir_all(folder));
        }
        Self { certificate, key, events, allowed: watch::Sender::default() }
    }
}

fn make_socket_folders(host: &Services) -> Result<(), Fault> {
    let make = |folder: &str| {
        let parent = Path::new(folder).parent().unwrap_or(Path::new("/"));
        fs::DirBuilder::new().recursive(true).mode(0o755).create(parent)?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)
    };
    let made = make(CONTROL_FOLDER)
        .and_then(|()| make(Sockets::FOLDER))
        .and_then(|()| give_to_qemu(host, Sockets::FOLDER.as_ref()));
    made.map_err(|error| Fault::passing(format!("cannot make a folder for sockets under /run: {error}")))
}

fn give_to_qemu(host: &Services, path: &Path) -> std::io::Result<()> {
    lchown(path, Some(host.setup.account.uid.as_raw()), Some(host.setup.account.gid.as_raw()))
}
