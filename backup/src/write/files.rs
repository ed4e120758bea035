//! Shows disks to `rustic_core` as the files of a backup.
//!
//! The library does not open a file whose size and time are those of the parent backup's file at the same path. So a
//! file's time is a version number here: a block that has not changed keeps its parent's, and any other gets the next.

use std::collections::{BTreeMap, HashMap};
use std::io::Cursor;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use rustic_core::jiff::Timestamp;
use rustic_core::repofile::{Metadata, Node, NodeType};
use rustic_core::{
    ErrorKind, IndexedIdsStatus, ReadSource, ReadSourceEntry, ReadSourceOpen, RusticError, RusticResult,
    TreeId,
};

use super::{Disk, DiskToBackUp};
use crate::error::{Error, Result};
use crate::layout::{self, BLOCK, BLOCKS_PER_GROUP};
use crate::monitor::Monitor;

/// Go's mark of a folder, in a file's mode.
const IS_FOLDER: u32 = 1 << 31;

type Entry = ReadSourceEntry<Content>;
/// A folder of the parent backup, by name.
type Listing = HashMap<String, Node>;

#[derive(Clone)]
pub enum Content {
    Bytes(Bytes),
    Block { disk: Arc<dyn Disk>, offset: u64, length: u64, monitor: Arc<Monitor> },
}

impl ReadSourceOpen for Content {
    type Reader = Cursor<Bytes>;

    fn open(self) -> RusticResult<Self::Reader> {
        let (disk, offset, length, monitor) = match self {
            Self::Bytes(bytes) => return Ok(Cursor::new(bytes)),
            Self::Block { disk, offset, length, monitor } => (disk, offset, length, monitor),
        };
        let mut bytes = vec![0; length as usize];
        let read = monitor
            .check()
            .and_then(|()| disk.read_at(&mut bytes, offset).map_err(|error| monitor.fail(unreadable(error))));
        read.map_err(|error| RusticError::new(ErrorKind::InputOutput, error.to_string()))?;
        monitor.advance(length);
        Ok(Cursor::new(bytes.into()))
    }
}

fn unreadable(error: std::io::Error) -> Error {
    Error::Stopped(format!("cannot read a disk: {error}"))
}

fn contains(ranges: &[Range<u64>], offset: u64) -> bool {
    ranges.get(ranges.partition_point(|range| range.end <= offset)).is_some_and(|range| range.start <= offset)
}

fn overlap(ranges: &[Range<u64>], other: &Range<u64>) -> u64 {
    let from = ranges.partition_point(|range| range.end <= other.start);
    let touching = ranges[from..].iter().take_while(|range| range.start < other.end);
    touching.map(|range| range.end.min(other.end) - range.start.max(other.start)).sum()
}

fn folder(path: PathBuf, inode: u64) -> Entry {
    let meta = Metadata { mode: Some(IS_FOLDER | 0o700), inode, ..Metadata::default() };
    let node = Node::new_node(path.file_name().unwrap_or_default(), NodeType::Dir, meta);
    Entry { path, node, open: None }
}

fn file(path: PathBuf, size: u64, version: Option<Timestamp>, content: Content) -> Entry {
    let meta = Metadata { mode: Some(0o600), size, mtime: version, ..Metadata::default() };
    let node = Node::new_node(path.file_name().unwrap_or_default(), NodeType::File, meta);
    Entry { path, node, open: Some(content) }
}

fn next_version(old: Option<&Node>) -> Option<Timestamp> {
    let last = old.and_then(|old| old.meta.mtime).map_or(0, Timestamp::as_second);
    Timestamp::from_second(last + 1).ok()
}

fn small_file(folder: &Path, name: &str, old: &Listing, bytes: Vec<u8>) -> Entry {
    file(folder.join(name), bytes.len() as u64, next_version(old.get(name)), Content::Bytes(bytes.into()))
}

/// What the library's threads share.
struct Shared {
    repository: Arc<rustic_core::Repository<IndexedIdsStatus>>,
    monitor: Arc<Monitor>,
    /// How many files have been handed to the library, and their bytes.
    files: AtomicU64,
    bytes: AtomicU64,
}

impl Shared {
    fn listing(&self, tree: Option<TreeId>) -> Result<Listing> {
        let Some(tree) = tree else { return Ok(Listing::new()) };
        let nodes = self.monitor.explain("the backup before", self.repository.get_tree(&tree))?.nodes;
        Ok(nodes.into_iter().map(|node| (node.name().to_string_lossy().into_owned(), node)).collect())
    }

    fn listing_below(&self, old: &Listing, name: &str) -> Result<Listing> {
        self.listing(old.get(name).and_then(|node| node.subtree))
    }
}

struct Blocks {
    path: PathBuf,
    disk: Arc<dyn Disk>,
    data: Vec<Range<u64>>,
    changes: Vec<Range<u64>>,
    /// The parent backup's folder at the same path, which may be of another volume.
    old: Listing,
}

