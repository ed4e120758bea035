//! Opens a repository, and initialises a new one.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hostler_model::jobs::JobRepository;
use hostler_model::kinds::Place;
use hostler_model::value::{Id, Name};
use rustic_core::repofile::Chunker;
use rustic_core::{
    ConfigOptions, Credentials, KeyOptions, OpenStatus, RepositoryBackends, RepositoryOptions,
};

use crate::backend::Backend;
use crate::error::{Error, Result};
use crate::layout::BLOCK;
use crate::lock::{Lock, Mode, writer_name};
use crate::monitor::Monitor;
use crate::seal::Seal;
use crate::storage::{Folder, S3, Storage};

/// A writer holds about five packs in memory. The library's default size grows with the repository.
const PACK_BYTES: u64 = 16 << 20;
/// This many files or blocks are fetched at once.
const READERS: usize = 8;
/// How long a backup or a restore waits for a prune to end.
const PATIENCE: Duration = Duration::from_secs(60 * 60);

pub struct Repository {
    pub(crate) inner: rustic_core::Repository<OpenStatus>,
    pub(crate) backend: Arc<Backend>,
    pub(crate) seal: Arc<Seal>,
    pub(crate) name: Name,
    node: Id,
}

fn new_config() -> ConfigOptions {
    let mut options = ConfigOptions::default();
    options.set_chunker = Some(Chunker::FixedSize);
    options.set_chunk_size = BLOCK.to_string().parse().ok();
    options.set_datapack_size = PACK_BYTES.to_string().parse().ok();
    options.set_datapack_growfactor = Some(0);
    options.set_treepack_growfactor = Some(0);
    options
}

fn closed(backend: &Arc<Backend>) -> Result<rustic_core::Repository<()>> {
    let backends = RepositoryBackends::new(backend.clone(), None);
    let closed = rustic_core::Repository::new(&RepositoryOptions::default().no_cache(true), &backends);
    backend.monitor.explain("the repository", closed)
}

/// Refuses a place that holds the remains of a repository, and removes the key of an initialisation that was cut off.
fn clear_for_init(backend: &Backend) -> Result<()> {
    for folder in ["snapshots", "index", "data"] {
        if !backend.entries(folder)?.is_empty() {
            return Err(Error::NotTheRepository(format!(
                "{} has files in `{folder}` but no `config`; put that file back, or choose an empty place",
                backend.place
            )));
        }
    }
    let keys = backend.entries("keys")?;
    if keys.iter().any(|key| key.name.parse::<rustic_core::Id>().is_err()) {
        return Err(Error::NotTheRepository(format!(
            "{} has other files in `keys`; choose an empty place",
            backend.place
        )));
    }
    keys.iter().try_for_each(|key| backend.delete(&format!("keys/{}", key.name)))
}

impl Repository {
    /// `folder` is where this process sees a repository that is not on S3. With `may_init`, an empty place becomes a new
    /// repository, unless the cluster has ever opened one there.
    pub fn open(
        spec: &JobRepository,
        folder: PathBuf,
        may_init: bool,
        node: Id,
        monitor: Arc<Monitor>,
    ) -> Result<Self> {
        // It fails only if the pool exists already.
        drop(rayon::ThreadPoolBuilder::new().num_threads(READERS).build_global());
        let place = spec.spec.place.to_string();
        let storage: Box<dyn Storage> = match &spec.spec.place {
            Place::Folder(_) => Box::new(Folder::new(folder, writer_name(node, std::process::id()))),
            Place::S3(bucket) => Box::new(
                S3::new(bucket).map_err(|error| Error::Storage(format!("cannot use {place}: {error}")))?,
            ),
        };
        let backend = Arc::new(Backend {
            storage,
            monitor: monitor.clone(),
            place: place.clone(),
            drops_snapshots: false.into(),
        });
        let closed = closed(&backend)?;
        let password = Credentials::password(spec.spec.password.expose());
        let opened = match monitor.explain("the repository", closed.config_id())? {
            Some(_) => closed.open(&password),
            None if may_init && spec.restic_id.is_none() => {
                clear_for_init(&backend)?;
                closed.init(&password, &KeyOptions::default(), &new_config())
            }
            None => {
                let remedy = "check that it is mounted on this node; Hostler never makes a repository there a second time";
                return Err(Error::NotTheRepository(format!("there is no repository at {place}; {remedy}")));
            }
        };
        if opened.as_ref().is_err_and(|error| error.is_incorrect_password()) {
            return Err(Error::WrongPassword);
        }
        let inner = monitor.explain("the repository's key or `config`", opened)?;
        let repository =
            Self { seal: Arc::new(Seal::new(&inner.key())), inner, backend, name: spec.name.clone(), node };
        if spec.restic_id.as_ref().is_some_and(|known| *known != repository.restic_id()) {
            let remedy = "mount the right one or, to use this one, delete the repository from the cluster and apply it again";
            return Err(Error::NotTheRepository(format!(
                "{place} holds another repository than before; {remedy}"
            )));
        }
        Ok(repository)
    }

    pub fn restic_id(&self) -> String {
        self.inner.config().id.to_hex().to_string()
    }

    /// Another handle, since loading the index uses one up.
    pub(crate) fn again(&self) -> Result<rustic_core::Repository<OpenStatus>> {
        let opened = closed(&self.backend)?.open(&Credentials::Masterkey(self.inner.key()));
        self.monitor().explain("the repository's `config`", opened)
    }

    pub(crate) fn monitor(&self) -> &Monitor {
        &self.backend.monitor
    }

    /// While it is held, nothing is pruned.
    pub(crate) fn share(&self) -> Result<Lock> {
        Lock::take(self.backend.clone(), self.seal.clone(), self.node, Mode::Shared, PATIENCE)
    }

    pub(crate) fn exclude_others(&self, patience: Duration) -> Result<Lock> {
        Lock::take(self.backend.clone(), self.seal.clone(), self.node, Mode::Exclusive, patience)
    }
}
