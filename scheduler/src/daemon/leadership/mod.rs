//! What the state thread does around its jobs: it opens the store and, with etcd, waits for its turn to lead.

#[cfg(feature = "etcd")]
mod store_moves;
#[cfg(feature = "etcd")]
mod turns;

use std::time::Instant;

use hostler_api::membership::ControlPlaneFiles;
use hostler_model::value::Id;
use tokio::sync::oneshot;

use crate::authority::Authority;
use crate::cluster::{Cluster, Command};
use crate::config::Config;
use crate::control_plane::Progress;
use crate::daemon::SchedulerError;
use crate::records::{Records, Settings};
use crate::runtime::{Core, Resignation, StateThread};
use crate::store::{Sqlite, Store, StoreError};

pub struct Leadership {
    pub config: Config,
    pub files: ControlPlaneFiles,
    pub state_thread: StateThread,
    /// The server waits for the cluster's authority. `None` once it has it.
    pub known: Option<oneshot::Sender<Settings>>,
    pub may_move_store_at: Instant,
}

impl Leadership {
    /// Returns when the scheduler has been told to stop, or with why it cannot go on.
    pub fn run(mut self) -> Result<(), SchedulerError> {
        // The files say which store is the cluster's, so each move of the store starts over from them.
        while self.lead_from_current_store()? != Resignation::Stop {}
        Ok(())
    }

    fn lead_from_current_store(&mut self) -> Result<Resignation, SchedulerError> {
        #[cfg(feature = "etcd")]
        if let Some(etcd) = &self.config.etcd {
            return self.take_turns(&crate::store::Etcd::new(etcd)?, None);
        }
        match self.files.membership()? {
            #[cfg(feature = "etcd")]
            Some(membership) if self.files.is_store_in_etcd(&membership) => {
                use hostler_api::membership::{ETCD_CLIENT_PORT, etcd_url};
                let url = etcd_url(membership.address, ETCD_CLIENT_PORT);
                self.take_turns(&crate::store::Etcd::of_member(&membership, url)?, Some(&membership))
            }
            Some(_) if !self.files.sqlite().exists() => Err(SchedulerError::NotYetPromoted),
            _ if !self.files.sqlite().exists() && self.files.retired_sqlite().exists() => {
                Err(SchedulerError::NoMembership(self.files.membership_file()))
            }
            _ => self.lead_from_sqlite(),
        }
    }

    fn lead_from_sqlite(&mut self) -> Result<Resignation, SchedulerError> {
        let mut store = Sqlite::open(&self.files.sqlite())?;
        let cluster = load(&mut store)?.map_or_else(found, Ok)?;
        match self.lead(cluster, &mut store, None)? {
            #[cfg(feature = "etcd")]
            (core, Resignation::MoveStore) => {
                self.move_to_etcd(core, store);
                Ok(Resignation::MoveStore)
            }
            (_, resignation) => Ok(resignation),
        }
    }

    /// `member` is this host's node, if the store is in the members' etcd.
    fn lead(
        &mut self,
        cluster: Cluster,
        store: &mut dyn Store,
        member: Option<Id>,
    ) -> Result<(Core, Resignation), SchedulerError> {
        let is_new = cluster.stored_revision() == 0;
        let config = self.settings_for(&cluster);
        let mut core = Core::new(cluster, &config, rand::make_rng(), Instant::now());
        core.term.may_move_store_at = self.may_move_store_at;
        core.execute(Command::Configure(&config))?;
        if let Some(node) = member {
            core.execute(Command::MemberProgress(&Progress::Leads(node)))?;
        }
        match core.commit(store) {
            // On a full disk it still shows what it has, and serves the nodes.
            Err(error @ StoreError::Io(_)) if !is_new => {
                tracing::error!("the settings are not in effect: {error}")
            }
            committed => committed?,
        }
        self.note_servers(&core.cluster);
        let settings = core.cluster.settings().clone();
        let known = self.known.take();
        tracing::info!(cluster = %settings.id, revision = core.cluster.revision(), "this scheduler leads");
        let ready = || {
            if let Some(known) = known {
                drop(known.send(settings));
            }
        };
        Ok(self.state_thread.serve(core, store, ready)?)
    }

    /// A promoted node that was off while the settings changed must not bring the old ones back.
    fn settings_for(&self, records: &Records) -> Config {
        let Some(plane) = records.control_plane().filter(|plane| plane.is_in_etcd) else {
            return self.config.clone();
        };
        let shared = Config::of_members(&plane.settings).inspect_err(|why| {
            tracing::warn!("this host's own settings count, since the cluster's cannot be read: {why}")
        });
        Config {
            host_addresses: self.config.host_addresses.clone(),
            ..shared.unwrap_or_else(|_| self.config.clone())
        }
    }

    fn note_servers(&self, records: &Records) {
        if self.config.etcd.is_none() {
            self.state_thread
                .set_servers(records.control_plane().map(|plane| plane.servers()).unwrap_or_default());
        }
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
