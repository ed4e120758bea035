//! Starts the scheduler on a state folder. An empty folder becomes a new cluster.

use std::fs::{File, Permissions};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use hostler_api::durable::{self, FileError};
use hostler_api::tls::TlsError;
use hostler_api::{Address, local, supervisor};
use hostler_model::value::Id;
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::{oneshot, watch};
use tokio_rustls::TlsAcceptor;

use crate::authority::Authority;
use crate::config::Config;
use crate::core::Core;
use crate::owner::Owner;
use crate::renewal::Renewer;
use crate::server::{self, Gate, Service};
use crate::state::{Cluster, Command, Settings};
use crate::store::{Sqlite, Store, StoreError};

/// The client configuration that the scheduler writes into its state folder, for root on its host.
pub const ADMIN_CONFIG: &str = "admin.toml";
const STORE: &str = "store.db";
/// How often the timers are looked at, which also feeds the watchdog.
const TICK: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
pub enum SchedulerError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Command(#[from] hostler_api::wire::ApiError),
    #[error("cannot listen on {0}: {1}; free it, or choose another in scheduler.toml")]
    Listen(SocketAddr, std::io::Error),
    #[error("the thread that owns the store has ended")]
    OwnerEnded,
}

pub struct Scheduler {
    tcp: TcpListener,
    unix: Option<UnixListener>,
    plain: Option<(TcpListener, Router)>,
    gate: Arc<Gate>,
    tls: watch::Sender<TlsAcceptor>,
    renewer: Renewer,
    router: Router,
    owner: Owner,
    owner_ended: oneshot::Receiver<Result<(), StoreError>>,
}

impl Scheduler {
    /// Opens the store and binds the sockets. Connections queue until [`Self::serve`].
    pub async fn open(config: &Config, folder: &Path) -> Result<Self, SchedulerError> {
        let lock = durable::lock_folder(folder)?;
        let mut store = Sqlite::open(&folder.join(STORE))?;
        let mut core = Core::new(load_or_found(&mut store)?, config, rand::make_rng(), Instant::now());
        core.execute(Command::Configure(config))?;
        core.commit(&mut store)?;
        let settings = core.cluster.settings();
        let lifetime = config.certificate_lifetime();
        let authority = Arc::new(Authority::open(&settings.ca_certificate, &settings.ca_key, lifetime)?);

        let listen_error = |error| SchedulerError::Listen(config.listen, error);
        let tcp = TcpListener::bind(config.listen).await.map_err(listen_error)?;
        let bound = tcp.local_addr().map_err(listen_error)?;
        let plain = match config.metrics_listen {
            Some(address) => Some(
                TcpListener::bind(address).await.map_err(|error| SchedulerError::Listen(address, error))?,
            ),
            None => None,
        };
        let unix = config.socket.as_deref().map(bind_unix).transpose()?;
        let advertise =
            if config.advertise.is_empty() { own_addresses(bound) } else { config.advertise.clone() };
        let admin_config = folder.join(ADMIN_CONFIG);
        let renewer = Renewer {
            authority: authority.clone(),
            lifetime,
            advertise: advertise.clone(),
            bound,
            admin_config,
        };
        renewer.write_admin_config()?;
        let tls = watch::Sender::new(renewer.acceptor()?);
        tracing::info!(cluster = %settings.id, revision = core.cluster.revision(), "listening on {bound}");

        let (owner, body) = Owner::new(core, Box::new(store));
        let (ended, owner_ended) = oneshot::channel();
        let thread = std::thread::Builder::new().name("owner".to_owned()).spawn(move || {
            let _lock: File = lock;
            drop(ended.send(body()));
        });
        thread.map_err(|_| SchedulerError::OwnerEnded)?;
        let service = Arc::new(Service::new(owner.clone(), authority, advertise));
        let plain = plain.map(|listener| (listener, server::plain_router(service.clone())));
        let (gate, router) = (Arc::new(Gate::new(config.max_connections)), server::router(service));
        Ok(Self { tcp, unix, plain, gate, tls, renewer, router, owner, owner_ended })
    }

    /// Returns only when the scheduler cannot go on.
    pub async fn serve(self) -> SchedulerError {
        supervisor::ready();
        let unix = async {
            match self.unix {
                Some(listener) => {
                    server::serve_unix(listener, self.tls.subscribe(), self.router.clone(), self.gate.clone())
                        .await
                }
                None => std::future::pending().await,
            }
        };
        let plain = async {
            match self.plain {
                Some((listener, router)) => server::serve_plain(listener, router, self.gate.clone()).await,
                None => std::future::pending().await,
            }
        };
        let tick = async {
            loop {
                tokio::time::sleep(TICK).await;
                // The owner has logged a failure of the store, and the next check tries again.
                drop(self.owner.run(|core| core.tick(Instant::now())).await);
                supervisor::progressed();
            }
        };
        tokio::select! {
            never = server::serve_tcp(self.tcp, self.tls.subscribe(), self.router.clone(), self.gate.clone()) => match never {},
            never = unix => match never {},
            never = plain => match never {},
            never = tick => never,
            never = self.renewer.keep(&self.tls) => never,
            ended = self.owner_ended => ended.ok().and_then(Result::err).map_or(SchedulerError::OwnerEnded, Into::into),
        }
    }
}

fn load_or_found(store: &mut dyn Store) -> Result<Cluster, SchedulerError> {
    if let Some(cluster) = Cluster::load(store.load()?)? {
        return Ok(cluster);
    }
    let id = Id::from_random(rand::random());
    let (ca_certificate, ca_key) = Authority::create(id)?;
    tracing::info!(cluster = %id, "the store is empty, so this is a new cluster");
    Ok(Cluster::new(Settings::new(id, ca_certificate, ca_key)))
}

fn bind_unix(path: &Path) -> Result<UnixListener, FileError> {
    let bind = || {
        let (_folder, short) = hostler_api::short_socket_path(path)?;
        durable::ignore_missing(std::fs::remove_file(path))?;
        let listener = UnixListener::bind(short)?;
        // As on TCP, it is a client's certificate that lets it in.
        std::fs::set_permissions(path, Permissions::from_mode(0o666)).map(|()| listener)
    };
    bind().map_err(FileError::of("listen on", path))
}

/// The bound address or, for a wildcard, the host's own.
fn own_addresses(bound: SocketAddr) -> Vec<Address> {
    let mut hosts = if bound.ip().is_unspecified() { local::addresses() } else { vec![bound.ip()] };
    if hosts.is_empty() {
        hosts.push(Ipv4Addr::LOCALHOST.into());
    }
    hosts.into_iter().map(|host| Address::Tcp { host: host.to_string(), port: bound.port() }).collect()
}