impl Blocks {
    /// The folder and the files of one group, or nothing if it is all zeros.
    fn group(&self, group: u64, shared: &Shared) -> Result<Vec<Entry>> {
        shared.monitor.check()?;
        let (name, size) = (layout::group_name(group), self.disk.size());
        let blocks = group * BLOCKS_PER_GROUP..size.div_ceil(BLOCK).min((group + 1) * BLOCKS_PER_GROUP);
        if !self.old.contains_key(&name)
            && overlap(&self.data, &(blocks.start * BLOCK..blocks.end * BLOCK)) == 0
        {
            return Ok(Vec::new());
        }
        let old = shared.listing_below(&self.old, &name)?;
        let path = self.path.join(name);
        let block = |block: u64| {
            let (name, offset) = (layout::block_name(block), block * BLOCK);
            let length = BLOCK.min(size - offset);
            let version = match old.get(&name) {
                old if contains(&self.changes, offset) => {
                    contains(&self.data, offset).then(|| next_version(old))?
                }
                // If the disk has grown into this block, its size differs, and so the library reads it.
                old => old?.meta.mtime,
            };
            let content =
                Content::Block { disk: self.disk.clone(), offset, length, monitor: shared.monitor.clone() };
            Some(file(path.join(name), length, version, content))
        };
        let files: Vec<_> = blocks.filter_map(block).collect();
        Ok(if files.is_empty() { files } else { std::iter::once(folder(path, 0)).chain(files).collect() })
    }
}

#[derive(Clone)]
enum Part {
    Entry(Box<Entry>),
    Blocks(Arc<Blocks>),
}

/// The library needs each folder's entries in the order of their names, so add them in that order.
pub struct Files {
    shared: Arc<Shared>,
    old_root: Listing,
    parts: Vec<Part>,
    bytes_to_read: u64,
}

impl Files {
    pub fn new(
        repository: Arc<rustic_core::Repository<IndexedIdsStatus>>,
        monitor: Arc<Monitor>,
        parent: Option<TreeId>,
    ) -> Result<Self> {
        let shared = Arc::new(Shared { repository, monitor, files: 0.into(), bytes: 0.into() });
        Ok(Self { old_root: shared.listing(parent)?, shared, parts: Vec::new(), bytes_to_read: 0 })
    }

    fn add(&mut self, entry: Entry) {
        self.parts.push(Part::Entry(Box::new(entry)));
    }

    pub fn add_file(&mut self, name: &str, bytes: Vec<u8>) {
        self.add(small_file(Path::new("/"), name, &self.old_root, bytes));
    }

    pub fn add_firmware(&mut self, files: &BTreeMap<String, Vec<u8>>) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        let root = Path::new("/").join(layout::FIRMWARE);
        let old = self.shared.listing_below(&self.old_root, layout::FIRMWARE)?;
        self.add(folder(root.clone(), 0));
        for (name, bytes) in files {
            self.add(small_file(&root, name, &old, bytes.clone()));
        }
        Ok(())
    }

    pub fn add_disks(&mut self, disks: &[DiskToBackUp]) -> Result<()> {
        let root = Path::new("/").join(layout::DISKS);
        let old_disks = self.shared.listing_below(&self.old_root, layout::DISKS)?;
        self.add(folder(root.clone(), 0));
        let mut disks: Vec<_> = disks.iter().map(|disk| (disk.folder(), disk)).collect();
        disks.sort_by(|a, b| a.0.cmp(&b.0));
        for (name, DiskToBackUp { volume: _, creation, disk, has_firmware: _ }) in disks {
            // A folder's inode says which volume it is of, since two volumes may have swapped their names.
            let is_same_volume = old_disks.get(&name).is_some_and(|old| old.meta.inode == creation.0);
            let changes = if is_same_volume { disk.changes().map_err(unreadable)? } else { None };
            let blocks = Blocks {
                path: root.join(&name),
                disk: disk.clone(),
                data: disk.data().map_err(unreadable)?,
                changes: changes.unwrap_or_else(|| Vec::from_iter(Some(0..disk.size()))),
                old: self.shared.listing_below(&old_disks, &name)?,
            };
            self.bytes_to_read +=
                blocks.changes.iter().map(|change| overlap(&blocks.data, change)).sum::<u64>();
            let size =
                small_file(&blocks.path, layout::SIZE, &blocks.old, format!("{}\n", disk.size()).into());
            self.add(folder(blocks.path.clone(), creation.0));
            self.parts.push(Part::Blocks(Arc::new(blocks)));
            self.add(size);
        }
        Ok(())
    }

    pub fn bytes_to_read(&self) -> u64 {
        self.bytes_to_read
    }

    /// How many files the library has been given, and their bytes.
    pub fn totals(&self) -> (u64, u64) {
        (self.shared.files.load(Ordering::SeqCst), self.shared.bytes.load(Ordering::SeqCst))
    }
}

type Entries = Box<dyn Iterator<Item = Entry> + Send>;

fn entries_of(part: Part, shared: Arc<Shared>) -> Entries {
    let blocks = match part {
        Part::Entry(entry) => return Box::new(std::iter::once(*entry)),
        Part::Blocks(blocks) => blocks,
    };
    let groups = 0..blocks.disk.size().div_ceil(BLOCK * BLOCKS_PER_GROUP);
    // The library would only skip an error, so the whole job is failed instead.
    let group = move |group| blocks.group(group, &shared).map_err(|error| shared.monitor.fail(error)).ok();
    Box::new(groups.map_while(group).flatten())
}

impl ReadSource for Files {
    type Open = Content;
    type Iter = Box<dyn Iterator<Item = RusticResult<Entry>> + Send>;

    fn size(&self) -> RusticResult<Option<u64>> {
        Ok(None)
    }

    fn entries(&self) -> Self::Iter {
        let (shared, counter) = (self.shared.clone(), self.shared.clone());
        let entries = self.parts.clone().into_iter().flat_map(move |part| entries_of(part, shared.clone()));
        Box::new(entries.map(move |entry| {
            counter.files.fetch_add(entry.node.is_file().into(), Ordering::SeqCst);
            counter.bytes.fetch_add(entry.node.meta.size, Ordering::SeqCst);
            Ok(entry)
        }))
    }
}
