//! Reads the records out of this host's member of etcd, when the quorum is lost for good.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use hostler_api::durable::FileError;
use hostler_api::membership::{ControlPlaneFiles, Membership, etcd_url};
use hostler_api::tls;

use super::SchedulerError;
use super::etcd_process::EtcdProcess;
use crate::cluster::Cluster;
use crate::store::{Snapshot, StoreError};

const PATIENCE: Duration = Duration::from_secs(60);

/// Copies the member's data into a folder that exists.
pub(super) fn copy_etcd_data(files: &ControlPlaneFiles, into: &Path) -> Result<(), FileError> {
    let data = files.etcd_folder().join("data");
    let copied = Command::new("cp").arg("--archive").arg(&data).arg(into).output().and_then(|output| {
        match output.status.success() {
            true => Ok(()),
            false => Err(std::io::Error::other(String::from_utf8_lossy(&output.stderr).trim().to_owned())),
        }
    });
    copied.map_err(FileError::of("copy", &data))
}

struct KilledOnDrop(Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}

/// A member serves nothing without a quorum, so a copy of its data is started as a cluster of one, on loopback. The
/// member itself is left as it is. It may not be called from a task.
pub fn read_own_etcd(scheduler_folder: &Path) -> Result<Cluster, SchedulerError> {
    let files = ControlPlaneFiles::beside(scheduler_folder);
    let membership =
        files.membership()?.ok_or_else(|| SchedulerError::NoMembership(files.membership_file()))?;
    let copy = tempfile::tempdir_in(scheduler_folder).map_err(FileError::of("write in", scheduler_folder))?;
    copy_etcd_data(&files, copy.path())?;
    let failed = || FileError::of("run", "etcd".as_ref());
    let listeners = [(); 2].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
    let [client_port, peer_port] = listeners.map(|listener| Ok(listener?.local_addr()?.port()));
    let process = EtcdProcess {
        membership: &membership,
        folder: copy.path().to_owned(),
        address: Ipv4Addr::LOCALHOST.into(),
        client_port: client_port.map_err(failed())?,
        peer_port: peer_port.map_err(failed())?,
    };
    process.sign(&tls::key_pair()?, PATIENCE * 60)?;
    let spawned =
        process.command().arg("--force-new-cluster").stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    let mut etcd = KilledOnDrop(spawned.map_err(failed())?);
    let deadline = Instant::now() + PATIENCE;
    let snapshot = loop {
        match (
            read_all(&membership, etcd_url(process.address, process.client_port)),
            etcd.0.try_wait().map_err(failed())?,
        ) {
            (Err(StoreError::Io(_)), Some(status)) => return Err(SchedulerError::EtcdEnded(status)),
            (Err(StoreError::Io(_)), None) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(200))
            }
            (read, _) => break read?,
        }
    };
    Cluster::load(snapshot)?.ok_or_else(|| SchedulerError::EmptyEtcd(scheduler_folder.to_owned()))
}

#[cfg(feature = "etcd")]
fn read_all(membership: &Membership, url: String) -> Result<Snapshot, StoreError> {
    use crate::store::{Etcd, Follower, News};
    let news = Etcd::of_member(membership, url)?.follow(&mut Follower::default())?;
    Ok(if let News::All(snapshot) = news { snapshot } else { Snapshot::default() })
}

#[cfg(not(feature = "etcd"))]
fn read_all(_: &Membership, _: String) -> Result<Snapshot, StoreError> {
    Err(StoreError::Damaged("this build has no etcd store".to_owned()))
}
