//! Starts the agent's tasks.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use hostler_api::durable::{self, FileError};
use hostler_api::tls::{Identity, Subject, TlsError};
use hostler_api::{Address, ClientConfig, ClientError, supervisor};
use hostler_drivers::Fault;
use hostler_drivers::network::{self, Netlink, Networks};
use hostler_drivers::vm::Libvirt;
use hostler_drivers::volume::{Account, ImageFolders};
use hostler_model::value::Id;
use tokio::sync::{mpsc, watch};

use crate::calls::Consoles;
use crate::desired::{Desired, LoadError};
use crate::execute::ActionLimits;
use crate::host_identity::HostIdentity;
use crate::ledger::Ledger;
use crate::migration::{self, Transfers};
use crate::plan::Setup;
use crate::reconcile::{Outputs, Reconciler};
use crate::uplink::SchedulerLink;
use crate::{Config, Folders, facts, meter, mounts, wiring};

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error("this host has not joined a cluster; run `hostler join TOKEN`")]
    NotJoined,
    #[error("an agent or another join is running on this host; stop it, which stops no VM, and join again")]
    StillRunning,
    #[error("this host belongs to another cluster; to leave that one, stop the agent and move {} away", .0.display())]
    OtherCluster(PathBuf),
    #[error("{} does not hold a node's certificate; move it away, and join again", .0.display())]
    NotANode(PathBuf),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Stored(#[from] LoadError),
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Services(#[from] Fault),
}

/// The drivers, and what they work with. Probes and actions share it.
pub struct Services {
    pub config: Config,
    pub setup: Setup,
    pub servers: Vec<Address>,
    pub libvirt: Libvirt,
    pub netlink: Netlink,
    pub images: ImageFolders,
    pub turns: ActionLimits,
    pub ledger: Ledger,
    pub transfers: Transfers,
    pub consoles: Consoles,
    /// How many steps have failed.
    pub failures: AtomicU64,
}

/// The node's credentials and id, if it has joined.
pub fn identity(folders: &Folders) -> Result<Option<(ClientConfig, Id)>, AgentError> {
    let Some(credentials) = ClientConfig::load(&folders.identity())? else { return Ok(None) };
    match Identity::from_pem(&credentials.certificate) {
        Some(Identity { subject: Subject::Node(id), .. }) => Ok(Some((credentials, id))),
        _ => Err(AgentError::NotANode(folders.identity())),
    }
}

/// Returns only if the agent cannot start. It can be killed at any moment, and needs no shutdown.
pub async fn run(config: Config, folders: Folders) -> Result<(), AgentError> {
    let (credentials, node) = identity(&folders)?.ok_or(AgentError::NotJoined)?;
    let _lock = durable::lock_folder(&folders.private())?;
    let desired = Desired::load(&folders.desired())?.filter(|desired| desired.assignment.node == node);
    let this_host = HostIdentity::of(&folders, node)?;
    let is_second_host = this_host.claim.is_copy;
    let uplink = SchedulerLink::new(credentials.clone(), folders.identity(), node, this_host)?;
    let networks = Networks::open(network::Settings {
        host: node.to_string(),
        uplink: config.uplink.clone(),
        is_router: config.host_is_router,
        connections_per_guest: config.connections_per_guest,
    })?;
    if config.image_folders.is_empty() {
        std::fs::create_dir_all(folders.images()).map_err(FileError::of("create", &folders.images()))?;
    }
    let (events, inbox) = mpsc::unbounded_channel();
    let host = Arc::new(Services {
        ledger: Ledger::open(folders.ledger())?,
        transfers: Transfers::new(credentials.certificate, credentials.key, events.clone()),
        servers: credentials.servers,
        libvirt: Libvirt::new(&config.libvirt_uri),
        netlink: Netlink::open()?,
        images: facts::image_folders(&config, &folders),
        turns: ActionLimits::default(),
        consoles: Consoles::default(),
        failures: AtomicU64::default(),
        setup: Setup {
            account: Account::named(&config.qemu_user)?,
            shutdown_timeout: Duration::from_secs(config.shutdown_timeout_seconds.into()),
            folders,
        },
        config,
    });
    tracing::info!(%node, stored_revision = desired.as_ref().map(|desired| desired.assignment.revision), "agent started");

    let outputs = Outputs::default();
    let (wanted_wiring, wanted_mounts, reports) =
        (outputs.wiring.subscribe(), outputs.mounts.subscribe(), outputs.reports.subscribe());
    let (arrivals, guests, (measured, usage)) =
        (outputs.arrivals.subscribe(), outputs.guests.subscribe(), watch::channel(Default::default()));
    supervisor::ready();
    // One task, so that a panic in any part ends the process instead of leaving half an agent.
    tokio::join!(
        migration::listen(host.clone(), arrivals),
        Reconciler::new(host.clone(), desired, is_second_host, events.clone(), outputs).run(inbox),
        wiring::keep(networks, wanted_wiring, events.clone()),
        mounts::sweep(wanted_mounts),
        meter::keep(&host, guests, measured),
        uplink.pull(&events, &host),
        uplink.report(reports, usage, &events),
    );
    Ok(())
}
