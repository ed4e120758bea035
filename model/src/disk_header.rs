//! Decides from an image's first bytes alone whether it is safe to read.

use crate::value::ByteSize;

const QCOW2_MAGIC: &[u8] = b"QFI\xfb";
const EXTERNAL_DATA_FILE: u64 = 1 << 2;
const DATA_FILE_EXTENSION: u64 = 0x4441_5441;
/// A qcow2 header and its extensions lie in the first cluster, which is at most this large.
pub const LARGEST_CLUSTER: u64 = 2 << 20;
/// Formats that would otherwise be copied as if they were raw, and give a disk that does not boot.
const OTHER_FORMATS: &[(usize, &[u8], &str)] = &[
    (0, b"KDMV", "VMDK"),
    (0, b"COWD", "VMDK"),
    (0, b"# Disk DescriptorFile", "VMDK"),
    (0, b"vhdxfile", "VHDX"),
    (0, b"conectix", "VHD"),
    (64, b"\x7f\x10\xda\xbe", "VDI"),
    (0, b"QED\0", "QED"),
    (0, b"WithoutFreeSpace", "Parallels"),
    (0, b"WithouFreSpacExt", "Parallels"),
    (0, b"\x1f\x8b\x08", "gzip"),
    (0, b"\xfd7zXZ\0", "xz"),
    (0, b"\x28\xb5\x2f\xfd", "zstd"),
    (0, b"BZh9", "bzip2"),
    (0, b"PK\x03\x04", "zip"),
    (257, b"ustar", "tar"),
];

/// The format as `qemu-img` spells it, and the size that a guest sees. The error continues the sentence "the image …".
pub fn classify(head: &[u8], length: u64) -> Result<(&'static str, ByteSize), String> {
    if head.starts_with(QCOW2_MAGIC) {
        return check_qcow2(head).map(|size| ("qcow2", size));
    }
    let has = |offset: usize, magic: &[u8]| head.get(offset..).is_some_and(|rest| rest.starts_with(magic));
    match OTHER_FORMATS.iter().find(|(offset, magic, _)| has(*offset, magic)) {
        Some((_, _, format)) => Err(format!("is a {format} file; unpack it, or convert it to qcow2 or raw")),
        None if length == 0 => Err("is empty".to_owned()),
        None => Ok(("raw", ByteSize(length))),
    }
}

/// A big-endian number of `bytes` bytes.
fn number(head: &[u8], offset: usize, bytes: usize) -> Option<u64> {
    Some(
        head.get(offset..offset.checked_add(bytes)?)?
            .iter()
            .fold(0, |number, byte| number << 8 | u64::from(*byte)),
    )
}

/// The size that the guest sees, if these bytes begin a qcow2 file.
pub fn qcow2_size(head: &[u8]) -> Option<ByteSize> {
    number(head, 24, 8).filter(|_| head.starts_with(QCOW2_MAGIC)).map(ByteSize)
}

fn check_qcow2(head: &[u8]) -> Result<ByteSize, String> {
    const FLATTEN: &str = "make a self-contained one with `qemu-img convert`, if you trust it";
    let damaged = || "has a damaged qcow2 header".to_owned();
    let field = |offset, bytes| number(head, offset, bytes).ok_or_else(damaged);
    let (features, mut extension) = match field(4, 4)? {
        2 => (0, 72),
        3 => (field(72, 8)?, field(100, 4)? as usize),
        version => return Err(format!("is qcow version {version}; convert it to qcow2")),
    };
    if field(8, 8)? != 0 {
        return Err(format!("refers to a backing file; {FLATTEN}"));
    }
    if field(32, 4)? != 0 {
        return Err("is encrypted; decrypt it first".to_owned());
    }
    let mut has_data_file = features & EXTERNAL_DATA_FILE != 0;
    while !has_data_file && field(extension, 4)? != 0 {
        has_data_file = field(extension, 4)? == DATA_FILE_EXTENSION;
        extension += 8 + (field(extension + 4, 4)? as usize).next_multiple_of(8);
    }
    if has_data_file {
        return Err(format!("refers to an external data file; {FLATTEN}"));
    }
    qcow2_size(head).ok_or_else(damaged)
}
