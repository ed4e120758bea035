//! Why a scheduler cannot start, or has stopped.

use std::net::SocketAddr;
use std::path::PathBuf;

use hostler_api::durable::FileError;
use hostler_api::tls::TlsError;

use crate::store::StoreError;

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
    StateThreadEnded,
    #[error("scheduler.toml: {0}")]
    Settings(String),
    #[error("etcd holds no cluster, but {} is of one; put a backup into etcd with `hostler restore`, or move that folder away to begin anew", .0.display())]
    EmptyEtcd(PathBuf),
    #[error("etcd now holds another cluster than this scheduler has served; start it again")]
    OtherCluster,
    #[error(
        "a scheduler is running; stop all of them first, with `systemctl stop hostler-scheduler`, which stops no VM"
    )]
    Running,
    #[error("this node's promotion has not got as far as its scheduler, which its agent starts in time")]
    NotYetPromoted,
    #[error("there is no {}, so this host is no member of the cluster's etcd", .0.display())]
    NoMembership(PathBuf),
    #[error("the scheduler at {0} leads from another store, so this host's etcd is out of date")]
    OtherStore(hostler_api::Address),
    #[error("etcd has ended: {0}")]
    EtcdEnded(std::process::ExitStatus),
}
