//! With etcd, a scheduler stands by, leads, and stands by again, for as long as it runs.

use std::time::{Duration, Instant};

use hostler_api::supervisor;
use hostler_model::value::Id;

use super::{Leadership, found, load};
use crate::daemon::{STORE, SchedulerError};
use crate::records::Records;
use crate::store::{Etcd, StoreError};
use hostler_api::ADMIN_CONFIG;

/// How often a scheduler that stands by looks for a vacancy.
const LOOK: Duration = Duration::from_millis(200);
const WARN_EVERY: Duration = Duration::from_secs(10);

impl Leadership {
    pub(super) fn take_turns(&mut self, etcd: &Etcd) -> Result<(), SchedulerError> {
        let mut served = None;
        let mut warned = None::<Instant>;
        loop {
            let trouble = match self.take_turn(etcd, &mut served) {
                Ok(()) => None,
                Err(SchedulerError::Store(StoreError::Io(why))) => Some(format!(
                    "no change can be made while etcd has no quorum or cannot be used; VMs run on ({why})"
                )),
                Err(SchedulerError::Store(lost @ (StoreError::Deposed | StoreError::Unsure(_)))) => {
                    warned = None;
                    Some(lost.to_string())
                }
                Err(fatal) => return Err(fatal),
            };
            let is_news = self
                .state_thread
                .stand_by(trouble.as_deref().unwrap_or("this scheduler stands by, since another leads"));
            match trouble {
                None if is_news => tracing::info!("standing by, since another scheduler leads"),
                Some(why) if warned.is_none_or(|at| at.elapsed() >= WARN_EVERY) => {
                    tracing::warn!("{why}");
                    // Waiting for etcd is no failure to start, and no restart would help it.
                    supervisor::ready();
                    warned = Some(Instant::now());
                }
                _ => {}
            }
            supervisor::progressed();
            std::thread::sleep(LOOK);
        }
    }

    /// `served` is the cluster whose authority the server has. It returns `Ok` when another scheduler leads.
    fn take_turn(&mut self, etcd: &Etcd, served: &mut Option<Id>) -> Result<(), SchedulerError> {
        let Some(mut term) = etcd.campaign()? else {
            if served.is_none()
                && let Some(settings) = Records::settings_in(&etcd.glance()?)?
            {
                *served = Some(settings.id);
                if let Some(known) = self.known.take() {
                    drop(known.send(settings));
                }
            }
            return Ok(());
        };
        let has_had_a_cluster = [STORE, ADMIN_CONFIG].iter().any(|file| self.folder.join(file).exists());
        let cluster = match load(&mut term)? {
            Some(cluster) if served.is_some_and(|id| id != cluster.settings().id) => {
                return Err(SchedulerError::OtherCluster);
            }
            Some(cluster) => cluster,
            None if has_had_a_cluster => return Err(SchedulerError::EmptyEtcd(self.folder.clone())),
            None => found()?,
        };
        let id = cluster.settings().id;
        let ended = self.lead(cluster, &mut term);
        *served = self.known.is_none().then_some(id);
        ended
    }
}
