//! Writing records, and taking writes back. A *mark* is a position in the journal.

use foldhash::HashMap;
use hostler_model::assigned::{Epoch, Goal};
use hostler_model::kinds::Vm;
use hostler_model::placement::Annotations;
use hostler_model::value::Id;

use super::{Event, EventEntry, Key, Record, Records, Request, RequestId, Resource};
use crate::clock::Timestamp;
use crate::kinds::{
    Body, NicState, NodeImpact, PolicyState, Relocation, RepositoryState, VmState, VolumeState,
};

/// Where to go back to if what follows is refused, or is only a dry run.
#[derive(Clone, Copy)]
pub struct Checkpoint {
    pub mark: usize,
    revision: u64,
}

impl Records {
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// The revision of the change that is being made.
    pub fn next_revision(&self) -> u64 {
        self.revision + 1
    }

    pub fn stored_revision(&self) -> u64 {
        self.stored_revision
    }

    /// Two epochs above all that earlier commands gave out: one for an owner, and one for its successor.
    pub fn next_epochs(&self) -> (Epoch, Epoch) {
        let first = 2 * (self.revision + 1);
        (Epoch(first), Epoch(first + 1))
    }

    /// Writes a record, unless it is already so.
    pub fn put(&mut self, record: impl Into<Record>) {
        let record = record.into();
        self.write(record.key(), Some(record));
    }

    pub fn remove(&mut self, key: Key) {
        self.write(key, None);
    }

    fn write(&mut self, key: Key, record: Option<Record>) {
        if self.record(&key) != record {
            let old = self.swap(&key, record);
            self.journal.push((key, old));
        }
    }

    /// Edits a resource, and marks it changed if its node has to act on the edit.
    pub fn edit(&mut self, id: Id, edit: impl FnOnce(&mut Resource)) {
        let Some(old) = self.resource(id) else { return };
        let mut new = old.clone();
        edit(&mut new);
        let is_first_placed = old.node.is_none() && new.node.is_some();
        let is_started = old.goal() != Some(Goal::Run) && new.goal() == Some(Goal::Run);
        let is_stopped = new.goal() != Some(Goal::Run);
        if let (Body::Vm(vm, state), Some(was)) = (&mut new.body, old.vm()) {
            // A disk that comes to a VM may have been claimed by any earlier epoch.
            if is_first_placed || vm.volumes != was.volumes {
                state.ownership.epoch = self.next_epochs().0;
            }
            state.boot.starts += u64::from(is_started);
            state.pause.take_if(|_| is_stopped || old.vm_state().is_some_and(|was| was.boot != state.boot));
        }
        if new.impact_since(old) == NodeImpact::MustAct {
            new.changed = self.next_revision();
        }
        self.put(new);
    }

    /// Edits a resource if it is a VM.
    pub fn edit_vm(&mut self, id: Id, edit: impl FnOnce(&mut Vm, &mut VmState)) {
        self.edit(id, |resource| {
            if let Body::Vm(vm, state) = &mut resource.body {
                edit(vm, state);
            }
        });
    }

    /// Edits a resource if it is a volume.
    pub fn edit_volume(&mut self, id: Id, edit: impl FnOnce(&mut VolumeState)) {
        self.edit(id, |resource| {
            if let Body::Volume(_, state) = &mut resource.body {
                edit(state);
            }
        });
    }

    /// Edits a resource if it is a NIC.
    pub fn edit_nic(&mut self, id: Id, edit: impl FnOnce(&mut NicState)) {
        self.edit(id, |resource| {
            if let Body::Nic(_, state) = &mut resource.body {
                edit(state);
            }
        });
    }

    /// Edits a resource if it is a repository.
    pub fn edit_repository(&mut self, id: Id, edit: impl FnOnce(&mut RepositoryState)) {
        self.edit(id, |resource| {
            if let Body::Repository(_, state) = &mut resource.body {
                edit(state);
            }
        });
    }

    /// Edits a resource if it is a backup policy.
    pub fn edit_policy(&mut self, id: Id, edit: impl FnOnce(&mut PolicyState)) {
        self.edit(id, |resource| {
            if let Body::BackupPolicy(_, state) = &mut resource.body {
                edit(state);
            }
        });
    }

    /// Edits a resource if it is a VM or a volume.
    pub fn edit_relocation(&mut self, id: Id, edit: impl FnOnce(&mut Relocation)) {
        self.edit(id, |resource| {
            if let Some(relocation) = resource.body.relocation_mut() {
                edit(relocation);
            }
        });
    }

    /// Makes a request without annotations, for a resource that comes back without its own.
    pub fn ensure_request(&mut self, id: &RequestId, now: Timestamp) {
        if self.request(id).is_none() {
            self.put(Request {
                id: id.clone(),
                annotations: Annotations::default(),
                created_at: now,
                arrival: self.revision,
                waiting: None,
            });
        }
    }

    /// A request exists only for as long as it owns a resource.
    pub fn drop_request_if_empty(&mut self, request: &RequestId) {
        if self.owned_by(request).next().is_none() {
            self.remove(Key::Request(request.clone()));
        }
    }

    /// Records an event, without the entries that have no object. Returns it, if any entry is left.
    pub fn note(&mut self, at: Timestamp, actor: &str, mut entries: Vec<EventEntry>) -> Option<&Event> {
        entries.retain(|entry| !entry.objects.is_empty());
        if entries.is_empty() {
            return None;
        }
        let number = self.events.next_number();
        self.put(Event { number, at, actor: actor.to_owned(), entries });
        while let Some(oldest) = self.events.surplus() {
            self.remove(Key::Event(oldest));
        }
        // Every batch has a revision of its own.
        self.raise_revision_to(self.stored_revision + 1);
        self.events.get(number).map(AsRef::as_ref)
    }

    pub fn mark(&self) -> usize {
        self.journal.len()
    }

    /// Gives the writes since `mark` their revision, if there are any.
    pub fn finish_change(&mut self, mark: usize) {
        self.revision += u64::from(self.journal.len() > mark);
    }

    pub fn raise_revision_to(&mut self, revision: u64) {
        self.revision = self.revision.max(revision);
    }

    /// What each record that has been written since `mark` was before.
    pub fn before(&self, mark: usize) -> HashMap<&Key, Option<&Record>> {
        self.journal.iter().skip(mark).rev().map(|(key, old)| (key, old.as_ref())).collect()
    }

    /// Each write since `mark` in order, with what it replaced.
    pub fn writes_since(&self, mark: usize) -> impl DoubleEndedIterator<Item = (&Key, Option<&Record>)> {
        self.journal.iter().skip(mark).map(|(key, old)| (key, old.as_ref()))
    }

    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint { mark: self.journal.len(), revision: self.revision }
    }

    pub fn go_back_to(&mut self, checkpoint: Checkpoint) {
        for (key, old) in self.journal.split_off(checkpoint.mark).into_iter().rev() {
            self.swap(&key, old);
        }
        self.revision = checkpoint.revision;
    }

    /// Notes that the batch is stored.
    pub fn committed(&mut self) {
        self.journal.clear();
        self.stored_revision = self.revision;
    }

    /// Returns to the last commit.
    pub fn roll_back(&mut self) {
        self.go_back_to(Checkpoint { mark: 0, revision: self.stored_revision });
    }
}
