//! Puts a backup into the store that the settings name, while no scheduler runs. What was there is kept aside.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use hostler_api::durable::{self, FileError, ignore_missing};

use hostler_api::Address;
use hostler_api::membership::{ControlPlaneFiles, Membership};

use super::peers::{leader_among, other_leader};
use super::salvage::copy_etcd_data;
use crate::clock::{Timestamp, now};
use crate::cluster::Cluster;
use crate::config::Config;
use crate::daemon::SchedulerError;
use crate::store::{Batch, Snapshot, Sqlite, Store};

/// The files of one SQLite database, the main one last.
fn files(database: &Path) -> [PathBuf; 3] {
    ["-wal", "-shm", ""].map(|suffix| {
        let mut name = database.as_os_str().to_owned();
        name.push(suffix);
        name.into()
    })
}

fn remove(paths: &[PathBuf]) -> Result<(), FileError> {
    paths.iter().try_for_each(|path| {
        ignore_missing(fs::remove_file(path)).map(drop).map_err(FileError::of("remove", path))
    })
}

/// The scheduler may run as another user than the one who restores.
fn hand_over(path: &Path, folder: &Path) -> Result<(), FileError> {
    let given =
        fs::metadata(folder).and_then(|own| std::os::unix::fs::chown(path, Some(own.uid()), Some(own.gid())));
    given.map_err(FileError::of("hand over", path))
}

/// Returns the folder that holds what was replaced, if anything was. It may not be called from a task.
pub fn restore(
    config: &Config,
    folder: &Path,
    taken_at: Timestamp,
    mut cluster: Cluster,
) -> Result<Option<PathBuf>, SchedulerError> {
    config.check().map_err(SchedulerError::Settings)?;
    let _lock = durable::lock_folder(folder).map_err(|error| match error.cause.kind() {
        std::io::ErrorKind::WouldBlock => SchedulerError::Running,
        _ => error.into(),
    })?;
    hand_over(&folder.join("lock"), folder)?;
    let own = ControlPlaneFiles::beside(folder);
    let membership = own.membership()?;
    if other_leader(&cluster).or_else(|| leader_of(membership.as_ref()?, config)).is_some() {
        return Err(SchedulerError::Running);
    }
    cluster.begin_restore(taken_at, now());
    let (snapshot, store) = (cluster.snapshot()?, own.sqlite());
    let aside = (1..)
        .map(|number| folder.join(format!("replaced-{number}")))
        .find(|aside| !aside.exists())
        .unwrap_or_default();

    if own.etcd_folder().join("data").exists() {
        durable::private_folder(&aside)?;
        copy_etcd_data(&own, &aside)?;
    }
    // The host is no member from then on, and its agent clears away its etcd.
    let end_membership = || remove(&[own.membership_file(), own.retired_sqlite()]);
    #[cfg(feature = "etcd")]
    if let Some(etcd) = &config.etcd {
        into_etcd(&crate::store::Etcd::new(etcd)?, &snapshot, &aside)?;
        // Without the setting, a scheduler would take it for the cluster's.
        keep_aside(&store, &aside)?;
        remove(&files(&store))?;
        end_membership()?;
        return Ok(aside.exists().then_some(aside));
    }
    let draft = store.with_added_extension("new");
    let written = write_sqlite(&draft, snapshot)
        .and_then(|()| Ok(hand_over(&draft, folder).and_then(|()| keep_aside(&store, &aside))?));
    written.inspect_err(|_| drop(remove(&files(&draft))))?;
    remove(&files(&store)[..2])?;
    fs::rename(&draft, &store)
        .and_then(|()| File::open(folder)?.sync_all())
        .map_err(FileError::of("write", &store))?;
    end_membership()?;
    Ok(aside.exists().then_some(aside))
}

fn leader_of(membership: &Membership, config: &Config) -> Option<Address> {
    let address =
        |host: &std::net::IpAddr| Address::Tcp { host: host.to_string(), port: config.listen.port() };
    leader_among(&membership.ca_certificate, membership.members.values().map(address).collect())
}

fn keep_aside(store: &Path, aside: &Path) -> Result<(), FileError> {
    for file in files(store).iter().filter(|file| file.exists()) {
        durable::private_folder(aside)?;
        let kept = fs::hard_link(file, aside.join(file.file_name().unwrap_or_default()));
        kept.and_then(|()| File::open(aside)?.sync_all()).map_err(FileError::of("keep", file))?;
    }
    Ok(())
}

pub(super) fn write_sqlite(
    draft: &Path,
    Snapshot { revision, records }: Snapshot,
) -> Result<(), SchedulerError> {
    remove(&files(draft))?;
    let mut store = Sqlite::open(draft)?;
    store.commit(&Batch {
        base: 0,
        revision,
        writes: records.into_iter().map(|(key, value)| (key, Some(value))).collect(),
    })?;
    Ok(store.into_one_file()?)
}

#[cfg(feature = "etcd")]
fn into_etcd(etcd: &crate::store::Etcd, snapshot: &Snapshot, aside: &Path) -> Result<(), SchedulerError> {
    use std::time::{Duration, Instant};

    use crate::store::StoreError;

    // The lease of a scheduler that has just been stopped has yet to run out.
    let deadline = Instant::now() + etcd.lease() + Duration::from_secs(3);
    let mut term = loop {
        match etcd.campaign()? {
            Some(term) => break term,
            None if Instant::now() > deadline => return Err(SchedulerError::Running),
            None => std::thread::sleep(Duration::from_millis(200)),
        }
    };
    match term.load().and_then(Cluster::load) {
        Ok(Some(old)) => {
            let pieces = crate::backup::write(&old, now()).collect::<Result<Vec<_>, _>>();
            durable::private_folder(aside)?;
            durable::write_private(
                &aside.join("etcd.backup"),
                &pieces.map_err(|error| StoreError::Io(error.to_string()))?.concat(),
            )?;
        }
        Ok(None) | Err(StoreError::Damaged(_)) => {}
        Err(error) => return Err(error.into()),
    }
    Ok(term.replace(snapshot)?)
}
