//! Reads as much of a qcow2 file as shows whether it stands alone and is whole.
//!
//! QEMU reads zeros where a file ends early, and `qemu-img check` overlooks a cut within the last cluster. The layout
//! is that of QEMU's `docs/interop/qcow2`: an L1 table points to L2 tables, which point to the clusters of data.

use std::collections::BTreeSet;
use std::io;

use super::Source;
use crate::value::ByteSize;

pub(super) const MAGIC: &[u8] = b"QFI\xfb";
const DATA_FILE_EXTENSION: u64 = 0x4441_5441;

const FEATURE_DIRTY: u64 = 1;
const FEATURE_EXTERNAL_DATA_FILE: u64 = 1 << 2;
const FEATURE_EXTENDED_L2: u64 = 1 << 4;

const ENTRY_OFFSET: u64 = 0x00ff_ffff_ffff_fe00;
const ENTRY_READS_AS_ZERO: u64 = 1;
const ENTRY_COMPRESSED: u64 = 1 << 62;

/// QEMU opens no file with larger tables or more snapshots.
const LARGEST_TABLE: u64 = 32 << 20;
const MOST_SNAPSHOTS: u64 = 65_536;

#[derive(Clone, Copy, Debug)]
struct Table {
    offset: u64,
    bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Header {
    /// The size that the guest sees.
    pub size: ByteSize,
    pub snapshots: u64,
    snapshots_offset: u64,
    cluster_bits: u64,
    features: u64,
    l1: Table,
    refcounts: Table,
    refcount_bits: u64,
}

/// A big-endian number of `bytes` bytes.
fn number(head: &[u8], offset: usize, bytes: usize) -> Option<u64> {
    let field = head.get(offset..offset.checked_add(bytes)?)?;
    Some(field.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
}

fn entries(table: &[u8], width: usize) -> impl Iterator<Item = u64> {
    table.chunks_exact(width).filter_map(|entry| number(entry, 0, 8))
}

/// The header of a file that refers to no other. The error continues the sentence "the image …".
pub(super) fn self_contained(head: &[u8]) -> Result<Header, String> {
    const FLATTEN: &str = "make a self-contained one with `qemu-img convert`, if you trust it";
    let damaged = || "has a damaged qcow2 header".to_owned();
    let field = |offset, bytes| number(head, offset, bytes).ok_or_else(damaged);
    let mut extension = match field(4, 4)? {
        2 => 72,
        3 => field(100, 4)? as usize,
        version => return Err(format!("is qcow version {version}; convert it to qcow2")),
    };
    if field(8, 8)? != 0 {
        return Err(format!("refers to a backing file; {FLATTEN}"));
    }
    if field(32, 4)? != 0 {
        return Err("is encrypted; decrypt it first".to_owned());
    }
    let header = Header::read(head).ok_or_else(damaged)?;
    let mut has_data_file = header.features & FEATURE_EXTERNAL_DATA_FILE != 0;
    while !has_data_file && field(extension, 4)? != 0 {
        has_data_file = field(extension, 4)? == DATA_FILE_EXTENSION;
        extension += 8 + (field(extension + 4, 4)? as usize).next_multiple_of(8);
    }
    if has_data_file {
        return Err(format!("refers to an external data file; {FLATTEN}"));
    }
    Ok(header)
}

impl Header {
    /// `None` unless these bytes begin a qcow2 file.
    pub fn read(head: &[u8]) -> Option<Self> {
        let field = |offset, bytes| number(head, offset, bytes);
        let is_version_3 = field(4, 4)? == 3;
        let cluster_bits = field(20, 4).filter(|bits| (9..=21).contains(bits))?;
        let header = Self {
            size: ByteSize(field(24, 8)?),
            snapshots: field(60, 4)?,
            snapshots_offset: field(64, 8)?,
            cluster_bits,
            features: if is_version_3 { field(72, 8)? } else { 0 },
            l1: Table { offset: field(40, 8)?, bytes: field(36, 4)? * 8 },
            refcounts: Table { offset: field(48, 8)?, bytes: field(56, 4)? << cluster_bits },
            refcount_bits: if is_version_3 { 1 << field(96, 4).filter(|order| *order <= 6)? } else { 16 },
        };
        let is_sane = header.l1.bytes.max(header.refcounts.bytes) <= LARGEST_TABLE
            && header.snapshots <= MOST_SNAPSHOTS;
        (head.starts_with(MAGIC) && is_sane).then_some(header)
    }

    fn cluster(&self) -> u64 {
        1 << self.cluster_bits
    }

    /// As [`Self::has_all_clusters`], in a few reads for a file whose reference counts can be trusted.
    pub fn is_whole(&self, source: &Source<'_>) -> io::Result<bool> {
        let Some(tables) = self.tables(source)? else { return Ok(false) };
        // A table may end within its cluster, and the file with it.
        let ends_in_a_table = tables.iter().any(|table| {
            table.bytes > 0
                && (table.offset + table.bytes - 1) >> self.cluster_bits == source.length >> self.cluster_bits
        });
        let first_missing = (source.length >> self.cluster_bits) + u64::from(ends_in_a_table);
        if self.features & FEATURE_DIRTY == 0 && !self.may_use_clusters_from(first_missing, source)? {
            return Ok(true);
        }
        // A crash can leave a cluster counted that nothing points to.
        self.has_all_clusters(source)
    }

    /// Whether the file holds everything that its tables point to, for the disk and for each snapshot.
    pub(super) fn has_all_clusters(&self, source: &Source<'_>) -> io::Result<bool> {
        let Some(tables) = self.tables(source)? else { return Ok(false) };
        let l1_tables = &tables[2..];
        // Tables never overlap, and a file that says otherwise must not make this read for ever.
        if l1_tables.iter().map(|table| table.bytes).sum::<u64>() > source.length {
            return Ok(false);
        }
        let width = if self.features & FEATURE_EXTENDED_L2 == 0 { 8 } else { 16 };
        let mut seen = BTreeSet::new();
        for l1 in l1_tables {
            for (index, l2) in entries(&source.read(l1.offset, l1.bytes)?, 8).enumerate() {
                let l2 = l2 & ENTRY_OFFSET;
                if l2 == 0 || !seen.insert(l2) {
                    continue;
                }
                if !l2.is_multiple_of(self.cluster()) || !source.has(l2, self.cluster()) {
                    return Ok(false);
                }
                let first = index as u64 * (self.cluster() / width);
                let is_there = |(entry, cluster): (u64, u64)| self.has_data(entry, cluster, source);
                if !entries(&source.read(l2, self.cluster())?, width as usize).zip(first..).all(is_there) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Whether the guest's cluster with this number holds data, given its L2 entry.
    fn has_data(&self, entry: u64, cluster: u64, source: &Source<'_>) -> bool {
        if entry & ENTRY_COMPRESSED != 0 {
            let offset_bits = 62 - (self.cluster_bits - 8);
            let more_sectors = (entry & (ENTRY_COMPRESSED - 1)) >> offset_bits;
            // The data ends somewhere in its last sector.
            return source.has((entry & ((1 << offset_bits) - 1) & !511) + more_sectors * 512, 1);
        }
        let needed = match self.size.0.saturating_sub(cluster.saturating_mul(self.cluster())) {
            _ if self.features & FEATURE_EXTENDED_L2 != 0 => 1,
            rest => rest.clamp(1, self.cluster()),
        };
        entry & ENTRY_OFFSET == 0
            || entry & ENTRY_READS_AS_ZERO != 0
            || source.has(entry & ENTRY_OFFSET, needed)
    }

    /// The table of reference counts, that of snapshots, and then every L1 table. `None` if one is not all there.
    fn tables(&self, source: &Source<'_>) -> io::Result<Option<Vec<Table>>> {
        let mut l1_tables = vec![self.l1];
        let mut next = self.snapshots_offset;
        let mut end = self.snapshots_offset;
        for _ in 0..self.snapshots {
            let entry = source.read(next, 40)?;
            let fields =
                [(0, 8), (8, 4), (12, 2), (14, 2), (36, 4)].map(|(at, bytes)| number(&entry, at, bytes));
            let [Some(offset), Some(l1_entries), Some(id), Some(name), Some(extra)] = fields else {
                return Ok(None);
            };
            l1_tables.push(Table { offset, bytes: l1_entries * 8 });
            end = next + 40 + extra + id + name;
            next = end.next_multiple_of(8);
        }
        let snapshots = Table { offset: self.snapshots_offset, bytes: end - self.snapshots_offset };
        let tables = [vec![self.refcounts, snapshots], l1_tables].concat();
        let is_there = |table: &Table| table.bytes <= LARGEST_TABLE && source.has(table.offset, table.bytes);
        Ok(tables.iter().all(is_there).then_some(tables))
    }

    /// Whether a cluster with this number or a higher one has a reference count, or the counts are not all there.
    fn may_use_clusters_from(&self, first: u64, source: &Source<'_>) -> io::Result<bool> {
        let per_block = self.cluster() * 8 / self.refcount_bits;
        let skipped = (first / per_block * 8).min(self.refcounts.bytes);
        let blocks = source.read(self.refcounts.offset + skipped, self.refcounts.bytes - skipped)?;
        let mut start = first % per_block * self.refcount_bits / 8;
        for block in entries(&blocks, 8) {
            let is_used = || {
                Ok::<_, io::Error>(
                    source.read(block + start, self.cluster() - start)?.iter().any(|byte| *byte != 0),
                )
            };
            if block != 0 && (!source.has(block, self.cluster()) || is_used()?) {
                return Ok(true);
            }
            start = 0;
        }
        Ok(false)
    }

    /// Whether a BIOS would boot from the disk: its first sector ends in the boot signature.
    pub fn has_boot_signature(&self, source: &Source<'_>) -> io::Result<bool> {
        let entry_at = |offset| Ok::<_, io::Error>(number(&source.read(offset, 8)?, 0, 8).unwrap_or(0));
        let l2 = entry_at(self.l1.offset)? & ENTRY_OFFSET;
        let entry = if l2 == 0 { 0 } else { entry_at(l2)? };
        if entry & ENTRY_COMPRESSED != 0 {
            return Ok(true);
        }
        let data = entry & ENTRY_OFFSET;
        Ok(data != 0 && entry & ENTRY_READS_AS_ZERO == 0 && source.read(data + 510, 2)? == [0x55, 0xaa])
    }
}
