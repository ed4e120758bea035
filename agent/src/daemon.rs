//! Starts the agent's tasks.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use hostler_api::durable::{self, FileError};
use hostler_api::supervisor;
use hostler_drivers::network::{self, Feature, Netlink, Networks};
use hostler_drivers::vm::Libvirt;
use hostler_drivers::volume::Account;
use tokio::sync::{mpsc, watch};

use crate::execute::{self, Executor};
use crate::link::{MemberHost, SchedulerLink};
use crate::notifier::Notifier;
use crate::observe::kernel::{self, Kernel};
use crate::observe::{facts, guest_agents, meter};
use crate::plan::Setup;
use crate::reconcile::{Event, Outputs, Reconciler};
use crate::services::Services;
use crate::stored::{self, Desired, HostIdentity, Ledger};
use crate::streams::{Calls, Migrations};
use crate::{AgentError, Config, Folders};

/// Returns only if the agent cannot start. It can be killed at any moment, and needs no shutdown.
pub async fn run(
    config: Config,
    folders: Folders,
    member_host: Arc<dyn MemberHost>,
) -> Result<(), AgentError> {
    let (credentials, node) = stored::credentials(&folders)?.ok_or(AgentError::NotJoined)?;
    let _lock = durable::lock_folder(&folders.private())?;
    let desired = Desired::load(&folders.desired())?.filter(|desired| desired.assignment.node == node);
    let this_host = HostIdentity::of(&folders, node)?;
    let is_second_host = this_host.claim.is_copy;
    let (queue, events) = mpsc::unbounded_channel();
    let link_events = Notifier::new(&queue, Event::Link);
    let link = SchedulerLink::new(credentials.clone(), folders.identity(), node, this_host, link_events)?;
    let has_ipv6 = Feature::Ipv6.try_out().is_ok();
    // A full disk must not keep the agent from starting.
    let overlay_key = (has_ipv6 && Feature::WireGuard.try_out().is_ok())
        .then(|| stored::overlay_key(&folders.overlay_key()))
        .and_then(|key| key.inspect_err(|error| tracing::warn!("{error}")).ok());
    let kernel = Kernel {
        tracker: kernel::tracker().ok(),
        has_ipv6,
        overlay_key: overlay_key.as_ref().map(|key| key.public),
    };
    let networks = Networks::open(network::Settings {
        host: node.to_string(),
        uplink: config.uplink.clone(),
        is_router: config.host_is_router,
        connections_per_guest: config.connections_per_guest,
        tracker: kernel.tracker,
        overlay_key,
    })?;
    if config.image_folders.is_empty() {
        std::fs::create_dir_all(folders.images()).map_err(FileError::of("create", &folders.images()))?;
    }
    let services = Arc::new(Services {
        ledger: Ledger::open(folders.ledger())?,
        servers: credentials.servers,
        libvirt: Libvirt::new(&config.libvirt_uri),
        netlink: Netlink::open()?,
        kernel,
        images: facts::image_folders(&config, &folders),
        failures: AtomicU64::default(),
        quiesced: Default::default(),
        history: Default::default(),
        setup: Setup {
            account: Account::named(&config.qemu_user)?,
            shutdown_timeout: Duration::from_secs(config.shutdown_timeout_seconds.into()),
            folders,
        },
        config,
    });
    let stored_revision = desired.as_ref().map(|desired| desired.assignment.revision);
    tracing::info!(%node, stored_revision, "agent started");

    let outputs = Outputs::default();
    let migrations = Arc::new(Migrations::new(
        services.clone(),
        credentials.certificate,
        credentials.key,
        outputs.sending.subscribe(),
        Notifier::new(&queue, Event::Migration),
    ));
    let executor = Arc::new(Executor::new(services.clone(), migrations.clone()));
    let (measured, usage) = watch::channel(Default::default());
    supervisor::ready();
    // These are one task, so that a panic in any part ends the process instead of leaving half an agent.
    tokio::join!(
        migrations.listen(outputs.arrivals.subscribe()),
        execute::wiring::keep(networks, outputs.wiring.subscribe(), Notifier::new(&queue, Event::Wiring)),
        execute::mounts::sweep(outputs.mounts.subscribe()),
        meter::keep(&services, outputs.guests.subscribe(), outputs.storage.subscribe(), measured),
        guest_agents::watch(
            services.clone(),
            outputs.guests.subscribe(),
            Notifier::new(&queue, Event::GuestAddresses)
        ),
        link.poll(Arc::new(Calls::new(services.clone(), node))),
        link.report(outputs.reports.subscribe(), usage),
        link.serve_as_member(member_host),
        Reconciler::new(services.clone(), executor, node, desired, is_second_host, &queue, outputs)
            .run(events),
    );
    Ok(())
}
