//! Reads backups back, and keeps later ones from building on a damaged block.
//!
//! A backup stores only the blocks that the repository's index lacks. So each damaged block is taken out of the index.
//! The next backup that needs it then reads it from the disk again, which also mends the older backups that have it.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use hostler_model::jobs::Choice;
use rayon::prelude::*;
use rustic_core::repofile::{BlobType, IndexFile, IndexId, PackId};
use rustic_core::{BlobId, DataId, FileType, PackedId, TreeId};

use crate::backend::path_of;
use crate::catalog::Damage;
use crate::error::{Error, Result};
use crate::read::Reader;
use crate::repository::Repository;

/// How long to wait for running backups to end, before damaged blocks are taken out of the index.
const PATIENCE: Duration = Duration::from_secs(60 * 60);

/// How closely [`Check`] looks at a block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    /// It only has to be in the index.
    Index,
    Data,
}

/// A walk over backups, which looks at what they share only once.
pub struct Check<'a> {
    reader: &'a Reader<'a>,
    depth: Depth,
    /// For each folder that has been walked, its first damage.
    trees: HashMap<TreeId, Option<String>>,
    good: HashSet<DataId>,
    /// Each damaged piece, with the pack that the index has it in.
    damaged: HashSet<(PackId, BlobId)>,
}

impl<'a> Check<'a> {
    pub fn new(reader: &'a Reader<'a>, depth: Depth) -> Self {
        Self { reader, depth, trees: HashMap::new(), good: HashSet::new(), damaged: HashSet::new() }
    }

    /// The first damage below a folder. The walk goes on after it, so as to find all.
    pub fn damage_in(&mut self, tree: TreeId) -> Result<Option<String>> {
        if let Some(known) = self.trees.get(&tree) {
            return Ok(known.clone());
        }
        let nodes = match self.reader.tree(tree).or_else(|_| self.reader.tree(tree)) {
            Err(Error::Damaged(why)) => return Ok(Some(self.note(&tree, why))),
            nodes => nodes?,
        };
        let mut first = None;
        let unseen: HashSet<_> = nodes
            .iter()
            .flat_map(|node| node.content.iter().flatten())
            .filter(|id| !self.good.contains(id))
            .collect();
        let looks: Vec<_> = unseen.into_par_iter().map(|id| (*id, self.look_at(id))).collect();
        for (id, look) in looks {
            match look {
                Ok(()) => self.good.extend((self.depth == Depth::Data).then_some(id)),
                Err(Error::Damaged(why)) => first = first.or(Some(self.note(&id, why))),
                Err(error) => return Err(error),
            }
        }
        for subtree in nodes.iter().filter_map(|node| node.subtree) {
            first = first.or(self.damage_in(subtree)?);
        }
        self.trees.insert(tree, first.clone());
        Ok(first)
    }

    fn look_at(&self, id: &DataId) -> Result<()> {
        let read = || self.reader.blob(BlobType::Data, id).map(drop);
        match self.depth {
            Depth::Index if self.reader.indexed.get_index_entry(id).is_ok() => Ok(()),
            // A block counts as damaged only if it fails twice.
            Depth::Index | Depth::Data => read().or_else(|_| read()),
        }
    }

    fn note(&mut self, id: &impl PackedId, why: String) -> String {
        if let Ok(entry) = self.reader.indexed.get_index_entry(id) {
            self.damaged.insert((entry.pack, (*id).into()));
        }
        why
    }
}

impl Repository {
    /// Returns how many backups were read, and the id of each damaged one with the cause.
    pub fn verify(&self, choice: &Choice) -> Result<(usize, Vec<Damage>)> {
        let reader = self.reader()?;
        let chosen: Vec<_> =
            reader.catalog.backups.iter().filter(|backup| backup.is_chosen(choice)).collect();
        let mut damaged = reader.catalog.unreadable_of(choice);
        let count = chosen.len() + damaged.len();
        self.monitor().begin("verifying", chosen.len() as u64);
        let mut check = Check::new(&reader, Depth::Data);
        for backup in chosen {
            damaged.extend(check.damage_in(backup.snapshot.tree)?.map(|why| (backup.view.id.clone(), why)));
            self.monitor().advance(1);
        }
        let pieces = check.damaged;
        drop(reader);
        if let Err(error) = self.take_out_of_index(&pieces) {
            for (_, why) in &mut damaged {
                why.push_str(&format!(
                    "; later backups may use that block too, until a verification can write there ({error})"
                ));
            }
        }
        Ok((count, damaged))
    }

    fn take_out_of_index(&self, pieces: &HashSet<(PackId, BlobId)>) -> Result<()> {
        if pieces.is_empty() {
            return Ok(());
        }
        let _lock = self.exclude_others(PATIENCE)?;
        let monitor = self.monitor();
        for id in monitor.explain("the repository", self.inner.list::<IndexId>())? {
            let mut index: IndexFile = monitor.explain("the repository's index", self.inner.get_file(&id))?;
            let mut is_changed = false;
            for pack in &mut index.packs {
                let (size, count) = (pack.pack_size(), pack.blobs.len());
                pack.blobs.retain(|blob| !pieces.contains(&(pack.id, blob.id)));
                if pack.blobs.len() < count {
                    pack.size = Some(size);
                    is_changed = true;
                }
            }
            if is_changed {
                // The next prune deletes a pack that no index names.
                index.packs.retain(|pack| !pack.blobs.is_empty());
                let (name, file) = self.seal.close(&index)?;
                self.backend.write(&format!("index/{name}"), vec![file])?;
                self.backend.delete(&path_of(FileType::Index, &id))?;
            }
        }
        Ok(())
    }
}
