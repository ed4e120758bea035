//! Starts the scheduler on a state folder. An empty folder becomes a new cluster.

mod error;
mod etcd_process;
mod leadership;
#[cfg(feature = "etcd")]
mod members;
mod peers;
mod renewal;
mod restore;
mod salvage;

use std::fs::{File, Permissions};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use hostler_api::durable::{self, FileError};
use hostler_api::gate::Gate;
use hostler_api::membership::ControlPlaneFiles;
use hostler_api::tls::Fingerprint;
use hostler_api::{Address, local, supervisor};
use tokio::net::{TcpListener, TcpSocket, UnixListener};
use tokio::sync::{oneshot, watch};
use tokio_rustls::TlsAcceptor;

pub use error::SchedulerError;
pub use etcd_process::{check_etcd_program, run_etcd};
pub use restore::restore;
pub use salvage::read_own_etcd;

use crate::authority::Authority;
use crate::config::Config;
use crate::runtime::{Resignation, StateThread};
use crate::server::{self, Service, SignInDesk};
use leadership::Leadership;
use renewal::Renewer;

/// How long a leader that is told to stop waits for its turn on the state thread.
const LAST_BATCH: Duration = Duration::from_secs(3);
/// How often the timers are looked at, which also feeds the watchdog.
const TICK: Duration = Duration::from_millis(200);

pub struct Scheduler {
    tcp: TcpListener,
    unix: Option<UnixListener>,
    plain: Option<(TcpListener, Router)>,
    gate: Arc<Gate>,
    tls: watch::Sender<TlsAcceptor>,
    renewer: Renewer,
    #[cfg(feature = "etcd")]
    members: members::Members,
    router: Router,
    state_thread: StateThread,
    state_thread_ended: oneshot::Receiver<Result<(), SchedulerError>>,
}

impl Scheduler {
    /// Opens the store and binds the sockets. Connections queue until [`Self::serve`].
    pub async fn open(config: &Config, folder: &Path) -> Result<Self, SchedulerError> {
        config.check().map_err(SchedulerError::Settings)?;
        let lock = durable::lock_folder(folder)?;
        let files = ControlPlaneFiles::beside(folder);
        let is_member = config.etcd.is_none() && files.membership()?.is_some();
        if is_member {
            config.check_for_members().map_err(SchedulerError::Settings)?;
            // The agent offers the other members a file only once a scheduler has started with it.
            let fingerprint = Fingerprint::of(config.text.as_bytes()).to_string();
            if let Err(error) = durable::write_private(&files.settings_in_use(), fingerprint.as_bytes()) {
                tracing::warn!("{error}");
            }
        }
        let group_members = if config.etcd.is_some() { config.advertise.clone() } else { Vec::new() };
        let (state_thread, (known, settings), (ended, state_thread_ended)) =
            (StateThread::new(&group_members), oneshot::channel(), oneshot::channel());
        let leadership = Leadership {
            config: Config { host_addresses: local::addresses(), ..config.clone() },
            files,
            state_thread: state_thread.clone(),
            known: Some(known),
            may_move_store_at: Instant::now(),
        };
        let thread = std::thread::Builder::new().name("owner".to_owned()).spawn(move || {
            let _lock: File = lock;
            drop(ended.send(leadership.run()));
        });
        thread.map_err(|_| SchedulerError::StateThreadEnded)?;
        let Ok(settings) = settings.await else { return Err(why_ended(state_thread_ended).await) };
        let lifetime = config.certificate_lifetime();
        let authority = Arc::new(Authority::open(&settings.ca_certificate, &settings.ca_key, lifetime)?);

        let listen_error = |error| SchedulerError::Listen(config.listen, error);
        let tcp = listen(config.listen).map_err(listen_error)?;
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
        let advertised = config.control_plane().into_iter().filter_map(|host| host.parse().ok());
        let consoles = advertised.chain(local::addresses()).chain([bound.ip()]).collect();
        let desk = SignInDesk::new(&config.web, config.web.console_url(&advertise), consoles)
            .map_err(SchedulerError::Settings)?;
        let own_name = nix::unistd::gethostname().unwrap_or_default();
        let renewer = Renewer {
            authority: authority.clone(),
            lifetime,
            started_at: std::time::SystemTime::now(),
            advertise: advertise.clone(),
            bound,
            state_thread: state_thread.clone(),
            console_names: config.web.names(&advertise, &own_name.to_string_lossy()),
            folder: folder.to_owned(),
        };
        renewer.write_configs()?;
        let tls = watch::Sender::new(renewer.acceptor()?);
        tracing::info!("listening on {bound}");

        let service =
            Arc::new(Service::new(state_thread.clone(), authority, config.clone(), advertise, desk));
        let plain = plain.map(|listener| (listener, server::plain_router(service.clone())));
        let gate = Arc::new(Gate::new(config.max_connections));
        let router = server::router(service);
        Ok(Self {
            #[cfg(feature = "etcd")]
            members: members::Members::new(state_thread.clone(), &settings.ca_certificate, &settings.ca_key)?,
            tcp,
            unix,
            plain,
            gate,
            tls,
            renewer,
            router,
            state_thread,
            state_thread_ended,
        })
    }

    /// Returns once `stop` has, and the lead has been handed over. It fails when the scheduler cannot go on.
    pub async fn serve(self, stop: impl Future<Output = ()>) -> Result<(), SchedulerError> {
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
                // The state thread has logged any failure of the store, and the next check tries again.
                drop(self.state_thread.run(|core| core.tick(Instant::now())).await);
                supervisor::progressed();
            }
        };
        let search = async {
            loop {
                let slice = self.state_thread.run(|core| {
                    if core.cluster.has_backlog() {
                        core.cluster.search_on();
                    }
                    Ok(core.cluster.has_backlog())
                });
                if !slice.await.unwrap_or(false) {
                    tokio::time::sleep(TICK).await;
                }
            }
        };
        let resign = async {
            stop.await;
            let job = self.state_thread.run(|core| {
                core.resignation = Some(Resignation::Stop);
                Ok(())
            });
            drop(tokio::time::timeout(LAST_BATCH, job).await);
        };
        #[cfg(feature = "etcd")]
        let members = self.members.tend();
        #[cfg(not(feature = "etcd"))]
        let members = std::future::pending();
        tokio::select! {
            () = resign => Ok(()),
            never = members => never,
            never = server::serve_tcp(self.tcp, self.tls.subscribe(), self.router.clone(), self.gate.clone()) => match never {},
            never = unix => match never {},
            never = plain => match never {},
            never = tick => never,
            never = search => never,
            never = self.renewer.keep(&self.tls) => never,
            ended = self.state_thread_ended => ended.unwrap_or(Err(SchedulerError::StateThreadEnded)),
        }
    }
}

async fn why_ended(state_thread: oneshot::Receiver<Result<(), SchedulerError>>) -> SchedulerError {
    state_thread.await.ok().and_then(Result::err).unwrap_or(SchedulerError::StateThreadEnded)
}

/// Listens with as long a queue as the kernel allows, since after a restart every node calls at once.
fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;

    socket.bind(address)?;
    socket.listen(u16::MAX.into())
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
    hosts.retain(|host| host.is_ipv4() || bound.is_ipv6());
    if hosts.is_empty() {
        hosts.push(Ipv4Addr::LOCALHOST.into());
    }
    hosts.into_iter().map(|host| Address::Tcp { host: host.to_string(), port: bound.port() }).collect()
}
