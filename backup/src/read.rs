//! Reads backups. Every piece is checked against its hash before anything is done with it.

use std::io;

use bytes::Bytes;
use hostler_api::wire::{BackupView, Manifest};
use hostler_model::value::{ByteSize, Name};
use rayon::prelude::*;
use rustic_core::repofile::{BlobType, Node, Tree};
use rustic_core::{DataId, FileType, Id, IndexedFullStatus, TreeId};

use crate::backend::path_of;

use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::layout::{self, BLOCK};
use crate::lock::Lock;
use crate::repository::Repository;
use crate::seal::sha256;

/// A copy has so many more threads than CPUs, since some are always waiting for the repository or for the new file.
const WAITING_THREADS: usize = 4;

/// It holds a shared lock, so nothing that it reads is pruned meanwhile.
pub struct Reader<'a> {
    pub(crate) repository: &'a Repository,
    pub(crate) indexed: rustic_core::Repository<IndexedFullStatus>,
    pub(crate) catalog: Catalog,
    /// The id of a block of zeros.
    zeros: String,
    _lock: Lock,
}

/// One disk of a backup.
pub struct StoredDisk {
    pub size: ByteSize,
    /// How much of it is not zeros.
    pub data: ByteSize,
    /// The files of the VM's firmware state that belong beside it, each with its name.
    pub firmware: Vec<(String, Bytes)>,
    groups: Vec<TreeId>,
    /// What messages call it.
    title: String,
}

impl Repository {
    pub fn reader(&self) -> Result<Reader<'_>> {
        let lock = self.share()?;
        self.monitor().begin("reading the repository's index", 0);
        let catalog = self.catalog()?;
        let indexed = self.monitor().explain("the repository's index", self.again()?.to_indexed())?;
        Ok(Reader {
            repository: self,
            indexed,
            catalog,
            zeros: sha256(&vec![0; BLOCK as usize]),
            _lock: lock,
        })
    }
}

fn within(title: &str) -> impl Fn(Error) -> Error {
    move |error| match error {
        Error::Damaged(why) => Error::Damaged(format!("{title} is damaged: {why}")),
        other => other,
    }
}

