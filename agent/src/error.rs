//! Why an agent cannot start, or a host cannot join.

use std::path::PathBuf;

use hostler_api::durable::FileError;
use hostler_api::tls::TlsError;
use hostler_client::ClientError;
use hostler_drivers::Fault;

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
    #[error(
        "the stored assignment has format {found}, and this release reads up to {known}; run the newer release"
    )]
    NewerFormat { found: u32, known: u32 },
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Driver(#[from] Fault),
}
