//! What befalls the control plane: changes of leader, backups and restores.

use std::collections::BTreeMap;

use hostler_model::assigned::Duty;
use hostler_scheduler::store::{Batch, Snapshot, Store, StoreError};
use hostler_scheduler::{Cluster, backup};
use rand::RngExt;

use crate::world::{TICK, World};

#[derive(Default)]
pub struct Memory {
    revision: u64,
    records: BTreeMap<String, String>,
}

impl Store for Memory {
    fn load(&mut self) -> Result<Snapshot, StoreError> {
        Ok(Snapshot { revision: self.revision, records: self.records.clone().into_iter().collect() })
    }

    fn commit(&mut self, batch: &Batch) -> Result<(), StoreError> {
        assert_eq!(std::mem::replace(&mut self.revision, batch.revision), batch.base);
        for (key, value) in batch.writes.iter().cloned() {
            match value {
                Some(value) => self.records.insert(key, value),
                None => self.records.remove(&key),
            };
        }
        Ok(())
    }
}

/// The store, as a former leader finds it.
pub struct Deposed;

impl Store for Deposed {
    fn load(&mut self) -> Result<Snapshot, StoreError> {
        Err(StoreError::Deposed)
    }

    fn commit(&mut self, _: &Batch) -> Result<(), StoreError> {
        Err(StoreError::Deposed)
    }
}

impl World {
    /// The old one goes on deciding and answering, which a real one does only until its lease may have run out.
    pub fn change_leader(&mut self) {
        if let Some(leader) = self.core.take() {
            self.former = Some(leader);
            self.count("a change of leader");
        }
        self.start_scheduler();
    }

    pub fn back_up(&mut self) {
        let file = |core: &hostler_scheduler::Core| {
            backup::write(&core.cluster, 0).flat_map(Result::unwrap).collect()
        };
        self.say(format_args!("BACKUP {}", self.backups.len()));
        self.backups.extend(self.core.as_ref().map(file));
    }

    /// Any backup, however old. All schedulers are stopped for it, and their connections end.
    pub fn restore(&mut self) {
        if self.backups.is_empty() {
            return;
        }
        if self
            .core
            .as_ref()
            .is_some_and(|core| core.cluster.moves().any(|migration| migration.stage.is_open()))
        {
            self.count("a restore in mid-move");
        }
        self.note_unknowable();
        let chosen = self.random.random_range(0..self.backups.len());
        self.say(format_args!("RESTORE of backup {chosen}"));
        let (_, mut cluster) = backup::read(&self.backups[chosen]).unwrap();
        cluster.begin_restore(0, (TICK * self.ticks).as_secs());
        let Snapshot { revision, records } = cluster.snapshot().unwrap();
        self.core = None;
        self.former = None;
        self.store = Memory { revision, records: records.into_iter().collect() };
        self.in_flight.clear();
        self.start_scheduler();
        self.count("a restore");
        self.hosts.may_share_addresses |= !self.unknowable.is_empty();
    }

    /// No restore can find what the scheduler has given to a node that has not stored that.
    fn note_unknowable(&mut self) {
        let cluster = Cluster::load(self.store.load().unwrap()).unwrap().unwrap();
        for node in &self.nodes {
            let is_stored = |id| {
                node.stored.as_ref().is_some_and(|own| {
                    let own = &own.assignment;
                    let arriving = || {
                        own.moves
                            .iter()
                            .filter(|migration| !matches!(migration.duty, Duty::Discard | Duty::Leave { .. }))
                    };
                    own.vms.iter().chain(arriving().flat_map(|migration| &migration.vm)).any(|vm| vm.id == id)
                        || own
                            .volumes
                            .iter()
                            .chain(arriving().flat_map(|migration| &migration.volumes))
                            .any(|volume| volume.id == id)
                })
            };
            self.unknowable.extend(cluster.on_node(node.id).map(|own| own.id).filter(|id| !is_stored(*id)));
        }
    }

    pub fn proceed(&mut self) {
        let Some(core) = self.core.as_mut().filter(|core| core.cluster.is_restoring()) else { return };
        core.settle().unwrap();
        core.commit(&mut self.store).unwrap();
        if core.cluster.nodes().any(|node| node.is_awaited()) {
            self.say(format_args!("PROCEED without some"));
            self.count("a restore without some node");
            self.hosts.may_share_addresses = true;
        }
    }
}