impl Reader<'_> {
    /// The library's own call copies a blob four times on the way, which makes a restore a fifth slower.
    fn unpack(&self, kind: BlobType, id: Id) -> Option<Bytes> {
        let entry = match kind {
            BlobType::Tree => self.indexed.get_index_entry(&TreeId::from(id)),
            BlobType::Data => self.indexed.get_index_entry(&DataId::from(id)),
        };
        let (pack, location) = entry.map(|entry| (entry.pack, entry.location)).ok()?;
        let start = u64::from(location.offset);
        let range = start..start + u64::from(location.length);
        let sealed = self.repository.backend.read(&path_of(FileType::Pack, &pack), Some(range)).ok()??;
        let plain = self.repository.seal.decrypt(sealed)?;
        match location.uncompressed_length {
            Some(length) => zstd::bulk::decompress(&plain, length.get() as usize).ok().map(Bytes::from),
            None => Some(plain),
        }
    }

    pub(crate) fn blob(&self, kind: BlobType, id: &Id) -> Result<Bytes> {
        let unpacked = self.unpack(kind, *id);
        let id = id.to_hex();
        let id = id.as_str();
        match unpacked {
            Some(bytes) if sha256(&bytes) == id => Ok(bytes),
            _ => {
                self.repository.monitor().check()?;
                Err(Error::Damaged(format!(
                    "the block {id:.8} is missing from the repository, or fails its checksum"
                )))
            }
        }
    }

    pub(crate) fn tree(&self, id: TreeId) -> Result<Vec<Node>> {
        let tree: Tree = serde_json::from_slice(&self.blob(BlobType::Tree, &id)?)
            .map_err(|_| Error::Damaged(format!("the list of files {id} cannot be read")))?;
        Ok(tree.nodes)
    }

    fn child(&self, tree: Option<TreeId>, name: &str) -> Result<Node> {
        let nodes = tree.map(|tree| self.tree(tree)).transpose()?.unwrap_or_default();
        nodes
            .into_iter()
            .find(|node| *node.name() == *name)
            .ok_or_else(|| Error::Damaged(format!("it has no `{name}`")))
    }

    fn file(&self, node: &Node) -> Result<Bytes> {
        let mut pieces = node
            .content
            .iter()
            .flatten()
            .map(|id| self.blob(BlobType::Data, id))
            .collect::<Result<Vec<_>>>()?;
        let bytes = if pieces.len() == 1 { pieces.remove(0) } else { pieces.concat().into() };
        if bytes.len() as u64 != node.meta.size {
            return Err(Error::Damaged(format!("`{}` has the wrong size", node.name)));
        }
        Ok(bytes)
    }

    /// The backup whose id begins with `backup`.
    pub fn describe(&self, backup: &str) -> Result<(BackupView, Manifest)> {
        let backup = self.catalog.find(backup)?;
        let title = format!("backup {:.8}", backup.view.id);
        if backup.view.vm.is_none() {
            return Err(Error::NotFound(format!("{title} is of the scheduler's own state, and not of a VM")));
        }
        let file = self.child(Some(backup.snapshot.tree), layout::MANIFEST).and_then(|node| self.file(&node));
        let manifest: serde_json::Value =
            serde_json::from_slice(&file.map_err(within(&title))?).unwrap_or_default();
        if let Some(format) = manifest["format"].as_u64().filter(|format| *format > layout::FORMAT.into()) {
            return Err(Error::NotFound(format!(
                "{title} has format {format}; restore it with the newer release that wrote it"
            )));
        }
        // serde's message could quote a password.
        let manifest = serde_json::from_value(manifest)
            .map_err(|_| Error::Damaged(format!("{title} is damaged: its manifest cannot be read")))?;
        Ok((backup.view.clone(), manifest))
    }

    pub fn disk(&self, backup: &str, volume: &Name) -> Result<StoredDisk> {
        let (view, manifest) = self.describe(backup)?;
        let missing = || Error::NotFound(format!("backup {:.8} has no volume \"{volume}\"", view.id));
        let disk = manifest.disks.iter().find(|disk| disk.volume == *volume).ok_or_else(missing)?;
        let title = format!("volume \"{volume}\" of backup {:.8}", view.id);
        let look = || {
            let root = Some(self.catalog.find(&view.id)?.snapshot.tree);
            let firmware_file = |name: &String| {
                let node = self.child(self.child(root, layout::FIRMWARE)?.subtree, name)?;
                Ok((name.clone(), self.file(&node)?))
            };
            let disks = self.child(root, layout::DISKS)?;
            let folder = self.child(disks.subtree, &disk.folder)?.subtree;
            let folder = folder.ok_or_else(|| Error::Damaged("it is no folder".to_owned()))?;
            let groups: Vec<_> = self.tree(folder)?.iter().filter_map(|node| node.subtree).collect();
            let data = groups
                .par_iter()
                .map(|group| Ok(self.blocks(*group)?.iter().map(|node| node.meta.size).sum::<u64>()));
            Ok(StoredDisk {
                size: disk.size,
                data: ByteSize(data.sum::<Result<u64>>()?),
                firmware: disk.firmware.iter().map(firmware_file).collect::<Result<_>>()?,
                groups,
                title: title.clone(),
            })
        };
        look().map_err(within(&title))
    }

    /// The blocks of a group that are not all zeros.
    fn blocks(&self, group: TreeId) -> Result<Vec<Node>> {
        let mut blocks = self.tree(group)?;
        blocks.retain(
            |node| !matches!(node.content.as_deref(), Some([only]) if only.to_hex().as_str() == self.zeros),
        );
        Ok(blocks)
    }

    /// Gives `write` each block that is not all zeros, with its offset, from several threads at once.
    pub fn copy(
        &self,
        disk: &StoredDisk,
        write: &(dyn Fn(&[u8], u64) -> io::Result<()> + Sync),
    ) -> Result<()> {
        let monitor = self.repository.monitor();
        let copy_block = |node: Node| {
            let offset = node.name.parse::<u64>().ok().and_then(|block| block.checked_mul(BLOCK));
            let offset = offset
                .filter(|offset| *offset < disk.size.0 && node.meta.size == BLOCK.min(disk.size.0 - offset));
            let offset =
                offset.ok_or_else(|| Error::Damaged(format!("`{}` is no block of it", node.name)))?;
            let bytes = self.file(&node)?;
            write(&bytes, offset)
                .map_err(|error| monitor.fail(Error::Stopped(format!("cannot write the volume: {error}"))))?;
            monitor.advance(node.meta.size);
            Ok(())
        };
        // The blocks are handed out in order, so that they also lie in order in the new file.
        let copy_group =
            |group: &TreeId| self.blocks(*group)?.into_iter().par_bridge().try_for_each(copy_block);
        let threads = rayon::ThreadPoolBuilder::new()
            .num_threads(rayon::current_num_threads() + WAITING_THREADS)
            .build();
        let threads =
            threads.map_err(|error| Error::Stopped(format!("cannot start its threads: {error}")))?;
        threads.install(|| disk.groups.iter().try_for_each(copy_group)).map_err(within(&disk.title))
    }
}

impl Reader<'_> {
    /// From now on, the backups of every other project count as missing.
    pub fn confine_to(&mut self, project: &hostler_model::value::ProjectName) {
        self.catalog.backups.retain(|backup| backup.view.project == *project);
    }
}
