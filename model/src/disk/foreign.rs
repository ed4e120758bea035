//! The disk formats of other hypervisors. This reads just enough of each to know its size, and that it names no other file.

use std::io;

use super::{CUT_SHORT, Format, Source, little_endian};
use crate::value::ByteSize;

const SECTOR: u64 = 512;
const HAS_A_PARENT: &str =
    "holds only the changes to another disk; merge it with that first, or delete its VM's snapshots";

/// The inner error continues the sentence "the image …".
type Checked = io::Result<Result<ByteSize, String>>;

/// `None` if the file is of none of these formats.
pub(super) fn classify(
    head: &[u8],
    source: &Source<'_>,
) -> io::Result<Option<Result<(Format, ByteSize), String>>> {
    let has = |offset: usize, magic: &[u8]| head.get(offset..).is_some_and(|rest| rest.starts_with(magic));
    let footer = source.read(source.length.saturating_sub(SECTOR), SECTOR)?;
    let (format, checked) = if has(0, b"KDMV") {
        (Format::Vmdk, vmdk(head, source))
    } else if has(0, b"vhdxfile") {
        (Format::Vhdx, vhdx(head, source))
    } else if has(64, b"\x7f\x10\xda\xbe") {
        (Format::Vdi, Ok(vdi(head, source)))
    } else if has(0, b"conectix") || (footer.starts_with(b"conectix") && !has(0, super::qcow2::MAGIC)) {
        (Format::Vhd, Ok(vhd(&footer, source)))
    } else {
        return Ok(None);
    };
    Ok(Some(checked?.map(|size| (format, size))))
}

/// Only a VMDK that is one file has this header. With no capacity, QEMU would open the files that its descriptor names.
fn vmdk(head: &[u8], source: &Source<'_>) -> Checked {
    /// QEMU looks for a parent in so many bytes after the first sector, wherever the header says that the descriptor is.
    const DESCRIPTOR: u64 = 20 * SECTOR;
    let capacity = little_endian(head, 12, 8).saturating_mul(SECTOR);
    let stated = source.read(little_endian(head, 28, 8).saturating_mul(SECTOR), DESCRIPTOR)?;
    let descriptors = [source.read(SECTOR, DESCRIPTOR)?, stated].concat();
    let descriptors = String::from_utf8_lossy(&descriptors);
    let is_whole =
        ["\"monolithicSparse\"", "\"streamOptimized\""].iter().any(|kind| descriptors.contains(kind));
    Ok(if descriptors.contains("parentFileNameHint") {
        Err(HAS_A_PARENT.to_owned())
    } else if capacity == 0 || !is_whole {
        Err("is only one part of a VMDK; export its VM as an OVA, or join the parts with `qemu-img convert`"
            .to_owned())
    } else if !source.length.is_multiple_of(SECTOR) {
        Err(CUT_SHORT.to_owned())
    } else {
        Ok(ByteSize(capacity))
    })
}

fn vhdx(head: &[u8], source: &Source<'_>) -> Checked {
    // The first fields of the GUIDs that name the metadata region, and two of its items.
    const METADATA: u64 = 0x8b7c_a206;
    const PARAMETERS: u64 = 0xcaa1_6737;
    const SIZE: u64 = 0x2fa5_4224;
    const TABLE: usize = 64 << 10;
    fn entry(table: &[u8], first: usize, guid: u64) -> Option<&[u8]> {
        table.get(first..)?.chunks_exact(32).find(|entry| little_endian(entry, 0, 4) == guid)
    }
    let damaged = || Ok(Err("has a damaged VHDX header".to_owned()));
    let regions = head.get(3 * TABLE..4 * TABLE).unwrap_or_default();
    let Some(region) = entry(regions, 16, METADATA).map(|entry| little_endian(entry, 16, 8)) else {
        return damaged();
    };
    let items = source.read(region, TABLE as u64)?;
    let item = |guid| {
        let offset = entry(&items, 32, guid).map(|entry| region.saturating_add(little_endian(entry, 16, 4)));
        offset.map(|offset| source.read(offset, 8)).transpose()
    };
    let Some((parameters, size)) = item(PARAMETERS)?.zip(item(SIZE)?) else { return damaged() };
    let has_parent = little_endian(&parameters, 4, 4) & 2 != 0;
    Ok(if has_parent { Err(HAS_A_PARENT.to_owned()) } else { Ok(ByteSize(little_endian(&size, 0, 8))) })
}

fn vdi(head: &[u8], source: &Source<'_>) -> Result<ByteSize, String> {
    let field = |offset| little_endian(head, offset, 4);
    let (kind, data, block, blocks) = (field(0x4c), field(0x158), field(0x178), field(0x184));
    if !matches!(kind, 1 | 2) {
        return Err(HAS_A_PARENT.to_owned());
    }
    if !source.has(data, block * blocks) {
        return Err(CUT_SHORT.to_owned());
    }
    Ok(ByteSize(little_endian(head, 0x170, 8)))
}

/// A VHD ends with its footer. One that grows also begins with a copy of that.
fn vhd(footer: &[u8], source: &Source<'_>) -> Result<ByteSize, String> {
    const FIXED: u8 = 2;
    const GROWING: u8 = 3;
    let size = footer.get(48..56).and_then(|size| size.try_into().ok()).map(u64::from_be_bytes);
    match size.zip(footer.get(63).copied()).filter(|_| footer.starts_with(b"conectix")) {
        Some((size, FIXED)) if source.has(SECTOR, size) => Ok(ByteSize(size)),
        Some((size, GROWING)) => Ok(ByteSize(size)),
        Some((_, FIXED)) | None => Err(CUT_SHORT.to_owned()),
        Some(_) => Err(HAS_A_PARENT.to_owned()),
    }
}
