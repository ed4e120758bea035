//! A raw disk has no header, so this tells it from files that are plainly something else.

use super::{CUT_SHORT, Packing, little_endian};

const SECTOR: u64 = 512;
const BOOT_SIGNATURE: &[u8] = &[0x55, 0xaa];
const GPT_PROTECTIVE_TYPE: u8 = 0xee;
/// Where an optical disc's first volume descriptor has its magic.
pub const OPTICAL_MAGIC: std::ops::Range<usize> = 0x8001..0x8006;

/// Formats that hold a disk, and would not boot if they were copied as they are. Each has its offset and its magic.
const CONTAINERS: &[(usize, &[u8], &str)] = &[
    (0, b"COWD", "VMDK snapshot"),
    (0, b"QED\0", "QED"),
    (0, b"WithoutFreeSpace", "Parallels"),
    (0, b"WithouFreSpacExt", "Parallels"),
    (0, b"VMA\0", "Proxmox VMA"),
    (0, b"\x3a\xff\x26\xed", "Android sparse"),
    (0, b"MSWIM\0", "WIM"),
    (0, b"\x04\x22\x4d\x18", "lz4"),
    (0, b"\x89LZO\0", "lzop"),
    (0, b"LZIP", "lzip"),
    (0, b"7z\xbc\xaf\x27\x1c", "7z"),
    (0, b"Rar!\x1a\x07", "rar"),
];

/// Whether the file begins as a CD or a DVD does, with ISO 9660 or with UDF.
pub fn is_optical(head: &[u8]) -> bool {
    matches!(head.get(OPTICAL_MAGIC), Some(b"CD001" | b"BEA01"))
}

/// Whether the file is the text that names the files of a VMDK.
pub fn is_vmdk_descriptor(head: &[u8]) -> bool {
    head.starts_with(b"# Disk DescriptorFile")
}

/// The error continues the sentence "the image …".
pub(super) fn check(head: &[u8], length: u64) -> Result<(), String> {
    let has = |offset: usize, magic: &[u8]| head.get(offset..).is_some_and(|rest| rest.starts_with(magic));
    if let Some((_, _, format)) = CONTAINERS.iter().find(|(offset, magic, _)| has(*offset, magic)) {
        return Err(format!("is a {format} file; unpack it, or convert it to qcow2 or raw"));
    }
    if is_vmdk_descriptor(head) {
        return Err("is a VMDK descriptor, which names other files; give its `-flat.vmdk`, or export its VM as an OVA".to_owned());
    }
    if Packing::of(head).is_some() {
        return Err("is still packed; unpack it".to_owned());
    }
    if length == 0 {
        return Err("is empty".to_owned());
    }
    if let Some(kind) = other_kind(head, length) {
        return Err(format!("is {kind}, and no disk; check where it came from"));
    }
    // A hybrid has a boot sector too, and is made to be copied to a disk.
    if is_optical(head) && !has(510, BOOT_SIGNATURE) {
        return Err("is an ISO, which does not boot as a disk; list it under the VM's `cdroms`".to_owned());
    }
    if has(510, BOOT_SIGNATURE) && end_of_partitions(head) > length {
        return Err(CUT_SHORT.to_owned());
    }
    Ok(())
}

/// A disk may begin with any bytes. So the weaker signs count only where the file is no whole number of sectors.
fn other_kind(head: &[u8], length: u64) -> Option<String> {
    if infer::text::is_html(head) {
        return Some("an HTML page".to_owned());
    }
    if infer::text::is_xml(head) {
        return Some("an XML file".to_owned());
    }
    if length.is_multiple_of(SECTOR) {
        return None;
    }
    let is_text = head.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace());
    match infer::get(head) {
        Some(kind) => Some(format!("a .{} file", kind.extension())),
        None if is_text => Some("a text file".to_owned()),
        None => (length < SECTOR).then(|| format!("only {length} bytes long")),
    }
}

/// In bytes. It is 0 where the first sector holds no partition table, as that of a bare FAT file system does not.
fn end_of_partitions(head: &[u8]) -> u64 {
    let entries = || head[446..510].chunks(16);
    let used = || entries().filter(|entry| entry[4] != 0);
    let is_table = entries().all(|entry| entry[0] & 0x7f == 0) && used().all(|entry| entry[8..12] != [0; 4]);
    let sectors = match is_table {
        false => 0,
        true if used().any(|entry| entry[4] == GPT_PROTECTIVE_TYPE) => end_of_gpt_partitions(head),
        true => {
            used().map(|entry| little_endian(entry, 8, 4) + little_endian(entry, 12, 4)).max().unwrap_or(0)
        }
    };
    sectors.saturating_mul(SECTOR)
}

/// In sectors. The backup table is not asked for, since images are often trimmed after their last partition.
fn end_of_gpt_partitions(head: &[u8]) -> u64 {
    let Some(header) = head.get(512..).filter(|header| header.starts_with(b"EFI PART")) else { return 0 };
    let start = little_endian(header, 72, 8).saturating_mul(SECTOR) as usize;
    let count = little_endian(header, 80, 4) as usize;
    let size = little_endian(header, 84, 4) as usize;
    let entries = head.get(start..).unwrap_or_default().chunks_exact(size.max(128)).take(count);
    let used = entries.filter(|entry| entry[..16] != [0; 16]);
    used.map(|entry| little_endian(entry, 40, 8).saturating_add(1)).max().unwrap_or(0)
}
