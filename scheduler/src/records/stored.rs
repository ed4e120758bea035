//! Loading the records from a store, and writing them to one.

use std::collections::BTreeSet;

use super::{Key, Record, Records, Settings};
use crate::store::{Batch, Snapshot, StoreError};

fn encode(record: &Record) -> Result<String, StoreError> {
    serde_json::to_string(record).map_err(|error| StoreError::Io(error.to_string()))
}

fn decode(key: &str, value: &str) -> Result<Record, StoreError> {
    // serde's message could quote a password.
    serde_json::from_str(value).map_err(|_| StoreError::Damaged(format!("the record {key} cannot be read")))
}

fn headless() -> StoreError {
    StoreError::Damaged("it has no cluster record".to_owned())
}

impl Records {
    /// `None` for a store that has never been written.
    pub fn load(snapshot: Snapshot) -> Result<Option<Self>, StoreError> {
        let Some(settings) = Self::settings_in(&snapshot)? else { return Ok(None) };
        let mut loaded = Self::empty(settings.into(), snapshot.revision);
        loaded.resources.reserve(snapshot.records.len());
        for (key, value) in snapshot.records {
            let record = decode(&key, &value)?;
            loaded.swap(&record.key(), Some(record));
        }
        Ok(Some(loaded))
    }

    /// The settings alone. `None` for a store that has never been written.
    fn settings_in(snapshot: &Snapshot) -> Result<Option<Settings>, StoreError> {
        if *snapshot == Snapshot::default() {
            return Ok(None);
        }
        let wanted = Key::Cluster.to_string();
        let (key, value) = snapshot.records.iter().find(|(key, _)| *key == wanted).ok_or_else(headless)?;
        let Record::Cluster(settings) = decode(key, value)? else { return Err(headless()) };
        Ok(Some(Settings::clone(&settings)))
    }

    /// `None` if the settings are not among them.
    pub fn from_records(records: Vec<Record>, revision: u64) -> Option<Self> {
        let settings = records
            .iter()
            .find_map(|record| if let Record::Cluster(own) = record { Some(own) } else { None })?;
        let mut loaded = Self::empty(settings.clone(), revision);
        for record in records {
            loaded.swap(&record.key(), Some(record));
        }
        Some(loaded)
    }

    /// Makes a copy of the records follow what has been committed to the original.
    pub fn mirror(&mut self, revision: u64, writes: impl IntoIterator<Item = (Key, Option<Record>)>) {
        let writes = Vec::from_iter(writes);
        // The writes come in no order, so an address is let go before another record takes it.
        for (key, _) in writes.iter().filter(|(key, new)| new.is_none() || matches!(key, Key::Resource(_))) {
            self.swap(key, None);
        }
        self.resources.reserve(writes.len());
        for (key, new) in writes.into_iter().filter(|(_, new)| new.is_some()) {
            self.swap(&key, new);
        }
        self.revision = revision;
        self.stored_revision = revision;
    }

    /// Makes the records follow what another scheduler has committed to the store.
    pub fn follow(&mut self, revision: u64, writes: Vec<(String, Option<String>)>) -> Result<(), StoreError> {
        let read = |(key, value): (String, Option<String>)| match value {
            Some(value) => decode(&key, &value).map(|record| (record.key(), Some(record))),
            None => Key::parse(&key)
                .map(|key| (key, None))
                .ok_or_else(|| StoreError::Damaged(format!("{key} is not the key of a record"))),
        };
        self.mirror(revision, writes.into_iter().map(read).collect::<Result<Vec<_>, _>>()?);
        Ok(())
    }

    pub fn to_vec(&self) -> Vec<Record> {
        // Without `..`, so that a new kind of record cannot be left out of backups.
        let Self {
            settings,
            nodes,
            tokens,
            requests,
            resources,
            moves,
            users,
            events,
            restore,
            control_plane,
            departed,
            trash,
            jobs,
            revision: _,
            stored_revision: _,
            node_names: _,
            queue: _,
            index: _,
            fleet: _,
            groups: _,
            journal: _,
        } = self;
        let mut all = vec![Record::Cluster(settings.clone())];
        all.extend(nodes.values().cloned().map(Record::Node));
        all.extend(tokens.values().cloned().map(Record::Token));
        all.extend(requests.values().cloned().map(Record::Request));
        all.extend(resources.values().cloned().map(Record::Resource));
        all.extend(moves.values().cloned().map(Record::Move));
        all.extend(users.values().cloned().map(Record::User));
        all.extend(events.after(0).cloned().map(Record::Event));
        all.extend(restore.clone().map(Record::Restore));
        all.extend(control_plane.clone().map(Record::ControlPlane));
        all.extend(departed.values().cloned().map(Record::Departed));
        all.extend(trash.values().cloned().map(Record::Trash));
        all.extend(jobs.values().cloned().map(Record::Job));
        all
    }

    /// All of it, committed or not.
    pub fn snapshot(&self) -> Result<Snapshot, StoreError> {
        let records =
            self.to_vec().into_iter().map(|record| Ok((record.key().to_string(), encode(&record)?)));
        Ok(Snapshot { revision: self.revision, records: records.collect::<Result<_, StoreError>>()? })
    }

    /// What has changed since the last commit.
    pub fn batch(&self) -> Result<Option<Batch>, StoreError> {
        let keys: BTreeSet<_> = self.journal.iter().map(|(key, _)| key).collect();
        let write = |key: &Key| Ok((key.to_string(), self.record(key).as_ref().map(encode).transpose()?));
        let writes = keys.into_iter().map(write).collect::<Result<Vec<_>, StoreError>>()?;
        Ok((!writes.is_empty()).then_some(Batch {
            base: self.stored_revision,
            revision: self.revision,
            writes,
        }))
    }
}
