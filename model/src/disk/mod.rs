//! Decides whether a file is a whole disk that is safe to read. The caller supplies the bytes.

mod foreign;
mod packing;
pub mod qcow2;
mod raw;

use std::io;

pub use packing::Packing;
pub use raw::{OPTICAL_MAGIC, is_optical, is_vmdk_descriptor};

use crate::value::ByteSize;

/// A qcow2 header and its extensions lie in the first cluster, which is at most this large.
const LARGEST_CLUSTER: u64 = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Raw,
    Qcow2,
    Vmdk,
    Vhd,
    Vhdx,
    Vdi,
}

/// A file of a known length that can be read anywhere.
pub struct Source<'a> {
    pub length: u64,
    /// Fills the buffer from an offset. It is never asked for bytes past the length.
    pub read_exact_at: &'a dyn Fn(&mut [u8], u64) -> io::Result<()>,
}

impl Source<'_> {
    /// Reads as many of these bytes as the file has.
    fn read(&self, offset: u64, count: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; count.min(self.length.saturating_sub(offset)) as usize];
        if !bytes.is_empty() {
            (self.read_exact_at)(&mut bytes, offset)?;
        }
        Ok(bytes)
    }

    fn has(&self, offset: u64, count: u64) -> bool {
        count == 0 || offset.checked_add(count).is_some_and(|end| end <= self.length)
    }
}

const CUT_SHORT: &str = "is damaged: it has been cut short, and part of the disk is missing; copy it again";

/// It is 0 where the bytes end early.
fn little_endian(bytes: &[u8], offset: usize, count: usize) -> u64 {
    let field = bytes.get(offset..offset + count).unwrap_or_default();
    field.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte))
}

/// The size that a guest sees, if the first sector of a file states it.
pub fn size_in_header(head: &[u8]) -> Option<ByteSize> {
    match head.get(..4)? {
        qcow2::MAGIC => Some(ByteSize(u64::from_be_bytes(head.get(24..32)?.try_into().ok()?))),
        b"KDMV" => Some(ByteSize(little_endian(head, 12, 8).saturating_mul(512))),
        _ => None,
    }
}

/// The format, and the size that a guest sees. The inner error continues the sentence "the image …".
pub fn classify(source: &Source<'_>) -> io::Result<Result<(Format, ByteSize), String>> {
    let head = source.read(0, LARGEST_CLUSTER)?;
    if let Some(classified) = foreign::classify(&head, source)? {
        return Ok(classified);
    }
    if !head.starts_with(qcow2::MAGIC) {
        return Ok(raw::check(&head, source.length).map(|()| (Format::Raw, ByteSize(source.length))));
    }
    Ok(match qcow2::self_contained(&head) {
        Ok(header) if header.has_all_clusters(source)? => Ok((Format::Qcow2, header.size)),
        Ok(_) => Err(CUT_SHORT.to_owned()),
        Err(why) => Err(why),
    })
}
