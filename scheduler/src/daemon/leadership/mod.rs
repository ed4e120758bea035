//! What the state thread does around its jobs: it opens the store and, with etcd, waits for its turn to lead.

#[cfg(feature = "etcd")]
mod turns;

use std::path::PathBuf;
use std::time::Instant;

use hostler_model::value::Id;
use tokio::sync::oneshot;

use crate::authority::Authority;
use crate::cluster::{Cluster, Command};
use crate::config::Config;
use crate::daemon::{STORE, SchedulerError};
use crate::records::Settings;
use crate::runtime::{Core, StateThread};
use crate::store::{Sqlite, Store, StoreError};

pub struct Leadership {
    pub config: Config,
    pub folder: PathBuf,
    pub state_thread: StateThread,
    /// The server waits for the cluster's authority. `None` once it has it.
    pub known: Option<oneshot::Sender<Settings>>,
}

impl Leadership {
    /// Returns only with why the scheduler cannot go on.
    pub fn run(mut self) -> Result<(), SchedulerError> {
        #[cfg(feature = "etcd")]
        if let Some(etcd) = &self.config.etcd {
            return self.take_turns(&crate::store::Etcd::new(etcd)?);
        }
        let mut store = Sqlite::open(&self.folder.join(STORE))?;
        let cluster = load(&mut store)?.map_or_else(found, Ok)?;
        self.lead(cluster, &mut store)
    }

    fn lead(&mut self, cluster: Cluster, store: &mut dyn Store) -> Result<(), SchedulerError> {
        let is_new = cluster.stored_revision() == 0;
        let mut core = Core::new(cluster, &self.config, rand::make_rng(), Instant::now());
        core.execute(Command::Configure(&self.config))?;
        match core.commit(store) {
            // On a full disk it still shows what it has, and serves the nodes.
            Err(error @ StoreError::Io(_)) if !is_new => {
                tracing::error!("the settings are not in effect: {error}")
            }
            committed => committed?,
        }
        let settings = core.cluster.settings().clone();
        let known = self.known.take();
        tracing::info!(cluster = %settings.id, revision = core.cluster.revision(), "this scheduler leads");
        let ready = || {
            if let Some(known) = known {
                drop(known.send(settings));
            }
        };
        Err(self.state_thread.serve(core, store, ready).into())
    }
}

fn load(store: &mut dyn Store) -> Result<Option<Cluster>, StoreError> {
    let began = Instant::now();
    let snapshot = store.load()?;
    let records = snapshot.records.len();
    let read_ms = began.elapsed().as_millis();
    let cluster = Cluster::load(snapshot)?;
    tracing::info!(records, read_ms, total_ms = began.elapsed().as_millis(), "loaded the store");
    Ok(cluster)
}

fn found() -> Result<Cluster, SchedulerError> {
    let id = Id::from_random(rand::random());
    let (ca_certificate, ca_key) = Authority::create(id)?;
    tracing::info!(cluster = %id, "the store is empty, so this is a new cluster");
    Ok(Cluster::new(Settings::new(id, ca_certificate, ca_key)))
}
